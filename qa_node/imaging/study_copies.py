"""Tell the copies of one DICOM study apart from its parts.

The series of a study often lie in several folders, and are then one study. If two folders each hold the whole study,
as after it was copied to a second site's folder, each is listed by itself.
"""

from collections.abc import Sequence
from pathlib import Path

from qa_node.imaging.folders import common_folder
from qa_node.imaging.study_refs import StudyFiles
from qa_node.runtime.groups import grouped

_MIN_FRACTION_OF_A_COPY = 0.75  # of the study's images; a copy may lack a small series, such as the localiser


def split_copies(parts: Sequence[StudyFiles]) -> list[list[StudyFiles]]:
    """Returns the parts of each copy of a study. Parts that belong to no whole copy go with the first."""
    if len(parts) == 1:
        return [list(parts)]
    branches = _branches(parts)
    images = [_images(branch) for branch in branches]
    enough = _MIN_FRACTION_OF_A_COPY * len(set().union(*images))
    whole = [branch for branch, held in zip(branches, images, strict=True) if held and len(held) >= enough]
    if len(branches) == 1 or not whole:
        return [list(parts)]
    first, *others = [copy for branch in whole for copy in split_copies(branch)]
    return [first + [part for branch in branches if branch not in whole for part in branch], *others]


def source_of(parts: Sequence[StudyFiles]) -> str:
    """Returns the innermost folder or archive that holds all of a study's images.

    A report about the study, or a second copy of one series, that lies elsewhere does not count.
    """
    branches = _branches(parts)
    if len(branches) > 1:
        all_images = _images(parts)
        if complete := next((branch for branch in branches if all_images and _images(branch) == all_images), None):
            return source_of(complete)
    folder = common_folder(part.place for part in parts)
    return str(folder) if folder.parts else parts[0].place


def _images(parts: Sequence[StudyFiles]) -> set[str]:
    return {key for part in parts for key in part.image_keys()}


def _branches(parts: Sequence[StudyFiles]) -> list[list[StudyFiles]]:
    """Groups the parts by the entry of their common folder that they lie in. Files of that folder itself come first."""
    depth = len(common_folder(part.place for part in parts).parts)
    by_entry = grouped(parts, lambda part: Path(part.place).parts[depth : depth + 1])
    return [by_entry[entry] for entry in sorted(by_entry)]
