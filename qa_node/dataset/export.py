"""Export a cohort: choose its studies, give them pseudonyms and splits, and bring the data set's folder up to date."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from qa_node.cohort.patients import with_earlier_pseudonyms
from qa_node.dataset import nnunet, odelia, tables
from qa_node.dataset.apply import Announce, carry_out, check_plan
from qa_node.dataset.cohort import Cohort
from qa_node.dataset.data_sheet import SetFacts, write_data_sheet
from qa_node.dataset.evidence import FindStudies, StandingOf, gather_evidence
from qa_node.dataset.folder import DataSetFolder, DataSetRecord
from qa_node.dataset.hospital_sheets import write_hospital_sheets
from qa_node.dataset.images import ImageOptions, omissions
from qa_node.dataset.key_table import KeyTable
from qa_node.dataset.making import Maker
from qa_node.dataset.outcomes import StudyOutcome
from qa_node.dataset.plan import Action, FileRecord, Step, make_plan
from qa_node.dataset.selection import Selection
from qa_node.dataset.splits import Placement
from qa_node.dataset.staging import Writer
from qa_node.errors import UsageError
from qa_node.pipeline.details import OLDEST_AGE_YEARS

HOSPITALS = "hospitals"  # in the results folder
_WITH_LABELS = (tables.CASES, *odelia.ANNOTATIONS)


@dataclass(frozen=True)
class Export:
    """The rows of manifest.csv and of excluded.csv, remarks for the user, and the `plan` of the changes to the folder.

    `failed` counts the studies that met a fault of the machine or of qa-node.
    """

    kept: list[dict[str, Any]] = field(default_factory=list)
    excluded: list[dict[str, Any]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    failed: int = 0
    plan: list[Step] = field(default_factory=list)


class Sources(NamedTuple):
    """How an export reaches the studies' images, and the decisions about images that it wrote earlier."""

    maker: Maker
    find: FindStudies
    standing_of: StandingOf


def refuse_other_studies(folder: DataSetFolder, cohort: Cohort) -> None:
    """Raises UsageError if the folder holds images that an export of this cohort would no longer list."""
    if folder.record.exported_from != str(cohort.folder.resolve()):
        for name, entry in folder.record.entries.items():
            if name not in cohort.studies and entry["folders"]:
                raise UsageError(
                    f"{folder.root} holds {entry['folders'][0]}, which is not from these results; "
                    "export into a new folder"
                )


