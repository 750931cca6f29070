"""A steered run ignores units and constants, repeats on any layout, and goes back after a jump."""

import netket as nk
import numpy as np
import optax
import pytest

import vmcshard
from tests import oracles
from vmcshard.engine.step import Engine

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

    def from_step(first, last):
        def update(self, state, *rest, usual=Engine.update):
            after, info = usual(self, state, *rest)
            factor = 1 - 0.9 * ((state.step >= first) & (state.step < last))
            return after._replace(parameters=optax.tree.scale(factor, after.parameters)), info

        monkeypatch.setattr(Engine, "update", update)

    return from_step


def test_a_jump_is_taken_back_alike_on_any_layout_and_across_a_resume(
    derailed, devices, tmp_path, capsys
):
    derailed(40, 60)
    whole = run(RING, 70)
    assert "step 60: the energy has jumped" in capsys.readouterr().err
    energies = column(whole)
    assert energies[60] < energies[45:60].min() - 1
    devices(3)
    run(RING, 70, output=tmp_path, callback=lambda row: row["step"] < 54)
    np.testing.assert_allclose(column(run(RING, 70, output=tmp_path)), energies, atol=1e-5)


def test_a_run_never_ends_on_a_worse_state_than_it_had(derailed, tmp_path):
    derailed(42, 45)
    result = run(RING, 45, output=tmp_path)
    assert column(result)[-1] > column(result)[40] + 1
    loaded = vmcshard.load(tmp_path, hamiltonian=RING)
    energy, _ = oracles.full_sum(RING, oracles.state_of(loaded))
    assert energy == pytest.approx(oracles.lowest(RING), abs=0.1)
    assert abs(result.energy.mean - energy) < 4 * result.energy.error
