"""Reported energies against the sum over all configurations of the same state."""

import netket as nk
import numpy as np
import pytest

import vmcshard
from benchmarks import small_problems
from tests import oracles
from tests.commands import call
from vmcshard.models import RBM

HYDROGEN = {
    **{"IIII": -0.0988640, "ZIII": 0.1711977, "IZII": 0.1711977, "IIZI": -0.2227859},
    **{"IIIZ": -0.2227859, "ZZII": 0.1686222, "ZIZI": 0.1205448, "ZIIZ": 0.1658670},
    **{"IZZI": 0.1658670, "IZIZ": 0.1205448, "IIZZ": 0.1743484, "XXYY": -0.0453222},
    **{"XYYX": 0.0453222, "YXXY": 0.0453222, "YYXX": -0.0453222},
}


def pauli(hilbert, terms):
    return nk.operator.PauliStrings(hilbert, list(terms), list(terms.values()))


def checked(result, hamiltonian):
    """The state's true energy, once the estimate has been held against it."""
    energy, variance = oracles.full_sum(hamiltonian, oracles.state_of(result))
    assert abs(result.energy.mean - energy) < 4 * result.energy.error
    # Rare configurations rule the variance of a nearly exact state, so seeds scatter twofold.
    assert variance / 3 - 1e-9 < result.energy.variance < 3 * variance + 1e-9
    return energy


@pytest.mark.parametrize(
    ("problem", "steps", "tolerance"),
    [
        (small_problems.xxz(10, True), None, 1e-5),
        (small_problems.ising([12], True, 0.1), 100, 1e-5),
        (small_problems.xxz(12, True, 20), 100, 1e-5),
        pytest.param(small_problems.toric(2, 2), None, 1e-5, marks=pytest.mark.slow),
        (small_problems.kitaev([2, 2], True), None, 1e-5),
        ((pauli(nk.hilbert.Qubit(4), HYDROGEN), None), None, 1e-5),
        (small_problems.spin_one(6, True, anisotropy=4), 150, 1e-4),
    ],
    ids=["heisenberg", "ising", "ordered xxz", "toric code", "kitaev", "hydrogen", "large D"],
)
def test_the_defaults_reach_the_ground_state_and_say_how_well(problem, steps, tolerance, optimised):
    hamiltonian, graph = problem
    result = vmcshard.VMC(hamiltonian, graph=graph, seed=1).run(steps)
    exact = oracles.lowest(hamiltonian)
    assert checked(result, hamiltonian) == pytest.approx(exact, rel=tolerance)
    assert not result.warnings


def test_a_collapse_under_plain_sr_is_measured_and_stored_samples_own_up(tmp_path, devices):
    devices(3)
    hamiltonian = oracles.heisenberg(8)
    result = vmcshard.VMC(
        hamiltonian,
        RBM(alpha=1),
        graph=nk.graph.Chain(8),
        symmetry={"momentum": 0},
        sampler=vmcshard.Metropolis(samples=128, chains=32),
        optimizer=vmcshard.SR(0.02, 1e-3),
        seed=1,
    ).run(60, output=tmp_path, measure={"store_samples": True})
    assert result.history[-1]["variance"] < 1e-3  # what |ψ|² shows of it
    assert checked(result, hamiltonian) > -14.3
    assert any("Lanczos gives" in warning for warning in result.warnings)
    with pytest.warns(UserWarning, match="stored samples"):
        result.measure("correlations", stored=True)


def test_one_chain_holds_or_warns():
    hamiltonian, sampler = oracles.ising(8, h=0.5), vmcshard.Metropolis(chains=1, samples=64)
    for seed in range(3):
        result = vmcshard.VMC(hamiltonian, RBM(), sampler=sampler, seed=seed).run(60)
        energy, _ = oracles.full_sum(hamiltonian, oracles.state_of(result))
        assert abs(result.energy.mean - energy) < 4 * result.energy.error


@pytest.mark.parametrize(
    ("hamiltonian", "steps", "energy"),
    [
        (pauli(nk.hilbert.Spin(0.5, 4), {"IIII": 2.5}), 30, 2.5),
        (oracles.heisenberg(4, total_sz=2), 30, 4),
        (oracles.ising(6, h=0.0), 100, -6),
    ],
    ids=["constant", "one state", "diagonal"],
)
def test_an_exact_result_has_no_warning(hamiltonian, steps, energy):
    result = vmcshard.VMC(hamiltonian).run(steps)
    assert result.energy.mean == pytest.approx(energy, abs=1e-5)
    assert result.energy.error > 0
    assert not result.warnings


@pytest.mark.parametrize(
    ("sites", "sector", "energy"),
    [(12, "{momentum=[0.5]}", -14.6432), (12, "{momentum=[1]}", -20.126), (12, '"auto"', -20.126)],
)
def test_exact_honours_a_named_sector(sites, sector, energy, tmp_path, capsys):
    file = tmp_path / "ring.toml"
    file.write_text(
        f'[lattice]\nkind = "chain"\nextent = [{sites}]\n'
        f'[hamiltonian]\nkind = "heisenberg"\ntotal_sz = 1\n[model]\nsymmetry = {sector}'
    )
    assert float(call(capsys, "exact", file)[1].split()[1]) == pytest.approx(energy, abs=1e-3)


def test_exact_sectors_of_a_ring_hold_its_lowest_levels(tmp_path, capsys):
    file = tmp_path / "ring.toml"
    file.write_text(
        '[lattice]\nkind = "chain"\nextent = [4]\n[hamiltonian]\nkind = "heisenberg"\ntotal_sz = 0'
    )
    found = []
    for k, flip in ((0, 1), (1, -1), (0.5, -1), (1, 1)):
        out = call(capsys, "exact", file, f"--set=model.symmetry={{momentum={k},spin_flip={flip}}}")
        found.append(float(out[1].split()[1]))
    levels = np.linalg.eigvalsh(oracles.dense(oracles.heisenberg(4)))
    np.testing.assert_allclose(found, levels[:4], atol=1e-8)
    empty = call(capsys, "exact", file, "--set=model.symmetry={momentum=0,spin_flip=-1}")
    assert empty[0] == 2
    assert "No state has" in empty[2]
