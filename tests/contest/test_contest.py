"""The trials before a run, on rings that are declared too large for Lanczos."""

import json
import os
import signal

import netket as nk
import numpy as np
import optax
import pytest

import vmcshard
from tests import commands, oracles
from vmcshard.config.run import Limits
from vmcshard.contest import trials
from vmcshard.contest.contest import Contest
from vmcshard.engine.simulation import Simulation
from vmcshard.engine.step import Engine
from vmcshard.models import CNN, PairProduct
from vmcshard.planning.problem import Problem
from vmcshard.recipes import numbers, stages
from vmcshard.recipes.budget import Budget
from vmcshard.symmetry import characters, elements
from vmcshard.symmetry.projector import Projector


@pytest.fixture
def too_large(monkeypatch):
    monkeypatch.setattr("vmcshard.symmetry.search._MOST_ELEMENTS", 0)


def frustrated_ring(sites, j2):
    graph = nk.graph.Chain(sites, max_neighbor_order=2)
    hilbert = nk.hilbert.Spin(0.5, sites, total_sz=0)
    return nk.operator.Heisenberg(hilbert, graph, J=[1, j2], sign_rule=[False, False]), graph


@pytest.mark.parametrize("is_hit", commands.with_slow([False, True], True))
def test_the_defaults_find_the_sector_and_survive_signals(
    is_hit, too_large, tmp_path, monkeypatch, capsys
):
    hamiltonian, graph = frustrated_ring(10, 0.3)
    vmc = vmcshard.VMC(hamiltonian, graph=graph)
    winners, starts, held, state = [], [], Contest.winner, Simulation.state

    def starting(self, step, parameters, optimizers=None, saved=None, *rest, **named):
        starts.extend([saved] * len(winners))
        return state(self, step, parameters, optimizers, saved, *rest, **named)

    with monkeypatch.context() as patch:
        patch.setattr(Contest, "winner", lambda self: winners.append(held(self)) or winners[0])
        patch.setattr(Simulation, "state", starting)
        whole = vmc.run(100, output=tmp_path / "whole")
    # New chains might fall into a peak of ψ that the trial's never saw.
    assert set(map(bytes, starts[0]["spins"])) <= set(map(bytes, winners[0].spins))
    assert "momentum (1)π, spin flip -1" in capsys.readouterr().err
    energy, exact = (
        oracles.full_sum(hamiltonian, oracles.state_of(whole))[0],
        oracles.lowest(hamiltonian),
    )
    assert energy == pytest.approx(exact, rel=1e-3)
    assert abs(whole.energy.mean - energy) < 4 * whole.energy.error
    settings = commands.settings(tmp_path / "whole")
    assert {trial["model"]["kind"] for trial in settings["contest"]["trials"]} == {"pair", "rbm"}
    assert settings["origins"]["model"] == "chosen"
    assert any("too short for its trials" in text for text in whole.warnings)
    assert vmcshard.load(tmp_path / "whole", hamiltonian=hamiltonian, graph=graph).steps == 100
    assert commands.call(capsys, "plot", tmp_path / "whole")[0] == 0
    if not is_hit:
        return

    def advance(trial, steps, lateness, usual=trials.Trial.advance):
        if trial.kind == "random":
            os.kill(os.getpid(), signal.SIGUSR1)
        usual(trial, steps, lateness)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(trials.Trial, "advance", advance)
        vmc.run(100, output=tmp_path / "hit")
    found = json.loads(commands.call(capsys, "status", tmp_path / "hit", "--json")[1])
    assert (found["state"], found["phase"]) == ("stopped", "contest")
    vmc.run(
        100, output=tmp_path / "hit", callback=lambda row: row["step"] < 3, measure={"samples": 256}
    )
    assert "the contest goes on from its checkpoint" in capsys.readouterr().err
    vmc.run(100, output=tmp_path / "hit", measure={"samples": 256})
    assert commands.energies(tmp_path / "hit") == commands.energies(tmp_path / "whole")
    assert commands.settings(tmp_path / "hit")["contest"] == settings["contest"]


