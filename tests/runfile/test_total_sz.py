import json

import numpy as np
import pytest

import vmcshard
from tests.commands import ROOT, call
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
        (chain(6), XXZ + "delta = -2", None),
        (chain(6), XXZ + "delta = 2\nj = -1", None),
        (chain(6), 'kind = "ising"', None),
        (chain(6), XXZ + 'delta = 0.5\n[model]\nkind = "rbm"', None),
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


def test_a_large_frustrated_antiferromagnet_says_that_its_sector_is_assumed(tmp_path):
    lattice = 'kind = "triangular"\nextent = [6, 6]'
    run = reader.read(run_file(tmp_path, lattice, XXZ + "delta = 0.5"))
    config, problem = execution.prepared(run, tmp_path)
    assert (problem.space.total_sz, config.notes[-1][:8]) == (0, "assuming")
    stored = json.loads((ROOT / "tests/data/format-1/seed=0/settings.json").read_text())
    stored["hamiltonian"]["total_sz"] = None
    (tmp_path / "settings.json").write_text(json.dumps(stored))
    assert execution.prepared(run, tmp_path)[1].space.total_sz is None


def test_a_run_in_a_chosen_sector_loads(tmp_path, capsys):
    text = XXZ + "delta = 0.5\n[sampler]\nsamples = 32\n[measure]\nsamples = 32"
    file, output = run_file(tmp_path, chain(4), text), tmp_path / "run"
    assert call(capsys, "run", file, "--output", output, "--set=steps=1")[0] == 0
    assert json.loads((output / "settings.json").read_text())["hamiltonian"]["total_sz"] == 0
    assert not np.asarray(vmcshard.load(output).samples).sum(axis=-1).any()
