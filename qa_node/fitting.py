"""Learn and calibrate a model from a user's scans, which need not be clean."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qa_node.assess import Examination, lost
from qa_node.cohort.decisions import ACCEPT, REJECT, Decision, rejected_elsewhere
from qa_node.cohort.details import fingerprint
from qa_node.detectors import screening
from qa_node.detectors.base import LazyCrops
from qa_node.detectors.calibration import Split, split_patients
from qa_node.detectors.ensemble import Ensemble
from qa_node.detectors.patchcore import PatchCore
from qa_node.errors import UsageError
from qa_node.imaging.leads import Lead
from qa_node.results import Assessment, Verdict
from qa_node.scoring import Model, detector_input
from qa_node.settings import Rule, Settings
from qa_node.spread import Spread, one_by_one
from qa_node.taxonomy import Code, Finding


class _Stored(NamedTuple):
    assessment: Assessment
    path: Path
    accepted: bool
    fingerprint: str


@dataclass
class Gathered:
    """The crops of the studies that pass, by patient, and the studies that do not."""

    kept: defaultdict[str, list[_Stored]] = field(default_factory=lambda: defaultdict(list))
    left_out: list[Assessment] = field(default_factory=list)
    rejected: int = 0

    def crops(self, *patients: str) -> LazyCrops:
        return LazyCrops([partial(np.load, each.path) for patient in patients for each in self.kept[patient]])

    def screen(self, detector: PatchCore, seed: int) -> None:
        """Leaves out the studies with a breast that is unlike the others, unless the curator has accepted them."""
        if len(self.kept) < screening.MIN_PATIENTS:
            return
        finding = Finding(Code.UNEXPLAINED, "It looks unlike the other scans, and no check finds the cause.")
        for patient, indices in screening.odd_ones(
            detector, {name: self.crops(name) for name in self.kept}, seed
        ).items():
            own = self.kept.pop(patient)
            odd = {own[index].assessment.id: own[index].assessment for index in indices if not own[index].accepted}
            self.left_out += [replace(assessment, findings=(finding,)) for assessment in odd.values()]
            if rest := [each for each in own if each.assessment.id not in odd]:
                self.kept[patient] = rest


class _Prepared(NamedTuple):
    assessment: Assessment
    patient: str = ""
    crops: Sequence[np.ndarray] = ()
    accepted: bool = False
    fingerprint: str = ""


def _prepare(job: tuple[Lead, Decision | None], rules: Sequence[Rule]) -> _Prepared:
    """No crops, unless the study passes the built-in checks or the curator has accepted it as it is."""
    lead, decision = job
    examination = Examination(lead.read(), rules).plan_phases().subtract()
    assessment = examination.score(Model())
    images = fingerprint(examination)
    accepted = bool(decision and decision.decision == ACCEPT and decision.holds_for(images))
    breasts = examination.breasts() if accepted or assessment.verdict is Verdict.PASS else []
    crops = [detector_input(each) for _, each in breasts]
    return _Prepared(assessment, examination.study.patient, crops, accepted, images)


@contextmanager
def gathering(
    leads: Sequence[Lead],
    settings: Settings,
    spread: Spread = one_by_one,
    decisions: Mapping[str, Decision] | None = None,
) -> Iterator[Gathered]:
    gathered, stored = Gathered(), list[tuple[str, _Stored]]()
    moved = rejected_elsewhere(decisions or {}, {lead.id for lead in leads})
    jobs = [(lead, (decisions or {}).get(lead.id)) for lead in leads]
    jobs = [(lead, decision) for lead, decision in jobs if not decision or decision.decision != REJECT]
    gathered.rejected = len(leads) - len(jobs)
    with tempfile.TemporaryDirectory(prefix="qa-node-") as scratch:

        def keep(job: tuple[Lead, Decision | None], prepared: _Prepared | None) -> None:
            assessment, patient, crops, accepted, images = prepared or _Prepared(lost(job[0]))
            if images in moved and not (assessment.study_uid or accepted):
                gathered.rejected += 1
                return
            if not crops:
                gathered.left_out.append(assessment)
            for number, crop in enumerate(crops):
                np.save(path := Path(scratch, f"{assessment.id}-{number}.npy"), crop)
                stored.append((patient, _Stored(assessment, path, accepted, images)))

        spread("Preparing", partial(_prepare, rules=settings.rules), jobs, keep)
        # In an order that the images alone decide, so that one seed gives one model wherever the files lie.
        for patient, crop in sorted(stored, key=lambda pair: pair[1].fingerprint):
            gathered.kept[patient].append(crop)
        if not gathered.kept:
            codes = ", ".join(sorted({code for assessment in gathered.left_out for code in assessment.codes}))
            raise UsageError(f"no study passes the built-in checks ({codes}), so there is nothing to learn from")
        yield gathered


def fit_ensemble(ensemble: Ensemble, gathered: Gathered, false_alarm_rate: float, seed: int = 0) -> Split:
    split = split_patients(list(gathered.kept), false_alarm_rate, seed)
    calibration = [gathered.crops(patient) for patient in split.calibration]
    ensemble.fit(gathered.crops(*split.train), gathered.crops(*split.validation), calibration)
    return split
