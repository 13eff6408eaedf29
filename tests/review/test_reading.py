"""What the page says about sites and studies, and how one moves in it."""

import os

import pytest

from qa_node.dce.series_table import SeriesRow
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.quality.profile import load_profile
from qa_node.results import Requirement
from qa_node.taxonomy import Code, Finding, Note
from tests.support.browser import until
from tests.support.review import made_up, study_id, write_results

MOTION = "motion_mm"


@pytest.fixture
def report_of(page, tmp_path):
    """A function that opens report.html of some made-up studies."""
    return lambda *studies, **more: page.open(
        (write_results(tmp_path / "audit", *studies, **more) / "report.html").as_uri()
    )


def overflowing(page, selector):
    """The texts of the elements whose content is wider than they are."""
    script = "return [...document.querySelectorAll(arguments[0])].filter((node) => node.scrollWidth > node.clientWidth)"
    return [node.text for node in page.run(script, selector)]


def test_a_deviation_shows_its_own_studies_from_what_to_what_and_since_when(page, report_of):
    def protocol(month):
        flip = 8 if month <= 2 else 10 if month <= 4 else 12 if month <= 8 else 15 if month <= 10 else 20
        return {"flip_degrees": flip, "echo_ms": 4 if month in (2, 9) else 2}

    report_of([made_up(month, date=f"2024{month:02d}15", protocol=protocol(month)) for month in range(1, 13)])
    assert sorted(page.texts(".sites td:last-child button")) == [
        "Flip angle changed from 12° to 15° in 2024-09 (2 studies)",
        "Flip angle changed from 15° to 20° in 2024-11 (2 studies)",
        "Flip angle was 10° until it changed to 12° in 2024-05 (2 studies)",
        "Flip angle was 8° until it changed to 10° in 2024-03 (2 studies)",
        "TE 4 ms in 2024-02 to 2024-09, usually 2 ms (2 studies)",
    ]
    page.click(page.button("TE 4 ms in 2024-02 to 2024-09, usually 2 ms (2 studies)"))
    assert page.card_ids() == [study_id(month) for month in (2, 9)]


def test_every_count_leads_to_as_many_studies(page, report_of):
    minor = {"notes": (Note("implant", "A little."),)}
    studies = [made_up(0), made_up(1, "Aarhus"), made_up(2, code=None, assessment=minor), made_up(3, code=None)]
    report_of(studies, duplicates=[(1, 3)])
    links = page.all(":is(#overview, #progress) .count")
    assert len(links) == 12
    for link in links:
        number = int(link.text.split()[0])
        page.click(link)
        assert len(page.card_ids()) == number, link.text


def test_a_study_that_was_opened_elsewhere_does_not_join_the_gallery(page, report_of):
    report_of([made_up(0), made_up(1), made_up(2, code=None)], duplicates=[(1, 2)])
    page.choose("#filter-verdict", "flag")
    page.click(f".copy[data-id={study_id(2)}] .pair")
    page.press("j", "r")
    assert page.text("#study-title") == study_id(2)
    page.press("ESCAPE")
    assert (page.card_ids(), page.stamps()) == ([study_id(0), study_id(1)], ["", ""])
    assert page.texts(".copy .stamp") == ["Rejected"]


def test_back_esc_and_reload_keep_the_filters_and_the_place(page, show, tmp_path):
    def place():
        current = page.run("return document.querySelector('.card[aria-current]').dataset.id")
        return page.one("#filter-site").get_attribute("value"), current, bool(page.all("#study[open]"))

    def scrolled():
        return round(page.run("return scrollY"))

    studies = [made_up(0, "Aarhus"), *map(made_up, range(1, 16))]
    show(write_results(tmp_path / "audit", studies, duplicates=[(n, n + 1) for n in range(0, 16, 2)]))
    page.choose("#filter-site", "Cork")
    page.click(".card")
    page.press("ARROW_RIGHT")
    until(lambda: study_id(2) in page.driver.current_url)
    page.reload()
    assert place() == ("Cork", study_id(2), True)
    page.driver.back()
    until(place, ("Cork", study_id(2), False))
    page.press("ENTER", "ARROW_RIGHT", "ESCAPE")
    assert place() == ("Cork", study_id(3), False)

    page.click(page.button("Next", "#duplicates"))
    page.run("document.querySelector('.sites .count').scrollIntoView({block: 'end'})")
    at_duplicates = pytest.approx(scrolled(), abs=1)  # a position can be a fraction of a pixel
    page.click(".sites .count")
    page.driver.back()
    until(lambda: (scrolled(), round(page.run("return history.state.top"))), (at_duplicates, at_duplicates))
    page.reload()
    until(scrolled, at_duplicates)
    assert len(page.all(".copies")) == 2
    page.one("#show-summary").click()
    page.press("ESCAPE")
    assert scrolled() == at_duplicates


def test_cards_and_lists_cut_no_text(page, report_of):
    report_of(
        [made_up(0, "Rigshospitalet, Copenhagen", Code.FAT_SUPPRESSION_FAILURE, assessment={"repairable": ("motion",)})]
    )
    assert overflowing(page, "html, .card .line") == []
    script = """
        const context = document.createElement("canvas").getContext("2d");
        return [...document.querySelectorAll("#filters option")].filter((option) => {
            context.font = getComputedStyle(option.parentNode).font;
            return context.measureText(option.text).width > option.parentNode.clientWidth - 30;
        });
    """
    assert page.run(script) == []


