"""What has been learned about each study, and what the curator has decided. It lets a run resume."""

import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qa_node.cohort.decisions import Decision
from qa_node.imaging.study_refs import Part
from qa_node.pipeline.descriptors import Descriptors
from qa_node.pipeline.details import StudyDetails
from qa_node.results import Assessment
from qa_node.runtime.database import Database

FORMAT = 1
FILE = "audit.sqlite"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS parts (
    batch TEXT NOT NULL, place BLOB, is_archive INTEGER, uid BLOB, entries BLOB, stamp TEXT
);
CREATE INDEX IF NOT EXISTS parts_by_batch ON parts (batch);
CREATE TABLE IF NOT EXISTS studies (
    id TEXT PRIMARY KEY,
    stamp TEXT NOT NULL,        -- of its files, the model and the settings
    overlay TEXT NOT NULL,      -- what its report and picture show beyond `assessment`
    assessment TEXT NOT NULL,   -- JSON: a study of results.json
    details TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS arrays (id TEXT, kind TEXT, content BLOB NOT NULL, PRIMARY KEY (id, kind));
CREATE TABLE IF NOT EXISTS decisions (
    id TEXT PRIMARY KEY, decision TEXT, note TEXT, decided_at TEXT, fingerprint TEXT
);
"""


class Record(NamedTuple):
    assessment: Assessment
    details: StudyDetails
    stamp: str = ""
    overlay: str = ""


def shuffled(records: Iterable[Record]) -> list[Record]:
    """In a random order that the images alone decide. Ids would not do: those of volume files hash their path."""
    return sorted(records, key=lambda record: record.details.fingerprint)


class AuditStore(Database):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder / FILE, _SCHEMA, FORMAT)

    def parts(self, stamp: str) -> list[Part] | None:
        """Paths and UIDs are stored as JSON, since they need not be valid Unicode."""
        rows = self._run("SELECT place, is_archive, uid, entries, stamp FROM parts WHERE batch = ?", stamp)
        return [Part(json.loads(r[0]), bool(r[1]), json.loads(r[2]), r[3], r[4]) for r in rows] or None

    def keep_parts(self, stamp: str, parts: list[Part]) -> None:
        with self._transaction():
            self._run("DELETE FROM parts WHERE batch = ?", stamp)
            for part in parts:
                place, uid = json.dumps(part.place), json.dumps(part.uid)
                self._run("INSERT INTO parts VALUES (?, ?, ?, ?, ?, ?)", stamp, place, part.is_archive, uid, *part[3:])

    def record(self, study_id: str) -> Record | None:
        for row in self._run("SELECT assessment, details, stamp, overlay FROM studies WHERE id = ?", study_id):
            return Record(Assessment.from_json(json.loads(row[0])), StudyDetails.from_json(row[1]), *row[2:])
        return None

    def keep(self, record: Record, sketch: Descriptors | None, appearance: np.ndarray | None = None) -> None:
        study_id = record.assessment.id
        with self._transaction():
            self._run(
                "INSERT OR REPLACE INTO studies VALUES (?, ?, ?, ?, ?)",
                *(study_id, record.stamp, record.overlay),
                *(json.dumps(record.assessment.to_json()), record.details.to_json()),
            )
            self._run("DELETE FROM arrays WHERE id = ?", study_id)
            for kind, array in ((sketch._asdict() if sketch else {}) | {"appearance": appearance}).items():
                if array is not None:
                    self.keep_array(study_id, kind, array)

    def keep_overlay(self, study_id: str, overlay: str) -> None:
        self._run("UPDATE studies SET overlay = ? WHERE id = ?", overlay, study_id)

    def keep_array(self, study_id: str, kind: str, array: np.ndarray) -> None:
        np.save(content := io.BytesIO(), array)
        self._run("INSERT OR REPLACE INTO arrays VALUES (?, ?, ?)", study_id, kind, content.getvalue())

    def has_array(self, study_id: str, kind: str) -> bool:
        return bool(self._run("SELECT 1 FROM arrays WHERE id = ? AND kind = ?", study_id, kind))

    def array(self, study_id: str, kind: str) -> np.ndarray:
        """`kind` is a field of Sketch, "appearance", or a jury's. Empty if there is none."""
        rows = self._run("SELECT content FROM arrays WHERE id = ? AND kind = ?", study_id, kind)
        return np.load(io.BytesIO(rows[0][0])) if rows else np.zeros(0)

    def decisions(self) -> dict[str, Decision]:
        return {row["id"]: Decision(*row) for row in self._run("SELECT * FROM decisions")}

    def keep_decisions(self, decisions: Iterable[Decision]) -> None:
        with self._transaction(durable=True):
            for decision in decisions:
                self._run("INSERT OR REPLACE INTO decisions VALUES (?, ?, ?, ?, ?)", *decision)
