"""The ledger's tables, the version of their format, and the migrations from earlier versions.

A time is in seconds of the node's clock (see `Ledger.clock`), unless its comment says "calendar".
All statements must work with SQLite 3.26, which RHEL 8 has.
"""

import json
import sqlite3
import time

from qa_node.node.faults import Fault, to_json
from qa_node.runtime.identifiers import current_id

FORMAT = 3

SCHEMA = """
CREATE TABLE IF NOT EXISTS node (name TEXT PRIMARY KEY, value);
CREATE TABLE IF NOT EXISTS studies (
    id TEXT PRIMARY KEY,
    study_uid TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    reason TEXT,
    origin TEXT NOT NULL,                          -- see `Origin`
    pull_channel TEXT,                             -- how the objects of a pulled study arrive
    sender TEXT NOT NULL DEFAULT '',               -- the calling AE title of its first object
    scanner TEXT,
    accession TEXT,                                -- removed by retention
    priority INTEGER NOT NULL DEFAULT 0,           -- see `Priority`
    received_at REAL,                              -- calendar; of its first object
    last_received REAL NOT NULL DEFAULT 0,
    changed REAL NOT NULL DEFAULT 0,               -- when it was claimed or finished
    revision INTEGER NOT NULL DEFAULT 0,           -- rises with each stored object
    instances INTEGER NOT NULL DEFAULT 0,          -- how many different SOP Instance UIDs it has
    spooled_bytes INTEGER NOT NULL DEFAULT 0,      -- how much of its spool is indexed; 0 once that is deleted
    has_patient_data INTEGER NOT NULL DEFAULT 0,   -- retention has something to remove
    ended_a_worker INTEGER NOT NULL DEFAULT 0,     -- while it was arriving, so it is left alone until it is complete
    attempts INTEGER NOT NULL DEFAULT 0,
    forced INTEGER NOT NULL DEFAULT 0,             -- do not wait for more objects
    concluded INTEGER NOT NULL DEFAULT 0,          -- it is still `assessing`, but its report is final
    assessed_objects TEXT,                         -- a hash of the objects that its result covers
    fingerprint TEXT,                              -- of its pixels
    faults TEXT NOT NULL DEFAULT '[]',             -- JSON: those of its last assessment, under all routes' profiles
    released_revision INTEGER                      -- set from a release until the next assessment
);
CREATE INDEX IF NOT EXISTS studies_in_state ON studies (state, last_received);
CREATE INDEX IF NOT EXISTS studies_to_purge ON studies (state, changed) WHERE has_patient_data;
CREATE INDEX IF NOT EXISTS studies_by_fingerprint ON studies (fingerprint);
CREATE TABLE IF NOT EXISTS instances (
    study_id TEXT NOT NULL,
    sop_uid TEXT NOT NULL,
    checksum TEXT NOT NULL,
    offset INTEGER,                                -- in the study's spool; NULL once retention has deleted that
    length INTEGER NOT NULL,
    revision INTEGER NOT NULL,                     -- of two copies under one UID, the higher one came later
    PRIMARY KEY (study_id, sop_uid, checksum)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS aborts (                -- each transfer that was aborted, until it is resumed
    study_id TEXT NOT NULL,
    revision INTEGER NOT NULL,                     -- of the study, at the abort
    sop_uids TEXT NOT NULL,                        -- JSON: what it had brought, and has not come again since
    sequence TEXT                                  -- the MR sequence of its last object
);
CREATE INDEX IF NOT EXISTS aborts_of_study ON aborts (study_id);
CREATE TABLE IF NOT EXISTS reports (
    study_id TEXT NOT NULL,
    version INTEGER NOT NULL,
    sop_uid TEXT NOT NULL UNIQUE,
    capture_uid TEXT UNIQUE,
    series_uid TEXT,
    sop_class TEXT,                                -- as it was last offered to the PACS; NULL if it cannot be there
    checksum INTEGER,                              -- CRC-32 of its files
    identity TEXT,                                 -- a keyed hash of the patient that it names
    created REAL NOT NULL,                         -- calendar
    verdict TEXT NOT NULL,
    result TEXT NOT NULL,                          -- JSON: a study of results.json, with its model
    delivery TEXT NOT NULL,                        -- kept, pending, sent, superseded or damaged
    delivery_error TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    next_attempt REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (study_id, version)
);
CREATE INDEX IF NOT EXISTS reports_due ON reports (delivery, next_attempt);
CREATE TABLE IF NOT EXISTS routings (
    study_id TEXT NOT NULL,
    route TEXT NOT NULL,
    state TEXT NOT NULL,                           -- held, pending or sent
    reason TEXT,                                   -- why it is held, why the last attempt failed, or what was left out
    would_hold TEXT,                               -- why it would have been held, if not for shadow mode
    revision INTEGER NOT NULL,                     -- of the study, when this was decided
    attempts INTEGER NOT NULL DEFAULT 0,
    next_attempt REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (study_id, route)
);
CREATE INDEX IF NOT EXISTS routings_due ON routings (state, route, next_attempt);
CREATE TABLE IF NOT EXISTS routed_objects (
    study_id TEXT NOT NULL,
    route TEXT NOT NULL,
    sop_uid TEXT NOT NULL,
    outcome TEXT NOT NULL,                         -- see `Outcome`
    identity TEXT,                                 -- a keyed hash of the patient that the sent copy names
    PRIMARY KEY (study_id, route, sop_uid)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS releases (
    study_id TEXT NOT NULL,
    released_by TEXT NOT NULL,
    reason TEXT NOT NULL,
    released_at REAL NOT NULL,                     -- calendar
    faults TEXT NOT NULL DEFAULT '[]',             -- JSON: those that the person saw
    is_void INTEGER NOT NULL DEFAULT 0             -- the study has been discarded since
);
CREATE INDEX IF NOT EXISTS releases_of_study ON releases (study_id);
CREATE TABLE IF NOT EXISTS alerts (
    study_id TEXT NOT NULL,
    subject TEXT NOT NULL,                         -- a finding's code, or 'withdrawn'
    faults TEXT NOT NULL DEFAULT '[]',             -- JSON: those that it tells of, until the study is discarded
    target TEXT NOT NULL,                          -- a hash of the URL, which may hold a password
    title TEXT NOT NULL,
    body TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'pending',         -- pending or sent
    attempts INTEGER NOT NULL DEFAULT 0,
    next_attempt REAL NOT NULL DEFAULT 0
);
CREATE INDEX IF NOT EXISTS alerts_of_study ON alerts (study_id);
CREATE INDEX IF NOT EXISTS alerts_due ON alerts (state, target, next_attempt);
"""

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


def migrate_from_version_1(ledger: sqlite3.Connection) -> None:
    """Copies the rows of a version 1 ledger into today's tables, under keyed ids. Call it in a transaction."""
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


def migrate_from_version_2(ledger: sqlite3.Connection) -> None:
    """Copies the rows of a version 2 ledger into today's tables. Call it in a transaction.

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
                (to_json(Fault(code, None, None, "") for code in json.loads(codes or "[]")), study_id),
            )
        for table in old_tables:
            ledger.execute(f"DROP TABLE old_{table}")
    for study_id, result in ledger.execute("SELECT study_id, result FROM reports ORDER BY version").fetchall():
        faults = (Fault(each["code"], each["side"], each.get("phase"), "") for each in json.loads(result)["findings"])
        ledger.execute("UPDATE studies SET faults = ? WHERE id = ?", (to_json(faults), study_id))
