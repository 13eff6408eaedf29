"""Write the cases as NIfTI files, run the installed `qa-node check` on them, and count its verdicts."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from qa_node.dce.scan import Scan
from qa_node.imaging.nifti import write_nifti
from qa_node.simulate.injection import Unavailable
from tests.support import real_cases, simulated_uptake
from tools.evaluation.cases import ROWS, Patient

WITH_REAL_UPTAKE = ("hff-13", "duke-001", "hff-16")
SET_ASIDE = ("hff-30", "hff-34", "ispy1-1016", "ispy2-136536", "nact-25", "nact-52")  # one real phase each
_STORED_UPSIDE_DOWN = "ispy2-136536"  # its liver lies above its heart (model-labelled)
_ABOUT_THE_PATIENT = {"implant", "mastectomy"}


def _patient(samples: Path, name: str, seed: int) -> Patient:
    if name in real_cases.PATIENTS:
        return Patient(name, real_cases.patient_scan(samples, name), seed)
    (path,) = (path for paths in simulated_uptake.single_phases(samples) for path in paths if name in path.name)
    scan = simulated_uptake.with_uptake(path, np.random.default_rng(seed))
    if name == _STORED_UPSIDE_DOWN:
        upright = (each.with_voxels(each.voxels[::-1]) for each in (scan.pre, scan.post))
        scan = real_cases.scan_of([each.reoriented(scan.native_direction) for each in upright])
    return Patient(name, scan, seed)


def _write(scan: Scan, folder: Path) -> str:
    side = scan.sides[0] if len(scan.sides) == 1 else None
    folder = folder.with_name(f"{folder.name}_{side}") if side else folder
    images = {"Pre": scan.pre, "Post_1": scan.post} if scan.pre and scan.post else {"Sub_1": scan.subtraction}
    for name, volume in images.items():
        write_nifti(volume.reoriented(scan.native_direction), folder / f"{name}.nii")
    return folder.name


def _checked(patient: Patient, rows: Sequence[str]) -> Iterator[dict[str, object]]:
    """Yields one record for each case of these rows."""
    with tempfile.TemporaryDirectory() as temporary:
        scans, out = Path(temporary, "scans"), Path(temporary, "results")
        cases: dict[str, tuple[str, str, set[str]]] = {}
        for row in rows:
            if patient.scan.pre or row in ("sound", "paper"):
                for case in ROWS[row](patient):
                    try:
                        cases[_write(case.make(), scans / f"case{len(cases)}")] = row, case.name, case.codes
                    except Unavailable:
                        continue
        if not cases:
            return
        subprocess.run(
            [Path(sys.executable).with_name("qa-node"), "check", scans, "--out", out], check=True, capture_output=True
        )
        for study in json.loads((out / "results.json").read_text())["studies"]:
            row, name, codes = cases.pop(Path(study["source"]).relative_to(scans).parts[0])
            found = {each["code"] for each in study["findings"]}
            causes = (f"{each['code']}({each['measurement']})" for each in study["findings"])
            yield {
                "row": row,
                "patient": patient.name,
                "case": name,
                "found": " ".join(dict.fromkeys(causes)),
                "score": max((each["measurements"]["anomaly_score"] or -9 for each in study["breasts"]), default=-9),
                "sound": not codes,
                "flagged": study["verdict"] == "flag" if codes else study["verdict"] != "pass",
                "right": bool(found & codes),
                "misnamed": bool((found - codes) & _ABOUT_THE_PATIENT),
            }
        assert not cases, f"check did not find {cases}"


def table(samples: Path, seed: int, patients: Sequence[str], rows: Sequence[str]) -> None:
    """Prints the counts of each row, and then each case that went wrong. Writes all cases to verdicts.csv."""
    records: list[dict[str, object]] = []
    for name in patients:
        records += _checked(_patient(samples, name, seed), rows)
        cases = pd.DataFrame(records)
        cases.to_csv("verdicts.csv", index=False)
    cases["uptake"] = np.where(cases.patient.isin(real_cases.PATIENTS), "real", "simulated")
    counts = {"cases": ("case", "size")} | {name: (name, "sum") for name in ("flagged", "right", "misnamed")}
    print(cases.groupby(["row", "uptake"], sort=False).agg(**counts).to_string())
    wrong = cases[(cases.flagged == cases.sound) | cases.misnamed]
    print(wrong[["row", "patient", "case", "score", "found"]].to_string(index=False))
