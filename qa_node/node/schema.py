"""The ledger's tables, and the version of their format."""

FORMAT = 1

SCHEMA = """
CREATE TABLE IF NOT EXISTS studies (
    id TEXT PRIMARY KEY,
    study_uid TEXT NOT NULL,
    sender TEXT NOT NULL,
    state TEXT NOT NULL,
    reason TEXT,
    last_received REAL NOT NULL,
    changed REAL NOT NULL,                -- when it was claimed or finished
    spooled_bytes INTEGER NOT NULL,       -- 0 once its images are purged
    attempts INTEGER NOT NULL DEFAULT 0,
    forced INTEGER NOT NULL DEFAULT 0     -- an administrator asked for it: wait for nothing, and assess it anew
);
CREATE INDEX IF NOT EXISTS studies_by_state ON studies (state, last_received);
CREATE INDEX IF NOT EXISTS studies_with_images ON studies (state, changed) WHERE spooled_bytes > 0;
CREATE TABLE IF NOT EXISTS instances (
    study_id TEXT NOT NULL,
    sop_uid TEXT NOT NULL,
    checksum TEXT NOT NULL,
    offset INTEGER,                       -- in the study's spool; NULL once purged
    length INTEGER NOT NULL,
    PRIMARY KEY (study_id, sop_uid, checksum)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS reports (
    study_id TEXT NOT NULL,
    version INTEGER NOT NULL,
    sop_uid TEXT NOT NULL UNIQUE,
    capture_uid TEXT UNIQUE,
    created REAL NOT NULL,
    verdict TEXT NOT NULL,
    result TEXT NOT NULL,                 -- JSON: a study of results.json, with its model
    delivery TEXT NOT NULL,               -- kept, pending, sent or superseded
    delivery_error TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    next_attempt REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (study_id, version)
);
CREATE INDEX IF NOT EXISTS reports_by_delivery ON reports (delivery, next_attempt);
CREATE TABLE IF NOT EXISTS pulls (study_id TEXT PRIMARY KEY, forward INTEGER NOT NULL);
"""
