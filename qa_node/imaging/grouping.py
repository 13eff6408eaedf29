"""Group the volume files of one folder by their names. Each rule takes the files that it can, and leaves the rest."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from qa_node.imaging import dcm2niix, file_names
from qa_node.imaging.file_names import PhaseName
from qa_node.imaging.found_file import FoundFile
from qa_node.imaging.study import Companion, PhaseOrder
from qa_node.runtime.groups import grouped
from qa_node.settings import FileNames

MAX_PHASES = 12  # in a folder with more numbered files than this, the numbers count cases
_CHANNEL = re.compile(r"(?P<case>.+)_(?P<number>\d{4})")


@dataclass(eq=False)
class CaseFiles:
    """The files of one case.

    Attributes:
        name: What the files' names share; "" if they only name their roles.
        claims: Each phase and subtraction, with what its name says.
        has_channels: Whether its files are numbered as nnU-Net's are.
        folder: The folder that holds its files, or the folders of its phases.

    The other attributes are those of `FileStudy`.
    """

    name: str
    claims: dict[FoundFile, PhaseName] = field(default_factory=dict)
    has_channels: bool = False
    order: PhaseOrder = "named"
    single: FoundFile | None = None
    converted: list[FoundFile] = field(default_factory=list)
    companions: list[Companion] = field(default_factory=list)
    metadata: list[Path] = field(default_factory=list)
    folder: Path = Path()
    grouping_doubt: str | None = None

    @property
    def paths(self) -> list[Path]:
        """All its volume files."""
        files = [*self.claims, *self.converted, self.single]
        return [file.path for file in files if file] + [companion.path for companion in self.companions]


def group_files(files: Sequence[FoundFile], patterns: FileNames) -> list[CaseFiles]:
    """Returns the cases that these files make together. Some files may be in none."""
    by_setting = {file: claim for file in files if (claim := file_names.name_by_setting(file.name, patterns))}
    by_name = {group.name: group for group in _by_case(by_setting)}
    for group in _by_channel_number(without(files, by_name.values())):
        _add(group, by_name)
    converted = list(_by_converter(without(files, by_name.values())))
    for group in _by_words_and_counters(without(files, [*by_name.values(), *converted])):
        joins_phases = group.name in by_name and not by_name[group.name].single  # as `P1_sub` beside `P1_0001`
        if joins_phases or len(group.claims) > 1 or (group.claims and not group.name):
            _add(group, by_name)
    return [*by_name.values(), *converted]


def _add(group: CaseFiles, by_name: dict[str, CaseFiles]) -> None:
    """Adds a group to `by_name`, or merges it with the one of the same name. A lone `_0000` is then pre-contrast."""
    known = by_name.setdefault(file_names.simplified(group.name), group)
    if known is group:
        return
    for single in filter(None, (known.single, group.single)):
        known.claims[single] = PhaseName(known.name, "pre", 0)
    known.single = None
    if any(claim.role == "post" for claim in group.claims.values()):
        known.order = group.order
    known.claims |= group.claims
    known.companions += group.companions


def group_across_folders(files: Iterable[FoundFile]) -> Iterator[CaseFiles]:
    """Yields the cases among files that lie in folders such as `pre` and `post_1`.

    Such folders may also mean before and after a treatment, so only a pair of phases on one grid counts.
    """
    named = [file if file.readings else replace(file, name=f"{file.name}_{file.path.parent.name}") for file in files]
    for group in _by_words_and_counters(named):
        pair = [file for file, claim in group.claims.items() if claim.role != "subtraction" and claim.number <= 1]
        if len({file.path.parent for file in pair}) == len(pair) == 2 and _share_a_grid(pair):
            yield group


def without(files: Iterable[FoundFile], groups: Iterable[CaseFiles]) -> list[FoundFile]:
    """Returns the files that are in none of the groups."""
    taken = {path for group in groups for path in group.paths}
    return [file for file in files if file.path not in taken]


def _by_case(claims: Mapping[FoundFile, PhaseName]) -> list[CaseFiles]:
    by_case = grouped(claims.items(), lambda item: item[1].case)
    return [CaseFiles(case, dict(items)) for case, items in by_case.items()]


def _by_channel_number(files: Sequence[FoundFile]) -> Iterator[CaseFiles]:
    """Groups `<case>_0000`, `<case>_0001` and so on, as nnU-Net and MAMA-MIA name them."""
    channels: defaultdict[str, dict[FoundFile, int]] = defaultdict(dict)
    for file in files:
        if match := _CHANNEL.fullmatch(file.name):
            channels[match["case"]][file] = int(match["number"])
    if not channels:
        return
    description = files[0].path.parent.parent / "dataset.json"
    channel_names = _channel_names(description)
    for case, numbers in channels.items():
        lacks_only_pre = len(numbers) > 1 and file_names.counted_name(f"{case}_0") and _share_a_grid(list(numbers))
        if max(numbers.values()) >= MAX_PHASES or not (0 in numbers.values() or lacks_only_pre):
            continue  # these numbers count cases
        group = CaseFiles(case, has_channels=True, metadata=[description] if channel_names else [])
        group.order = "named" if any(map(file_names.phase_names, channel_names.values())) else "counted"
        if len(numbers) == 1:
            (group.single,) = numbers
        else:
            _claim_channels(group, numbers, channel_names)
        yield group


def _channel_names(description: Path) -> dict[str, str]:
    """Returns the name of each channel in nnU-Net's dataset.json, if the names tell a phase or a subtraction."""
    content = dcm2niix.read_json(description)
    listed = content.get("channel_names") or content.get("modality")
    names = {number: str(name) for number, name in listed.items()} if isinstance(listed, dict) else {}
    says_roles = any(file_names.phase_names(name) or file_names.companion_role(name) == "t2" for name in names.values())
    return names if says_roles else {}


