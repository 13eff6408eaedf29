"""Faults simulated in the real patients: are they measured, flagged and named?"""

import re
import zlib

import numpy as np
import pandas as pd
import torch
import torchio
from sklearn.metrics import roc_auc_score

from qa_node.pipeline.scoring import Model, score_scans
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.simulate.injection import Host
from qa_node.taxonomy import NotAssessable
from tests.support import real_cases
from tests.support.everyday_cases import EVERYDAY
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


def everyday(samples, seed):
    rows = []
    for patient in WITH_PHASES:
        scan = real_cases.patient_scan(samples, patient)
        hosts = [Host(scan, side, scan.subtraction.grid) for side in scan.sides]
        for number, (name, fault) in enumerate(EVERYDAY.items()):
            if len(hosts) == 1 and re.search("weak side|from the side", name):
                continue
            where = hosts[(number + seed) % len(hosts)].landmarks
            for level, strength in enumerate(fault.strengths):
                rng = np.random.default_rng([seed, zlib.crc32(f"{patient}{name}".encode())])
                images = [
                    each.reoriented(scan.native_direction)
                    for each in fault.make(scan.pre, scan.post, where, strength, rng)
                ]
                row = _outcome(real_cases.scan_of(images), fault.measurement)
                rows.append(
                    row | {"fault": name, "patient": patient, "level": level, "right": fault.code in row["found"]}
                )
    table = pd.DataFrame(rows)
    rejectable = table[table.level >= 2]
    for name, fault in EVERYDAY.items():
        values = table[table.fault == name].pivot(index="patient", columns="level", values="value")
        print(f"{name} {fault.strengths}, {fault.measurement}: {_shares(rejectable[rejectable.fault == name])}")
        print(values.to_string(header=False, index_names=False, float_format="{:.3g}".format))
    print("At the two highest strengths:", _shares(rejectable))
    print(rejectable[~rejectable.right].to_string())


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
