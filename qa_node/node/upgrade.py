"""Upgrade a data folder of an earlier release, once, when its ledger is opened.

No other part of the node knows an earlier format. Release 0.1.0 wrote version 1 of the ledger, and named its files by
ids without a key. Release 0.2.0 wrote version 2.
"""

import json
import sqlite3
import time
from pathlib import Path

import pydicom

from qa_node.errors import UsageError
from qa_node.imaging.headers import attributes_of
from qa_node.imaging.sources import File
from qa_node.node.faults import StudyFault, to_json
from qa_node.node.folder import DataFolder
from qa_node.node.identity import patient_hash
from qa_node.node.ledger.reports import checksum
from qa_node.node.ledger.schema import SCHEMA
from qa_node.runtime.files import sync_folder
from qa_node.runtime.identifiers import current_id

_ID_LENGTH = 16
_COPY_FROM_VERSION_1 = (
    """INSERT INTO studies (
        id, study_uid, state, reason, origin, sender, priority, received_at, last_received, changed, revision,
        spooled_bytes, has_patient_data, attempts, forced, instances, assessed_objects)
    SELECT new_id, study_uid, state, reason,
        CASE (SELECT forward FROM pulls WHERE study_id = id)
            WHEN 0 THEN 'pulled' WHEN 1 THEN 'pulled_with_reports' ELSE 'live' END,
        sender, 2, last_received, last_received, min(changed, (SELECT value FROM node WHERE name = 'clock')),
        spooled_bytes, spooled_bytes, 1, attempts, forced,
        (SELECT count(DISTINCT sop_uid) FROM old_instances WHERE study_id = id),
        (SELECT json_extract(result, '$.objects') FROM old_reports WHERE study_id = id AND state = 'done'
         ORDER BY version DESC)
    FROM old_studies JOIN new_ids ON old_id = id""",
    """INSERT INTO instances
    SELECT new_id, sop_uid, checksum, offset, length, coalesce(offset, 0)
    FROM old_instances JOIN new_ids ON old_id = study_id""",
    """INSERT INTO reports (
        study_id, version, sop_uid, capture_uid, sop_class, created, verdict, result, delivery, delivery_error)
    SELECT new_id, version, sop_uid, capture_uid, CASE delivery WHEN 'sent' THEN '1.2.840.10008.5.1.4.1.1.88.33' END,
        created, verdict, replace(result, old_id, new_id), delivery, delivery_error
    FROM old_reports JOIN new_ids ON old_id = study_id""",
)


def upgrade(folder: DataFolder, version: int, ledger: sqlite3.Connection) -> None:
    """Takes the folder and its ledger from this version to the next. Call it in a transaction."""
    if folder.is_in_use():
        raise UsageError(f"a node of an earlier release is running on {folder.root}; restart it first")
    if version == 1:
        rename_files(folder)  # first, since this can be repeated after a crash
        _from_version_1(ledger)
        _describe_reports(folder, ledger)
    else:
        _from_version_2(ledger)


def rename_files(folder: DataFolder) -> None:
    """Gives each file that is named by an id without a key the study's keyed id. It replaces no file."""
    for each in filter(Path.exists, (folder.spools, folder.reports, folder.pictures)):
        for path in list(each.glob("s*")):
            renamed = path.with_name(current_id(path.name[:_ID_LENGTH]) + path.name[_ID_LENGTH:])
            if not renamed.exists():
                path.rename(renamed)
        sync_folder(each)


def _renew_tables(ledger: sqlite3.Connection, tables: tuple[str, ...]) -> None:
    """Renames each of these tables to old_<name>, and makes all of today's tables that are then absent."""
    for table in tables:
        ledger.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    for (index,) in ledger.execute("SELECT name FROM sqlite_master WHERE type = 'index' AND sql NOTNULL").fetchall():
        ledger.execute(f"DROP INDEX {index}")
    for statement in SCHEMA.split(";\n"):
        ledger.execute(statement)


def _columns(ledger: sqlite3.Connection, table: str) -> list[str]:
    return [row["name"] for row in ledger.execute(f"PRAGMA table_info({table})")]


