"""The served page's viewer, on phantoms that went through a real `check`."""

import shutil
import threading
from contextlib import closing

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

from qa_node.cohort.store import AuditStore
from qa_node.imaging.volume import RAS
from qa_node.imaging.volume_files import VolumeFile, write_nifti
from qa_node.pipeline.overlays import Overlay, pack_overlays
from qa_node.quality.tissues import Tissue
from qa_node.review.server.sources import NotServable
from qa_node.simulate.dicom import study_datasets, write_files
from tests.support.browser import until
from tests.support.phantoms import check, out_of, phases, write_case
from tests.support.review import exported, ids_by_folder
from tests.support.studies import changed

# The mean colour of each quarter of the large pane: upper left, upper right, lower left, lower right.
QUARTERS = """
    const canvas = document.querySelector(".pane.large canvas");
    const [width, height] = [canvas.width >> 1, canvas.height >> 1];
    return [[0, 0], [width, 0], [0, height], [width, height]].map(([x, y]) => {
        const sums = [0, 0, 0, 0];
        canvas.getContext("2d").getImageData(x, y, width, height).data.forEach((value, at) => (sums[at % 4] += value));
        return sums.slice(0, 3).map((sum) => sum / (width * height));
    });
"""


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    root = tmp_path_factory.mktemp("viewer") / "in"
    pre, post, later = phases(0)
    write_nifti(later, write_case(root / "normal", pre, post) / "Post_2.nii")
    # Only the patient's left, front and upper eighth has signal. It is stored in the reverse of the viewer's order.
    slices, rows, columns = (size // 2 for size in pre.reoriented().voxels.shape)
    corner = np.zeros_like(pre.reoriented().voxels)
    corner[slices:, :rows, columns:] = 100
    write_nifti(pre.reoriented().with_voxels(corner).reoriented(RAS), root / "corner/Pre.nii")
    write_case(root / "reversed", *phases(1, 2)[::-1])
    datasets = study_datasets(phases(2, 2), "gap")
    localiser = changed(datasets[:1], new_uids=True, SeriesNumber=1, SeriesDescription="localiser")
    write_files(datasets[:5] + datasets[6:] + localiser, root / "gap")
    check(root)
    store_known_maps(out_of(root))
    return root


def store_known_maps(results):
    """Gland in the patient's left half of one study, and heat around the seventh slice of another."""
    tissues, heat = np.zeros((2, 18, 20, 20), np.uint8)
    tissues[..., 10:] = Tissue.GLAND
    heat[5:8, :10, :10] = 255
    ids = ids_by_folder(results)
    with closing(AuditStore(results)) as store:
        finding = store.record(ids["reversed"]).assessment.findings[0]
        store.keep_overlays(ids["normal"], pack_overlays([Overlay(0, tissues)]))
        store.keep_overlays(ids["reversed"], pack_overlays([Overlay(0, heat, finding.code, finding.side)]))


@pytest.fixture
def view(page, serve, scans):
    def open_study(name, results=None):
        results = results or out_of(scans)
        serve(results)
        page.click(f".card[data-id={ids_by_folder(results)[name]}]")

    return open_study


def caption(page):
    return page.text(".pane.large .caption")


def colours(page):
    return np.array(page.run(QUARTERS))


def after(page, action):
    """Does `action`, and waits until the large pane shows other pixels."""
    before = colours(page)
    action()
    until(lambda: np.abs(colours(page) - before).max() > 0.05)


@pytest.mark.slow
def test_each_plane_puts_the_patients_directions_where_its_letters_say(page, view):
    view("corner")
    for plane, edges, bright in (("axial", "R L A P", 1), ("coronal", "R L H F", 1), ("sagittal", "A P H F", 0)):
        page.click(page.button(plane.capitalize()))
        if plane == "axial":
            page.press("m")
        until(lambda plane=plane: caption(page).endswith(f"{plane} · MIP"))
        assert page.text(".pane.large .edge") == edges
        grey = colours(page)[:, 0]
        assert grey[bright] > 5 * np.delete(grey, bright).max()


@pytest.mark.slow
def test_slices_phases_flicker_zoom_pan_window_and_tissues(page, view):
    view("normal")
    until(lambda: caption(page), "Subtraction · axial · 9 of 18")
    canvas = page.one(".pane.large canvas")

    def mouse():
        return ActionChains(page.driver, duration=0)

    mouse().scroll_from_origin(ScrollOrigin.from_element(canvas), 0, 100).perform()
    page.press("ARROW_DOWN", "1")
    until(lambda: caption(page), "Pre · axial · 7 of 18")
    pre = colours(page).mean()
    page.press("5", "f")
    for name in ("Pre ", "Post 2"):
        until(lambda name=name: caption(page).startswith(name))
    page.press("4")
    until(lambda: caption(page), "Post 2 · axial · 7 of 18")
    assert colours(page).mean() > pre
    page.press("f")
    for name in ("Pre ", "Post 2"):
        until(lambda name=name: caption(page).startswith(name))
    page.press("2")
    until(lambda: caption(page).startswith("Post · "))
    at_first = colours(page)
    after(page, lambda: page.press("+"))
    after(page, mouse().key_down(Keys.SHIFT).drag_and_drop_by_offset(canvas, 60, 0).key_up(Keys.SHIFT).perform)
    after(page, mouse().drag_and_drop_by_offset(canvas, 0, 60).perform)
    page.press("0")
    until(lambda: np.allclose(colours(page), at_first))
    after(page, lambda: page.press("t"))
    assert (np.ptp(colours(page), axis=1) > 10).tolist() == [False, True, False, True]
    assert page.text("#tissue-legend") == "Gland"
    assert page.stamps() == [""] * 4


def test_it_opens_on_the_slice_of_the_finding_with_its_heat_map(page, view):
    view("reversed")
    assert until(lambda: caption(page)) == "Subtraction · axial · 7 of 18"
    with_heat = colours(page)
    after(page, lambda: page.press("h"))
    added = with_heat - colours(page)
    assert (added[:, 0] - added[:, 2] > 20).tolist() == [True, False, False, False]


def test_a_study_that_was_not_assessed_shows_the_images_that_it_has(page, view):
    view("gap")
    until(lambda: caption(page).endswith("of 18"))
    page.choose("#series-list", "1")
    until(lambda: caption(page).endswith("of 17"))
    assert "lacks 1 of 18 slices" in page.text(".viewer .remark")
    assert colours(page).mean() > 5


@pytest.mark.slow
def test_files_that_have_changed_or_gone_give_the_stored_pictures_and_a_message(page, view, scans, tmp_path):
    check(shutil.copytree(scans / "normal", tmp_path / "in/normal").parent)
    write_case(tmp_path / "in/normal", *phases(1, 2))
    view("normal", tmp_path / "in-out")
    until(lambda: "have changed since they were assessed" in page.text("#study-images"))
    shutil.rmtree(tmp_path / "in")
    page.press("ESCAPE", "ENTER")
    until(lambda: "no longer where they were assessed" in page.text("#study-images"))
    until(lambda: page.one("#study img").get_property("naturalWidth"), 1440)


def test_the_keys_work_after_a_list_and_the_header_names_the_folder(page, view):
    view("normal")
    until(lambda: caption(page).startswith("Subtraction"))
    assert "in/normal" in page.text("#study-head")
    page.choose("#more-images", "3")
    until(lambda: caption(page).startswith("Post 2"))
    page.run("arguments[0].focus()", page.one("#more-images"))  # as a click on the list leaves it
    page.press("1", "p", "p")
    until(lambda: caption(page).startswith("Pre · sagittal, left"))


def test_a_single_slice_is_among_the_series(page, view):
    view("gap")
    until(lambda: caption(page))
    page.choose("#series-list", str(len(page.all("#series-list option")) - 1))
    until(lambda: caption(page).endswith("1 of 1"))
    assert "localiser" in page.all("#series-list option")[-1].get_property("text")


def test_accepting_the_repaired_images_makes_a_plain_export_deliver_them(page, serve, results, tmp_path):
    name = ids_by_folder(results)["reversed"]
    serve(results)
    page.click(".tile.repairable")
    assert page.card_ids() == [name]
    page.click(".card")
    assert "(phase order)" in page.text("#repair-remark")
    assert page.text("#study .fate") == "Left out: flaggedWith --repair: Will be exported after repair."
    until(lambda: caption(page))
    page.click(page.button("Show the repair"))
    until(lambda: caption(page).startswith("After"))
    after = colours(page).mean()
    page.press("1")
    until(lambda: caption(page).startswith("Before"))
    assert colours(page).mean() < after
    assert "It passes now." in page.text(".viewer .remark")
    assert page.text("#accept") == "AUse the repair"
    page.press("a", "b")
    until(lambda: caption(page).startswith("Subtraction"))
    assert page.text("#accept") == "AAccept as it is"
    until(lambda: page.text("#study .fate"), "Will be exported after repair")
    assert exported(results)[0][name] == "repaired"
    (subtraction,) = (tmp_path / "audit-set").glob(f"data/{name}/Sub_1.nii.gz")
    assert VolumeFile(subtraction).read().voxels.mean() > 0


@pytest.mark.slow
def test_a_turned_study_flickers_between_before_and_after_and_says_what_was_turned(page, serve, tmp_path):
    write_case(tmp_path / "in/flipped", *(each.with_voxels(each.voxels[:, ::-1]) for each in phases(0, 2)))
    check(tmp_path / "in")
    serve(tmp_path / "in-out")
    page.click(".card")
    until(lambda: caption(page))
    page.press("b")
    until(lambda: "what the file calls" in page.text(".viewer .remark"))
    assert "“back” is the front" in page.text(".viewer .remark")
    until(lambda: page.text(".pane:last-child .caption"), "Sagittal, right")
    page.press("f")
    for name in ("Before", "After"):
        until(lambda name=name: caption(page).startswith(name))


def test_the_progress_and_the_refusal_of_a_repair_outlast_a_key(page, view, monkeypatch):
    may_end = threading.Event()

    def refuse(*_):
        may_end.wait(30)
        raise NotServable("It cannot be repaired.")

    monkeypatch.setattr("qa_node.review.server.sources._repaired_series", refuse)
    view("reversed")
    until(lambda: caption(page))
    page.press("b", "1", "a")
    until(lambda: caption(page).startswith("Pre"))
    assert (page.text(".viewer .remark"), any(page.stamps())) == ("Repairing …", False)
    may_end.set()
    until(lambda: page.text(".viewer .remark"), "It cannot be repaired.")
    page.press("2")
    until(lambda: caption(page).startswith("Post"))
    assert page.text(".viewer .remark") == "It cannot be repaired."


@pytest.fixture
def results(scans, tmp_path):
    """A copy of the results, for a test that makes decisions."""
    return shutil.copytree(out_of(scans), tmp_path / "audit")


def show_the_repair(page):
    until(lambda: caption(page))
    page.press("b")
    until(lambda: page.text("#accept"), "AUse the repair")


def test_a_disagreement_is_settled_with_the_repair_that_is_shown(page, view, results):
    view("reversed", results)
    page.press("r", "ESCAPE")
    page.become("Bob")
    page.click(f".card[data-id={ids_by_folder(results)['reversed']}]")
    page.press("a")
    assert page.button("Settle as accepted, unrepaired")
    show_the_repair(page)
    page.click(page.button("Settle with the repair"))
    until(lambda: page.text("#study .fate"), "Will be exported after repair")


def test_a_breast_that_fails_after_the_repair_cannot_be_accepted_beside_it(page, view, results, monkeypatch):
    monkeypatch.setattr("qa_node.review.server.repaired.sound_sides", lambda _: ["right"])
    view("reversed", results)
    show_the_repair(page)
    page.press("a")
    page.click(page.button("Accept left breast"))
    assert "the left breast does not pass after the repair" in page.text("#last-action")
    page.press("b")
    until(lambda: page.text("#accept"), "AAccept as it is")
    page.click(page.button("Accept left breast"))
    assert "the repair of the right breast changes both" in page.text("#last-action")
    until(lambda: page.text("#study .fate"), "Only the right breast will be exported after repair")


def test_an_accepted_study_without_a_scan_is_not_promised_to_an_export_of_images(page, view, results):
    ids = ids_by_folder(results)
    view("gap", results)
    page.press("a")
    left_out = "Left out: has no images to write"
    until(lambda: page.text("#study .fate"), f"Will be exportedWith --layout: {left_out}.")
    page.press("ESCAPE")
    page.click(f".card[data-id={ids['reversed']}]")
    show_the_repair(page)
    page.press("a", "ESCAPE")
    until(lambda: page.text(f".card[data-id={ids['gap']}] .fate"), left_out)
    assert exported(results)[1][ids["gap"]] == "has no images to write: missing_slices"
