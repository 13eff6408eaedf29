"""Faults simulated in the real patients: are they measured, flagged and named?"""

import re
import zlib
from functools import lru_cache

import numpy as np
import pandas as pd
import torch
import torchio
from sklearn.metrics import roc_auc_score

from qa_node.pipeline.scoring import Model, score_scans
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.quality.measurements import motion
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.tissues import VOXEL_MM
from qa_node.simulate import everyday as simulate
from qa_node.simulate.injection import Host, Unavailable
from qa_node.taxonomy import NotAssessable
from tests.support import real_cases, simulated_uptake
from tests.support.everyday_cases import EVERYDAY
from tests.support.second_everyday_set import SECOND_EVERYDAY_SET, suppresses_fat
from tests.support.second_set import SECOND_SET

WITH_PHASES = ("hff-13", "duke-001", "nact-06")

# Each artefact, with the codes that name it. TorchIO's motion moves the patient during the phase.
TORCHIO = {
    "motion": (torchio.RandomMotion(degrees=(4, 10), translation=(6, 12)), {"ghosting", "misregistration"}),
    "ghosts": (torchio.RandomGhosting(num_ghosts=(3, 6), axes=(0, 1), intensity=(0.7, 1)), {"ghosting"}),
    "spike": (torchio.RandomSpike(intensity=(0.5, 2)), {"stripes"}),
    "bias field": (torchio.RandomBiasField(coefficients=1.0), {"signal_loss", "scale_mismatch"}),
    "noise": (torchio.RandomNoise(std=(0.3, 0.5)), {"low_snr"}),
}


def _outcome(scan, measurement=None):
    try:
        result = score_scans([scan], Model())
    except NotAssessable as error:
        return {"found": {error.finding.code.value}, "score": 1.0}
    row = {
        "found": {finding.code.value for finding in result.findings},
        "score": max(each.score for each in result.breasts),
    }
    if measurement:
        values = [each.measurements[measurement] for each in result.breasts]
        worst = max if MEASUREMENTS[measurement].higher_is_worse else min
        row["value"] = worst((value for value in values if value is not None), default=np.nan)
    return row


def _shares(table):
    return f"{len(table)} cases, flagged {table.found.astype(bool).sum()}, right code {table.right.sum()}"


def _with_fault(scan, patient, name, make, seed, measurement=None):
    """The outcome of one fault in one of the scan's breasts; None if the scan lacks what the fault needs."""
    number = zlib.crc32(f"{patient}{name}".encode())
    where = _hosts(scan)[(number + seed) % len(scan.sides)].landmarks
    if len(scan.sides) == 1 and re.search("weak side|from the side", name):
        return None
    if "fat" in name and not suppresses_fat(scan.pre, where):
        return None
    try:
        images = make(scan.pre, scan.post, where, rng=np.random.default_rng([seed, number]))
    except Unavailable:
        return None
    changed = real_cases.scan_of([each.reoriented(scan.native_direction) for each in images])
    return _outcome(changed, measurement) | {"fault": name, "patient": patient}


@lru_cache(maxsize=1)
def _hosts(scan):
    return [Host(scan, side, scan.subtraction.grid) for side in scan.sides]


def _first_set(scan, patient, seed, levels):
    for name, fault in EVERYDAY.items():
        for level in levels:

            def make(pre, post, where, rng, fault=fault, level=level):
                return fault.make(pre, post, where, fault.strengths[level], rng)

            if row := _with_fault(scan, patient, name, make, seed, fault.measurement):
                yield row | {"level": level, "right": fault.code in row["found"]}


def _second_set(scan, patient, seed):
    for name, (make, codes) in SECOND_EVERYDAY_SET.items():
        if row := _with_fault(scan, patient, name, make, seed):
            yield row | {"right": bool(codes & row["found"])}


def _print_summary(what, table):
    print(f"{what}: {_shares(table)}")
    print(table[~table.right].to_string(), flush=True)


def everyday(samples, seed):
    scans = {patient: real_cases.patient_scan(samples, patient) for patient in WITH_PHASES}
    table = pd.DataFrame(row for patient, scan in scans.items() for row in _first_set(scan, patient, seed, range(4)))
    rejectable = table[table.level >= 2]
    for name, fault in EVERYDAY.items():
        values = table[table.fault == name].pivot(index="patient", columns="level", values="value")
        print(f"{name} {fault.strengths}, {fault.measurement}: {_shares(rejectable[rejectable.fault == name])}")
        print(values.to_string(header=False, index_names=False, float_format="{:.3g}".format))
    _print_summary("At the two highest strengths", rejectable)
    second = pd.DataFrame(row for patient, scan in scans.items() for row in _second_set(scan, patient, seed))
    _print_summary("Made by other means", second)


