"""The suites made of real scans: `paper`, `open` and `folder`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from qa_node.benchmark import odelia
from qa_node.benchmark.groups import EXTERNAL, GROUPS, NORMAL, SIMULATED
from qa_node.benchmark.subjects import Part, Subject, Suite, loader, split
from qa_node.errors import UsageError
from qa_node.imaging.cases import split_side
from qa_node.imaging.discover import find_studies
from qa_node.imaging.study import FileStudy
from qa_node.runtime.identifiers import opaque_id
from qa_node.runtime.user_tables import key, read_table
from qa_node.taxonomy import Side

REAL = "real scans; injected groups are simulated on real"
_OTHER_ANATOMY = {
    "qin-breast": "breast_ct",
    "tcga-kirp": "kidney_mr",
    "tcga-lihc": "liver_mr",
    "prostate-fused": "prostate_mr",
}
DATASETS = {
    "paper": ["odelia", "duke", *_OTHER_ANATOMY],
    "open": ["ispy2", "ispy2-implants", "duke", *_OTHER_ANATOMY],
}
_BREAST_GROUPS = (NORMAL, EXTERNAL, "implant", "mastectomy")
_EXTERNAL_SITE, _EXTERNAL_PATIENTS = "RSH", 15
_PARTS: dict[str, Part] = {"train": "train", "val": "validation", "test": "test"}
_SIDES: dict[str, tuple[Side, ...]] = {"l": ("left",), "r": ("right",), "b": ("left", "right"), "": ("left", "right")}


def _subjects(paths: Sequence[Path], group: str) -> Iterator[Subject]:
    """Names decide the split and the faults. So volume files, whose ids hash their path, are numbered."""
    patients: dict[str, str] = {}
    for number, study_ref in enumerate(find_studies([path for path in paths if path.exists()])):
        name, patient = study_ref.id, study_ref.read().patient
        if isinstance(study_ref, FileStudy):
            name = opaque_id(f"{group} {number}")
            patient = patients.setdefault(patient, name)
        sides: tuple[Side, ...] = ("left", "right") if group in _BREAST_GROUPS else ("left",)
        load = loader(study_ref, breast=group in _BREAST_GROUPS)
        yield Subject(name, patient, study_ref.source, load, group, sides=sides)


def _normals(paths: Sequence[Path]) -> list[Subject]:
    subjects = list(_subjects(paths, NORMAL))
    parts = split([subject.patient for subject in subjects])
    if len(parts) < 3:
        raise UsageError(
            f"a benchmark needs normal scans of at least 3 patients; found {len(parts)} in {', '.join(map(str, paths))}"
        )
    return [replace(subject, part=parts[subject.patient]) for subject in subjects]


def _shared(root: Path) -> list[Subject]:
    sets = {"duke": EXTERNAL, **_OTHER_ANATOMY}
    return [subject for name, group in sets.items() for subject in _subjects([root / name], group)]


def folder_suite(normal: Sequence[Path], groups: Sequence[tuple[str, Path]], *, quick: bool) -> Suite:
    paths = {group: [path for name, path in groups if name == group] for group, _ in groups}
    others = [subject for group, own in paths.items() for subject in _subjects(own, group)]
    return Suite("folder", REAL, _normals(normal) + others, 4 if quick else 30, SIMULATED)


def open_suite(root: Path, *, quick: bool) -> Suite:
    if not (root / "ispy2").exists():
        raise UsageError(
            f"{root} lacks the ispy2 scans; run `qa-node datasets --suite open --download --datasets {root}`"
        )
    subjects = [*_normals([root / "ispy2"]), *_subjects([root / "ispy2-implants"], "implant"), *_shared(root)]
    return Suite("open", REAL, subjects, 4 if quick else 30)


def paper_suite(root: Path, cases: Path | None, *, quick: bool) -> Suite:
    exams = odelia.exams(root.absolute() / "odelia")
    if not exams:
        raise UsageError(f"{root} lacks ODELIA; run `qa-node datasets --suite paper --download --datasets {root}`")
    listed = _listed_cases(cases, {key(exam.name) for exam in exams}) if cases else {}
    altered = {(exam.institution, exam.patient) for exam in exams if key(exam.name) in listed}
    visitors = {
        exam.patient
        for exam in exams
        if exam.institution == _EXTERNAL_SITE and (exam.institution, exam.patient) not in altered
    }
    external = sorted(visitors, key=lambda name: (len(name), name))[:_EXTERNAL_PATIENTS]
    subjects: list[Subject] = []
    parts: dict[str, Part] = {}
    for exam in exams:
        source, patient = (
            f"ODELIA {exam.institution} {exam.name} {exam.side or ''}".strip(),
            opaque_id(exam.institution + exam.patient),
        )
        subject = Subject(opaque_id(source), patient, source, exam.load)
        if (exam.institution, exam.patient) in altered:  # her other breast is kept out of the normals too
            entries = listed.get(key(exam.name), [])
            subjects += [
                replace(subject, id=opaque_id(f"{source} {entry}"), group=entry[0], sides=entry[1]) for entry in entries
            ]
        elif exam.institution != _EXTERNAL_SITE:
            subjects.append(replace(subject, part=parts.setdefault(patient, _PARTS.get(exam.split, "train"))))
        elif exam.patient in external:
            subjects.append(replace(subject, group=EXTERNAL))
    return Suite("paper", REAL, subjects + _shared(root), 4 if quick else 30)


def _listed_cases(path: Path, known: set[str]) -> dict[str, list[tuple[str, tuple[Side, ...]]]]:
    listed: dict[str, list[tuple[str, tuple[Side, ...]]]] = {}
    for row in read_table(path, {"id": ("UID", "case"), "finding": ("group", "type"), "side": ()}, optional=["side"]):
        name, side = split_side(row["id"])
        group, sides = row["finding"].lower(), _SIDES.get((row["side"] or side or "")[:1].lower())
        if group not in ("implant", "mastectomy") or sides is None:
            raise UsageError(
                f"{path}: the finding of {row['id']} must be implant or mastectomy, and its side left, right or both"
            )
        if key(name) not in known:
            raise UsageError(f"{path}: ODELIA has no examination {row['id']}")
        listed.setdefault(key(name), []).append((group, sides))
    return listed


def parse_group(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not (re.fullmatch(r"[a-z][a-z0-9_]*", name.lower()) and name.lower() != NORMAL and Path(path).exists() and path):
        raise UsageError(
            f"--group {text}: write NAME=PATH, "
            f"with a path that exists and a name such as {', '.join(list(GROUPS)[-3:])}"
        )
    return name.lower(), Path(path)