def test_a_trial_that_collapses_at_its_end_hands_on_its_best_state(too_large, monkeypatch):
    def update(self, state, *rest, usual=Engine.update):
        after, info = usual(self, state, *rest)
        is_trial = self.layout.chains * self.sampling.samples == numbers.FEW_SAMPLES
        factor = 1 - 0.999 * is_trial * (state.step == 35)
        return after._replace(parameters=optax.tree.scale(factor, after.parameters)), info

    monkeypatch.setattr(Engine, "update", update)
    hamiltonian, graph = frustrated_ring(10, 0.3)
    model = vmcshard.models.RBM(alpha=2, dtype="complex128", scale=0.1)
    result = vmcshard.VMC(hamiltonian, model, graph=graph, symmetry="translations").run(50)
    assert result.history[0]["energy"] == pytest.approx(oracles.lowest(hamiltonian), rel=0.1)


@pytest.mark.slow
def test_a_field_along_y_starts_from_the_phases_of_its_mean_field(too_large, optimised):
    graph, hilbert, spin = nk.graph.Chain(10), nk.hilbert.Spin(0.5, 10), nk.operator.spin
    hamiltonian = -sum(spin.sigmay(hilbert, site) for site in range(10))
    hamiltonian -= sum(spin.sigmaz(hilbert, i) @ spin.sigmaz(hilbert, j) for i, j in graph.edges())
    result = vmcshard.VMC(hamiltonian, graph=graph).run(100, measure={"samples": 1024})
    energy = oracles.full_sum(hamiltonian, oracles.state_of(result))[0]
    assert energy == pytest.approx(-2 / np.sin(np.pi / 20), rel=2e-4)


def test_a_trial_hands_its_weights_to_a_wider_model_without_a_lattice():
    ring = oracles.heisenberg(6)
    result = vmcshard.VMC(ring, PairProduct(alpha=1), start=PairProduct()).run(
        10, measure={"samples": 256}
    )
    assert result.history[0]["energy"] == pytest.approx(oracles.lowest(ring), rel=0.05)


def test_named_stages_get_the_sector_on_three_devices(too_large, devices):
    devices(3)
    hamiltonian, graph = frustrated_ring(8, 0.2)
    listed = [vmcshard.Stage(steps=10, symmetry="none"), vmcshard.Stage(symmetry="space_group")]
    result = vmcshard.VMC(hamiltonian, PairProduct(), graph=graph, stages=listed).run(60)
    energy = oracles.full_sum(hamiltonian, oracles.state_of(result))[0]
    assert energy == pytest.approx(oracles.lowest(hamiltonian), rel=2e-3)
    assert abs(result.energy.mean - energy) < 4 * result.energy.error


@pytest.mark.slow
def test_a_network_gets_classical_signs_single_precision_and_stages(tmp_path, monkeypatch, devices):
    devices(2)
    monkeypatch.setattr(numbers, "FEW_SAMPLES", 32)
    graph, hilbert = nk.graph.Triangular([3, 3]), nk.hilbert.Spin(0.5, 9, total_sz=0.5)
    hamiltonian = nk.operator.Heisenberg(hilbert, graph, sign_rule=False)
    vmc = vmcshard.VMC(
        hamiltonian, CNN(2, 1, 2), graph=graph, sampler=vmcshard.Metropolis(samples=32, chains=16)
    )
    result = vmc.run(24, output=tmp_path, measure={"samples": 320})
    settings = commands.settings(tmp_path)
    assert "0°, 120°, 240°" in settings["model"]["classical_order"]
    assert settings["compute"]["precision"] == "mixed"
    energy = oracles.full_sum(hamiltonian, oracles.state_of(result))[0]
    assert abs(result.energy.mean - energy) < 4 * result.energy.error + 1e-6
    assert energy < -13.5, "the classical energy"


def test_the_sectors_of_a_square_are_its_momenta_with_their_little_groups():
    group = elements.of(np.asarray(nk.graph.Square(4).space_group().to_array()))
    steps = elements.of(np.asarray(nk.graph.Square(4).translation_group().to_array()))
    group = np.vstack([steps, [g for g in group if not (g == steps).all(axis=1).any()]])
    sectors = characters.best(group, steps[:, :-2], lambda _: 0.0, 1000)
    assert len({tuple(np.round(sector[:16], 6)) for sector in sectors}) == 16
    places = {g.tobytes(): k for k, g in enumerate(group)}
    for sector in sectors[::5]:
        inside = np.flatnonzero(sector)
        products = [[places[group[a][group[b]].tobytes()] for b in inside] for a in inside]
        np.testing.assert_allclose(sector[products], np.outer(sector[inside], sector[inside]))
    assert max(map(np.count_nonzero, sectors)) == 128


