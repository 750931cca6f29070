"""Tempering, direct sampling, a user's move and constraints."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest
import scipy.stats

import vmcshard
from tests import building, oracles
from tests.commands import with_core
from tests.sampling.test_metropolis import rbm
from vmcshard import Direct, InputError, Metropolis, Tempering
from vmcshard.operators.convert import space_of
from vmcshard.sampling.blur import BORN


def biased(key, spins):
    """Sets one spin up with the probability 0.8, and else down."""
    site = jax.random.randint(key, (), 0, len(spins))
    new = jnp.where(jax.random.uniform(jax.random.fold_in(key, 1)) < 0.8, 1, -1)
    return spins.at[site].set(new.astype(spins.dtype)), jnp.log(4) * (spins[site] - new) / 2


def swap(key, spins):
    sites = jax.random.randint(key, (2,), 0, len(spins))
    return spins.at[sites].set(spins[sites[::-1]]), 0.0


ISING = oracles.ising(5)
ARNN = nk.models.ARNNDense(ISING.hilbert, 2, 4, kernel_init=jax.nn.initializers.normal(0.4))
CASES = {
    "tempering": (oracles.heisenberg(6), rbm(0.25), Tempering, {"replicas": 3}),
    "direct": (ISING, ARNN, Direct, {}),
    "own move": (ISING, rbm(0.25), Metropolis, {"move": biased}),
    "constraint": (oracles.blockaded(6), rbm(0.25), Metropolis, {}),
}


@pytest.mark.parametrize("case", with_core(CASES, "tempering"))
def test_frequencies_match_the_squared_amplitude(case, devices):
    devices(3)
    hamiltonian, model, kind, options = CASES[case]
    lengths = {} if kind is Direct else {"sweep": 15, "warmup": 12}
    sampler = kind(chains=6000, samples=6000, power=2, **options, **lengths)
    simulation = building.simulation(hamiltonian, model, sampler=sampler, seed=4)
    state, hilbert = (
        simulation.programs.draw(building.warmed_up(simulation), 0, BORN)[0],
        hamiltonian.hilbert,
    )
    expected = 6000 * abs(oracles.amplitudes(model, state.parameters, hilbert)) ** 2
    observed = np.bincount(oracles.numbers(hilbert, state.spins), minlength=len(expected))
    assert expected.max() > 3 * expected.min()
    assert scipy.stats.chisquare(observed, expected).pvalue > 1e-3


@pytest.mark.parametrize("case", CASES)
def test_a_run_resumes_on_another_layout_and_its_energy_is_the_full_sum(case, tmp_path, devices):
    hamiltonian, model, kind, options = CASES[case]
    settings = {"sampler": kind(chains=20, samples=80, **options), "optimizer": vmcshard.SR(0.02)}
    vmc = vmcshard.VMC(hamiltonian, model, **settings)
    whole = vmc.run(4, measure={"samples": 2000})
    vmc.run(2, output=tmp_path, measure={"samples": 2000})
    devices(3)
    resumed = vmcshard.VMC(hamiltonian, model, **settings).run(4, output=tmp_path)
    assert resumed.energy.mean == pytest.approx(whole.energy.mean, rel=1e-9)
    psi = oracles.state_of(whole)
    assert abs(whole.energy.mean - oracles.full_sum(hamiltonian, psi)[0]) < 3.5 * whole.energy.error


class TwoPeaks(nn.Module):
    """A ferromagnet whose spins are up in 7 of 8 samples."""

    @nn.compact
    def __call__(self, spins):
        mean = spins.astype(float).mean(axis=-1)
        return self.param("height", lambda _: 14.0) * mean**2 + np.log(7) / 4 * mean


def test_tempering_mixes_where_metropolis_is_stuck():
    def share_up(kind):
        sampler = kind(chains=400, samples=400, warmup=200, power=2)
        state = building.warmed_up(
            building.simulation(oracles.ising(12), TwoPeaks(), sampler=sampler)
        )
        return np.mean(np.asarray(state.spins).sum(axis=1) > 0)

    assert share_up(Tempering) == pytest.approx(7 / 8, abs=0.05)
    assert share_up(Metropolis) < 0.65


HALVES = nk.hilbert.Spin(
    0.5, 4, constraint=nk.hilbert.constraint.SumOnPartitionConstraint((0, 0), (2, 2))
)


@pytest.mark.parametrize(
    ("hamiltonian", "model", "sampler", "message"),
    [
        (ISING, rbm(0.1), Metropolis(move=swap), "32 configurations in 6 parts"),
        (oracles.ising(20), rbm(0.1), Metropolis(move=swap), "never changes the total Sz"),
        (oracles.heisenberg(4), rbm(0.1), Metropolis(move=biased), "in 6 parts"),
        (ISING, rbm(0.1), Metropolis(move=lambda key, spins: spins[:2]), "move must be"),
        (
            nk.operator.Heisenberg(HALVES, nk.graph.Graph([(0, 2), (1, 2), (1, 3)])),
            rbm(0.1),
            Metropolis(),
            "cannot reach the whole space",
        ),
        (ISING, rbm(0.1), Direct(), "needs an autoregressive model"),
        (ISING, ARNN.clone(machine_pow=1), Direct(), "do not multiply"),
        (oracles.heisenberg(5, total_sz=0.5), ARNN, Direct(), "leave the Hilbert space"),
    ],
)
def test_a_sampler_that_would_be_biased_is_refused(hamiltonian, model, sampler, message):
    with pytest.raises(InputError, match=message):
        vmcshard.VMC(hamiltonian, model, sampler=sampler)


def test_a_fixed_sum_holds_beside_another_constraint():
    kinds = nk.hilbert.constraint

    def hamiltonian(other):
        both = kinds.ExtraConstraint(kinds.SumConstraint(0), other)
        return nk.operator.spin.sigmaz(nk.hilbert.Spin(0.5, 4, constraint=both), 0)

    space = space_of(hamiltonian(oracles.Blockade()))
    assert sorted(space.to_values(space.all_levels()).tolist()) == [[-1, 1, -1, 1], [1, -1, 1, -1]]
    with pytest.raises(InputError, match="No configuration satisfies"):
        vmcshard.VMC(hamiltonian(kinds.SumConstraint(2)))
