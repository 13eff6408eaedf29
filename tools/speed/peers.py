"""dcm2niix and anomalib, as a user would call them."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tools.speed.timing import quietly, seconds


def dcm2niix(study: Path, out: Path) -> float:
    """Its seconds, for uncompressed files."""
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    return seconds(quietly, "dcm2niix", "-z", "n", "-f", "%s", "-o", out, study)


@contextmanager
def anomalib(
    environment: Path, scratch: Path, device: str = "cpu", weights: str = "pretrained"
) -> Iterator[Callable[..., object]]:
    """Yields a function that calls one of anomalib_peer.py's, in a warm process."""
    if not environment.exists():
        quietly(sys.executable, "-m", "venv", environment)
        quietly(environment / "bin/pip", "install", "anomalib", "nibabel")
    command: list[str | Path] = [
        environment / "bin/python",
        "-P",
        Path(__file__).with_name("anomalib_peer.py"),
        device,
        weights,
    ]
    with (
        (scratch / "anomalib.log").open("w+") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):

        def call(*request: object) -> object:
            assert process.stdout
            print(json.dumps(request, default=str), file=process.stdin, flush=True)
            answer = process.stdout.readline()
            assert answer, (scratch / "anomalib.log").read_text()[-3000:]
            return json.loads(answer)

        call("score", [])
        yield call


def saved(crops: Iterable[np.ndarray], folder: Path) -> list[Path]:
    folder.mkdir()
    for number, crop in enumerate(crops):
        np.save(folder / f"{number:04d}.npy", crop)
    return sorted(folder.iterdir())
