"""A cohort of 500 phantom studies, from `check` to the gallery's order."""

import pytest

from tests.support import cohort
from tests.support.phantoms import audit, codes, out_of, page_data

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("audit")]
TRUTH = cohort.plan(500)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return cohort.write_cohort(tmp_path_factory.mktemp("audit") / "in", TRUTH)


@pytest.fixture(scope="module")
def results(folder):
    return audit(folder, "--site-level", 1)


@pytest.fixture(scope="module")
def names(results):
    return {study["id"]: study["source"].split("/in/")[1] for study in results["studies"]}


def test_all_duplicates_and_no_others_are_found(results, names):
    copies = [sorted([name, case["copy_of"]]) for name, case in TRUTH.items() if "copy_of" in case]
    assert len(copies) == 10
    assert sorted(sorted(map(names.get, group)) for group in results["duplicates"]) == sorted(copies)


def test_the_faults_lead_the_gallery_and_normal_studies_pass(folder, results, names):
    faults = {name for name, case in TRUTH.items() if case["fault"]}
    first = {names[study["id"]] for study in page_data(out_of(folder))["studies"][:50]}
    assert len(faults) == 25 and len(faults & first) >= 0.95 * len(faults)
    assert {names[study["id"]] for study in results["studies"] if study["verdict"] != "pass"} <= faults


def test_the_changed_protocol_is_noted_where_it_changed(results, names):
    noted = {
        names[study["id"]]
        for study in results["studies"]
        if any(note["message"] == "Flip angle: 15°, where this site's usual is 10°." for note in study["notes"])
    }
    assessed = {names[study["id"]] for study in results["studies"] if study["verdict"] != "not_assessed"}
    assert noted == {name for name in assessed if TRUTH[name]["changed"]} and len(noted) > 30
    others = {names[study["id"]] for study in results["studies"] if "protocol_deviation" in codes(study, "notes")}
    assert all("copy_of" in TRUTH[name] for name in others - noted)


def test_trends_and_distance_between_sites(results):
    sites = {site["site"]: site for site in results["sites"]}
    assert {(each["site"], each["since"][:6]) for each in results["trends"]} == {("Cork", "2025-0")}
    noisier = [each for each in results["trends"] if each["measurement"] == "snr" and each["after"] < each["before"]]
    assert {each["side"] for each in noisier} == {"left", "right"}
    assert sites["Delft"]["external_auroc"] > 0.95  # it alone has no fat suppression


def test_sites_that_are_drawn_at_random_cannot_be_told_apart(folder, results, names, tmp_path):
    (tmp_path / "s.csv").write_text("id,site\n" + "".join(f"{study},{study[-1] < '8'}\n" for study in names))
    for site in audit(folder, "--sites", tmp_path / "s.csv")["sites"]:
        assert site["external_auroc"] == pytest.approx(0.5, abs=0.08)
