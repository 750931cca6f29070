import csv
import json
import sys

import h5py
import pytest

from tests import commands
from tests.commands import call

SCAN = (
    '[scan]\n"hamiltonian.h" = [0.5, 1.0]\nsampler.move = ["flip", "exchange"]\nwarm_start = true\n'
)


def test_a_scan_from_start_to_figure(tmp_path, capsys):
    file, folder = tmp_path / "scan.toml", tmp_path / "scan"
    file.write_text(commands.SMALL + SCAN)
    line = ["run", file, "--output", folder]
    assert call(capsys, *line, "--part=0/4")[0] == 0
    states = [p["state"] for p in json.loads(call(capsys, "status", folder, "--json")[1])["points"]]
    assert states == ["finished", "pending", "pending", "pending"]
    before = (folder / "h=0.5,move=flip/result.json").stat().st_mtime_ns

    status, _, err = call(capsys, *line)
    assert status == 1
    assert "2 of 4 points failed" in err
    assert f"starting from the parameters of {folder / 'h=0.5,move=flip'}" in err
    assert (folder / "h=0.5,move=flip/result.json").stat().st_mtime_ns == before
    rows = list(csv.DictReader((folder / "summary.csv").read_text().splitlines()))
    assert [row["state"] for row in rows] == ["finished", "failed"] * 2
    result = json.loads((folder / "h=1,move=flip/result.json").read_text())
    assert (rows[2]["hamiltonian.h"], float(rows[2]["energy"])) == ("1.0", result["energy"]["mean"])
    assert "cannot reach all states" in call(capsys, "status", folder)[1]

    assert "peak" in call(capsys, "measure", folder, "structure_factor")[1]
    for target, label in (
        (folder, "peak of structure factor"),
        (folder / "h=1,move=flip", "spin correlation"),
    ):
        assert (
            call(capsys, "plot", target, "--output", tmp_path / "a.svg", "--reference=-7.7")[0] == 0
        )
        assert label in (tmp_path / "a.svg").read_text()


def test_results_of_different_problems_are_never_mixed(tmp_path, capsys):
    file, bonds, folder = tmp_path / "scan.toml", tmp_path / "bonds.csv", tmp_path / "scan"
    text = commands.SMALL.replace('"chain"\nextent = [6]', '"edges"\nfile = "bonds.csv"')
    named = '{name = "energy", terms = [{op = "I", sites = [0], weight = 7}]}'
    file.write_text(f"{text}observables = [{named}]\n[scan]\nseed = [0, 1]")
    bonds.write_text("0,1,1\n1,2,1")
    line = ["run", file, "--output", folder]
    assert (
        "Two observables" in call(capsys, *line, f"--set=measure.observables=[{named},{named}]")[2]
    )
    assert call(capsys, *line)[0] == 0
    row = next(csv.DictReader((folder / "summary.csv").read_text().splitlines()))
    assert float(row["energy"]) < 0
    assert float(row["measure.energy"]) == pytest.approx(7)

    def measured(point, name):
        call(capsys, "measure", folder / point, name, "--output", tmp_path / "found.h5")
        with h5py.File(tmp_path / "found.h5") as found:
            return set(found)

    assert measured("seed=0", "energy") < measured("seed=0", "magnetization")
    assert measured("seed=1", "energy") == {"energy"}
    assert "Two observables" in call(capsys, "measure", folder, "a.py:op", "b.py:op")[2]

    assert call(capsys, *line)[2].count("finished already") == 2
    bonds.write_text("0,1,1\n1,2,0.5")
    status, _, err = call(capsys, *line)
    assert (status, err.count("another Hamiltonian")) == (1, 2)


def test_a_scan_over_steps_keeps_the_order_of_the_columns(tmp_path, capsys):
    file, folder = tmp_path / "scan.toml", tmp_path / "scan"
    file.write_text(commands.SMALL + 'observables = ["structure_factor"]\n[scan]\nsteps = [2]')
    assert call(capsys, "run", file, "--output", folder)[0] == 0
    assert (folder / "summary.csv").read_text().startswith("point,state,steps,sites,energy,")


def test_scanned_names_stay_text_in_the_table_and_the_figure(tmp_path, capsys):
    names, folder = ["J$_$[red].csv", "=1+1.csv"], tmp_path / "scan"
    for name in names:
        (tmp_path / name).write_text("0,1\n1,2")
    text = commands.SMALL.replace('"chain"\nextent = [6]', '"edges"')
    (tmp_path / "scan.toml").write_text(f"{text}[scan]\nlattice.file = {json.dumps(names)}")
    assert call(capsys, "run", tmp_path / "scan.toml", "--output", folder)[0] == 0
    rows = csv.DictReader((folder / "summary.csv").read_text().splitlines())
    assert [row["lattice.file"] for row in rows] == [names[0], f"'{names[1]}"]
    assert call(capsys, "plot", folder, "--output", tmp_path / "a.svg")[0] == 0
    assert "[red].csv" in (tmp_path / "a.svg").read_text()
    assert call(capsys, "status", folder)[1].startswith("scan finished: 2 finished")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('"hamiltonian.hh" = [1]', "Did you mean h?"),
        ("seed = 3", "must be a list"),
        ("seed = [1, 1]", "twice"),
        ('"sampler.samples" = [10, 0]', "at the point samples=0"),
        ('"hamiltonian.total_sz" = [0, 1]', "does not conserve"),
        (f"seed = {list(range(200))}\nsteps = {list(range(200))}", "limit is 10,000"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_scan_leaves_nothing(table, message, tmp_path, capsys):
    (tmp_path / "bad.toml").write_text(f"{commands.SMALL}[scan]\n{table}")
    status, _, err = call(capsys, "run", tmp_path / "bad.toml", "--output", tmp_path / "out")
    assert (status, (tmp_path / "out").exists()) == (2, False)
    assert message in err


def test_status_and_help_import_nothing_heavy():
    code = (
        "import atexit, sys; from vmcshard.cli import main\n"
        "atexit.register(lambda: print({'jax', 'netket', 'numpy'} & set(sys.modules)))\n"
        "main()"
    )
    for words in (["--help"], ["status", commands.ROOT / "tests/data/format-1"]):
        assert commands.run(sys.executable, "-c", code, *words).stdout.endswith("set()\n")
