"""Compare a cohort's studies with each other."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from qa_node.cohort import protocol, shift
from qa_node.cohort.decisions import Decision
from qa_node.cohort.duplicates import Leak, find_leaks
from qa_node.cohort.lookup import Table
from qa_node.cohort.store import AuditStore, Record, shuffled
from qa_node.pipeline.details import StudyDetails
from qa_node.results import Assessment, ModelIdentity, Verdict
from qa_node.taxonomy import Note

_MAX_STUDIES_OF_A_PATIENT = 30  # beyond this, the ID is an anonymiser's placeholder
_DRIFT = shift.Separation(auroc=0.75, z=3.5)


class Entry(NamedTuple):
    """One study of an audit. `place` is where it lies on the map."""

    assessment: Assessment
    details: StudyDetails
    site: str
    place: list[float] | None

    def to_json(self) -> dict[str, Any]:
        more = {"site": self.site, "protocol": self.details.protocol, "fingerprint": self.details.fingerprint}
        return self.assessment.to_json() | more


@dataclass
class Audit:
    """`settings` may leave the site. `remarks` are about the run as a whole."""

    model: ModelIdentity
    entries: list[Entry]
    duplicates: list[list[str]]
    leaks: list[Leak]
    sites: list[dict[str, Any]]
    decisions: dict[str, Decision] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    reused: int = 0  # studies that were not assessed again


def patients_of(records: Sequence[Record], sites: Mapping[str, str] | None) -> dict[str, str]:
    """A key for each study's patient. With `sites`, equal IDs at two sites are two patients."""
    keys = {
        each.assessment.id: f"{each.details.patient} {sites[each.assessment.id] if sites else ''}" for each in records
    }
    counts = Counter(keys.values())
    return {study: key if counts[key] <= _MAX_STUDIES_OF_A_PATIENT else study for study, key in keys.items()}


def compare(
    records: Sequence[Record],
    store: AuditStore,
    model: ModelIdentity,
    sites: Mapping[str, str],
    patients: Mapping[str, str],
    duplicates: list[list[str]],
    split: Table | None = None,
) -> Audit:
    """Adds notes to the assessments, and changes no verdict."""
    by_id = {record.assessment.id: record for record in records}
    pictured = [record.assessment.id for record in shuffled(records) if record.details.has_picture]
    rows = split.match(records) if split else {}
    leaks = find_leaks(rows, duplicates, patients)
    notes: defaultdict[str, list[Note]] = defaultdict(list)
    for study, note in _notes(records, duplicates, leaks):
        notes[study].append(note)
    copies = {study for group in duplicates for study in group[1:]}
    normal = [study for study in pictured if by_id[study].assessment.verdict is Verdict.PASS and study not in copies]
    looks = shift.Looks({study: store.array(study, "looks") for study in pictured}, normal, patients)
    members: defaultdict[str, dict[str, Record]] = defaultdict(dict)
    for record in sorted(records, key=lambda record: record.details.date):
        members[sites[record.assessment.id]][record.assessment.id] = record
    summaries = [_site(name, members[name], looks, notes) for name in sorted(members, key=str.casefold)]
    places = looks.places()
    entries = [
        Entry(replace(each, notes=(*each.notes, *notes[each.id])), details, sites[each.id], places.get(each.id))
        for each, details, *_ in records
    ]
    audit = Audit(model, entries, duplicates, leaks, summaries)
    if split and len(rows) < len(records):
        audit.remarks.append(f"Studies that are not in the table of splits: {len(records) - len(rows)}.")
    return audit


def _notes(records: Sequence[Record], duplicates: list[list[str]], leaks: list[Leak]) -> Iterator[tuple[str, Note]]:
    def others(study: str, group: list[str]) -> str:
        named = [each for each in group[:4] if each != study][:3]
        return ", ".join(named) + (f" and {len(group) - 4} more" if len(group) > 4 else "")

    for record in records:
        if record.details.stored_twice:
            yield (
                record.assessment.id,
                Note("stored_twice", "Its images are stored more than once, under one UID each."),
            )
    for group in duplicates:
        yield from ((study, Note("duplicate", f"It shows the same scan as {others(study, group)}.")) for study in group)
    for leak in leaks:
        shared = "The same scan" if leak.cause == "duplicate" else "This patient"
        for study in leak.studies:
            also = f" See {others(study, leak.studies)}." if len(leak.studies) > 1 else ""
            yield study, Note("leak", f"{shared} is in more than one split: {', '.join(leak.splits)}.{also}")


def _site(name: str, own: Mapping[str, Record], looks: shift.Looks, notes: Mapping[str, list[Note]]) -> dict[str, Any]:
    """Its entry in results.json. `own` is oldest first; the studies that deviate get a note."""
    period = shift.periods({study: record.details.date for study, record in own.items()})
    usual, deviations = {}, []
    for common, others in protocol.settings_of({study: record.details.protocol for study, record in own.items()}):
        parameter, usual[common.parameter] = protocol.PARAMETERS[common.parameter], common.value
        for other in others:
            when = sorted(period[study] for study in other.studies if study in period) or [""]
            deviations.append(
                {"parameter": other.parameter, "value": other.value, "usual": common.value}
                | {"studies": len(other.studies), "first": when[0] or None, "last": when[-1] or None}
            )
            for study in other.studies:
                values = (parameter.text(each) for each in (own[study].details.protocol[other.parameter], common.value))
                message = "{}: {}, where this site's usual is {}.".format(parameter.label, *values)
                notes[study].append(Note("protocol_deviation", message))
    normal = [study for study in looks.normal if study in own]
    external = looks.separation([study for study in looks.normal if study not in own], normal)
    verdicts = Counter(record.assessment.verdict for record in own.values())
    return {
        "site": name,
        "studies": len(own),
        **{verdict.value: verdicts[verdict] for verdict in Verdict},
        "external_auroc": external and external.auroc,
        "protocol": usual,
        "deviations": deviations,
        "periods": _timeline(own, period, normal, looks),
    }


def _timeline(
    own: Mapping[str, Record], period: Mapping[str, str], normal: Sequence[str], looks: shift.Looks
) -> list[dict[str, Any]]:
    """Each period is compared with the first ones, which hold at least a quarter of the site's normal studies."""
    timeline, baseline = [], list[str]()
    enough = max(shift.MIN_STUDIES, sum(study in period for study in normal) / 4)
    for name in sorted(set(period.values())):
        fresh, found = [study for study in normal if period.get(study) == name], None
        if len(baseline) < enough:
            baseline += fresh
        else:
            found = looks.separation(baseline, fresh)
        verdicts = [own[study].assessment.verdict for study, each in period.items() if each == name]
        timeline.append(
            {"period": name, "studies": len(verdicts), "pass": verdicts.count(Verdict.PASS)}
            | {
                "auroc": found and found.auroc,
                "drift": bool(found and found.auroc >= _DRIFT.auroc and found.z >= _DRIFT.z),
            }
        )
    return timeline