def _claim_channels(group: CaseFiles, numbers: Mapping[FoundFile, int], channel_names: Mapping[str, str]) -> None:
    """A channel is the phase with its number, unless dataset.json calls it something else."""
    other_channels = 0
    for file, number in sorted(numbers.items(), key=lambda item: item[1]):
        name = channel_names.get(str(number), "")
        readings, role = file_names.phase_names(name), file_names.companion_role(name)
        if readings:
            group.claims[file] = readings[-1]
        elif role and role != "t1":
            group.companions.append(Companion(file.path, role))
        else:
            phase = number - other_channels
            group.claims[file] = PhaseName(group.name, "post" if phase else "pre", phase)
        if file not in group.claims or group.claims[file].role == "subtraction":
            other_channels += 1


def _by_converter(files: Sequence[FoundFile]) -> Iterator[CaseFiles]:
    """Groups the files that dcm2niix made from one study. A file that was renamed since is left out."""
    studies = grouped((file for file in files if not file_names.is_only_a_role(file.name)), dcm2niix.study_name)
    for study, of_study in studies.items():
        if study is not None and (len(of_study) > 1 or of_study[0].volumes > 1):
            sidecars = [path for file in of_study if (path := dcm2niix.sidecar_of(file.path)).is_file()]
            yield CaseFiles(study, converted=of_study, metadata=sidecars)


def _by_words_and_counters(files: Sequence[FoundFile]) -> list[CaseFiles]:
    """Groups names such as `T1_pre` and `T1_post_1`, and names such as `dyn0` and `dyn1`."""
    readings = {file: file.readings for file in files if file.readings}
    pres = [found for found in readings.values() if found[0].role == "pre"]
    pres_of_case = Counter(found[-1].case for found in pres)
    with_first_post = {found[-1].case for found in readings.values() if found[-1][1:] == ("post", 1)}
    with_pre = set()
    for found in pres:
        # The number after "pre" is that of a case, unless this is the only "pre" beside a "post_1".
        is_one_run = pres_of_case[found[-1].case] == 1 and found[-1].case in with_first_post
        with_pre.add(found[-1].case if is_one_run else found[0].case)
    claims = {file: found[0] if found[0].case in with_pre else found[-1] for file, found in readings.items()}
    counted = _counted([file for file in files if file.may_be_phase], with_pre)
    groups = _by_case(claims | counted)
    for group in groups:
        group.order = "counted" if any(file in counted for file in group.claims) else "named"
        _leave_out_other_patients(group)
    return groups


def _counted(files: Sequence[FoundFile], with_pre: set[str]) -> dict[FoundFile, PhaseName]:
    """Reads numbered files as phases. The lowest number is pre-contrast, unless the case is among those `with_pre`."""
    cases: defaultdict[tuple[str, bool], dict[FoundFile, int]] = defaultdict(dict)
    for file in files:
        if counted := file_names.counted_name(file.name):
            cases[counted.case, counted.is_phase][file] = counted.number
    claims = {}
    for (case, is_phase), numbers in cases.items():
        run, lowest = list(numbers), min(numbers.values())
        is_counted = is_phase or (lowest <= 1 and len(run) <= MAX_PHASES and _share_a_grid(run))
        named_pre = next((each for each in (case, file_names.without_kind_of_scan(case)) if each in with_pre), None)
        if not is_counted or (named_pre is None and len(run) == 1) or run[0].volumes > 1:
            continue
        # A run that is counted from 2 or more lacks its pre-contrast phase.
        pre_number = min(lowest, 1)
        if named_pre is not None:
            case, pre_number = named_pre, pre_number - 1
        for file, number in numbers.items():
            claims[file] = PhaseName(case, "pre" if number == pre_number else "post", number - pre_number)
    return claims


def _leave_out_other_patients(group: CaseFiles) -> None:
    """With no phase beside them, `sub_1` and `sub_2` may be the subtractions of two patients."""
    if any(claim.role != "subtraction" for claim in group.claims.values()):
        return
    first, *others = sorted(group.claims, key=lambda file: group.claims[file].number)
    if len(group.claims) > MAX_PHASES or not _share_a_grid([first, *others], if_unreadable=True):
        group.claims = {first: group.claims[first]} if group.claims[first].number == 1 else {}


def _share_a_grid(files: list[FoundFile], *, if_unreadable: bool = False) -> bool:
    """Returns whether the files have the same voxels in the same place, as the scans of two patients hardly ever do.

    Files whose origin has been erased do not count as sharing a grid.
    """
    if len(files) == 1:
        return True
    grids = [file.readable_header.grid for file in files if file.readable_header]
    if len(grids) < len(files):
        return if_unreadable
    return bool(grids[0].affine[:3, 3].any()) and all(grids[0].matches(grid) for grid in grids[1:])
