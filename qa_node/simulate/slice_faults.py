"""The faults of the benchmark's slices suite. Each is a `SliceFault`.

A detector may be developed on the first half only. The held-out half stands for the faults that nobody foresaw. Once a
detector has been changed to find one of those, move it to the first half.
"""

import numpy as np

from qa_node.simulate import slices
from qa_node.simulate.injection import Unavailable
from qa_node.simulate.slices import PIXEL_MM, SliceFault, SliceHost


def fat_suppression_failure(host: SliceHost, rng: np.random.Generator) -> np.ndarray:
    """In 50 to 100 % of the body, fat is 1.5 to 3 times as bright as gland, in both phases.

    Fat is the tissue that is dark in both phases.
    """
    brightness = slices.smoothed(host.pair.mean(axis=0), 0.7)
    darkest = np.percentile(brightness[host.body], 20)
    gland = max(1.1 * host.tissue_level, 1.5 * darkest)
    fat_fraction = np.clip((gland - brightness) / (gland - darkest), 0, 1) * slices.smoothed(host.body, 0.7)
    off_resonance = slices.region(host, rng.uniform(0.5, 1), rng.uniform(4, 10), rng)
    fat_signal = rng.uniform(1.5, 3) * host.tissue_level - darkest
    return host.pair + fat_signal * fat_fraction * off_resonance


def low_snr(host: SliceHost, rng: np.random.Generator) -> np.ndarray:
    """Rician noise in both phases. The SNR of gland falls to between 2 and 4, and the noise at least doubles."""
    level = max(host.tissue_level / rng.uniform(2, 4), 2 * host.noise_level)
    return host.pair + level * slices.noise(host.pair.shape, rng)


def ghosting(host: SliceHost, rng: np.random.Generator) -> np.ndarray:
    """Periodic motion during one phase, by 1 to 2.5 mm. It gives ghosts 8 to 25 mm apart along the phase encoding."""
    amplitude_mm, spacing_mm, start = rng.uniform(1, 2.5), rng.uniform(8, 25), rng.uniform(0, 2 * np.pi)

    def phase_errors(frequencies: np.ndarray) -> np.ndarray:
        position_mm = amplitude_mm * np.sin(2 * np.pi * frequencies * spacing_mm + start)
        return np.exp(2j * np.pi * frequencies * position_mm)

    return slices.in_one_phase(host, lambda phase: slices.filtered_in_k_space(phase, phase_errors, rng), rng)


def misregistration(host: SliceHost, rng: np.random.Generator) -> np.ndarray:
    """The patient moves by 3 to 7 mm between the phases. Each phase moves half of the way, to stay in the margin."""
    pre, post = host.pair
    half = slices.rigid_displacement(host, rng) / 2
    return np.stack([slices.warped(pre, -half), slices.warped(post, half)])


def reversed_subtraction(host: SliceHost, rng: np.random.Generator) -> np.ndarray:
    """The two phases are swapped."""
    return host.pair[::-1]


def weak_enhancement(host: SliceHost, rng: np.random.Generator) -> np.ndarray:
    """At most a tenth of the enhancement above the noise is left. The subtraction keeps its noise."""
    pre, post = host.pair
    subtraction, noise_level = post - pre, np.sqrt(2) * host.noise_level
    noise_share = noise_level / np.maximum(slices.local_rms(subtraction), noise_level)
    kept = noise_share + rng.uniform(0, 0.1) * (1 - noise_share)
    new_noise = noise_level * np.sqrt(1 - kept**2) * slices.noise(pre.shape, rng).real
    return np.stack([pre, pre + kept * subtraction + new_noise])


def signal_loss(host: SliceHost, rng: np.random.Generator) -> np.ndarray:
    """A coil element is dead: 50 to 75 % of the body keeps only 5 to 20 % of its signal, in both phases."""
    dead = slices.region(host, rng.uniform(0.5, 0.75), rng.uniform(6, 14), rng)
    return slices.attenuated(host, host.pair, 1 - rng.uniform(0.8, 0.95) * dead, rng)


def stripes(host: SliceHost, rng: np.random.Generator) -> np.ndarray:
    """A spike in the k-space of one phase: a wave of 2.5 to 12 mm, with 30 to 80 % of the signal of gland."""
    cycles = slices.distance_along_random_direction(host, rng) / rng.uniform(2.5, 12)
    offsets = rng.random((host.phases.shape[1], 1, 1))  # the wave also runs across the slices
    wave = rng.uniform(0.3, 0.8) * host.tissue_level * np.exp(2j * np.pi * (cycles + offsets))
    return slices.in_one_phase(host, lambda phase: phase + wave, rng)


def metal_artefact(host: SliceHost, rng: np.random.Generator) -> np.ndarray:
    """A magnetic dipole in the tissue. Its void is 20 to 36 mm wide, and its field displaces the signal around it."""
    depth = slices.smoothed(host.body.mean(axis=0), 8)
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
    return slices.attenuated(host, slices.warped(host.pair, displacement), pile_up * dephasing, rng)


def wrap_around(host: SliceHost, rng: np.random.Generator) -> np.ndarray:
    """Tissue from outside the field of view, as bright as gland or brighter, lies over 30 to 60 % of the body.

    It is the donor's pre-contrast image inside an outline of skin, so it does not enhance.
    """
    outline = slices.region(host, rng.uniform(0.3, 0.6), 1, rng)
    skin = 4 * outline * (1 - outline)
    anatomy = slices.smoothed(host.donor[0], 0.7)
    anatomy /= np.average(anatomy, weights=np.broadcast_to(outline, anatomy.shape)) or 1
    folded = rng.uniform(0.8, 1.5) * host.tissue_level * (outline * anatomy.clip(max=3) + skin)
    return host.pair + folded * np.exp(1j * rng.uniform(0, np.pi / 2))


def low_resolution(host: SliceHost, rng: np.random.Generator) -> np.ndarray:
    """Too few phase-encoding steps: both phases have pixels of 3 to 5 mm in one direction, with Gibbs ringing."""
    highest_frequency = 1 / (2 * rng.uniform(3, 5))
    return slices.filtered_in_k_space(host.pair, lambda frequencies: abs(frequencies) <= highest_frequency, rng)


def scale_mismatch(host: SliceHost, rng: np.random.Generator) -> np.ndarray:
    """The receiver's gain changes between the phases, by a factor of 1.6 to 3."""
    factor = rng.uniform(1.6, 3)
    return slices.in_one_phase(host, lambda phase: factor * phase, rng)


def contrast_in_pre(host: SliceHost, rng: np.random.Generator) -> np.ndarray:
    """The first two post-contrast phases are taken for the pair."""
    if len(host.phases) < 3:
        raise Unavailable
    return host.phases[1:3]


def mismatched_phases(host: SliceHost, rng: np.random.Generator) -> np.ndarray:
    """The pre-contrast phase is another patient's, at the same mean intensity."""
    pre, post = host.pair
    return np.stack([host.donor[0] * pre.mean() / host.donor[0].mean(), post])


DEVELOPMENT = (
    fat_suppression_failure,
    low_snr,
    ghosting,
    misregistration,
    reversed_subtraction,
    weak_enhancement,
    signal_loss,
)
HELD_OUT = (stripes, metal_artefact, wrap_around, low_resolution, scale_mismatch, contrast_in_pre, mismatched_phases)
FAULTS: dict[str, SliceFault] = {fault.__name__: fault for fault in (*DEVELOPMENT, *HELD_OUT)}
