"""A printed recipe is a run file that repeats its run."""

import json
import shutil
import tomllib

import optax
import pytest

import vmcshard
from tests import commands, oracles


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
    "a stage's solver": ring(6, 'kind = "ising"')
    + '[[stage]]\nsteps = 2\n[[stage]]\noptimizer = {solver = "cg"}',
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


@pytest.mark.parametrize(
    "name",
    commands.with_slow(
        WITHOUT_TRIALS, "ising", "spin 1 in a field", "a stage's solver", "a lone stage"
    ),
)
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


@pytest.mark.parametrize("name", commands.with_slow(WITH_TRIALS, "default"))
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


def printed(text, folder, capsys):
    """Return the recipe of a run file with this text."""
    (file := folder / "run.toml").write_text(text)
    status, out, err = commands.call(capsys, "recipe", file)
    assert status == 0, err
    return out


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        (WITHOUT_TRIALS["ising"], "auto"),
        (WITHOUT_TRIALS["ising"] + '[model]\nsymmetry = "translations"', "translations"),
        (FRUSTRATED, None),
    ],
)
def test_terms_are_printed_unless_a_word_is_sure_to_give_them(text, plain, tmp_path, capsys):
    symmetry = tomllib.loads(printed(text, tmp_path, capsys))["model"]["symmetry"]
    assert symmetry == plain if plain else "terms" in symmetry


def test_the_recipe_of_a_file_has_the_model_of_init_from(tmp_path, capsys):
    file = commands.small_file(tmp_path)
    commands.call(capsys, "run", file, "--output", tmp_path / "old", "--set=model.alpha=3")
    text = 'init_from = "old"\n' + WITHOUT_TRIALS["ising"]
    assert tomllib.loads(printed(text, tmp_path, capsys))["model"]["alpha"] == 3
    status, _, err = commands.call(capsys, "recipe", tmp_path / "run.toml", "--set=init_from=none")
    assert (status, "takes nothing from init_from" in err) == (0, True)


def test_a_recipe_says_how_to_repeat_a_run_that_doubled_its_steps(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("vmcshard.recipes.numbers.OPEN_ENDED", (3, 6))
    (file := tmp_path / "run.toml").write_text(WITHOUT_TRIALS["ising"])
    commands.call(capsys, "run", file, "--output", tmp_path / "first")
    file.write_text(commands.call(capsys, "recipe", tmp_path / "first")[1])
    assert "doubled its steps from 3 to 6" in file.read_text()
    for steps in (3, 6):
        commands.call(capsys, "run", file, "--output", tmp_path / "again", f"--set=steps={steps}")
    assert commands.energies(tmp_path / "again") == commands.energies(tmp_path / "first")


@pytest.mark.parametrize("solvers", [("cg", None), (None, "cg"), ("sample", "cg")])
def test_each_stage_keeps_its_own_solver(solvers, tmp_path, capsys):
    first, last = (f'optimizer.solver = "{name}"\n' if name else "" for name in solvers)
    text = f"{WITHOUT_TRIALS['ising']}[[stage]]\nsteps = 2\n{first}[[stage]]\n{last}"
    found = tomllib.loads(printed(text, tmp_path, capsys))
    assert "solver" not in found["optimizer"]
    assert tuple(s.get("optimizer", {}).get("solver") for s in found["stage"]) == solvers


def test_stages_of_two_kinds_with_schedules_over_the_run_are_repeated(tmp_path, capsys):
    stages = '[[stage]]\nsteps = 2\n[[stage]]\noptimizer = {kind = "march"}'
    first, again = repeated(WITHOUT_TRIALS["ising"] + stages, 5, tmp_path, capsys)
    assert commands.energies(again) == commands.energies(first)
    text = (tmp_path / "again.toml").read_text()
    assert "# The learning_rate of stage 2 is left to the default" in text


def test_code_that_cannot_be_printed_is_named(tmp_path, capsys):
    stages = [
        vmcshard.Stage(steps=1, optimizer=vmcshard.SR(lambda step: 0.01)),
        vmcshard.Stage(optimizer=optax.sgd(0.01)),
    ]
    vmc = vmcshard.VMC(oracles.ising(4), vmcshard.models.RBM(), stages=stages)
    vmc.run(0, output=tmp_path, measure={"samples": 1}, quiet=True)
    text = commands.call(capsys, "recipe", tmp_path)[1]
    assert "# The learning_rate of stage 1 was code" in text
    assert "# The optimizer of stage 2 was optax code" in text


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
        ("lattice.extent=[6]", "no permutations of these 6 sites"),
        ("lattice.periodic=false", "lacks some of the symmetries"),
        ('model.symmetry.terms=["x"]', "no permutations"),
        ("model.symmetry.momentum=[1]", "and so does momentum"),
    ],
)
def test_a_recipe_is_refused_for_a_problem_without_its_symmetry(change, words, tmp_path, capsys):
    (file := tmp_path / "run.toml").write_text(FRUSTRATED)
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
