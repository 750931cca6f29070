"""A printed recipe is a run file that repeats its run."""

import json
import shutil
import tomllib

import pytest

import vmcshard
from tests import commands


def ring(sites, hamiltonian):
    return f'[lattice]\nkind = "chain"\nextent = [{sites}]\n[hamiltonian]\n{hamiltonian}\n'


FRUSTRATED = ring(8, 'kind = "heisenberg"\nj = [1, 0.3]')
KITAEV = """[lattice]\nkind = "honeycomb"\nextent = [2, 2]\n[hamiltonian]
terms = [{op = "XX", on = "x"}, {op = "YY", on = "y"}, {op = "ZZ", on = "z"}]\n"""
STAGES = """[[stage]]\nsteps = 2\nsymmetry = "none"\noptimizer = {kind = "sr"}
[[stage]]\noptimizer = {learning_rate = {start = 0.01, end = 0.001}}\n"""
WITHOUT_TRIALS = {
    "ising": ring(6, 'kind = "ising"'),
    "pre-trained": FRUSTRATED,
    "conserved products": KITAEV,
    "spin 1 in a field": ring(
        4, 'kind = "heisenberg"\nspin = 1\nterms = [{op = "Z", on = "sites", weight = 5}]'
    ),
    "named sector": FRUSTRATED + "[model]\nsymmetry = {momentum = [1], spin_flip = -1}",
    "netket's step": FRUSTRATED + "[model]\nalpha = 2\n[optimizer]\nlearning_rate = 0.02",
    "stages": FRUSTRATED + STAGES,
    "a stage of another kind": FRUSTRATED
    + '[optimizer]\nmomentum = 0.5\n[[stage]]\nsteps = 2\n[[stage]]\noptimizer = {kind = "adam"}',
    "a lone stage": FRUSTRATED + "[[stage]]",
    "tempering": ring(6, 'kind = "ising"') + '[sampler]\nkind = "tempering"\nchains = 8',
}
WITH_TRIALS = {"default": FRUSTRATED, "pair": FRUSTRATED + '[model]\nkind = "pair"'}


def repeated(text, steps, folder, capsys):
    """Run the file and then its recipe, and return both directories."""
    for name in ("first", "again"):
        (folder / f"{name}.toml").write_text(text)
        options = "--output", folder / name, f"--set=steps={steps}", "--set=measure.samples=1"
        status, _, err = commands.call(capsys, "run", folder / f"{name}.toml", *options)
        assert status == 0, err
        text = commands.call(capsys, "recipe", folder / name)[1]
    return folder / "first", folder / "again"


def choices(folder):
    found = commands.settings(folder)
    stages = [found | stage for stage in found["stages"]] or [found]
    lengths = [stage.get("asked") for stage in stages]
    terms = [len((stage["symmetry"]["projector"] or {}).get("terms", ())) for stage in stages]
    tables = [(stage["sampler"], stage["optimizer"]) for stage in stages]
    return found["hamiltonian"], found["model"], found["compute"], lengths, terms, tables


@pytest.mark.parametrize("name", WITHOUT_TRIALS)
def test_a_recipe_repeats_the_history(name, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("vmcshard.recipes.numbers.PRETRAINING_STEPS", 2)
    first, again = repeated(WITHOUT_TRIALS[name], 5, tmp_path, capsys)
    assert choices(again) == choices(first)
    assert commands.energies(again) == commands.energies(first)
    origins = commands.settings(again)["origins"]
    assert (
        origins["model"]
        == origins["sampler.power"]
        == origins["optimizer.learning_rate"]
        == "given"
    )


@pytest.mark.parametrize("name", WITH_TRIALS)
def test_a_recipe_repeats_what_trials_chose(name, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("vmcshard.symmetry.search._MOST_ELEMENTS", 0)
    first, again = repeated(WITH_TRIALS[name], 10, tmp_path, capsys)
    assert "contest" in commands.settings(first)
    assert choices(again) == choices(first)


def test_the_recipe_of_a_file_says_what_trials_may_change(tmp_path, capsys):
    (file := tmp_path / "run.toml").write_text(ring(40, 'kind = "heisenberg"\nj = [1, 0.3]'))
    text = commands.call(capsys, "recipe", file, "--set=max_time=5m")[1]
    assert "# Trials will still choose: model, sector, stages." in text
    assert tomllib.loads(text)["max_time"] == 300
    assert tomllib.loads(text)["model"]["symmetry"] == "auto"


@pytest.mark.parametrize("name", ["format-1", "format-1-pretraining"])
def test_a_run_of_an_earlier_release_has_a_recipe(name, tmp_path, capsys):
    folder = shutil.copytree(commands.ROOT / "tests/data" / name, tmp_path / "run")
    folder = next(folder.rglob("settings.json")).parent
    (file := tmp_path / "run.toml").write_text(commands.call(capsys, "recipe", folder)[1])
    found = json.loads(commands.call(capsys, "check", file, "--json")[1])["settings"]
    stored = commands.settings(folder)
    assert found["hamiltonian"]["fingerprint"] == stored["hamiltonian"]["fingerprint"]
    assert found["symmetry"]["fingerprint"] == stored["symmetry"]["fingerprint"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("lattice.extent=[8]", "no permutations of these 8 sites"),
        ("lattice.periodic=false", "lacks some of the symmetries"),
        ('model.symmetry.terms=["x"]', "no permutations"),
        ("model.symmetry.momentum=[1]", "and so does momentum"),
    ],
)
def test_a_recipe_is_refused_for_a_problem_without_its_symmetry(change, words, tmp_path, capsys):
    (file := tmp_path / "run.toml").write_text(WITHOUT_TRIALS["ising"])
    file.write_text(commands.call(capsys, "recipe", file)[1])
    status, _, err = commands.call(capsys, "check", file, f"--set={change}")
    assert (status, words in err) == (2, True)


def test_the_version_is_printed_and_recorded(tmp_path, capsys):
    printed = commands.call(capsys, "--version")[1]
    commands.call(capsys, "run", commands.small_file(tmp_path), "--output", tmp_path / "run")
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert printed.startswith(f"vmcshard {vmcshard.__version__}")
    assert result["version"] == vmcshard.__version__
    assert (result["commit"] or "") in printed
