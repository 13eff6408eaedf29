"""Names that reveal nothing about a patient."""

import hashlib


def opaque_id(text: str) -> str:
    """Stable, safe as a file name, and fit to leave the site. The letter stops spreadsheets reading it as a number."""
    return "s" + hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:15]
