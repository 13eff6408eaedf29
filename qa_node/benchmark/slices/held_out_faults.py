"""The half of the faults that no detector is developed on. They stand for the faults that nobody foresaw.

Each is a `simulation.Fault`. Once a detector has been changed to find one of them, move it to the other half.
"""

import numpy as np

from qa_node.benchmark.slices import simulation
from qa_node.benchmark.slices.simulation import PIXEL_MM, Fault, Host
from qa_node.simulate.injection import Unavailable


def stripes(host: Host, rng: np.random.Generator) -> np.ndarray:
    """A spike in the k-space of one phase: a wave of 2.5 to 12 mm, with 30 to 80 % of the signal of gland."""
    cycles = simulation.distance_along_random_direction(host, rng) / rng.uniform(2.5, 12)
    offsets = rng.random((host.phases.shape[1], 1, 1))  # the wave also runs across the slices
    wave = rng.uniform(0.3, 0.8) * host.tissue_level * np.exp(2j * np.pi * (cycles + offsets))
    return simulation.in_one_phase(host, lambda phase: phase + wave, rng)


def metal_artefact(host: Host, rng: np.random.Generator) -> np.ndarray:
    """A magnetic dipole in the tissue. Its void is 20 to 36 mm wide, and its field displaces the signal around it."""
    depth = simulation.smoothed(host.body.mean(axis=0), 8)
    inside = (depth >= 0.9 * depth.max()) * np.exp(-np.square(host.position_mm / 20).sum(axis=0))
    centre = rng.choice(host.position_mm.reshape(2, -1), axis=1, p=inside.ravel() / inside.sum())
    offset = host.position_mm - centre[:, None, None]
    radius_mm, distance_mm = rng.uniform(10, 18), np.maximum(np.hypot(*offset), PIXEL_MM)
    strength = (radius_mm / distance_mm) ** 3
    field = strength * (3 * (offset[rng.integers(2)] / distance_mm) ** 2 - 1) / 2

    readout = rng.integers(2)
    displacement = np.zeros_like(offset)
    displacement[readout] = rng.choice([-1, 1]) * 0.4 * radius_mm * np.tanh(field)
    pile_up = np.abs(1 + np.gradient(displacement[readout], PIXEL_MM, axis=readout))
    dephasing = np.exp(-((0.5 * strength + 0.5 * np.abs(field)) ** 3))
    return simulation.attenuated(host, simulation.warped(host.pair, displacement), pile_up * dephasing, rng)


def wrap_around(host: Host, rng: np.random.Generator) -> np.ndarray:
    """Tissue from outside the field of view, as bright as gland or brighter, lies over 30 to 60 % of the body.

    It is the donor's pre-contrast image inside an outline of skin, so it does not enhance.
    """
    outline = simulation.region(host, rng.uniform(0.3, 0.6), 1, rng)
    skin = 4 * outline * (1 - outline)
    anatomy = simulation.smoothed(host.donor[0], 0.7)
    anatomy /= np.average(anatomy, weights=np.broadcast_to(outline, anatomy.shape)) or 1
    folded = rng.uniform(0.8, 1.5) * host.tissue_level * (outline * anatomy.clip(max=3) + skin)
    return host.pair + folded * np.exp(1j * rng.uniform(0, np.pi / 2))


def low_resolution(host: Host, rng: np.random.Generator) -> np.ndarray:
    """Too few phase-encoding steps: both phases have pixels of 3 to 5 mm in one direction, with Gibbs ringing."""
    highest_frequency = 1 / (2 * rng.uniform(3, 5))
    return simulation.filtered_in_k_space(host.pair, lambda frequencies: abs(frequencies) <= highest_frequency, rng)


def scale_mismatch(host: Host, rng: np.random.Generator) -> np.ndarray:
    """The receiver's gain changes between the phases, by a factor of 1.6 to 3."""
    factor = rng.uniform(1.6, 3)
    return simulation.in_one_phase(host, lambda phase: factor * phase, rng)


def contrast_in_pre(host: Host, rng: np.random.Generator) -> np.ndarray:
    """The first two post-contrast phases are taken for the pair."""
    if len(host.phases) < 3:
        raise Unavailable
    return host.phases[1:3]


def mismatched_phases(host: Host, rng: np.random.Generator) -> np.ndarray:
    """The pre-contrast phase is another patient's, at the same mean intensity."""
    pre, post = host.pair
    return np.stack([host.donor[0] * pre.mean() / host.donor[0].mean(), post])


HELD_OUT_FAULTS: dict[str, Fault] = {
    fault.__name__: fault
    for fault in (
        stripes,
        metal_artefact,
        wrap_around,
        low_resolution,
        scale_mismatch,
        contrast_in_pre,
        mismatched_phases,
    )
}
