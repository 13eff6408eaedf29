"""Find every study under the paths that a user names."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from qa_node.errors import UsageError
from qa_node.imaging.cases import cases_in
from qa_node.imaging.study_refs import DicomStudyRef, Part, StudyRef, pack, unpack
from qa_node.imaging.survey import Batch, refused, survey
from qa_node.imaging.volume_files import SUFFIX
from qa_node.runtime.folders import check_inputs
from qa_node.runtime.identifiers import file_stamp, opaque_id
from qa_node.runtime.parallel import map_on_processes, map_serially

_BATCH_FILES = 2000
_FILES_FOR_ALL_CORES = 40_000  # fewer are done before new processes have started


class Memory(Protocol):
    """What earlier runs found in each batch of files."""

    def parts(self, stamp: str) -> list[Part] | None: ...

    def keep_parts(self, stamp: str, parts: list[Part]) -> None: ...


def studies_in(paths: Sequence[Path], out: Path | None = None, memory: Memory | None = None) -> list[StudyRef]:
    """For a command: there must be at least one, and an output folder inside the input is not read."""
    check_inputs(paths, out)
    if not (study_refs := find_studies(paths, skip=out, memory=memory)):
        raise UsageError(f"no DICOM, NIfTI, NRRD or MHA study found in {', '.join(map(str, paths))}")
    return study_refs


def find_studies(paths: Iterable[Path], *, skip: Path | None = None, memory: Memory | None = None) -> list[StudyRef]:
    """DICOM is recognised by content and grouped by study UID, wherever it lies. The folder `skip` is not entered."""
    study_refs: list[StudyRef] = []
    parts: list[Part] = []
    batches = []
    for folder, names in _folders(map(Path.absolute, paths), skip, parts):
        if volumes := [folder / name for name in names if SUFFIX.search(name)]:
            study_refs += cases_in(folder, volumes)
        for batch in _batches(str(folder), [name for name in names if not SUFFIX.search(name)]):
            if memory and (known := memory.parts(batch.stamp)) is not None:
                parts += known
            else:
                batches.append(batch)

    def keep(batch: Batch, found: list[Part] | None) -> None:
        if found is None:
            found = refused(batch.folder, (name for name, _ in unpack(batch.files)), "reading it exhausted the memory")
        if memory and all(part.uid for part in found):  # what could not be read may be readable next time
            memory.keep_parts(batch.stamp, found)
        parts.extend(found)

    many = sum(batch.size for batch in batches) >= _FILES_FOR_ALL_CORES
    (map_on_processes if many else map_serially)("Finding studies", survey, batches, keep)
    return sorted([*study_refs, *_dicom_leads(sorted(parts))], key=lambda study_ref: (study_ref.source, study_ref.id))


def _folders(paths: Iterable[Path], skip: Path | None, failures: list[Part]) -> Iterator[tuple[Path, list[str]]]:
    """Each folder once, with its files' names. Links are followed, since curators assemble cohorts from them."""
    entered = {skip.resolve()} if skip else set()
    named: defaultdict[Path, set[str]] = defaultdict(set)
    waiting = []
    for root in (path.parent if path.name.upper() == "DICOMDIR" else path for path in paths):
        if root.is_dir():
            waiting.append(root)
        elif root.is_file():
            named[root.parent].add(root.name)
    waiting.reverse()
    while waiting:
        folder = waiting.pop()
        if (real := folder.resolve()) in entered:
            continue
        entered.add(real)
        try:
            with os.scandir(folder) as listing:
                # macOS leaves a "._" companion beside each file that it copies to another system's disk.
                entries = [entry for entry in listing if not entry.name.startswith("._")]
        except OSError as error:
            failures.extend(refused(str(folder.parent), [folder.name], str(error.strerror)))
            continue
        kinds = {entry.name: _kind(entry) for entry in entries}
        waiting += [folder / name for name in sorted(kinds, reverse=True) if kinds[name] == "folder"]
        yield folder, sorted(name for name in kinds if kinds[name] == "file")
    yield from ((folder, sorted(names)) for folder, names in named.items() if folder.resolve() not in entered)


def _kind(entry: os.DirEntry) -> str | None:
    """A broken link counts as a file, so that it is reported. A pipe or a device counts as nothing."""
    try:
        return "folder" if entry.is_dir() else "file" if entry.is_file() or not entry.stat() else None
    except OSError:
        return "file"


def _batches(folder: str, names: Sequence[str]) -> Iterator[Batch]:
    for start in range(0, len(names), _BATCH_FILES):
        files = [(name, file_stamp(f"{folder}/{name}")) for name in names[start : start + _BATCH_FILES]]
        yield Batch(folder, pack(files), len(files))


def _dicom_leads(parts: Sequence[Part]) -> Iterator[DicomStudyRef]:
    by_uid: defaultdict[str, list[Part]] = defaultdict(list)
    uids_at: defaultdict[str, set[str]] = defaultdict(set)
    for part in parts:
        if part.uid:
            by_uid[part.uid].append(part)
            uids_at[part.place].add(part.uid)
    # A file too damaged to name its study counts against the one that it lies with, if there is just one.
    orphans: defaultdict[str, list[Part]] = defaultdict(list)
    for part in parts:
        if not part.uid:
            uids = uids_at[part.place]
            (by_uid[min(uids)] if len(uids) == 1 else orphans[part.place]).append(part)
    for uid, own in by_uid.items():
        yield DicomStudyRef(opaque_id(uid), os.path.commonpath([part.place for part in own]), uid, tuple(own))
    for place, own in orphans.items():
        yield DicomStudyRef(opaque_id(str(Path(place).resolve())), place, None, tuple(own))
