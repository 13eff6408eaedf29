"""Group the phases of a case whose file names follow no known scheme, such as `P0`, `P1` and `P2`.

Files on one grid in one folder are a case if they look like phases, and not like the subtractions of several cases.
Their names suggest an order, which `pipeline.pair_choice` then tests against the pixels.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import takewhile
from typing import Literal

import numpy as np

from qa_node.imaging import file_names
from qa_node.imaging.file_names import PhaseName, simplified, split_side
from qa_node.imaging.grouping import MAX_PHASES, CaseFiles, Names, grid_key
from qa_node.imaging.study import Companion, CompanionRole
from qa_node.imaging.volume_files import VolumeFile
from qa_node.runtime.grouping import grouped
from qa_node.taxonomy import NotAssessable

Appearance = Literal["phase", "subtraction", "mask", "blank"]

_MAX_LABELS = 12  # distinct values; an image has many more
_MAX_ZERO_NEIGHBOURS = 0.12  # share of voxels beside a zero; clipping a subtraction sets half of its noise to zero
_MAX_DARK_LEVEL = 0.5  # how far the darkest tenth lies above zero, as a share of the contrast; in a phase it is air
_MAX_FILES_ON_A_GRID = 64  # more are a cohort that was resampled to one grid, and are not opened
_PRE, _EARLY = 0, 1
_WORDS_IN_TIME_ORDER = (
    "before|baseline|base|plain|unenhanced|non_?contrast|nocontrast|without|vor|sans",
    "early|first|initial|arterial|after|contrast|enhanced|t1_?ce?|ce|gad|gd",
    "second|peak|mid|middle|intermediate|venous",
    "third|late|delay|delayed|last|washout",
)
_COUNTER = re.compile(r"\d+|(?<![a-z])[a-h](?![a-z\d])")
_COUNTS_CASES = re.compile(r"(?<![a-z])(?:case|patient|pat|subject|study|exam)_?\d+\D*$")
_COMPANION_ROLES: dict[Appearance, CompanionRole] = {"mask": "mask", "phase": "t1", "subtraction": "map"}

_Looks = Callable[[VolumeFile], Appearance]


def with_unnamed_phases(groups: list[CaseFiles], rest: Names, names: Names) -> tuple[list[CaseFiles], Names]:
    """Returns `groups` and `rest` again, after the phases among them have been put together.

    `rest` has the files of a folder that are in none of its `groups`, and `names` has all of them.
    """
    if len(names) < 2 or not any(_may_be_phase(name) for name in rest.values()):
        return groups, rest
    looks = cache(_appearance_of)
    simple = {file: simplified(name) for file, name in names.items()}
    unpaired = [group for group in groups if _lacks_pair(group)]
    loose = sorted([*rest, *(file for group in unpaired for file in group.claims)], key=lambda file: file.path)
    found = [group for group in groups if group not in unpaired]
    paired_on_grid = grouped(found, lambda group: grid_key(next(iter(group.claims))) if group.claims else None)
    for grid, files in grouped(loose, grid_key).items():
        paired = paired_on_grid.get(grid, [])
        if grid is None or not 1 < len(files) + len(paired) <= _MAX_FILES_ON_A_GRID:
            continue
        runs = [run for part in _by_case(files, simple) if (run := _run_of(_phases(part, simple, looks), simple))]
        for run in runs:
            if run.name in {simplified(group.name) for group in found}:
                run.name = run.paths[0].name
            found.append(run)
        if len(runs + paired) == 1:
            _add_other_files((runs + paired)[0], files, simple, looks)
    taken = {path for group in found for path in group.paths}
    for group in unpaired:
        group.claims = {file: claim for file, claim in group.claims.items() if file.path not in taken}
    found += [group for group in unpaired if group.claims]
    return found, {file: name for file, name in rest.items() if file.path not in taken}


def _may_be_phase(name: str) -> bool:
    """Whether a name says nothing of what its file holds, or only that it is T1-weighted."""
    return not file_names.phase_names(name) and file_names.companion_role(name) in (None, "t1")


def _named_role(name: str) -> file_names.PhaseRole | None:
    readings = file_names.phase_names(name)
    return readings[-1].role if readings else None


def _lacks_pair(group: CaseFiles) -> bool:
    roles = {claim.role for claim in group.claims.values()}
    return bool(roles) and not group.has_channels and not {"pre", "post"} <= roles


def _pattern(name: str) -> str:
    """Returns a name with "#" for each number or lone letter, so that `p0` and `p1` have one pattern."""
    return _COUNTER.sub("#", name)


def _counters(name: str) -> list[int]:
    return [int(each) if each.isdecimal() else ord(each) for each in _COUNTER.findall(name)]


def _by_case(files: Sequence[VolumeFile], names: Names) -> Iterator[list[VolumeFile]]:
    """Divides the files by side, and by case if several have the same ending, as `a_t0` and `b_t0` have."""
    for of_side in grouped(files, lambda file: split_side(names[file])[1]).values():
        words = {file: split_side(names[file])[0].rpartition("_") for file in of_side}
        endings = Counter(ending for _, _, ending in words.values())
        has_cases = sum(count > 1 for count in endings.values()) > 1
        case_of = {file: case for file, (case, _, _) in words.items()}
        yield from grouped(of_side, case_of.get).values() if has_cases else [of_side]


def _phases(files: Sequence[VolumeFile], names: Names, looks: _Looks) -> list[VolumeFile]:
    """Returns the files that are phases. Numbered ones go together, so `t2` is a phase beside `t0` and `t1`."""
    phases = []
    for alike in grouped(files, lambda file: _pattern(names[file])).values():
        cases = {case for file in alike for case in _COUNTS_CASES.findall(names[file])}
        roles = {_named_role(names[file]) or file_names.companion_role(names[file]) for file in alike}
        candidates = alike if roles & {None, "pre", "post"} else [file for file in alike if _may_be_phase(names[file])]
        if len(cases) <= 1 and 2 * sum(looks(file) == "phase" for file in candidates) > len(candidates):
            phases += candidates
    others = [file for file in phases if names[file] != "t1"]
    has_separate_t1 = len(others) > 1 and not any(re.match(r"t\d", names[file]) for file in others)
    return others if has_separate_t1 else phases


def _rank(name: str) -> int | None:
    """Returns where a word of the name puts the phase in time, or None."""
    if (role := _named_role(name)) == "pre":
        return _PRE
    ranks = [
        rank for rank, words in enumerate(_WORDS_IN_TIME_ORDER) if re.search(rf"(?<![a-z])({words})(?![a-z])", name)
    ]
    if not ranks:
        return _EARLY if role else None
    return _PRE if _PRE in ranks else max(ranks)


def _run_of(files: Sequence[VolumeFile], names: Names) -> CaseFiles | None:
    """Returns the case that these phases make, in the order that their names suggest; or None if they make none."""
    if len(files) < 2 or all(_named_role(names[file]) for file in files):
        return None
    ranks = {file: _rank(names[file]) for file in files}
    in_4d = [file for file in files if file.volumes > 1]
    if in_4d and not (len(files) == 2 and any(ranks[file] == _PRE for file in files if file not in in_4d)):
        return None  # a 4D file is a whole run, unless its pre-contrast phase lies beside it
    patterns = Counter(_pattern(names[file]) for file in files)
    unknown = [file for file in files if ranks[file] is None and patterns[_pattern(names[file])] == 1]
    if len(unknown) == 1 and _PRE not in ranks.values():
        ranks[unknown[0]] = _PRE  # as `t1` beside `t1c`, or `scan` beside `c1` and `c2`
    places = {file: (_EARLY if rank is None else rank, _counters(names[file])) for file, rank in ranks.items()}
    ordered = sorted(files, key=places.__getitem__)
    patterns_of_rank = grouped({(places[file][0], _pattern(names[file])) for file in files}, lambda each: each[0])
    is_ordered = all(len(each) == 1 for each in patterns_of_rank.values())
    case = _shared_name([names[file] for file in files])
    numbers = _phase_numbers([names[file] for file in ordered])
    claims = {file: PhaseName(case, "post" if n else "pre", n) for file, n in zip(ordered, numbers, strict=True)}
    return CaseFiles(case, claims, order="guessed" if is_ordered else "unknown")


def _phase_numbers(names: Sequence[str]) -> list[int]:
    """Numbers the phases from 0. The names' own numbers are kept if they count phases, so that a gap shows."""
    counters = [(_counters(name) or [0])[-1] for name in names]
    numbers = [counter - counters[0] for counter in counters]
    count_phases = counters[0] <= 1 and numbers == sorted(set(numbers)) and numbers[-1] <= len(names)
    return numbers if count_phases else list(range(len(names)))


