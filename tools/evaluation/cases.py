"""The cases of each row of the table: a real scan with one fault, or with one harmless change."""

import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
import torchio

from qa_node.benchmark.samples import stored
from qa_node.dce.breasts import crop_grids
from qa_node.dce.scan import Scan, scan_of_subtraction
from qa_node.imaging.volume import LPS, Volume
from qa_node.simulate.faults import EverydayFault, Rng
from qa_node.simulate.injection import Fault, Host, Unavailable
from qa_node.simulate.landmarks import Landmarks
from tests.support import everyday, real_cases
from tests.support.everyday_cases import EVERYDAY
from tests.support.second_everyday_set import SECOND_EVERYDAY_SET, suppresses_fat
from tests.support.second_set import SECOND_SET
from tools.evaluation.gross_faults import TRAINED_KINDS
from tools.evaluation.left_out_faults import LEFT_OUT_KINDS
from tools.evaluation.pairs import Change
from tools.evaluation.preparations import PREPARATIONS

# Each artefact, with the codes that name it. TorchIO's motion moves the patient during the phase.
_TORCHIO = {
    "motion": (torchio.RandomMotion(degrees=(4, 10), translation=(6, 12)), {"ghosting", "misregistration"}),
    "ghosts": (torchio.RandomGhosting(num_ghosts=(3, 6), axes=(0, 1), intensity=(0.7, 1)), {"ghosting"}),
    "spike": (torchio.RandomSpike(intensity=(0.5, 2)), {"stripes"}),
    "bias field": (torchio.RandomBiasField(coefficients=1.0), {"signal_loss", "scale_mismatch"}),
    "noise": (torchio.RandomNoise(std=(0.3, 0.5)), {"low_snr"}),
}
# Faults that show in a subtraction, with their strengths.
_IN_A_SUBTRACTION = {
    "rigid motion": (everyday.rigid_motion, 8, "misregistration"),
    "local motion": (everyday.local_motion, 8, "misregistration"),
    "fat bright in one phase": (everyday.drifting_fat_suppression, 50, "fat_suppression_failure"),
    "blank slices": (everyday.blank_slices, 4, "blank_slices"),
    "ghosts": (everyday.ghosting, 0.25, "ghosting"),
    "blur": (everyday.blur, 4, "ghosting"),
    "stripes": (everyday.spikes, 0.15, "stripes"),
    "noise": (everyday.noise, 0.4, "low_snr"),
    "dead coil element": (everyday.dead_coil, 70, "signal_loss"),
    "wrap from behind": (everyday.wrap_around, 0.8, "wrap_around"),
}


class Case(NamedTuple):
    """`make` returns the scan, or raises Unavailable. `codes` name its fault; for a sound scan they are empty."""

    name: str
    codes: set[str]
    make: Callable[[], Scan]


class Patient:
    """One sound scan, and the seed of all that is put into it."""

    def __init__(self, name: str, scan: Scan, seed: int) -> None:
        self.name, self.scan, self.seed = name, scan, seed

    @cached_property
    def _hosts(self) -> list[Host]:
        return [Host(self.scan, side, self.scan.subtraction.grid) for side in self.scan.sides]

    def changed(self, name: str, change: Change, lone: bool = False) -> Scan:
        """Returns the scan after `change`, as both phases or as the subtraction of the breast in ODELIA's crop."""
        number = zlib.crc32(f"{self.name}{name}".encode())
        host = self._hosts[(number + self.seed) % len(self._hosts)]
        if len(self._hosts) == 1 and re.search("weak side|from the side", name):
            raise Unavailable
        if re.search("fat|water", name) and not suppresses_fat(host.pair[0], host.landmarks):
            raise Unavailable
        pre, post = host.pair
        pre, post = change(pre, post, host.landmarks, np.random.default_rng([self.seed, number]))
        if not lone:
            return real_cases.scan_of([each.reoriented(self.scan.native_direction) for each in (pre, post)])
        crop = pre.with_voxels(post.voxels - pre.voxels).resampled(crop_grids(self.scan)[host.side].reoriented(LPS))
        return scan_of_subtraction(crop.with_voxels(stored(crop)), host.side)

    def case(self, name: str, codes: set[str], change: Change, lone: bool = False) -> Case:
        return Case(name, codes, partial(self.changed, name, change, lone))


