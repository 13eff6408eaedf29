"""Unpacks what a release stored, as if that release had run in the test's own folder."""

import hashlib
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from qa_node.runtime.identifiers import current_id

VOLUME_CASES = {
    "0.1.0": ("scans/volumes/rejected", "scans/volumes/accepted", "scans/volumes/undecided"),
    "0.2.0": ("scans/accepted",),
}


def id_in_release(release, path):
    """The id that a release gave to the volume files in this folder. Since 0.2.0 it is keyed."""
    unkeyed = "s" + hashlib.sha256(path.encode()).hexdigest()[:15]
    return unkeyed if release == "0.1.0" else current_id(unkeyed)


def replace_in_database(path, old, new):
    with closing(sqlite3.connect(path)) as database, database:
        columns = database.execute(
            "SELECT m.name, c.name FROM sqlite_master AS m, pragma_table_info(m.name) AS c WHERE m.type = 'table'"
        )
        for table, column in columns.fetchall():
            update = f"UPDATE {table} SET {column} = replace({column}, ?, ?) WHERE typeof({column}) = 'text'"
            database.execute(update, (old, new))


def relocate(release, root):
    """Rewrites the stored paths, and the ids that are hashes of a path."""
    original_root = f"/tmp/qa-node-{release}"
    changes = {
        id_in_release(release, f"{original_root}/{case}"): id_in_release(release, f"{root}/{case}")
        for case in VOLUME_CASES[release]
    }
    changes[original_root] = str(root)
    for old, new in changes.items():
        for path in list(root.rglob("*")):
            if path.name in ("audit.sqlite", "decisions.sqlite"):
                replace_in_database(path, old, new)
            elif path.suffix in (".json", ".csv", ".html"):
                path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
            elif old in path.name:
                path.rename(path.with_name(path.name.replace(old, new)))


def unpacker(release, root):
    """A function that takes the names of archives, and returns the folder that holds their files."""

    def unpack_archives(*names):
        for name in names:
            with tarfile.open(Path(__file__).with_name(release) / f"{name}.tar.xz") as archive:
                archive.extractall(root, filter="data")
        relocate(release, root)
        return root

    return unpack_archives


@pytest.fixture
def unpack(tmp_path):
    return unpacker("0.1.0", tmp_path.resolve())


@pytest.fixture
def unpack_0_2_0(tmp_path):
    return unpacker("0.2.0", tmp_path.resolve())
