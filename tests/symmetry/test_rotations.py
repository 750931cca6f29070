"""Symmetries that turn the spins with the lattice, against dense matrices in the user's axes."""

import functools
import json

import jax
import netket as nk
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import vmcshard
from tests import building, commands, oracles
from vmcshard.operators.convert import convert, space_of
from vmcshard.symmetry import rotations

PAULI = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
GRAPH, HILBERT = nk.graph.KitaevHoneycomb([2, 2]), nk.hilbert.Spin(0.5, 8)
DIAGONAL = np.ones(3) / 3**0.5
FILE = """\
steps = 30
[lattice]
kind = "honeycomb"
extent = [2, 2]
[hamiltonian]
terms = [
  { matrix = [[-1, 0, 0], [0, 0, 0.4], [0, 0.4, 0]], on = "x" },
  { matrix = [[0, 0, 0.4], [0, -1, 0], [0.4, 0, 0]], on = "y" },
  { matrix = [[0, 0.4, 0], [0.4, 0, 0], [0, 0, -1]], on = "z" },
]
[measure]
samples = 2000
"""


def kitaev(gamma=0.4, field=0.5, turn=None):
    """The Kitaev-Γ model in a field along [1, 1, 1], with all spins turned by a matrix."""
    spins = PAULI if turn is None else np.tensordot(turn.T, PAULI, 1)
    bonds = [
        gamma * (np.kron(b, c) + np.kron(c, b)) - np.kron(a, a)
        for a, b, c in (np.roll(spins, -k, axis=0) for k in range(3))
    ]
    on_sites = [-field * spins.sum(axis=0)]
    return nk.operator.GraphOperator(HILBERT, GRAPH, on_sites, bonds, [0, 1, 2], dtype=complex)


def spin(site, axis):
    return nk.operator.LocalOperator(HILBERT, PAULI[axis] + 0j, [site])


def exported(result):
    with pytest.warns(UserWarning, match="quantised along"):
        return result.to_netket()


def in_users_axes(result):
    """The normalised amplitudes of a state along [1, 1, 1], for spins along z."""
    polar, azimuth = np.arccos(DIAGONAL[2]), np.pi / 4
    turn = scipy.linalg.expm(-0.5j * azimuth * PAULI[2]) @ scipy.linalg.expm(
        -0.5j * polar * PAULI[1]
    )
    return functools.reduce(np.kron, [turn] * 8) @ np.asarray(exported(result).to_array())


@given(st.lists(st.floats(-2, 2), min_size=3, max_size=3))
def test_the_axis_is_found_however_the_spins_are_written(vector):
    turn = Rotation.from_rotvec(vector).as_matrix()
    operator = kitaev(turn=turn)
    axis = rotations.axis_of(convert(operator), space_of(operator))
    assert abs(np.dot(axis or [0, 0, 1], turn @ DIAGONAL)) == pytest.approx(1)


def test_a_field_off_the_axis_leaves_none():
    with pytest.raises(vmcshard.InputError, match="None was found"):
        vmcshard.VMC(kitaev() + 0.1 * spin(0, 0), sign="axial")


