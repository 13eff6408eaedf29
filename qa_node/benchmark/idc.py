"""Choose series from the Imaging Data Commons, and download only those."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from qa_node.benchmark.catalogue import plans, series_table
from qa_node.dce.roles import Role
from qa_node.errors import UsageError

# Patients with has_implant = 1 in MAMA-MIA's clinical table (Garrucho et al., CC BY-NC 4.0), under their TCIA ids.
_ISPY2_IMPLANTS = """114087 139771 180663 229144 367682 466267 483667 494022 509012 566011 629210 663197 676630 679787
705381 725455 728714 752469 814299 845663 857165 862244 917762"""
_ACRIN_IMPLANTS = "115987 144302 299962 631299 928170 943633"
IMPLANT_PATIENTS = [f"ISPY2-{n}" for n in _ISPY2_IMPLANTS.split()] + [
    f"ACRIN-6698-{n}" for n in _ACRIN_IMPLANTS.split()
]

_NOT_AXIAL = r"(?i)cor|sag|loc|scout|survey|mip|mpr|cal|adc|dwi|diff|sub|map|plane"


def _collections(*names: str) -> pd.DataFrame:
    table = series_table()
    return table[table.collection_id.isin(names)]


def _dynamic_series(table: pd.DataFrame, patients: int, *, with_t2: bool) -> pd.DataFrame:
    """The pre and first post-contrast series of the earliest MR study of the first patients that have a plan."""
    chosen: list[str] = []
    for _, rows in table[table.Modality == "MR"].groupby("PatientID"):
        for _, visit in rows.groupby(["StudyDate", "StudyInstanceUID"], dropna=False):
            plan = next(plans(visit))
            if plan.pairings:
                t2 = [
                    s
                    for s in plan.series
                    if plan.account(s).role is Role.T2 and "sag" not in s.header.description.lower()
                ]
                chosen += [phase.stack.header.uid for phase in plan.used] + [s.header.uid for s in t2[: int(with_t2)]]
                patients -= 1
                break
        if not patients:
            break
    return table[table.SeriesInstanceUID.isin(chosen)]


def _ispy2(*, implants: bool, patients: int) -> pd.DataFrame:
    table = _collections("ispy2", "acrin_6698")
    table = table[table.PatientID.isin(IMPLANT_PATIENTS) == implants]
    # Both collections give the same share of the normals as of the implants.
    shares = {"ispy2": patients - patients * 6 // 29, "acrin_6698": patients * 6 // 29}
    return pd.concat(
        _dynamic_series(table[table.collection_id == name], count, with_t2=not implants)
        for name, count in shares.items()
    )


def _axial_series(collection: str, modality: str, wanted: str, patients: int = 20) -> pd.DataFrame:
    """One likely axial volume for each patient. The headers have the last word once it is on disk."""
    table = _collections(collection)
    text = table.SeriesDescription
    fits = (table.Modality == modality) & table.instanceCount.between(16, 300) & text.str.contains(wanted, case=False)
    table = table[fits & ~text.str.contains(_NOT_AXIAL)].assign(number=lambda rows: pd.to_numeric(rows.SeriesNumber))
    ordered = table.sort_values(["PatientID", "StudyDate", "number", "SeriesInstanceUID"])
    return ordered.drop_duplicates("PatientID").head(patients)


SELECTIONS: dict[str, Callable[[], pd.DataFrame]] = {
    "duke": lambda: _dynamic_series(_collections("duke_breast_cancer_mri"), 10, with_t2=False),
    "ispy2": partial(_ispy2, implants=False, patients=200),
    "ispy2-implants": partial(_ispy2, implants=True, patients=29),
    "qin-breast": partial(_axial_series, "qin_breast", "CT", ""),
    "tcga-kirp": partial(_axial_series, "tcga_kirp", "MR", "ax|tra"),
    "tcga-lihc": partial(_axial_series, "tcga_lihc", "MR", "ax|tra"),
    "prostate-fused": partial(_axial_series, "prostate_fused_mri_pathology", "MR", "t2.*ax"),
}


def series_folder(root: Path, row: pd.Series) -> Path:
    return root / row.PatientID / row.SeriesInstanceUID


def is_complete(root: Path, row: pd.Series) -> bool:
    return len(list(series_folder(root, row).glob("*.dcm"))) >= row.instanceCount


def download(selection: pd.DataFrame, root: Path) -> None:
    """A series gets its final name only once it is whole, so an interrupted download resumes with the next call."""
    from idc_index import IDCClient

    missing = [row for _, row in selection.iterrows() if not is_complete(root, row)]
    if not missing:
        return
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
                f"series {row.SeriesInstanceUID} did not arrive whole; check the connection and run this again"
            )
        series_folder(root, row).mkdir(parents=True, exist_ok=True)
        for file in series_folder(staging, row).iterdir():
            file.replace(series_folder(root, row) / file.name)