@pytest.mark.parametrize("graph", [nk.graph.Kagome([3, 3]), nk.graph.Cube(3)], ids=["C6v", "Oh"])
@pytest.mark.parametrize("seed", range(3))
def test_the_symmetric_sector_has_the_whole_group_in_any_order(graph, seed):
    group = elements.of(np.asarray(graph.space_group().to_array()))
    np.random.default_rng(seed).shuffle(group[1:])
    shifts = np.asarray(graph.translation_group().to_array())
    sector = characters.best(group, shifts, lambda sector: -sector.real.sum(), 1)[0]
    np.testing.assert_allclose(sector, 1)


def test_a_longer_run_gets_a_larger_model_and_then_more_samples():
    hamiltonian, graph = frustrated_ring(16, 0.3)
    problem, model = (
        Problem.of(hamiltonian, graph, "none"),
        PairProduct(2, singlet=True, graph=graph),
    )
    group = elements.of(np.asarray(graph.translation_group().to_array()))
    projector = Projector.plain(group, np.ones(16), "")
    budgets = (Budget(Limits(max_time=t)) for t in ("2s", "20s", "5m", "20m", "10h"))
    found = [
        (*stages.enlarged(model, projector, problem, b.affordable_terms(16, 2e-4)), b)
        for b in budgets
    ]
    sizes = [
        (sum(part.size for part in m.shared(16)), b.samples(256, spare)) for m, spare, b in found
    ]
    assert sizes == sorted(sizes)
    assert np.greater(sizes[-1], sizes[0]).all()


@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.slow
def test_a_large_open_antiferromagnet_gets_pairs_in_its_sector(rotated, too_large, monkeypatch):
    """Its ground state is odd under the spin flip, unless it is written rotated."""
    monkeypatch.setattr("vmcshard.recipes.numbers.PAIRS_FROM", 0)
    monkeypatch.setattr(Budget, "growth", 2)
    graph, hilbert = nk.graph.Chain(10, pbc=False), nk.hilbert.Spin(0.5, 10, total_sz=0)
    hamiltonian = nk.operator.Heisenberg(hilbert, graph, sign_rule=rotated)
    result = vmcshard.VMC(hamiltonian, graph=graph).run(60, measure={"samples": 256})
    assert "pairs" in str(result.parameters)
    energy = oracles.full_sum(hamiltonian, oracles.state_of(result))[0]
    assert energy == pytest.approx(oracles.lowest(hamiltonian), rel=1e-3)


def test_a_long_run_on_a_positive_state_gets_a_larger_complex_model(too_large, tmp_path):
    graph, hilbert = nk.graph.Chain(10), nk.hilbert.Spin(0.5, 10, total_sz=0)
    hamiltonian = nk.operator.Heisenberg(hilbert, graph, sign_rule=False)
    vmc = vmcshard.VMC(hamiltonian, graph=graph)
    result = vmc.run(
        1200, output=tmp_path, callback=lambda row: row["step"] < 300, measure={"samples": 4096}
    )
    settings = commands.settings(tmp_path)
    assert settings["model"]["dtype"] == "complex128"
    energy = oracles.full_sum(hamiltonian, oracles.state_of(result))[0]
    assert energy == pytest.approx(oracles.lowest(hamiltonian), rel=1e-4)
    assert abs(result.energy.mean - energy) < 4 * result.energy.error


@pytest.mark.slow
def test_shared_filters_keep_their_modulus_and_get_a_jastrow_factor(
    too_large, tmp_path, monkeypatch, devices
):
    monkeypatch.setattr("vmcshard.recipes.numbers.MOST_PARAMETERS", 50)
    devices(3)
    hamiltonian, graph = oracles.heisenberg(12), nk.graph.Chain(12)
    vmc = vmcshard.VMC(hamiltonian, graph=graph)
    result = vmc.run(
        1200, output=tmp_path, callback=lambda row: row["step"] < 400, measure={"samples": 4096}
    )
    model = commands.settings(tmp_path)["model"]
    assert model["invariant"] & model["positive"] & model["jastrow"]
    psi = oracles.state_of(result)
    energy = oracles.full_sum(hamiltonian, psi)[0]
    assert energy == pytest.approx(oracles.lowest(hamiltonian), rel=1e-3)
    assert abs(result.energy.mean - energy) < 4 * result.energy.error
    again = vmc.run(0, init_from=tmp_path, measure={"samples": 64})
    assert abs(np.vdot(psi, oracles.state_of(again))) == pytest.approx(np.vdot(psi, psi).real)