def export_cohort(
    cohort: Cohort,
    selection: Selection,
    key: KeyTable,
    folder: DataSetFolder,
    sources: Sources,
    options: ImageOptions | None,
    announce: Announce,
) -> Export:
    """Plans the data set, and checks the plan. Unless the maker's stage is that of a dry run, it then carries it out.

    It also writes the key table and the hospitals' sheets into the results folder.
    """
    layout, stage = options.layout if options else "manifest", sources.maker.stage
    patients = with_earlier_pseudonyms(cohort.patients(), key.pseudonyms())
    kept_ids = {name for name, fate in selection.fates.items() if fate.kept}
    placements = cohort.place(kept_ids, key.placements(patients), key.test_percent)
    writers: dict[str, Writer] = {}
    remarks: list[str] = []
    if options and layout == "nnunet":
        if not selection.made and (
            lacks := [each.cause for each in selection.fates.values() if each.cause.startswith(nnunet.LACKS)]
        ):
            raise UsageError(f"no study has all the channels; one {lacks[0]}. Choose others with --channels")
        arrangement = nnunet.arrange(
            [(each.entry, each.files) for each in selection.made.values()], placements, options
        )
        writers, remarks = nnunet.tables(arrangement), arrangement.remarks

    outcomes = _outcomes(cohort, selection, patients, placements)
    kept = [study for study in outcomes if study.fate.kept]
    kept_rows = [tables.private_row(study) for study in kept]
    excluded_rows = [tables.private_row(study) for study in outcomes if not study.fate.kept]
    facts = SetFacts(
        layout=layout,
        is_shifted=bool(options and options.shift),
        model=cohort.results["model"],
        profile=cohort.profile_name,
        duplicates=cohort.duplicates,
        labels=cohort.labels.names,
        split_is_new=not cohort.split_rows,
    )
    writers = {
        tables.CASES: partial(tables.write_cases, kept=kept, labels=cohort.labels),
        tables.DATA_SHEET: partial(write_data_sheet, studies=outcomes, facts=facts),
        tables.EXCLUDED: partial(tables.write_private_table, rows=excluded_rows),
        tables.MANIFEST: partial(tables.write_private_table, rows=kept_rows),
        **(odelia.tables(kept, cohort.labels) if layout == "odelia" else writers),
    }

    staged = {path: stage.add(write) for path, write in writers.items()}
    wanted = selection.reused_files() | {
        path: FileRecord(file.digest, cohort.labels.origin if path in _WITH_LABELS else "")
        for path, file in staged.items()
    }
    for each in selection.made.values():
        staged |= each.files
        wanted |= each.records()
    readable = sources._replace(find=lambda ids: sources.find(list(filter(selection.may_be_readable, ids))))
    evidence = gather_evidence(folder, wanted, selection.made.values(), *readable)
    reasons = {name: fate.reason for name, fate in selection.fates.items()}
    plan = check_plan(make_plan(folder.record.files, wanted, evidence, reasons), folder, layout, staged)
    announce(plan)

    if any(step.path in nnunet.TABLES and step.action in (Action.REPLACE, Action.SET_ASIDE) for step in plan):
        remarks.append(
            f"The set has changed. Before nnU-Net plans it again, delete the folder {folder.root.resolve().name} in "
            "nnUNet_preprocessed, which holds the earlier cases and split."
        )
    if not cohort.labels.origin and (earlier := folder.files_of("").get(tables.CASES)) and earlier.origin:
        remarks.append(f"The tables no longer have the labels of {earlier.origin}. To keep them, give --labels again.")
    if stage.folder:
        key.save(kept)
        results = str(cohort.folder.resolve())
        record = DataSetRecord(layout, facts.is_shifted, results, selection.entries(), test_percent=key.test_percent)
        carry_out(plan, folder, staged, record)
        gone = write_hospital_sheets(cohort.folder / HOSPITALS, outcomes, cohort.duplicates)
        remarks += [f"Deleted {path}, since no study is from that site any more." for path in gone]
    return Export(kept_rows, excluded_rows, remarks + _remarks_on_set(kept, cohort), selection.failed, plan)


def _outcomes(
    cohort: Cohort, selection: Selection, patients: Mapping[str, str], placements: Mapping[str, Placement]
) -> list[StudyOutcome]:
    entries, outcomes = selection.entries(), []
    for name, study in cohort.studies.items():
        details, entry = cohort.records[name].details, entries.get(name, {})
        age_years = details.age_years or cohort.labels.age_years(name)
        outcome = StudyOutcome(
            checked=study,
            # The check's assessment knows of the cohort and of any fitted model, so only a repair replaces it.
            delivered={**study, **entry} if entry.get("repairs") else {**entry, **study},
            not_repaired=selection.not_repaired.get(name, ""),
            details=details,
            fate=selection.fates[name],
            standing=cohort.review.of(name),
            numbers=cohort.numbers[name],
            patient=patients[name],
            placement=placements.get(name, Placement()),
            shared_site=cohort.shared_sites[name],
            age_years=age_years and min(age_years, OLDEST_AGE_YEARS),
        )
        outcomes.append(outcome)
    return outcomes


def _remarks_on_set(kept: Sequence[StudyOutcome], cohort: Cohort) -> list[str]:
    labels = cohort.labels
    omitted = Counter(each for study in kept for each in omissions(study.delivered))
    counts = {
        "Kept studies that have no split, since your table lists neither them nor their patient": sum(
            not study.placement.split for study in kept
        ),
        "Kept studies that the table of labels does not list": sum(
            study.id not in labels.rows for study in kept if labels.rows
        ),
        **{f"Studies whose {name} was not written, since {cause}": count for (name, cause), count in omitted.items()},
    }
    remarks = [f"{what}: {count}." for what, count in counts.items() if count]
    if labels.withheld:
        remarks.append(
            f"Columns that were not exported: {', '.join(labels.withheld)}. "
            "Name those that may leave the site with --label-columns."
        )
    return remarks
