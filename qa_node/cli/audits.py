"""What `check` and `report` print."""

from collections import Counter
from pathlib import Path

from qa_node.cli.common import show
from qa_node.cohort.audit import Audit
from qa_node.reports.output import PAGE
from qa_node.results import Verdict

_MAX_LISTED = 20
_MAX_STUDIES_OF_A_LEAK = 4


def show_audit(audit: Audit, out: Path) -> None:
    """Prints the studies that did not pass, the leaks, the trends and the totals. `out` is the results folder."""
    assessments = [entry.assessment for entry in audit.entries]
    not_passed = [assessment for assessment in assessments if assessment.verdict is not Verdict.PASS]
    for assessment in not_passed[:_MAX_LISTED]:
        show(f"{assessment.verdict}: {assessment.source}")
        for finding in assessment.findings:
            side = f" ({finding.side})" if finding.side else ""
            show(f"  {finding.code}{side}: {finding.message}")
        if assessment.repairable:
            show(f"  It can probably be repaired ({', '.join(assessment.repairable)}).")
        if not assessment.findings:
            for note in assessment.notes:
                show(f"  {note.code}: {note.message}")
    if len(not_passed) > _MAX_LISTED:
        show(f"... and {len(not_passed) - _MAX_LISTED} more")

    sources = {assessment.id: assessment.source for assessment in assessments}
    for leak in audit.leaks[:_MAX_LISTED]:
        where = ", ".join(sources[study] for study in leak.studies[:_MAX_STUDIES_OF_A_LEAK])
        show(f"leak between {' and '.join(leak.splits)} ({leak.cause}): {where}")

    changed = [each for each in assessments if audit.earlier_verdicts.get(each.id, each.verdict) != each.verdict]
    for each in changed:
        codes = f" ({', '.join(each.codes)})" if each.codes else ""
        show(f"was {audit.earlier_verdicts[each.id]}, is now {each.verdict}: {each.source}{codes}")

    for trend in audit.trends[:_MAX_LISTED]:
        show(f"trend at {trend.place}: {trend.text()}.")

    for remark in audit.remarks:
        show(remark)
    off_protocol = [each for each in assessments if any(note.code == "protocol_deviation" for note in each.notes)]
    totals = {
        "Unchanged since the last run": audit.reused,
        "Judged again from their stored measurements": audit.judged_again,
        "Verdicts that have changed": len(changed),
        "Sets of duplicates": len(audit.duplicates),
        "Leaks between splits": len(audit.leaks),
        "Studies off their site's protocol": len(off_protocol),
        "Studies that `export --repair` can probably repair": sum(bool(each.repairable) for each in assessments),
    }
    for title, count in totals.items():
        if count:
            show(f"{title}: {count}.")
    verdicts = Counter(assessment.verdict for assessment in assessments)
    show(", ".join(f"{verdicts[verdict]} {verdict}" for verdict in Verdict) + f". Open {out / PAGE}")
