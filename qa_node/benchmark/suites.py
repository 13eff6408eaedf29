"""The suites of real scans: `folder`, `open` and `paper` (docs/benchmark.md)."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from qa_node.benchmark import odelia
from qa_node.benchmark.groups import EXTERNAL, GROUPS, NORMAL, SIMULATED, SURGERY
from qa_node.benchmark.odelia_download import check_shards
from qa_node.benchmark.subjects import BOTH_SIDES, SplitName, Subject, Suite, loader, split
from qa_node.errors import UsageError
from qa_node.imaging.discover import find_studies
from qa_node.imaging.file_names import split_side
from qa_node.runtime.identifiers import short_hash
from qa_node.runtime.user_tables import key, read_table
from qa_node.taxonomy import Side

REAL = "real scans; injected groups are simulated on real"

# The data sets that both public suites use, and the group of each.
_COMMON_DATASETS = {
    "duke": EXTERNAL,
    "qin-breast": "breast_ct",
    "tcga-kirp": "kidney_mr",
    "tcga-lihc": "liver_mr",
    "prostate-fused": "prostate_mr",
}
DATASETS = {"paper": ["odelia", *_COMMON_DATASETS], "open": ["ispy2", "ispy2-implants", *_COMMON_DATASETS]}

_MIN_NORMAL_PATIENTS = 3  # one each to train, to validate and to test
_EXTERNAL_SITE = "RSH"
_EXTERNAL_PATIENTS = 15
_ODELIA_SPLITS: dict[str, SplitName] = {"train": "train", "val": "validation", "test": "test"}
_SIDES_BY_INITIAL: dict[str, tuple[Side, ...]] = {"l": ("left",), "r": ("right",), "b": BOTH_SIDES, "": BOTH_SIDES}

# The group (implant or mastectomy) and the sides of one row of `--cases`.
_Surgery = tuple[str, tuple[Side, ...]]


def folder_suite(normal: Sequence[Path], groups: Sequence[tuple[str, Path]], *, quick: bool) -> Suite:
    """Returns a suite of the user's own scans. `groups` holds pairs of a group's name and a path to its scans."""
    paths_by_group: defaultdict[str, list[Path]] = defaultdict(list)
    for group, path in groups:
        paths_by_group[group].append(path)
    anomalies = [subject for group, paths in paths_by_group.items() for subject in _subjects(paths, group)]
    return Suite("folder", REAL, _normal_subjects(normal) + anomalies, _faults_per_group(quick), SIMULATED)


def open_suite(root: Path, *, quick: bool) -> Suite:
    """Returns the suite of the data sets that need no login. `root` is the folder that they were downloaded to."""
    if not (root / "ispy2").exists():
        raise UsageError(
            f"{root} lacks the ispy2 scans; run `qa-node datasets --suite open --download --datasets {root}`"
        )
    implants = _subjects([root / "ispy2-implants"], "implant")
    subjects = [*_normal_subjects([root / "ispy2"]), *implants, *_common_subjects(root)]
    return Suite("open", REAL, subjects, _faults_per_group(quick))


def paper_suite(root: Path, cases: Path | None, *, quick: bool) -> Suite:
    """Returns the paper's suite. `cases` is the user's table of ODELIA's implants and mastectomies."""
    folder = root.absolute() / "odelia"
    check_shards(list(folder.rglob("*.parquet")))
    exams = odelia.exams(folder)
    if not exams:
        raise UsageError(f"{root} lacks ODELIA; run `qa-node datasets --suite paper --download --datasets {root}`")
    surgeries = _read_cases(cases, {key(exam.name) for exam in exams}) if cases else {}
    subjects = [*_odelia_subjects(exams, surgeries), *_common_subjects(root)]
    return Suite("paper", REAL, subjects, _faults_per_group(quick))


def parse_group(text: str) -> tuple[str, Path]:
    """Returns the name and the path of `--group NAME=PATH`."""
    name, _, path = text.partition("=")
    name = name.lower()
    is_valid_name = re.fullmatch(r"[a-z][a-z0-9_]*", name) and name != NORMAL
    if not (is_valid_name and path and Path(path).exists()):
        examples = ", ".join(list(GROUPS)[-3:])
        raise UsageError(f"--group {text}: write NAME=PATH, with a path that exists and a name such as {examples}")
    return name, Path(path)


