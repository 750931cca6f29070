import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from vmcshard.estimators.statistics import Accumulator


def correlated(rng, chains, length, tau):
    """A stationary AR(1) process of variance 1, in which 1 + 2τ = (1 + ρ)/(1 − ρ)."""
    rho = tau / (1 + tau)
    noise = rng.normal(size=(chains, length)) * np.sqrt(1 - rho**2)
    start = rho * rng.normal(size=(chains, 1))
    return scipy.signal.lfilter([1], [1, -rho], noise, zi=start)[0]


def estimate(values, **options):
    accumulator = Accumulator(len(values), **options)
    accumulator.add(values)
    return accumulator.estimate()


@pytest.mark.parametrize(
    ("chains", "length", "tau"),
    [
        (500, 1, 0),
        (200, 4, 1),
        (32, 500, 60),
        (4, 3000, 20),
        (1, 20000, 20),
        (8, 200, 60),
        (2, 500, 0),
    ],
)
def test_two_sigma_covers_the_truth(chains, length, tau):
    rng = np.random.default_rng(1)
    found = [estimate(correlated(rng, chains, length, tau)) for _ in range(400)]
    assert 0.91 < np.mean([abs(e.mean) < 2 * e.error for e in found]) < 0.99
    if tau and length > 5 * tau:
        assert np.median([e.tau for e in found]) == pytest.approx(tau, rel=0.3)


def test_one_sample_a_chain_has_an_error_but_no_tau_or_r_hat():
    values = np.random.default_rng(0).normal(size=(100, 1))
    found = estimate(values)
    assert found.error == pytest.approx(values.std(ddof=1) / 10)
    assert (found.tau, found.r_hat) == (None, None)


def test_r_hat_shows_chains_that_disagree():
    values = np.random.default_rng(0).normal(size=(20, 400))
    assert estimate(values).r_hat == pytest.approx(1, abs=0.01)
    assert estimate(values + np.arange(20)[:, None] % 2 * 2).r_hat > 1.3


@given(st.sampled_from([1, 3, 20]), st.lists(st.integers(1, 3000), min_size=2, max_size=5))
def test_pieces_add_up_to_the_whole(chains, lengths):
    rng = np.random.default_rng(0)
    values = 1e6 + rng.normal(size=(chains, sum(lengths) + 4)) * (1 + 2j)
    accumulator = Accumulator(chains, hermitian=False)
    for piece in np.split(values, np.cumsum(lengths), axis=1):
        accumulator.add(piece)
    found = accumulator.estimate()
    assert found.mean == pytest.approx(values.mean(), rel=1e-13)
    assert found.variance == pytest.approx(values.var(), rel=1e-7)
    assert found.error == pytest.approx(estimate(values, hermitian=False).error, rel=1e-6)
    assert found.error**2 == pytest.approx(found.variance * (1 + 2 * found.tau) / values.size)


def test_weighted_means_are_covered_and_uneven_weights_show():
    """Samples of a normal distribution of width 2, weighted to one of width 1."""
    rng, covered = np.random.default_rng(2), []
    for _ in range(400):
        x, accumulator = 2 * correlated(rng, 32, 100, 2), Accumulator(32)
        accumulator.add(x**2, np.exp(-3 / 8 * x**2))
        found = accumulator.estimate()
        covered.append(abs(found.mean - 1) < 2 * found.error)
    assert 0.91 < np.mean(covered) < 0.99
    assert found.variance == pytest.approx(2, rel=0.15)
    assert accumulator.support().by_weight / x.size == pytest.approx(7**0.5 / 4, rel=0.05)


def test_no_error_bar_is_below_rounding():
    assert estimate(np.full((20, 10), 3.0), floor=1e-14).error == 1e-14
