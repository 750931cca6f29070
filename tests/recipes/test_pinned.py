"""What the defaults choose, and the first steps that follow, for new, resumed and warm starts.

After a change that is meant to alter them, write them anew with PIN=1.
"""

import json
import os

import pytest

from tests import commands

PINS = commands.ROOT / "tests/data/pinned.json"
RING = '[lattice]\nkind = "chain"\nextent = [6]\n[hamiltonian]\n'
FILES = {
    "positive": RING + 'kind = "ising"\nh = 0.7',
    "frustrated": RING + 'kind = "heisenberg"\nj = [1, 0.3]',
    "own model": RING + 'kind = "heisenberg"\n[model]\nalpha = 2\n[optimizer]\nkind = "sr"',
}
CHANGED = {"positive": "h=0.9", "frustrated": "j=[1, 0.4]", "own model": "j=2"}


def chosen(folder):
    found = commands.settings(folder)
    found["symmetry"]["terms"] = len((found["symmetry"].pop("projector") or {}).get("terms", []))
    found["sampler"].pop("kind", None)
    del found["run"]["init_from"]
    tables = ("hamiltonian", "model", "symmetry", "sampler", "optimizer", "run")
    return {
        "settings": {name: found[name] for name in tables},
        "energies": commands.energies(folder),
    }


@pytest.mark.parametrize("name", FILES)
def test_default_resumed_and_warm_started_runs(name, tmp_path, capsys):
    (file := tmp_path / "run.toml").write_text(FILES[name])

    def run(output, *changes):
        options = [f"--set={change}" for change in ("measure.samples=1", *changes)]
        assert commands.call(capsys, "run", file, "--output", tmp_path / output, *options)[0] == 0
        return chosen(tmp_path / output)

    found = {
        "default": run("first", "steps=2", "checkpoint.keep=2"),
        "resumed": run("first", "steps=4"),
        "warm": run("warm", "steps=2", "init_from=first", f"hamiltonian.{CHANGED[name]}"),
    }
    pins = json.loads(PINS.read_text())
    if os.environ.get("PIN"):
        PINS.write_text(json.dumps(pins := pins | {name: found}, indent=1) + "\n")
    for start, expected in pins[name].items():
        assert found[start]["settings"] == expected["settings"]
        assert found[start]["energies"] == pytest.approx(expected["energies"], rel=1e-7)
