"""Put faults into the real patients, and count what the repairs make of them (docs/repairs.md).

QA_NODE_SAMPLES=DIR python -m tools.evaluation.repairs [SEED]
"""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import cast

import numpy as np

from qa_node.dce.phase_plan import PhasePlan
from qa_node.dce.scan import Scan, scan_of_pair
from qa_node.imaging.study import Study
from qa_node.imaging.volume import Volume
from qa_node.pipeline.repair import repair_study
from qa_node.pipeline.scoring import Model
from qa_node.pipeline.study import StudyCheck, assess
from qa_node.settings import Settings
from qa_node.simulate.faults import EverydayFault, Rng, failed_injection
from qa_node.simulate.landmarks import Landmarks, locate
from tests.support import everyday
from tests.support.everyday_cases import EVERYDAY
from tests.support.real_cases import patient_scan
from tests.support.repairs import TURNS, each_changed
from tools.evaluation.registration import WITH_PHASES

MAX_ERROR = 0.1  # of the subtraction, after a repair that interpolates nothing

Put = Callable[[list[Volume]], list[Volume]]  # puts a fault into [pre, post]


def assessed(phases: list[Volume]) -> StudyCheck:
    pre, post = phases
    study = cast(Study, SimpleNamespace(id="", source="", uid=None))
    plan = cast(PhasePlan, SimpleNamespace(phases_json=dict))
    return assess(StudyCheck(study=study, plan=plan, scans=(scan_of_pair(pre, post),)), Model())


def repairable_faults(where: Landmarks, rng: Rng) -> list[tuple[str, Put]]:
    """Lists the kind of repair that each fault needs, and a function that puts it into [pre, post]."""

    def made_by(make: EverydayFault, strength: float) -> Put:
        return lambda phases: make(phases[0], phases[1], where, strength, rng)

    return [
        *(("motion", made_by(everyday.local_motion, rng.uniform(6, 12))) for _ in range(3)),
        *(("motion", made_by(everyday.rigid_motion, rng.uniform(5, 12))) for _ in range(2)),
        *(("scale", made_by(everyday.other_scale, rng.uniform(1.25, 4))) for _ in range(3)),
        ("phase_order", lambda phases: phases[::-1]),
        *(("orientation", partial(each_changed, turn)) for turn in TURNS.values()),
    ]


def lasting_faults(where: Landmarks, seed: int) -> Iterator[tuple[str, Put]]:
    """Yields a name and a function for each fault that no repair may make pass."""

    def made_by(make: EverydayFault, strength: float) -> Put:
        return lambda phases: make(phases[0], phases[1], where, strength, np.random.default_rng(seed))

    yield "failed injection", lambda phases: [phases[0], failed_injection(phases[0], np.random.default_rng(seed))]
    yield "mirrored pre", lambda phases: [phases[0].with_voxels(phases[0].voxels[..., ::-1]), phases[1]]
    for name, series in EVERYDAY.items():
        if series.code not in ("misregistration", "scale_mismatch"):
            yield name, made_by(series.make, series.strengths[-2])


def outcome_of_repairable(kind: str, scan: Scan, phases: list[Volume]) -> str:
    before = assessed(phases)
    after = repair_study(before, Model(), Settings())
    foretold = "foretold" if before.assessment.repairable else "not foretold"
    if not after.repairs or after.assessment.findings:
        codes = " ".join(before.assessment.codes)
        return f"left flagged ({codes}), {foretold}" if codes else "passes unrepaired"
    found, expected = after.scans[0].subtraction.voxels, scan.subtraction.voxels
    is_right = kind == "motion" or np.linalg.norm(found - expected) < MAX_ERROR * np.linalg.norm(expected)
    return f"repaired, {foretold}" if is_right else "REPAIRED WRONGLY"


def main(seed: int | str = 0) -> None:
    counts: Counter[tuple[str, str]] = Counter()
    for index, name in enumerate(WITH_PHASES):
        scan = patient_scan(Path(os.environ["QA_NODE_SAMPLES"]), name)
        rng, phases = np.random.default_rng([int(seed), index]), [scan.pre, scan.post]
        where = locate(scan.pre, "left", bilateral=len(scan.sides) == 2)
        faults = repairable_faults(where, rng)
        for kind, put in faults:
            if kind != "orientation" or len(scan.sides) == 2:
                counts[kind, outcome_of_repairable(kind, scan, put(phases))] += 1
        # Each lasting fault that is flagged by itself gets a repairable one on top, which sets a repair going.
        for number, (fault, put_lasting) in enumerate(lasting_faults(where, int(seed))):
            if assessed(faulty := put_lasting(phases)).assessment.findings:
                kind, put = faults[[0, 5, 8, 3][(number + index) % 4]]
                # The patient moves before the scanner adds its faults. Scale and order are changed afterwards.
                is_later = kind != "motion" or fault == "failed injection"
                both = put(faulty) if is_later else put_lasting(put(phases))
                after = repair_study(assessed(both), Model(), Settings())
                passes = f"PASSES {'repaired' if after.repairs else 'unrepaired'}: {name}, {fault}, {kind}"
                counts["lasting fault", "left flagged" if after.assessment.findings else passes] += 1
    for (kind, outcome), count in sorted(counts.items()):
        print(f"{count:3} {kind}: {outcome}")


if __name__ == "__main__":
    main(*sys.argv[1:])
