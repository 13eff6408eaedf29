"""Reference-free checks. Each looks at a whole scan and returns evidence; none needs training."""

from qa_node.checks.contrast import check_contrast
from qa_node.checks.evidence import Evidence
from qa_node.checks.signal import check_hounsfield, check_magnitude
from qa_node.checks.view import View
from qa_node.dce.scan import Scan

# Each check presumes that those before it found nothing.
_CHECKS = (check_hounsfield, check_magnitude, check_contrast)


def run_checks(scan: Scan) -> list[Evidence]:
    view = View(scan)
    evidence: list[Evidence] = []
    for check in _CHECKS:
        evidence += check(view)
        if any(item.finding for item in evidence):
            break
    return evidence
