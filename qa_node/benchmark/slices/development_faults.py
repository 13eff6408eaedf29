"""The half of the faults that a detector may be developed on. Each is a `simulation.Fault`."""

import numpy as np

from qa_node.benchmark.slices import simulation
from qa_node.benchmark.slices.simulation import Fault, Host


def fat_suppression_failure(host: Host, rng: np.random.Generator) -> np.ndarray:
    """In 50 to 100 % of the body, fat is 1.5 to 3 times as bright as gland, in both phases.

    Fat is the tissue that is dark in both phases.
    """
    brightness = simulation.smoothed(host.pair.mean(axis=0), 0.7)
    darkest = np.percentile(brightness[host.body], 20)
    gland = max(1.1 * host.tissue_level, 1.5 * darkest)
    fat_fraction = np.clip((gland - brightness) / (gland - darkest), 0, 1) * simulation.smoothed(host.body, 0.7)
    off_resonance = simulation.region(host, rng.uniform(0.5, 1), rng.uniform(4, 10), rng)
    fat_signal = rng.uniform(1.5, 3) * host.tissue_level - darkest
    return host.pair + fat_signal * fat_fraction * off_resonance


def low_snr(host: Host, rng: np.random.Generator) -> np.ndarray:
    """Rician noise in both phases. The SNR of gland falls to between 2 and 4, and the noise at least doubles."""
    level = max(host.tissue_level / rng.uniform(2, 4), 2 * host.noise_level)
    return host.pair + level * simulation.noise(host.pair.shape, rng)


def ghosting(host: Host, rng: np.random.Generator) -> np.ndarray:
    """Periodic motion during one phase, by 1 to 2.5 mm. It gives ghosts 8 to 25 mm apart along the phase encoding."""
    amplitude_mm, spacing_mm, start = rng.uniform(1, 2.5), rng.uniform(8, 25), rng.uniform(0, 2 * np.pi)

    def phase_errors(frequencies: np.ndarray) -> np.ndarray:
        position_mm = amplitude_mm * np.sin(2 * np.pi * frequencies * spacing_mm + start)
        return np.exp(2j * np.pi * frequencies * position_mm)

    return simulation.in_one_phase(host, lambda phase: simulation.filtered_in_k_space(phase, phase_errors, rng), rng)


def misregistration(host: Host, rng: np.random.Generator) -> np.ndarray:
    """The patient moves by 3 to 7 mm between the phases. Each phase moves half of the way, to stay in the margin."""
    pre, post = host.pair
    half = simulation.rigid_displacement(host, rng) / 2
    return np.stack([simulation.warped(pre, -half), simulation.warped(post, half)])


def reversed_subtraction(host: Host, rng: np.random.Generator) -> np.ndarray:
    """The two phases are swapped."""
    return host.pair[::-1]


def weak_enhancement(host: Host, rng: np.random.Generator) -> np.ndarray:
    """At most a tenth of the enhancement above the noise is left. The subtraction keeps its noise."""
    pre, post = host.pair
    subtraction, noise_level = post - pre, np.sqrt(2) * host.noise_level
    noise_share = noise_level / np.maximum(simulation.local_rms(subtraction), noise_level)
    kept = noise_share + rng.uniform(0, 0.1) * (1 - noise_share)
    new_noise = noise_level * np.sqrt(1 - kept**2) * simulation.noise(pre.shape, rng).real
    return np.stack([pre, pre + kept * subtraction + new_noise])


def signal_loss(host: Host, rng: np.random.Generator) -> np.ndarray:
    """A coil element is dead: 50 to 75 % of the body keeps only 5 to 20 % of its signal, in both phases."""
    dead = simulation.region(host, rng.uniform(0.5, 0.75), rng.uniform(6, 14), rng)
    return simulation.attenuated(host, host.pair, 1 - rng.uniform(0.8, 0.95) * dead, rng)


DEVELOPMENT_FAULTS: dict[str, Fault] = {
    fault.__name__: fault
    for fault in (
        fat_suppression_failure,
        low_snr,
        ghosting,
        misregistration,
        reversed_subtraction,
        weak_enhancement,
        signal_loss,
    )
}
