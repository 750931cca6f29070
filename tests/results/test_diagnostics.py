import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest

import vmcshard
from tests import building, oracles
from vmcshard.engine.step import Engine
from vmcshard.estimators.jackknife import Average
from vmcshard.planning.problem import Problem
from vmcshard.results import diagnostics
from vmcshard.results.stability import Stability
from vmcshard.storage.history import History


def table(rows):
    history = History()
    for row in rows:
        history.append({"acceptance": 0.5} | row)
    return history


def fault(rows):
    return Stability(table(rows), 100).fault() or ""


def examine(energies, mean=-10.0, r_hat=1.0, error=1e-3, variance=0.1):
    rows = table({"energy": energy, "variance": 0.1} for energy in energies)
    estimate = vmcshard.Estimate(mean, error, variance, r_hat, 60.0, 16_000)
    found = (
        diagnostics.unmixed(estimate, np.full(32, 100.0), 400),
        diagnostics.unstable(estimate, rows, 10.0) or diagnostics.falling(energies, 10.0),
    )
    return " ".join(filter(None, found))


@pytest.mark.parametrize("seed", range(5))
def test_a_trend_is_told_from_noise(seed):
    flat = -10 + 0.01 * np.random.default_rng(seed).normal(size=300)
    assert examine(flat) == ""
    assert "still falling" in examine(flat + np.linspace(0.5, 0, 300))
    assert "well above" in examine(flat, mean=-9.0)
    assert "not mixed" in examine(flat, r_hat=1.2)
    assert "outliers" in examine(flat, mean=-6e7, error=6e7, variance=3e20)
    assert "outliers" in examine(flat, mean=-10.1, error=0.1, variance=160.0)


def test_a_gap_between_states_of_unequal_quality_is_doubted():
    problem, gap = Problem.of(oracles.ising(10), None, "none"), Average(0.1, 1e-3, 1000)
    good, poor = (vmcshard.Estimate(-12.0, 1e-3, v, 1.0, 0.0, 1000) for v in (0.01, 0.6))
    assert "off by 0.07" in diagnostics.uneven_gap(gap, poor, good, problem)
    assert diagnostics.uneven_gap(gap, poor, poor, problem) is None


class Domains(nn.Module):
    """Flat, but for a peak where a ring has only two domain walls."""

    height: float

    @nn.compact
    def __call__(self, spins):
        walls = (spins != jnp.roll(spins, 1, axis=-1)).sum(axis=-1)
        return self.param("height", lambda _: jnp.array(self.height)) * (walls == 2)


@pytest.mark.parametrize(("height", "count"), [(5.0, 1), (30.0, 1), (30.0, 3)])
def test_a_peak_that_outweighs_what_the_chains_see_is_a_warning(height, count, devices):
    """At the lower height it holds 40 e¹⁰ / 10¹¹ of the norm."""
    devices(count)
    vmc = vmcshard.VMC(
        oracles.heisenberg(40), Domains(height), sampler=vmcshard.Metropolis(chains=8)
    )
    assert ("hidden peak" in " ".join(vmc.run(0, measure={"samples": 64}).warnings)) == (
        height > 10
    )


def test_a_large_system_without_bonds_has_no_hidden_peak():
    sampler = vmcshard.Metropolis(chains=8, samples=16)
    result = vmcshard.VMC(oracles.blockaded(30), vmcshard.models.RBM(), sampler=sampler).run(0)
    assert "hidden peak" not in " ".join(result.warnings)


def test_frozen_chains_are_a_warning_in_the_result(tmp_path):
    model = nk.models.RBM(kernel_init=jax.nn.initializers.constant(3.0))
    vmc = vmcshard.VMC(oracles.ising(6), model, sampler=vmcshard.Metropolis(samples=64, chains=16))
    vmc.run(0, output=tmp_path)
    assert "frozen" in json.loads((tmp_path / "result.json").read_text())["warnings"][0]


