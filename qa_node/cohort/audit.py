"""Compare the studies of a cohort with each other: duplicates, leaks between splits, sites and trends."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from qa_node.cohort.leaks import Leak, find_leaks
from qa_node.cohort.lookup import StudyTable
from qa_node.cohort.patients import MAX_STUDIES_OF_A_PATIENT, merged_patients, only_patient_of, with_table
from qa_node.cohort.shift import FeatureSpace
from qa_node.cohort.site_summary import summarise_site
from qa_node.cohort.store import SITE_FEATURES, AuditStore, StudyRecord, shuffled
from qa_node.cohort.trends import Point, Trend, by_month, scanner_of, timelines, trends_of
from qa_node.pipeline.details import StudyDetails
from qa_node.results import Assessment, ModelIdentity, Verdict
from qa_node.runtime.identifiers import opaque_id
from qa_node.runtime.user_tables import Row
from qa_node.taxonomy import Note

_STUDIES_NAMED_IN_A_NOTE = 3


class AuditEntry(NamedTuple):
    """One study of an audit.

    `patient` is a pseudonym. `splits` has the `split` and the `fold` of each of its rows in the table of splits.
    """

    assessment: Assessment
    details: StudyDetails
    site: str
    patient: str = ""
    splits: Sequence[Row] = ()

    def to_json(self) -> dict[str, Any]:
        """Returns the study as results.json holds it, but for its date, scanner and coil."""
        more = {"site": self.site, "protocol": self.details.protocol, "fingerprint": self.details.fingerprint}
        return self.assessment.to_json() | more | {"patient": self.patient, "splits": list(self.splits)}

    def private_json(self) -> dict[str, Any]:
        """Returns the study as results.json holds it. Its date must not get into anything that is shared."""
        details = self.details
        more = {"date": details.iso_date, "scanner": details.scanner, "coil": details.coil}
        return self.to_json() | {name: value or None for name, value in more.items()}


@dataclass
class Audit:
    """All that is known about a cohort, ready to be written as results.json and as the report page."""

    model: ModelIdentity
    entries: list[AuditEntry]
    duplicates: list[list[str]]  # each list holds the ids of studies that show the same scan
    leaks: list[Leak]
    sites: list[dict[str, Any]]  # as in results.json
    decisions: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # the reviewers', by study id
    settings: dict[str, Any] = field(default_factory=dict)  # only those that may leave the site
    remarks: list[str] = field(default_factory=list)  # sentences about the run as a whole
    reused: int = 0  # how many studies did not have to be assessed again
    judged_again: int = 0  # how many were judged by other limits, from their stored readings
    earlier_verdicts: Mapping[str, Verdict] = field(default_factory=dict)  # by study id, of the same images
    failed: int = 0  # how many studies met a fault of the machine or of qa-node
    personal_sites: set[str] = field(default_factory=set)  # names that may be those of patients' folders
    trends: list[Trend] = field(default_factory=list)
    scanners: list[dict[str, Any]] = field(default_factory=list)  # as in results.json

    def for_sharing(self) -> "Audit":
        """Returns the audit with a pseudonym in place of each of the `personal_sites`."""
        names = {site: site_pseudonym(site) for site in self.personal_sites}
        entries = [entry._replace(site=names.get(entry.site, entry.site)) for entry in self.entries]
        sites = [summary | {"site": names.get(summary["site"], summary["site"])} for summary in self.sites]
        # The order of the true names would give a hint of them.
        return replace(
            self,
            entries=entries,
            sites=sorted(sites, key=lambda summary: summary["site"].casefold()),
            trends=sorted(
                (trend._replace(site=names.get(trend.site, trend.site)) for trend in self.trends),
                key=lambda trend: trend.site.casefold(),
            ),
            scanners=sorted(
                (each | {"site": names.get(each["site"], each["site"])} for each in self.scanners),
                key=lambda each: each["site"].casefold(),
            ),
        )


def site_pseudonym(site: str) -> str:
    """Returns a name for the site that may be shared, whatever its own name is."""
    return f"site {opaque_id(site)[:8]}"


def records_by_site(records: Sequence[StudyRecord], sites: Mapping[str, str]) -> dict[str, list[StudyRecord]]:
    """Groups records by their site. `sites` gives the site of each study id."""
    by_site: defaultdict[str, list[StudyRecord]] = defaultdict(list)
    for record in records:
        by_site[sites[record.id]].append(record)
    return by_site


def compare(
    records: Sequence[StudyRecord],
    store: AuditStore,
    model: ModelIdentity,
    sites: Mapping[str, str],
    patients: Mapping[str, str],
    duplicates: list[list[str]],
    split: StudyTable | None = None,
) -> Audit:
    """Returns the audit of a cohort. It adds notes to the assessments, and changes no verdict.

    `sites` and `patients` give the site and the pseudonym of each study id. `split` is the user's table of splits.
    """
    split_rows = split.match(records, sites, merged_patients(patients, duplicates)) if split else {}
    placeholders = sum(patients[record.id] == only_patient_of(record.id) for record in records)
    patients = merged_patients(with_table(patients, records, split_rows, sites), duplicates)
    leaks = find_leaks(split_rows, duplicates, patients)
    copies = {study for group in duplicates for study in group[1:]}
    space = _feature_space(records, store, patients, copies)

    by_site = records_by_site(records, sites)
    summaries = [summarise_site(name, by_site[name], space) for name in sorted(by_site, key=str.casefold)]

    notes: defaultdict[str, list[Note]] = defaultdict(list)
    protocol_notes = [pair for summary in summaries for pair in summary.notes]
    for study, note in [*_copy_notes(records, duplicates), *_leak_notes(leaks), *protocol_notes]:
        notes[study].append(note)

    entries = []
    for record in records:
        assessment = replace(record.assessment, notes=(*record.assessment.notes, *notes[record.id]))
        splits = [{"split": row["split"], "fold": row["fold"]} for row in split_rows.get(record.id, ())]
        entries.append(AuditEntry(assessment, record.details, sites[record.id], patients[record.id], splits))
    audit = Audit(model, entries, duplicates, leaks, [summary.json for summary in summaries])
    models = {record.details.scanner: record.details.scanner_model for record in records}
    points = ((scanner_of(each, sites[each.id]), Point.of(each)) for each in records if each.id not in copies)
    for scanner, timeline in timelines(points).items():
        audit.trends += trends_of(scanner, timeline)
        about = {"model": models[scanner.scanner], "studies": len(timeline), "months": by_month(timeline)}
        audit.scanners.append(scanner._asdict() | about)
    if split and len(split_rows) < len(records):
        audit.remarks.append(f"Studies that are not in the table of splits: {len(records) - len(split_rows)}.")
    if placeholders:
        audit.remarks.append(
            f"Studies whose patient ID has over {MAX_STUDIES_OF_A_PATIENT} studies, and counts as a placeholder: "
            f"{placeholders}. Each is taken for a patient of its own."
        )
    return audit


def _feature_space(
    records: Sequence[StudyRecord], store: AuditStore, patients: Mapping[str, str], copies: set[str]
) -> FeatureSpace:
    """The normal studies are those that pass, with each set of duplicates counted once."""
    with_images = [record for record in shuffled(records) if record.details.has_picture]
    normal = [each.id for each in with_images if each.assessment.verdict is Verdict.PASS and each.id not in copies]
    return FeatureSpace({each.id: store.array(each.id, SITE_FEATURES) for each in with_images}, normal, patients)


def _copy_notes(records: Sequence[StudyRecord], duplicates: list[list[str]]) -> Iterator[tuple[str, Note]]:
    for record in records:
        if record.details.stored_twice:
            yield record.id, Note("stored_twice", "Its images are stored more than once, under one UID each.")
    for group in duplicates:
        for study in group:
            yield study, Note("duplicate", f"It shows the same scan as {_name_others(study, group)}.")


def _leak_notes(leaks: list[Leak]) -> Iterator[tuple[str, Note]]:
    for leak in leaks:
        subject = "The same scan" if leak.cause == "duplicate" else "This patient"
        for study in leak.studies:
            message = f"{subject} is in more than one split: {', '.join(leak.splits)}."
            if len(leak.studies) > 1:
                message += f" See {_name_others(study, leak.studies)}."
            yield study, Note("leak", message)


def _name_others(study: str, group: list[str]) -> str:
    """Names the first few other studies of a group, and counts the rest."""
    named = [each for each in group[: _STUDIES_NAMED_IN_A_NOTE + 1] if each != study][:_STUDIES_NAMED_IN_A_NOTE]
    rest = len(group) - 1 - len(named)
    return ", ".join(named) + (f" and {rest} more" if rest else "")
