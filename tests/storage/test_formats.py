"""tests/data holds a run directory of each released format. They must open for ever."""

import json
import shutil
import tomllib

import netket as nk
import numpy as np
import pytest

import vmcshard
from tests import networks, oracles
from tests.commands import ROOT, call, energies, history, settings

DATA = ROOT / "tests/data"
HAMILTONIAN = nk.operator.Heisenberg(
    nk.hilbert.Spin(0.5, 6, total_sz=0),
    nk.graph.Chain(6, max_neighbor_order=2),
    J=[1, 0.3],
    sign_rule=[False, False],
)


def test_format_1_loads_measures_and_resumes(tmp_path, capsys):
    folder = shutil.copytree(DATA / "format-1", tmp_path / "scan")
    assert json.loads(call(capsys, "status", folder, "--json")[1])["state"] == "finished"
    point = folder / "seed=0"
    result, rows = vmcshard.load(point), history(point)
    found = result.measure("correlations", {"energy": HAMILTONIAN}, stored=True)
    assert found["energy"].mean == pytest.approx(result.energy.mean, abs=1e-9)
    stored = result.observables["correlations"].mean
    round_the_ring = np.mean([np.roll(stored, (k, k), (0, 1)) for k in range(6)], axis=0)
    np.testing.assert_allclose(found["correlations"].mean, round_the_ring, atol=1e-9)
    assert call(capsys, "shards", point)[0] == 0
    assert call(capsys, "run", DATA / "format-1.toml", "--output", folder, "--set=steps=6")[0] == 0
    assert history(point)[:4] == rows
    assert len(history(point)) == 6
    assert "afresh" not in (point / "logs/rank-0000.log").read_text()


def test_format_1_goes_on_from_within_its_pretraining(tmp_path, capsys):
    """The expected values are those of the release that wrote it."""
    folder = shutil.copytree(DATA / "format-1-pretraining", tmp_path / "run")
    expected = json.loads((DATA / "format-1-pretraining.json").read_text())
    np.testing.assert_allclose(oracles.state_of(vmcshard.load(folder)), expected["psi"], atol=1e-12)
    file = DATA / "format-1-pretraining.toml"
    assert call(capsys, "run", file, "--output", folder, "--set=steps=202")[0] == 0
    np.testing.assert_allclose(energies(folder)[:6], expected["energies"], rtol=1e-8)
    assert "stage number=2 step=200" in (folder / "logs/rank-0000.log").read_text()


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("format-2-pretraining", 1e-8), ("format-2-stages", 1e-8), ("format-2-pair", 1e-4)],
)
def test_format_2_goes_on_as_its_release_did(name, tolerance, tmp_path, capsys):
    """The expected values are those of the release that wrote it.

    The first run stopped within its pre-training, and has a rate of the user's. The second has the
    user's stages and tempering. The third had a contest, which chose stages and mixed precision.
    """
    folder = shutil.copytree(DATA / name, tmp_path / "run")
    expected, before = json.loads((DATA / f"{name}.json").read_text()), settings(folder)
    np.testing.assert_allclose(oracles.state_of(vmcshard.load(folder)), expected["psi"], atol=1e-12)
    steps = f"--set=steps={len(expected['energies'])}"
    status, _, said = call(capsys, "run", DATA / f"{name}.toml", "--output", folder, steps)
    assert (status, "afresh" in said) == (0, False)
    np.testing.assert_allclose(energies(folder), expected["energies"], rtol=tolerance)
    assert settings(folder).get("contest") == before.get("contest")


def test_the_recipe_of_an_old_run_has_the_pretrainings_rate_only_if_that_is_known(capsys):
    default, own = (
        tomllib.loads(call(capsys, "recipe", DATA / name)[1])["stage"][0]["optimizer"]
        for name in ("format-1-pretraining", "format-2-pretraining")
    )
    assert default["learning_rate"] == pytest.approx(0.12 / (3 * 1.3))
    assert "learning_rate" not in own


