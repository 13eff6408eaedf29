"""The public data sets that the suites use: their sizes and licences, and their download."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from qa_node.benchmark import idc, odelia, odelia_download
from qa_node.benchmark.suites import DATASETS
from qa_node.errors import UsageError
from qa_node.runtime.folders import make_folder

NAMES = list(dict.fromkeys(name for names in DATASETS.values() for name in names))


class DatasetStatus(NamedTuple):
    """What the benchmark takes from one data set, and how much of it is on disk. An unknown number is None."""

    name: str
    suites: list[str]
    patients: int | None
    series: int | None
    gigabytes: float | None
    licence: str
    on_disk: str


def choose_datasets(names: Sequence[str], suite: str | None) -> list[str]:
    """Returns the data sets that the user has named, or else those of the suite. Raises UsageError for a wrong name."""
    chosen = [name.lower() for name in names]
    if unknown := set(chosen) - set(NAMES):
        raise UsageError(f"no data set is called {', '.join(sorted(unknown))}; there are {', '.join(NAMES)}")
    return chosen or DATASETS.get(suite or "", [])


def download(name: str, root: Path) -> None:
    """Downloads what is missing of one data set into its folder under `root`."""
    folder = make_folder(root / name)
    if name == "odelia":
        odelia_download.download(folder)
    else:
        idc.download(idc.series_of(name), folder)


def status(name: str, root: Path) -> DatasetStatus:
    """Describes one data set, without using the network."""
    folder = root / name
    suites = [suite for suite, names in DATASETS.items() if name in names]
    if name == "odelia":
        licence = "CC BY-NC 4.0 and a usage agreement; needs HF_TOKEN"
        gigabytes = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e9
        on_disk = f"{len(odelia.exams(folder))} exams, {gigabytes:.1f} GB"
        return DatasetStatus(name, suites, None, None, None, licence, on_disk)
    selection = idc.series_of(name)
    complete = sum(idc.is_complete(folder, row) for _, row in selection.iterrows())
    return DatasetStatus(
        name,
        suites,
        patients=selection.PatientID.nunique(),
        series=len(selection),
        gigabytes=selection.series_size_MB.sum() / 1000,
        licence=", ".join(selection.license_short_name.unique()),
        on_disk=f"{complete} series",
    )