@pytest.mark.parametrize(
    ("model", "field"),
    [(vmcshard.models.RBM(dtype="complex128", scale=0.3), 0.5), (vmcshard.models.Pfaffian(), 0)],
)
def test_any_weights_lie_in_the_ground_states_sector(model, field):
    hamiltonian = kitaev(field=field)
    settings = {"graph": GRAPH, "sign": "axial", "symmetry": "auto", "optimizer": vmcshard.SR()}
    result = vmcshard.VMC(hamiltonian, model, **settings).run(0, measure={"samples": 4000})
    psi, (_, vectors) = in_users_axes(result), np.linalg.eigh(oracles.dense(hamiltonian))
    # A sector of 24 or 48 symmetries has about that part of the 256 states.
    overlaps = np.abs(vectors.conj().T @ psi)
    assert overlaps[0] > 1e-4 and np.count_nonzero(overlaps > 1e-8) < (24 if field else 14)
    assert abs(result.energy.mean - oracles.full_sum(hamiltonian, psi)[0]) < 4 * result.energy.error

    settings["compute"] = vmcshard.Compute(kernels=False)
    simulation, states = (
        building.simulation(hamiltonian, model, **settings),
        oracles.states(HILBERT),
    )
    ratios, tables = simulation.ansatz.ratios, simulation.programs.on_host[1][0]
    levels = simulation.problem.space.to_levels(states[37::64])
    local = jax.jit(lambda p, levels: building.local_values(ratios(p), tables, levels))
    found = local(oracles.host(result.parameters), levels)
    state = exported(result)
    expected = oracles.local_values(state.along_axis(hamiltonian), state.to_array(), states[37::64])
    np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_observables_and_the_export_are_in_the_users_axes(devices, optimised):
    devices(3)
    hamiltonian = kitaev()
    model, sampler = (
        vmcshard.models.RBM(dtype="complex128"),
        vmcshard.Metropolis(samples=240, chains=24),
    )
    settings = {"graph": GRAPH, "sign": "axial", "symmetry": "auto", "sampler": sampler}
    result = vmcshard.VMC(hamiltonian, model, **settings).run(15)
    psi, other = in_users_axes(result), spin(0, 0) @ spin(3, 2) + spin(5, 1)
    found = result.measure("magnetization", "correlations", "binder", {"own": other}, samples=5000)
    dense = np.array([[oracles.dense(spin(i, a)) @ psi for a in range(3)] for i in range(8)])
    total = oracles.states(HILBERT).mean(axis=1)
    second, fourth = (np.abs(psi) ** 2 @ total**power for power in (2, 4))
    expected = {
        "magnetization": (dense @ psi.conj()).real,
        "magnetization_squared": second,
        "binder": 1 - fourth / (3 * second**2),
        "own": oracles.full_sum(other, psi)[0],
    }
    for a, name in enumerate(("xx", "yy", "zz")):
        expected[f"correlations_{name}"] = (dense[:, a].conj() @ dense[:, a].T).real
    for name, value in expected.items():
        assert (np.abs(found[name].mean - value) < 4 * found[name].error + 1e-9).all(), name
        assert np.max(found[name].error) < 0.04
    assert np.ptp(found["mean_magnetization"].mean) < 1e-12
    theirs = exported(result).expect(other)
    assert abs(theirs.mean - expected["own"]) < 5 * theirs.error_of_mean < 0.5
    for refused in (lambda: result.samples, lambda: result.expect(lambda spins: spins[:, 0])):
        with pytest.raises(vmcshard.InputError, match=r"along \[1, 1, 1\]"):
            refused()


def test_a_small_system_along_z_is_averaged_over_the_turns_of_its_exact_ground_state():
    vmc = vmcshard.VMC(kitaev(), vmcshard.models.RBM(dtype="complex128"), graph=GRAPH)
    found = vmc.run(5).measure("magnetization", "correlations")
    assert "turns of the spins" in found["magnetization"].averaged
    assert np.ptp(found["mean_magnetization"].mean) < 1e-12
    parts = [found[f"correlations_{a}{a}"].mean for a in "xyz"]
    sums = [sum(parts[a][bond] for bond in GRAPH.edges(filter_color=a)) for a in range(3)]
    assert np.ptp(sums) < 1e-12 < np.ptp([parts[0][bond] for bond in GRAPH.edges()])


def test_a_large_run_takes_the_axis_and_keeps_it(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("vmcshard.symmetry.search._MOST_ELEMENTS", 0)
    (file := tmp_path / "run.toml").write_text(FILE + '[model]\nkind = "pfaffian"\n')

    def run(file, folder, *settings):
        words = "run", file, "--output", tmp_path / folder, *(f"--set={s}" for s in settings)
        status, _, err = commands.call(capsys, *words)
        assert status == 0, err
        return commands.settings(tmp_path / folder)

    first = run(file, "first")
    assert first["model"]["axis"] == pytest.approx(DIAGONAL)
    assert {term.rpartition("|")[2] for term in first["symmetry"]["projector"]["terms"]} > {"0"}
    energy = vmcshard.load(tmp_path / "first").energy.mean
    assert energy == pytest.approx(oracles.lowest(kitaev(field=0)), rel=5e-3)
    assert run(file, "first", "steps=31")["symmetry"] == first["symmetry"]
    (recipe := tmp_path / "recipe.toml").write_text(
        commands.call(capsys, "recipe", tmp_path / "first")[1]
    )
    checked = json.loads(commands.call(capsys, "check", recipe, "--json")[1])["settings"]
    assert checked["model"]["axis"] == first["model"]["axis"]
    storing = commands.call(capsys, "check", file, "--json", "--set=measure.store_samples=true")
    assert "axis" not in json.loads(storing[1])["settings"]["model"]
    words = "--set=init_from=first", "--set=model.sign=none", "--output", tmp_path / "along z"
    assert "along another axis" in commands.call(capsys, "run", file, *words)[2]
