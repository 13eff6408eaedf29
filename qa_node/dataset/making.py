"""Read a study, make sure that it is the one that was checked, repair it, and stage its images."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple

from qa_node import __version__
from qa_node.dataset import nnunet, odelia
from qa_node.dataset.fates import Standing, Study, is_learned, may_turn, own_fate
from qa_node.dataset.images import ImageOptions, Written, WrittenStudy
from qa_node.dataset.staging import Stage, StagedFile
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.descriptors import Descriptors, compute_descriptors
from qa_node.pipeline.details import describe, fingerprint
from qa_node.pipeline.model import Model
from qa_node.pipeline.repair import RepairedStudy, repair_study
from qa_node.pipeline.repairable import Repair
from qa_node.pipeline.study import StudyCheck
from qa_node.results import Assessment
from qa_node.runtime.failures import attempt
from qa_node.runtime.identifiers import short_hash
from qa_node.runtime.parallel import map_on_processes
from qa_node.settings import Settings
from qa_node.taxonomy import Code, Side

# Why a study's images cannot be had.
GONE = "unreadable or gone"
CHANGED = "changed since its check"
FAILED = "processing failed"


class MakingJob(NamedTuple):
    """A study to make. Without `options`, it is only compared with its check.

    Attributes:
        stamp: That of its files before they were read.
        checked: The study as results.json has it; None if any images will do.
        sides: The breasts to write, or None for all.
        is_rescue: Whether its repair decides if it is kept. It is written only if so, with the breasts that are kept.
        may_have_new_findings: Whether a reviewer has accepted these very images, whatever today's checks find in them.
    """

    study_ref: StudyRef
    stamp: str
    options: ImageOptions | None
    checked: Study | None = None
    standing: Standing = Standing()
    sides: tuple[Side, ...] | None = None
    is_rescue: bool = False
    may_have_new_findings: bool = False

    @property
    def id(self) -> str:
        """The study's id."""
        return self.study_ref.id

    @property
    def may_turn(self) -> bool:
        """Whether a repair may change its orientation."""
        return not self.checked or may_turn(self.checked, self.standing)


class Made(NamedTuple):
    """A study's entry for conversion.json, and its new `files` by path.

    A rescued study also has the `descriptors` of its repaired images.
    """

    entry: WrittenStudy
    files: dict[str, StagedFile]
    descriptors: Descriptors | None = None


@dataclass(frozen=True)
class Maker:
    """Makes studies in worker processes.

    Attributes:
        assess: Reads a study, and assesses it with the built-in checks.
        model_for: Returns the model that judges repairs.
        model_digest: That of the check which the images must pass.
    """

    settings: Settings
    stage: Stage
    assess: Callable[[StudyRef, Settings], StudyCheck]
    model_for: Callable[[Settings], Model]
    model_digest: str

    def recipe(self, job: MakingJob) -> str:
        """Returns a hash of all that decides a study's files. If an earlier run had the same, they are up to date."""
        checked = job.checked and (job.checked["fingerprint"], job.checked["findings"])
        own = job.stamp, job.options, checked, job.sides, job.is_rescue, job.may_turn, job.may_have_new_findings
        return short_hash(repr((__version__, self.model_digest, self.settings.rules, own)))

    def run(self, label: str, jobs: Sequence[MakingJob]) -> dict[str, Made | str]:
        """Returns what was made of each study, or else the reason why nothing was, by study id."""
        results: dict[str, Made | str] = {}

        def keep(job: MakingJob, result: Made | str | None) -> None:
            results[job.id] = result or FAILED

        map_on_processes(label, partial(attempt, self._make), jobs, keep)
        return results

    def _make(self, job: MakingJob) -> Made | str:
        assessed = self.assess(job.study_ref, self.settings)
        if _differs_from_its_check(assessed, job):
            return GONE if Code.UNREADABLE in assessed.assessment.codes else CHANGED
        study = self._repaired(assessed, job)
        entry = entry_of(study.assessment, fingerprint(assessed))
        entry |= {"repairs": list(study.repairs), "not_repaired": study.not_repaired, "recipe": self.recipe(job)}
        sides = job.sides
        if job.is_rescue:
            fate = own_fate(entry, job.standing, entry)
            if not (study.repairs and fate.kept):
                return Made(entry, {})
            sides = fate.sides
        if not job.options:
            return Made(entry, {})
        if job.checked and not study.scans:
            return f"has no images to write: {', '.join(study.assessment.codes)}"
        try:
            layout = nnunet if job.options.layout == "nnunet" else odelia
            written, files = layout.write_study(study, self.stage, job.options, sides)
        except nnunet.MissingChannel as error:
            return str(error)
        entry |= asdict(written) | {"omitted": list(written.why_omitted)}
        files = {path: file.made_from(job.stamp, job.id, entry["fingerprint"]) for path, file in files.items()}
        if not job.is_rescue:
            return Made(entry, files)
        entry["protocol"] = describe(study).protocol
        return Made(entry, files, compute_descriptors(study.scans[0]))

    def _repaired(self, assessed: StudyCheck, job: MakingJob) -> RepairedStudy:
        """A study stays as it is unless it passes after its repairs. For a rescue, one sound breast is enough."""
        unchanged = RepairedStudy(**vars(assessed))
        if not (job.options and job.options.repair):
            return unchanged
        study = repair_study(assessed, self.model_for(self.settings), self.settings)
        if any(each["kind"] == Repair.ORIENTATION for each in study.repairs) and not job.may_turn:
            why = "A turn may exchange the breasts, and a decision or a finding names them as they were."
            return replace(unchanged, not_repaired=why)
        checked = Assessment.from_json(dict(job.checked)) if job.checked else assessed.assessment
        learned = (each for each in checked.findings if is_learned(asdict(each)))
        findings = tuple(dict.fromkeys((*study.assessment.findings, *learned)))
        study = replace(study, assessment=replace(study.assessment, findings=findings))
        if study.repairs and findings and not (job.is_rescue and own_fate(study.assessment.to_json(), Standing()).kept):
            still = ", ".join(study.assessment.codes)
            return replace(unchanged, not_repaired=f"After the repair it is still flagged: {still}.")
        return study


def entry_of(assessment: Assessment, source_fingerprint: str) -> WrittenStudy:
    """Returns the entry of conversion.json for a study that has no files and no repairs."""
    more: WrittenStudy = {"fingerprint": source_fingerprint, "repairs": [], "not_repaired": None, "omitted": []}
    return assessment.to_json() | more | asdict(Written())


def _differs_from_its_check(assessed: StudyCheck, job: MakingJob) -> bool:
    """The fingerprint covers only the subtraction. A change in a later phase shows as a new finding."""
    if not job.checked:
        return False
    known = {(each["code"], each["side"]) for each in job.checked["findings"]}
    has_new_finding = any(
        known.isdisjoint([(each.code, each.side), (each.code, None)]) for each in assessed.assessment.findings
    )
    return fingerprint(assessed) != job.checked["fingerprint"] or (has_new_finding and not job.may_have_new_findings)
