"""From a faulty cohort to a training set, through the installed command (docs/exporting.md).

QA_NODE_SAMPLES=DIR NNUNET_PATH=DIR python -m tools.evaluation.training_set NEW_FOLDER
"""

import subprocess
import sys
from pathlib import Path

from tests.support import mixed_cohort
from tests.support.phantoms import rows_of
from tools.speed.study import samples
from tools.speed.timing import QA_NODE

folder = Path(sys.argv[1]).absolute()
mixed_cohort.write_real_patients(samples(), folder / "scans")
mixed_cohort.write_rendered_patients(samples(), folder / "scans")
subprocess.run([QA_NODE, "check", folder / "scans", "--out", folder / "results", "--site-level", "1"], check=True)
expected = mixed_cohort.EXPECTED | mixed_cohort.EXPECTED_OF_RENDERED
for layout in ("odelia", "nnunet"):
    out = folder / layout
    subprocess.run([QA_NODE, "export", folder / "results", "--out", out, "--repair", "--layout", layout], check=True)
    for row in rows_of(out / "manifest.csv") + rows_of(out / "excluded.csv"):
        name = next(part for part in Path(row["source"]).relative_to(folder).parts if part in expected)
        print(f"{name}: {row['reason']} (expected: {expected[name]}) {row['repairs']}", flush=True)
    subprocess.run([QA_NODE, "check", out, "--out", folder / f"{layout}-results"], check=True)
crops = [sorted(case.iterdir()) for case in (folder / "odelia/data_unilateral").iterdir()]
print("MONAI loads", mixed_cohort.load_with_monai(crops))
print(mixed_cohort.verify_with_nnunet(folder / "nnunet"))
