"""Make cases from volume files: group each folder's files, and attach masks and other companions to their study."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from qa_node.imaging import file_names
from qa_node.imaging.file_names import first_words, simplified, split_side
from qa_node.imaging.folders import common_folder
from qa_node.imaging.found_file import FoundFile
from qa_node.imaging.grouping import MAX_PHASES, CaseFiles, group_across_folders, group_files, without
from qa_node.imaging.mask_names import names_no_case
from qa_node.imaging.patient_folders import patient_keys
from qa_node.imaging.study import ADVICE_ON_NAMES, Companion, CompanionRole, FileStudy
from qa_node.imaging.study_refs import DicomStudyRef
from qa_node.imaging.unnamed_phases import with_unnamed_phases
from qa_node.imaging.volume_files import stem_of
from qa_node.runtime.groups import grouped
from qa_node.runtime.identifiers import opaque_id
from qa_node.settings import FileNames

_LEVELS_ABOVE_A_STUDY = 3  # as in patient/visit/DICOM


def find_cases(
    files_by_folder: Mapping[Path, Sequence[Path]], patterns: FileNames, dicom_studies: Sequence[DicomStudyRef] = ()
) -> tuple[list[FileStudy], dict[str, list[Path]]]:
    """Returns the cases that the volume files of these folders make, and the masks of each DICOM study, by its id.

    `patterns` are the user's own names of phases.
    """
    found = {folder: list(map(_found, paths)) for folder, paths in files_by_folder.items()}
    cases: list[CaseFiles] = []
    phase_folders = [folder for folder in found if file_names.is_phase_folder(folder.name)]
    for parent, folders in grouped(phase_folders, lambda folder: folder.parent).items():
        groups = list(group_across_folders(file for folder in folders for file in found[folder]))
        found |= {folder: without(found[folder], groups) for folder in folders}
        cases += [replace(group, folder=parent) for group in groups]
    masks: list[Path] = []
    for folder, files in found.items():
        holds_masks = file_names.is_mask_folder(folder.name) or file_names.is_mask_folder(folder.parent.name)
        groups = group_files(files, patterns)
        groups = [
            replace(each, folder=folder) for each in (groups if holds_masks else with_unnamed_phases(groups, files))
        ]
        rest = without(files, groups)
        masks += [file.path for file in rest if holds_masks]
        cases += groups if holds_masks else groups + _place_the_rest(groups, rest, masks)
    masks_of_study: defaultdict[str, list[Path]] = defaultdict(list)
    without_case = _attach_masks(masks, cases)
    for mask, study_id in zip(without_case, _dicom_owners(without_case, dicom_studies), strict=True):
        if study_id:
            masks_of_study[study_id].append(mask)
        elif file_names.is_called_mask(stem_of(mask)):
            cases.append(CaseFiles(mask.name, companions=[Companion(mask, "mask")], folder=mask.parent))
        else:
            cases.append(_alone(_found(mask)))
    patients = patient_keys(list(map(_identity, cases)))
    counts = [len(files_by_folder.get(case.folder, ())) for case in cases]
    return list(map(_study, cases, patients, counts)), masks_of_study


def _identity(case: CaseFiles) -> Path:
    """Returns a case's folder and its name, as one path."""
    return (case.folder / case.name).resolve()


def _names_of(case: CaseFiles) -> list[str]:
    """Returns the names by which a companion may refer to a case: its own, without words such as "sub" or "dce"."""
    name = stem_of(Path(case.name))
    readings = file_names.phase_names(name)
    without_role = readings[0].case if readings else simplified(name)
    shortest = file_names.without_kind_of_scan(without_role) or simplified(case.folder.name)
    return [each for each in dict.fromkeys((simplified(name), without_role, shortest)) if each]


def _found(path: Path) -> FoundFile:
    return FoundFile(path, stem_of(path))


def _alone(file: FoundFile, grouping_doubt: str | None = None) -> CaseFiles:
    """Returns a case of one file. One that is called a subtraction is that, even if it has several volumes."""
    case = CaseFiles(file.path.name, single=file, folder=file.path.parent, grouping_doubt=grouping_doubt)
    if file.role == "subtraction":
        case.single, case.claims = None, {file: file.readings[-1]._replace(number=1)}
    return case


def _place_the_rest(groups: list[CaseFiles], rest: Sequence[FoundFile], masks: list[Path]) -> list[CaseFiles]:
    """Attaches the files that are in no group to a case of their folder, if they are its companions.

    Returns the files that stand alone. The masks whose case must be in another folder are added to `masks`.
    """
    with_channels = {simplified(case.name) for case in groups if case.has_channels}
    roles = {file: _companion_role(file, with_channels) for file in rest}
    alone = _each_alone([file for file in rest if not roles[file]])
    cases = alone + groups
    by_name = {name: case for case in cases for name in _names_of(case)}
    for file, role in roles.items():
        if role is None:
            continue
        owner = next((by_name[start] for start in first_words(file.name) if start in by_name), None)
        if owner := owner or _owner_without_name(file.name, cases, groups):
            owner.companions.append(Companion(file.path, role))
        elif role == "mask":
            masks.append(file.path)
        else:
            alone.append(_alone(file))
    return alone


def _companion_role(file: FoundFile, cases_with_channels: set[str]) -> CompanionRole | None:
    """Returns None for a file that may be a case by itself, as `t1_sub` or a 4D `t1_dyn` may."""
    if file.words in cases_with_channels:
        return "mask"  # nnU-Net names a mask after its case
    return None if file.readings or (file.role == "t1" and file.volumes > 1) else file_names.companion_role(file.name)


