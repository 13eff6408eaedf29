"""Ids for studies, short hashes, and stamps that tell when a file has changed."""

import hashlib
import os

IMPLEMENTATION_CLASS_UID = "2.25.201743816593807364155213849920712467301"


def short_hash(text: str) -> str:
    """Returns a hash of 16 characters that is the same on every machine. Stored fingerprints and stamps rest on it."""
    return "s" + hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:15]


def opaque_id(text: str) -> str:
    """Returns the id that stands for a study UID or a path in logs, reports and file names.

    It starts with a letter, so that spreadsheets do not read it as a number.
    """
    return short_hash(text)


def file_stamp(path: str | os.PathLike) -> str:
    """Returns a text that changes when the file does, or "" if the file cannot be reached.

    It includes the status-change time, because copying tools put the modification time back.
    """
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path object for each file is slow)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
