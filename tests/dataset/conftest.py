import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import write_nifti
from qa_node.pipeline.scoring import ScoringResult
from qa_node.results import BreastResult
from qa_node.taxonomy import Code, Finding, grade
from tests.support.phantoms import qa_node, rows_of
from tests.workflows.conftest import folder  # noqa: F401 (a fixture)


def tiny_phases(seed):
    """Noise in the place of a pre-contrast and a post-contrast phase, and a mask."""
    random, affine = np.random.default_rng(seed), np.diag([8.0, 8.0, 8.0, 1.0])
    affine[0, 3] = -160
    pre, gain = random.integers(1, 200, (2, 10, 24, 40)).astype(np.float32)
    return [Volume(voxels, affine) for voxels in (pre, pre + gain, (gain > 190).astype(np.float32))]


def flag_if_darker(scans, model):
    """Takes the place of the measurements, which would need most of these tests' time."""
    findings = [Finding(Code.NO_ENHANCEMENT, "Made up.")] if scans[0].subtraction.voxels.mean() < 0 else []
    breasts = [BreastResult(side, float(bool(findings)), grade(findings)) for side in scans[0].sides]
    return ScoringResult(findings=findings, breasts=breasts)


def halves(scan):
    columns, rows, slices = (grid := scan.subtraction.grid).size
    starts = {"left": columns // 2, "right": 0}
    return {side: grid.window(np.array([x, 0, 0]), (columns // 2, rows, slices)) for side, x in starts.items()}


class Project:
    """A folder of tiny studies, its results and its data set, with the commands that a curator runs on them."""

    def __init__(self, root, capsys):
        self.root, self.scans, self.results, self.out = root, root / "scans", root / "results", root / "set"
        self._capsys, self.printed, self.studies, self._decisions = capsys, "", {}, 0

    phases = staticmethod(tiny_phases)

    def write(self, name, seed, *, flagged=False):
        pre, post, mask = tiny_phases(seed)
        for file, volume in {"Pre": post if flagged else pre, "Post_1": pre if flagged else post, "mask": mask}.items():
            write_nifti(volume, self.scans / name / f"{file}.nii")

    def remove(self, name):
        shutil.rmtree(self.scans / name)

    def run(self, *arguments):
        self._capsys.readouterr()
        status = qa_node(*arguments)
        self.printed = "".join(self._capsys.readouterr())
        return status

    def check(self, *flags):
        assert self.run("check", self.scans, "--out", self.results, *flags) == 0, self.printed
        studies = json.loads((self.results / "results.json").read_text())["studies"]
        self.studies = {os.path.relpath(study["source"], self.scans): study for study in studies}

    def decide(self, name, decision, side=""):
        study, self._decisions = self.studies[name], self._decisions + 1
        with (self.results / "decisions.csv").open("a") as table:
            table.write("" if table.tell() else "id,decision,applies_to,fingerprint,reviewer,decided_at\n")
            time = f"2025-01-01T00:00:00.{self._decisions:03d}Z"
            table.write(f"{study['id']},{decision},{side},{study['fingerprint']},Ann,{time}\n")

    def export(self, *flags, layout="odelia"):
        return self.run("export", self.results, "--out", self.out, *(["--layout", layout] if layout else []), *flags)

    def reasons(self):
        rows = rows_of(self.out / "manifest.csv") + rows_of(self.out / "excluded.csv")
        return {os.path.relpath(row["source"], self.scans): row["reason"] for row in rows}

    def files(self, pattern="*"):
        """The content of each file in the data set, by its path. The empty file that locks the folder is left out."""
        paths = (path for path in self.out.rglob(pattern) if path.is_file() and path.name != ".lock")
        return {path.relative_to(self.out).as_posix(): path.read_bytes() for path in paths}

    def images_of(self, name):
        return {path: content for path, content in self.files("*.gz").items() if self.studies[name]["id"] in path}

    def refuses(self, message, *flags, layout="odelia"):
        before = self.files()
        assert self.export(*flags, layout=layout) == 2 and message in self.printed, self.printed
        assert self.files() == before


@pytest.fixture
def empty_project(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("qa_node.pipeline.study.score_scans", flag_if_darker)
    monkeypatch.setattr("qa_node.dataset.odelia.crop_grids", halves)
    monkeypatch.setattr("qa_node.runtime.parallel.process_count", lambda items: 1)
    return Project(Path(os.path.realpath(tmp_path)), capsys)


@pytest.fixture
def project(empty_project):
    """Two checked studies that pass, `a` and `b`."""
    for seed, name in enumerate("ab"):
        empty_project.write(name, seed)
    empty_project.check()
    return empty_project


@pytest.fixture
def crashing(monkeypatch):
    """Calls a function, and stops it as Ctrl+C would before its nth change of a file in a data set."""

    def call(function, out, nth):
        changes = []

        def counted(real):
            def change(*paths, **options):
                if str(paths[-1]).startswith(f"{out}/") and ".partial" not in str(paths[-1]):
                    changes.append(paths)
                    if len(changes) == nth:
                        raise KeyboardInterrupt
                return real(*paths, **options)

            return change

        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink"):
                patch.setattr(os, name, counted(getattr(os, name)))
            return function()

    return call
