import jax
import netket as nk
import numpy as np
import pytest

import vmcshard
from tests import building, networks, oracles
from tests.building import local_values
from tests.commands import with_core
from vmcshard.models import RBM
from vmcshard.models.flax_adapter import FlaxAnsatz
from vmcshard.models.forward import ForwardRatios
from vmcshard.models.rbm.ansatz import RBMAnsatz
from vmcshard.operators.convert import convert, space_of
from vmcshard.operators.tables import Tables
from vmcshard.sampling.moves import Proposal

STRINGS = nk.operator.PauliStrings(
    nk.hilbert.Qubit(6), ["XYZIXX", "IIYIII", "ZZIIXX"], [0.3, 1, 2 + 0j]
)


def prepared(hamiltonian, module, scale, kind=RBMAnsatz):
    space = space_of(hamiltonian)
    ansatz = kind(module, space)
    parameters = jax.tree.map(lambda leaf: scale * np.asarray(leaf), ansatz.init(1))
    return ansatz, parameters, Tables.of(convert(hamiltonian), space), space.probes(20)


def by_netket(hamiltonian, module, parameters, spins):
    hilbert, matrix = hamiltonian.hilbert, oracles.dense(hamiltonian)
    logs = np.asarray(jax.jit(module.apply)({"params": parameters}, oracles.states(hilbert)))
    rows = oracles.numbers(hilbert, spins)
    gains = np.where(matrix[rows] != 0, logs - logs[rows, None], 0)
    return (matrix[rows] * np.exp(gains)).sum(axis=1)


@pytest.mark.parametrize(
    ("hamiltonian", "module", "scale"),
    [
        (oracles.ising(6), RBM(), 30),
        (oracles.ising(6), RBM(alpha=2), 400),
        (oracles.heisenberg(6), RBM(alpha=500), 5),
        (oracles.heisenberg(6), RBM(alpha=5, dtype=complex), 200),
        (oracles.heisenberg(6, total_sz=None), nk.models.RBM(use_visible_bias=False), 50),
        (oracles.heisenberg(5, spin=1), RBM(alpha=1.5, dtype=complex), 30),
        (STRINGS, nk.models.RBM(use_hidden_bias=False, param_dtype=complex), 50),
        (oracles.heisenberg(6), RBM(alpha=2, dtype=complex, positive=True), 50),
    ],
    ids=["ising", "saturated", "3000 units", "complex", "no sector", "spin 1", "strings", "|ψ|"],
)
def test_fast_ratios_equal_the_full_pass(hamiltonian, module, scale):
    ansatz, parameters, tables, levels = prepared(hamiltonian, module, scale)
    fast = jax.jit(lambda p: local_values(ansatz.ratios(p), tables, jax.numpy.asarray(levels)))
    expected = by_netket(hamiltonian, module, parameters, ansatz.space.to_values(levels))
    np.testing.assert_allclose(fast(parameters), expected, rtol=1e-9)

    # A chain of cached updates, as in a sweep.
    @jax.jit
    def advance(parameters, cache, change, new):
        ratios = ansatz.ratios(parameters)
        ratio, pending = ratios.propose(cache, change, new)
        return ratio, ratios.commit(cache, pending, np.ones(len(new), bool))

    rng, log_psi = np.random.default_rng(0), jax.jit(ansatz.log_psi)
    cache = jax.jit(lambda p: ansatz.ratios(p).cache(levels))(parameters)
    for _ in range(30):
        sites = np.stack([rng.permutation(levels.shape[1])[:2] for _ in levels])
        new = levels.copy()
        np.put_along_axis(
            new, sites, rng.integers(ansatz.space.local_size, size=sites.shape), axis=1
        )
        change = Proposal(sites, np.take_along_axis(new - levels, sites, axis=1), 1.0, ())
        ratio, cache = advance(parameters, cache, change, new)
        logs = 2 * np.subtract(log_psi(parameters, new), log_psi(parameters, levels)).real
        np.testing.assert_allclose(np.log(ratio), logs, atol=1e-9)
        levels = new