def test_a_collapse_is_told_from_a_classical_ground_state():
    def rows(energy, acceptance, count):
        return [{"energy": energy, "error": 0.1, "acceptance": acceptance}] * count

    assert "collapsed" in fault(rows(-90, 0.3, 5) + rows(-70, 0, 25))
    assert not fault(rows(-50, 0.3, 5) + rows(-70, 0, 25))
    assert not fault(rows(-70, 0, 50))


def test_a_divergence_is_told_from_a_spike_and_from_a_wild_start():
    calm = [{"energy": -97.6, "variance": 1.0}] * 40
    wild = [{"energy": -1e6, "variance": 1e14}] * 25
    assert "diverged" in fault(calm + wild[:10] + wild)
    assert not fault(calm + wild[:10] + calm[:25])
    assert not fault(wild * 3)


def test_a_run_that_diverges_stops_with_advice_and_keeps_its_calm_checkpoint(tmp_path, monkeypatch):
    def wild_from_step_50(self, state, *rest, update=Engine.update):
        # A real divergence is chaotic, and would not repeat on another processor.
        after, info = update(self, state, *rest)
        return after, info._replace(variance=info.variance + 1e9 * (state.step >= 50))

    monkeypatch.setattr(Engine, "update", wild_from_step_50)
    sampler = vmcshard.Metropolis(samples=64, chains=16)
    optimizer = vmcshard.SPRING(steered=False)
    vmc = vmcshard.VMC(
        oracles.ising(6), vmcshard.models.RBM(), sampler=sampler, optimizer=optimizer
    )
    with pytest.raises(vmcshard.RunError, match=r"Stopped at step 75: .* diverged.* diag_shift"):
        vmc.run(200, output=tmp_path, checkpoint={"every": 25, "keep": 1})
    assert [path.name for path in tmp_path.glob("checkpoints/*")] == ["step-000050.h5"]
    assert not (tmp_path / "result.json").exists()


def test_shared_weights_get_a_larger_shift_and_a_decay():
    def chosen(**options):
        model, graph = vmcshard.models.RBM(**options), nk.graph.Chain(6)
        optimizer = building.simulation(oracles.ising(6), model, graph=graph).plan.last.optimizer
        return optimizer.diag_shift, optimizer.weight_decay > 0

    assert (chosen(), chosen(invariant=True)) == ((1e-3, False), (6e-3, True))


def test_a_run_whose_time_went_into_compiling_says_so():
    sampler = vmcshard.Metropolis(samples=64, chains=16)
    vmc = vmcshard.VMC(oracles.ising(6), vmcshard.models.RBM(), sampler=sampler)
    assert "max_time ran out" in " ".join(vmc.run(max_time=1e-3).warnings)


def test_an_eigenstate_is_held_against_lanczos_like_any_other():
    ring = oracles.heisenberg(8)
    vmc = vmcshard.VMC(ring, vmcshard.models.RBM(scale=1e-9), sign="none")
    result = vmc.run(1, measure={"samples": 256})
    assert result.energy.mean == pytest.approx(8)
    assert "Lanczos gives the energy -14.604" in " ".join(result.warnings)


def test_a_large_diagonal_term_hides_no_poor_state():
    ring = oracles.ising(30).to_local_operator()
    pinned = ring + 1e4 * nk.operator.spin.sigmaz(ring.hilbert, 0) + 1e6
    energy = vmcshard.Estimate(1e6 - 1e4 - 35, 0.01, 5.0, 1.0, 0.0, 1000)
    assert "poor state" in diagnostics.poor_state(energy, Problem.of(pinned, None, "auto"))


def test_a_script_whose_state_mixes_values_of_sz_is_told():
    vmc = vmcshard.VMC(oracles.heisenberg(6, total_sz=None), vmcshard.models.RBM())
    assert "mixes sectors" in " ".join(vmc.run(0, measure={"samples": 256}).warnings)
