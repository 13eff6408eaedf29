"""Make sure that the images which `export` delivers are the ones that were checked, and write them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.descriptors import Descriptors, compute_descriptors
from qa_node.pipeline.details import describe, fingerprint
from qa_node.pipeline.repair import RepairedStudy, repair_study
from qa_node.pipeline.repairable import Repair
from qa_node.pipeline.study import AssessedStudy
from qa_node.review.fates import sound_sides
from qa_node.runtime.failures import attempt
from qa_node.runtime.parallel import map_on_processes
from qa_node.settings import Settings
from qa_node.taxonomy import Finding
from qa_node.workflows import nnunet, odelia
from qa_node.workflows.convert import entry_of
from qa_node.workflows.data_set import Entry
from qa_node.workflows.loaded_models import assess_built_in, model_for
from qa_node.workflows.study_images import ImageOptions, Written

# Why a study that was to be kept is not delivered.
GONE = "unreadable or gone"
CHANGED = "changed since its check"
FAILED = "processing failed"


class Job(NamedTuple):
    """A study to deliver, and what was checked of it.

    Attributes:
        codes: The findings that it may have, or None for any.
        sides: The breasts to write, or None for all.
        is_rescue: Whether it did not pass, and is to be repaired. Then the breasts that are sound are written.
        unexplained: The findings of a learned model. No repair removes those.
        is_reviewed: Whether a reviewer has decided about it, or about one of its breasts.
    """

    study_ref: StudyRef
    fingerprint: str
    codes: Collection[str] | None
    sides: tuple[str, ...] | None
    is_rescue: bool
    unexplained: tuple[Finding, ...]
    is_reviewed: bool

    @property
    def id(self) -> str:
        """The study's id."""
        return self.study_ref.id


class Delivered(NamedTuple):
    """A study's entry for conversion.json. A rescued study also has the `descriptors` of its repaired images."""

    entry: Entry
    descriptors: Descriptors | None = None


def deliver(
    label: str,
    jobs: Sequence[Job],
    settings: Settings,
    options: ImageOptions | None,
    staging: Path | None,
    keep: Callable[[Delivered], None],
) -> dict[str, str]:
    """Assesses the studies again, and calls `keep` for each that is as it was checked.

    With `options`, their images are then in `staging`. Returns the reason for each of the others, by study id.
    """
    reasons = {}

    def sort_out(job: Job, result: Delivered | str | None) -> None:
        if isinstance(result, Delivered):
            keep(result)
        else:
            reasons[job.id] = result or FAILED

    work = partial(_deliver, settings=settings, options=options, staging=staging)
    map_on_processes(label, partial(attempt, work), jobs, sort_out)
    return reasons


def _deliver(job: Job, settings: Settings, options: ImageOptions | None, staging: Path | None) -> Delivered | str:
    """The fingerprint covers only the subtraction. A change in a later phase shows as a new finding."""
    assessed = assess_built_in(job.study_ref, settings)
    has_new_finding = job.codes is not None and not set(assessed.assessment.codes) <= set(job.codes)
    has_changed = has_new_finding or fingerprint(assessed) != job.fingerprint
    if not assessed.scans and (has_changed or not job.is_rescue):
        return GONE
    if has_changed:
        return CHANGED
    study = _repaired(assessed, job, settings) if options and options.repair else RepairedStudy(**vars(assessed))
    sides = job.sides
    if job.is_rescue:
        sound = sound_sides(study.assessment.to_json()) if study.repairs else []
        sides = None if sound and not study.assessment.findings else tuple(filter(None, sound))
    if not (options and staging) or sides == ():
        return Delivered(entry_of(study, job.fingerprint, Written()))
    try:
        write_study = nnunet.write_study if options.layout == "nnunet" else odelia.write_study
        entry = entry_of(study, job.fingerprint, write_study(study, staging, options, sides))
    except nnunet.MissingChannel as error:
        return str(error)
    if not job.is_rescue:
        return Delivered(entry)
    return Delivered(entry | {"protocol": describe(study).protocol}, compute_descriptors(study.scans[0]))


def _repaired(assessed: AssessedStudy, job: Job, settings: Settings) -> RepairedStudy:
    """A study that passes gets its minor faults repaired, unless that gives it a finding."""
    unchanged = RepairedStudy(**vars(assessed))
    if not job.is_rescue and (assessed.assessment.findings or job.unexplained):
        return unchanged  # a reviewer has decided about it, or no repair has helped it
    study = repair_study(assessed, model_for(settings), settings)
    if not job.is_rescue and study.assessment.findings:
        return unchanged
    # A turn may exchange left and right. A decision or a learned finding would then apply to the other breast.
    is_turned = any(each["kind"] == Repair.ORIENTATION for each in study.repairs)
    if is_turned and (job.is_reviewed or job.unexplained):
        return unchanged
    findings = dict.fromkeys((*study.assessment.findings, *job.unexplained))
    return replace(study, assessment=replace(study.assessment, findings=tuple(findings)))
