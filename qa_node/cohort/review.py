"""From verdicts and the curator's decisions to the list of studies to keep."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from qa_node.cohort.decisions import ACCEPT, FILE, REJECT, Decision, read_decisions, rejected_elsewhere
from qa_node.cohort.store import AuditStore
from qa_node.results import Verdict


def take_decisions(store: AuditStore, out: Path, given: Path | None) -> dict[str, Decision]:
    """All that are known, once those saved beside the results and those in `given` have joined the stored ones."""
    for path in filter(None, [out / FILE if (out / FILE).exists() else None, given]):
        store.keep_decisions(read_decisions(path, store.decisions()).values())
    return store.decisions()


def remarks_on(decisions: Mapping[str, Decision], fingerprints: Mapping[str, str]) -> list[str]:
    made = [each for each in decisions.values() if each.decision]
    absent = sum(each.id not in fingerprints for each in made)
    stale = sum(each.id in fingerprints and not each.holds_for(fingerprints[each.id]) for each in made)
    return [
        *[f"Decisions that name no study of this cohort: {absent}."] * bool(absent),
        *[f"Studies whose images changed after their decision, and which need a new one: {stale}."] * bool(stale),
    ]


class ExportDecision(NamedTuple):
    kept: bool
    reason: str


def export_decisions(
    studies: Sequence[Mapping[str, Any]],
    duplicates: Sequence[Sequence[str]],
    decisions: Mapping[str, Decision],
    *,
    reviewed_only: bool = False,
) -> dict[str, ExportDecision]:
    """A decision overrules the verdict. An undecided study is dropped if a duplicate of it is kept.

    `studies` are as in results.json.
    """
    found, undecided = {}, set()
    moved = rejected_elsewhere(decisions, {study["id"] for study in studies})
    for study in studies:
        decision = decisions.get(study["id"])
        word = decision.decision if decision else ""
        if decision and word and not decision.holds_for(study["fingerprint"]):
            found[study["id"]] = ExportDecision(False, "changed since its review")
        elif word:
            found[study["id"]] = ExportDecision(word == ACCEPT, "rejected" if word == REJECT else "accepted")
        elif not study["study_uid"] and study["fingerprint"] in moved:
            found[study["id"]] = ExportDecision(False, "rejected under another path")
        elif study["verdict"] != Verdict.PASS:
            found[study["id"]] = ExportDecision(False, study["verdict"])
        else:
            found[study["id"]] = ExportDecision(not reviewed_only, "not reviewed" if reviewed_only else "pass")
            undecided.add(study["id"])
    for group in duplicates:
        first, *others = sorted((study for study in group if found[study].kept), key=undecided.__contains__) or [""]
        found |= {study: ExportDecision(False, f"duplicate of {first}") for study in others if study in undecided}
    return found
