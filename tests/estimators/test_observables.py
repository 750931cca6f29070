import functools
import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest
import scipy.linalg

import vmcshard
from tests import building, oracles
from vmcshard.estimators import observables
from vmcshard.estimators.local import rows_of
from vmcshard.geometry.zones import Zones
from vmcshard.models import RBM
from vmcshard.results.measurement import Measurement, context_of
from vmcshard.results.result import final_state_of

MODEL = RBM(dtype=complex, scale=0.25)


def sums_over_states(hamiltonian, graph, psi):
    hilbert, sites = hamiltonian.hilbert, hamiltonian.hilbert.size
    spin = (hilbert.local_size - 1) / 2
    whole, one = nk.hilbert.Spin(spin, sites), nk.hilbert.Spin(spin, 1)
    full = np.zeros(whole.n_states, complex)
    full[oracles.numbers(whole, oracles.states(hilbert))] = psi
    up, z = (oracles.dense(op(one, 0)) for op in (nk.operator.spin.sigmap, nk.operator.spin.sigmaz))

    def applied(matrix, site):
        factors = [matrix if k == site else np.eye(len(z)) for k in range(sites)]
        return functools.reduce(np.kron, factors) @ full

    images = np.array(
        [[applied(m, i) for i in range(sites)] for m in (up + up.T, -1j * (up - up.T), z)]
    )
    pairs = np.einsum("ais,ajs->aij", images.conj(), images).real
    waves = np.exp(1j * Zones(graph).momenta @ graph.positions.T)
    sides = (-1.0) ** np.arange(sites)
    dense = oracles.dense(hamiltonian)
    basis = np.stack([psi, dense @ psi], axis=1)
    return {
        "magnetization": (images @ full.conj()).real.T,
        "magnetization_squared": pairs[2].mean(),
        "staggered_magnetization_squared": sides @ pairs[2] @ sides / sites**2,
        "correlations": pairs.sum(axis=0),
        **{f"correlations_{2 * a}": pair for a, pair in zip("xyz", pairs, strict=True)},
        "structure_factor": np.einsum("qi,ij,qj->q", waves, pairs.sum(0), waves.conj()).real
        / sites,
        "lanczos": scipy.linalg.eigvalsh(basis.conj().T @ dense @ basis, basis.conj().T @ basis)[0],
    }


def written(simulation, hamiltonian, parameters):
    levels = simulation.problem.space.to_levels(oracles.states(hamiltonian.hilbert))
    signs = 1 - 2.0 * simulation.problem.sign.parity(levels)
    return levels, signs * oracles.amplitudes(MODEL, parameters, hamiltonian.hilbert)


@pytest.mark.parametrize(
    "hamiltonian",
    [
        oracles.heisenberg(4, total_sz=None),
        oracles.heisenberg(4, spin=1),
        oracles.heisenberg(4, spin=1, total_sz=None),
    ],
    ids=["spin 1/2", "spin 1, sector", "spin 1"],
)
def test_local_values_weighted_by_all_states_are_exact(hamiltonian):
    graph = nk.graph.Chain(4)
    simulation = building.simulation(hamiltonian, MODEL, graph=graph)
    assert simulation.problem.sign.sites
    levels, psi = written(simulation, hamiltonian, simulation.parameters)
    found = {}
    for name in ("magnetization", "structure_factor", "lanczos"):
        estimator = observables.estimator_for(name, context_of(simulation, -3.0)._replace(batch=50))

        def values(parameters, estimator=estimator):
            ratios, spins = simulation.ansatz.ratios(parameters), jnp.asarray(levels)
            rows, _ = rows_of(
                ratios, (*simulation.programs.on_host[1], *estimator.operators), spins
            )
            return estimator.values(ratios, rows, spins, jnp.arange(len(spins)))

        found |= estimator.finish(
            abs(psi) ** 2 @ np.asarray(jax.jit(values)(simulation.parameters))
        )
    for name, expected in sums_over_states(hamiltonian, graph, psi).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("origin", [0.0, -5.0])
