"""The ledger's tables, and the version of their format. node/upgrade.py knows the earlier versions.

A time is in seconds of the node's clock (see `Ledger.clock`), unless its comment says "calendar".
All statements must work with SQLite 3.26, which RHEL 8 has.
"""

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
CREATE TABLE IF NOT EXISTS refusals (              -- each object that the node has refused; it may have come since
    study_id TEXT NOT NULL,
    sop_uid TEXT NOT NULL,                         -- its SOP class, if the node has refused to negotiate that
    PRIMARY KEY (study_id, sop_uid)
) WITHOUT ROWID;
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
