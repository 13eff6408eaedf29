"""Making decisions with the mouse and the keys, in both forms of the page."""

import pytest
from selenium.webdriver import ActionChains

from tests.support.browser import until
from tests.support.phantoms import rows_of
from tests.support.review import exported, made_up, study_id, write_results

IDS = [study_id(number) for number in range(6)]
STUDIES = [made_up(0, "Aarhus"), *map(made_up, range(1, 5)), made_up(5, code=None)]


@pytest.fixture
def folder(tmp_path, show):
    show(write_results(tmp_path / "audit", STUDIES, duplicates=[(3, 4)]))
    return tmp_path / "audit"


@pytest.fixture
def export(page, show, folder, tmp_path):
    """A function that runs `export` as a user of this form of the page would. The page then knows what is stored."""

    def run():
        if page.all("#study[open]"):
            page.click(page.button("Close"))
        if show.is_served:
            page.wait_until_saved()
            return exported(folder)
        reasons = exported(folder, "--decisions", page.export(tmp_path / "decisions.csv"))
        write_results(folder, STUDIES, duplicates=[(3, 4)])
        page.reload()
        return reasons

    return run


def notes(folder):
    tables = (rows_of(folder.with_name("audit-set") / name) for name in ("manifest.csv", "excluded.csv"))
    return {row["id"]: row["note"] for table in tables for row in table if row["note"]}


def test_a_note_and_its_decision_go_to_the_open_study_in_either_order(page, folder, export):
    page.click(".card")
    page.write_note("first")
    page.click("#accept")
    page.press("j")
    page.click("#reject")
    page.write_note('=1+1, "rare" ü')
    page.click(page.button("Next study"))
    page.press("r", "n", "third", "ENTER", "j", "j", "j", "n", "last")
    page.click(page.button("Reject left breast"))
    kept, left_out = export()
    assert kept == {IDS[0]: "accepted", IDS[5]: "right breast only"}
    assert [left_out[name] for name in IDS[1:3]] == ["rejected", "rejected"]
    assert notes(folder) == {IDS[0]: "first", IDS[1]: '\'=1+1, "rare" ü', IDS[2]: "third", IDS[5]: "last"}
    assert page.text("#progress").startswith("2 to review")


def test_a_later_note_and_acceptance_leave_an_earlier_rejection(page, folder, export):
    page.click(".card")
    page.press("r", "ARROW_RIGHT", "n", "fine", "ENTER", "a")
    assert page.text("#study-title") == IDS[1]
    kept, left_out = export()
    assert (left_out[IDS[0]], kept[IDS[1]], notes(folder)) == ("rejected", "accepted", {IDS[1]: "fine"})


def test_undo_restores_the_state_before_the_last_action_on_this_study(page, folder, export):
    page.click(page.all(".card")[5])
    page.press("r", "n", "blurred", "ENTER")
    export()
    page.click(page.all(".card")[5])
    page.press("a", "n", " or not", "ENTER", "k", "a", "j", "u")
    assert page.one("#note").get_property("value") == "blurred"
    page.click("#undo")
    assert page.text("#last-action") == f"{IDS[5]}: Undid “Accepted the study”."
    assert page.stamps()[4:] == ["Accepted", "Rejected"]
    assert (export()[1][IDS[5]], notes(folder)) == ("rejected", {IDS[5]: "blurred"})
    page.click(page.all(".card")[5])
    page.press("u", "u", "u")
    assert "nothing to undo" in page.text("#last-action")
    assert (export()[0], notes(folder)) == ({IDS[4]: "accepted", IDS[5]: "pass"}, {})


def test_accepting_a_study_leaves_its_rejected_breast_out(page, folder, export):
    page.click(".card")
    page.click(page.button("Reject left breast"))
    page.press("a")
    assert page.text("#last-action") == f"{IDS[0]}: Accepted the right breast."
    assert export()[0][IDS[0]] == "right breast only"
    assert page.stamps()[0] == "One breast rejected"
    page.click(".card")
    page.click(page.button("Accept left breast"))
    assert export()[0][IDS[0]] == "accepted"


def test_typing_in_a_control_decides_nothing(page, folder):
    page.run("document.querySelector('#gallery').scrollIntoView(); document.querySelector('#filter-site').focus()")
    page.press("Cork")
    until(page.card_ids, IDS[1:])
    assert page.focused() == "filter-site"
    page.click("#filter-search")
    page.press("run", *["BACKSPACE"] * 3)
    page.run("document.querySelector('#export').focus()")
    page.press("r")
    assert page.stamps() == [""] * 5


def test_a_double_click_is_one_action_and_two_quick_clicks_on_two_studies_are_two(page, folder):
    page.click(".card")
    page.click(page.button("Reject left breast"), twice=True)
    assert page.stamps()[0] == "One breast rejected"
    page.press("j")
    ActionChains(page.driver, duration=0).click(page.one("#reject")).send_keys("j").click().perform()
    assert page.stamps()[1:3] == ["Rejected", "Rejected"]
    # Put a card exactly where the button Accept will appear.
    place = page.run("return arguments[0].getBoundingClientRect().toJSON()", page.one("#accept"))
    page.press("ESCAPE")
    page.run("scrollBy(0, document.querySelector('.card').getBoundingClientRect().top + 40 - arguments[0])", place["y"])
    mouse = ActionChains(page.driver, duration=0)
    mouse.w3c_actions.pointer_action.move_to_location(int(place["x"] + 40), int(place["y"] + 10))
    mouse.double_click().perform()
    assert page.text("#study[open] #study-title") == IDS[0]
    assert len(page.all("#study .history li")) == 1


