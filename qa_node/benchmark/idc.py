"""Download a fixed list of series from the Imaging Data Commons (IDC)."""

from importlib import resources
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from qa_node.benchmark.disk import announce_download
from qa_node.errors import UsageError


def series_of(dataset: str) -> pd.DataFrame:
    """Returns a row for each series that the suites take from this data set. The columns have IDC's names."""
    with (resources.files("qa_node.benchmark") / "idc-series.csv").open("rb") as file:
        return pd.read_csv(file, comment="#").query("dataset == @dataset")


def _series_folder(root: Path, row: pd.Series) -> Path:
    return root / row.PatientID / row.SeriesInstanceUID


def is_complete(root: Path, row: pd.Series) -> bool:
    """Returns whether all files of the series in `row` are in the data set's folder `root`."""
    return len(list(_series_folder(root, row).glob("*.dcm"))) >= row.instanceCount


def download(selection: pd.DataFrame, root: Path) -> None:
    """Downloads the series of `selection` that are not yet in the folder `root`.

    A series is moved there only when it is whole, so the next call resumes an interrupted download.
    """
    from idc_index import IDCClient

    missing = [row for _, row in selection.iterrows() if not is_complete(root, row)]
    if not missing:
        return
    announce_download(root, 1e6 * sum(row.series_size_MB for row in missing))
    client, staging = IDCClient(), root.with_name(f".{root.name}-partial")
    staging.mkdir(parents=True, exist_ok=True)
    for row in tqdm(missing, root.name, unit="series", disable=None):
        client.download_from_selection(
            downloadDir=str(staging),
            seriesInstanceUID=[row.SeriesInstanceUID],
            dirTemplate="%PatientID/%SeriesInstanceUID",
            show_progress_bar=False,
        )
        if not is_complete(staging, row):
            raise UsageError(
                f"series {row.SeriesInstanceUID} did not arrive whole; "
                "check the network and the free space, and run this again"
            )
        _series_folder(root, row).mkdir(parents=True, exist_ok=True)
        for file in _series_folder(staging, row).iterdir():
            file.replace(_series_folder(root, row) / file.name)