def everyday_in_new_anatomy(samples, seed):
    """Both sets, in the single-phase scans that were set aside. Their uptake is simulated."""
    first, second = [], []
    for path in simulated_uptake.single_phases(samples)[1]:
        scan = simulated_uptake.with_uptake(path, np.random.default_rng(seed))
        print(f"{path.stem} without a fault: {real_cases.found(scan)}")
        first += _first_set(scan, path.stem, seed, (2, 3))
        second += _second_set(scan, path.stem, seed)
    _print_summary("At the two highest strengths", pd.DataFrame(first))
    _print_summary("Made by other means", pd.DataFrame(second))


def motion_error(samples, seed):
    """Measured less true motion. The truth is the simulated field added to the patient's own, which is measured."""
    for patient in WITH_PHASES:
        scan = real_cases.patient_scan(samples, patient)
        prepared = PreparedScan(scan)
        where, breast = _hosts(scan)[0].landmarks, prepared.breasts[0]
        weight = scan.pre.with_voxels(simulate.moving_part(scan.pre, where))
        weight = prepared.phase("weight", weight).image[breast.box]
        own_mm, mask = breast.in_post.displacement * VOXEL_MM, breast.mask[breast.box]
        for make, direction_of in ((simulate.rigid_motion, np.flip), (simulate.local_motion, np.negative)):
            errors = []
            for size_mm in (2, 4, 7, 10):
                direction = direction_of(simulate.random_direction(np.random.default_rng([seed, size_mm])))
                added_mm = size_mm * direction[:, None, None, None] * (weight if make is simulate.local_motion else 1)
                lengths = np.linalg.norm(own_mm + added_mm, axis=0)[mask]
                moved = make(scan.pre, scan.post, where, size_mm, np.random.default_rng([seed, size_mm]))
                again = PreparedScan(real_cases.scan_of(moved))
                measured = motion.motion_mm(again.breasts[0].in_post)
                errors.append(measured - np.percentile(lengths, motion.percentile_of(breast)))
            print(f"{patient}, {make.__name__} of 2, 4, 7 and 10 mm:", np.round(errors, 1))


def torchio_artefacts(samples, seed):
    """Each is put into the post-contrast phase, which is scaled so that its brightest tissue is 1."""
    rows = []
    torch.manual_seed(seed)
    for patient in WITH_PHASES:
        scan = real_cases.patient_scan(samples, patient)
        bright = np.percentile(scan.pre.voxels, 99)
        affine = np.diag([*scan.post.grid.spacing_mm, 1])
        image = torchio.ScalarImage(tensor=torch.from_numpy(scan.post.voxels.T[None] / bright).float(), affine=affine)
        for name, (transform, codes) in TORCHIO.items():
            for _ in range(2):
                post = scan.post.with_voxels(np.abs(transform(image).numpy()[0].T) * bright)
                row = _outcome(
                    real_cases.scan_of([each.reoriented(scan.native_direction) for each in (scan.pre, post)])
                )
                rows.append(row | {"fault": name, "patient": patient, "right": bool(codes & row["found"])})
    table = pd.DataFrame(rows)
    for name, own in [*table.groupby("fault"), ("all", table)]:
        print(f"{name}: {_shares(own)}")
    print(table[~table.right].to_string())


def paper_groups(samples, seed):
    def rows(kind, cases):
        for case in cases:
            row = _outcome(case.scan)
            yield case._asdict() | row | {"scan": None, "kind": kind, "right": case.expected in row["found"]}

    found = list(rows("first", real_cases.other_anatomy(samples)))
    for patient in real_cases.PATIENTS:
        found += rows(
            "harmless", real_cases.harmless(samples, patient, {"unchanged": real_cases.HARMLESS["unchanged"]})
        )
        found += rows("first", real_cases.faulty(samples, patient))
        found += rows("second", real_cases.faulty(samples, patient, SECOND_SET))
    table = pd.DataFrame(found).drop(columns="scan")
    surgery = (table.kind == "first") & table.expected.isin(["implant", "mastectomy"])
    table.loc[surgery, "kind"] = table.expected[surgery]
    normal, faulty = table[table.kind == "harmless"], table[table.kind != "harmless"]
    for kind, own in faulty.groupby("kind"):
        auroc = roc_auc_score([0] * len(normal) + [1] * len(own), [*normal.score, *own.score])
        print(f"{kind}: {_shares(own)}, AUROC {auroc:.3f}")
        for form, of_form in own.groupby("form"):
            print(f"  {form}: {_shares(of_form)}")
    print(faulty[~faulty.right].to_string())
