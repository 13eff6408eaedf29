"""`qa-node validate`, on made-up results whose truth is known."""

import json
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from qa_node.cohort.accuracy import count_tables, estimates
from qa_node.cohort.limit_search import suggest_limits
from qa_node.cohort.sampling import Stratum, draw, strata_of
from qa_node.quality.profile import default_profile, load_profile
from qa_node.review.ratings import RatingSample
from qa_node.taxonomy import Code, Finding
from tests.support.phantoms import qa_node, rows_of
from tests.support.review import made_up, study_id, write_results

MOTION_MM = np.linspace(0.5, 5.5, 100).round(2).tolist()  # the last 20 reach the shipped limit of 4.5 mm


def moved(number, mm):
    findings = (Finding(Code.MISREGISTRATION, "Moved.", measurement="motion_mm"),) if mm >= 4.5 else ()
    assessment = {"findings": findings, "score": mm / 9}
    return made_up(
        number, "Cork", None, [{"motion_mm": mm}] * 2, assessment, headers={"StationName": f"MR{number % 2}"}
    )


@pytest.fixture
def folder(tmp_path):
    return write_results(tmp_path / "out", [moved(*each) for each in enumerate(MOTION_MM)])


def validated(folder, rows=None, header="id,decision"):
    table = folder.with_name("ratings.csv")
    table.write_text("\n".join([header, *(rows or ())]))
    assert qa_node("validate", folder, *(["--decisions", table] if rows else [])) == 0
    return json.loads((folder / "validation.json").read_text())


def rated(numbers, limit_mm=4.5, name=study_id):
    return [f"{name(n)},{'reject' if MOTION_MM[n] >= limit_mm else 'accept'}" for n in numbers]


def drawn(folder, size):
    assert qa_node("validate", folder, "--sample", size) == 0
    return [int(study[1:], 16) for study in RatingSample.of(folder).studies]


def test_a_sample_has_each_stratum_and_scanner_and_grows_without_losing_studies(folder):
    first = drawn(folder, 30)
    (table,) = (folder / "validation").glob("*.csv")
    assert [row["id"] for row in rows_of(table)] == list(map(study_id, first)) and "flag" not in table.read_text()
    assert list(Counter((n >= 80, n >= 64, n % 2) for n in first).values()) == [5] * 6
    assert first not in (sorted(first), sorted(first, reverse=True))
    assert set(first) < set(drawn(folder, 60)) and len(drawn(folder, 500)) == 100


def test_ratings_are_weighted_for_the_sampling(folder):
    """All 16 studies near the limit are faulty, and no other passing one. Unweighted, half of the passing are."""
    validation = validated(folder, rated(drawn(folder, 36), MOTION_MM[64]))
    assert validation["sensitivity"]["value"] == pytest.approx(20 / 36, abs=1e-3)
    assert (validation["specificity"]["value"], validation["faulty_among_passing"]["value"]) == (1, 0.2)
    assert len(validation["disagreements"]) == 12 and validation["enough_ratings"] and not validation["blind"]
    sheet = (folder / "validation.html").read_text()
    assert "Not blind" in sheet and "Too few" not in sheet and validation["model"]["digest"] in sheet
    assert all(f'href="report.html#at={each["id"]}' in sheet for each in validation["disagreements"])


def test_few_ratings_are_called_few_and_give_no_false_figure(folder):
    assert validated(folder)["sensitivity"] == {"value": None, "low": 0, "high": 1}
    validation = validated(folder, rated([95, 96]))
    assert validation["sensitivity"]["value"] is None and not validation["enough_ratings"]
    assert "Too few ratings" in (folder / "validation.html").read_text()


def test_a_table_may_name_folders_and_several_raters(folder):
    anna = [f"{row},Anna," for row in rated(range(100), name=lambda n: f"Folder-{n}")]
    ben = [f"{row},Ben,<b>moved" for row in rated(range(100), MOTION_MM[70], name=lambda n: f"Folder-{n}")]
    validation = validated(folder, anna + ben, "id,decision,reviewer,note")
    assert validation["agreement"] == [{"raters": ["anna", "ben"], "studies": 100, "agreed": 90, "kappa": 0.737}]
    assert validation["rated_faulty"] == 30  # a tie is faulty
    assert "&lt;b&gt;moved" in (folder / "validation.html").read_text()


@pytest.mark.parametrize("limit_mm", [2.2, 3.5, 5.0])
def test_the_suggested_profile_has_the_raters_limit(folder, limit_mm):
    suggestion = validated(folder, rated(range(100), limit_mm))["suggestion"]
    assert list(suggestion["limits"]) == ["motion_mm"]
    assert sum(suggestion["cross_validated"].values()) > 1.9 > sum(suggestion["now"].values())
    assert load_profile(folder / suggestion["profile"]).limits["motion_mm"].major == pytest.approx(limit_mm, abs=0.05)


