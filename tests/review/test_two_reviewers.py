"""Two reviewers click, press keys and write notes at random. What the page says must be what `export` does."""

import random
from contextlib import closing

import pytest

from qa_node.review.decision_log import DecisionLog
from qa_node.taxonomy import Code, Finding
from tests.support.browser import until
from tests.support.review import exported, forwarded, made_up, served, study_id, write_results

ONE_BREAST = {"findings": (Finding(Code.IMPLANT, "Made up.", "left"),)}
STUDIES = [made_up(0), made_up(1, assessment=ONE_BREAST), *(made_up(number, code=None) for number in (2, 3, 4))]
DUPLICATES = [(0, 2), (3, 4)]
IDS = [study_id(number) for number in range(len(STUDIES))]
# What the page must say for each reason in the tables of `export`.
SENTENCES = {
    "pass": "Will be exported",
    "accepted": "Will be exported",
    "left breast only": "Only the left breast will be exported",
    "right breast only": "Only the right breast will be exported",
    "flag": "Left out: flagged",
    "rejected": "Left out: rejected",
    "reviewers disagree": "Left out: reviewers disagree",
    "duplicate of": "Left out: another copy is exported",
    "copy of the rejected study": "Left out: copy of a rejected study",
}
STEPS = ("a", "r", "u", "#accept", "#reject", "#undo", "#left", "#right", "note", "note", "j", "k", "settle", "keep")


def fates(page):
    return page.run("return [...document.querySelectorAll('.card .fate')].map((node) => node.firstChild.data)")


def logged(folder):
    with closing(DecisionLog(folder)) as log:
        return log.read()


def act(page, rng, notes):
    """One step in the open study. A note is left unfinished, so that the next step has to save it."""
    step, study = rng.choice(STEPS), page.text("#study-title")
    if step == "note":
        page.write_note(f" {study}")
        notes.add(study)
    elif step == "keep":
        page.click(page.button("Close"))
        page.click(rng.choice(page.all(".copy .actions button:first-child")))
        page.click(f".card[data-id={study}]")
    elif step == "settle":
        for button in page.all(".remark.disputed button")[rng.randrange(2) :][:1]:
            page.click(button)
    elif step.startswith("#"):
        page.click(step)
    else:
        page.press(*["ENTER"] * (page.focused() == "note"), step)


@pytest.mark.parametrize(("seed", "turns"), [(1, 3), pytest.param(0, 12, marks=pytest.mark.slow)])
def test_the_page_says_what_export_does(page, tmp_path, seed, turns):
    rng, folder, notes = random.Random(seed), write_results(tmp_path / "audit", STUDIES, DUPLICATES), set()
    with served(folder) as address, forwarded(address) as far_address, page.second_tab() as tabs:
        for tab, name, where in zip(tabs, ("Dee", "Eli"), (address, far_address), strict=True):
            page.driver.switch_to.window(tab)
            page.open(where)
            page.become(name)
        shown = page.stamps(), fates(page)
        for turn in range(turns):
            page.driver.switch_to.window(tabs[turn % 2])
            until(lambda: (page.stamps(), fates(page)), shown)  # the other's decisions have arrived
            page.click(rng.choice(page.all(".card")))
            for _ in range(6):
                act(page, rng, notes)
                page.wait_until_saved()
            page.click(page.button("Close"))
            page.wait_until_saved()
            kept, left_out = exported(folder)
            assert fates(page) == [SENTENCES[(kept | left_out)[name].split(" k0")[0]] for name in IDS]
            assert page.text("#progress").endswith(f"{len(kept)} to export")
            assert page.errors() is None
            shown = page.stamps(), fates(page)
    written = [each for each in logged(folder) if each.note]
    assert {each.id for each in written} == notes
    assert all(set(each.note.split()) == {each.id} for each in written)
    assert {each.reviewer for each in logged(folder)} == {"Dee", "Eli"}
