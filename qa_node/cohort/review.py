"""From verdicts and the curator's decisions to the list of studies to keep."""

from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from qa_node.cohort.decisions import ACCEPT, FILE, Decision, read_decisions, rejected_elsewhere
from qa_node.cohort.store import AuditStore
from qa_node.results import Verdict


def take_decisions(store: AuditStore, out: Path, given: Path | None) -> dict[str, Decision]:
    """Stores the decisions in `out`/decisions.csv and in the table `given`. Returns all stored ones, by study id."""
    tables = [out / FILE] if (out / FILE).exists() else []
    if given:
        tables.append(given)
    for table in tables:
        store.keep_decisions(read_decisions(table, store.decisions()).values())
    return store.decisions()


def remarks_on(decisions: Mapping[str, Decision], fingerprints: Mapping[str, str]) -> list[str]:
    """Sentences that count the decisions which cannot be applied. `fingerprints` has each study's, by its id."""
    made = [each for each in decisions.values() if each.decision]
    absent = sum(each.id not in fingerprints for each in made)
    lapsed = sum(each.id in fingerprints and not each.holds_for(fingerprints[each.id]) for each in made)
    remarks = []
    if absent:
        remarks.append(f"Decisions that name no study of this cohort: {absent}.")
    if lapsed:
        remarks.append(f"Studies whose images changed after their decision, and which need a new one: {lapsed}.")
    return remarks


class ExportDecision(NamedTuple):
    """Whether `export` keeps a study, and why."""

    kept: bool
    reason: str


def export_decisions(
    studies: Sequence[Mapping[str, Any]],
    duplicates: Sequence[Sequence[str]],
    decisions: Mapping[str, Decision],
    *,
    reviewed_only: bool = False,
) -> dict[str, ExportDecision]:
    """What `export` does with each study, by its id. `studies` and `duplicates` are as in results.json.

    A curator's decision overrules the verdict. An undecided study is left out if a duplicate of it is kept.
    """
    moved = rejected_elsewhere(decisions, {study["id"] for study in studies})
    found = {study["id"]: _decide(study, decisions.get(study["id"]), moved, reviewed_only) for study in studies}
    for group in duplicates:
        accepted = [study for study in group if found[study].reason == "accepted"]
        undecided = [study for study in group if found[study].reason == "pass"]
        kept = accepted + undecided
        for study in undecided:
            if study != kept[0]:
                found[study] = ExportDecision(False, f"duplicate of {kept[0]}")
    return found


def _decide(
    study: Mapping[str, Any], decision: Decision | None, moved: Container[str], reviewed_only: bool
) -> ExportDecision:
    """For one study by itself. `moved` holds the fingerprints of studies that were rejected under another id."""
    if decision and decision.decision:
        if not decision.holds_for(study["fingerprint"]):
            return ExportDecision(False, "changed since its review")
        return ExportDecision(True, "accepted") if decision.decision == ACCEPT else ExportDecision(False, "rejected")
    if not study["study_uid"] and study["fingerprint"] in moved:
        return ExportDecision(False, "rejected under another path")
    if study["verdict"] != Verdict.PASS:
        return ExportDecision(False, study["verdict"])
    return ExportDecision(False, "not reviewed") if reviewed_only else ExportDecision(True, "pass")
