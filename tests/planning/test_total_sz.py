import json

import numpy as np
import pytest

import vmcshard
from tests.commands import ROOT, call, settings
from vmcshard.operators import exact
from vmcshard.runfile import build, execution, reader

XXZ = 'kind = "heisenberg"\n'
FIELD = ", ".join(
    f'{{op = "XX", sites = [{i}, {i + 1}]}}, {{op = "YY", sites = [{i}, {i + 1}]}}, '
    f'{{op = "Z", sites = [{i}], weight = 2.5}}'
    for i in range(5)
)


def run_file(folder, lattice, hamiltonian):
    path = folder / "run.toml"
    path.write_text(f"[lattice]\n{lattice}\n[hamiltonian]\n{hamiltonian}\n")
    return path


def chain(sites, periodic="true"):
    return f'kind = "chain"\nextent = [{sites}]\nperiodic = {periodic}'


@pytest.mark.parametrize(
    ("lattice", "hamiltonian", "how"),
    [
        (chain(8), XXZ + "delta = -0.9", "XXZ"),
        (chain(7), XXZ + "delta = 0.9\nj = -1", "XXZ"),
        (chain(6, "false"), XXZ + "delta = 3", "XXZ"),
        (chain(5, "false"), XXZ + "delta = 0.5\nspin = 1", "XXZ"),
        (chain(5, "false"), XXZ + "delta = 3\nspin = 1", "Lanczos"),
        (chain(8), XXZ + "delta = 0.5\nj = [1, 0.6]", "Lanczos"),
        (chain(6), f'kind = "terms"\nterms = [{FIELD}]', "Lanczos"),
        (chain(6), XXZ + "delta = -2", "Lanczos"),
        (chain(6), XXZ + "delta = 2\nj = -1", "Lanczos"),
        (chain(6), 'kind = "ising"', None),
        (chain(6), XXZ + 'delta = 0.5\n[model]\nkind = "rbm"', "XXZ"),
        (chain(6), XXZ + 'delta = 0.5\n[sampler]\nmove = "flip"', None),
    ],
)
def test_a_chosen_sector_holds_the_ground_state(lattice, hamiltonian, how, tmp_path):
    run = reader.read(run_file(tmp_path, lattice, hamiltonian), [])
    (config, problem), (whole, _) = (
        build.config_of(run),
        build.problem_of(run, build.lattice_of(run)),
    )
    assert whole.space.total is None
    if how is None:
        assert problem.space.total is None
        return
    assert how in config.notes[-1]
    matrix = exact.sparse_matrix(whole.hamiltonian, whole.space).toarray()
    inside = whole.space.all_levels().sum(axis=1) == problem.space.total
    lowest = np.linalg.eigvalsh(matrix[inside][:, inside])[0]
    assert lowest == pytest.approx(np.linalg.eigvalsh(matrix)[0], abs=1e-9)


def test_a_large_frustrated_magnet_leaves_its_sector_to_trials_unless_it_is_stored(tmp_path):
    lattice = 'kind = "triangular"\nextent = [6, 6]'
    run = reader.read(run_file(tmp_path, lattice, XXZ + "delta = 0.5"))
    assert execution.prepared(run, None)[1].sz_is_open
    stored = json.loads((ROOT / "tests/data/format-1/seed=0/settings.json").read_text())
    for total_sz in (None, 3):
        stored["hamiltonian"] |= {"sites": 36, "total_sz": total_sz}
        problem = execution.prepared(run, stored)[1]
        assert (problem.space.total_sz, problem.sz_is_open) == (total_sz, False)


def test_trials_find_the_sector_of_free_fermions_in_a_field(tmp_path, capsys, optimised):
    terms = 'delta = 0\nterms = [{op = "Z", on = "sites", weight = -1.92}]'
    file, output = run_file(tmp_path, chain(24), XXZ + terms), tmp_path / "run"
    options = "--set=steps=300", "--set=sampler.samples=256", "--set=model.alpha=1"
    assert call(capsys, "run", file, "--output", output, *options)[0] == 0

    def energy(down):
        momenta = 2 * np.pi * (np.arange(down) - (down - 1) / 2) / 24
        return -4 * np.cos(momenta).sum() - 1.92 * (24 - 2 * down)

    down = min(range(25), key=energy)
    assert settings(output)["hamiltonian"]["total_sz"] == 12 - down
    found = json.loads((output / "result.json").read_text())["energy"]["mean"]
    assert found == pytest.approx(energy(down), abs=0.03)


def test_trials_find_a_polarised_state_beyond_saturation(tmp_path, capsys, optimised):
    terms = 'delta = 0\nterms = [{op = "Z", on = "sites", weight = 2.1}]'
    file, output = run_file(tmp_path, chain(24), XXZ + terms), tmp_path / "run"
    assert call(capsys, "run", file, "--output", output, "--set=steps=100")[0] == 0
    assert settings(output)["hamiltonian"]["total_sz"] == -12
    assert json.loads((output / "result.json").read_text())["energy"]["mean"] == pytest.approx(
        -50.4
    )


def test_a_run_in_a_chosen_sector_loads(tmp_path, capsys):
    text = XXZ + "delta = 0.5\n[sampler]\nsamples = 32\n[measure]\nsamples = 32"
    file, output = run_file(tmp_path, chain(4), text), tmp_path / "run"
    assert call(capsys, "run", file, "--output", output, "--set=steps=1")[0] == 0
    assert json.loads((output / "settings.json").read_text())["hamiltonian"]["total_sz"] == 0
    assert not np.asarray(vmcshard.load(output).samples).sum(axis=-1).any()
