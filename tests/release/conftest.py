"""Unpacks what release 0.1.0 stored, as if that release had run in the test's own folder."""

import hashlib
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

ARCHIVES = Path(__file__).with_name("0.1.0")
ORIGINAL_ROOT = "/tmp/qa-node-0.1.0"
VOLUME_CASES = ("scans/volumes/rejected", "scans/volumes/accepted", "scans/volumes/undecided")


def id_in_release(path):
    """The id that release 0.1.0 gave to the volume files in this folder."""
    return "s" + hashlib.sha256(path.encode()).hexdigest()[:15]


def replace_in_database(path, old, new):
    with closing(sqlite3.connect(path)) as database, database:
        columns = database.execute(
            "SELECT m.name, c.name FROM sqlite_master AS m, pragma_table_info(m.name) AS c WHERE m.type = 'table'"
        )
        for table, column in columns.fetchall():
            update = f"UPDATE {table} SET {column} = replace({column}, ?, ?) WHERE typeof({column}) = 'text'"
            database.execute(update, (old, new))


def relocate(root):
    """Rewrites the stored paths, and the ids that are hashes of a path."""
    changes = {id_in_release(f"{ORIGINAL_ROOT}/{case}"): id_in_release(f"{root}/{case}") for case in VOLUME_CASES}
    changes[ORIGINAL_ROOT] = str(root)
    for old, new in changes.items():
        for path in list(root.rglob("*")):
            if path.name == "audit.sqlite":
                replace_in_database(path, old, new)
            elif path.suffix in (".json", ".csv", ".html"):
                path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
            elif path.stem == old:
                path.rename(path.with_stem(new))


@pytest.fixture
def unpack(tmp_path):
    """A function that takes the names of archives, and returns the folder that holds their files."""

    def unpack_archives(*names):
        root = tmp_path.resolve()
        for name in names:
            with tarfile.open(ARCHIVES / f"{name}.tar.xz") as archive:
                archive.extractall(root, filter="data")
        relocate(root)
        return root

    return unpack_archives
