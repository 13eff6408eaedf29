"""audit.sqlite: what has been found out about each study. It lets a run resume, and a rerun skip unchanged studies."""

import io
import json
import math
import sqlite3
import time
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qa_node.cohort.upgrade import MIGRATIONS
from qa_node.imaging.study_refs import StudyFiles, StudyRef
from qa_node.pipeline.details import StudyDetails
from qa_node.pipeline.result import CheckResult
from qa_node.results import Assessment
from qa_node.runtime.database import Database

FORMAT = 4
FILE = "audit.sqlite"

# The kinds of array that are stored for a study. The values are part of the format.
TEXTURES = "prints"
EMBEDDINGS = "embeddings"
SITE_FEATURES = "looks"
FEATURES = "tile features"
OVERLAYS = "overlays"
READINGS = "readings"

_SECONDS_BETWEEN_COMMITS = 1.0
_Statement = tuple[str, tuple[object, ...]]  # SQL, and the values for its question marks

_SCHEMA = """
CREATE TABLE IF NOT EXISTS parts (
    batch TEXT NOT NULL, place BLOB, is_archive INTEGER, uid BLOB, entries BLOB, stamp TEXT
);
CREATE INDEX IF NOT EXISTS parts_by_batch ON parts (batch);
CREATE TABLE IF NOT EXISTS studies (
    id TEXT PRIMARY KEY,
    stamp TEXT NOT NULL,        -- of its files, the model and the settings
    overlay TEXT NOT NULL,      -- StudyRecord.learned_stamp
    assessment TEXT NOT NULL,   -- JSON: a study of results.json
    details TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS arrays (id TEXT, kind TEXT, content BLOB NOT NULL, PRIMARY KEY (id, kind));
"""


class StudyRecord(NamedTuple):
    """What is stored about one study, apart from its arrays.

    `stamp` is that of the study's files, and two hashes of the model and the settings: with the limits, and without.
    Spaces part them. `learned_stamp` stands for the result of `--learn` that the study's Structured Report and
    picture show, and is empty if they show none.
    """

    assessment: Assessment
    details: StudyDetails
    stamp: str = ""
    learned_stamp: str = ""

    @property
    def id(self) -> str:
        """The study's id."""
        return self.assessment.id

    def is_about(self, study_ref: StudyRef) -> bool:
        """Whether the study's files are as they were when it was assessed."""
        return self.stamp.partition(" ")[0] == study_ref.stamp

    def differs_only_in_limits(self, stamp: str) -> bool:
        """Whether a record with this `stamp` would have the same files and model, and other limits."""
        return stamp != self.stamp and stamp.split(" ")[::2] == self.stamp.split(" ")[::2]


def shuffled(records: Iterable[StudyRecord]) -> list[StudyRecord]:
    """Returns the records in a random order that depends only on their images, and not on where the files lie."""
    return sorted(records, key=lambda record: record.details.fingerprint)


def _storing(study_id: str, kind: str, array: np.ndarray) -> _Statement:
    content = io.BytesIO()
    np.save(content, array)
    return "INSERT OR REPLACE INTO arrays VALUES (?, ?, ?)", (study_id, kind, content.getvalue())


