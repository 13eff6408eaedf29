"""`qa-node review` on folders that release 0.1.0 wrote."""

import pytest

from qa_node.review.server.sources import NodeSource
from qa_node.settings import Settings
from tests.release.conftest import unpack  # noqa: F401 (a fixture)
from tests.support.browser import until


def test_a_results_folder_shows_its_decisions_pictures_and_images(page, serve, unpack):  # noqa: F811
    serve(unpack("dicom", "volumes", "results") / "results")
    assert sorted(page.stamps()) == ["", "Accepted", "Accepted", "Rejected", "Rejected"]
    until(lambda: [image.get_property("naturalWidth") for image in page.all(".card img")], [1440] * 5)
    page.click(".card")
    until(lambda: page.text(".pane.large .caption").startswith("Subtraction"))
    assert "Unnamed reviewer" in page.text(".history") and "Geprüft: accept" in page.text(".history")


@pytest.mark.slow
def test_a_nodes_folder_shows_its_studies_and_decisions(page, serve, unpack):  # noqa: F811
    serve(NodeSource(Settings(data=unpack("node") / "data")))
    until(lambda: len(page.all(".worklist tbody tr")), 2)
    assert page.stamps() == ["Rejected"]
    page.click(page.button("View"))
    until(lambda: page.text(".pane.large .caption").startswith("Subtraction"))
