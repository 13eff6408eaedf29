"""report.html of a real `check`, opened from a file."""

import json
import re
import shutil

import pytest

from qa_node.review.html import read_page_data
from qa_node.simulate.dicom import study_datasets, write_files
from tests.support.browser import until
from tests.support.phantoms import check, out_of, phases, write_case
from tests.support.review import exported, made_up, study_id, write_results

MARKUP = "</script><img src=x onerror=alert(1)>$data"
PATIENT = {"PatientName": "Müller^Erika", "PatientID": "MRN-4711", "PatientBirthDate": "19640812"}


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    root = tmp_path_factory.mktemp("page") / "in"
    write_case(root / "normal", *phases(0, 2))
    write_files(study_datasets(phases(1, 2)[::-1], "B", InstitutionName="North"), root / "reversed")
    tags = {"InstitutionName": "=1+1;=cmd|" + MARKUP, "SeriesDescription": MARKUP}
    write_files(study_datasets(phases(2, 1), "C", **tags), root / "=2+2")
    tags = PATIENT | {"SpecificCharacterSet": "ISO_IR 100", "SeriesDescription": "t1 MÜLLER erika 12.08.1964"}
    folder = write_files(study_datasets(phases(3, 2), "D", **tags), root / "Müller_Erika")
    (folder / "00005.dcm").unlink()
    (folder / "00004.dcm").rename(folder / "MuellerE.dcm")
    check(root)
    return root


@pytest.fixture
def report(page, scans):
    page.open((out_of(scans) / "report.html").as_uri())
    return out_of(scans)


def findings_shown(page):
    return page.texts(".card .what")


def test_the_first_screen_and_the_filters(page, report):
    assert page.text(".headline") == "1 of 4 studies passed"
    assert findings_shown(page)[0] == "Reversed subtraction"
    page.click(".tile.not_assessed")
    assert sorted(findings_shown(page)) == ["Missing slices", "No contrast pair"]
    page.choose("#filter-finding", "no_dce")
    assert findings_shown(page) == ["No contrast pair"]
    for name, value in (("site", "North"), ("category", "medium_far_ood")):
        page.click(page.button("Clear"))
        page.choose(f"#filter-{name}", value)
        assert findings_shown(page) == ["Reversed subtraction"]


def test_a_study_shows_its_pictures_series_and_findings(page, report):
    page.click(".card")
    assert page.texts("#study figcaption") == ["Pre-contrast", "Post-contrast", "Subtraction", "MIP", "Heat map"]
    until(lambda: page.one("#study img").get_property("naturalWidth"), 1440)
    for text in ("Reversed subtraction", "the first post-contrast phase", "4.5 ms"):
        assert text in page.text("#study")


def test_markup_and_formulas_stay_text(page, report):
    page.choose("#filter-finding", "no_dce")
    page.click(".card")
    assert f"series 5 ({MARKUP})" in page.text("#study")
    assert MARKUP in page.text("#sites")
    assert page.all("img[src=x]") == []
    assert f',"\'=1+1;=cmd|{MARKUP}",' in (report / "results.csv").read_text()


def test_the_page_names_no_patient_and_no_path(page, report):
    assert "MuellerE.dcm" in (report / "results.json").read_text()
    source = re.sub(r'base64,[^"]+|[0-9a-f]{15,}|\d\.\d+', "", (report / "report.html").read_text("utf-8")).casefold()
    secrets = ("cller", "eller", "erika", "4711", "1964", "phantom^", str(report.parent).casefold())
    assert [word for word in secrets if word in source] == []
    assert "lacks 1 of 18 slices, first next to file [withheld]" in page.text("#cards")


def test_the_shared_page_has_no_series_description(report):
    assert "onerror" in json.dumps(read_page_data(report / "report.html")["studies"])
    studies = read_page_data(report / "share/report.html")["studies"]
    texts = json.dumps([[study[key] for key in ("series", "findings", "notes")] for study in studies])
    assert "onerror" not in texts and "t1 " not in texts and "series 5 ([withheld])" in texts


@pytest.mark.slow
def test_pictures_past_the_first_ones_load_from_their_folder(page, scans, tmp_path, monkeypatch):
    monkeypatch.setattr("qa_node.review.html.EMBEDDED_PICTURES", 0)
    check(shutil.copytree(scans / "normal", tmp_path / "in"))
    page.open((tmp_path / "in-out/report.html").as_uri())
    until(lambda: page.one(".card img[src^='pictures/']").get_property("naturalWidth"), 1440)


