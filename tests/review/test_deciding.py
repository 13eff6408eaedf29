"""Making decisions, in both forms of the page and in both browsers."""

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
    """A function that runs `export` as a user of this form of the page would."""

    def run():
        if show.is_served:
            until(lambda: page.run("return localStorage['qa-node:decisions']"), "[]")  # the server has them all
            return exported(folder)
        return exported(folder, "--decisions", page.export(tmp_path / "decisions.csv"))

    return run


def test_undo_and_note_act_on_the_decision_just_made(page, folder, export):
    page.click(page.all(".card")[1])
    page.press("a", "ARROW_LEFT", "ARROW_LEFT", "r", "u")
    assert page.stamps()[:2] == ["", "Accepted"]
    page.press("r", "n", '=1+1, "rare" ü', "ENTER")
    assert page.text("#study-title") == IDS[0]
    assert "Took back the decision on the study" in page.text(".history")
    page.press("ESCAPE")
    assert export()[0] == {IDS[1]: "accepted", IDS[5]: "pass"}
    rejected = rows_of(folder.with_name("audit-set") / "excluded.csv")[0]
    assert (rejected["id"], rejected["reason"], rejected["note"]) == (IDS[0], "rejected", '\'=1+1, "rare" ü')
    assert page.text("#progress") == "Reviewed 2 of 5"


def test_typing_in_a_control_decides_nothing(page, folder):
    page.run("document.querySelector('#gallery').scrollIntoView(); document.querySelector('#filter-site').focus()")
    page.press("Cork")
    until(page.card_ids, IDS[1:])
    assert page.run("return document.activeElement.id") == "filter-site"
    page.click("#filter-search")
    page.press("run", *["BACKSPACE"] * 3)
    page.run("document.querySelector('#export').focus()")
    page.press("r")
    assert page.stamps() == [""] * 5


def test_a_double_click_is_one_action(page, folder):
    page.click(".card")
    accept = page.button("Accept")
    page.click(accept, twice=True)
    assert page.stamps() == ["Accepted", "", "", "", "", ""]
    # Put a card exactly where the button Accept will appear.
    place = page.run("return arguments[0].getBoundingClientRect().toJSON()", page.button("Accept"))
    page.press("ESCAPE")
    page.run("scrollBy(0, document.querySelector('.card').getBoundingClientRect().top + 40 - arguments[0])", place["y"])
    mouse = ActionChains(page.driver, duration=0)
    mouse.w3c_actions.pointer_action.move_to_location(int(place["x"] + 40), int(place["y"] + 10))
    mouse.double_click().perform()
    assert page.text("#study[open] #study-title") == IDS[0]
    assert len(page.all(".history li")) == 1


def test_a_key_decides_about_the_card_that_has_the_focus(page, folder):
    page.run("arguments[0].focus()", page.button("Clear"))
    page.press("TAB", "TAB", "TAB", "TAB", "r")
    assert page.stamps() == ["", "", "", "Rejected", "", ""]


def test_another_reviewers_note_or_undo_leaves_a_rejection(page, show, folder, export, tmp_path):
    page.click(page.all(".card")[5])
    page.press("r", "ESCAPE")
    assert export()[1][IDS[5]] == "rejected"
    page.forget_all()
    page.reload()
    if show.is_served:
        page.become("Bob")
    page.click(page.all(".card")[5])
    page.press("u", "n", "Looks fine to me", "ENTER", "a", "u", "ESCAPE")
    assert export()[1][IDS[5]] == "rejected"


def test_a_disagreement_is_listed_and_left_out_until_it_is_settled(page, folder, export):
    for reviewer, key in (("Carla", "r"), ("Bob", "a")):
        page.become(reviewer)
        page.click(".card")
        page.press(key, "ESCAPE")
    assert "Carla: Rejected the study Bob: Accepted the study" in page.text("#disagreements")
    assert page.text("#progress") == "Reviewed 0 of 5 1 disagreement"
    assert export()[1][IDS[0]] == "reviewers disagree"
    page.click("#disagreements .link")
    page.click(page.button("Settle as accepted"))
    page.press("ESCAPE")
    assert export()[0][IDS[0]] == "accepted"
    assert not page.one("#disagreements").is_displayed()


def test_one_breast_and_one_copy_are_kept(page, show, folder, export):
    page.click(".card")
    page.click(page.button("Accept the right breast"))
    page.click(page.button("Reject the left breast"))
    page.press("ARROW_RIGHT", "ARROW_RIGHT", "ARROW_RIGHT", "a", "a", "ESCAPE")
    assert ("/scans/folder-4" in page.text("#duplicates")) == show.is_served
    page.click(page.button("Keep this one", f".copy[data-id={IDS[4]}]"), twice=True)
    assert page.stamps()[:5] == ["One breast accepted", "", "", "Accepted Copy not kept", "Accepted"]
    kept, left_out = export()
    assert kept == {IDS[0]: "right breast only", IDS[4]: "accepted", IDS[5]: "pass"}
    assert left_out[IDS[3]] == f"duplicate of {IDS[4]}"


def test_a_lapsed_decision_is_counted_marked_and_filterable(page, folder, export):
    page.click(".card")
    page.press(*"aaaaaa", "ESCAPE")
    export()
    assert page.text("#progress") == "Reviewed 5 of 5, and 1 that passed"
    write_results(folder, [*STUDIES[:5], made_up(5, code=None, fingerprint="other")])
    page.reload()
    assert page.text("#progress") == "Reviewed 5 of 6 1 lapsed"
    page.click("#progress .lapsed")
    assert (page.card_ids(), page.stamps()) == ([IDS[5]], ["Lapsed"])
    assert export()[1] == {IDS[5]: "changed since its review"}


def test_a_decision_on_a_study_that_could_not_be_processed_lapses_once_it_can(page, folder, export):
    write_results(folder, [made_up(0, fingerprint="")])
    page.reload()
    page.click(".card")
    page.press("a", "ESCAPE")
    assert export()[0] == {IDS[0]: "accepted"}
    write_results(folder, STUDIES[:1])
    assert exported(folder)[1] == {IDS[0]: "changed since its review"}


def test_back_esc_and_reload_keep_the_filters_and_the_place(page, folder):
    def place():
        current = page.run("return document.querySelector('.card[aria-current]').dataset.id")
        return page.one("#filter-site").get_attribute("value"), current, bool(page.all("#study[open]"))

    page.choose("#filter-site", "Cork")
    page.click(".card")
    page.press("ARROW_RIGHT")
    until(lambda: IDS[2] in page.driver.current_url)
    page.reload()
    assert place() == ("Cork", IDS[2], True)
    page.driver.back()
    until(place, ("Cork", IDS[2], False))
    page.press("ENTER", "ARROW_RIGHT", "ESCAPE")
    assert place() == ("Cork", IDS[3], False)
    page.press("r")
    assert page.stamps() == ["", "", "Rejected", "", ""]
    page.click("#show-summary")
    assert "Rejected the study" in page.text("#summary")
    page.press("ESCAPE")
    assert page.one("#gallery").is_displayed()
