"""A study that has been found but not yet read. It is small, so that a cohort of any size fits in memory."""

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from qa_node.imaging.frames import Instance
from qa_node.imaging.headers import read_instance
from qa_node.imaging.sources import File, member_of
from qa_node.imaging.study import DicomStudy, Study
from qa_node.runtime.identifiers import file_stamp, short_hash


class StudyRef(Protocol):
    """What is known of a study before it is read."""

    @property
    def id(self) -> str:
        """Its name in results, which reveals nothing about the patient."""

    @property
    def source(self) -> str:
        """Where it was found, for the user."""

    @property
    def uid(self) -> str | None:
        """Its Study Instance UID, if it has one."""

    @property
    def stamp(self) -> str:
        """A value that changes when any of its files does."""

    def read(self) -> Study:
        """Reads its headers."""


def pack(entries: Sequence) -> bytes:
    """Returns a list as compressed JSON. A cohort has millions of file names, and they compress well."""
    return zlib.compress(json.dumps(entries).encode(), 1)


def unpack(packed: bytes) -> list:
    """Returns the list that `pack` was given."""
    return json.loads(zlib.decompress(packed))


class StudyFiles(NamedTuple):
    """The files of one DICOM study that lie in one folder or archive.

    Attributes:
        place: The folder or archive. A node's spool counts as an archive.
        uid: The Study Instance UID; "" for files that are too damaged to name their study.
        entries: A packed list with each file's name, the reason why it is refused or None, and its image key.
        stamp: A value that changes when any of the files does.
    """

    place: str
    is_archive: bool
    uid: str
    entries: bytes
    stamp: str

    def image_keys(self) -> list[str]:
        """Returns a short key for each image among the files. Copies of an image have the same key."""
        return [key for _, _, key in unpack(self.entries) if key]

    def instances(self) -> Iterator[Instance]:
        """Reads the header of each file."""
        place = Path(self.place)
        for name, refusal, _ in unpack(self.entries):
            source = member_of(place, name) if self.is_archive else File(place, name)
            if refusal:
                yield Instance(source, damage=refusal)
            else:
                yield read_instance(source) or Instance(source, damage="it changed while it was being read")


@dataclass(frozen=True, slots=True)
class DicomStudyRef:
    """The `StudyRef` of a DICOM study. `parts` lists its files, by folder or archive.

    `masks` are the volume files that belong to it.
    """

    id: str
    source: str
    uid: str | None
    parts: tuple[StudyFiles, ...]
    masks: tuple[Path, ...] = ()

    @property
    def stamp(self) -> str:
        stamps = [part.stamp for part in self.parts] + [f"{path} {file_stamp(path)}" for path in self.masks]
        return short_hash(" ".join(stamps))

    def read(self) -> DicomStudy:
        instances = [instance for part in self.parts for instance in part.instances()]
        return DicomStudy(self.id, self.source, self.uid, instances, masks=self.masks)
