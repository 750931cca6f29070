"""Peaks of ψ at domains of aligned spins, which no sample shows."""

import netket as nk
import numpy as np
import pytest

import vmcshard
from tests import oracles
from vmcshard.models import RBM
from vmcshard.operators import domains
from vmcshard.operators.convert import convert, space_of
from vmcshard.optimizers.restraint import Restraint
from vmcshard.planning.problem import Problem

SITES = 40
RING = nk.graph.Chain(SITES)


def height(kernel):
    """log |ψ| of two domains, above its mean over random configurations."""

    def log_modulus(spins):
        copies = np.stack([np.roll(spins, shift) for shift in range(SITES)])
        return np.log(np.abs(np.cosh(copies @ kernel))).sum()

    halves = np.repeat([1, -1], SITES // 2)
    random = np.random.default_rng(0).permuted(np.tile(halves, (50, 1)), axis=1)
    return log_modulus(halves) - np.mean(list(map(log_modulus, random)))


def test_an_optimisation_removes_a_peak_that_it_cannot_see(devices, monkeypatch):
    """The two long waves cancel to second order, and so on all samples."""
    wave = 0.15 * np.cos(2 * np.pi * np.arange(SITES) / SITES)
    kernel = np.column_stack([wave, 1j * wave, np.pad([0.3, -0.3], (0, SITES - 2))])
    assert height(kernel) > 30

    def optimised():
        model = RBM(3, "complex128", invariant=True, bias=False)
        sampler = vmcshard.Metropolis(chains=32, samples=64)
        hamiltonian = nk.operator.Heisenberg(nk.hilbert.Spin(0.5, SITES, total_sz=0), RING)
        optimizer = vmcshard.Whitened(norm_limit=0.1)
        vmc = vmcshard.VMC(hamiltonian, model, graph=RING, sampler=sampler, optimizer=optimizer)
        return vmc.run(60, init_from={"Dense": {"kernel": kernel}}, measure=64)

    devices(3)
    assert height(np.asarray(optimised().parameters["Dense"]["kernel"])) < 3
    monkeypatch.setattr(Restraint, "of", lambda *_: None)
    assert height(np.asarray(optimised().parameters["Dense"]["kernel"])) > 10


@pytest.mark.parametrize("coupling", [1, -1])
def test_a_ferromagnet_may_have_its_peak_at_domains(coupling):
    hamiltonian = nk.operator.Ising(nk.hilbert.Spin(0.5, SITES), RING, h=1.0, J=coupling)
    problem = Problem.of(hamiltonian, RING, "none")
    assert bool(Restraint.of(problem, problem.hamiltonian, RING, 0.01)) == (coupling > 0)


@pytest.mark.parametrize(("spin", "total_sz"), [(0.5, None), (0.5, 1), (1, 0), (1.5, -2)])
def test_domains_lie_in_the_space_and_have_their_classical_energy(spin, total_sz):
    graph, hilbert = nk.graph.Chain(6), nk.hilbert.Spin(spin, 6, total_sz=total_sz)
    z, up, down = (getattr(nk.operator.spin, f"sigma{letter}") for letter in "zpm")
    hop = up(hilbert, 0) @ down(hilbert, 1)
    hamiltonian = sum(z(hilbert, i) @ z(hilbert, j) for i, j in graph.edges())
    hamiltonian += z(hilbert, 2) + hop + hop.H + 1
    space = space_of(hamiltonian)
    levels = domains.random_domains(space, graph, 5, 0)
    states = oracles.states(hilbert).tolist()
    expected = oracles.sparse(hamiltonian).diagonal()[
        [states.index(row) for row in space.to_values(levels).tolist()]
    ]
    assert len(levels) >= 30
    np.testing.assert_allclose(domains.diagonal(convert(hamiltonian), levels), expected, atol=1e-12)