def test_a_key_decides_about_the_card_that_has_the_focus(page, folder):
    page.run("arguments[0].focus()", page.button("Clear"))
    page.press("TAB", "TAB", "TAB", "TAB", "r")
    assert page.stamps() == ["", "", "", "Rejected", "", ""]
    assert page.text("#last-card-action") == f"{IDS[3]}: Rejected the study."


def test_another_reviewers_note_or_undo_leaves_a_rejection(page, folder, export):
    page.click(page.all(".card")[5])
    page.press("r", "ESCAPE")
    export()
    page.become("Bob")
    page.click(page.all(".card")[5])
    page.press("u", "n", "Looks fine to me", "ENTER", "a", "u")
    until(lambda: page.stamps()[5], "Rejected")
    assert export()[1][IDS[5]] == "rejected"


def test_a_disagreement_is_left_out_until_it_is_settled_and_then_stays_settled(page, folder, export):
    for reviewer, keys in (("Carla", "jrkr"), ("Bob", "a"), ("bob", "r"), ("Bob", "a")):
        page.become(reviewer)
        page.click(".card")
        page.press(keys, "ESCAPE")
    assert export()[1][IDS[0]] == "reviewers disagree"
    page.click(page.button("1 disputed"))
    assert page.card_ids() == [IDS[0]]
    page.click(".card")
    page.write_note("Both of us looked")
    page.click(page.button("Settle as accepted"))
    until(lambda: page.stamps() != ["Disagreement"] and "Not saved yet" not in page.text("#study-standing"))
    page.press("u")
    until(page.stamps, ["Disagreement"])
    page.click(page.button("Settle as rejected"))
    page.press("a", "a")
    kept, left_out = export()
    assert (kept[IDS[0]], left_out[IDS[1]]) == ("accepted", "rejected")


def test_keeping_a_flagged_copy_accepts_it_and_one_undo_takes_it_all_back(page, show, folder, export):
    assert ("/scans/folder-4" in page.text("#duplicates")) == show.is_served
    page.click(page.all(".card")[3])
    page.press("a", "ESCAPE")
    page.click(page.button("Accept and keep this one", f".copy[data-id={IDS[4]}]"), twice=True)
    kept, left_out = export()
    assert (kept[IDS[4]], left_out[IDS[3]]) == ("accepted", f"duplicate of {IDS[4]}")
    if show.is_served:
        assert page.texts(".copy .fate") == ["Left out: another copy is exported", "Will be exported"]
    page.click(page.button("Undo", f".copy[data-id={IDS[4]}]"))
    kept, left_out = export()
    assert (kept[IDS[3]], left_out[IDS[4]]) == ("accepted", "flag")


def test_a_lapsed_decision_is_counted_marked_and_filterable(page, folder, export):
    page.click(".card")
    page.press("aj" * 6)
    export()
    assert page.text("#progress").startswith("0 to review")
    write_results(folder, [*STUDIES[:5], made_up(5, code=None, fingerprint="other")])
    page.reload()
    assert page.text("#progress").startswith("1 to review 1 lapsed")
    page.click("#progress .lapsed")
    assert (page.card_ids(), page.stamps()) == ([IDS[5]], ["Lapsed"])
    assert export()[1] == {IDS[5]: "changed since its review"}


def test_a_decision_on_a_study_that_could_not_be_processed_lapses_once_it_can(page, folder, export):
    write_results(folder, [made_up(0, fingerprint="")])
    page.reload()
    page.click(".card")
    page.press("a")
    assert export()[0] == {IDS[0]: "accepted"}
    write_results(folder, STUDIES[:1])
    assert exported(folder)[1] == {IDS[0]: "changed since its review"}


def test_the_key_for_undo_takes_back_the_choice_of_a_copy_and_not_a_decision_in_the_gallery(page, folder):
    page.click(".card")
    page.press("r", "ESCAPE")
    page.click(page.button("Accept and keep this one", f".copy[data-id={IDS[4]}]"))
    page.press("u", "u")
    until(page.stamps, ["Rejected", "", "", "", "", ""])


def test_decisions_that_were_made_before_a_name_was_given_stay_the_reviewers_own(page, tmp_path):
    folder = write_results(tmp_path / "audit", STUDIES)
    page.open((folder / "report.html").as_uri())
    page.click(".card")
    page.press("r", "j", "r", "ESCAPE")
    page.become("Zoe")
    page.reload()
    page.click(".card")
    page.press("a", "j", "u", "ESCAPE")
    kept, left_out = exported(folder, "--decisions", page.export(tmp_path / "decisions.csv"))
    assert (kept[IDS[0]], left_out[IDS[1]]) == ("accepted", "flag")
