"""A user's model runs as NetKet would run it."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import netket.experimental as nkx
import numpy as np
import optax
import pytest
from flax import nnx

import vmcshard
from tests import building, networks, oracles
from tests.commands import with_core
from vmcshard.engine import report
from vmcshard.results.result import final_state_of

ISING = oracles.ising(6)
SAMPLER = vmcshard.Metropolis(samples=96, chains=24)
WIDE = jax.nn.initializers.normal(0.3)


class Branching(nn.Module):
    @nn.compact
    def __call__(self, spins):
        spins = spins.at[:, 0].multiply(-1)[:, jnp.arange(6)[::-1]]
        hidden = nn.RNN(nn.GRUCell(3, param_dtype=float))(spins[..., None])[:, -1]
        gain = self.param("gain", nn.initializers.ones, (), float)
        return jax.lax.cond(gain > 0, lambda: gain * hidden.sum(axis=1), lambda: 0 * hidden[:, 0])


class Bridged(nnx.Module):
    def __init__(self):
        layer = nk.nn.DenseSymm(nk.graph.Chain(6).translation_group(), features=2, kernel_init=WIDE)
        self.layer = nnx.bridge.ToNNX(layer, rngs=nnx.Rngs(0)).lazy_init(jnp.ones((1, 1, 6)))

    def __call__(self, spins):
        return nnx.relu(self.layer(spins.reshape(-1, 1, 6))).sum(axis=(-1, -2))


MODELS = {
    "loops, branches and indexing": Branching,
    "state vector": lambda: nk.models.LogStateVector(ISING.hilbert, param_dtype=float),
    "lstm": lambda: nkx.models.LSTMNet(ISING.hilbert, 1, 2),
    "nnx bridge": Bridged,
}


@pytest.mark.parametrize("name", with_core(MODELS, "loops, branches and indexing"))
def test_the_gradient_on_three_devices_is_netkets(name, devices, tmp_path):
    devices(3)
    vmc = vmcshard.VMC(ISING, MODELS[name](), sampler=SAMPLER, optimizer=optax.sgd(1.0))
    before, after = vmc.run(0), vmc.run(1, output=tmp_path)
    programs = final_state_of(before).simulation.programs
    state, spins = before.to_netket(), programs.local_half(vmc.init())[0].spins
    spins = np.asarray(spins).reshape(-1, 6)
    energies = oracles.local_values(ISING, np.asarray(state.to_array()), spins)

    def loss(parameters):
        logs = state.model.apply({"params": parameters}, jnp.asarray(spins))
        return 2 * jnp.mean(logs.conj() * (energies - energies.mean())).real

    step = oracles.as_reals(before.parameters)[0] - oracles.as_reals(after.parameters)[0]
    assert (
        oracles.relative(step, oracles.as_reals(jax.jit(jax.grad(loss))(state.parameters))[0])
        < 1e-6
    )
    loaded = vmcshard.load(tmp_path, model=MODELS[name](), hamiltonian=ISING)
    np.testing.assert_allclose(oracles.state_of(loaded), oracles.state_of(after))


def gcnn(sites, momentum):
    group = nk.graph.Chain(sites).translation_group()
    characters = np.cos(np.pi * momentum * np.arange(sites))
    return nk.models.GCNN(group, layers=1, features=4, characters=characters, param_dtype=complex)


def test_a_model_built_for_a_sector_stays_there():
    hamiltonian, sampler = oracles.heisenberg(6), vmcshard.Metropolis(samples=128)
    result = vmcshard.VMC(hamiltonian, gcnn(6, 1), sampler=sampler).run(150)
    assert result.energy.mean == pytest.approx(-11.211103, rel=1e-3)


class Signed(nn.Module):
    @nn.compact
    def __call__(self, spins):
        return nk.models.RBM()(spins) + 0.5j * jnp.pi * (spins[:, ::2] + 1).sum(axis=1)


@pytest.mark.parametrize(
    ("model", "sites", "total_sz", "rule", "note"),
    [
        (gcnn(12, 1), 12, 1, False, "out of its symmetry sector"),
        (gcnn(8, 1), 8, 0, True, "(−1)^level"),
        (gcnn(6, 0), 6, 0, True, "sector with momentum (1)π"),
        (vmcshard.models.RBM(invariant=True), 6, 0, True, "sector with momentum (1)π"),
        (Signed(), 12, 0, False, "signs already"),
        (networks.Net("holomorphic"), 6, 0, True, "(−1)^level"),
    ],
    ids=["would move", "would stay", "is moved", "built in", "signed", "plain"],
)
def test_who_gets_the_sign_rule(model, sites, total_sz, rule, note):
    hamiltonian, graph = oracles.heisenberg(sites, total_sz=total_sz), nk.graph.Chain(sites)
    simulation = building.simulation(hamiltonian, model, graph=graph)
    notes = "\n".join(report.notes(simulation, {}))
    assert bool(simulation.problem.sign.sites) == rule
    assert note in notes
    assert ("moves this symmetric" in notes) == ("momentum" in note)
    assert building.simulation(hamiltonian, model, graph=graph, sign="marshall").problem.sign.sites


def test_a_bound_model_starts_from_its_variables_with_no_sign_rule(capsys):
    hamiltonian, model = oracles.heisenberg(6), nk.models.RBM(param_dtype=complex, kernel_init=WIDE)
    variables = model.init(jax.random.key(5), np.ones((1, 6)))
    vmc = vmcshard.VMC(hamiltonian, model.bind(variables), sampler=SAMPLER)
    expected = oracles.amplitudes(model, variables["params"], hamiltonian.hilbert)
    np.testing.assert_allclose(oracles.state_of(vmc.run(0)), expected)
    assert "cached ratios" in capsys.readouterr().err


@pytest.mark.parametrize("model", [nk.models.RBM(), networks.Modern(6)], ids=["linen", "nnx"])
def test_frozen_parameters_stay_frozen(model, tmp_path):
    state = nk.vqs.MCState(nk.sampler.MetropolisLocal(ISING.hilbert), model, seed=0)
    frozen = nk.vqs.freeze_parameters(state, lambda path, _: "kernel" in path)
    result = vmcshard.VMC(ISING, frozen.model, sampler=SAMPLER).run(
        3, init_from=frozen, output=tmp_path
    )
    assert jax.tree.structure(result.parameters) == jax.tree.structure(frozen.parameters)
    frozen.parameters = oracles.host(result.parameters)
    loaded = vmcshard.load(tmp_path, model=frozen.model, hamiltonian=ISING)
    np.testing.assert_allclose(oracles.state_of(loaded), frozen.to_array())
    if isinstance(model, nn.Module):
        with pytest.warns(UserWarning, match="All parameters are trained"):
            vmcshard.VMC(ISING, frozen.model, sampler=SAMPLER).init()


class Blockaded(nn.Module):
    @nn.compact
    def __call__(self, spins):
        clash = ((spins < 0) & (jnp.roll(spins, 1, axis=-1) < 0)).any(axis=-1)
        return jnp.where(clash, -jnp.inf, nk.models.RBM()(spins))


def pxp(sites):
    hilbert, up = nk.hilbert.Spin(0.5, sites), np.diag([1.0, 0])
    term = -np.kron(np.kron(up, [[0, 1], [1, 0]]), up)
    places = [[(i - 1) % sites, i, (i + 1) % sites] for i in range(sites)]
    return nk.operator.LocalOperator(hilbert, [term] * sites, places)


def test_a_model_with_zeros_finds_the_ground_state_among_the_rest(devices):
    devices(3)
    result = vmcshard.VMC(pxp(12), Blockaded(), sampler=vmcshard.Metropolis(samples=256)).run(100)
    assert result.energy.mean == pytest.approx(-7.242941, rel=1e-3)
    energy, _ = oracles.full_sum(pxp(12), oracles.state_of(result))
    assert abs(result.energy.mean - energy) < 4 * result.energy.error


def test_chains_start_where_a_large_model_is_not_zero():
    spins = np.asarray(
        building.warmed_up(building.simulation(pxp(80), Blockaded(), sampler=SAMPLER)).spins
    )
    assert not ((spins < 0) & (np.roll(spins, 1, axis=1) < 0)).any()


def test_random_variables_are_those_of_the_run_in_its_opening_and_after_it(tmp_path):
    options = {"sampler": SAMPLER, "symmetry": {"real": True}}
    vmc = vmcshard.VMC(ISING, networks.Sketch(), seed=3, **options)
    first = vmc.run(1, output=tmp_path)
    alone = vmcshard.VMC(ISING, networks.Sketch(), seed=3, sampler=SAMPLER).run(1)
    assert first.history[0]["energy"] == pytest.approx(alone.history[0]["energy"])
    other = vmcshard.VMC(ISING, networks.Sketch(), seed=4, **options).run(0, init_from=tmp_path)
    np.testing.assert_allclose(oracles.state_of(other), oracles.state_of(first))
