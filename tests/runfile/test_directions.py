"""Bonds point as the manual says, against bond lists that are made here from the positions."""

import itertools
import json

import numpy as np
import pytest

from tests.commands import ROOT, call
from vmcshard import InputError
from vmcshard.runfile import build, reader

HARD = ROOT / "tests/data/hard"
DM = """terms = [
  {op = "dot", on = ON}, {op = "XY", on = ON, weight = 0.2}, {op = "YX", on = ON, weight = -0.2}
]"""


def written(folder, lattice, on="bonds", more=""):
    terms = DM.replace("ON", json.dumps(on))
    (path := folder / "run.toml").write_text(
        f"[lattice]\n{lattice}\n[hamiltonian]\n{terms}\n{more}"
    )
    return path


def bonds(path, on="bonds"):
    return sorted(build.lattice_of(reader.read(path)).sites(on))


def exact(capsys, path, *options):
    status, out, err = call(capsys, "exact", path, "--json", *options)
    assert status == 0, err
    return json.loads(out)["energy"]


@pytest.mark.parametrize("on", ["bonds", 1])
@pytest.mark.parametrize(
    ("kind", "extent", "steps"),
    [
        ("chain", [5], [[1]]),
        ("square", [4, 3], [[1, 0], [0, 1]]),
        ("square", [2, 4], [[1, 0], [0, 1]]),
        ("triangular", [3, 4], [[1, 0], [0, 1], [1, -1]]),
        ("cubic", [3, 2, 3], np.eye(3, dtype=int)),
    ],
)
def test_a_bond_round_the_torus_points_forwards(kind, extent, steps, on, tmp_path):
    def number(cell):
        return np.ravel_multi_index(tuple(cell), extent, mode="wrap")

    places = itertools.product(np.ndindex(*extent), steps)
    expected = sorted((number(cell), number(np.add(cell, step))) for cell, step in places)
    path = written(tmp_path, f'kind = "{kind}"\nextent = {extent}\ndoubled = "twice"', on)
    assert bonds(path, on) == expected


@pytest.mark.parametrize(
    ("name", "doubled", "energy"),
    [
        ("dm-ring", None, -23.96063982),
        ("dm-narrow", "twice", -42.45778782),
        ("third-neighbours", "twice", -37.3557476),
        ("third-neighbours", "once", -40.93434149),
    ],
)
def test_energies_of_independent_diagonalisations(name, doubled, energy, capsys):
    options = [f"--set=lattice.doubled={doubled}"] * bool(doubled)
    assert exact(capsys, HARD / f"{name}.toml", *options) == pytest.approx(energy, abs=1e-6)


@pytest.mark.parametrize("name", ["dm-narrow", "third-neighbours"])
def test_a_term_on_a_doubled_bond_is_refused(name):
    with pytest.raises(InputError, match=r'doubled = "twice".*"once"'):
        build.config_of(reader.read(HARD / f"{name}.toml"))


@pytest.mark.parametrize(
    ("lattice", "j", "is_noted"),
    [
        ('kind = "square"\nextent = [4, 2]', 1, True),
        ('kind = "square"\nextent = [4, 4]', [1, 0, 0.3], True),
        ('kind = "square"\nextent = [4, 4]', [1, 0.5], False),
        ('kind = "kagome"\nextent = [2, 2]', 1, False),
    ],
)
def test_j_has_a_note_exactly_where_bonds_merge(lattice, j, is_noted, tmp_path):
    text = f'[lattice]\n{lattice}\n[hamiltonian]\nkind = "heisenberg"\nj = {j}'
    (path := tmp_path / "run.toml").write_text(text)
    assert ("doubled" in " ".join(build.config_of(reader.read(path))[0].notes)) == is_noted


def test_triangle_bonds_circulate_and_plain_ones_point_to_them(tmp_path, capsys):
    lattice, units = 'kind = "kagome"\nextent = [2, 2]', 'units = "spin"'
    path = written(tmp_path, lattice, "triangle_bonds", units)
    assert exact(capsys, path) == pytest.approx(-6.090, abs=5e-4)
    assert not build.config_of(reader.read(path))[0].warnings
    (warning,) = build.config_of(reader.read(written(tmp_path, lattice)))[0].warnings
    assert "triangle_bonds" in warning

    path = written(tmp_path, 'kind = "kagome"\nextent = [3, 3]\nperiodic = false', "triangle_bonds")
    found, at = (
        set(bonds(path, "triangle_bonds")),
        build.lattice_of(reader.read(path)).graph.positions,
    )
    loops = [(i, j, k) for i, j in found for k in range(27) if {(j, k), (k, i)} <= found]
    assert len(loops) == 3 * (9 + 4)
    assert all(np.linalg.det([at[j] - at[i], at[k] - at[i]]) > 0 for i, j, k in loops)


def test_a_bond_file_points_from_its_source_to_its_target(tmp_path):
    (tmp_path / "bonds.csv").write_text("target,source\n1,0\n2,1\n0,2\n")
    path = written(tmp_path, 'kind = "edges"\nfile = "bonds.csv"')
    assert bonds(path) == [(0, 1), (1, 2), (2, 0)]
    (tmp_path / "bonds.csv").write_text("i,j,J\n0,1,\n1,2,\n")
    with pytest.raises(InputError, match="'J' is empty"):
        bonds(path)


def test_check_shows_the_directions(tmp_path, capsys):
    path = written(tmp_path, 'kind = "chain"\nextent = [4]')
    assert "3→0" in call(capsys, "check", path, "--draw", tmp_path / "ring.svg")[1]
    assert (tmp_path / "ring.svg").stat().st_size
    assert [3, 0] in json.loads(call(capsys, "check", path, "--json")[1])["directions"]["bonds"]
