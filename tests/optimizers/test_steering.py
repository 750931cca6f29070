"""The rules of the steering against NumPy, on three devices."""

import jax
import numpy as np
import pytest

import vmcshard
from tests import building, oracles
from vmcshard.engine.programs import Program
from vmcshard.engine.state import Local
from vmcshard.optimizers import steering
from vmcshard.parallel.mesh import REPLICATED, SHARDED

RING = oracles.heisenberg(6, total_sz=None)
SPINS = np.array(oracles.states(RING.hilbert), np.int8)[:63]


@pytest.fixture
def simulation(devices):
    devices(3)
    model, sampler = vmcshard.models.RBM(scale=0.3), vmcshard.Metropolis(chains=63, samples=63)
    return building.simulation(RING, model, sampler=sampler)


def log_psi(parameters):
    angles = SPINS @ parameters["Dense"]["kernel"] + parameters["Dense"]["bias"]
    return np.log(np.cosh(angles)).sum(axis=1) + SPINS @ parameters["visible_bias"]


def test_a_step_is_cut_to_where_its_prediction_misses_three_tenths(simulation):
    engine, start, rng = simulation.programs.engine, simulation.parameters, np.random.default_rng(0)
    direction = jax.tree.map(lambda a: rng.normal(size=a.shape), start)
    weights = np.exp(2 * log_psi(start)) / np.exp(2 * log_psi(start)).sum()

    def change(length):
        return log_psi(jax.tree.map(lambda a, d: a + length * d, start, direction)) - log_psi(start)

    def norm(values):
        return np.sqrt(weights @ (values - weights @ values) ** 2)

    def share(length, spins, weights, change):
        x = engine.jacobian(start, Local(spins, (), weights, weights < 0), weights)
        return steering.linear_share(x, length * x.coordinates.flatten(direction), change)

    program = Program(engine, share, (REPLICATED, SHARDED, SHARDED, SHARDED), REPLICATED, True)
    slope, found = (change(1e-6) - change(-1e-6)) / 2e-6, []
    for length in (0.01, 0.5, 2.0):
        ratios = np.exp(change(length)) / (weights @ np.exp(change(length)))
        miss = min(norm(ratios - length * slope), norm(change(length) - length * slope))
        given = np.float64(length), SPINS[:, None], weights[:, None], change(length)
        found.append(float(program(*given)))
        assert found[-1] == pytest.approx(min(0.3 * norm(length * slope) / miss, 1), rel=1e-6)
    assert found[0] == 1 > found[1] > found[2]


def test_samples_on_a_hidden_peak_count_as_usual_ones_with_its_mean_energy(simulation):
    rules = steering.Steering(frequency=2, spread=0)

    def capped(weights, energies):
        return rules.capped(rules.init({}), weights, energies, 63)

    program = Program(simulation.programs.engine, capped, (SHARDED, SHARDED), SHARDED, True)
    weights, energies = np.ones((63, 1)), np.zeros((63, 1))
    weights[[5, 40], 0], energies[[5, 40], 0] = (3e6, 1e6), (20, -4)
    found, deviations, on_peak = map(np.ravel, program(weights, energies))
    assert np.flatnonzero(on_peak).tolist() == [5, 40] and (found == 1).all()
    np.testing.assert_allclose(deviations, 14 * (on_peak - 2 / 63))
    # At a usual energy they are rightly heavy, and keep more weight than the others.
    found, _, on_peak = map(np.ravel, program(weights, energies / 100))
    assert not on_peak.any() and found[5] == found[40] > 10 * found[0]