@pytest.mark.slow
def test_unsaved_decisions_outlast_a_renamed_folder_and_saved_ones_reach_any_browser(page, tmp_path):
    studies = [made_up(number) for number in range(30)]
    page.open((write_results(tmp_path / "audit", studies) / "report.html").as_uri())
    page.click(".card")
    page.press("r", "n", "Implant", "ENTER", "ja" * 29)
    renamed = write_results((tmp_path / "audit").rename(tmp_path / "renamed"), studies)
    page.open((renamed / "report.html").as_uri())
    stamps = ["Rejected"] + ["Accepted"] * 29
    assert page.stamps() == stamps
    assert "31 changes are not saved" in page.text("header .unsaved")

    page.export(renamed / "decisions.csv")
    write_results(renamed, studies)
    page.reload()
    assert not page.one("header .unsaved").is_displayed()
    page.forget_all()
    page.open(shutil.copy(renamed / "report.html", tmp_path / "alone.html").as_uri())
    assert page.stamps() == stamps
    page.click("#show-summary")
    summary = " ".join(page.one("body").text.split())
    assert (
        "Rejected the study" in summary
        and "Wrote a note Implant" in summary
        and "Score threshold 0.5" in summary
        and "Gallery" not in summary
    )
    assert len(re.findall(r"Digest of the \w+ [0-9a-f]{64}", summary)) == 2


def test_decisions_that_a_page_of_release_0_1_0_left_in_the_browser_are_kept(page, tmp_path):
    folder = write_results(tmp_path / "audit", [made_up(0, code=None)])
    page.open((folder / "report.html").as_uri())
    old = {"id": "s" + "1" * 15, "decision": "reject", "note": "", "fingerprint": "f0", "format": 1}
    item = json.dumps(old | {"decided_at": "2025-01-01T00:00:00.000Z"})
    page.run("localStorage.setItem(arguments[0], arguments[1])", f"qa-node:s{'2' * 15}:{old['id']}", item)
    page.reload()
    assert exported(folder, "--decisions", page.export(tmp_path / "d.csv")) == [{}, {study_id(0): "rejected"}]


def test_decisions_that_a_page_of_release_0_2_0_left_in_the_browser_are_kept(page, tmp_path):
    folder = write_results(tmp_path / "audit", [made_up(number, code=None) for number in range(3)])
    page.open((folder / "report.html").as_uri())
    rows = [
        (0, "reject", "", ""),
        (0, "", "", "Moved"),
        (1, "reject", "", ""),
        (1, "undo", "", ""),
        (2, "reject", "left", ""),
    ]
    stored = [
        {"id": study_id(number), "fingerprint": f"f{number}", "reviewer": "Dee", "settles": False}
        | {"decided_at": f"2025-01-01T00:00:0{second}.000Z", "decision": decision, "applies_to": side, "note": note}
        for second, (number, decision, side, note) in enumerate(rows)
    ]
    page.forget_all()
    page.run(
        "localStorage['qa-node:decisions'] = arguments[0]; localStorage['qa-node:reviewer'] = arguments[1]",
        json.dumps(stored),
        '"Dee"',
    )
    page.reload()
    assert page.stamps() == ["Rejected", "", "One breast rejected"]
    page.click(".card")
    assert page.one("#note").get_property("value") == "Moved"
    page.press("ESCAPE")
    kept = {study_id(1): "pass", study_id(2): "right breast only"}
    assert exported(folder, "--decisions", page.export(tmp_path / "d.csv")) == [kept, {study_id(0): "rejected"}]


def test_the_shared_page_does_not_offer_a_withheld_note_for_editing(page, tmp_path):
    (tmp_path / "audit").mkdir()
    (tmp_path / "audit/decisions.csv").write_text(f"id,decision,note,reviewer\n{study_id(0)},reject,Mrs Miller,Dee")
    folder = write_results(tmp_path / "audit", [made_up(0)])
    page.open((folder / "share/report.html").as_uri())
    page.become("Dee")
    page.click(".card")
    assert "[withheld]" in page.text("#study .history")
    assert page.one("#note").get_property("value") == ""
