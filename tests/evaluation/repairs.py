"""Put faults into the real patients, and count what the repairs make of them (docs/repairs.md).

QA_NODE_SAMPLES=DIR python -m tests.evaluation.repairs [SEED]
"""

import os
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from qa_node.dce.scan import scan_of_pair
from qa_node.pipeline.repair import repair_study
from qa_node.pipeline.scoring import Model
from qa_node.pipeline.study import LoadedStudy, assess
from qa_node.settings import Settings
from qa_node.simulate import everyday
from qa_node.simulate.faults import failed_injection
from qa_node.simulate.landmarks import locate
from tests.evaluation.registration import WITH_PHASES
from tests.support.everyday_cases import EVERYDAY
from tests.support.real_cases import patient_scan
from tests.support.repairs import TURNS, each_changed

MAX_ERROR = 0.1  # of the subtraction, after a repair that interpolates nothing


def assessed(phases):
    study, plan = SimpleNamespace(id="", source="", uid=None), SimpleNamespace(phases_json=dict)
    return assess(LoadedStudy(study=study, plan=plan, scans=(scan_of_pair(*phases),)), Model())


def repairable_faults(where, rng):
    """Lists the kind of repair that each fault needs, and a function that puts it into [pre, post]."""

    def made_by(make, strength):
        return lambda phases: make(*phases, where, strength, rng)

    return [
        *(("motion", made_by(everyday.local_motion, rng.uniform(6, 12))) for _ in range(3)),
        *(("motion", made_by(everyday.rigid_motion, rng.uniform(5, 12))) for _ in range(2)),
        *(("scale", made_by(everyday.other_scale, rng.uniform(1.25, 4))) for _ in range(3)),
        ("phase_order", lambda phases: phases[::-1]),
        *(("orientation", lambda phases, turn=turn: each_changed(turn, phases)) for turn in TURNS.values()),
    ]


def lasting_faults(phases, where, rng):
    """Yields a name and [pre, post] for each fault that no repair may make pass."""
    pre, post = phases
    yield "failed injection", [pre, failed_injection(pre, rng)]
    if len(pre.voxels[0, 0]) > 100:
        yield "the other breast's pre", [pre.with_voxels(pre.voxels[..., ::-1]), post]
    for name, series in EVERYDAY.items():
        if series.code not in ("misregistration", "scale_mismatch"):
            yield name, series.make(pre, post, where, series.strengths[-2], rng)


def outcome_of_repairable(kind, scan, phases):
    before = assessed(phases)
    after = repair_study(before, Model(), Settings())
    foretold = "foretold" if before.assessment.repairable else "not foretold"
    if not after.repairs or after.assessment.findings:
        return "passes unrepaired" if not after.assessment.findings else f"left flagged, {foretold}"
    found, expected = after.scans[0].subtraction.voxels, scan.subtraction.voxels
    is_right = kind == "motion" or np.linalg.norm(found - expected) < MAX_ERROR * np.linalg.norm(expected)
    return f"repaired, {foretold}" if is_right else "REPAIRED WRONGLY"


def main(seed=0):
    counts = Counter()
    for index, name in enumerate(WITH_PHASES):
        scan = patient_scan(Path(os.environ["QA_NODE_SAMPLES"]), name)
        rng, phases = np.random.default_rng([int(seed), index]), [scan.pre, scan.post]
        where = locate(scan.pre, "left", bilateral=len(scan.sides) == 2)
        faults = repairable_faults(where, rng)
        for kind, put in faults:
            if kind != "orientation" or len(scan.sides) == 2:
                counts[kind, outcome_of_repairable(kind, scan, put(phases))] += 1
        # Each lasting fault that is flagged by itself gets a repairable one on top, which sets a repair going.
        for number, (fault, faulty) in enumerate(lasting_faults(phases, where, rng)):
            if assessed(faulty).assessment.findings:
                kind, put = faults[[0, 5, 8, 3][(number + index) % 4]]
                after = repair_study(assessed(put(faulty)), Model(), Settings())
                passes = f"PASSES {'repaired' if after.repairs else 'unrepaired'}: {name}, {fault}, {kind}"
                counts["lasting fault", "left flagged" if after.assessment.findings else passes] += 1
    for (kind, outcome), count in sorted(counts.items()):
        print(f"{count:3} {kind}: {outcome}")


if __name__ == "__main__":
    main(*sys.argv[1:])
