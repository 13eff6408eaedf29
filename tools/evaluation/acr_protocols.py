"""A profile's requirements on the 1,506 real protocols of MAMA-MIA's table (docs/quality.md).

QA_NODE_SAMPLES=DIR python -m tools.evaluation.acr_protocols [PROFILE]
"""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qa_node.dce.coverage import is_bilateral
from qa_node.imaging.volume import Grid
from qa_node.quality.acquisition import Acquisition, Range, with_timing
from qa_node.quality.profile import load_profile
from qa_node.quality.requirements import compare

Row = Any  # one protocol of the table, from `DataFrame.itertuples`


def grid_of(row: Row) -> Grid:
    """The field of view, taken to be centred. The table's own column calls 808 axial scans unilateral, however wide."""
    size = np.array([row.image_columns, row.image_rows, row.num_slices], int)
    axes = np.eye(3) if row.view == "axial" else np.eye(3)[:, [1, 2, 0]]
    affine = np.eye(4)
    affine[:3, :3] = axes * [*json.loads(row.pixel_spacing), row.slice_thickness]
    affine[:3, 3] = -affine[:3, :3] @ (size - 1) / 2
    return Grid(affine=affine, size=tuple(size))


def acquisition_of(row: Row) -> Acquisition:
    """What one row tells. It gives the stored pixel size, which is only a lower bound of the acquired one."""
    acquisition = Acquisition(
        field_tesla=Range.exactly(row.field_strength),
        plane=row.view,
        slice_thickness_mm=Range.exactly(row.slice_thickness),
        pixel_mm=Range(max(json.loads(row.pixel_spacing))),
        post_contrast_phases=Range.exactly(row.num_phases - 1),
        fat_suppressed=bool(row.fat_suppressed),
        both_breasts=is_bilateral(grid_of(row)),
    )
    return (
        acquisition if pd.isna(row.acquisition_times) else with_timing(acquisition, json.loads(row.acquisition_times))
    )


def main(profile: str = "acr") -> None:
    required = load_profile(profile).requirements
    protocols = pd.read_csv(Path(os.environ["QA_NODE_SAMPLES"], "protocols.csv"))
    results = pd.DataFrame(
        {"study": row.patient_id, "dataset": row.dataset} | asdict(requirement)
        for row in protocols.itertuples()
        for requirement in compare(required, [acquisition_of(row)])
    )
    results["outcome"] = [{True: "met", False: "not met", None: "unknown"}[met] for met in results.met]
    print(pd.crosstab(results.name, results.outcome), end="\n\n")
    for (name, dataset), rows in results[results.outcome == "not met"].groupby(["name", "dataset"]):
        print(f"{name} is not met in {len(rows)} of {dataset}: {sorted(set(rows.measured))}")
    print(f"Studies with a violation: {results[results.outcome == 'not met'].study.nunique()} of {len(protocols)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
