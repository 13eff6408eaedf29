"""Upgrade the audit.sqlite of an earlier release, once, when it is opened.

Release 0.1.0 wrote format 1, and release 0.2.0 format 3. The names of tables and arrays here are those of that time.
"""

import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np

from qa_node.errors import UsageError
from qa_node.pipeline import privacy
from qa_node.pipeline.descriptors import embeddings_of
from qa_node.runtime.database import Migration
from qa_node.runtime.identifiers import current_id, opaque_id
from qa_node.runtime.user_tables import Name


def _from_format_1(database: sqlite3.Connection) -> None:
    """Gives the studies keyed ids, and removes the patients' identities. The table of decisions stays as it is."""
    for old_id, assessment, details in database.execute("SELECT id, assessment, details FROM studies").fetchall():
        new_id = current_id(old_id)
        values = json.dumps(json.loads(assessment) | {"id": new_id}), _without_identity(details)
        database.execute(
            "UPDATE studies SET id = ?, assessment = ?, details = ? WHERE id = ?", (new_id, *values, old_id)
        )
        database.execute("UPDATE arrays SET id = ? WHERE id = ?", (new_id, old_id))


def _without_identity(details: str) -> str:
    values = json.loads(details)
    values["personal_folders"] = privacy.personal_folders(values["places"], values.pop("identity"))
    values["patient"] = opaque_id(values["patient"])
    values |= {key: Name.of(values[key]).keyed() if values[key] else None for key in ("patient_id", "accession")}
    return json.dumps(values)


def _from_format_2(database: sqlite3.Connection) -> None:
    """Computes the embeddings again from the stored textures."""
    for study_id, textures in database.execute("SELECT id, content FROM arrays WHERE kind = 'prints'"):
        embeddings = io.BytesIO()
        try:
            np.save(embeddings, embeddings_of(np.load(io.BytesIO(textures))))
        except (ValueError, EOFError):
            raise UsageError(
                f"audit.sqlite is damaged (study {study_id}). Move it away, and `check` assesses every study again. "
                "If the folder has no decisions.sqlite, give the decisions again with --decisions."
            ) from None
        database.execute("INSERT OR REPLACE INTO arrays VALUES (?, 'embeddings', ?)", (study_id, embeddings.getvalue()))


def _from_format_3(database: sqlite3.Connection) -> None:
    """Changes nothing. Format 4 adds fields to the details, which an earlier release could not read."""


MIGRATIONS: dict[int, Migration] = {1: _from_format_1, 2: _from_format_2, 3: _from_format_3}


def decisions_of_format_1(path: Path) -> list[tuple[str, ...]]:
    """Returns the decisions that release 0.1.0 stored in an audit.sqlite, without migrating that file."""
    if not path.exists():
        return []
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            has_table = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'decisions'").fetchall()
            return database.execute("SELECT * FROM decisions").fetchall() if has_table else []
    except sqlite3.DatabaseError as error:
        raise UsageError(f"{path} cannot be read ({error})") from None
