"""The energy's estimate, on series whose answer is known."""

import numpy as np
import pytest
import scipy.signal

from vmcshard.walkers import plateaus


def growth(seed, size=0.02, memory=0.8, count=4096):
    """Gaussian logarithms, whose product grows at the rate that the second value gives."""
    noise = np.random.default_rng(seed).normal(0, size, count + 100)
    return scipy.signal.lfilter([1], [1, -memory], noise)[100:], (size / (1 - memory)) ** 2 / 2


@pytest.mark.parametrize("size", [0.004, 0.03])
def test_the_bias_of_a_finite_population_is_removed_within_honest_error_bars(size):
    series = [growth(seed, size) for seed in range(200)]
    found = [plateaus.energy(logs + 3, 0.5) for logs, _ in series]
    distances = np.array([(e.mean + 2 * (3 + series[0][1])) / e.error for e in found])
    assert np.mean(np.abs(distances) < 2) > 0.92
    assert 0.6 < distances.std() < 1.15
    assert abs(distances.mean()) < 0.4
    assert np.mean([e.has_settled and e.is_unbiased for e in found]) > 0.9


def test_a_slow_start_is_left_out():
    logs, rate = growth(0, 0.002)
    found = plateaus.energy(logs - 0.3 * np.exp(-np.arange(4096) / 150), 1)
    assert found.has_settled
    assert found.first_bin > 4
    assert found.mean == pytest.approx(-rate, abs=3 * found.error)


def test_an_energy_that_still_falls_has_no_plateau():
    found = plateaus.energy(growth(0, 0.002)[0] - 0.3 * np.exp(-np.arange(4096) / 2000), 1)
    assert not found.has_settled
    assert found.error > 0.03


def test_a_guide_that_is_exact_has_its_energy():
    found = plateaus.energy(np.full(128, 0.7), 0.1)
    assert found.mean == pytest.approx(-7, abs=1e-12)
    assert found.error < 1e-11
    assert found.has_settled
    assert found.is_unbiased