def test_the_page_follows_a_dark_theme(page, report_of):
    report_of([made_up(0)])
    script = """
        document.documentElement.style.colorScheme = arguments[0];
        const style = getComputedStyle(document.querySelector(".card"));
        return [style.color, style.backgroundColor].map((colour) => colour.match(/\\d+/)[0] > 128);
    """
    assert page.run("return getComputedStyle(document.documentElement).colorScheme") == "light dark"
    assert [page.run(script, scheme) for scheme in ("light", "dark")] == [[False, True], [True, False]]


def test_the_summary_fits_a_long_word_and_counts_no_copy_that_was_set_aside(page, serve, tmp_path):
    folder = write_results(tmp_path / "audit", [made_up(0), made_up(1), made_up(2)], duplicates=[(0, 1)])
    os.utime(folder / "results.json", (1e9, 1e9))
    serve(folder)
    page.click(page.button("Accept and keep this one"))
    page.click(".card")
    page.press("n", "w" * 200, "ENTER", "ESCAPE")
    page.wait_until_saved()
    page.click("#show-summary")
    assert overflowing(page, "html, #summary") == []
    assert "To review 1 Accepted 1 Studies that" in page.text("#summary")
    assert "Results of 2001-09-09" in page.text("#summary")


def test_many_sites_with_long_names_add_up_and_fit(page, report_of):
    sites = [f"University Hospital and Comprehensive Cancer Centre Number {number}" for number in range(11)]
    sites.append("Universitätsklinikum_Schleswig_Holstein_Campus_Lübeck_Institut_für_Radiologie")
    codes = (Code.IMPLANT, Code.MISREGISTRATION, Code.FAT_SUPPRESSION_FAILURE, None, None)
    report_of([made_up(n, sites[n % 12], codes[n % 5]) for n in range(50)])
    for row in range(1, 4):
        total, *cells = page.texts(f".matrix tbody tr:nth-child({row}) td:not(:first-child)")
        assert int(total) == sum(int(cell) for cell in cells if cell != "·") == 10
    assert sum(map(int, page.texts(".where td:nth-child(3)"))) == 50
    assert overflowing(page, "html, .box") == []
    others = page.all(".where .count")[-1]
    page.click(others)
    assert len(page.card_ids()) == int(others.text)


def test_a_study_shows_values_limits_requirements_and_the_used_series_first(page, report_of):
    limit = load_profile("default").limits[MOTION]
    major, minor = 2 * limit.major, (limit.minor + limit.major) / 2
    assessment = {
        "findings": (
            Finding(Code.MISREGISTRATION, "It moved.", "left", measurement=MOTION, value=major, limit=limit.major),
        ),
        "notes": (
            Note("misregistration", "A little.", side="right", measurement=MOTION, value=minor, limit=limit.minor),
        ),
        "requirements": (
            Requirement("max_slice_thickness_mm", 3, 8.8, False),
            Requirement("max_slice_thickness_mm", 3, None, None),
        ),
    }
    series = [
        SeriesRow(1, "localizer_" * 6, "not_a_phase", 1, 3, "it is a localiser, with too few slices to be a volume"),
        SeriesRow(9, "t1_fl3d_tra_dynaVIEWS_spair_1+5", "post", 1, 160, "the first post-contrast phase"),
        SeriesRow(8, "t1_fl3d_tra_dynaVIEWS_spair_1+5", "pre", 1, 160, "the pre-contrast phase"),
    ]
    studies = [made_up(0, measurements=({MOTION: major}, {MOTION: minor}), assessment=assessment, series=series)]
    studies += [made_up(n, code=None, measurements=({MOTION: n / 10}, {MOTION: None})) for n in (1, 2, 3)]
    report_of(studies)
    page.click(".card")
    assert page.texts(".statement") == [
        "Motion between phases (left) It moved.",
        "Motion between phases (right) A little.",
    ]
    assert page.texts(".requirements tbody tr") == [
        "Slice thickness at most 3 mm 8.8 mm Not met",
        "Slice thickness at most 3 mm unknown Unknown",
    ]
    assert page.texts(".series td:nth-child(2)") == ["8", "9", "1"]
    assert page.texts(".measurement summary :is(span.minor, span.major)") == [f"{minor:.3g}", f"{major:.3g}"]
    assert f"minor ≥ {limit.minor:g}, major ≥ {limit.major:g}" in page.text(".measurement summary")
    page.write_note("Saving this moves the measurements down, but only after the click")
    page.click(".measurement summary")
    assert page.all(".measurement[open]") and "only after the click" in page.text(".history")
    assert "The median of this site's 5 breasts is 0.3 mm" in page.text(".measurement")
    assert MEASUREMENTS[MOTION].explanation in page.text(".measurement")
    assert overflowing(page, "#study, #study-side") == []
    page.click(page.button("Sort the gallery by it"))
    assert page.card_ids() == [study_id(number) for number in (0, 3, 2, 1)]
    assert page.texts(".card .line b")[1] == "0.3 mm"


def test_the_findings_of_one_code_say_once_what_they_have_in_common(page, report_of):
    motion = [
        Finding(Code.MISREGISTRATION, f"It moved. Motion in Post_{phase}: {phase}.5 mm. Register it.", side)
        for phase in (6, 7)
        for side in ("left", "right")
    ]
    findings = (*motion[:2], Finding(Code.IMPLANT, "An implant.", "left"), *motion[2:])
    report_of([made_up(0, assessment={"findings": findings})])
    page.click(".card")
    assert page.texts(".statement > :is(b, div)") == [
        *("Motion between phases", "It moved. Register it."),
        *("Implant (left)", "An implant."),
    ]
    assert page.texts(".statement li")[1:3] == ["Right. Motion in Post_6: 6.5 mm.", "Left. Motion in Post_7: 7.5 mm."]
    assert [each.get_attribute("data-index") for each in page.all(".show-finding")] == list("01342")
