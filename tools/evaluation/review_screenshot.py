"""Makes docs/report.jpg from phantoms: `python -m tools.evaluation.review_screenshot`"""

import io
import shutil
import tempfile
from pathlib import Path

from PIL import Image

from qa_node.simulate.dicom import study_datasets, write_files
from qa_node.simulate.phantom import Site, make_phantom
from tests.support.browser import Page, start_browser, until
from tests.support.phantoms import check, out_of
from tests.support.review import served

SITE = Site(spacing_mm=(1.5, 1.5, 3.0), field_mm=(348.0, 336.0, 150.0))
STUDIES = 4


def main(scratch: Path) -> None:
    for seed in range(STUDIES):
        phantom = make_phantom(seed, SITE, implants=("left",) if seed == 0 else ())
        datasets = study_datasets([phantom.phase(0), phantom.phase(1)], str(seed), InstitutionName="Test site")
        write_files(datasets, scratch / "scans" / str(seed))
    check(scratch / "scans")
    with served(out_of(scratch / "scans")) as address, start_browser("chromium", shutil.which, scratch) as driver:
        page = Page(driver, scratch)
        page.open(address)
        page.become("Anna")
        page.click(".card")
        until(lambda: all(page.texts(".pane .caption") or [""]))
        screenshot = Image.open(io.BytesIO(driver.get_screenshot_as_png()))
    screenshot.convert("RGB").save(Path(__file__).parents[2] / "docs/report.jpg", quality=85)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
