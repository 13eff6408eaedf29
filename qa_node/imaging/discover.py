"""Find every study under the paths that a user names."""

import os
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from qa_node.identifiers import opaque_id
from qa_node.imaging import limits, part10
from qa_node.imaging.cases import cases_in
from qa_node.imaging.headers import Instance, read_instance
from qa_node.imaging.sources import File, ZipMember
from qa_node.imaging.study import DicomStudy, Study
from qa_node.imaging.volume_files import SUFFIX


def find_studies(
    paths: Iterable[Path], *, skip: Path | None = None, on_file: Callable[[], object] = lambda: None
) -> list[Study]:
    """DICOM is recognised by content and grouped by study UID, wherever it lies. The folder `skip` is not entered."""
    volume_files: defaultdict[Path, list[Path]] = defaultdict(list)
    instances: list[Instance] = []
    for path in _files(map(Path.absolute, paths), skip, instances):
        on_file()
        if SUFFIX.search(path.name):
            volume_files[path.parent].append(path)
        elif instance := read_instance(File(path)):
            instances.append(instance)
        elif _is_zip(path):
            instances.extend(_archive(path))
    studies: list[Study] = [*_dicom_studies(instances)]
    studies += [case for folder, files in volume_files.items() for case in cases_in(folder, files)]
    return sorted(studies, key=lambda study: (study.source, study.id))


def _files(paths: Iterable[Path], skip: Path | None, failures: list[Instance]) -> Iterator[Path]:
    """Each regular file once. Links are followed, since curators assemble cohorts from them."""

    def failed(error: OSError) -> None:
        failures.append(Instance(File(Path(error.filename)), damage=error.strerror))

    entered = {skip.resolve()} if skip else set()
    named: dict[Path, None] = {}
    for root in (path.parent if path.name.upper() == "DICOMDIR" else path for path in paths):
        if not root.is_dir():
            named[root] = None
            continue
        for name, folders, files in os.walk(root, onerror=failed, followlinks=True):
            folder = Path(name)
            if folder.resolve() in entered:
                folders.clear()
                continue
            entered.add(folder.resolve())
            folders.sort()
            # macOS leaves a "._" companion beside each file that it copies to another system's disk.
            found = (folder / file for file in sorted(files) if not file.startswith("._"))
            yield from (path for path in found if path.is_file() or not path.exists())
    yield from (path for path in named if path.parent.resolve() not in entered and path.is_file())


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\3\4"


def _archive(path: Path) -> list[Instance]:
    def refused(cause: str) -> list[Instance]:
        return [Instance(ZipMember(path, path.name), damage=cause)]

    try:
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.infolist() if not m.is_dir() and "__MACOSX/" not in m.filename]
            if len(members) > limits.MAX_ARCHIVE_MEMBERS:
                return refused(f"the archive holds more than the limit of {limits.MAX_ARCHIVE_MEMBERS:,} files")
            sizes = [member.file_size for member in members]
            if limits.is_bomb(path.stat().st_size, sum(sizes)) or max(sizes, default=0) > limits.MAX_FILE_BYTES:
                return refused(
                    f"the archive unpacks to over {limits.MAX_INFLATION} times its size, or past the file size limit"
                )
            instances = []
            for member in members:
                source = ZipMember(path, member.filename)
                with archive.open(member) as file:
                    start = file.read(part10.SIGNATURE_BYTES)
                if SUFFIX.search(member.filename) or member.filename.lower().endswith(".zip"):
                    instances.append(Instance(source, damage="only DICOM is read from an archive; unpack it first"))
                elif part10.is_dicom(start) and (instance := read_instance(source)):
                    instances.append(instance)
            return instances
    except Exception as error:  # zipfile, zlib, bz2 and lzma each raise their own
        return refused(f"the archive is damaged or encrypted ({type(error).__name__})")


def _place(instance: Instance) -> Path:
    source = instance.source
    return source.path if isinstance(source, ZipMember) else source.path.parent


def _dicom_studies(instances: list[Instance]) -> Iterator[DicomStudy]:
    by_uid: defaultdict[str, list[Instance]] = defaultdict(list)
    uids_at: defaultdict[Path, set[str]] = defaultdict(set)
    for instance in instances:
        if instance.study_uid:
            by_uid[instance.study_uid].append(instance)
            uids_at[_place(instance)].add(instance.study_uid)
    # A file too damaged to name its study counts against the one that it lies with, if there is just one.
    orphans: defaultdict[Path, list[Instance]] = defaultdict(list)
    for instance in instances:
        if not instance.study_uid:
            uids = uids_at[_place(instance)]
            (by_uid[min(uids)] if len(uids) == 1 else orphans[_place(instance)]).append(instance)
    for uid, members in by_uid.items():
        places = {_place(instance) for instance in members}
        source = places.pop() if len(places) == 1 else os.path.commonpath(list(places))
        yield DicomStudy(opaque_id(uid), str(source), uid, members)
    for place, members in orphans.items():
        yield DicomStudy(opaque_id(str(place.resolve())), str(place), None, members)
