"""Make cases from volume files: group each folder's files, and attach masks and other companions to their case."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from qa_node.imaging import file_names
from qa_node.imaging.file_names import first_words, simplified, split_side
from qa_node.imaging.folders import common_folder
from qa_node.imaging.grouping import MAX_PHASES, Group, Names, grid_key, group_across_folders, group_files
from qa_node.imaging.patient_folders import patient_keys
from qa_node.imaging.study import ADVICE_ON_NAMES, Companion, CompanionRole, FileStudy
from qa_node.imaging.unnamed_phases import with_unnamed_phases
from qa_node.imaging.volume_files import VolumeFile, stem_of
from qa_node.runtime.identifiers import opaque_id
from qa_node.settings import FileNames


class _Case(NamedTuple):
    """A group, with the folder that it lies in. `grouping_doubt` is that of `FileStudy`."""

    folder: Path
    group: Group
    grouping_doubt: str | None = None

    @property
    def identity(self) -> Path:
        """Its folder and its name, as one path."""
        return (self.folder / self.group.name).resolve()

    @property
    def names(self) -> list[str]:
        """The names by which a companion may refer to it: its own name without words such as "sub" or "dce"."""
        name = stem_of(Path(self.group.name))
        readings = file_names.phase_names(name)
        without_role = readings[0].case if readings else simplified(name)
        shortest = file_names.without_kind_of_scan(without_role) or simplified(self.folder.name)
        return [each for each in dict.fromkeys((simplified(name), without_role, shortest)) if each]


def names_a_role(path: Path) -> bool:
    """Returns whether a file's name is only a role, such as `Pre`. Any other name may be a patient's."""
    return file_names.is_only_a_role(stem_of(path))


def cases_in(folder: Path, files: Sequence[Path]) -> Iterator[FileStudy]:
    """Yields the cases that these volume files of one folder make."""
    return iter(find_cases({folder: files}, FileNames()))


def find_cases(files_by_folder: Mapping[Path, Sequence[Path]], patterns: FileNames) -> list[FileStudy]:
    """Returns the cases that the volume files of these folders make. `patterns` are the user's own names of phases."""
    cases = _cases_across_folders(files_by_folder)
    taken = {path for case in cases for path in case.group.paths}
    masks_without_case: list[Path] = []
    for folder, paths in files_by_folder.items():
        names = _names(path for path in paths if path not in taken)
        groups, rest = group_files(names, patterns)
        if not _holds_masks(folder):
            groups, rest = with_unnamed_phases(groups, rest, names)
        grouped = [_Case(folder, group) for group in groups]
        alone, masks = _place_the_rest(folder, grouped, rest)
        cases += grouped + alone
        masks_without_case += masks
    cases += _attach_masks(masks_without_case, cases)
    patients = patient_keys([case.identity for case in cases])
    return [
        _study(case, patient, len(files_by_folder.get(case.folder, ())))
        for case, patient in zip(cases, patients, strict=True)
    ]


def _names(paths: Iterable[Path]) -> Names:
    return {VolumeFile(path): stem_of(path) for path in paths}


def _cases_across_folders(files_by_folder: Mapping[Path, Sequence[Path]]) -> list[_Case]:
    by_parent: defaultdict[Path, list[Path]] = defaultdict(list)
    for folder, paths in files_by_folder.items():
        if file_names.is_phase_folder(folder.name):
            by_parent[folder.parent] += paths
    return [
        _Case(parent, group) for parent, paths in by_parent.items() for group in group_across_folders(_names(paths))
    ]


def _alone(file: VolumeFile, grouping_doubt: str | None = None) -> _Case:
    """Returns a case of one file. One that is called a subtraction is that, even if it has several volumes."""
    group, readings = Group(file.path.name, single=file), file_names.phase_names(stem_of(file.path))
    if readings and readings[-1].role == "subtraction":
        group = Group(file.path.name, claims={file: readings[-1]._replace(number=1)})
    return _Case(file.path.parent, group, grouping_doubt)


def _holds_masks(folder: Path) -> bool:
    return file_names.is_mask_folder(folder.name) or file_names.is_mask_folder(folder.parent.name)


def _place_the_rest(folder: Path, grouped: list[_Case], rest: Names) -> tuple[list[_Case], list[Path]]:
    """Attaches the files that are in no group to a case of their folder, if they are its companions.

    Returns the files that stand alone, and the masks whose case must be in another folder.
    """
    if _holds_masks(folder):
        return [], [file.path for file in rest]
    with_channels = {simplified(case.group.name) for case in grouped if case.group.has_channels}
    roles = {file: _companion_role(file, name, with_channels) for file, name in rest.items()}
    alone = [_alone(file, doubt) for file, doubt in _grouping_doubts([f for f in rest if not roles[f]]).items()]
    cases = alone + grouped
    by_name = {name: case for case in cases for name in case.names}
    masks = []
    for file, role in roles.items():
        if role is None:
            continue
        owner = next((by_name[start] for start in first_words(rest[file]) if start in by_name), None)
        if owner := owner or _owner_without_name(rest[file], cases, grouped):
            owner.group.companions.append(Companion(file.path, role))
        elif role == "mask":
            masks.append(file.path)
        else:
            alone.append(_alone(file))
    return alone, masks