def _shared_name(names: Sequence[str]) -> str:
    """Returns the first words that the names share, and their side."""
    columns = zip(*(split_side(name)[0].split("_") for name in names), strict=False)
    words = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
    return "_".join([*words, *filter(None, [split_side(names[0])[1]])])


def _add_other_files(group: CaseFiles, files: Sequence[VolumeFile], names: Names, looks: _Looks) -> None:
    """Gives the only case on a grid the other files there, unless they may be the subtractions of other cases."""
    others = [file for file in files if file not in group.claims]
    unnamed = [file for file in others if _may_be_phase(names[file]) and file.volumes == 1]
    subtractions = [file for file in others if _named_role(names[file]) == "subtraction"]
    count = len(subtractions) + sum(looks(file) == "subtraction" for file in unnamed)
    takes_subtractions = group.order in ("guessed", "unknown") and count < len(group.claims)
    for file in subtractions if takes_subtractions else ():
        numbers = [number for number in _counters(names[file]) if 0 < number < MAX_PHASES]
        group.claims[file] = PhaseName(group.name, "subtraction", numbers[-1] if numbers and count > 1 else 1)
    for file in unnamed:
        if looks(file) != "blank" and (takes_subtractions or looks(file) != "subtraction"):
            group.companions.append(Companion(file.path, _COMPANION_ROLES[looks(file)]))


