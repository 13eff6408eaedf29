"""Find out which DICOM study each file of a folder or a zip archive belongs to."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipInfo

from qa_node.imaging import limits
from qa_node.imaging.part10 import read_header
from qa_node.imaging.read_errors import DamagedFileError
from qa_node.imaging.sources import File, Source, ZipMember, open_archive
from qa_node.imaging.study_refs import StudyFiles, pack, unpack
from qa_node.imaging.volume_files import SUFFIX
from qa_node.runtime.identifiers import short_hash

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
        return short_hash(self.folder + self.files.hex())


class _Entry(NamedTuple):
    """One file, or one member of an archive. `refusal` says why it will not be read; `study_uid` is then empty."""

    study_uid: str
    name: str
    refusal: str | None
    stamp: str


def index_batch(batch: FileBatch) -> list[StudyFiles]:
    """Reads the study UID of each DICOM file in the batch, also within zip archives. Other files are left out."""
    folder, entries, in_archives = Path(batch.folder), [], []
    for name, stamp in unpack(batch.files):
        file = File(folder, name)
        if (uid := study_uid_of(file)) is not None:
            entries.append(_Entry(uid, name, None, stamp))
        elif file.read(0, len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE:
            in_archives += _by_study(str(file.path), _index_archive(file.path, stamp), is_archive=True)
    return _by_study(batch.folder, entries, is_archive=False) + in_archives


def study_uid_of(source: Source) -> str | None:
    try:
        header = read_header(source)
    except (DamagedFileError, OSError):
        return ""
    return None if header is None else "".join(header.elements.strings(0x0020000D)[:1])


def refused_files(folder: str, names: Iterable[str], refusal: str) -> list[StudyFiles]:
    """Returns an index in which these files cannot be read, for the reason `refusal`."""
    return _by_study(folder, [_Entry("", name, refusal, "") for name in names], is_archive=False)


def _by_study(place: str, entries: Iterable[_Entry], *, is_archive: bool) -> list[StudyFiles]:
    by_uid: defaultdict[str, list[_Entry]] = defaultdict(list)
    for entry in entries:
        by_uid[entry.study_uid].append(entry)
    studies = []
    for uid, own in by_uid.items():
        names = pack([(entry.name, entry.refusal) for entry in own])
        studies.append(StudyFiles(place, is_archive, uid, names, short_hash(f"{place} {list(map(tuple, own))}")))
    return studies


def _index_archive(path: Path, stamp: str) -> list[_Entry]:
    try:
        listed = open_archive(path).infolist()
    except Exception as error:  # zipfile raises several kinds
        return [_Entry("", path.name, f"the archive is damaged ({type(error).__name__})", stamp)]
    members = [member for member in listed if not member.is_dir() and "__MACOSX/" not in member.filename]
    if refusal := _archive_problem(path, members):
        return [_Entry("", path.name, refusal, stamp)]
    entries = []
    for name in (member.filename for member in members):
        if SUFFIX.search(name) or name.lower().endswith(".zip"):
            entries.append(_Entry("", name, "only DICOM is read from an archive; unpack it first", stamp))
        elif (uid := study_uid_of(ZipMember(path, name))) is not None:
            entries.append(_Entry(uid, name, None, stamp))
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
