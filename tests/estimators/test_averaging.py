"""Named observables of a state that breaks its symmetries, against sums over all states."""

import itertools

import netket as nk
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vmcshard
from tests import oracles
from vmcshard.geometry.zones import Zones

SITES = 6
RING = nk.graph.Chain(SITES)
MODEL = vmcshard.models.RBM(scale=0.2)


def within_errors(found, expected):
    return np.all(np.abs(found.mean - expected) <= 4 * found.error + 1e-9)


def spin_matrices(result):
    """ψ in the whole space, and σˣ, σʸ and σᶻ of each site there."""
    whole, spin = nk.hilbert.Spin(0.5, SITES), nk.operator.spin
    psi, state = np.zeros(whole.n_states, complex), result.to_netket()
    psi[oracles.numbers(whole, oracles.states(state.hilbert))] = oracles.state_of(result)
    axes = spin.sigmax, spin.sigmay, spin.sigmaz
    return psi, np.array([[oracles.dense(op(whole, i)) for i in range(SITES)] for op in axes])


def test_a_singlet_is_averaged_over_the_ring_and_over_spin_rotations(devices):
    devices(3)
    result = vmcshard.VMC(oracles.heisenberg(SITES), MODEL, graph=RING).run(0)
    psi, sigma = spin_matrices(result)
    pairs = np.einsum("ais,ajs->aij", (sigma @ psi).conj(), sigma @ psi).real
    turned = np.mean([np.roll(pairs.sum(0), (k, k), (0, 1)) for k in range(SITES)], axis=0)
    found = result.measure("correlations", "magnetization", "binder", "total_spin", samples=20000)
    assert found["correlations_zz"].averaged == "12 spatial symmetries and spin rotations"
    assert within_errors(found["correlations_zz"], turned / 3)
    sides = (-1.0) ** np.arange(SITES)
    assert within_errors(found["staggered_magnetization_squared"], sides @ turned @ sides / 108)
    assert not found["magnetization"].mean.any()

    # The six axes of an icosahedron average a polynomial of degree four as all axes do.
    golden = (1 + 5**0.5) / 2
    axes = [np.roll([0, 1, s * golden], k) for s, k in itertools.product((1, -1), range(3))]
    moments = np.einsum("na,i,aist->nst", axes / np.hypot(1, golden), sides, sigma)
    second, fourth = (
        np.mean(psi.conj() @ np.linalg.matrix_power(moments, n) @ psi).real for n in (2, 4)
    )
    fourth -= 0.8 * pairs.sum()  # the part of the total spin, which a singlet lacks
    assert within_errors(found["staggered_binder"], 1 - fourth / (3 * second**2))

    spin = nk.operator.spin
    own = result.expect(spin.sigmaz(result.to_netket().hilbert, 0), samples=20000)
    assert within_errors(own, (psi.conj() @ sigma[2, 0] @ psi).real)
    assert "no S(S + 1)" in " ".join(result.warnings)


@pytest.mark.parametrize(
    ("hamiltonian", "graph"),
    [
        (oracles.heisenberg(SITES, total_sz=1), RING),
        (oracles.heisenberg(SITES, J=-1.0), RING),
        (
            nk.operator.Heisenberg(
                nk.hilbert.Spin(0.5, 4, total_sz=0),
                star := nk.graph.Graph([(0, 1), (0, 2), (0, 3)]),
                sign_rule=False,
            ),
            star,
        ),
    ],
    ids=["triplet", "ferromagnet", "ferrimagnet"],
)
def test_no_other_multiplet_is_averaged_over_spin_rotations(hamiltonian, graph):
    result = vmcshard.VMC(hamiltonian, MODEL, graph=graph).run(0, measure={"samples": 64})
    found = result.measure("correlations", samples=512)
    assert "rotations" not in (found["correlations_zz"].averaged or "")


@given(
    st.sampled_from([nk.graph.Square, nk.graph.Honeycomb, nk.graph.Kagome]),
    st.booleans(),
    st.integers(0, 100),
)
def test_the_structure_factor_is_the_sum_over_all_pairs(kind, periodic, seed):
    graph = kind(3 if kind is nk.graph.Square else [3, 4], pbc=periodic)
    zones, pairs = Zones(graph), np.random.default_rng(seed).normal(size=(graph.n_nodes,) * 2)
    waves = np.exp(1j * zones.momenta @ graph.positions.T)
    expected = (waves @ (pairs + pairs.T) * waves.conj()).sum(axis=1).real / graph.n_nodes
    np.testing.assert_allclose(zones.transform(pairs + pairs.T), expected, atol=1e-9)
