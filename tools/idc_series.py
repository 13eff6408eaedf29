"""Choose the benchmark's series from the offline index of the Imaging Data Commons: python -m tools.idc_series

It writes qa_node/benchmark/idc-series.csv. Figures can be compared only while that file stays the same.
"""

import re
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path

import pandas as pd

from qa_node.dce.phase_plan import PhasePlan
from qa_node.dce.roles import Role, is_processed_copy
from qa_node.dce.series_table import series_role
from qa_node.imaging.series import Series
from tools.evaluation.idc_catalogue import plans, series_table

COLUMNS = ["dataset", "PatientID", "SeriesInstanceUID", "instanceCount", "series_size_MB", "license_short_name"]

# Patients with has_implant = 1 in MAMA-MIA's clinical table (Garrucho et al., CC BY-NC 4.0), under their TCIA ids.
_ISPY2_IMPLANTS = """114087 139771 180663 229144 367682 466267 483667 494022 509012 566011 629210 663197 676630 679787
705381 725455 728714 752469 814299 845663 857165 862244 917762"""
_ACRIN_IMPLANTS = "115987 144302 299962 631299 928170 943633"
IMPLANT_PATIENTS = [
    *(f"ISPY2-{number}" for number in _ISPY2_IMPLANTS.split()),
    *(f"ACRIN-6698-{number}" for number in _ACRIN_IMPLANTS.split()),
]

_PATIENTS_OF_OTHER_ANATOMY = 20
_NOT_AXIAL = re.compile(r"(?i)(?<![a-z])(cor|sag)")
_NOT_AN_AXIAL_VOLUME = r"(?i)cor|sag|loc|scout|survey|mip|mpr|cal|adc|dwi|diff|sub|map|plane"


def _collections(*names: str) -> pd.DataFrame:
    table = series_table()
    return table[table.collection_id.isin(names)]


def _dynamic_series(table: pd.DataFrame, patients: int, *, with_t2: bool) -> pd.DataFrame:
    """Returns the rows of the pre-contrast and first post-contrast series of the first `patients` who have them."""
    plans_by_patient = (_earliest_plan(rows) for _, rows in table[table.Modality == "MR"].groupby("PatientID"))
    chosen: list[str] = []
    for plan in islice(filter(None, plans_by_patient), patients):
        used_stacks = [phase.stack for phase in plan.used]
        wanted = [series for series in plan.series if any(stack in used_stacks for stack in series.stacks)]
        if with_t2:
            wanted += _t2_series(plan)[:1]
        chosen += [instance.series.uid for series in wanted for instance in series.instances]
    return table[table.SeriesInstanceUID.isin(chosen)]


def _earliest_plan(patient_rows: pd.DataFrame) -> PhasePlan | None:
    """Returns the plan of the patient's earliest study that has a pair of phases as it was acquired.

    A processed copy does not count, because I-SPY2's are cropped to one breast.
    """
    for _, study in patient_rows.groupby(["StudyDate", "StudyInstanceUID"], dropna=False):
        plan = next(plans(study))
        if plan.pairings and not any(is_processed_copy(phase.stack) for phase in plan.used):
            return plan
    return None


def _t2_series(plan: PhasePlan) -> list[Series]:
    """Returns the T2-weighted series that may be axial. The benchmark uses no others."""
    return [
        series
        for series in plan.series
        if series_role(plan, series).role is Role.T2 and not _NOT_AXIAL.search(series.header.description)
    ]


def _ispy2(*, implants: bool, patients: int) -> pd.DataFrame:
    """I-SPY2 lies in two collections. Each gives the same share of the normal patients as of those with implants."""
    table = _collections("ispy2", "acrin_6698")
    table = table[table.PatientID.isin(IMPLANT_PATIENTS) == implants]
    from_acrin = patients * len(_ACRIN_IMPLANTS.split()) // len(IMPLANT_PATIENTS)
    counts = {"ispy2": patients - from_acrin, "acrin_6698": from_acrin}
    return pd.concat(
        _dynamic_series(table[table.collection_id == name], count, with_t2=not implants)
        for name, count in counts.items()
    )


def _axial_series(collection: str, modality: str, description_pattern: str) -> pd.DataFrame:
    """Returns one series for each patient that seems to be an axial volume. Its headers are checked after download."""
    table = _collections(collection)
    table = table[
        (table.Modality == modality)
        & table.instanceCount.between(16, 300)
        & table.SeriesDescription.str.contains(description_pattern, case=False)
        & ~table.SeriesDescription.str.contains(_NOT_AN_AXIAL_VOLUME)
    ]
    numbered = table.assign(number=pd.to_numeric(table.SeriesNumber))
    ordered = numbered.sort_values(["PatientID", "StudyDate", "number", "SeriesInstanceUID"])
    return ordered.drop_duplicates("PatientID").head(_PATIENTS_OF_OTHER_ANATOMY)


# For each data set, a function that returns its rows of the series table.
SELECTIONS: dict[str, Callable[[], pd.DataFrame]] = {
    "duke": lambda: _dynamic_series(_collections("duke_breast_cancer_mri"), 10, with_t2=False),
    "ispy2": partial(_ispy2, implants=False, patients=200),
    "ispy2-implants": partial(_ispy2, implants=True, patients=len(IMPLANT_PATIENTS)),
    "qin-breast": partial(_axial_series, "qin_breast", "CT", ""),
    "tcga-kirp": partial(_axial_series, "tcga_kirp", "MR", "ax|tra"),
    "tcga-lihc": partial(_axial_series, "tcga_lihc", "MR", "ax|tra"),
    "prostate-fused": partial(_axial_series, "prostate_fused_mri_pathology", "MR", "t2.*ax"),
}


def main() -> None:
    table = pd.concat(select().assign(dataset=name) for name, select in SELECTIONS.items())
    rows = table[COLUMNS].sort_values(COLUMNS[:3]).to_csv(index=False, float_format="%.1f", lineterminator="\n")
    heading = f"# Written by tools/idc_series.py from idc-index-data {version('idc-index-data')}.\n"
    (Path(__file__).parents[1] / "qa_node/benchmark/idc-series.csv").write_text(heading + rows, encoding="utf-8")


if __name__ == "__main__":
    main()
