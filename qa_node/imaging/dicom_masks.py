"""The masks of a DICOM study: volume files that belong to it, and its own Segmentation objects."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from qa_node.imaging import file_names
from qa_node.imaging.folders import common_folder
from qa_node.imaging.mask_names import names_no_case
from qa_node.imaging.study import FileStudy
from qa_node.imaging.study_refs import DicomStudyRef, StudyRef
from qa_node.imaging.volume_files import stem_of

_LEVELS_ABOVE_A_STUDY = 3  # as in patient/visit/DICOM


def attach_mask_files(cases: Sequence[FileStudy], dicom_studies: Sequence[DicomStudyRef]) -> list[StudyRef]:
    """Returns all the studies. A mask that belongs to no case of volume files goes to its DICOM study, if any."""
    lone_masks = {case.id: path for case in cases if (path := _lone_mask(case))}
    owner_of = _Owners(dicom_studies if lone_masks else ())
    masks: defaultdict[str, list[Path]] = defaultdict(list)
    remaining: list[StudyRef] = []
    for case in cases:
        if case.id in lone_masks and (owner := owner_of(lone_masks[case.id])):
            masks[owner].append(lone_masks[case.id])
        else:
            remaining.append(case)
    return remaining + [replace(study, masks=tuple(sorted(masks[study.id]))) for study in dicom_studies]


def _lone_mask(case: FileStudy) -> Path | None:
    """Returns the case's file if it has only one, and its name or its folder says that this is a mask."""
    path, *others = case.files
    if others or case.phases or case.subtractions or case.converted:
        return None
    in_mask_folder = any(file_names.is_mask_folder(folder.name) for folder in path.parents[:2])
    return path if in_mask_folder or file_names.companion_role(stem_of(path)) == "mask" else None


class _Owners:
    """Finds the study of a mask. It goes by the folders and archives that hold exactly one study."""

    def __init__(self, studies: Sequence[DicomStudyRef]) -> None:
        ids_in: defaultdict[Path, list[str]] = defaultdict(list)
        for study in studies:
            source = Path(study.source)
            for place in (source, *source.parents[:_LEVELS_ABOVE_A_STUDY]):
                ids_in[place].append(study.id)
        self._id_in = {place: ids[0] for place, ids in ids_in.items() if len(ids) == 1}
        self._sources = {Path(study.source) for study in studies}
        self._by_name: defaultdict[str, list[Path]] = defaultdict(list)
        for place in self._id_in:
            self._by_name[file_names.simplified(place.name.removesuffix(".zip"))].append(place)

    def __call__(self, mask: Path) -> str | None:
        """Returns the id of the study that is named by the mask or by its folder, or that the mask lies with."""
        for name in (*file_names.first_words(stem_of(mask)), file_names.simplified(mask.parent.name)):
            if places := self._by_name.get(name):
                depths = {place: len(common_folder([place, mask]).parts) for place in places}
                nearest = {self._id_in[place] for place in places if depths[place] == max(depths.values())}
                return nearest.pop() if len(nearest) == 1 else None
        folder = mask.parent.parent if file_names.is_mask_folder(mask.parent.name) else mask.parent
        return self._id_in.get(folder) if folder in self._sources or names_no_case(stem_of(mask)) else None
