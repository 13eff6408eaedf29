"""Export a cohort: choose its studies, give them pseudonyms and splits, and bring the data set's folder up to date."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from qa_node.cohort.patients import with_earlier_pseudonyms
from qa_node.dataset import nnunet, odelia, tables
from qa_node.dataset.apply import Announce, carry_out
from qa_node.dataset.changes import FindStudies, RejectedSides, plan_changes
from qa_node.dataset.cohort import Cohort
from qa_node.dataset.data_sheet import write_data_sheet
from qa_node.dataset.folder import DataSetFolder, DataSetRecord
from qa_node.dataset.hospital_sheets import write_hospital_sheets
from qa_node.dataset.images import omissions
from qa_node.dataset.key_table import KeyTable
from qa_node.dataset.outcomes import StudyOutcome
from qa_node.dataset.plan import Action, Step
from qa_node.dataset.selection import Selection
from qa_node.dataset.splits import Placement
from qa_node.dataset.staging import Writer
from qa_node.errors import UsageError
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.details import OLDEST_AGE_YEARS
from qa_node.reports.tables import write_rows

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
    selection: Selection, key: KeyTable, find: FindStudies, rejected_sides: RejectedSides, announce: Announce
) -> Export:
    """Plans the data set, and checks the plan. Unless the maker's stage is that of a dry run, it then carries it out.

    It also writes the key table and the hospitals' sheets into the results folder.
    """
    cohort, folder, options, stage = selection.cohort, selection.folder, selection.options, selection.maker.stage
    layout = options.layout if options else "manifest"
    patients = with_earlier_pseudonyms(cohort.patients(), key.pseudonyms())
    kept_ids = {name for name, fate in selection.fates.items() if fate.kept}
    placements = cohort.place(kept_ids, key.placements(patients), key.test_percent)
    writers: dict[str, Writer] = {}
    remarks: list[str] = []
    if options and layout == "nnunet":
        lacks = [each.cause for each in selection.fates.values() if each.cause.startswith(nnunet.LACKS)]
        if lacks and not selection.made:
            raise UsageError(f"no study has all the channels; one {lacks[0]}. Choose others with --channels")
        studies = [(each.entry, each.files) for each in selection.made.values()]
        writers, remarks = nnunet.arrange(studies, placements, options)

    outcomes = _outcomes(selection, patients, placements)
    kept = [study for study in outcomes if study.fate.kept]
    kept_rows = [tables.private_row(study) for study in kept]
    excluded_rows = [tables.private_row(study) for study in outcomes if not study.fate.kept]
    writers = {
        tables.CASES: partial(tables.write_cases, kept=kept, labels=cohort.labels),
        tables.DATA_SHEET: partial(write_data_sheet, studies=outcomes, cohort=cohort, options=options),
        tables.EXCLUDED: partial(write_rows, columns=tables.PRIVATE_COLUMNS, rows=excluded_rows),
        tables.MANIFEST: partial(write_rows, columns=tables.PRIVATE_COLUMNS, rows=kept_rows),
        **(odelia.tables(kept, cohort.labels) if layout == "odelia" else writers),
    }

    origins = dict.fromkeys(_WITH_LABELS, cohort.labels.origin)
    staged = {path: stage.add(write).made_from(origins.get(path, "")) for path, write in writers.items()}
    staged |= {path: file for each in selection.made.values() for path, file in each.files.items()}

    def find_readable(ids: Collection[str]) -> Mapping[str, StudyRef]:
        return find(list(filter(selection.may_be_readable, ids)))

    staying, reasons = selection.reused_files(), {name: fate.reason for name, fate in selection.fates.items()}
    plan = plan_changes(folder, layout, staying, staged, selection.maker, find_readable, rejected_sides, reasons)
    announce(plan)

    if any(step.path in nnunet.TABLES and step.action in (Action.REPLACE, Action.SET_ASIDE) for step in plan):
        remarks.append(
            f"The set has changed. Before nnU-Net plans it again, delete the folder {folder.root.resolve().name} in "
            "nnUNet_preprocessed, which holds the earlier cases and split."
        )
    if not cohort.labels.origin and (earlier := folder.record.files.get(tables.CASES)) and earlier.origin:
        remarks.append(f"The tables no longer have the labels of {earlier.origin}. To keep them, give --labels again.")
    if stage.folder:
        key.save(kept)
        results, is_shifted = str(cohort.folder.resolve()), bool(options and options.shift)
        record = DataSetRecord(layout, is_shifted, results, selection.entries(), test_percent=key.test_percent)
        carry_out(plan, folder, staged, record)
        gone = write_hospital_sheets(cohort.folder / HOSPITALS, outcomes, cohort.duplicates)
        remarks += [f"Deleted {path}, since no study is from that site any more." for path in gone]
    return Export(kept_rows, excluded_rows, remarks + _remarks_on_set(kept, cohort), selection.failed, plan)


def _outcomes(
    selection: Selection, patients: Mapping[str, str], placements: Mapping[str, Placement]
) -> list[StudyOutcome]:
    cohort, entries, outcomes = selection.cohort, selection.entries(), []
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
