"""The figures of docs/accuracy.md: `QA_NODE_SAMPLES=DIR python -m tests.evaluation.quality [PART...]`"""

import argparse
import os
from pathlib import Path

from tests.evaluation.quality import crops, faults, normals

PARTS = {
    "normals": normals.real_normals,
    "single-phases": normals.single_phases,
    "label-maps": normals.label_maps,
    "phantoms": normals.phantoms,
    "everyday": faults.everyday,
    "new-anatomy": faults.everyday_in_new_anatomy,
    "motion": faults.motion_error,
    "torchio": faults.torchio_artefacts,
    "paper": faults.paper_groups,
    "crops": crops.distributions,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
parser.add_argument("--seed", type=int, default=400, help="lower seeds were used during development")
arguments = parser.parse_args()
for name in arguments.parts or PARTS:
    print(f"## {name}", flush=True)
    PARTS[name](Path(os.environ["QA_NODE_SAMPLES"]), arguments.seed)