def _from_version_1(ledger: sqlite3.Connection) -> None:
    """Copies the rows of a version 1 ledger into today's tables, under keyed ids."""
    old_tables = ("studies", "instances", "reports")
    _renew_tables(ledger, old_tables)
    # Version 1 kept calendar times. The node's clock starts where they end, so that each study keeps its age.
    ledger.execute("INSERT INTO node SELECT 'clock', min(coalesce(max(changed), 0), ?) FROM old_studies", [time.time()])
    ledger.execute("CREATE TABLE new_ids (old_id TEXT PRIMARY KEY, new_id TEXT)")
    for (old_id,) in ledger.execute("SELECT id FROM old_studies").fetchall():
        ledger.execute("INSERT INTO new_ids VALUES (?, ?)", (old_id, current_id(old_id)))
    for statement in _COPY_FROM_VERSION_1:
        ledger.execute(statement)
    for table in ("new_ids", "pulls", *(f"old_{table}" for table in old_tables)):
        ledger.execute(f"DROP TABLE {table}")


def _describe_reports(folder: DataFolder, ledger: sqlite3.Connection) -> None:
    """Reads from each report's files what version 1 did not store about it."""
    for report in ledger.execute("SELECT study_id, version, sop_uid, capture_uid FROM reports").fetchall():
        paths = folder.report_files(report["study_id"], report["version"], with_capture=bool(report["capture_uid"]))
        try:
            document, *_ = map(pydicom.dcmread, paths)
            if document.SOPInstanceUID != report["sop_uid"] or not document.ContentSequence:
                continue
            identity = patient_hash(attributes_of(File(folder.reports, paths[0].name)))
        except Exception:  # pydicom has many errors for damaged files; without a checksum, this one is never sent
            continue
        ledger.execute(
            "UPDATE reports SET series_uid = ?, checksum = ?, identity = ? WHERE sop_uid = ?",
            (document.SeriesInstanceUID, checksum(map(Path.read_bytes, paths)), identity, report["sop_uid"]),
        )


def _from_version_2(ledger: sqlite3.Connection) -> None:
    """Copies the rows of a version 2 ledger into today's tables.

    Version 2 named no runs. So its releases cover what a study had received by then, and nothing that comes later.
    """
    if "released_codes" in _columns(ledger, "studies"):  # if not, it came from version 1 and has today's tables
        old_tables = ("studies", "routings", "releases", "alerts")
        _renew_tables(ledger, old_tables)
        for table in old_tables:
            kept = ", ".join(set(_columns(ledger, table)) & set(_columns(ledger, f"old_{table}")))
            ledger.execute(f"INSERT INTO {table} ({kept}) SELECT {kept} FROM old_{table} ORDER BY rowid")
        ledger.execute(
            "INSERT INTO aborts SELECT id, revision, (SELECT json_group_array(sop_uid) FROM instances "
            "WHERE study_id = id), NULL FROM old_studies WHERE interrupted"
        )
        ledger.execute("ALTER TABLE routed_objects ADD COLUMN identity TEXT")
        ledger.execute(
            "UPDATE routed_objects SET identity = (SELECT identity FROM reports "
            "WHERE reports.study_id = routed_objects.study_id ORDER BY version DESC) WHERE outcome = 'sent'"
        )
        for study_id, codes in ledger.execute("SELECT id, released_codes FROM old_studies").fetchall():
            ledger.execute(
                "UPDATE releases SET faults = ? WHERE rowid = (SELECT max(rowid) FROM releases WHERE study_id = ?)",
                (to_json(StudyFault(code, None, None, "") for code in json.loads(codes or "[]")), study_id),
            )
        for table in old_tables:
            ledger.execute(f"DROP TABLE old_{table}")
    for study_id, result in ledger.execute("SELECT study_id, result FROM reports ORDER BY version").fetchall():
        faults = (
            StudyFault(each["code"], each["side"], each.get("phase"), "") for each in json.loads(result)["findings"]
        )
        ledger.execute("UPDATE studies SET faults = ? WHERE id = ?", (to_json(faults), study_id))
