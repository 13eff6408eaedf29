"""The folder of a data set as it is now, and conversion.json, which records what qa-node wrote into it."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from qa_node.dataset import nnunet, odelia
from qa_node.dataset.images import ImageOptions, WrittenStudy
from qa_node.dataset.plan import FileRecord
from qa_node.dataset.staging import digest_of
from qa_node.dataset.upgrade import earlier_images, earlier_tables
from qa_node.errors import UsageError
from qa_node.results import Assessment
from qa_node.runtime.files import replace_file
from qa_node.runtime.formats import refuse_later_format
from qa_node.runtime.groups import grouped
from qa_node.runtime.identifiers import current_id, file_stamp

FORMAT = 4
RECORD = "conversion.json"
IMAGE_FOLDERS = {"manifest": (), "odelia": odelia.FOLDERS, "nnunet": nnunet.FOLDERS}
LAYOUT_TABLES = {"manifest": (), "odelia": odelia.TABLES, "nnunet": nnunet.TABLES}


@dataclass
class DataSetRecord:
    """The content of conversion.json. `entries` is by study id, and `files` by path.

    `exported_from` is the results folder, if `export` wrote all that is here. In nnU-Net's layout, the "folders" of an
    entry are single files. `test_percent` is the size that its split was drawn with.
    """

    layout: str = "manifest"
    is_shifted: bool = False
    exported_from: str | None = None
    entries: dict[str, WrittenStudy] = field(default_factory=dict)
    files: dict[str, FileRecord] = field(default_factory=dict)
    test_percent: int | None = None

    def save(self, root: Path, *, finished: bool) -> None:
        """Writes conversion.json. It holds source paths, so it is private."""
        content = {
            "format": FORMAT,
            "layout": self.layout,
            "subtraction": "shifted" if self.is_shifted else "signed",
            "exported_from": self.exported_from,
            "test_percent": self.test_percent,
            "finished": finished,
            "studies": list(self.entries.values()),
            "files": {path: record._asdict() for path, record in sorted(self.files.items())},
        }
        replace_file(root / RECORD, json.dumps(content, indent=1), durable=True, private=True)


class DataSetFolder:
    """Reads the folder `root`, which need not exist. It changes nothing. All paths are relative to `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._digests: dict[tuple[str, str], str] = {}
        self.read_record()

    def read_record(self) -> None:
        """Sets `record`. Raises UsageError if conversion.json is damaged, or is of a later format."""
        path, self.record, is_finished = self.root / RECORD, DataSetRecord(), True
        try:
            if os.path.lexists(path):
                content = json.loads(path.read_bytes())
                refuse_later_format(path, content["format"], FORMAT)
                self.record, is_finished = self._parsed(content), content.get("finished", True)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UsageError(f"{path} is damaged; restore it, or write into a new folder") from None
        if all(record.study for record in self.record.files.values()):
            self.record.files |= earlier_tables(self.root, LAYOUT_TABLES[self.record.layout], self.digest)
        self._paths = grouped(self.record.files, lambda name: self.record.files[name].study)
        for study, entry in self.record.entries.items():
            if not all((self.root / name).is_file() for name in self._paths[study]):
                # A user may delete what she does not need. But after a crash, the study is not whole.
                entry["folders"] = [each for each in entry["folders"] if is_finished and (self.root / each).exists()]
                entry["recipe"] = ""

    def _parsed(self, content: Mapping[str, Any]) -> DataSetRecord:
        entries = {current_id(Assessment.from_json(entry).id): entry for entry in content["studies"]}
        for name in (*content.get("files", ()), *(each for entry in entries.values() for each in entry["folders"])):
            if not Path(os.path.normpath(self.root.resolve() / name)).is_relative_to(self.root.resolve()):
                raise ValueError("a path leads out of the data set")
        if content["format"] < 4:
            files = dict(earlier_images(self.root / RECORD, entries, self.digest))
        else:
            files = {name: FileRecord(**record) for name, record in content["files"].items()}
        layout, is_shifted = content.get("layout", "odelia"), content["subtraction"] == "shifted"
        return DataSetRecord(
            layout, is_shifted, content.get("exported_from"), entries, files, content.get("test_percent")
        )

    def files_of(self, study_id: str) -> dict[str, FileRecord]:
        """Returns the recorded files of a study."""
        return {name: self.record.files[name] for name in self._paths[study_id]}

    def digest(self, path: str) -> str:
        """Returns the digest of a file as it is now."""
        key = path, file_stamp(self.root / path)
        if key not in self._digests:
            self._digests[key] = digest_of(self.root / path)
        return self._digests[key]

    def files_of_others(self, layout: str) -> list[str]:
        """Returns the files and folders among the images that qa-node has no record of."""
        known = {str(part) for name in self.record.files for part in (name, *PurePosixPath(name).parents)}
        found = (path for parent in IMAGE_FOLDERS[layout] for path in (self.root / parent).rglob("[!.]*"))
        names = (PurePosixPath(path.relative_to(self.root).as_posix()) for path in found)
        outermost = (name for name in names if str(name.parent) in known or len(name.parts) == 2)
        return sorted(str(name) for name in outermost if str(name) not in known)

    @property
    def lists_its_images(self) -> bool:
        """Whether it has the tables that `export` writes about its images."""
        return any(name in self.record.files and (self.root / name).exists() for name in odelia.TABLES)

    def refuse_other_kind(self, options: ImageOptions | None) -> None:
        """Raises UsageError if the folder holds images that would not go with those of `options`."""
        record = self.record
        if not any(each.study and (self.root / name).exists() for name, each in record.files.items()):
            return
        if not options:
            raise UsageError(f"{self.root} holds images, which a new list may not match; add --layout {record.layout}")
        if options.layout != record.layout:
            raise UsageError(f"{self.root} has the layout {record.layout}; write another layout into a new folder")
        if options.shift != record.is_shifted:
            kind = "shifted" if record.is_shifted else "signed"
            raise UsageError(f"{self.root} holds {kind} subtractions; one data set must not mix both kinds")
