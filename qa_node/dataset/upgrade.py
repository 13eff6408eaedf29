"""Make a record of each file in a data set of an earlier release. The next export stores those records.

Formats 1 to 3 of conversion.json list folders and the names of images, but no digests and no tables.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from qa_node.dataset.images import ENDING, WrittenStudy
from qa_node.dataset.plan import FileRecord
from qa_node.dataset.tables import DATA_SHEET, EXCLUDED, MANIFEST, TABLES
from qa_node.errors import UsageError
from qa_node.runtime.user_tables import read_table

_PHASE = re.compile(r"Pre|(?:Post|Sub)_\d+")  # format 1 names no images, and has only these
Digest = Callable[[str], str]  # gives that of the file at a path in the data set


def earlier_images(
    record: Path, entries: Mapping[str, WrittenStudy], digest: Digest
) -> Iterator[tuple[str, FileRecord]]:
    """Yields the path and the record of each image of the `entries` in the file `record`."""
    root, recorded_ns = record.parent, record.stat().st_mtime_ns
    for study, entry in entries.items():
        for folder in entry["folders"]:
            paths = [folder] if folder.endswith(ENDING) else []
            for path in (root / folder).glob(f"*{ENDING}"):
                image = path.name.removesuffix(ENDING)
                if image in entry["images"] if "images" in entry else _PHASE.fullmatch(image):
                    paths.append(f"{folder}/{path.name}")
            for name, file in _unverified(root, paths, digest).items():
                is_newer = (root / name).stat().st_mtime_ns > recorded_ns
                yield name, file._replace(study=study, fingerprint=entry.get("fingerprint", ""), looks_edited=is_newer)


def earlier_tables(root: Path, of_layout: Sequence[str], digest: Digest) -> dict[str, FileRecord]:
    """Returns the records of the tables, by path. Release 0.1.0 wrote two tables, and had no data sheet."""
    with suppress(UsageError):
        for name in (MANIFEST, EXCLUDED):
            read_table(root / name, dict.fromkeys(("id", "source", "study_uid", "verdict", "reason"), ()))
        names = [*TABLES, *of_layout] if (root / DATA_SHEET).exists() else [MANIFEST, EXCLUDED]
        return _unverified(root, names, digest)
    return {}


def _unverified(root: Path, paths: Sequence[str], digest: Digest) -> dict[str, FileRecord]:
    return {name: FileRecord(digest(name), is_verified=False) for name in paths if (root / name).is_file()}
