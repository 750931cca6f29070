"""The Pfaffian against its formula, and its mean-field starts against exact energies."""

import itertools

import jax
import netket as nk
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vmcshard
from tests import oracles
from vmcshard import trees
from vmcshard.config.run import Limits
from vmcshard.models import PairProduct, Pfaffian
from vmcshard.models.pfaffian.skew import log_pfaffian
from vmcshard.planning.problem import Problem
from vmcshard.recipes import candidates
from vmcshard.recipes.budget import Budget

PAULI = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_log_pfaffian = jax.jit(log_pfaffian)


def pfaffian(matrix):
    """By expansion along the first row."""
    others = (np.delete(np.arange(len(matrix)), [0, k]) for k in range(1, len(matrix)))
    minors = (pfaffian(matrix[np.ix_(rest, rest)]) for rest in others)
    return sum((-1) ** k * matrix[0, k + 1] * m for k, m in enumerate(minors)) if len(matrix) else 1


def kitaev(extent, couplings):
    graph = nk.graph.KitaevHoneycomb(extent)
    bonds = [k * np.kron(a, a).real for k, a in zip(couplings, PAULI, strict=True)]
    hilbert = nk.hilbert.Spin(0.5, graph.n_nodes)
    return nk.operator.GraphOperator(hilbert, graph, [], bonds, [0, 1, 2]), graph


def free_fermions(extent, couplings, twist):
    """The lowest energy of the Kitaev model without fluxes, whatever the fermions' parity."""
    k = 2 * np.pi * (np.indices(extent).reshape(2, -1).T + np.divide(twist, 2)) / extent
    return -np.abs(couplings[0] + np.exp(1j * k) @ couplings[1:]).sum()


@given(st.integers(0, 10**6), st.floats(0, 0.6))
def test_the_pfaffian_of_a_matrix_with_zeros(seed, share):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.normal(size=(6, 6, 2)) @ [1, 1j] * (rng.random((6, 6)) >= share), 1)
    found = np.exp(_log_pfaffian(upper - upper.T))
    assert found == pytest.approx(pfaffian(upper - upper.T), abs=1e-6)


@pytest.mark.parametrize("sites", [4, 5])
def test_amplitudes_are_those_of_the_occupied_orbitals(sites):
    model, hilbert = Pfaffian(alpha=0.5), nk.hilbert.Spin(0.5, sites)
    states = oracles.states(hilbert)
    parameters = oracles.host(jax.jit(model.init)(jax.random.key(0), states[:1])["params"])
    f, v, w = model.matrices(parameters, sites)

    def amplitude(spins):
        orbitals = [*(2 * np.arange(sites) + (spins < 0)), *[2 * sites] * (sites % 2)]
        factor = np.exp(spins @ v @ spins / 2) * np.cosh(spins @ w).prod()
        return pfaffian(f[np.ix_(orbitals, orbitals)]) * factor

    expected = np.array(list(map(amplitude, states)))
    found = oracles.amplitudes(model, parameters, hilbert)
    assert abs(np.vdot(found, expected)) == pytest.approx(np.linalg.norm(expected), rel=1e-12)


def kitaev_energies_of_starts(model, hamiltonian, graph, couplings):
    """The Kitaev model's local energy in each of the starts for this Hamiltonian."""
    problem, rng = Problem.of(hamiltonian, graph, "none"), np.random.default_rng(0)
    model, sites = model.adapted(problem.space, graph, problem.hamiltonian, None), graph.n_nodes
    own = jax.jit(model.init)(jax.random.key(0), np.ones((1, sites), np.int8))["params"]
    starts = model.starts(trees.named(own), problem.hamiltonian, problem.space, 1, rng)
    # A state near an eigenstate has about the same local energy on all its likely configurations.
    spins, found, log_psi = rng.choice([-1, 1], (32, sites)), [], jax.jit(model.apply)
    others = np.repeat(spins[:, None], 1 + graph.n_edges, axis=1)
    elements = np.zeros(others.shape[:2])
    for k, (i, j, colour) in enumerate(graph.edges(return_color=True), 1):
        zz = spins[:, i] * spins[:, j]
        elements[:, k] = couplings[colour] * [1, -zz, zz][colour]
        others[:, k, [i, j]] *= 1 if colour == 2 else -1
    for weights in starts["mean-field"]:
        logs = np.asarray(log_psi({"params": weights}, others))
        local = (elements * np.exp(logs - logs[:, :1])).sum(axis=1)
        found.append(local[logs[:, 0].real.argmax()])
    return np.array(found)


