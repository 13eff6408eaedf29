"""The step of `check --learn`: score the passing studies against each other, and show the result in their files."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from qa_node.cohort.learning import DETECTOR, learn
from qa_node.cohort.store import StudyRecord
from qa_node.pipeline.model import DetectorResult
from qa_node.pipeline.result import CheckResult
from qa_node.pipeline.scoring import with_detector_results
from qa_node.quality.score import THRESHOLD
from qa_node.results import ModelIdentity, Verdict
from qa_node.runtime.failures import attempt
from qa_node.workflows.check_run import CheckRun
from qa_node.workflows.check_study import LateResults, show_late_results

MIN_PATIENTS = 20


@dataclass(frozen=True)
class Learning:
    """The outcome of the step. `identity` names the model, with the cohort detector if that was used.

    `detector_results` has one result for each breast, by study id. `thresholds` and `remarks` go into the report.
    """

    identity: ModelIdentity
    detector_results: Mapping[str, list[DetectorResult]] = field(default_factory=dict)
    thresholds: Mapping[str, float] = field(default_factory=dict)
    remarks: Sequence[str] = ()

    def applied_to(self, record: StudyRecord) -> StudyRecord:
        """Returns the record with the cohort detector's scores and findings."""
        if record.id not in self.detector_results:
            return record
        return record._replace(assessment=with_detector_results(record.assessment, self.detector_results[record.id]))


def learn_cohort(
    run: CheckRun, records: Sequence[StudyRecord], patients: Mapping[str, str], sites: Mapping[str, str], *, asked: bool
) -> Learning:
    """Learns the cohort's normal if the user has `asked` for it and enough patients pass. If not, it may say why."""
    identity = run.model.identity
    passing = [record for record in records if record.assessment.verdict is Verdict.PASS]
    count = len({patients[record.id] for record in passing})
    if count < MIN_PATIENTS:
        too_few = f"Nothing was learned: that needs {MIN_PATIENTS} patients who pass, not {count}."
        return Learning(identity, remarks=[too_few] if asked else [])
    if not asked:
        hint = "There are enough studies for --learn, which also finds faults that no check knows."
        return Learning(identity, remarks=[hint])

    rate = run.settings.false_discovery_rate
    learned = learn(passing, run.store, patients, sites, rate, run.settings.device)
    digest = hashlib.sha256((identity.digest + learned.digest).encode()).hexdigest()
    return Learning(
        ModelIdentity(f"{identity.name}+{DETECTOR}", digest, identity.device),
        learned.detector_results,
        {"false_discovery_rate": rate, "cohort_p_value_limit": float(f"{learned.limit:.3g}")},
    )


def update_learned_files(run: CheckRun, records: Sequence[StudyRecord], learning: Learning) -> set[str]:
    """Writes the report and picture again for each study that the cohort detector flags, or no longer flags.

    Returns the ids of the studies for which that failed. They lose both files, so the next run assesses them again.
    """
    due, stamps, failed = [], {}, set()
    for record in records:
        results = learning.detector_results.get(record.id, [])
        strengths = [result.strength for result in results]
        flagged = max(strengths, default=0) >= THRESHOLD
        stamps[record.id] = str([learning.identity.digest, *strengths]) if flagged else ""
        if record.learned_stamp != stamps[record.id]:
            shown = (results, learning.identity) if flagged else ([], run.model.identity)
            due.append(LateResults(run.study_refs[record.id], record.assessment, *shown))

    def keep(late: LateResults, result: CheckResult | None) -> None:
        run.write_files(late.id, result)
        run.store.keep_learned_stamp(late.id, stamps[late.id])
        if result is None:
            failed.add(late.id)
        elif result.overlays:
            run.store.keep_overlays(late.id, result.overlays)

    work = partial(show_late_results, settings=run.settings)
    run.parallel_map("Marking", partial(attempt, work), due, keep)
    return failed
