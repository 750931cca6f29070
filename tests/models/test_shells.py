"""An RBM's Jastrow factor, with a weight for each distance."""

import itertools

import netket as nk
import numpy as np
import pytest

import vmcshard
from tests import oracles
from vmcshard.models import RBM
from vmcshard.models.rbm.ansatz import RBMAnsatz
from vmcshard.operators.convert import space_of
from vmcshard.symmetry import elements
from vmcshard.symmetry.cells import Cells
from vmcshard.symmetry.projector import Projector

RING = nk.graph.Chain(6)
WEIGHTS = np.array([0.5, -0.3, 0.2, 0.1])


def log_factor(spins):
    pairs = itertools.product(range(6), repeat=2)
    return (
        sum(WEIGHTS[min((i - j) % 6, (j - i) % 6)] * spins[:, i] * spins[:, j] for i, j in pairs)
        / 2
    )


@pytest.mark.parametrize("graph", [RING, nk.graph.Graph(RING.edges())], ids=["lattice", "bonds"])
@pytest.mark.parametrize("order", [[5, 4, 3, 2, 1, 0], [1, 0, 2, 3, 4, 5]], ids=["mirror", "swap"])
def test_each_term_has_the_factor_of_its_own_configuration(graph, order):
    space = space_of(oracles.heisenberg(6, spin=1))
    ansatz = RBMAnsatz(RBM(bias=False, graph=graph, jastrow=True), space)
    parameters = {"Dense": {"kernel": 0 * ansatz.init(0)["Dense"]["kernel"]}, "jastrow": WEIGHTS}
    group = elements.of(np.array([range(6), order]))
    projected = ansatz.projected(Projector.plain(group, [1, 1], "two terms"))
    levels = space.probes(10)
    spins = space.to_values(levels)
    expected = np.logaddexp(log_factor(spins), log_factor(spins[:, order]))
    fast = projected.ratios(parameters)
    found = (
        fast.connected(levels, []).log_modulus if fast else projected.log_psi(parameters, levels)
    )
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_a_larger_lattice_keeps_the_weight_of_each_distance():
    small = RBM(invariant=True, graph=Cells.of(RING), jastrow=True)
    weights = {"Dense/kernel": np.ones((6, 1)), "jastrow": WEIGHTS}
    grown = small.clone(graph=nk.graph.Chain(10)).transfer_weights(small, weights, {})
    np.testing.assert_allclose(grown["jastrow"], [*WEIGHTS, 0.1, 0.1])


def test_a_phase_is_refused():
    with pytest.raises(vmcshard.InputError, match="real dtype, or set positive"):
        vmcshard.VMC(oracles.ising(6), RBM(dtype=complex, jastrow=True), graph=RING).run(0)
