"""A steered run ignores units and constants, repeats on any layout, and goes back after a jump."""

import netket as nk
import numpy as np
import optax
import pytest

import vmcshard
from tests import building, oracles
from vmcshard import Stage
from vmcshard.engine.step import Engine
from vmcshard.recovery.best_state import BLOCK, Recovery

RING = oracles.heisenberg(8)
FIELD = sum(nk.operator.spin.sigmaz(RING.hilbert, site) for site in range(8))


def run(hamiltonian, steps, **options):
    sampler, optimizer = vmcshard.Metropolis(chains=16, samples=64), options.pop("optimizer", None)
    model = vmcshard.models.RBM(scale=0.1)
    vmc = vmcshard.VMC(hamiltonian, model, sampler=sampler, optimizer=optimizer)
    return vmc.run(steps, measure={"samples": 1024}, **options)


def column(result, name="energy"):
    return np.array([row[name] for row in result.history])


@pytest.fixture
def plain():
    return run(RING, 20)


@pytest.mark.parametrize(("unit", "constant", "field"), [(1e-9, 0, 0), (1e9, 1e4, 0), (1, 0, 1000)])
def test_units_constants_and_an_idle_field_change_nothing(unit, constant, field, plain):
    found = run(unit * (RING + field * FIELD + constant), 20)
    np.testing.assert_allclose(column(found) / unit - constant, column(plain), atol=1e-5)
    assert len(found.warnings) == len(plain.warnings)


def test_the_frequency_is_measured_and_is_that_of_an_excitation(plain):
    levels = np.linalg.eigvalsh(oracles.dense(RING))
    frequencies = column(plain, "frequency")
    assert frequencies[-1] != frequencies[0]
    assert levels[1] - levels[0] < frequencies[-1] < levels[-1] - levels[0]


@pytest.fixture
def derailed(monkeypatch):
    """A real jump is chaotic, and would not repeat on another processor."""

    def from_step(first, last, loss=0.9):
        def update(self, state, *rest, usual=Engine.update):
            after, info = usual(self, state, *rest)
            factor = 1 - loss * ((state.step >= first) & (state.step < last))
            return after._replace(parameters=optax.tree.scale(factor, after.parameters)), info

        monkeypatch.setattr(Engine, "update", update)

    return from_step


def test_a_collapse_is_taken_back_alike_on_any_layout_and_across_a_resume(
    derailed, devices, tmp_path, capsys
):
    derailed(40, 44)
    whole = run(RING, 50)
    assert "step 44: the energy has jumped" in capsys.readouterr().err
    energies = column(whole)
    assert energies[44] < energies[41:44].min() - 1
    devices(3)
    run(RING, 50, output=tmp_path, callback=lambda row: row["step"] < 41)
    np.testing.assert_allclose(column(run(RING, 50, output=tmp_path)), energies, atol=1e-5)


@pytest.mark.parametrize(("rises", "jumps"), [([0, 1, 0, 1], False), ([0, 1, 1], True)])
def test_a_smaller_rise_counts_once_it_has_lasted(rises, jumps):
    simulation = building.simulation(RING, vmcshard.models.RBM())
    recovery, state = Recovery(simulation.programs, simulation.problem, {}), simulation.init()
    blocks = (np.full(BLOCK, 0.2 * rise) for rise in rises)
    found = [recovery.observe(state, block, np.zeros(BLOCK), BLOCK) for block in blocks]
    assert found == [False] * (len(rises) - 1) + [jumps]


@pytest.mark.parametrize("first", [37, 41], ids=["before", "after"])
def test_a_collapse_at_the_end_of_a_stage_is_taken_back(first, derailed):
    derailed(first, first + 2)
    sampler, stages = vmcshard.Metropolis(chains=16, samples=64), [Stage(steps=40), Stage()]
    vmc = vmcshard.VMC(RING, vmcshard.models.RBM(scale=0.1), sampler=sampler, stages=stages)
    energies = column(vmc.run(48, measure={"samples": 64}))
    assert energies[first + 2] > energies[first] + 3
    assert energies[45:].mean() == pytest.approx(energies[30:37].mean(), abs=0.3)


def test_a_small_setback_at_the_end_of_a_stage_is_not_handed_on(derailed):
    derailed(37, 39, 0.12)
    sampler, stages = vmcshard.Metropolis(chains=16, samples=256), [Stage(steps=40), Stage()]
    vmc = vmcshard.VMC(RING, vmcshard.models.RBM(scale=0.1), sampler=sampler, stages=stages)
    energies = column(vmc.run(41, measure={"samples": 64}))
    setback = energies[39] - energies[30:38].mean()
    assert 0.1 < setback < 0.8
    assert energies[40] - energies[30:38].mean() < setback / 3


def test_a_run_never_ends_on_a_worse_state_than_it_had(derailed, tmp_path):
    derailed(43, 45)
    result = run(RING, 45, output=tmp_path)
    assert column(result)[-1] > column(result)[40] + 1
    loaded = vmcshard.load(tmp_path, hamiltonian=RING)
    energy, _ = oracles.full_sum(RING, oracles.state_of(loaded))
    assert energy == pytest.approx(oracles.lowest(RING), abs=0.1)
    assert abs(result.energy.mean - energy) < 4 * result.energy.error


@pytest.fixture
def short_rounds(monkeypatch):
    monkeypatch.setattr("vmcshard.recipes.numbers.OPEN_ENDED", (10, 2400))


def test_a_run_without_limits_goes_on_until_it_is_right(short_rounds, tmp_path):
    sampler = vmcshard.Metropolis(chains=32, samples=128)
    vmc = vmcshard.VMC(RING, sampler=sampler)
    whole = vmc.run(measure={"samples": 1024})
    assert whole.steps in (20, 40, 80, 160)
    energy, _ = oracles.full_sum(RING, oracles.state_of(whole))
    assert energy == pytest.approx(oracles.lowest(RING), rel=3e-4)
    vmc.run(output=tmp_path, measure={"samples": 1024}, callback=lambda row: row["step"] < 14)
    np.testing.assert_allclose(column(vmc.run(output=tmp_path)), column(whole), atol=1e-6)
    assert vmc.run(10, measure={"samples": 1024}).steps == 10


def test_a_model_of_the_user_gets_no_further_steps(short_rounds):
    assert run(RING, None).steps == 10