def test_a_start_is_the_ground_state_of_an_anisotropic_kitaev_model():
    couplings = [1, -0.7, 0.9]
    found = kitaev_energies_of_starts(Pfaffian(cell=1), *kitaev([3, 3], couplings), couplings)
    twists = itertools.product((0, 1), repeat=2)
    exact = min(free_fermions([3, 3], couplings, twist) for twist in twists)
    assert min(abs(found - exact)) < 5e-3


@pytest.mark.slow
def test_a_weak_field_does_not_hide_the_kitaev_liquid():
    hamiltonian, graph = kitaev([4, 4], [1, 1, 1])
    spin = nk.operator.spin
    for site, part in itertools.product(range(32), (spin.sigmax, spin.sigmay, spin.sigmaz)):
        hamiltonian = hamiltonian - 0.17 * part(hamiltonian.hilbert, site, dtype=complex)
    found = kitaev_energies_of_starts(Pfaffian(2, True), hamiltonian, graph, [1, 1, 1])
    assert min(abs(found + 25.128174)) < 2e-2


def test_the_first_candidate_has_the_boundary_conditions_of_the_ground_state():
    hamiltonian, graph = kitaev([4, 4], [-1, -1, -1])
    found = candidates.for_problem(Problem.of(hamiltonian, graph, "none"), Budget(Limits(9)))
    # Three conditions are images of each other, and get one trial. The fourth has the lowest free
    # fermions, but an odd number of them, which is no state of spins.
    assert [next(found).model.antiperiodic for _ in range(2)] == [(True, True), None]


def test_an_odd_number_of_sites_on_three_devices(devices):
    devices(3)
    hilbert, graph = nk.hilbert.Spin(0.5, 7), nk.graph.Chain(7, pbc=False)
    bond = np.einsum("ab,aij,bkl->ikjl", [[1, 0.4, 0], [0, 0.6, 0.3], [0.2, 0, 1]], PAULI, PAULI)
    hamiltonian = nk.operator.GraphOperator(hilbert, graph, [0.3 * PAULI[1]], [bond.reshape(4, 4)])
    result = vmcshard.VMC(hamiltonian, Pfaffian(), graph=graph).run(100)
    energy = oracles.full_sum(hamiltonian, oracles.state_of(result))[0]
    assert energy == pytest.approx(oracles.lowest(hamiltonian), rel=1e-3)
    assert abs(result.energy.mean - energy) < 4 * result.energy.error


@pytest.mark.parametrize("kind", [PairProduct, Pfaffian])
def test_weights_of_the_bulk_repeat_along_open_directions_and_widen_unchanged(kind):
    graph, hilbert = nk.graph.Grid([4, 2], pbc=False), nk.hilbert.Spin(0.5, 8, total_sz=0)
    bulk = kind(cell=(1, 2), bulk=True, graph=graph)
    weights = oracles.host(
        jax.jit(bulk.init)(jax.random.key(0), np.ones((1, 8), np.int8))["params"]
    )
    for matrix in bulk.matrices(weights, 8)[:2]:
        step = len(matrix) // 4
        np.testing.assert_array_equal(matrix[step:, step:], matrix[:-step, :-step])
    free = bulk.larger_models()[0]
    wider = free.transfer_weights(bulk, weights, {})
    assert len(wider["pairs"]) > 2 * len(weights["pairs"])
    np.testing.assert_allclose(
        oracles.amplitudes(free, wider, hilbert), oracles.amplitudes(bulk, weights, hilbert)
    )


def test_larger_spins_are_refused():
    with pytest.raises(vmcshard.InputError, match="Pfaffian needs spins 1/2, not spin 1"):
        vmcshard.VMC(oracles.heisenberg(4, spin=1), Pfaffian())