def _owner_without_name(name: str, cases: Sequence[CaseFiles], groups: Sequence[CaseFiles]) -> CaseFiles | None:
    """Returns the case of a companion that is not named after one, such as `T2` or `Segmentation`."""
    if len(cases) == 1 and file_names.is_called_mask(name):
        return cases[0]
    if len(groups) == 1 and not (groups[0].name and file_names.has_case_number(name)):
        return groups[0]
    return None


def _each_alone(files: Sequence[FoundFile]) -> list[CaseFiles]:
    """Files that stand alone but lie on one grid may be the phases of a study, under names that cannot be read."""
    grids = {file: file.grid_key if len(files) > 1 else None for file in files}
    counts = Counter(filter(None, grids.values()))
    doubts = {
        grid: f"{count} files in its folder lie on one grid and may be the phases of one study. Their names do not say "
        f"so, and each was taken as a subtraction. {ADVICE_ON_NAMES}"
        for grid, count in counts.items()
        if 1 < count <= MAX_PHASES
    }
    return [_alone(file, doubts.get(grid)) for file, grid in grids.items()]


def _attach_masks(masks: Iterable[Path], cases: Sequence[CaseFiles]) -> list[Path]:
    """Attaches each mask to the nearest case that has its name or its folder's name. Returns those without a case."""
    by_name: defaultdict[tuple[str, str | None], list[CaseFiles]] = defaultdict(list)
    by_folder = grouped(cases, lambda case: case.folder)
    for case in cases:
        for name in _names_of(case):
            by_name[name, case.folder.name].append(case)
            by_name[name, None].append(case)
    without_case = []
    for path in masks:
        # Thousands of cases may have one name, such as "image". The names of their folders then tell them apart.
        keys = product(_names_of_owner(path), (path.parent.name, path.parent.parent.name, None))
        candidates = next((by_name[key] for key in keys if key in by_name), [])
        around = by_folder.get(path.parent.parent, [])
        if not candidates and len(around) == 1 and file_names.is_mask_folder(path.parent.name):
            candidates = around  # the folder of masks lies in the folder of its case
        if candidates:
            nearest = max(candidates, key=lambda case: len(common_folder([case.folder, path]).parts))
            nearest.companions.append(Companion(path, "mask"))
        else:
            without_case.append(path)
    return without_case


def _names_of_owner(mask: Path) -> list[str]:
    return [*first_words(stem_of(mask)), simplified(mask.parent.name)]


def _dicom_owners(masks: Sequence[Path], studies: Sequence[DicomStudyRef]) -> Iterator[str | None]:
    """Yields for each mask the id of the study that it or its folder names, or that it lies with; or None.

    A study goes by the names of the folders and archives that hold only this study.
    """
    sources = {Path(study.source) for study in studies}
    ids_in: defaultdict[Path, list[str]] = defaultdict(list)
    for study in studies:
        for place in (Path(study.source), *Path(study.source).parents[:_LEVELS_ABOVE_A_STUDY]):
            ids_in[place].append(study.id)
    id_in = {place: ids[0] for place, ids in ids_in.items() if len(ids) == 1}
    by_name = grouped(id_in, lambda place: simplified(place.name.removesuffix(".zip")))
    for mask in masks:
        if places := next(filter(None, map(by_name.get, _names_of_owner(mask))), None):
            by_depth = grouped(places, lambda place: len(common_folder([place, mask]).parts))  # noqa: B023
            nearest = {id_in[place] for place in by_depth[max(by_depth)]}
            yield nearest.pop() if len(nearest) == 1 else None
        else:
            folder = mask.parent.parent if file_names.is_mask_folder(mask.parent.name) else mask.parent
            yield id_in.get(folder) if folder in sources or names_no_case(stem_of(mask)) else None


def _study(group: CaseFiles, patient: str, files_in_folder: int) -> FileStudy:
    """Returns the case as a study. Its id and side come from its folder and its name."""
    phases, subtractions = _claimants(group, subtractions=False), _claimants(group, subtractions=True)
    first_path = phases[0][0] if 0 in phases else group.paths[0]
    own_files = [path for path in group.paths if path.parent == group.folder]
    fills_folder = bool(own_files) and len(own_files) == files_in_folder and group.name != first_path.name
    identity = _identity(group)
    _, side = split_side(stem_of(identity))
    return FileStudy(
        id=opaque_id(f"{identity} converted" if group.converted else str(identity)) + (f"_{side}" if side else ""),
        source=str(group.folder if fills_folder or not group.name else first_path),
        patient=patient,
        side=side or split_side(group.folder.name)[1],
        phases={number: paths[0] for number, paths in phases.items()},
        order="counted" if group.single else group.order,
        subtractions={number: paths[0] for number, paths in subtractions.items()},
        single=group.single.path if group.single else None,
        converted=tuple(file.path for file in group.converted),
        companions=tuple(group.companions),
        clash=next((tuple(paths) for paths in (*phases.values(), *subtractions.values()) if len(paths) > 1), ()),
        grouping_doubt=group.grouping_doubt,
        metadata=tuple(group.metadata),
    )


def _claimants(group: CaseFiles, *, subtractions: bool) -> dict[int, list[Path]]:
    """Returns the files that claim each number among the group's phases, or among its subtractions."""
    claims = {file: claim for file, claim in group.claims.items() if (claim.role == "subtraction") == subtractions}
    counts_from_0 = any(claim.role != "pre" and claim.number == 0 for claim in claims.values())  # as with `post_0`
    claimants: defaultdict[int, list[Path]] = defaultdict(list)
    for file, claim in claims.items():
        claimants[claim.number + 1 if counts_from_0 and claim.role != "pre" else claim.number].append(file.path)
    return dict(sorted(claimants.items()))