def _companion_role(file: VolumeFile, name: str, cases_with_channels: set[str]) -> CompanionRole | None:
    """Returns None for a file that may be a case by itself, as `t1_sub` or a 4D `t1_dyn` may."""
    if simplified(name) in cases_with_channels:
        return "mask"  # nnU-Net names a mask after its case
    role = None if file_names.phase_names(name) else file_names.companion_role(name)
    if role == "t1" and file.readable_header and file.readable_header.volumes > 1:
        return None
    return role


def _owner_without_name(name: str, cases: Sequence[_Case], grouped: Sequence[_Case]) -> _Case | None:
    """Returns the case of a companion that is not named after one, such as `T2` or `Segmentation`."""
    if len(cases) == 1 and file_names.is_called_mask(name):
        return cases[0]
    if len(grouped) == 1 and not (grouped[0].group.name and file_names.has_case_number(name)):
        return grouped[0]
    return None


def _grouping_doubts(files: Sequence[VolumeFile]) -> dict[VolumeFile, str | None]:
    """Files that stand alone but lie on one grid may be the phases of a study, under names that cannot be read."""
    grids = {file: grid for file in files if len(files) > 1 and (grid := grid_key(file))}
    files_on_grid = Counter(grids.values())
    doubts: dict[VolumeFile, str | None] = dict.fromkeys(files)
    for file, grid in grids.items():
        if 1 < files_on_grid[grid] <= MAX_PHASES:
            doubts[file] = (
                f"{files_on_grid[grid]} files in its folder lie on one grid and may be the phases of one study. Their "
                f"names do not say so, and each was taken as a subtraction. {ADVICE_ON_NAMES}"
            )
    return doubts


def _attach_masks(masks: Iterable[Path], cases: Sequence[_Case]) -> list[_Case]:
    """Attaches each mask to the nearest case that has its name or its folder's name. Returns those without a case."""
    by_name: defaultdict[tuple[str, str | None], list[_Case]] = defaultdict(list)
    by_folder: defaultdict[Path, list[_Case]] = defaultdict(list)
    for case in cases:
        by_folder[case.folder].append(case)
        for name in case.names:
            by_name[name, case.folder.name].append(case)
            by_name[name, None].append(case)
    without_case = []
    for path in masks:
        names = [*first_words(stem_of(path)), simplified(path.parent.name)]
        # Thousands of cases may have one name, such as "image". The names of their folders then tell them apart.
        keys = product(names, (path.parent.name, path.parent.parent.name, None))
        candidates = next((by_name[key] for key in keys if key in by_name), [])
        around = by_folder[path.parent.parent]
        if not candidates and len(around) == 1 and file_names.is_mask_folder(path.parent.name):
            candidates = around  # the folder of masks lies in the folder of its case
        if candidates:
            nearest = max(candidates, key=lambda case: len(common_folder([case.folder, path]).parts))
            nearest.group.companions.append(Companion(path, "mask"))
        elif file_names.is_called_mask(stem_of(path)):
            without_case.append(_Case(path.parent, Group(path.name, companions=[Companion(path, "mask")])))
        else:
            without_case.append(_alone(VolumeFile(path)))
    return without_case


def _study(case: _Case, patient: str, files_in_folder: int) -> FileStudy:
    """Returns the case as a study. Its id and side come from its folder and its name."""
    group = case.group
    phases, subtractions = _claimants(group, subtractions=False), _claimants(group, subtractions=True)
    first_path = phases[0][0] if 0 in phases else group.paths[0]
    own_files = [path for path in group.paths if path.parent == case.folder]
    fills_folder = bool(own_files) and len(own_files) == files_in_folder and group.name != first_path.name
    identity = case.identity
    _, side = split_side(stem_of(identity))
    return FileStudy(
        id=opaque_id(f"{identity} converted" if group.converted else str(identity)) + (f"_{side}" if side else ""),
        source=str(case.folder if fills_folder or not group.name else first_path),
        patient=patient,
        side=side or split_side(case.folder.name)[1],
        phases={number: paths[0] for number, paths in phases.items()},
        order="counted" if group.single else group.order,
        subtractions={number: paths[0] for number, paths in subtractions.items()},
        single=group.single.path if group.single else None,
        converted=tuple(file.path for file in group.converted),
        companions=tuple(group.companions),
        clash=next((tuple(paths) for paths in (*phases.values(), *subtractions.values()) if len(paths) > 1), ()),
        grouping_doubt=case.grouping_doubt,
        metadata=tuple(group.metadata),
    )


def _claimants(group: Group, *, subtractions: bool) -> dict[int, list[Path]]:
    """Returns the files that claim each number among the group's phases, or among its subtractions."""
    claims = {file: claim for file, claim in group.claims.items() if (claim.role == "subtraction") == subtractions}
    counts_from_0 = any(claim.role != "pre" and claim.number == 0 for claim in claims.values())  # as with `post_0`
    claimants: defaultdict[int, list[Path]] = defaultdict(list)
    for file, claim in claims.items():
        claimants[claim.number + 1 if counts_from_0 and claim.role != "pre" else claim.number].append(file.path)
    return dict(sorted(claimants.items()))
