"""A result knows when what it was made from has changed, and a removed sector is refused."""

import json

from tests.commands import SMALL, call, history

QUICK = "--set=steps=2", "--set=sampler.samples=32", "--set=measure.samples=32"
RING = '[lattice]\nkind = "chain"\nextent = [4]\n[hamiltonian]\nkind = "heisenberg"\n'


def warnings(capsys, folder):
    return " ".join(json.loads(call(capsys, "status", folder, "--json")[1])["warnings"])


def test_a_sector_that_is_taken_out_of_the_file_is_refused(tmp_path, capsys):
    file, output = tmp_path / "run.toml", tmp_path / "run"
    file.write_text(RING + "[model]\nsymmetry = {spin_flip = -1, momentum = [1]}")
    assert call(capsys, "run", file, "--output", output, *QUICK)[0] == 0
    file.write_text(RING)
    status, _, err = call(capsys, "run", file, "--output", output, *QUICK, "--set=steps=4")
    assert (status, "symmetry" in err, len(history(output))) == (2, True, 2)


def test_a_scan_sees_what_its_factory_imports(tmp_path, capsys):
    (tmp_path / "imported_field.py").write_text("H = 1.0\n")
    (tmp_path / "model.py").write_text(
        "import netket as nk\nfrom imported_field import H\n"
        "def build(space, graph):\n    return nk.operator.Ising(space, graph, H, -1.0)\n"
    )
    text = SMALL.replace('kind = "ising"\nj = -1', 'factory = "model.py:build"')
    (file := tmp_path / "scan.toml").write_text(text + "[scan]\nseed = [0]")
    command = "run", file, "--output", tmp_path / "scan"
    assert call(capsys, *command)[0] == 0
    assert "has changed" not in warnings(capsys, tmp_path / "scan/seed=0")
    (tmp_path / "imported_field.py").write_text("H = 2.25\n")
    assert "imported_field.py has changed" in warnings(capsys, tmp_path / "scan/seed=0")
    status, out, err = call(capsys, *command)
    assert status != 0
    assert "Hamiltonian" in out + err
    assert "before the scan's last start" in warnings(capsys, tmp_path / "scan/seed=0")


def test_an_excited_state_knows_that_its_lower_state_has_moved_on(tmp_path, capsys):
    (lower := tmp_path / "lower.toml").write_text(SMALL)
    (upper := tmp_path / "upper.toml").write_text('orthogonal_to = ["lower"]\n' + SMALL)
    for file in (lower, upper):
        assert call(capsys, "run", file, "--output", tmp_path / file.stem)[0] == 0
    assert "moved on" not in warnings(capsys, tmp_path / "upper")
    assert call(capsys, "run", lower, "--output", tmp_path / "lower", "--set=steps=8")[0] == 0
    assert "moved on" in warnings(capsys, tmp_path / "upper")
    status, _, err = call(capsys, "run", upper, "--output", tmp_path / "upper")
    assert (status, "moved on" in err) == (2, True)
