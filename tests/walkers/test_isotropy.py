"""The guide of an isotropic antiferromagnet, against states whose total spin is known."""

import netket as nk
import numpy as np
import pytest

import vmcshard
from tests import oracles
from vmcshard.planning.problem import Problem
from vmcshard.results.sought_symmetries import sublattice_signs
from vmcshard.walkers import isotropy
from vmcshard.walkers.jastrow import Weights


@pytest.mark.parametrize("total_sz", [0, 1, -2])
def test_a_squeezed_haldane_shastry_state_is_restored(total_sz):
    problem = Problem.of(ring := oracles.heisenberg(12, total_sz=total_sz), None, "auto")
    apart, signs = np.subtract.outer(*[np.arange(12)] * 2), sublattice_signs(problem)
    exact = 2 * np.log(abs(np.sin(np.pi * apart / 12)) + np.eye(12))
    squeezed, spins = exact - np.outer(signs, signs) / 40, -oracles.states(ring.hilbert) / 2
    shares = np.exp((spins @ squeezed * spins).sum(axis=1))
    found = isotropy.restored(Weights(squeezed, np.zeros(12)), spins, shares, signs, problem.space)
    np.testing.assert_allclose(found.v, exact, atol=2e-4)
    nearly = Weights(exact - np.outer(signs, signs) / 80, np.zeros(12))
    mixed = np.exp((spins @ (exact + nearly.v) * spins).sum(axis=1) / 2)
    walkers = np.random.default_rng(0).choice(spins, 500, p=mixed / mixed.sum())
    found = isotropy.restored(nearly, walkers, None, signs, problem.space)
    np.testing.assert_allclose(found.v, exact, atol=2e-4)


def test_the_raised_amplitudes_of_spin_1_give_the_total_spin():
    hilbert, rng = nk.hilbert.Spin(1, 4, total_sz=0), np.random.default_rng(0)
    spins, signs, v = oracles.states(hilbert) / 2, (-1) ** np.arange(4), rng.normal(size=(4, 4))
    weights = Weights((v + v.T) / 4, rng.normal(size=4) / 4)
    g = np.exp(spins @ weights.a + (spins @ weights.v * spins).sum(axis=1) / 2)
    apart = spins[:, None] - spins
    # The elements of S⁻S⁺ are 2 for every pair of spins 1 that can make the move.
    matrix = 2.0 * (abs(apart).sum(axis=2) == 2) + np.diag(2 * (spins < 1).sum(axis=1))
    sign = (-1.0) ** (spins @ (signs < 0))
    found = isotropy._raised(weights, spins, signs, 1).sum(axis=1)
    np.testing.assert_allclose(found, matrix @ (sign * g) / (sign * g))


def test_only_the_top_of_a_multiplet_has_sublattice_signs():
    def signs(graph, total_sz):
        hilbert = nk.hilbert.Spin(0.5, graph.n_nodes, total_sz=total_sz)
        return sublattice_signs(Problem.of(nk.operator.Heisenberg(hilbert, graph), graph, "auto"))

    star = nk.graph.Graph([(0, 1), (0, 2), (0, 3)])
    assert signs(star, 0) is None
    assert abs(signs(star, -1).sum()) == 2
    assert signs(nk.graph.Chain(5), 0.5) is None


@pytest.mark.slow
def test_a_short_walk_has_the_order_of_a_singlet_on_144_sites():
    """The references are those of quantum Monte Carlo."""
    graph = nk.graph.Square(12)
    hilbert = nk.hilbert.Spin(0.5, 144, total_sz=0)
    hamiltonian = nk.operator.Heisenberg(hilbert, graph, sign_rule=False)
    result = vmcshard.VMC(hamiltonian, graph=graph).run(150, measure={"refine": False})
    found = result.measure("gfmc", "magnetization", samples=60_000)
    energy, order = found["gfmc"], found["gfmc_staggered_magnetization_squared"]
    assert abs(energy.mean + 576 * 0.670685) < 3 * energy.error < 0.2
    assert abs(0.75 * order.mean - 0.1474) < 3 * 0.75 * order.error < 0.07
