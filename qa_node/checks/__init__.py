"""Reference-free checks. Each looks at a whole scan and returns evidence; none needs training by the user."""

from qa_node.checks.alignment import check_alignment
from qa_node.checks.anatomy import check_field_of_view, check_mastectomy
from qa_node.checks.contrast import check_blank, check_contrast
from qa_node.checks.evidence import Evidence
from qa_node.checks.implant import check_implant
from qa_node.checks.signal import check_ct, check_magnitude
from qa_node.checks.view import View

# Each stage presumes that those before it found nothing.
STAGES = (
    (check_blank,),
    (check_ct,),
    (check_field_of_view,),
    (check_magnitude,),
    (check_alignment,),
    (check_contrast,),
    (check_mastectomy, check_implant),
)


def run_checks(view: View) -> list[Evidence]:
    evidence: list[Evidence] = []
    for stage in STAGES:
        evidence += [item for check in stage for item in check(view)]
        if any(item.finding for item in evidence):
            break
    return evidence
