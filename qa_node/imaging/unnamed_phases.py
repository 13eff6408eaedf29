"""Group the phases of a case whose file names follow no known scheme, such as `P0`, `P1` and `P2`.

Files on one grid in one folder are a case if they look like phases, and not like the subtractions of several cases.
Their names suggest an order, which `pipeline.pair_choice` then tests against the pixels.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile

from qa_node.imaging.file_names import PhaseName, simplified, split_side, whole_words
from qa_node.imaging.found_file import Appearance, FoundFile
from qa_node.imaging.grouping import MAX_PHASES, CaseFiles, without
from qa_node.imaging.study import Companion, CompanionRole
from qa_node.runtime.groups import grouped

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


def with_unnamed_phases(groups: list[CaseFiles], files: Sequence[FoundFile]) -> list[CaseFiles]:
    """Returns the `groups` of a folder again, after the phases among all its `files` have been put together."""
    rest = without(files, groups)
    if len(files) < 2 or not any(file.may_be_phase for file in rest):
        return groups
    unpaired = [group for group in groups if _lacks_pair(group)]
    loose = sorted([*rest, *(file for group in unpaired for file in group.claims)], key=lambda file: file.path)
    found = [group for group in groups if group not in unpaired]
    paired_on_grid = grouped(found, lambda group: next(iter(group.claims)).grid_key if group.claims else None)
    for grid, on_grid in grouped(loose, lambda file: file.grid_key).items():
        paired = paired_on_grid.get(grid, [])
        if grid is None or not 1 < len(on_grid) + len(paired) <= _MAX_FILES_ON_A_GRID:
            continue
        runs = [run for part in _by_case(on_grid) if (run := _run_of(_phases(part)))]
        for run in runs:
            if run.name in {simplified(group.name) for group in found}:
                run.name = run.paths[0].name
            found.append(run)
        if len(runs + paired) == 1:
            _add_other_files((runs + paired)[0], on_grid)
    left_over = set(without(loose, found))
    for group in unpaired:
        group.claims = {file: claim for file, claim in group.claims.items() if file in left_over}
    return found + [group for group in unpaired if group.claims]


def _lacks_pair(group: CaseFiles) -> bool:
    roles = {claim.role for claim in group.claims.values()}
    return bool(roles) and not group.has_channels and not {"pre", "post"} <= roles


def _pattern(name: str) -> str:
    """Returns a name with "#" for each number or lone letter, so that `p0` and `p1` have one pattern."""
    return _COUNTER.sub("#", name)


def _counters(name: str) -> list[int]:
    return [int(each) if each.isdecimal() else ord(each) for each in _COUNTER.findall(name)]


def _by_case(files: Sequence[FoundFile]) -> Iterator[list[FoundFile]]:
    """Divides the files by side, and by case if several have the same ending, as `a_t0` and `b_t0` have."""
    for of_side in grouped(files, lambda file: split_side(file.words)[1]).values():
        words = {file: split_side(file.words)[0].rpartition("_") for file in of_side}
        endings = Counter(ending for _, _, ending in words.values())
        has_cases = sum(count > 1 for count in endings.values()) > 1
        case_of = {file: case for file, (case, _, _) in words.items()}
        yield from grouped(of_side, case_of.get).values() if has_cases else [of_side]


def _phases(files: Sequence[FoundFile]) -> list[FoundFile]:
    """Returns the files that are phases. Numbered ones go together, so `t2` is a phase beside `t0` and `t1`."""
    phases = []
    for alike in grouped(files, lambda file: _pattern(file.words)).values():
        cases = {case for file in alike for case in _COUNTS_CASES.findall(file.words)}
        roles = {file.role for file in alike}
        candidates = alike if roles & {None, "pre", "post"} else [file for file in alike if file.may_be_phase]
        if len(cases) <= 1 and 2 * sum(file.appearance == "phase" for file in candidates) > len(candidates):
            phases += candidates
    others = [file for file in phases if file.words != "t1"]
    has_separate_t1 = len(others) > 1 and not any(re.match(r"t\d", file.words) for file in others)
    return others if has_separate_t1 else phases


def _rank(file: FoundFile) -> int | None:
    """Returns where a word of its name puts the phase in time, or None."""
    ranks = [rank for rank, words in enumerate(_WORDS_IN_TIME_ORDER) if whole_words(words).search(file.words)]
    if file.role == "pre" or _PRE in ranks:
        return _PRE
    return max(ranks, default=_EARLY if file.readings else None)


def _run_of(files: Sequence[FoundFile]) -> CaseFiles | None:
    """Returns the case that these phases make, in the order that their names suggest; or None if they make none."""
    if len(files) < 2 or all(file.readings for file in files):
        return None
    ranks = {file: _rank(file) for file in files}
    in_4d = [file for file in files if file.volumes > 1]
    if in_4d and not (len(files) == 2 and any(ranks[file] == _PRE for file in files if file not in in_4d)):
        return None  # a 4D file is a whole run, unless its pre-contrast phase lies beside it
    patterns = Counter(_pattern(file.words) for file in files)
    unknown = [file for file in files if ranks[file] is None and patterns[_pattern(file.words)] == 1]
    if len(unknown) == 1 and _PRE not in ranks.values():
        ranks[unknown[0]] = _PRE  # as `t1` beside `t1c`, or `scan` beside `c1` and `c2`
    places = {file: (_EARLY if rank is None else rank, _counters(file.words)) for file, rank in ranks.items()}
    ordered = sorted(files, key=places.__getitem__)
    patterns_of_rank = grouped({(places[file][0], _pattern(file.words)) for file in files}, lambda each: each[0])
    is_ordered = all(len(each) == 1 for each in patterns_of_rank.values())
    case = _shared_name([file.words for file in files])
    numbers = _phase_numbers([file.words for file in ordered])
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


def _add_other_files(group: CaseFiles, files: Sequence[FoundFile]) -> None:
    """Gives the only case on a grid the other files there, unless they may be the subtractions of other cases."""
    others = [file for file in files if file not in group.claims]
    unnamed = [file for file in others if file.may_be_phase and file.volumes == 1]
    subtractions = [file for file in others if file.role == "subtraction"]
    count = len(subtractions) + sum(file.appearance == "subtraction" for file in unnamed)
    takes_subtractions = group.order in ("guessed", "unknown") and count < len(group.claims)
    for file in subtractions if takes_subtractions else ():
        numbers = [number for number in _counters(file.words) if 0 < number < MAX_PHASES]
        group.claims[file] = PhaseName(group.name, "subtraction", numbers[-1] if numbers and count > 1 else 1)
    for file in unnamed:
        if file.appearance != "blank" and (takes_subtractions or file.appearance != "subtraction"):
            group.companions.append(Companion(file.path, _COMPANION_ROLES[file.appearance]))
