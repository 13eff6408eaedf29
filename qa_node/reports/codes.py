"""The private coding scheme of the Structured Report. A code is never reused for another meaning."""

from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom.sr.coding import Code as Concept

from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.results import Verdict
from qa_node.taxonomy import Category, Code

SCHEME = "99QANODE"
MAX_CODE_LENGTH = 16
SCHEME_ITEM = CodingSchemeIdentificationItem(SCHEME, name="qa-node technical QA", version="2")


def _concept(value: str, meaning: str) -> Concept:
    return Concept(value, SCHEME, meaning)


VERDICT = _concept("VERDICT", "Verdict (technical QA, not diagnostic)")
SUMMARY = _concept("SUMMARY", "Technical QA summary")
FINDING = _concept("FINDING", "Technical QA finding")
EXPLANATION = _concept("EXPLANATION", "Explanation of finding")
NOTE = _concept("NOTE", "Technical QA note")
CATEGORY = _concept("CATEGORY", "Out-of-distribution category")
SCORE = _concept("SCORE", "Technical anomaly score")
P_VALUE = _concept("P_VALUE", "Conformal p-value")
DETECTOR_SCORE = _concept("DETECTOR_SCORE", "Raw detector score")
DETECTOR_Z_SCORE = _concept("DETECTOR_Z", "Standardised detector score")
VALUE = _concept("VALUE", "Measured value")
LIMIT = _concept("LIMIT", "Limit")
ADVICE = _concept("ADVICE", "What to do at the scanner")
NOT_MEASURED = _concept("NOT_MEASURED", "Not measured")
REQUIREMENT = _concept("REQUIREMENT", "Protocol requirement")
MET = _concept("MET", "Requirement is met")

GRADES = {
    "protocol": _concept("GRADE_P", "Protocol and modality grade"),
    "anatomy": _concept("GRADE_A", "Anatomy and structure grade"),
    "orientation": _concept("GRADE_O", "Orientation and field of view grade"),
    "extent": _concept("GRADE_E", "Spatial extent grade"),
}
VERDICTS = {verdict: _concept(verdict.upper(), verdict.value) for verdict in Verdict}
CATEGORIES = {category: _concept(category.upper(), category.value) for category in Category}

# The names of these findings are longer than a code value may be.
_SHORT = {
    Code.WRONG_ORIENTATION: "WRONG_ORIENT",
    Code.MISMATCHED_PHASES: "MISMATCHED",
    Code.REVERSED_SUBTRACTION: "REVERSED_SUB",
    Code.NOT_A_SUBTRACTION: "NOT_A_SUB",
    Code.BREAST_NOT_VISIBLE: "NO_BREAST",
    Code.GEOMETRY_MISMATCH: "GEOMETRY",
    Code.CONFLICTING_IDENTITY: "IDENTITY",
    Code.FAT_SUPPRESSION_FAILURE: "FAT_SUPPRESSION",
    Code.SUBTRACTION_MISMATCH: "SUB_MISMATCH",
    Code.PROTOCOL_VIOLATION: "PROTOCOL",
}
FINDINGS = {code: _concept(_SHORT.get(code, code.upper()), code.value) for code in Code}


def measurement(name: str) -> Concept:
    """Returns the code of a measurement: the start of its name, in capitals."""
    return _concept(name.upper()[:MAX_CODE_LENGTH], MEASUREMENTS[name].title)
