import re

import jax
import netket as nk
import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import vmcshard
from tests import building, networks, oracles
from tests.commands import with_core
from vmcshard.sampling.blur import Distribution
from vmcshard.sampling.moves import Exchange
from vmcshard.sampling.streams import Purpose, chain_keys

COLLECTIVE = re.compile(
    r"all[-_]reduce|all[-_]gather|all[-_]to[-_]all|collective[-_]|reduce[-_]scatter"
)


def rbm(scale, dtype=float):
    init = jax.nn.initializers.normal(scale)
    return nk.models.RBM(param_dtype=dtype, kernel_init=init, visible_bias_init=init)


def on_bonds(edges, sites):
    graph = nk.graph.Graph(edges, n_nodes=sites)
    return nk.operator.Heisenberg(nk.hilbert.Spin(0.5, sites, total_sz=0), graph)


# On the star the count of antiparallel bonds varies most, so the Hastings factor matters.
STAR = on_bonds([(0, i) for i in range(1, 6)] + [(1, 2), (2, 3)], 6)
CASES = {
    "flip": (oracles.ising(5), rbm(0.25), 1),
    "flip with pairs": (oracles.heisenberg(5, total_sz=None), rbm(0.25, complex), 3),
    "flip, spin 1": (oracles.heisenberg(3, spin=1, total_sz=None), rbm(0.15), 1),
    "exchange": (STAR, rbm(0.25), 8),
    "exchange, forward pass": (STAR, networks.Net("holomorphic"), 3),
    "exchange, unconnected dimers": (on_bonds([(0, 3), (1, 4), (2, 5)], 6), rbm(0.25), 1),
    "ladder, spin 1": (oracles.heisenberg(4, spin=1), rbm(0.15), 3),
}


@pytest.mark.parametrize("case", with_core(CASES, "flip", "exchange"))
def test_frequencies_match_the_squared_amplitude(case, devices):
    hamiltonian, model, count = CASES[case]
    devices(count)
    # One sample a chain, so that they are independent and the χ² test is exact.
    sampler = vmcshard.Metropolis(chains=8000, samples=8000, sweep=15, warmup=15, power=2)
    state = building.warmed_up(building.simulation(hamiltonian, model, sampler=sampler, seed=4))
    hilbert, spins = hamiltonian.hilbert, np.asarray(state.spins)[:8000]
    expected = 8000 * abs(oracles.amplitudes(model, state.parameters, hilbert)) ** 2
    observed = [(spins == row).all(axis=1).sum() for row in oracles.states(hilbert)]
    assert sum(observed) == 8000
    assert expected.max() > 3 * expected.min()
    assert scipy.stats.chisquare(observed, expected).pvalue > 1e-3


def test_a_lower_power_holds_while_optimising_and_not_in_the_final_estimate(devices):
    devices(3)
    hamiltonian, model = oracles.heisenberg(6), rbm(0.25)
    sampler = vmcshard.Metropolis(chains=3000, samples=3000, sweep=6, warmup=25, power=1)
    vmc = vmcshard.VMC(hamiltonian, model, sampler=sampler, optimizer=vmcshard.SR(1e-9), seed=4)
    start, result, hilbert = vmc.init(), vmc.run(1), hamiltonian.hilbert
    moduli = abs(oracles.amplitudes(model, start.parameters, hilbert))

    def p_value(spins, power):
        rows = oracles.numbers(hilbert, np.asarray(spins).reshape(3000, 6))
        expected = 3000 * moduli**power / sum(moduli**power)
        return scipy.stats.chisquare(np.bincount(rows, minlength=20), expected).pvalue

    assert p_value(start.spins, 1) > 1e-3 > 1e-9 > p_value(start.spins, 2)
    assert p_value(result.samples, 2) > 1e-3


@pytest.mark.parametrize("power", [0, -1, 2.5, float("nan"), "1"])
def test_a_bad_power_is_refused(power):
    with pytest.raises(vmcshard.InputError, match="power"):
        vmcshard.Metropolis(power=power)


@jax.jit
def proposed(move, levels, bits):
    return move.propose(move.start(levels), levels, bits)


@given(st.integers(0, 2**32 - 1))
def test_exchange_picks_each_antiparallel_bond_once_across_words(seed):
    bonds = np.array([(i, j) for i in range(18) for j in range(i)], np.int32)
    levels = np.random.default_rng(seed).permutation(np.arange(18) % 2).astype(np.int8)
    move, chains = Exchange.on(bonds, 18), np.tile(levels, (81, 1))
    bits = ((np.arange(81) + 0.5) / 81 * 2**32).astype(np.uint32)
    proposal = proposed(move, chains, bits)
    np.testing.assert_array_equal(proposal.sites, bonds[levels[bonds[:, 0]] != levels[bonds[:, 1]]])


def test_streams_differ_by_seed_purpose_step_and_chain():
    keys = [
        jax.random.key_data(chain_keys(np.uint32(seed), purpose, step, np.arange(5)))
        for seed in range(3)
        for purpose in Purpose
        for step in range(3)
    ]
    assert len(np.unique(np.concatenate(keys), axis=0)) == 5 * len(keys)


@pytest.mark.parametrize("model", [rbm(0.1), networks.Net()], ids=["fast", "forward"])
@pytest.mark.core
def test_sampling_and_local_energies_hold_no_collective(model, devices):
    devices(8)
    simulation = building.simulation(
        STAR, model, sampler=vmcshard.Metropolis(samples=60, chains=20)
    )
    state, programs = building.warmed_up(simulation), simulation.programs
    _, samples = programs.draw(state, 0, Distribution(1.0))
    wide = programs.replicate(Distribution(1.0, 0.5))
    purpose = programs.replicate(np.uint32(0))
    for compiled in (
        programs.sample.compiled(state, programs.sampler, purpose, wide),
        programs.local.compiled(
            state.parameters, programs.operators, samples.spins, samples.stats.stream, wide
        ),
    ):
        assert not COLLECTIVE.search(compiled.as_text())
    assert COLLECTIVE.search(
        programs.step.lower(state, programs.sampler, programs.operators).as_text()
    )
