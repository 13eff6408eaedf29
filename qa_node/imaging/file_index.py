"""Find out which DICOM study each file of a folder, a zip archive or a node's spool belongs to."""

import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipInfo

from qa_node.imaging import limits
from qa_node.imaging.attributes import Attributes
from qa_node.imaging.headers import read_instance
from qa_node.imaging.part10 import read_header
from qa_node.imaging.read_errors import DamagedFileError, blaming_the_file
from qa_node.imaging.sources import SPOOL_SUFFIX, File, Source, ZipMember, member_of, open_archive, spool_members
from qa_node.imaging.study_refs import StudyFiles, pack, unpack
from qa_node.imaging.volume_files import SUFFIX
from qa_node.runtime.groups import grouped
from qa_node.runtime.identifiers import short_hash

_INDEX_FORMAT = 3  # raise it when `StudyFiles.entries` changes, so that cached entries are not used
_MIN_SCATTERED_SLICES = 16
_ZIP_SIGNATURE = b"PK\3\4"
_ZIP_ENCRYPTED_FLAG = 1


class FileBatch(NamedTuple):
    """Some files of one folder. `files` is a packed list of `size` names, each with its file stamp."""

    folder: str
    files: bytes
    size: int

    @property
    def stamp(self) -> str:
        """A value that changes when any of the files does."""
        return short_hash(f"{_INDEX_FORMAT} {self.folder} {self.files.hex()}")


class _IndexedFile(NamedTuple):
    """One file, or one member of an archive.

    `study_uid` is empty if it cannot be told, or if `refusal` says why the file will not be read. `image_key` is a
    checksum of the instance UID, and empty for an object that is no image.
    """

    study_uid: str
    name: str
    refusal: str | None
    stamp: str
    image_key: str = ""


def index_batch(batch: FileBatch) -> list[StudyFiles]:
    """Reads the study UID of each DICOM file in the batch, also within archives. Other files are left out."""
    folder, entries, in_archives = Path(batch.folder), [], []
    for name, stamp in unpack(batch.files):
        file = File(folder, name)
        try:
            if name.endswith(SPOOL_SUFFIX):
                in_archives += _by_study(str(file.path), _index_spool(file.path, stamp), is_archive=True)
            elif entry := _read_entry(file, name, stamp):
                entries.append(entry)
            elif file.read(0, len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE:
                in_archives += _by_study(str(file.path), _index_archive(file.path, stamp), is_archive=True)
        except OSError:  # this must not stop the search: the file is opened again when its study is read
            entries.append(_IndexedFile("", name, None, stamp))
    return _by_study(batch.folder, _refuse_scattered_slices(folder, entries), is_archive=False) + in_archives


def _read_entry(source: Source, name: str, stamp: str) -> _IndexedFile | None:
    """Returns None for a file that is no DICOM object."""
    try:
        header = read_header(source)
    except DamagedFileError:  # `read_instance` will name the cause
        return _IndexedFile("", name, None, stamp)
    if header is None:
        return None
    attributes = Attributes([header.elements])
    image_key = "" if header.pixel_bytes is None else f"{zlib.crc32(attributes.uid('SOPInstanceUID').encode()):x}"
    return _IndexedFile(attributes.uid("StudyInstanceUID"), name, None, stamp, image_key)


def _refuse_scattered_slices(folder: Path, entries: list[_IndexedFile]) -> list[_IndexedFile]:
    """Gives one refusal to the MR slices of a patient that each have their own study UID, not a verdict to each."""
    files_of_study = Counter(entry.study_uid for entry in entries)
    lone_files = [entry for entry in entries if entry.study_uid and files_of_study[entry.study_uid] == 1]
    if len(lone_files) < _MIN_SCATTERED_SLICES:
        return entries
    instances = {entry: each for entry in lone_files if (each := read_instance(File(folder, entry.name)))}
    images = [entry for entry, each in instances.items() if len(each.frames) == 1 and each.series.modality == "MR"]
    by_patient = grouped(images, lambda entry: instances[entry].patient_id)
    scattered = {entry for slices in by_patient.values() if len(slices) >= _MIN_SCATTERED_SLICES for entry in slices}
    refusal = (
        f"it is one of {len(scattered)} slices that each have their own study UID. An anonymiser does that if it is "
        "run on one file at a time; run it again on the whole study"
    )
    return [entry._replace(study_uid="", refusal=refusal) if entry in scattered else entry for entry in entries]


def refused_files(folder: str, names: Iterable[str], refusal: str) -> list[StudyFiles]:
    """Returns an index in which these files cannot be read, for the reason `refusal`."""
    return _by_study(folder, [_IndexedFile("", name, refusal, "") for name in names], is_archive=False)


def _by_study(place: str, entries: Iterable[_IndexedFile], *, is_archive: bool) -> list[StudyFiles]:
    studies = []
    for uid, study_entries in grouped(entries, lambda entry: entry.study_uid).items():
        packed = pack([(entry.name, entry.refusal, entry.image_key) for entry in study_entries])
        stamps = [(entry.study_uid, entry.name, entry.refusal, entry.stamp) for entry in study_entries]
        studies.append(StudyFiles(place, is_archive, uid, packed, short_hash(f"{place} {stamps}")))
    return studies


def _index_spool(path: Path, stamp: str) -> list[_IndexedFile]:
    return [entry for name in spool_members(path) if (entry := _read_entry(member_of(path, name), name, stamp))]


def _index_archive(path: Path, stamp: str) -> list[_IndexedFile]:
    try:
        with blaming_the_file("the archive is damaged"):
            listed = open_archive(path).infolist()
    except DamagedFileError as error:
        return [_IndexedFile("", path.name, str(error), stamp)]
    members = [member for member in listed if not member.is_dir() and "__MACOSX/" not in member.filename]
    if refusal := _archive_problem(path, members):
        return [_IndexedFile("", path.name, refusal, stamp)]
    entries = []
    for name in (member.filename for member in members):
        if SUFFIX.search(name) or name.lower().endswith(".zip"):
            entries.append(_IndexedFile("", name, "only DICOM is read from an archive; unpack it first", stamp))
        elif entry := _read_entry(ZipMember(path, name), name, stamp):
            entries.append(entry)
    return entries


def _archive_problem(path: Path, members: list[ZipInfo]) -> str | None:
    """Returns why an archive will not be read, or None."""
    if len(members) > limits.MAX_ARCHIVE_MEMBERS:
        return f"the archive holds more than the limit of {limits.MAX_ARCHIVE_MEMBERS:,} files"
    sizes = [member.file_size for member in members]
    if limits.inflates_too_much(path.stat().st_size, sum(sizes)) or max(sizes, default=0) > limits.MAX_FILE_BYTES:
        return f"the archive unpacks to over {limits.MAX_INFLATION} times its size, or past the file size limit"
    if any(member.flag_bits & _ZIP_ENCRYPTED_FLAG for member in members):
        return "the archive is encrypted"
    return None
