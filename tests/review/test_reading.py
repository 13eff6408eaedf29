"""What the page says about sites and studies, in both forms and in both browsers."""

from qa_node.dce.series_table import SeriesRow
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.quality.profile import load_profile
from qa_node.results import Requirement
from qa_node.taxonomy import Code, Finding, Note
from tests.support.review import made_up, study_id, write_results

MOTION = "motion_mm"


def overflowing(page, selector):
    """The texts of the elements whose content is wider than they are."""
    script = "return [...document.querySelectorAll(arguments[0])].filter((node) => node.scrollWidth > node.clientWidth)"
    return [node.text for node in page.run(script, selector)]


def test_a_deviation_shows_its_own_studies_from_what_to_what_and_since_when(page, show, tmp_path):
    def protocol(month):
        return {"flip_degrees": 10 if month <= 3 else 15, "echo_ms": 4 if month in (2, 9) else 2}

    studies = [made_up(month, date=f"2024{month:02d}15", protocol=protocol(month)) for month in range(1, 11)]
    show(write_results(tmp_path / "audit", studies))
    page.click(page.button("Flip angle changed from 10° to 15° in 2024-04 (3 studies before)"))
    assert page.card_ids() == [study_id(month) for month in (1, 2, 3)]
    page.click(page.button("TE 4 ms, usually 2 ms (2 studies, 2024-02 to 2024-09)"))
    assert page.card_ids() == [study_id(month) for month in (2, 9)]


def test_many_sites_with_long_names_add_up_and_fit(page, show, tmp_path):
    sites = [f"University Hospital and Comprehensive Cancer Centre Number {number}" for number in range(11)]
    sites.append("Universitätsklinikum_Schleswig_Holstein_Campus_Lübeck_Institut_für_Radiologie")
    codes = (Code.IMPLANT, Code.MISREGISTRATION, Code.FAT_SUPPRESSION_FAILURE, None, None)
    show(write_results(tmp_path / "audit", [made_up(n, sites[n % 12], codes[n % 5]) for n in range(50)]))
    for row in range(1, 4):
        total, *cells = page.texts(f".matrix tbody tr:nth-child({row}) td:not(:first-child)")
        assert int(total) == sum(int(cell) for cell in cells if cell != "·") == 10
    assert sum(map(int, page.texts(".where td:nth-child(3)"))) == 50
    assert overflowing(page, "html, .box") == []


def test_a_study_shows_values_limits_requirements_and_the_used_series_first(page, show, tmp_path):
    limit, title = load_profile("default").limits[MOTION], MEASUREMENTS[MOTION].title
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
    show(write_results(tmp_path / "audit", studies))
    page.click(".card")
    assert page.texts(".against") == [
        f"{title}: {major:.3g} mm; limit {limit.major:.3g} mm",
        f"{title}: {minor:.3g} mm; minor limit {limit.minor:.3g} mm",
    ]
    assert page.texts(".requirements tbody tr") == [
        "Slice thickness at most 3 mm 8.8 mm Not met",
        "Slice thickness at most 3 mm unknown Unknown",
    ]
    assert page.texts(".series td:nth-child(2)") == ["8", "9", "1"]
    assert page.texts(".measurement summary :is(span.minor, span.major)") == [f"{minor:.3g}", f"{major:.3g}"]
    page.click(".measurement summary")
    assert "The median of this site's 5 breasts is 0.3 mm" in page.text(".measurement")
    assert MEASUREMENTS[MOTION].explanation in page.text(".measurement")
    assert overflowing(page, "#study, #study-side") == []
    page.click(page.button("Sort the gallery by it"))
    assert page.card_ids() == [study_id(number) for number in (0, 3, 2, 1)]
    assert page.texts(".card .line b")[1] == "0.3 mm"
