"""A study that has been found and not yet read. It is small, so that a cohort of any size fits in memory."""

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from qa_node.imaging.headers import Instance, read_instance
from qa_node.imaging.sources import File, Source, ZipMember
from qa_node.imaging.study import DicomStudy, Study
from qa_node.runtime.identifiers import opaque_id


class StudyRef(Protocol):
    """`stamp` changes when any of the study's files does."""

    @property
    def id(self) -> str: ...

    @property
    def source(self) -> str: ...

    @property
    def uid(self) -> str | None: ...

    @property
    def stamp(self) -> str: ...

    def read(self) -> Study: ...


def pack(entries: Sequence) -> bytes:
    return zlib.compress(json.dumps(entries).encode(), 1)


def unpack(packed: bytes) -> list:
    return json.loads(zlib.decompress(packed))


class Part(NamedTuple):
    """One study's files in one folder or archive. `uid` is empty for files too damaged to name their study.

    `entries` packs, for each file, its name and why it is refused, or None. `stamp` changes when any of them does.
    """

    place: str
    is_archive: bool
    uid: str
    entries: bytes
    stamp: str

    def instances(self) -> Iterator[Instance]:
        place = Path(self.place)
        for name, cause in unpack(self.entries):
            source: Source = ZipMember(place, name) if self.is_archive else File(place, name)
            instance = None if cause else read_instance(source)
            yield instance or Instance(source, damage=cause or "it changed while it was being read")


@dataclass(frozen=True, slots=True)
class DicomStudyRef:
    id: str
    source: str
    uid: str | None
    parts: tuple[Part, ...]

    @property
    def stamp(self) -> str:
        return opaque_id(" ".join(part.stamp for part in self.parts))

    def read(self) -> DicomStudy:
        return DicomStudy(self.id, self.source, self.uid, [each for part in self.parts for each in part.instances()])
