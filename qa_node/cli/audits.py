"""What `check` and `report` print."""

from collections import Counter
from pathlib import Path

from qa_node.cli.common import show
from qa_node.cohort.audit import Audit
from qa_node.reports.output import PAGE
from qa_node.results import Verdict

_LISTED = 20


def show_audit(audit: Audit, out: Path) -> None:
    assessments = [entry.assessment for entry in audit.entries]
    failed = [assessment for assessment in assessments if assessment.verdict is not Verdict.PASS]
    for assessment in failed[:_LISTED]:
        show(f"{assessment.verdict}: {assessment.source}")
        for finding in assessment.findings:
            show(f"  {finding.code}{f' ({finding.side})' if finding.side else ''}: {finding.message}")
    if len(failed) > _LISTED:
        show(f"... and {len(failed) - _LISTED} more")
    sources = {assessment.id: assessment.source for assessment in assessments}
    for leak in audit.leaks[:_LISTED]:
        where = ", ".join(sources[study] for study in leak.studies[:4])
        show(f"leak between {' and '.join(leak.splits)} ({leak.cause}): {where}")
    across = {
        "Unchanged since the last run": audit.reused,
        "Sets of duplicates": len(audit.duplicates),
        "Leaks between splits": len(audit.leaks),
        "Studies off their site's protocol": sum(
            any(note.code == "protocol_deviation" for note in each.notes) for each in assessments
        ),
    }
    for line in [*audit.remarks, *(f"{what}: {count}." for what, count in across.items() if count)]:
        show(line)
    counts = Counter(assessment.verdict for assessment in assessments)
    show(", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict) + f". Open {out / PAGE}")
