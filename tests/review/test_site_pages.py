"""The blind mode, and the trends on the page."""

import json
import re
from contextlib import closing
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from qa_node.review.decision_log import DecisionLog
from qa_node.review.ratings import FOLDER, RatingSample
from tests.support.browser import until
from tests.support.phantoms import check, out_of, phases, qa_node, write_case
from tests.support.review import exported, review_command, write_results
from tests.support.timelines import scanner_studies


def test_a_lasting_shift_is_on_the_first_screen_and_has_its_chart(page, show, tmp_path):
    show(write_results(tmp_path / "out", scanner_studies([1] * 60 + [0.7] * 30)))
    assert "Signal over that of the other breast (left breast) fell from" in page.text("#overview .trend.flag")
    assert page.run("return document.querySelector('.trend').getBoundingClientRect().bottom < innerHeight")
    assert "Nothing" not in page.text("#overview")
    assert len(page.all("#trends svg[aria-label='Signal over that of the other breast'] circle")) == 6


@pytest.fixture(scope="session")
def sampled(tmp_path_factory):
    """A results folder with one flagged study and three that pass, and a sample of three."""
    folder = tmp_path_factory.mktemp("blind") / "in"
    for seed in range(4):
        pre, post = phases(seed, 2)
        write_case(folder / f"case{seed}", *((pre, post) if seed else (post, pre)))
    verdicts = {study["id"]: study["verdict"] for study in check(folder)}
    assert sorted(verdicts.values()) == ["flag", "pass", "pass", "pass"]
    assert qa_node("review", out_of(folder), "--blind") == 2
    assert qa_node("validate", out_of(folder), "--sample", 3) == 0
    return out_of(folder), verdicts


def test_the_blind_server_tells_nothing_of_the_results(sampled):
    out, verdicts = sampled
    drawn = RatingSample.of(out).studies
    (flagged,), (left_out,) = [each for each in drawn if verdicts[each] == "flag"], verdicts.keys() - drawn
    with review_command(out, "--blind", "--port", 0) as address:

        def get(path):
            with urlopen(address.replace("?", f"{path}?")) as answer:
                return answer.read().decode()

        data = json.loads(re.search(r'id="data">(.*?)</script>', get(""))[1])
        assert data.keys() == {"served", "studies", "faults", "decisions"}
        assert data["studies"] == [{"id": each} for each in drawn]
        assert len({get(f"studies/{each}/series") for each in drawn}) == 1
        series = json.loads(get(f"studies/{flagged}/series/0"))
        assert not any(series[key] for key in ("views", "heat_maps", "tissues", "remark"))
        of_the_flagged = (f"studies/{flagged}{path}" for path in ("", "/picture", "/series/0/overlays/0/2/3"))
        for path in ("review", f"studies/{left_out}/series", *of_the_flagged):
            with pytest.raises(HTTPError, match="404"):
                get(path)


def test_a_note_without_a_rating_outlasts_the_study_and_the_page(page, sampled):
    def note():
        return page.run("return document.getElementById('note').value")

    def stored_notes():
        with closing(DecisionLog(sampled[0] / FOLDER)) as log:
            return [(each.person, each.note) for each in log.read()]

    with review_command(sampled[0], "--blind", "--port", 0) as address:
        page.open(address)
        page.answer(rater := f"Cleo {page.driver.name}")
        until(lambda: page.text("#study-title"), "Study 1 of 3")
        page.write_note("look again")
        page.click("#next")
        assert note() == ""
        page.click("#previous")
        assert note() == "look again"
        until(lambda: (rater.casefold(), "look again") in stored_notes())
        page.reload()
        page.answer(rater)
        until(note, "look again")
        assert page.text("#rated") == "0 rated"


@pytest.mark.slow
def test_two_raters_rate_blind_and_the_sheet_says_so(page, sampled):
    out, verdicts = sampled
    drawn = RatingSample.of(out).studies
    with review_command(out, "--blind", "--port", 0) as address:
        for rater in (f"Anna {page.driver.name}", f"Ben {page.driver.name}"):
            page.open(address)
            page.one("#answer").send_keys(rater)
            page.press("ENTER")
            for number, study in enumerate(drawn):
                until(lambda: page.text("#study-title, #rated"), f"Study {number + 1} of 3 {number} rated")
                until(lambda: "Subtraction" in page.text(".large .caption"))
                assert not re.search(r"(?i)flag|pass|score|heat", page.text("#study"))
                if verdicts[study] == "pass":
                    page.press("a")
                else:
                    page.one("#note").send_keys("a dark image")
                    page.click("#reject")
            until(lambda: "That is all" in page.text("#rated"))
    assert qa_node("validate", out) == 0
    validation = json.loads((out / "validation.json").read_text())
    assert validation["blind"] and validation["sensitivity"]["value"] == validation["specificity"]["value"] == 1
    assert {each["kappa"] for each in validation["agreement"]} == {1} and RatingSample.of(out).is_rated
    assert "accepted" not in str(exported(out))
