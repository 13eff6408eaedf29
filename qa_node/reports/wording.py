"""Findings in words, for the Structured Report, the Secondary Capture and the hospitals' sheets."""

from qa_node.taxonomy import CURATOR_ADVICE, Finding, Note

DISCLAIMER = "technical QA, not diagnostic"


def heading(remark: Finding | Note) -> str:
    """Returns the code of a finding or a note, with its side if it has one."""
    return f"{remark.code} ({remark.side})" if remark.side else str(remark.code)


def what_was_seen(finding: Finding) -> str:
    """Returns the finding's message without its advice for a curator, which is of no use at the scanner."""
    return finding.message.removesuffix(CURATOR_ADVICE.get(finding.code, "")).strip()