def _faults_per_group(quick: bool) -> int:
    return 4 if quick else 30


def _subjects(paths: Sequence[Path], group: str) -> Iterator[Subject]:
    """Yields the studies under `paths`.

    Names and order decide the split and the faults, so they must be the same on every machine, which the keyed ids are
    not. So a subject is named after its study UID or its number, and a patient after her first study.
    """
    is_breast = group in (NORMAL, EXTERNAL, *SURGERY)
    sides: tuple[Side, ...] = BOTH_SIDES if is_breast else ("left",)
    study_refs = find_studies([path for path in paths if path.exists()])
    patient_names: dict[str, str] = {}
    for number, study_ref in enumerate(sorted(study_refs, key=lambda each: (each.uid or "", each.source))):
        name = short_hash(study_ref.uid or f"{group} {number}")
        patient = patient_names.setdefault(study_ref.read().patient, name)
        yield Subject(name, patient, study_ref.source, loader(study_ref, breast=is_breast), group, sides=sides)


def _normal_subjects(paths: Sequence[Path]) -> list[Subject]:
    subjects = list(_subjects(paths, NORMAL))
    parts = split(subject.patient for subject in subjects)
    if len(parts) < _MIN_NORMAL_PATIENTS:
        raise UsageError(
            f"a benchmark needs normal scans of at least {_MIN_NORMAL_PATIENTS} patients; "
            f"found {len(parts)} in {', '.join(map(str, paths))}"
        )
    return [replace(subject, part=parts[subject.patient]) for subject in subjects]


def _common_subjects(root: Path) -> list[Subject]:
    return [subject for name, group in _COMMON_DATASETS.items() for subject in _subjects([root / name], group)]


def _odelia_subjects(exams: Sequence[odelia.Exam], surgeries: dict[str, list[_Surgery]]) -> Iterator[Subject]:
    """A patient who has had surgery gives no normal breast at all. The others keep the split of their first exam."""
    operated = {(exam.institution, exam.patient) for exam in exams if key(exam.name) in surgeries}
    at_external_site = {
        exam.patient
        for exam in exams
        if exam.institution == _EXTERNAL_SITE and (exam.institution, exam.patient) not in operated
    }
    # These ids end in a number without leading zeros, so sorting by length first gives numeric order.
    external = sorted(at_external_site, key=lambda patient: (len(patient), patient))[:_EXTERNAL_PATIENTS]
    parts: dict[str, SplitName] = {}
    for exam in exams:
        source = f"ODELIA {exam.institution} {exam.name} {exam.side or ''}".strip()
        subject = Subject(short_hash(source), short_hash(exam.institution + exam.patient), source, exam.load)
        if (exam.institution, exam.patient) in operated:
            for group, sides in surgeries.get(key(exam.name), []):
                yield replace(subject, id=short_hash(f"{source} {group, sides}"), group=group, sides=sides)
        elif exam.institution != _EXTERNAL_SITE:
            yield replace(subject, part=parts.setdefault(subject.patient, _ODELIA_SPLITS.get(exam.split, "train")))
        elif exam.patient in external:
            yield replace(subject, group=EXTERNAL)


def _read_cases(path: Path, exam_keys: set[str]) -> dict[str, list[_Surgery]]:
    """Returns the surgeries of each exam that the table lists."""
    surgeries: dict[str, list[_Surgery]] = {}
    for row in read_table(path, {"id": ("UID", "case"), "finding": ("group", "type"), "side": ()}, optional=["side"]):
        name, side_in_name = split_side(row["id"])
        side = row["side"] or side_in_name or ""
        group, sides = row["finding"].lower(), _SIDES_BY_INITIAL.get(side[:1].lower())
        if group not in SURGERY or sides is None:
            raise UsageError(
                f"{path}: the finding of {row['id']} must be implant or mastectomy, and its side left, right or both"
            )
        if key(name) not in exam_keys:
            raise UsageError(f"{path}: ODELIA has no examination {row['id']}")
        surgeries.setdefault(key(name), []).append((group, sides))
    return surgeries
