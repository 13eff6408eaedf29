"""Whatever a curator does, in any order, no file of hers and no only copy of an image is lost."""

import json
import random
import re
import shutil

import pytest

from tests.support.phantoms import rows_of

NAMES, BOTH = "abcd", ("left", "right")
MAX_STEPS = 400


class Curator:
    """Takes random steps. She knows each image by the seed that its source was made with, and not from any record."""

    def __init__(self, project, crashing, seed):
        self.project, self.crashing, self.random = project, crashing, random.Random(seed)
        self.layout = ("odelia", "odelia", "nnunet")[seed % 3]
        self.sources, self.checked = {}, {}  # the seed of each case that is sound now, and at the last check
        self.seed_of = {}  # for the content of each image that was exported
        self.rejected = set()  # seeds, each with a side
        self.own = {}  # the content of each file that she has made or edited, by its path
        self.seeds, self.finished_runs = iter(range(1000)), 0
        self.saved_copies = 0  # how often a run has kept an only copy that it would rather have deleted

    def scan(self):
        """Adds a case, or overwrites one with other images."""
        name, seed = self.random.choice(NAMES), next(self.seeds)
        self.sources[name] = seed
        self.project.write(name, seed, flagged=seed % 5 == 4)

    def change_a_source(self):
        if len(self.sources) < 2:
            return self.scan()
        name, other = self.random.choice(sorted(self.sources)), self.random.choice(NAMES)
        seed, change = self.sources.pop(name), self.random.choice(["remove", "damage", "touch", "copy", "move"])
        if change == "damage":
            for path in (self.project.scans / name).iterdir():
                path.write_bytes(b"cut off")
        elif change in ("remove", "move"):
            self.project.remove(name)
        for target in {"touch": [name], "copy": [name, other], "move": [other]}.get(change, ()):
            self.sources[target] = seed
            self.project.write(target, seed, flagged=seed % 5 == 4)

    def check(self):
        self.project.check()
        self.checked = dict(self.sources)

    def decide(self):
        name = self.random.choice(sorted(self.checked))
        decision, side = self.random.choice([("accept", ""), ("reject", ""), ("reject", "left"), ("reject", "right")])
        self.project.decide(name, decision, side)
        breasts = {(name, self.checked[name], each) for each in BOTH if side in ("", each)}
        self.rejected = self.rejected | breasts if decision == "reject" else self.rejected - breasts

    def change_the_output(self):
        """Edits a file, saves a new one beside it, or deletes one."""
        if paths := [path for path in sorted(self.project.files()) if path != "conversion.json"]:
            path, change = self.random.choice(paths), self.random.choice(["edit", "add", "add", "delete"])
            if change == "add":
                path = re.sub(r"[^/]*$", self.random.choice(["T2.nii.gz", "notes.txt"]), path, count=1)
            if change == "delete":
                (self.project.out / path).unlink()
                self.own.pop(path, None)
            else:
                self.own[path] = self.random.randbytes(8)
                (self.project.out / path).write_bytes(self.own[path])

    def export(self):
        project, pick = self.project, self.random
        flags = [flag for flag, odds in (("--reviewed-only", 0.2), ("--shift", 0.05)) if pick.random() < odds]
        flags += ["--test-percent", pick.choice([0, 50])] if pick.random() < 0.2 else []
        layout = self.layout if pick.random() < 0.9 else pick.choice(["manifest", "odelia", "nnunet"])
        status = self.run(lambda: project.export(*flags, layout=layout))
        if status == 0:
            self.finished_runs += 1
            for row in rows_of(project.out / "manifest.csv"):
                assert all((project.out / folder).exists() for folder in row["folders"].split())
                name = row["source"][-1]
                assert not any((name, self.checked.get(name), side) in self.rejected for side in row["breasts"].split())
        elif status == 2:  # she follows the advice
            in_the_way = [path for path in self.own if f"{project.out / path} " in project.printed]
            for path in in_the_way:
                (project.out / path).unlink()
                del self.own[path]
            if not in_the_way and layout == self.layout and "--shift" not in flags:
                shutil.rmtree(project.out)
                self.own = {}

    def convert(self):
        self.run(lambda: self.project.run("convert", self.project.scans, "--out", self.project.out))

    def run(self, command):
        project = self.project
        before, may_crash = project.files(), self.random.random() < 0.25
        status = self.crashing(command, project.out, self.random.randint(1, 40) if may_crash else 0)
        after = project.files()
        self.saved_copies += "only copy" in project.printed
        assert status in (0, 2, 130), project.printed
        assert status != 2 or after == before, "a refusal has changed the folder"
        assert self.own.items() <= after.items(), "a file of hers is lost"
        for path, content in before.items():
            if path.endswith(".gz") and path not in self.own and after.get(path) != content:
                assert f": {path}" in project.printed, "a deletion was not printed"
                seed, sides = self.seed_of[content], re.findall("left|right", path) or BOTH
                is_rejected = any(all((name, seed, side) in self.rejected for side in sides) for name in NAMES)
                assert content in after.values() or seed in self.sources.values() or is_rejected, f"{path} is lost"
        if new := {path: content for path, content in after.items() if path.endswith(".gz") and path not in self.own}:
            names = {each["id"]: each["source"][-1] for each in json.loads(after["conversion.json"])["studies"]}
            for path, content in new.items():
                if content not in self.seed_of:
                    self.seed_of[content] = self.sources[names[re.search("k[0-9a-f]{15}", path)[0]]]
        return status


@pytest.mark.parametrize("seed", [0, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 12))])
def test_no_sequence_of_steps_loses_a_file(empty_project, crashing, seed):
    curator = Curator(empty_project, crashing, seed)
    for step in (curator.scan, curator.scan, curator.scan, curator.check):
        step()
    weights = {
        **{curator.scan: 2, curator.change_a_source: 4, curator.check: 3, curator.decide: 2},
        **{curator.change_the_output: 2, curator.export: 7, curator.convert: 0.5},
    }
    for _ in range(MAX_STEPS):
        curator.random.choices(list(weights), list(weights.values()))[0]()
        if curator.finished_runs >= 12 and curator.saved_copies >= 4:
            return
    pytest.fail("the steps have put too little at risk")
