"""Ids for studies, short hashes, and stamps that tell when a file has changed."""

import hashlib
import hmac
import os
import re

from qa_node.runtime.site_key import site_key

IMPLEMENTATION_CLASS_UID = "2.25.201743816593807364155213849920712467301"

_UNKEYED_ID = re.compile(r"(?P<hash>s[0-9a-f]{15})(?P<side>|_left|_right|_unknown)")
_LEADING_ID = re.compile(r"[sk][0-9a-f]{15}(?![0-9a-z])")


def short_hash(text: str) -> str:
    """Returns a hash of 16 characters that is the same on every machine. Stored fingerprints and stamps rest on it.

    Anyone can test a guess against it. So do not show the hash of a name, a number or a path; use `opaque_id`.
    """
    return "s" + hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:15]


def opaque_id(text: str) -> str:
    """Returns the id that stands for a UID, a path or a patient in logs, reports and file names.

    It is a keyed hash, so it may leave the site. It starts with a letter, so spreadsheets do not read it as a number.
    """
    return _keyed(short_hash(text))


def current_id(name: str) -> str:
    """Returns the id of a study that is named by its study UID, or by the unkeyed id that release 0.1.0 gave it.

    Any other name, such as a keyed id, is returned as it is.
    """
    if unkeyed := _UNKEYED_ID.fullmatch(name):
        return _keyed(unkeyed["hash"]) + unkeyed["side"]
    return opaque_id(name) if "." in name else name


def leading_id(name: str) -> str | None:
    """Returns the id that the name of a file or folder starts with, in today's form and without a side; or None."""
    found = _LEADING_ID.match(name)
    return current_id(found[0]) if found else None


def _keyed(unkeyed: str) -> str:
    """The key is applied to the unkeyed hash, so that an id of release 0.1.0 can be upgraded without its path."""
    return "k" + hmac.digest(os.fsencode(site_key()), unkeyed.encode(), "sha256").hex()[:15]


def file_stamp(path: str | os.PathLike) -> str:
    """Returns a text that changes when the file does, or "" if the file cannot be reached.

    It includes the status-change time, because copying tools put the modification time back.
    """
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path object for each file is slow)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
