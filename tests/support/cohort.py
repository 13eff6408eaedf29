"""A phantom cohort of four sites, with known faults, duplicates and a changed protocol.

`python -m tests.support.cohort FOLDER STUDIES [--fine]` writes one, and its truth beside it.
"""

import json
import sys
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import numpy as np

from qa_node.dce.scan import scan_of_pair
from qa_node.runtime.parallel import map_on_processes
from qa_node.simulate.dicom import study_datasets, write_files
from qa_node.simulate.faults import ARTEFACTS, failed_injection
from qa_node.simulate.injection import FAULTS, Host
from qa_node.simulate.phantom import Site, make_phantom

SITES = {
    "Aarhus": Site((3.0, 3.0, 6.0), (348, 336, 108), noise=0.02),
    "Bologna": Site((3.2, 3.2, 6.0), (358, 345, 114), gain=420, noise=0.03, coil_reach_mm=120),
    "Cork": Site((2.8, 2.8, 6.5), (336, 336, 117), gain=240, noise=0.025, fat=0.35, dose=1.2),
    "Delft": Site((3.0, 3.0, 6.0), (360, 348, 108), gain=700, noise=0.015, fat=1.8),
}
CHANGED_SITE, CHANGED_FROM = "Cork", 0.7  # it goes to a flip angle of 15 degrees, and gets noisier
KNOWN = ["vertical_flip", "rotation", "wrong_crop", "misregistered", "reversed_subtraction", "self_subtraction"]
KNOWN += ["mismatched", "failed_injection", "implant", "mastectomy", "missing_slice", "pre_only"]
UNFORESEEN = list(ARTEFACTS)


def resampled_copy(volume):
    """Other voxels, gain and offset."""
    grid, step = volume.grid, np.array([1.17, 1.17, 0.9])
    size = tuple(int(n) for n in np.divide(grid.size, step))
    moved = volume.resampled(grid.window((step - 1) / 2, size, step))
    return moved.with_voxels(1.7 * moved.voxels + 12)


def plan(count, kinds=KNOWN, duplicates=10):
    """Each study's folder, and what it is. Every twentieth has a fault, and the last few are copies."""
    names, originals = list(SITES), count - duplicates
    cases = {}
    for n in range(originals):
        fault = kinds[n // 20 % len(kinds)] if n % 20 == n // 20 % 4 else None
        late = n / originals >= CHANGED_FROM and names[n % 4] == CHANGED_SITE
        cases[f"{names[n % 4]}/{n:04d}"] = {"seed": n, "at": n / originals, "fault": fault, "changed": late}
    normal = [name for name, case in cases.items() if not case["fault"] and not case["changed"]]
    for n, name in enumerate(normal[:: max(len(normal) // max(duplicates, 1), 1)][:duplicates]):
        cases[f"{names[n % 4]}/{originals + n:04d}"] = cases[name] | {"copy_of": name, "resampled": n % 3 > 0}
    return cases


def _phases(case, site):
    fault, rng = case["fault"], np.random.default_rng(case["seed"])
    surgery = {"implants": ("left",) * (fault == "implant"), "removed": ("right",) * (fault == "mastectomy")}
    phantom = make_phantom(case["seed"], site, **surgery)
    pre, post = phantom.phase(0), phantom.phase(1)
    if fault in FAULTS:
        return FAULTS[fault](Host(scan_of_pair(pre, post), "left", pre.grid), rng).volumes()
    return {"failed_injection": [pre, failed_injection(pre, rng)], "pre_only": [pre]}.get(fault, [pre, post])


def write_study(item, folder, fine=False):
    name, case = item
    site = SITES[case.get("copy_of", name).split("/")[0]]
    site = replace(site, spacing_mm=tuple(np.divide(site.spacing_mm, 2))) if fine else site
    phases = _phases(case, replace(site, noise=2 * site.noise) if case["changed"] else site)
    phases = list(map(resampled_copy, phases)) if case.get("resampled") else phases
    day = date(2024, 1, 1) + timedelta(730 * case["at"])
    tags = {"StudyDate": f"{day:%Y%m%d}", "FlipAngle": "15" if case["changed"] else "10"}
    tags["SeriesDescription"] = "t1 dyn tra fs" if site.fat < 1 else "t1 dyn tra"
    datasets = study_datasets(phases, name[-4:], InstitutionName=name.split("/")[0], **tags)
    if case["fault"] == "missing_slice":
        del datasets[5]
    write_files(datasets, folder / name)


def write_cohort(folder, cases, fine=False):
    map_on_processes("Writing", partial(write_study, folder=folder, fine=fine), list(cases.items()), lambda *_: None)
    return folder


if __name__ == "__main__":
    from tests.support import cohort

    truth = plan(int(sys.argv[2]), KNOWN + UNFORESEEN)
    cohort.write_cohort(Path(sys.argv[1]), truth, "--fine" in sys.argv)
    Path(sys.argv[1]).with_suffix(".json").write_text(json.dumps(truth))
