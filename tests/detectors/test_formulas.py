"""Formulas against values worked out by hand, or by another library."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from qa_node.detectors import calibration, diffusion, histogram, memory_bank, ra
from qa_node.detectors.base import DetectorContext, Lazy
from qa_node.detectors.ra_network import Posterior
from qa_node.detectors.recipes import load_recipes


def test_the_search_finds_the_true_distance():
    points = torch.randn(5300, 40, generator=torch.Generator().manual_seed(0))
    bank, queries = points[:5000], points[5000:]
    expected = cdist(queries, bank).min(axis=1)
    np.testing.assert_allclose(memory_bank.nearest_distances(bank, queries), expected, rtol=1e-4)


def test_the_coreset_takes_the_farthest_point_each_time():
    points = torch.tensor([[0.0], [1], [2], [6], [7], [20]])
    assert points[memory_bank.coreset(points, 4, torch.Generator())].ravel().tolist() == [20, 0, 7, 2]


def test_kl_divergence():
    mean, log_variance = torch.tensor([[0.5, -1.0]]), torch.tensor([[0.3, -2.0]])
    normal = torch.distributions.Normal
    expected = torch.distributions.kl_divergence(normal(mean, (log_variance / 2).exp()), normal(0, 1)).sum()
    assert float(Posterior(mean, log_variance, []).divergence()) == pytest.approx(float(expected))


def test_the_auto_encoders_terms():
    assert ra.squared_error(torch.ones(2, 1, 3, 3), torch.full((2, 1, 3, 3), 3.0)).tolist() == [36, 36]
    # exp(-2 * 0.01 * (0.5 * 10 + 128 * 0.25))
    assert float(ra.exp_elbo(torch.tensor([10.0]), torch.tensor([0.25]), 0.01)) == pytest.approx(math.exp(-0.74))
    # Orthogonal unit vectors: half of a mean squared difference of 1, and a cosine of 0.
    assert float(ra.embedding_loss([torch.tensor([[1.0, 0]])] * 2, [torch.tensor([[0, 1.0]])] * 2)) == pytest.approx(3)


def test_the_noise_schedule():
    assert diffusion.ALPHAS_CUMPROD[[0, 250, 500, 750]].tolist() == pytest.approx(
        [0.9985, 0.50842, 0.11492, 0.00833], abs=1e-5
    )


def test_a_perfect_noise_predictor_recovers_the_latents():
    clean, noise = torch.randn(2, 3, 5, generator=torch.Generator().manual_seed(0))
    starts = [10, 330, 990]
    noisy = diffusion.noised(clean, noise, torch.tensor(starts))
    recovered = diffusion.denoised(lambda state, _: noise[-len(state) :], noisy, starts, 10)
    np.testing.assert_allclose(recovered, clean, atol=1e-3)


def test_the_batched_sampler_equals_one_walk_at_a_time():
    def predict(state, levels):
        return torch.sin(state + levels[:, None] / 300)

    def walk(state, start):
        past, shares = [], diffusion.ALPHAS_CUMPROD.double().numpy()
        for level in range(start, -1, -50):
            past.insert(0, np.sin(state + level / 300))
            weights = [[1], [3 / 2, -1 / 2], [23 / 12, -16 / 12, 5 / 12], [55 / 24, -59 / 24, 37 / 24, -9 / 24]]
            noise = np.dot(weights[min(len(past), 4) - 1], past[:4])
            now, then = shares[level], shares[level - 50] if level else 1
            state = np.sqrt(then / now) * state + (np.sqrt(1 - then) - np.sqrt(then * (1 - now) / now)) * noise
        return state

    starts = [50, 150, 450]
    ours = diffusion.denoised(predict, torch.full((3, 1), 0.7), starts, 50)
    np.testing.assert_allclose(ours[:, 0], [walk(0.7, start) for start in starts], rtol=1e-4)


def test_the_transformer_gives_a_probability_distribution_and_cannot_look_ahead():
    detector = load_recipes(["vqgan-transformer"], "quick")[0].build(DetectorContext())
    tokens = torch.zeros(32, 2, 8, 8, dtype=torch.long)
    tokens[:, -1, -1, -1] = torch.arange(32)
    with torch.no_grad():
        surprise = detector.negative_log_likelihood(tokens).flatten(1)
    np.testing.assert_allclose(surprise[:, :-1], surprise[:1, :-1].expand(32, -1), atol=1e-5)
    assert 0.9 < float((-surprise[:, -1]).exp().sum()) < 1  # the rest is the start token's


def test_hellinger_distance():
    detector = histogram.Histogram(histogram.HistogramOptions(bins=2), DetectorContext())
    half, quarter = (np.broadcast_to((np.arange(8) < n)[:, None, None], (8, 16, 16)).astype(np.float32) for n in (4, 2))
    detector.fit([half], [])
    assert detector.score(quarter).value == pytest.approx(math.sqrt(1 - math.sqrt(0.5 * 0.75) - math.sqrt(0.5 * 0.25)))


def test_conformal_values():
    assert calibration.p_value([1, 2, 3, 4], 3) == 3 / 5
    assert [calibration.patients_needed(rate) for rate in (0.01, 0.05, 0.3)] == [99, 19, 3]
    assert calibration.threshold(range(98), 0.01) is None and calibration.threshold(range(99), 0.01) == 98


@given(st.lists(st.integers(0, 30), max_size=60), st.integers(-1, 31), st.sampled_from([0.01, 0.05, 0.1, 0.25]))
def test_the_threshold_flags_exactly_the_small_p_values(normals, score, rate):
    limit = calibration.threshold(normals, rate)
    assert (limit is not None and score > limit) == (calibration.p_value(normals, score) <= rate + 1e-12)


@given(st.integers(1, 400), st.sampled_from([0.01, 0.1]))
def test_a_patient_is_in_one_part_only(count, rate):
    patients = [str(n) for n in range(count)]
    split = calibration.split_patients(patients * 2, rate, seed=0)
    assert sorted(split.train + split.validation + split.calibration) == sorted(patients) and split.train


def test_an_error_in_a_loader_does_not_pass_for_the_end_of_the_values():
    with pytest.raises(IndexError):
        list(Lazy([lambda: 1, [].pop, lambda: 3]))