def test_a_lanczos_step_from_some_neighbours_is_unbiased(origin):
    graph = nk.graph.Graph(list(itertools.combinations(range(8), 2)))
    hilbert = nk.hilbert.Spin(0.5, 8, total_sz=0)
    couplings = np.random.default_rng(0).normal(size=graph.n_edges)
    hamiltonian = sum(
        j * nk.operator.Heisenberg(hilbert, nk.graph.Graph([edge], 8), sign_rule=False)
        for j, edge in zip(couplings, graph.edges(), strict=True)
    )
    simulation = building.simulation(hamiltonian, MODEL)
    levels, psi = written(simulation, hamiltonian, simulation.parameters)
    estimator = observables.estimator_for(
        "lanczos", context_of(simulation, origin)._replace(batch=50)
    )

    @jax.jit
    def values(slot):
        ratios, spins = simulation.ansatz.ratios(simulation.parameters), jnp.asarray(levels)
        rows, _ = rows_of(ratios, simulation.programs.on_host[1], spins)
        return estimator.values(ratios, rows, spins, jnp.full(len(spins), slot))

    means = np.array([abs(psi) ** 2 @ np.asarray(values(slot)) for slot in range(800)])
    shifted = oracles.dense(hamiltonian) - origin * np.eye(len(psi))
    exact = [(psi.conj() @ np.linalg.matrix_power(shifted, n) @ psi).real for n in (1, 2, 3)]
    np.testing.assert_allclose(means[0, :2], exact[:2])
    error = means[:, 2].std() / np.sqrt(len(means))
    assert abs(means[:, 2].mean() - exact[2]) < 3 * error < 0.01 * exact[1] ** 1.5


class WithZeros(nn.Module):
    """It vanishes where the first three spins are up."""

    @nn.compact
    def __call__(self, spins):
        field = self.param("field", nn.initializers.normal(0.3), spins.shape[-1:], float)
        return jnp.where((spins[:, :3] > 0).all(axis=1), -jnp.inf, spins @ field)


def test_a_lanczos_step_is_right_where_psi_has_zeros():
    hamiltonian = oracles.ising(6)
    result = vmcshard.VMC(hamiltonian, WithZeros()).run(0, measure={"samples": 64})
    psi, dense = oracles.state_of(result), oracles.dense(hamiltonian)
    basis = np.stack([psi, dense @ psi], axis=1)
    exact = scipy.linalg.eigvalsh(basis.conj().T @ dense @ basis, basis.conj().T @ basis)[0]
    found = result.measure("lanczos", samples=50_000)["lanczos"]
    assert abs(found.mean - exact) < 4 * found.error < 0.1


@pytest.mark.parametrize("chains", [5, 100])
def test_sampled_observables_agree_within_their_errors(chains, devices):
    devices(3)
    # Unequal fields leave no symmetry to average over.
    hamiltonian, graph = oracles.heisenberg(6), nk.graph.Chain(6)
    hamiltonian += sum(
        i**2 / 50 * nk.operator.spin.sigmaz(hamiltonian.hilbert, i) for i in range(6)
    )
    sampler = vmcshard.Metropolis(chains=chains, samples=1000)
    result = vmcshard.VMC(hamiltonian, MODEL, graph=graph, sampler=sampler).run(0)
    _, psi = written(final_state_of(result).simulation, hamiltonian, result.parameters)
    expected = sums_over_states(hamiltonian, graph, psi)
    found = result.measure("Structure factor", "lanczos", samples=8500)
    assert found["lanczos"].samples == 8500
    assert abs(found["lanczos"].mean - expected["lanczos"]) < 4 * found["lanczos"].error < 0.5
    upper = np.triu_indices(6, 1)
    pulls = (found["correlations"].mean - expected["correlations"])[upper] / found[
        "correlations"
    ].error[upper]
    assert 0.4 < np.sqrt(np.mean(pulls**2)) < 1.8
    precise = result.expect(hamiltonian, error=0.03)
    assert 0.015 < precise.error <= 0.03
    assert abs(precise.mean - psi.conj() @ oracles.dense(hamiltonian) @ psi) < 4 * precise.error


@pytest.mark.parametrize(
    ("chains", "samples", "sweep"), [(128, 256, 6), (3, 3000, 1), (1, 2000, 6)]
)
def test_two_sigma_covers_the_exact_energy_over_200_seeds(chains, samples, sweep, optimised):
    hamiltonian = oracles.ising(6)
    sampler = vmcshard.Metropolis(chains=chains, samples=samples, sweep=sweep)
    simulation = building.simulation(hamiltonian, RBM(scale=0.25), sampler=sampler)
    psi = oracles.amplitudes(simulation.plan.model, simulation.parameters, hamiltonian.hilbert)
    exact, state, covered = (
        psi @ oracles.dense(hamiltonian) @ psi,
        simulation.state(0, simulation.parameters),
        [],
    )
    for seed in range(200):
        measurement = Measurement(
            simulation, state._replace(seed=simulation.programs.replicate(np.uint32(seed)))
        )
        found, _ = measurement.expect(
            simulation.problem.hamiltonian, measurement.wide.draws, samples
        )
        covered.append(abs(found.mean - exact) < 2 * found.error)
    assert 0.91 <= np.mean(covered) <= 0.99
    assert sweep > 1 or found.tau > 0.3