@pytest.mark.parametrize(
    "damage",
    [
        {"symmetry": {}},
        {"hamiltonian": {"sites": 6}},
        {"sampler": None},
        {"stages": [{}, {}]},
        {"source": {"model": 3}},
    ],
    ids=lambda damage: next(iter(damage)),
)
def test_damaged_tables_in_the_settings_are_a_clear_error(damage, tmp_path):
    folder = shutil.copytree(DATA / "format-2-stages", tmp_path / "run")
    (folder / "settings.json").write_text(json.dumps(settings(folder) | damage))
    with pytest.raises(vmcshard.InputError, match=r"settings\.json .* is damaged"):
        vmcshard.load(folder)


@pytest.mark.parametrize("name", ["format-1-sketch", "format-2"])
def test_a_model_with_random_variables_keeps_its_wave_function(name, tmp_path):
    folder, hamiltonian = shutil.copytree(DATA / name, tmp_path / "run"), oracles.heisenberg(6)
    expected, model = np.loadtxt(DATA / f"{name}.txt"), networks.Sketch()
    loaded = vmcshard.load(folder, model=model, hamiltonian=hamiltonian)
    started = vmcshard.VMC(hamiltonian, model, seed=9).run(0, init_from=folder)
    for result in (loaded, started):
        np.testing.assert_allclose(oracles.state_of(result), expected, atol=1e-12)
    assert (
        vmcshard.VMC(hamiltonian, model, seed=3).run(5, output=folder).history[:4] == loaded.history
    )


def test_format_2_keeps_its_samples_and_observables(tmp_path):
    folder, hamiltonian = (
        shutil.copytree(DATA / "format-2", tmp_path / "run"),
        oracles.heisenberg(6),
    )
    result = vmcshard.load(folder, model=networks.Sketch(), hamiltonian=hamiltonian)
    assert result.energy.mean == json.loads((folder / "result.json").read_text())["energy"]["mean"]
    assert result.observables["correlations"].samples == 64
    found = result.measure("correlations", stored=True)["correlations"]
    np.testing.assert_allclose(np.diag(found.mean), 3, atol=1e-9)


@pytest.mark.parametrize(("name", "closing_bond"), [("format-2-dm", (0, 5)), ("format-3", (5, 0))])
def test_a_run_keeps_the_bonds_that_it_was_trained_on(name, closing_bond, tmp_path, capsys):
    folder = shutil.copytree(DATA / name, tmp_path / "run")
    result, rows = vmcshard.load(folder), history(folder)
    psi = oracles.state_of(result)
    np.testing.assert_allclose(psi, np.loadtxt(DATA / f"{name}.txt", complex), atol=1e-12)
    assert result.observables["correlations"].samples == 64
    assert ("reversed some bonds" in " ".join(result.warnings)) == (name == "format-2-dm")

    x, y, z = np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])
    bond = sum(np.kron(a, a) for a in (x, y, z)) + 0.6 * (np.kron(x, y) - np.kron(y, x))
    bonds = [[i, i + 1] for i in range(5)] + [list(closing_bond)]
    trained = nk.operator.LocalOperator(result.to_netket().hilbert, [bond] * 6, bonds)
    assert vmcshard.load(folder, hamiltonian=trained).energy == result.energy

    assert call(capsys, "run", DATA / "dm-ring.toml", "--output", folder, "--set=steps=14")[0] == 0
    assert history(folder)[: len(rows)] == rows
    assert vmcshard.load(folder, hamiltonian=trained).steps == 14


@pytest.mark.filterwarnings("ignore:This state's spins are quantised")
def test_format_3_keeps_a_pfaffian_along_its_axis_and_its_refined_energy(tmp_path, capsys):
    folder = shutil.copytree(DATA / "format-3-pfaffian", tmp_path / "run")
    result, rows = vmcshard.load(folder), history(folder)
    stored = np.loadtxt(DATA / "format-3-pfaffian.txt", complex)
    np.testing.assert_allclose(oracles.state_of(result), stored, atol=1e-11)
    refined = json.loads((folder / "result.json").read_text())["refined"]
    assert (result.refined.mean, result.refined.method) == (refined["mean"], "lanczos")
    assert result.observables["magnetization"].mean.shape == (8, 3)

    words = DATA / "kitaev-field.toml", "--output", folder, "--set=steps=14"
    assert call(capsys, "run", *words, "--set=measure.refine=false")[0] == 0
    assert history(folder)[: len(rows)] == rows
    assert len(history(folder)) == 14
