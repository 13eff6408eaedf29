"""How exactly `motion_mm` measures motion that is simulated in the real patients."""

from pathlib import Path

import numpy as np

from qa_node.quality.breast_in_phase import BreastInPhase
from qa_node.quality.measurements import motion
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.tissues import VOXEL_MM
from qa_node.simulate.injection import Host
from tests.support import everyday as simulate
from tests.support import real_cases

WITH_PHASES = ("hff-13", "duke-001", "nact-06")


def motion_error(samples: Path, seed: int) -> None:
    """Measured less true motion. The truth is the simulated field added to the patient's own, which is measured."""
    for patient in WITH_PHASES:
        scan = real_cases.patient_scan(samples, patient)
        prepared = PreparedScan(scan)
        where, breast = Host(scan, scan.sides[0], scan.subtraction.grid).landmarks, prepared.breasts[0]
        weight = scan.pre.with_voxels(simulate.moving_part(scan.pre, where))
        weight = prepared.phase("weight", weight).image[breast.box]
        assert prepared.post
        own_mm, mask = BreastInPhase(prepared, breast, prepared.post).displacement * VOXEL_MM, breast.mask[breast.box]
        for make, direction_of in ((simulate.rigid_motion, np.flip), (simulate.local_motion, np.negative)):
            errors = []
            for size_mm in (2, 4, 7, 10):
                direction = direction_of(simulate.random_direction(np.random.default_rng([seed, size_mm])))
                added_mm = size_mm * direction[:, None, None, None] * (weight if make is simulate.local_motion else 1)
                lengths = np.linalg.norm(own_mm + added_mm, axis=0)[mask]
                moved = make(scan.pre, scan.post, where, size_mm, np.random.default_rng([seed, size_mm]))
                again = PreparedScan(real_cases.scan_of(moved))
                assert again.post
                measured = motion.motion_mm(BreastInPhase(again, again.breasts[0], again.post))
                errors.append(measured - np.percentile(lengths, motion.percentile_of(prepared, breast)))
            print(f"{patient}, {make.__name__} of 2, 4, 7 and 10 mm:", np.round(errors, 1))
