"""Runs near a first-order transition, where random weights lead into the higher phase."""

import itertools
import signal

import netket as nk
import numpy as np
import pytest

import vmcshard
from tests import commands, oracles
from vmcshard import trees
from vmcshard.contest.trials import Trial
from vmcshard.models import RBM
from vmcshard.planning.problem import Problem

TRIANGULAR, SQUARE = nk.graph.Triangular([6, 6], pbc=True), nk.graph.Square(6, max_neighbor_order=2)
FEW = vmcshard.Metropolis(samples=128, chains=64)


def with_fields(terms, x, z=0):
    terms = terms + [
        (-size, letter, [i]) for i in range(36) for size, letter in ((x, "X"), (z, "Z"))
    ]
    words = [
        "".join(letter if i in sites else "I" for i in range(36)) for _, letter, sites in terms
    ]
    return nk.operator.PauliStrings(nk.hilbert.Spin(0.5, 36), words, [term[0] for term in terms])


def baxter_wu(field):
    """It is ordered up to a field of about 2.4, and its paramagnet is a minimum at any field."""
    near = list(map(set, TRIANGULAR.adjacency_list()))
    triangles = {frozenset((i, j, k)) for i, j in TRIANGULAR.edges() for k in near[i] & near[j]}
    return with_fields([(-1, "Z", sites) for sites in triangles], field)


def metamagnet(field):
    """It jumps from Néel order to saturation at a field of about 4."""
    bonds = SQUARE.edges(return_color=True)
    return with_fields([(1 - 2 * shell, "Z", (i, j)) for i, j, shell in bonds], 1.5, field)


def phases(hamiltonian, graph):
    return Problem.of(hamiltonian, graph, "auto").competing_phases


def test_mean_fields_compete_only_near_a_jump():
    ordered, disordered = phases(baxter_wu(2), TRIANGULAR)
    assert abs(ordered).min() > 0.5 > 1e-3 > abs(disordered).max()
    neel, saturated = phases(metamagnet(3.5), SQUARE)
    assert neel[0] * neel[1] < -0.5 < 0.5 < saturated.min()
    assert not len(phases(baxter_wu(3.5), TRIANGULAR))
    assert not len(phases(oracles.heisenberg(32), nk.graph.Chain(32)))
    for periodic, j, h in itertools.product((True, False), (1, -1), (1, 2, 3)):
        graph = nk.graph.Square(8, pbc=periodic)
        assert not len(phases(nk.operator.Ising(nk.hilbert.Spin(0.5, 64), graph, h, j), graph))


@pytest.mark.parametrize(("invariant", "bias"), list(itertools.product((False, True), repeat=2)))
def test_an_rbm_starts_with_the_magnetisation_of_its_phase(invariant, bias):
    ring, graph = oracles.ising(12), nk.graph.Chain(12)
    model, sides = RBM(invariant=invariant, bias=bias, graph=graph), (-1) ** np.arange(12)
    parameters = oracles.host(vmcshard.VMC(ring, model, graph=graph).init().parameters)
    weights = model.in_phase(
        trees.named(parameters), 0.6 * sides, Problem.of(ring, graph, "none").space
    )
    psi = oracles.amplitudes(model, trees.restore(weights, parameters), ring.hilbert)
    order = np.average(abs(oracles.states(ring.hilbert) @ sides) / 12, weights=abs(psi) ** 2)
    assert order == pytest.approx(np.tanh(1.2), abs=0.08)


def test_a_default_run_ends_in_the_lower_phase_across_a_signal(tmp_path, monkeypatch, devices):
    devices(3)
    vmc, advance = vmcshard.VMC(baxter_wu(2), graph=TRIANGULAR, sampler=FEW), Trial.advance

    def interrupted(trial, *arguments):
        advance(trial, *arguments)
        trial.progress.stop(signal.SIGUSR1)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Trial, "advance", interrupted)
        vmc.run(40, output=tmp_path)
    result = vmc.run(40, output=tmp_path, measure={"refine": False, "samples": 2048})
    angles = np.linspace(0, np.pi / 2, 200)
    product = 36 * np.min(-2 * np.cos(angles) ** 3 - 2 * np.sin(angles))
    # The paramagnet lies at about −78.5, and that ordered product state at −84.4.
    assert product - 1.5 < result.energy.mean < product
    assert not any("phases" in text for text in result.warnings)
    found = commands.settings(tmp_path)
    assert [trial["won"] for trial in found["phases"]["trials"]] == [True, False]
    assert found["model"]["start"] == "phases"


@pytest.mark.slow
def test_at_the_transition_the_run_says_that_its_phase_is_in_doubt():
    vmc = vmcshard.VMC(baxter_wu(2.4), graph=TRIANGULAR, sampler=FEW)
    result = vmc.run(40, measure={"refine": False, "samples": 128})
    assert any("two phases too close" in text for text in result.warnings)


def test_without_trials_the_walkers_give_only_a_bound(monkeypatch):
    monkeypatch.setattr("vmcshard.results.itinerary._FEWEST_OPERATIONS", 0)
    vmc = vmcshard.VMC(baxter_wu(2), RBM(), graph=TRIANGULAR, sampler=FEW)
    result = vmc.run(2, measure={"refine": True})
    assert not result.refined.exact
    assert any("Several phases compete" in text for text in result.warnings)
    with pytest.raises(vmcshard.InputError, match="steered"):
        vmcshard.VMC(baxter_wu(2), RBM(), start="phases", optimizer=vmcshard.SR(0.01)).run(1)
