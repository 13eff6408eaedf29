"""Find every study under the paths that a user names."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from qa_node.errors import UsageError
from qa_node.imaging.cases import find_cases
from qa_node.imaging.file_index import FileBatch, index_batch, refused_files
from qa_node.imaging.file_names import is_phase_folder
from qa_node.imaging.folders import Listing, list_folders
from qa_node.imaging.study import FileStudy
from qa_node.imaging.study_copies import source_of, split_copies
from qa_node.imaging.study_refs import DicomStudyRef, StudyFiles, StudyRef, pack
from qa_node.imaging.volume_files import SUFFIX
from qa_node.runtime.folders import check_inputs
from qa_node.runtime.groups import grouped
from qa_node.runtime.identifiers import file_stamp, opaque_id
from qa_node.runtime.parallel import map_on_processes, map_serially
from qa_node.settings import FileNames

_SEPARATE_HEADER = re.compile(r"\.(hdr|nhdr|mhd)$", re.IGNORECASE)
_FILES_PER_BATCH = 2000
_MIN_FILES_FOR_PROCESSES = 40_000  # one process reads fewer before new processes have started


class IndexCache(Protocol):
    """Remembers what earlier runs found in each batch of files, so that unchanged files are not opened again."""

    def parts(self, stamp: str) -> list[StudyFiles] | None:
        """Returns what was found in the batch with this stamp, or None if it is new."""

    def keep_parts(self, stamp: str, parts: list[StudyFiles]) -> None:
        """Stores what was found in the batch with this stamp."""


def studies_in(
    paths: Sequence[Path], out: Path | None = None, cache: IndexCache | None = None, names: FileNames | None = None
) -> list[StudyRef]:
    """Finds the studies for a command whose output folder is `out`. Raises UsageError if there is none."""
    check_inputs(paths, out)
    study_refs = find_studies(paths, skip=out, cache=cache, names=names)
    if not study_refs:
        raise UsageError(f"no DICOM, NIfTI, NRRD or MHA study found in {', '.join(map(str, paths))}")
    return study_refs


def find_studies(
    paths: Iterable[Path], *, skip: Path | None = None, cache: IndexCache | None = None, names: FileNames | None = None
) -> list[StudyRef]:
    """Returns the studies in these folders, files and archives, sorted by source. The folder `skip` is not entered.

    DICOM files are recognised by content and grouped by study UID, wherever they lie. Volume files are grouped by name;
    `names` is the setting `file_names`.
    """
    refused: list[StudyFiles] = []
    batches: list[FileBatch] = []
    volume_files: dict[Path, list[Path]] = {}
    with_headers: dict[str, list[str]] = {}
    for listing in list_folders(paths, skip):
        volume_files |= _volume_files(listing)
        if listing.error:
            refused += refused_files(str(listing.folder.parent), [listing.folder.name], listing.error)
        batches += _batches(str(listing.folder), [name for name in listing.names if not SUFFIX.search(name)])
        if listing.folder not in volume_files and (headers := list(filter(_SEPARATE_HEADER.search, listing.names))):
            with_headers[str(listing.folder)] = headers
    parts = _index(batches, cache)
    for folder in with_headers.keys() - {part.place for part in parts}:  # beside a study, they are likely its masks
        refused += refused_files(folder, with_headers[folder], "its voxels lie in another file; convert it to NIfTI")
    dicom_studies = list(_dicom_studies(sorted(refused + parts)))
    cases, masks = find_cases(volume_files, names or FileNames(), dicom_studies)
    study_refs: list[StudyRef] = [
        *cases,
        *(replace(each, masks=tuple(sorted(masks[each.id]))) for each in dicom_studies),
    ]
    return sorted(study_refs, key=lambda study_ref: (study_ref.source, study_ref.id))


def cases_in_folder(folder: Path, names: FileNames | None = None) -> list[FileStudy]:
    """Returns the cases that have volume files in one folder. Masks in other folders are not searched for."""
    folders = [folder]
    if is_phase_folder(folder.name):
        folders = sorted(each for each in folder.parent.iterdir() if is_phase_folder(each.name) and each.is_dir())
    volume_files: dict[Path, list[Path]] = {}
    for each in folders:
        volume_files |= _volume_files(next(list_folders([each])))
    return find_cases(volume_files, names or FileNames())[0]


def _volume_files(listing: Listing) -> dict[Path, list[Path]]:
    paths = [listing.folder / name for name in listing.names if SUFFIX.search(name)]
    return {listing.folder: paths} if paths else {}


def _batches(folder: str, names: Sequence[str]) -> Iterator[FileBatch]:
    for start in range(0, len(names), _FILES_PER_BATCH):
        files = [(name, file_stamp(f"{folder}{os.sep}{name}")) for name in names[start : start + _FILES_PER_BATCH]]
        yield FileBatch(folder, pack(files), len(files))


def _index(batches: Sequence[FileBatch], cache: IndexCache | None) -> list[StudyFiles]:
    """Returns the DICOM files of all batches by study. Only the batches that are not in `cache` are read."""
    parts: list[StudyFiles] = []
    new_batches = []
    for batch in batches:
        cached = cache.parts(batch.stamp) if cache else None
        if cached is None:
            new_batches.append(batch)
        else:
            parts += cached

    def keep(batch: FileBatch, found: list[StudyFiles] | None) -> None:
        if found is None:
            raise MemoryError("a process that was searching for studies ended")
        if cache and all(part.uid for part in found):  # what could not be read may be readable next time
            cache.keep_parts(batch.stamp, found)
        parts.extend(found)

    files = sum(batch.size for batch in new_batches)
    parallel_map = map_on_processes if files >= _MIN_FILES_FOR_PROCESSES else map_serially
    parallel_map("Finding studies", index_batch, new_batches, keep)
    return parts


def _dicom_studies(parts: Sequence[StudyFiles]) -> Iterator[DicomStudyRef]:
    """Joins the parts of each study. Each whole copy of a study is listed by itself.

    A file that is too damaged to name its study counts against the study in its folder, if there is exactly one.
    Otherwise the damaged files of a folder become a study of their own.
    """
    by_place = grouped(parts, lambda part: part.place)
    uids_in = {place: {part.uid for part in there} - {""} for place, there in by_place.items()}
    only_uid_in = {place: uids.pop() for place, uids in uids_in.items() if len(uids) == 1}
    by_uid = grouped(
        sorted(parts, key=lambda part: not part.uid), lambda part: part.uid or only_uid_in.get(part.place, "")
    )
    without_study = grouped(by_uid.pop("", []), lambda part: part.place)
    for uid, study_parts in by_uid.items():
        for number, copy in enumerate(split_copies(study_parts)):
            source = source_of(copy)
            name = f"{uid} {Path(source).resolve()}" if number else uid
            yield DicomStudyRef(opaque_id(name), source, uid, tuple(sorted(copy)))
    for place, study_parts in without_study.items():
        yield DicomStudyRef(opaque_id(str(Path(place).resolve())), place, None, tuple(study_parts))
