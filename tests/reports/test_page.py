"""report.html in a real browser, opened from a file."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from qa_node.simulate.dicom import study_datasets, write_files
from tests.support.browser import QUIET
from tests.support.phantoms import check, out_of, phases, qa_node, rows_of, write_case

pytestmark = pytest.mark.xdist_group("page")
MARKUP = "</script><img src=x onerror=alert(1)>$data"
PATIENT = {"PatientName": "Müller^Erika", "PatientID": "MRN-4711", "PatientBirthDate": "19640812"}


@pytest.fixture(scope="module")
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
    return root


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def folder(scans, tmp_path):
    (tmp_path / "in").symlink_to(scans)
    check(tmp_path / "in")
    return tmp_path / "in"


@pytest.fixture
def page(browser, folder):
    troubles = []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda what: troubles.append(what))
        page.on("request", lambda request: request.url[:5] in ("file:", "data:", "blob:") or troubles.append(request))
        page.goto((out_of(folder) / "report.html").as_uri())
        yield page
    assert troubles == []


def shown(page):
    return page.locator(".card .what").all_text_contents()


def test_the_first_screen_and_the_filters(page):
    expect(page.locator(".headline")).to_have_text("1 of 4 studies passed")
    assert (shown(page)[0], shown(page)[-1]) == ("Reversed subtraction", "No finding")
    page.locator(".tile.not_assessed").click()
    assert sorted(shown(page)) == ["Missing slices", "No contrast pair"]
    page.select_option("#filter-finding", "no_dce")
    assert shown(page) == ["No contrast pair"]
    for name, value in (("site", "North"), ("category", "medium_far_ood")):
        page.get_by_role("button", name="Clear").click()
        page.select_option(f"#filter-{name}", value)
        assert shown(page) == ["Reversed subtraction"]


def test_a_study_shows_its_pictures_series_and_findings(page):
    page.locator(".card").first.click()
    expect(page.locator("#study figcaption")).to_have_text(
        ["Pre-contrast", "Post-contrast", "Subtraction", "MIP", "Heat map"]
    )
    expect(page.locator("#study img").first).to_have_js_property("naturalWidth", 1440)
    for text in ("darken instead of brightening", "the first post-contrast phase", "4.5 ms"):
        expect(page.locator("#study")).to_contain_text(text)


def test_decisions_by_keyboard_survive_a_reload_and_a_rerun_and_feed_export(page, folder, browser, tmp_path):
    def stamps(page):
        return page.locator(".stamp").all_text_contents()

    page.keyboard.press("n")
    page.keyboard.type('=1+1, "rare" ü')
    for key in ("Enter", "a", "r", "r", "ArrowLeft", "u", "ArrowRight", "r", "Escape"):
        page.keyboard.press(key)
    check(folder)
    page.reload()
    assert stamps(page) == ["Accepted", "Rejected", "Rejected"]
    expect(page.locator("#progress")).to_have_text("Reviewed 2 of 3, and 1 that passed")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export decisions").click()
    download.value.save_as(table := tmp_path / "decisions.csv")
    assert sorted(row["note"] for row in rows_of(table)) == ["", "", "", '\'=1+1, "rare" ü']
    assert qa_node("export", out_of(folder), "--out", tmp_path / "set", "--decisions", table) == 0
    assert [row["findings"] for row in rows_of(tmp_path / "set/manifest.csv")] == ["reversed_subtraction"]
    check(folder)
    with browser.new_context() as elsewhere:
        other = elsewhere.new_page()
        other.goto(shutil.copy(out_of(folder) / "report.html", tmp_path / "alone.html").as_uri())
        assert stamps(other) == stamps(page)
        other.get_by_role("button", name="Printable summary").click()
        other.emulate_media(media="print")
        summary = other.locator("body").inner_text()
        assert '\t=1+1, "rare" ü' in summary and "Score threshold\t0.5" in summary and "Gallery" not in summary
        assert len(re.findall(r"Digest of the \w+\s+[0-9a-f]{64}", summary)) == 2


def test_markup_and_formulas_stay_text(page, folder):
    page.select_option("#filter-finding", "no_dce")
    page.keyboard.press("Enter")
    expect(page.locator("#study")).to_contain_text(f"series 5 ({MARKUP})")
    expect(page.locator("#sites")).to_contain_text(MARKUP)
    assert page.locator("img[src=x]").count() == 0
    assert f',"\'=1+1;=cmd|{MARKUP}",' in (out_of(folder) / "results.csv").read_text()


def test_the_page_names_no_patient_and_no_path(page, folder):
    assert "MuellerE.dcm" in (out_of(folder) / "results.json").read_text()
    source = re.sub(r"base64,[^\"]+", "", (out_of(folder) / "report.html").read_text()).casefold()
    assert [
        word for word in ("cller", "eller", "erika", "4711", "1964", "phantom^", folder.parent.name) if word in source
    ] == []
    expect(page.locator("#cards")).to_contain_text("lacks 1 of 18 slices, first next to file [withheld]")


def test_pictures_past_the_first_ones_load_from_their_folder(page, folder, monkeypatch):
    monkeypatch.setattr("qa_node.reports.html.EMBEDDED_PICTURES", 1)
    check(folder)
    page.reload()
    expect(page.locator(".card img[src^='pictures/']")).to_have_js_property("naturalWidth", 1440)