def _ready(scan: Scan) -> Callable[[], Scan]:
    return lambda: scan


def _at_strength(make: EverydayFault, strength: float) -> Change:
    return lambda pre, post, where, rng: make(pre, post, where, strength, rng)


def _by_torchio(transform: torchio.Transform) -> Change:
    """The artefact goes into the post-contrast phase, which is scaled so that its brightest tissue is 1."""

    def fault(pre: Volume, post: Volume, where: Landmarks, rng: Rng) -> list[Volume]:
        torch.manual_seed(rng.integers(2**32))
        bright = np.percentile(pre.voxels, 99)
        tensor = torch.from_numpy(post.voxels.T[None] / bright).float()
        image = torchio.ScalarImage(tensor=tensor, affine=np.diag([*post.grid.spacing_mm, 1]))
        return [pre, post.with_voxels((np.abs(transform(image).numpy()[0].T) * bright).astype(np.float32))]

    return fault


def sound_forms(patient: Patient) -> Iterator[Case]:
    return (Case(name, set(), _ready(scan)) for name, scan in real_cases.normal_forms(patient.scan))


def preparations(patient: Patient) -> Iterator[Case]:
    for name, change in PREPARATIONS.items():
        yield patient.case(name, set(), change)
        yield patient.case(f"{name}, lone", set(), change, lone=True)


def left_out_kinds(patient: Patient) -> Iterator[Case]:
    return (patient.case(name, {"unexplained"}, change) for name, change in LEFT_OUT_KINDS.items())


def trained_kinds(patient: Patient) -> Iterator[Case]:
    return (patient.case(name, {"unexplained"}, change) for name, change in TRAINED_KINDS.items())


def everyday_faults(patient: Patient) -> Iterator[Case]:
    """Each at one of its two highest strengths."""
    for index, (name, fault) in enumerate(EVERYDAY.items()):
        strength = fault.strengths[2 + (index + patient.seed + zlib.crc32(patient.name.encode())) % 2]
        yield patient.case(f"{name}: {strength}", {fault.code}, _at_strength(fault.make, strength))


def everyday_by_other_means(patient: Patient) -> Iterator[Case]:
    return (patient.case(name, codes, change) for name, (change, codes) in SECOND_EVERYDAY_SET.items())


def torchio_artefacts(patient: Patient) -> Iterator[Case]:
    return (patient.case(name, codes, _by_torchio(transform)) for name, (transform, codes) in _TORCHIO.items())


def in_a_lone_subtraction(patient: Patient) -> Iterator[Case]:
    for name, (make, strength, code) in _IN_A_SUBTRACTION.items():
        yield patient.case(name, {code}, _at_strength(make, strength), lone=True)


def paper_groups(patient: Patient, faults: Mapping[str, tuple[Fault, str]] = real_cases.FIRST_SET) -> Iterator[Case]:
    for case in real_cases.faults_in(patient.name, patient.scan, faults, seed=patient.seed, forms=("pair", "crop")):
        yield Case(f"{case.group}, {case.form}", {case.expected}, _ready(case.scan))


ROWS: dict[str, Callable[[Patient], Iterator[Case]]] = {
    "sound": sound_forms,
    "preparations": preparations,
    "left-out": left_out_kinds,
    "trained": trained_kinds,
    "everyday": everyday_faults,
    "other-means": everyday_by_other_means,
    "torchio": torchio_artefacts,
    "lone": in_a_lone_subtraction,
    "paper": paper_groups,
    "paper-other-means": partial(paper_groups, faults=SECOND_SET),
}
