"""`qa-node datasets`"""

from argparse import Namespace

from qa_node.cli.common import show, show_table
from qa_node.errors import UsageError, needs_extra
from qa_node.settings import Settings

with needs_extra("research", "listing the data sets"):
    from qa_node.benchmark import datasets


def run(arguments: Namespace, settings: Settings) -> int:
    """Downloads the chosen data sets if asked to, and prints a table of them."""
    names = datasets.choose_datasets(arguments.names, arguments.suite)
    if arguments.download:
        if not names:
            raise UsageError("say what to download: data set names, or --suite")
        for name in names:
            datasets.download(name, arguments.datasets)
    rows: list[tuple[object, ...]] = [("name", "suites", "patients", "series", "GB", "licence", "on disk")]
    for name in names or datasets.NAMES:
        status = datasets.status(name, arguments.datasets)
        size = None if status.gigabytes is None else f"{status.gigabytes:.1f}"
        suites = " ".join(status.suites)
        rows.append((name, suites, status.patients, status.series, size, status.licence, status.on_disk))
    show_table(rows)
    if "odelia" in (names or datasets.NAMES):
        show("Only Hugging Face knows ODELIA's size. --download shows it first, and stops if the disk is too small.")
    show(f"Folder: {arguments.datasets}")
    return 0