@pytest.mark.parametrize("kernels", [True, False])
def test_weights_beyond_the_range_of_fast_updates_take_the_forward_pass(kernels, devices):
    devices(3)
    hamiltonian = oracles.ising(6)
    module = nk.models.RBM(kernel_init=jax.nn.initializers.normal(60.0))
    sampler, compute = vmcshard.Metropolis(samples=64, chains=16), vmcshard.Compute(kernels=kernels)
    simulation = building.simulation(hamiltonian, module, sampler=sampler, compute=compute)
    state = building.warmed_up(simulation)
    assert np.isnan(simulation.ansatz.in_jax(oracles.host(state.parameters)).g).any()
    samples, local = simulation.programs.local_half(state)
    spins = np.asarray(local.spins).reshape(-1, 6)
    expected = by_netket(hamiltonian, module, oracles.host(state.parameters), spins)
    # The blur also reaches amplitudes that count as zero, whose local values are capped.
    found, capped = np.ravel(local.values[0]), abs(expected) > 1e86
    np.testing.assert_allclose(found[~capped], expected[~capped], rtol=1e-9)
    assert capped.mean() < 0.2
    assert (abs(found[capped]) > 1e86).all()
    assert np.isfinite(samples.stats.accepted).all()


def test_weights_beyond_single_precision_take_the_fast_updates_in_double():
    hamiltonian = oracles.ising(6)
    module = nk.models.RBM(kernel_init=jax.nn.initializers.normal(5.0))
    sampler, compute = vmcshard.Metropolis(chains=16), vmcshard.Compute(precision="mixed")
    simulation = building.simulation(hamiltonian, module, sampler=sampler, compute=compute)
    state, programs = building.warmed_up(simulation), simulation.programs
    local = programs.local_half(state)[1]
    spins = np.asarray(local.spins).reshape(-1, 6)
    expected = by_netket(hamiltonian, module, oracles.host(state.parameters), spins)
    np.testing.assert_allclose(np.ravel(local.values[0]), expected, rtol=1e-9)
    assert "forward" not in vars(programs) | vars(programs.exact), "it is never compiled"


@pytest.mark.parametrize("batch", with_core([7, 4096], 7))
@pytest.mark.parametrize(
    "hamiltonian", [oracles.heisenberg(4, spin=1), STRINGS], ids=["spin 1", "strings"]
)
def test_the_packed_forward_pass(hamiltonian, batch):
    module = networks.Net("real to complex")
    ansatz, parameters, tables, levels = prepared(hamiltonian, module, 1, FlaxAnsatz)
    actual = jax.jit(
        lambda rows: local_values(ForwardRatios(ansatz, parameters, batch), tables, rows)
    )
    expected = by_netket(hamiltonian, module, parameters, ansatz.space.to_values(levels))
    np.testing.assert_allclose(actual(levels), expected, rtol=1e-10)


def test_only_a_true_rbm_takes_the_fast_path():
    class Changed(nk.models.RBM):
        pass

    assert RBMAnsatz.serves(nk.models.RBM(alpha=3))
    assert not RBMAnsatz.serves(nk.models.RBM(activation=jax.nn.relu))
    assert not RBMAnsatz.serves(Changed())


@pytest.mark.parametrize(
    ("kind", "found"),
    [
        *((kind, kind) for kind in ("real", "real to complex", "holomorphic", "non-holomorphic")),
        ("mixed", "non-holomorphic"),
        ("clipped", "non-holomorphic"),
    ],
)
def test_holomorphy_is_found_from_the_model(kind, found):
    ansatz, parameters, _, _ = prepared(oracles.ising(6), networks.Net(kind), 1, FlaxAnsatz)
    assert ansatz.coordinates(parameters).kind == found
