"""`qa-node review --data`: the page beside a node that runs in this process."""

import pytest

from qa_node.review.server.sources import NodeSource
from qa_node.settings import Settings
from tests.node.conftest import Bench
from tests.support.browser import until
from tests.support.review import exported
from tests.support.studies import SLICES, faulty_study, small_study


@pytest.fixture
def node(ai, tmp_path):
    bench = Bench(tmp_path / "data", route=[str(ai)], retention_days=1)
    yield bench
    bench.stop()


def rows(page):
    return page.texts(".worklist tbody tr")


def test_a_held_study_appears_is_viewed_released_and_purged(page, serve, node, ai):
    serve(NodeSource(Settings(data=node.folder.root)))
    until(lambda: page.text("#worklist-rows"), "No study.")
    node.send(faulty_study(AccessionNumber="ACC-77", StationName="MR-NORTH"))
    study = node.work()
    (row,) = until(lambda: "Flagged" in page.text(".worklist") and rows(page))
    assert all(text in row for text in ("MR-NORTH", "ACC-77", "Done", "Reversed subtraction", ": held"))

    page.click(page.button("View"))
    until(lambda: page.text(".pane.large .caption").startswith("Subtraction · axial"))
    page.press("a", "ESCAPE")
    page.click(page.button("Release"), twice=True)
    assert ai.stored == []
    page.answer("The radiologist agrees")
    until(lambda: "Released by Anna: The radiologist agrees" in page.text(".worklist"))
    node.drain()
    assert len(ai.stored) == 2 * SLICES

    node.wait(2 * 86400)
    page.reload()
    assert page.stamps() == ["Accepted"]
    page.click(".card")
    until(lambda: "The node has deleted its images" in page.text("#study-images"))
    until(lambda: page.one("#study img").get_property("naturalWidth"), 1440)
    assert exported(node.folder.root / "report")[0] == {study.id: "accepted"}


def test_retry_and_discard(page, serve, node):
    node.send(small_study("A", AccessionNumber="WHOLE"))
    node.drain()
    node.send(small_study("B", count=1, AccessionNumber="HALF"))
    node.drain()
    serve(NodeSource(Settings(data=node.folder.root)))
    until(lambda: len(rows(page)), 2)
    page.click(page.button("Retry"))
    until(lambda: "Queued" in rows(page)[1])
    page.choose("#worklist-show", "attention")
    until(lambda: len(rows(page)), 1)
    page.click(page.button("View"))
    until(lambda: page.text(".pane.large .caption").endswith(f"of {SLICES}"))
    page.press("ESCAPE")
    assert page.run("return scrollY") == 0
    for answer, state in (("Cancel", "waiting"), ("Discard", "discarding")):
        page.click(page.button("Discard", "#worklist"))
        page.click(page.button(answer, "#question"))
        until(lambda: node.worklist.studies()[1].state, state)