class AuditStore(Database):
    """The audit.sqlite of a results folder, or of a node's data folder. It is made if it is absent."""

    recovery = (
        "Move it away, and `check` assesses every study again. Decisions are safe in decisions.sqlite; "
        "if that file is absent, give them again with --decisions."
    )

    def __init__(self, folder: Path) -> None:
        self._batches_seen: set[str] = set()
        self._pending: list[_Statement] = []
        self._commit_after = -math.inf  # by time.monotonic; only `grouping_writes` sets a time
        super().__init__(folder / FILE, _SCHEMA, FORMAT, MIGRATIONS, wal=False)  # it may be on a share
        self.run("PRAGMA secure_delete = ON")  # a study that is removed must not stay in the free pages

    @contextmanager
    def grouping_writes(self) -> Iterator[None]:
        """Within the block, writes are committed about once a second, and may not be readable before it ends.

        Every commit waits for the disk, which can take longer than finding a study.
        """
        self._commit_after = time.monotonic() + _SECONDS_BETWEEN_COMMITS
        try:
            yield
        finally:
            self._commit_after = -math.inf
            self._write()

    def _write(self, *statements: _Statement) -> None:
        """Runs the statements in one transaction: now, or later together with others."""
        with self._lock:
            self._pending += statements
            if time.monotonic() < self._commit_after:
                return
            due, self._pending = self._pending, []
            if due:
                with self.transaction():
                    for sql, values in due:
                        self.run(sql, *values)
            if self._commit_after > -math.inf:
                self._commit_after = time.monotonic() + _SECONDS_BETWEEN_COMMITS

    def parts(self, stamp: str) -> list[StudyFiles] | None:
        """Returns what an earlier search found in the batch of files with this stamp, or None if it is new."""
        self._batches_seen.add(stamp)
        rows = self.run("SELECT place, is_archive, uid, entries, stamp FROM parts WHERE batch = ?", stamp)
        parts = [
            StudyFiles(json.loads(place), bool(is_archive), json.loads(uid), entries, part_stamp)
            for place, is_archive, uid, entries, part_stamp in rows
        ]
        return parts or None

    def keep_parts(self, stamp: str, parts: list[StudyFiles]) -> None:
        """Stores what was found in a batch of files. Paths and UIDs go as JSON, since they may be invalid Unicode."""
        statements: list[_Statement] = [("DELETE FROM parts WHERE batch = ?", (stamp,))]
        for part in parts:
            values = (stamp, json.dumps(part.place), part.is_archive, json.dumps(part.uid), part.entries, part.stamp)
            statements.append(("INSERT INTO parts VALUES (?, ?, ?, ?, ?, ?)", values))
        self._write(*statements)

    def record(self, study_id: str) -> StudyRecord | None:
        """Returns the record of a study, or None if there is none."""
        return next(map(self._record, self.run("SELECT * FROM studies WHERE id = ?", study_id)), None)

    def records(self) -> dict[str, StudyRecord]:
        """Returns all records, by study id."""
        return {row["id"]: self._record(row) for row in self.run("SELECT * FROM studies")}

    def _record(self, row: sqlite3.Row) -> StudyRecord:
        try:
            assessment = Assessment.from_json(json.loads(row["assessment"]))
            return StudyRecord(assessment, StudyDetails.from_json(row["details"]), row["stamp"], row["overlay"])
        except (ValueError, KeyError, TypeError):
            raise self.damaged(f"the record of study {row['id']} cannot be read") from None

    def forget_all_but(self, study_ids: Container[str]) -> None:
        """Removes all other studies, and the batches of files that this run has not come across."""
        with self.transaction():
            for (study_id,) in self.run("SELECT id FROM studies"):
                if study_id not in study_ids:
                    self.run("DELETE FROM studies WHERE id = ?", study_id)
                    self.run("DELETE FROM arrays WHERE id = ?", study_id)
            for (stamp,) in self.run("SELECT DISTINCT batch FROM parts"):
                if stamp not in self._batches_seen:
                    self.run("DELETE FROM parts WHERE batch = ?", stamp)

    def keep(self, result: CheckResult, stamp: str = "") -> None:
        """Replaces all that is stored about a study, in one transaction. Its picture and its report are files."""
        study_id, assessment = result.assessment.id, json.dumps(result.assessment.to_json())
        packed = {OVERLAYS: result.overlays, READINGS: result.readings}
        arrays = {kind: np.frombuffer(each, np.uint8) for kind, each in packed.items() if each}
        if result.features is not None:
            arrays[FEATURES] = result.features
        if result.descriptors:
            arrays |= dict(zip((TEXTURES, EMBEDDINGS, SITE_FEATURES), result.descriptors, strict=True))
        values = (study_id, stamp, assessment, result.details.to_json())
        self._write(
            ("INSERT OR REPLACE INTO studies VALUES (?, ?, '', ?, ?)", values),
            ("DELETE FROM arrays WHERE id = ?", (study_id,)),
            *(_storing(study_id, kind, array) for kind, array in arrays.items()),
        )

    def keep_verdict(self, record: StudyRecord) -> None:
        """Replaces only the assessment and the stamp of a study."""
        values = (json.dumps(record.assessment.to_json()), record.stamp, record.id)
        self._write(("UPDATE studies SET assessment = ?, stamp = ? WHERE id = ?", values))

    def keep_overlays(self, study_id: str, overlays: bytes) -> None:
        """Replaces only the tissue maps and heat maps of a study."""
        self.keep_array(study_id, OVERLAYS, np.frombuffer(overlays, np.uint8))

    def keep_learned_stamp(self, study_id: str, learned_stamp: str) -> None:
        """Changes only the `learned_stamp` of a record."""
        self._write(("UPDATE studies SET overlay = ? WHERE id = ?", (learned_stamp, study_id)))

    def keep_array(self, study_id: str, kind: str, array: np.ndarray) -> None:
        """Stores an array. It lasts until the study's record is replaced."""
        self._write(_storing(study_id, kind, array))

    def has_array(self, study_id: str, kind: str) -> bool:
        """Whether the study has an array of this kind."""
        return bool(self.run("SELECT 1 FROM arrays WHERE id = ? AND kind = ?", study_id, kind))

    def array(self, study_id: str, kind: str) -> np.ndarray:
        """Returns a stored array, or an empty one if there is none."""
        rows = self.run("SELECT content FROM arrays WHERE id = ? AND kind = ?", study_id, kind)
        try:
            return np.load(io.BytesIO(rows[0]["content"])) if rows else np.zeros(0)
        except (ValueError, EOFError):
            raise self.damaged(f"an array of study {study_id} cannot be read") from None

    def overlays(self, study_id: str) -> bytes | None:
        """Returns the study's packed tissue maps and heat maps, or None if it has none."""
        return self.array(study_id, OVERLAYS).tobytes() or None

    def readings(self, study_id: str) -> bytes | None:
        """Returns the study's packed readings, or None if it has none."""
        return self.array(study_id, READINGS).tobytes() or None
