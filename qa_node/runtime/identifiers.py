"""Names that reveal nothing about a patient, and stamps that tell when a file has changed."""

import hashlib
import os

IMPLEMENTATION_CLASS_UID = "2.25.201743816593807364155213849920712467301"


def opaque_id(text: str) -> str:
    """Stable, safe as a file name, and fit to leave the site. The letter stops spreadsheets reading it as a number."""
    return "s" + hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:15]


def file_stamp(path: str | os.PathLike) -> str:
    """With the time of the last change of any kind, since copying tools put the modification time back."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