def _appearance_of(file: VolumeFile) -> Appearance:
    """Returns what the file's first volume looks like. One that cannot be read counts as blank."""
    try:
        image = _telling_slice(file)
    except (NotAssessable, OSError):  # assessing it will name the cause
        return "blank"
    labels = np.unique(image).size
    if labels <= _MAX_LABELS:
        return "mask" if labels > 1 else "blank"
    return "subtraction" if _is_subtraction(image) else "phase"


def _telling_slice(file: VolumeFile) -> np.ndarray:
    """Returns the middle slice or, if that is constant as in a small mask, the slice with the widest range."""
    image = np.nan_to_num(file.middle_slice(), posinf=0, neginf=0)
    if np.ptp(image):
        return image
    voxels = np.nan_to_num(file.read(finite=False).voxels, posinf=0, neginf=0)
    return voxels[np.ptp(voxels, axis=(1, 2)).argmax()]


def _is_subtraction(image: np.ndarray) -> bool:
    """In a phase, air is the darkest part. A subtraction has values below that of air, or was clipped there."""
    image = image[np.ptp(image, axis=1) > 0][:, np.ptp(image, axis=0) > 0]  # without padding
    if not image.size:
        return False
    is_lowest = image == image.min()
    if (is_lowest[:, 1:] & ~is_lowest[:, :-1]).sum() > _MAX_ZERO_NEIGHBOURS * (~is_lowest).sum():
        return True
    lowest, dark, usual, bright = np.percentile(image, [0.1, 10, 40, 80])
    is_signed = lowest < 0 and abs(usual) < -lowest / 4  # in a standardised phase, the usual value is near the lowest
    return bool(is_signed or dark - min(lowest, 0) > _MAX_DARK_LEVEL * (bright - dark))
