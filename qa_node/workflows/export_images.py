"""Make sure that the images which `export` delivers are the ones that were checked, and write them."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from qa_node.errors import UsageError
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.details import fingerprint
from qa_node.runtime.failures import attempt
from qa_node.runtime.identifiers import leading_id
from qa_node.runtime.parallel import map_on_processes
from qa_node.settings import Settings
from qa_node.workflows.convert import entry_of
from qa_node.workflows.data_set import RECORD, DataSet, Entry
from qa_node.workflows.loaded_models import assess_built_in
from qa_node.workflows.odelia import BREASTS, Written, write_study

# Why a study that was to be kept is not delivered.
GONE = "unreadable or gone"
CHANGED = "changed since its check"
FAILED = "processing failed"


class Checked(NamedTuple):
    """What was checked of a study that is to be kept.

    `codes` are the findings that it may have, or None for any. `sides` are the breasts to write, or None for all.
    """

    fingerprint: str
    codes: Collection[str] | None
    sides: tuple[str, ...] | None


class _Job(NamedTuple):
    study_ref: StudyRef
    checked: Checked

    @property
    def id(self) -> str:
        return self.study_ref.id


def deliver(
    study_refs: Sequence[StudyRef], kept: Mapping[str, Checked], settings: Settings, data_set: DataSet | None = None
) -> dict[str, str]:
    """Assesses the studies again and, with a `data_set`, writes those that are as they were checked.

    Returns the reason for each of the others, by study id.
    """
    reasons = {}

    def keep(job: _Job, result: Entry | str | None) -> None:
        if not isinstance(result, dict):
            reasons[job.id] = result or FAILED
        elif data_set:
            data_set.install(result)

    staging, shift = (data_set.staging, data_set.shift) if data_set else (None, False)
    work = partial(_deliver, settings=settings, staging=staging, shift=shift)
    map_on_processes("Exporting", partial(attempt, work), [_Job(each, kept[each.id]) for each in study_refs], keep)
    return reasons


def _deliver(job: _Job, settings: Settings, staging: Path | None, *, shift: bool) -> Entry | str:
    """The fingerprint covers only the subtraction. A change in a later phase shows as a new finding."""
    assessed, checked = assess_built_in(job.study_ref, settings), job.checked
    if not assessed.scans:
        return GONE
    has_new_finding = checked.codes is not None and not set(assessed.assessment.codes) <= set(checked.codes)
    if has_new_finding or fingerprint(assessed) != checked.fingerprint:
        return CHANGED
    written = write_study(assessed, staging, shift=shift, sides=checked.sides) if staging else Written([], [])
    return entry_of(assessed, written)


def refuse_other_studies(data_set: DataSet, results_folder: Path, ids: Collection[str]) -> None:
    """`export` deletes what it does not list. So the folder may hold only these studies, and those it put there."""
    allowed_ids: set[str | None] = set(map(leading_id, ids))
    if data_set.exported_from == str(results_folder.resolve()):
        allowed_ids |= data_set.study_ids()
    if others := data_set.folders_of_others(allowed_ids):
        raise UsageError(
            f"{data_set.root} holds {others[0]}, which is not from these results; export into a new folder"
        )
    data_set.exported_from = str(results_folder.resolve())


def refuse_last_copies(data_set: DataSet, gone: Collection[str]) -> None:
    """Files that are not in the record cannot be trusted. But if their source is `gone`, they must be kept."""
    for study in gone:
        if data_set.folders(study) and not data_set.entry(study):
            raise UsageError(
                f"{data_set.root} holds {data_set.folders(study)[0]}, which {RECORD} does not list, and whose source "
                f"has gone; restore {RECORD}, or export into a new folder"
            )


def remove_unwanted(data_set: DataSet, kept: Mapping[str, Checked]) -> None:
    """Deletes the studies and breasts that are no longer to be kept, and files that hold other images than checked."""
    by_leading_id = {leading_id(study): checked for study, checked in kept.items()}
    for study in data_set.study_ids():
        checked, entry = by_leading_id.get(study), data_set.entry(study)
        # Release 0.1.0 recorded no fingerprint.
        if not checked or not entry or entry.get("fingerprint", checked.fingerprint) != checked.fingerprint:
            data_set.remove(study)
        elif checked.sides:
            breasts = [folder for folder in entry["folders"] if folder.startswith(f"{BREASTS}/")]
            data_set.remove(study, but=[folder for folder in breasts if folder.endswith(checked.sides)])
