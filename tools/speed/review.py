"""The review page in both browsers: the viewer on the real samples, and a gallery of 5,000 made-up studies."""

import os
import shutil
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import numpy as np

from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.taxonomy import Code
from tests.support.browser import PROGRAMS, Page, start_browser, until
from tests.support.review import ids_by_folder, made_up, review_command, write_results
from tools.speed.timing import QA_NODE, quietly, seconds

STUDIES = 5000
VIEWING_SECONDS = 3  # how long the reviewer looks at a study before going on

# Presses a key, and gives the milliseconds until the browser has drawn the next image.
UNTIL_NEXT_IMAGE = """
    const [key, done] = arguments;
    const caption = () => document.querySelector(".pane.large .caption")?.textContent;
    const [start, before] = [performance.now(), key === "ArrowRight" || key === "ArrowLeft" ? "" : caption()];
    dispatchEvent(new KeyboardEvent("keydown", { key }));
    const isThere = () => caption() && caption() !== before;
    const look = () => (isThere() ? done(performance.now() - start) : requestAnimationFrame(look));
    requestAnimationFrame(look);
"""


def show(what: str, milliseconds: Sequence[float]) -> None:
    print(
        f"  {what:<46} {median(milliseconds):6.0f} ms (slowest {max(milliseconds):.0f}, of {len(milliseconds)})",
        flush=True,
    )


def viewer(page: Page, out: Path) -> None:
    ids = ids_by_folder(out)
    with review_command(out, "--port", 0) as address:
        page.open(address)
        page.become("Anna")
        order = [name for card in page.card_ids() for name in ids if ids[name] == card]
        page.click(".card")
        first = seconds(until, lambda: page.text(".pane.large .caption"))
        show(f"open {order[0]}, with no neighbour viewed", [1000 * first])
        for number, name in enumerate(order):
            if number:
                show(
                    f"open {name} from its neighbour",
                    [page.driver.execute_async_script(UNTIL_NEXT_IMAGE, "ArrowRight")],
                )
            start = time.monotonic()
            for what, keys in (("next slice", ["ArrowUp"] * 20), ("ten slices on", ["PageDown"] * 4)):
                show(f"  {what}", [page.driver.execute_async_script(UNTIL_NEXT_IMAGE, key) for key in keys])
            time.sleep(max(VIEWING_SECONDS - (time.monotonic() - start), 0))


def many_studies(out: Path) -> Path:
    rng = np.random.default_rng(0)

    def measurements() -> dict[str, float]:
        return dict(zip(MEASUREMENTS, rng.gamma(2, 2, len(MEASUREMENTS)).round(3).tolist(), strict=True))

    codes = [Code.IMPLANT, *[None] * 9]
    studies = [made_up(n, f"Site {n % 12}", codes[n % 10], (measurements(), measurements())) for n in range(STUDIES)]
    return write_results(out, studies)


def gallery(page: Page, form: str, address: str) -> None:
    show(f"{form}: open the page of {STUDIES} studies", [1000 * seconds(page.open, address)])
    if page.all("#question[open]"):
        page.become("Anna")
    change = "const list = document.getElementById(arguments[0]); list.value = arguments[1];"
    change += "list.dispatchEvent(new Event('change')); return document.body.offsetHeight"
    show(
        "  filter by site", [1000 * seconds(page.run, change, "filter-site", site) for site in ("Site 1", "Site 2", "")]
    )
    show(
        "  sort by a measurement",
        [1000 * seconds(page.run, change, "filter-sort", name) for name in ("snr", "motion_mm")],
    )
    page.click(".card")
    show("  decide, and show the next study", [1000 * seconds(page.press, "a") for _ in range(30)])
    page.forget_all()


def run(scratch: Path, arguments: Namespace) -> None:
    quietly(QA_NODE, "check", Path(os.environ["QA_NODE_SAMPLES"]) / "dce", "--out", scratch / "real")
    many = many_studies(scratch / "many")
    print(f"report.html of {STUDIES} studies, without pictures: {(many / 'report.html').stat().st_size / 1e6:.0f} MB")
    for name in PROGRAMS:
        print(name)
        with start_browser(name, shutil.which, scratch) as driver:
            page = Page(driver, scratch)
            viewer(page, scratch / "real")
            gallery(page, "offline", (many / "report.html").as_uri())
            with review_command(many, "--port", 0) as address:
                gallery(page, "served", address)