def test_ratings_that_no_measurement_explains_seldom_give_a_suggestion():
    rng, limits = (
        np.random.default_rng(0),
        {name: each for name, each in default_profile().limits.items() if each.major},
    )

    def study():
        values = {
            name: each.typical + 0.9 * rng.random() * (each.major - each.typical) for name, each in limits.items()
        }
        return {"verdict": "pass", "findings": [], "breasts": [{"measurements": values}]}

    found = [
        suggest_limits([study() for _ in range(60)], list(rng.random(60) < 0.25), [1] * 60, default_profile())
        for _ in range(20)
    ]
    assert found.count(None) >= 19


def test_with_every_study_rated_the_intervals_are_the_usual_ones():
    found = estimates(np.array([[0, 50], [250, 0]]), np.array([[[0, 0], [10, 40]], [[240, 10], [0, 0]]]))
    for name, right, total in (("sensitivity", 40, 50), ("specificity", 240, 250), ("faulty_among_passing", 10, 250)):
        usual = stats.binomtest(right, total).proportion_ci(method="wilson")
        assert found[name] == pytest.approx((right / total, *usual), abs=0.012)


@pytest.mark.slow
@pytest.mark.parametrize(("prevalence", "separation"), [(0.1, 2.0), (0.25, 2.5), (0.15, 1.2)])
def test_the_intervals_cover_the_truth_under_the_weighted_sampling(prevalence, separation):
    """Scores are normal, and those of faulty studies higher by `separation`. 60 of 300 studies are rated."""
    rng, limit, runs, covered = np.random.default_rng(0), 1.7, 1500, Counter()
    missed, passed = prevalence * stats.norm.cdf(limit - separation), (1 - prevalence) * stats.norm.cdf(limit)
    truth = {"sensitivity": 1 - missed / prevalence, "specificity": stats.norm.cdf(limit)}
    truth["faulty_among_passing"] = missed / (missed + passed)
    for run in range(runs):
        faulty = rng.random(300) < prevalence
        studies = [
            {"id": str(n), "site": str(n % 3), "score": score, "verdict": "flag" if score > limit else "pass"}
            | {"scanner": None}
            for n, score in enumerate((rng.standard_normal(300) + separation * faulty).tolist())
        ]
        strata = strata_of(studies)
        is_held = {study: stratum is Stratum.NOT_PASSED for study, stratum in strata.items()}
        ratings = {study: faulty[int(study)] for study in draw(studies, 60, run)}
        for name, each in estimates(*count_tables(strata, is_held, ratings), draws=1000).items():
            covered[name] += each.low <= truth[name] <= each.high
    assert all(0.92 <= count / runs <= 0.995 for count in covered.values())


def filled_in(table):
    """Rates each row, and saves the table as a German spreadsheet does."""
    rows = rated([int(row["id"][1:], 16) for row in rows_of(table)])
    table.write_text("\r\n".join(["id,decision", *rows]).replace(",", ";"), encoding="utf-8-sig")
    return len(rows)


def test_ratings_in_the_samples_tables_count_in_every_later_sheet(folder):
    drawn(folder, 30)
    (first,) = (folder / "validation").glob("*.csv")
    assert filled_in(first) == validated(folder)["rated"] == 30
    drawn(folder, 48)
    (second,) = set((folder / "validation").glob("*.csv")) - {first}
    assert filled_in(second) == 18
    assert qa_node("validate", folder, "--decisions", second) == 0
    assert json.loads((folder / "validation.json").read_text())["rated"] == validated(folder)["rated"] == 48


def test_a_table_beside_the_blind_ratings_is_not_blind(folder):
    rows = rated(drawn(folder, 30))
    table = folder / "validation" / "decisions.csv"
    table.write_text("\n".join(["id,decision", *rows]))
    assert qa_node("validate", folder, "--decisions", table) == 0
    validation = json.loads((folder / "validation.json").read_text())
    assert (validation["rated"], validation["blind"]) == (30, False)


def test_no_row_of_a_table_is_dropped_without_a_word(folder, capsys):
    anna = [f"{row},Anna" for row in rated(range(10))]
    ben = [f"{row},Ben" for row in rated(range(10), name=lambda n: f"folder-{n}")]
    validation = validated(folder, [*anna, *ben, "foldr-11,reject,Ben"], "id,decision,reviewer")
    assert [each["studies"] for each in validation["agreement"]] == [10]
    assert "fit no study: 1, such as foldr-11." in capsys.readouterr().out


def test_a_second_draw_keeps_most_of_the_sample_after_a_study_was_added():
    studies = [
        {"id": str(n), "site": "", "scanner": None, "score": n, "verdict": "flag" if n > 240 else "pass"}
        for n in range(301)
    ]
    for seed in range(5):
        assert len(set(draw(studies[1:], 60, seed)) & set(draw(studies, 60, seed))) >= 57


def test_limits_that_were_fitted_to_the_ratings_are_called_so_without_a_sample(folder):
    suggested = folder / validated(folder, rated(range(100), 3.5))["suggestion"]["profile"]
    used = json.loads((folder / "settings.json").read_text())
    (folder / "settings.json").write_text(json.dumps(used | {"profile": str(suggested)}))
    assert any("If they were fitted" in each for each in validated(folder, rated(range(100), 3.5))["warnings"])
