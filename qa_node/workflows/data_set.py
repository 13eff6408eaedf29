"""The folder that `convert` and `export` write images into, and its list of studies, conversion.json."""

import json
import shutil
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from qa_node.errors import UsageError
from qa_node.results import Assessment
from qa_node.runtime.files import replace_file
from qa_node.runtime.formats import refuse_later_format
from qa_node.runtime.identifiers import leading_id
from qa_node.workflows import nnunet
from qa_node.workflows.odelia import BREASTS, WHOLE
from qa_node.workflows.study_images import ImageLayout

FORMAT = 3
RECORD = "conversion.json"

Entry = dict[str, Any]  # a study as in results.json, with its `fingerprint`, its `repairs` and what was `Written`


class DataSet:
    """The images in the folder `root`. Workers write each study into `staging`, and `install` then moves it in.

    So a study's earlier files stay whole until all its new ones are written. In nnU-Net's layout, the "folders" of a
    study are single files.
    """

    def __init__(self, root: Path, *, shift: bool, layout: ImageLayout) -> None:
        self.root, self.shift, self.layout = root, shift, layout
        self.staging = root / "unfinished.partial"
        self.exported_from: str | None = None  # the results folder, if `export` wrote all that is here
        self._entries: dict[str | None, Entry] = {}
        if (root / RECORD).exists():
            self._read_record()
        # The name of a folder starts with its study's id. That also holds if a killed run did not get to list it.
        self._folders: defaultdict[str | None, list[str]] = defaultdict(list)
        for parent in nnunet.FOLDERS if layout == "nnunet" else (WHOLE, BREASTS):
            for path in sorted((root / parent).glob("[!.]*")):
                self._folders[leading_id(path.name)].append(f"{parent}/{path.name}")
        for study, entry in self._entries.items():  # a user may have deleted some, such as all whole volumes
            entry["folders"] = [folder for folder in entry["folders"] if folder in self._folders[study]]

    def _read_record(self) -> None:
        path = self.root / RECORD
        try:
            record = json.loads(path.read_bytes())
            refuse_later_format(path, record["format"], FORMAT)
            kind, self.exported_from = record["subtraction"], record.get("exported_from")
            self._entries = {leading_id(entry["id"]): entry for entry in record["studies"]}
            self.assessments()  # it raises if an entry is incomplete
        except (ValueError, KeyError, TypeError):
            raise UsageError(f"{path} is damaged; restore it, or write into a new folder") from None
        if (layout := record.get("layout", "odelia")) != self.layout:
            raise UsageError(f"{self.root} has the layout {layout}; write another layout into a new folder")
        if (kind == "shifted") != self.shift:
            raise UsageError(f"{self.root} holds {kind} subtractions; one data set must not mix both kinds")

    def save_record(self) -> None:
        """Writes conversion.json. It holds source paths, so it is private."""
        record = {
            "format": FORMAT,
            "layout": self.layout,
            "subtraction": "shifted" if self.shift else "signed",
            "exported_from": self.exported_from,
            "studies": list(self._entries.values()),
        }
        replace_file(self.root / RECORD, json.dumps(record, indent=1), private=True)

    def assessments(self) -> list[Assessment]:
        """Returns the assessment of each listed study."""
        return [Assessment.from_json(entry) for entry in self._entries.values()]

    def entry(self, study_id: str) -> Entry | None:
        """Returns a study's entry, if it has folders and the entry lists them all."""
        entry = self._entries.get(leading_id(study_id))
        is_whole = entry and entry["folders"] and set(entry["folders"]) == set(self.folders(study_id))
        return entry if is_whole else None

    def folders(self, study_id: str) -> list[str]:
        """Returns the folders that a study has, whether they are listed or not."""
        return self._folders[leading_id(study_id)]

    def folders_of_others(self, study_ids: Container[str | None]) -> list[str]:
        """Returns the folders that belong to none of these studies. The ids are as `leading_id` gives them."""
        return [folder for study, folders in self._folders.items() if study not in study_ids for folder in folders]

    def install(self, entry: Entry) -> None:
        """Puts the staged folders of `entry` in the place of the study's earlier ones.

        If the entry has no folders and the study has earlier ones, those stay, and so does their entry.
        """
        study = leading_id(entry["id"])
        if entry["folders"]:
            self.remove(entry["id"])
            for folder in entry["folders"]:
                (self.root / folder).parent.mkdir(exist_ok=True)
                (self.staging / folder).rename(self.root / folder)
                self._folders[study].append(folder)
        if entry["folders"] or not self.entry(entry["id"]):
            self._entries[study] = entry

    def remove(self, study_id: str, *, but: Container[str] = ()) -> None:
        """Deletes a study's folders, except those in `but`. With no folder left, its entry goes too."""
        study = leading_id(study_id)
        for folder in self._folders[study]:
            if folder not in but:
                # It is renamed first, so that an interruption leaves no half-deleted folder in the data set.
                removed = (self.root / folder).rename(self.staging / "removed")
                if removed.is_dir():
                    shutil.rmtree(removed)
                else:
                    removed.unlink()
        self._folders[study] = [folder for folder in self._folders[study] if folder in but]
        if not self._folders[study]:
            self._entries.pop(study, None)
        elif study in self._entries:
            self._entries[study]["folders"] = self._folders[study]

    def study_ids(self) -> set[str]:
        """Returns the ids of all studies that are listed or have a folder, as `leading_id` gives them."""
        return set(filter(None, [*self._entries, *self._folders]))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Allows changes within the block. However that ends, the record then lists what the folder holds."""
        shutil.rmtree(self.staging, ignore_errors=True)  # a killed run leaves it behind
        self.save_record()
        self.staging.mkdir()
        try:
            yield
        finally:
            shutil.rmtree(self.staging, ignore_errors=True)
            self.save_record()
