"""The pair product against its formula and sums over all states."""

import itertools

import jax
import netket as nk
import numpy as np
import pytest

import vmcshard
from tests import building, oracles
from tests.building import local_values
from vmcshard.models import PairProduct

RING = nk.graph.Chain(8)


def parity(order):
    return (-1) ** sum(a > b for a, b in itertools.combinations(order, 2))


@pytest.mark.parametrize(("sites", "total_sz"), [(8, 0), (7, 0.5), (6, -1)])
def test_amplitudes_are_those_of_ordered_fermions(sites, total_sz):
    hamiltonian = oracles.heisenberg(sites, total_sz=total_sz)
    model = PairProduct(alpha=0.5, magnetisation=int(2 * total_sz))
    states = oracles.states(hamiltonian.hilbert)
    parameters = oracles.host(jax.jit(model.init)(jax.random.key(0), states[:1])["params"])
    f, v, w = model.matrices(parameters, sites)

    def amplitude(spins):
        many = spins == (-1 if total_sz < 0 else 1)
        ups, downs = np.flatnonzero(many), np.flatnonzero(~many)
        columns = [*downs, *range(sites, f.shape[1])]
        factor = np.exp(spins @ v @ spins / 2) * np.cosh(spins @ w).prod()
        return parity([*ups, *downs]) * np.linalg.det(f[np.ix_(ups, columns)]) * factor

    expected = np.array(list(map(amplitude, states)))
    found = oracles.amplitudes(model, parameters, hamiltonian.hilbert)
    assert abs(np.vdot(found, expected)) == pytest.approx(np.linalg.norm(expected), rel=1e-12)


@pytest.mark.parametrize(
    ("model", "momentum", "flip", "count"),
    [(PairProduct(2, True, alpha=0.5), 1, 1, 1), (PairProduct(), 0.5, -1, 3)],
)
def test_a_projected_run_lies_in_its_sector_and_agrees_with_the_full_sum(
    model, momentum, flip, count, devices
):
    devices(count)
    hamiltonian, sector = oracles.heisenberg(8), {"momentum": momentum, "spin_flip": flip}
    result = vmcshard.VMC(hamiltonian, model, graph=RING, symmetry=sector).run(
        8, measure={"samples": 4000}
    )
    psi, states = oracles.state_of(result), oracles.states(hamiltonian.hilbert)
    moved, flipped = (
        psi[oracles.numbers(hamiltonian.hilbert, other)]
        for other in (np.roll(states, 1, axis=1), -states)
    )
    assert np.cos(np.pi * momentum) == pytest.approx(np.vdot(psi, moved).real, abs=1e-9)
    assert abs(np.vdot(psi, moved)) == pytest.approx(1)
    np.testing.assert_allclose(flipped, flip * psi, atol=1e-10)
    assert abs(result.energy.mean - oracles.full_sum(hamiltonian, psi)[0]) < 4 * result.energy.error
    first = result.history[0]
    assert result.energy.mean < first["energy"] + 3 * first["error"]


@pytest.mark.slow
def test_a_cell_that_breaks_the_rotations_gets_them_back(devices, monkeypatch):
    monkeypatch.setattr("vmcshard.engine.build._WORTH_OPTIMISING", 0)
    devices(3)
    graph, hilbert = nk.graph.Square(4), nk.hilbert.Spin(0.5, 16, total_sz=0)
    hamiltonian = nk.operator.Heisenberg(hilbert, graph, sign_rule=False)
    model, sampler = PairProduct((4, 2), singlet=True), vmcshard.Metropolis(samples=96, chains=48)
    vmc = vmcshard.VMC(hamiltonian, model, graph=graph, symmetry="space_group", sampler=sampler)
    result = vmc.run(4, measure={"samples": 2400})
    psi, states = oracles.state_of(result), oracles.states(hilbert)
    for order in np.asarray(graph.space_group().to_array())[::9]:
        moved = psi[oracles.numbers(hilbert, states[:, order])]
        np.testing.assert_allclose(moved, psi, atol=1e-7)
    assert abs(result.energy.mean - oracles.full_sum(hamiltonian, psi)[0]) < 4 * result.energy.error


@pytest.mark.parametrize("kernels", [True, False])
def test_dimers_have_their_exact_energy_though_most_matrices_are_singular(kernels):
    graph, hilbert = nk.graph.Chain(8, max_neighbor_order=2), nk.hilbert.Spin(0.5, 8, total_sz=0)
    hamiltonian = nk.operator.Heisenberg(hilbert, graph, J=[1, 0.5], sign_rule=[False, False])
    compute, sampler = vmcshard.Compute(kernels=kernels), vmcshard.Metropolis(chains=16, warmup=40)
    simulation = building.simulation(hamiltonian, PairProduct(), compute=compute, sampler=sampler)
    pairs = simulation.plan.model.shared(8).pairs.parameters(np.kron(np.eye(4), [[0, 1], [1, 0j]]))
    parameters = {"pairs": pairs, "jastrow": 0 * simulation.parameters["jastrow"]}
    ansatz, tables = simulation.ansatz, simulation.programs.on_host[1][0]
    states = oracles.states(hilbert)
    levels, is_dimers = ansatz.space.to_levels(states), (states[:, ::2] != states[:, 1::2]).all(1)
    values = jax.jit(lambda p, s: local_values(ansatz.ratios(p), tables, s))(parameters, levels)
    assert np.isfinite(values).all()
    np.testing.assert_allclose(values[is_dimers], -12, atol=1e-6)
    spins = np.asarray(simulation.state(0, parameters).spins)
    assert (spins[:, ::2] != spins[:, 1::2]).all(), "chains that start on a node have left it"


def test_weight_decay_spares_the_pairs_whose_scale_means_nothing():
    moved = []
    for decay in (0, 5):
        optimizer, sampler = vmcshard.SPRING(weight_decay=decay), vmcshard.Metropolis(chains=16)
        settings = {"optimizer": optimizer, "sampler": sampler}
        simulation = building.simulation(oracles.heisenberg(6), PairProduct(), **settings)
        start = simulation.parameters | {"jastrow": 0 * simulation.parameters["jastrow"]}
        moved.append(simulation.step(simulation.state(0, start))[0].parameters["pairs"])
    assert not np.allclose(moved[0], start["pairs"])
    np.testing.assert_allclose(*moved, atol=1e-12)


@pytest.mark.parametrize(
    ("hamiltonian", "model", "words"),
    [
        (oracles.ising(8), PairProduct(), "fixed total Sz"),
        (oracles.heisenberg(8, spin=1), PairProduct(), "spins 1/2, not spin 1"),
        (oracles.heisenberg(8), PairProduct(cell=3), "must divide"),
        (oracles.heisenberg(8), PairProduct(antiperiodic=True), "needs a cell"),
        (oracles.heisenberg(8, total_sz=1), PairProduct(singlet=True), "total_sz = 0"),
    ],
)
def test_what_it_cannot_serve_is_refused(hamiltonian, model, words):
    with pytest.raises(vmcshard.InputError, match=words):
        vmcshard.VMC(hamiltonian, model, graph=RING)
