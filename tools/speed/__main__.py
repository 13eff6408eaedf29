"""The comparisons of docs/performance.md: `QA_NODE_SAMPLES=DIR python -m tools.speed [ROW...]`"""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

from qa_node.runtime.folders import make_folder

ROWS = (
    "ingest",
    "verdict",
    "with_prefect",
    "alert",
    "routing",
    "fitting",
    "reading",
    "converting",
    "growth",
    "fit_growth",
    "duplicates",
    "review",
    "commands",
    "decoding",
)

parser = argparse.ArgumentParser(prog="python -m tools.speed")
parser.add_argument("rows", nargs="*", default=ROWS, help=f"of {', '.join(ROWS)} (the default), gpu and model")
parser.add_argument("--runs", type=int, default=5)
parser.add_argument("--peer", type=Path, default=Path(".venv-anomalib"), help="anomalib's environment; made if absent")
parser.add_argument("--idle-seconds", type=float, default=5, help="for the rows verdict and with_prefect")
parser.add_argument("--device", default="cuda", help="for the rows gpu and model")
parser.add_argument("--breasts", type=int, default=854, help="for the rows gpu and fit_growth")
parser.add_argument("--studies", type=int, help="for the rows model (96) and growth (5000)")
parser.add_argument("--scratch", type=Path, help="keep the files in this new folder")
arguments = parser.parse_args()
for row in arguments.rows:
    with tempfile.TemporaryDirectory(prefix="qa-node-speed-") as scratch:
        folder = make_folder(arguments.scratch / row) if arguments.scratch else Path(scratch)
        import_module(f"tools.speed.{row}").run(folder, arguments)
