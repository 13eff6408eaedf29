"""Tell a column of labels from one that may identify a patient. A clinical table usually holds both kinds."""

import re
from collections.abc import Mapping, Sequence

from qa_node.imaging.file_names import simplified
from qa_node.pipeline import privacy
from qa_node.runtime.user_tables import folded, key

Cells = Sequence[tuple[str, str]]  # a study's id, and a cell of the column that is not empty

NUMBER = re.compile(r"[+-]?\d{1,15}(?:[.,]\d+)?")
_UID_OR_PATH = re.compile(r"\d+(?:\.\d+){4}|^[/~]\w.*/|\\\w.*\\|^[a-z]:[/\\]|\.(?:dcm|nii|nrrd|mha|zip)\b", re.I)
_DATE_OR_LONG_NUMBER = re.compile(r"\d{1,4}[-./]\d{1,2}[-./]\d{2,4}|\d{4}|@")
_IDENTIFYING_HEADER = re.compile(
    r"name|birth|geburt|dat(?:e|um)|address|phone|mail|comment|initials|postcode|accession"
    r"|(?<![a-z])(?:[a-z]?id|mrn|nhs|ssn|dob|born|zip|nr|no|number|path|file|folder|notes?|report)(?![a-z])"
)
_LABEL_HEADER = re.compile(
    r"label|class|lesion|diagnos|patholog|histolog|bi_?rads|grade|type|malignan|outcome|density|stage|status|response"
    r"|(?<![a-z])(?:er|pr|hr|her|p_?cr|bpe|target|sex)(?![a-z])"
)
_MAX_DIGITS = 4  # before the decimal point. A longer number may be a patient's, or a date as a spreadsheet counts it.
_MAX_DIGITS_OF_AN_AGE = 5  # in days
_YEARS = range(1900, 2100)
_MAX_CATEGORY_LENGTH = 40  # characters
_MIN_NAME_LENGTH = 3  # characters
_MIN_MATCHES_OF_SHORT_IDS = 4


def identifies_a_patient(cells: Cells, identities: Mapping[str, Sequence[str]]) -> bool:
    """Returns whether a column holds a path or a UID, or repeats its patients' names, numbers or birth dates.

    A text that other patients have too does not count, so a Mrs Low may have the grade "low".
    """
    if any(_UID_OR_PATH.search(cell) for _, cell in cells):
        return True
    names_own_patient = [(folded(cell), _holds_any(cell, identities[study])) for study, cell in cells]
    harmless = {text for text, names_her in names_own_patient if not names_her}
    if any(text not in harmless for text, _ in names_own_patient):
        return True
    are_ids = (key(cell) in map(key, identities[study]) for study, cell in cells)
    return len(cells) >= _MIN_MATCHES_OF_SHORT_IDS and all(are_ids)


def _holds_any(cell: str, identity: Sequence[str]) -> bool:
    """A short word or number does not count, since a label may equal it by chance."""
    min_length = _MAX_DIGITS + 1 if NUMBER.fullmatch(cell) else _MIN_NAME_LENGTH
    return privacy.without(cell, [word for word in identity if len(word) >= min_length]) != cell


def looks_like_a_label(header: str, cells: Cells, patients: Mapping[str, str]) -> bool:
    """Returns whether a column holds only small numbers or categories. `patients` has each study's patient."""
    name = simplified(header)
    if _IDENTIFYING_HEADER.search(name):
        return False
    max_digits = _MAX_DIGITS_OF_AN_AGE if name == "age" else _MAX_DIGITS
    numbers = [float(cell.replace(",", ".")) for _, cell in cells if NUMBER.fullmatch(cell)]
    texts = {folded(cell) for _, cell in cells if not NUMBER.fullmatch(cell)}
    if any(abs(number) >= 10**max_digits for number in numbers):
        return False
    if numbers and all(number in _YEARS for number in numbers):  # of birth or of the scan, under any header
        return False
    if any(len(text) > _MAX_CATEGORY_LENGTH or _DATE_OR_LONG_NUMBER.search(text) for text in texts):
        return False
    are_repeated = len(texts) <= len({patients[study] for study, _ in cells}) / 2
    return are_repeated or bool(_LABEL_HEADER.search(name))
