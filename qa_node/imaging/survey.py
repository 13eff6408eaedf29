"""Tell which study each file of a folder or an archive belongs to."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from qa_node.imaging import limits
from qa_node.imaging.headers import study_uid_of
from qa_node.imaging.sources import File, ZipMember, open_archive
from qa_node.imaging.study_refs import Part, pack, unpack
from qa_node.imaging.volume_files import SUFFIX
from qa_node.runtime.identifiers import opaque_id

_Found = tuple[str, str, str | None, str]  # study UID, name, why it is refused, stamp


class Batch(NamedTuple):
    """Some files of one folder. `files` packs the name and the stamp of each."""

    folder: str
    files: bytes
    size: int

    @property
    def stamp(self) -> str:
        return opaque_id(self.folder + self.files.hex())


def survey(batch: Batch) -> list[Part]:
    folder, found, parts = Path(batch.folder), list[_Found](), list[Part]()
    for name, stamp in unpack(batch.files):
        source = File(folder, name)
        if (uid := study_uid_of(source)) is not None:
            found.append((uid, name, None, stamp))
        elif source.start(4)[0] == b"PK\3\4":
            members = ((uid, member, cause, stamp) for uid, member, cause in _archive(source.path))
            parts += _parts(str(source.path), members, is_archive=True)
    return [*_parts(batch.folder, found, is_archive=False), *parts]


def refused(folder: str, names: Iterable[str], cause: str) -> list[Part]:
    return list(_parts(folder, (("", name, cause, "") for name in names), is_archive=False))


def _parts(place: str, found: Iterable[_Found], *, is_archive: bool) -> Iterator[Part]:
    by_uid: defaultdict[str, list[_Found]] = defaultdict(list)
    for each in found:
        by_uid[each[0]].append(each)
    for uid, own in by_uid.items():
        yield Part(place, is_archive, uid, pack([each[1:3] for each in own]), opaque_id(f"{place} {own}"))


def _archive(path: Path) -> list[tuple[str, str, str | None]]:
    try:
        members = [m for m in open_archive(path).infolist() if not m.is_dir() and "__MACOSX/" not in m.filename]
    except Exception as error:  # zipfile raises several kinds
        return [("", path.name, f"the archive is damaged ({type(error).__name__})")]
    sizes = [member.file_size for member in members]
    if len(members) > limits.MAX_ARCHIVE_MEMBERS:
        return [("", path.name, f"the archive holds more than the limit of {limits.MAX_ARCHIVE_MEMBERS:,} files")]
    if limits.is_bomb(path.stat().st_size, sum(sizes)) or max(sizes, default=0) > limits.MAX_FILE_BYTES:
        cause = f"the archive unpacks to over {limits.MAX_INFLATION} times its size, or past the file size limit"
        return [("", path.name, cause)]
    if any(member.flag_bits & 1 for member in members):
        return [("", path.name, "the archive is encrypted")]
    found: list[tuple[str, str, str | None]] = []
    for name in (member.filename for member in members):
        if SUFFIX.search(name) or name.lower().endswith(".zip"):
            found.append(("", name, "only DICOM is read from an archive; unpack it first"))
        elif (uid := study_uid_of(ZipMember(path, name))) is not None:
            found.append((uid, name, None))
    return found
