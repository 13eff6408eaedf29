"""The figures of docs/accuracy.md: `python -m tools.evaluation SAMPLES [PART...]`"""

import argparse
from pathlib import Path

from tools.evaluation import crop_anomalies, crop_measurements, motion_error, tissue_maps, verdicts
from tools.evaluation.cases import ROWS

PARTS = {
    "crop-anomalies": crop_anomalies.false_alarms,
    "crop-measurements": crop_measurements.distributions,
    "label-maps": tissue_maps.label_maps,
    "phantoms": tissue_maps.phantoms,
    "motion": motion_error.motion_error,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("samples", type=Path, help="the folder of sample scans")
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join([*ROWS, *PARTS])}; all by default")
parser.add_argument("--patients", nargs="+", default=[*verdicts.WITH_REAL_UPTAKE, *verdicts.SET_ASIDE])
parser.add_argument("--seed", type=int, default=502, help="lower seeds were used during development")
arguments = parser.parse_args()
wanted = arguments.parts or [*ROWS, *PARTS]
if rows := [name for name in wanted if name not in PARTS]:
    verdicts.table(arguments.samples, arguments.seed, arguments.patients, rows)
for name in filter(PARTS.__contains__, wanted):
    print(f"## {name}", flush=True)
    PARTS[name](arguments.samples, arguments.seed)
