"""Terms on loops and clusters, twists and tilted cylinders, against dense matrices.

The oracle finds its own sites from their positions, and builds its own matrices.
"""

import functools
import itertools
import json

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.commands import call
from vmcshard import InputError
from vmcshard.operators.algebra import basis_matrix
from vmcshard.runfile import build, lattice_table, lattices, reader
from vmcshard.symmetry import elements
from vmcshard.symmetry.cells import Cells

ROOT3 = 3**0.5
VECTORS = {"square": np.eye(2), "triangular": np.array([[1, 0], [0.5, ROOT3 / 2]])}
VECTORS |= dict.fromkeys(("kagome", "honeycomb"), VECTORS["triangular"])
SHAPES = {
    "torus": {"extent": [3, 3]},
    "cylinder": {"extent": [3, 3], "periodic": [False, True]},
    "open": {"extent": [3, 3], "periodic": False},
    "tilted torus": {"supercell": [[3, 1], [-1, 3]]},
    "tilted cylinder": {"supercell": [[2, 0], [-2, 4]], "periodic": [False, True]},
}


def written(folder, lattice, hamiltonian):
    keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in lattice.items())
    (path := folder / "run.toml").write_text(f"[lattice]\n{keys}[hamiltonian]\n{hamiltonian}\n")
    return path


def problem(folder, lattice, hamiltonian):
    run = reader.read(written(folder, lattice, hamiltonian))
    return build.problem_of(run, build.lattice_of(run))[0]


def product(factors, sites):
    size = len(next(iter(factors.values()), np.eye(2)))
    ones = (scipy.sparse.csr_array(factors.get(i, np.eye(size))) for i in range(sites))
    return functools.reduce(lambda a, b: scipy.sparse.kron(a, b, "csr"), ones)


def matrix_of(found):
    """The matrix of the Hamiltonian's strings, with spin up first."""
    size, sites = found.space.local_size, found.space.sites
    return sum(
        weight * product({0: np.eye(size)} | {i: basis_matrix(size, c) for i, c in string}, sites)
        for string, weight in found.hamiltonian.terms.items()
    )


class Spins:
    """The test's own σ on each site, and the sites at given positions."""

    def __init__(self, lattice, graph, spin=0.5):
        m = np.arange(spin, -spin - 1, -1)
        up = np.diag(np.sqrt(spin * (spin + 1) - m[1:] * (m[1:] + 1)), 1)
        letters = up + up.T, -1j * (up - up.T), np.diag(2 * m)
        self.size, self.positions = len(m), graph.positions
        self.count = len(self.positions)
        self.at = [[product({i: a}, self.count) for a in letters] for i in range(self.count)]
        rows = lattice.get("supercell") or np.diag(lattice["extent"])
        flags = np.broadcast_to(lattice.get("periodic", True), 2)
        self.periods = (rows @ VECTORS[lattice["kind"]])[flags]

    def site(self, position):
        """The site at a position and its windings, or None beyond an edge."""
        for turns in itertools.product(range(-3, 4), repeat=len(self.periods)):
            misses = np.linalg.norm(
                self.positions + np.array(turns) @ self.periods - position, axis=1
            )
            if misses.min() < 1e-6:
                return int(misses.argmin()), np.array(turns)
        return None

    def placed(self, *shapes):
        for start, shape in itertools.product(self.positions, shapes):
            if all(found := [self.site(start + step) for step in np.array(shape, float)]):
                yield found

    def loops(self, *shapes):
        return [[site for site, _ in found] for found in self.placed(*shapes)]

    def exchange(self, i, j, matrix=None):
        entries = np.ndenumerate(np.eye(3) if matrix is None else matrix)
        return sum(entry * self.at[i][a] @ self.at[j][b] for (a, b), entry in entries)

    def chirality(self, i, j, k):
        at = self.at
        crossed = (at[j][a - 2] @ at[k][a - 1] - at[j][a - 1] @ at[k][a - 2] for a in range(3))
        return sum(at[i][a] @ part for a, part in enumerate(crossed))

    def ring(self, sites):
        shape = (self.size,) * self.count
        digits = np.array(np.unravel_index(np.arange(np.prod(shape)), shape))
        digits[sites] = digits[np.roll(sites, 1)]
        images = np.ravel_multi_index(digits, shape)
        forth = scipy.sparse.eye_array(len(images), format="csr")[images]
        return forth + forth.T


def polygon(side, first, corners):
    """The corners of a regular polygon, whose first edge has the angle `first` in degrees."""
    angles = np.radians(first + 360 / corners * np.arange(corners))
    edges = side * np.column_stack([np.cos(angles), np.sin(angles)])
    return np.cumsum(edges, axis=0) - edges


def assert_equal(found, expected):
    assert abs(expected).max() > 0.1
    assert abs(matrix_of(found) - expected).max() < 1e-12


@pytest.mark.parametrize("shape", SHAPES)
def test_terms_of_the_triangular_lattice(shape, tmp_path):
    lattice = {"kind": "triangular", "doubled": "twice"} | SHAPES[shape]
    terms = """couplings = { g = 0.3 }
    terms = [
      { op = "chirality", on = "triangles", weight = 0.7 },
      { op = "ring", on = "plaquettes", weight = "-g" },
      { matrix = [[1, "g", 0], [0.2, 0, "-2*g"], [0.5, 0, -1]], on = "c", weight = 2 },
      { op = "XY", on = "a" }, { op = "ZX", on = "b" },
      { op = "XZY", on = [{ offset = [1, 0] }, { site = 0 }, { offset = [1, 1] }] },
    ]"""
    found = problem(tmp_path, lattice, terms)
    spins, (a, b) = Spins(lattice, found.graph), VECTORS["triangular"]
    at, exchange = spins.at, 2 * np.array([[1, 0.3, 0], [0.2, 0, -0.6], [0.5, 0, -1]])
    rhombi = ([0 * a, u, u + v, v] for u, v in itertools.combinations([a, b, b - a], 2))
    triangles = spins.loops(polygon(1, 0, 3), polygon(1, 60, 3))
    expected = sum(0.7 * spins.chirality(*sites) for sites in triangles)
    expected += sum(-0.3 * spins.ring(sites) for sites in spins.loops(*rhombi))
    expected += sum(spins.exchange(*ends, exchange) for ends in spins.loops([0 * a, a - b]))
    expected += sum(at[i][0] @ at[j][1] for i, j in spins.loops([0 * a, a]))
    expected += sum(at[i][2] @ at[j][0] for i, j in spins.loops([0 * a, b]))
    expected += sum(at[i][0] @ at[j][2] @ at[k][1] for i, j, k in spins.loops([0 * a, -a, b]))
    assert_equal(found, expected)


@pytest.mark.parametrize("periodic", [True, False, [False, True]])
def test_spins_1_in_spin_units(periodic, tmp_path):
    lattice = {"kind": "square", "extent": [2, 3], "periodic": periodic, "doubled": "twice"}
    terms = """spin = 1\nunits = "spin"
    terms = [
      { op = "biquadratic", on = "y" }, { op = "dot", on = "x", weight = 0.4 },
      { op = "ring", on = [{}, { offset = [1, 0] }, { offset = [1, 1] }], weight = 0.3 },
      { op = "chirality", sites = [0, 4, 2] },
      { op = "ZZXX", on = "plaquettes" },
      { matrix = [[0.2, 0, 1], [0, 0, 0], [1, 0, 0]], on = "sites" },
    ]"""
    found = problem(tmp_path, lattice, terms)
    spins = Spins(lattice, found.graph, spin=1)
    at, dot = spins.at, spins.exchange
    expected = sum(dot(*ends) @ dot(*ends) / 16 for ends in spins.loops([[0, 0], [0, 1]]))
    expected += sum(0.1 * dot(*ends) for ends in spins.loops([[0, 0], [1, 0]]))
    expected += sum(0.3 * spins.ring(sites) for sites in spins.loops([[0, 0], [1, 0], [1, 1]]))
    expected += spins.chirality(0, 4, 2) / 8
    for i, j, k, m in spins.loops(polygon(1, 0, 4)):
        expected += at[i][2] @ at[j][2] @ at[k][0] @ at[m][0] / 16
    expected += sum(dot(i, i, [[0.2, 0, 1], [0, 0, 0], [1, 0, 0]]) / 4 for i in range(6))
    assert_equal(found, expected)


@pytest.mark.parametrize(
    ("kind", "extent", "periodic", "hexagon", "count"),
    [
        ("honeycomb", [2, 2], True, polygon(1 / ROOT3, 30, 6), 4),
        ("honeycomb", [2, 3], [False, True], polygon(1 / ROOT3, 30, 6), 3),
        ("kagome", [2, 2], True, polygon(0.5, 0, 6), 4),
        ("kagome", [2, 2], False, polygon(0.5, 0, 6), 1),
    ],
)
def test_hexagons_run_anticlockwise_from_their_lowest_corner(
    kind, extent, periodic, hexagon, count, tmp_path
):
    lattice = {"kind": kind, "extent": extent, "periodic": periodic}
    found = problem(tmp_path, lattice, 'terms = [{ op = "XYZXYZ", on = "plaquettes" }]')
    spins = Spins(lattice, found.graph)
    loops = spins.loops(hexagon)
    assert len(loops) == count
    fluxes = ([spins.at[site][k % 3] for k, site in enumerate(sites)] for sites in loops)
    assert_equal(found, sum(functools.reduce(lambda a, b: a @ b, flux) for flux in fluxes))


@pytest.mark.parametrize(
    ("kind", "on", "each", "corners"),
    [
        ("kagome", "triangles", 2, 3),
        ("shastry-sutherland", "triangles", 4, 3),
        ("shastry-sutherland", "plaquettes", 4, 4),
        ("cubic", "plaquettes", 3, 4),
        ("pyrochlore", "triangles", 8, 3),
        ("pyrochlore", "plaquettes", 4, 6),
    ],
)
def test_the_loops_of_a_cell(kind, on, each, corners):
    extent = [3] * (2 + (kind in ("cubic", "pyrochlore")))
    lattice = lattices.build(lattice_table.Lattice(kind=kind, extent=extent), 1)
    loops, bonds = lattice.sites(on), set(map(frozenset, lattice.graph.edges()))
    assert np.shape(loops) == (each * np.prod(extent), corners)
    assert all({loop[k - 1], loop[k]} in bonds for loop in loops for k in range(corners))


def test_plaquettes_leave_out_the_diagonals_of_a_custom_cell():
    bonds = [{"sites": [0, 0], "offset": offset} for offset in ([1, 0], [0, 1], [1, 1], [1, -1])]
    table = lattice_table.Lattice(
        kind="custom", vectors=[[1, 0], [0, 1]], bonds=bonds, extent=[5, 5]
    )
    loops = lattices.build(table, 1).sites("plaquettes")
    assert (len(loops), loops[0]) == (25, (0, 5, 6, 1))


@pytest.mark.parametrize(
    ("shape", "twist"),
    [
        ("torus", [0.3, -1.4]),
        ("cylinder", 1),
        ("tilted torus", [0.5, 0.2]),
        ("tilted cylinder", [0, 0.7]),
    ],
)
def test_a_twist_gives_the_spectrum_of_turned_spins_beyond_the_boundary(shape, twist, tmp_path):
    lattice = {"kind": "triangular", "doubled": "twice", "twist": twist} | SHAPES[shape]
    terms = 'kind = "heisenberg"\ndelta = 0.6\nterms = [{ op = "chirality", on = "triangles" }]'
    found = problem(tmp_path, lattice, terms)
    spins, (a, b) = Spins(lattice, found.graph), VECTORS["triangular"]
    angles = np.pi * np.atleast_1d(twist)[-len(spins.periods) :]

    def turned(members, operator):
        phases = sum(turns @ angles * spins.at[site][2].diagonal() / 2 for site, turns in members)
        turn = scipy.sparse.diags_array(np.exp(1j * phases))
        return turn @ operator(*(site for site, _ in members)) @ turn.conj()

    bond = functools.partial(spins.exchange, matrix=np.diag([1, 1, 0.6]))
    expected = sum(
        turned(ends, bond) for ends in spins.placed(*([0 * a, v] for v in (a, b, a - b)))
    )
    for corners in spins.placed(polygon(1, 0, 3), polygon(1, 60, 3)):
        expected += turned(corners, spins.chirality)
    inside = sum(at[2].diagonal() for at in spins.at) == 2 + spins.count % 2
    ours, theirs = (m.toarray()[inside][:, inside] for m in (matrix_of(found), expected))
    np.testing.assert_allclose(*map(scipy.linalg.eigvalsh, (ours, theirs)), atol=1e-10)
    steps = elements.of(Cells.of(found.graph).steps)
    assert elements.are_symmetries(steps, found.hamiltonian, found.space)


def test_a_large_twist_is_not_taken_for_marshalls_rotation(tmp_path):
    lattice = {"kind": "triangular", "extent": [3, 3], "twist": [1, -0.99]}
    assert not problem(tmp_path, lattice, 'kind = "heisenberg"').looks_rotated


def test_a_twist_stays_at_the_boundary_without_a_conserved_sz(tmp_path):
    lattice = {"kind": "square", "extent": [4, 1], "twist": [0.25, 0]}
    found = problem(tmp_path, lattice, 'terms = [{ op = "XZ", on = "x" }, { op = "ZX", on = 1 }]')
    at = Spins(lattice, found.graph).at
    expected = sum(at[i][0] @ at[(i + 1) % 4][2] for i in range(4))
    expected += sum(at[i][2] @ at[i + 1][0] for i in range(3))
    assert_equal(found, expected + at[3][2] @ (at[0][0] - at[0][1]) / 2**0.5)


def test_pairs_and_listed_sites_take_the_shortest_ways_round_a_twist(tmp_path):
    lattice = {"kind": "chain", "extent": [4], "twist": 0.4, "doubled": "twice"}
    shells = 'kind = "heisenberg"\nj = [1, 0.5]'
    listed = [f'{{ op = "dot", sites = {list(p)} }}' for p in itertools.combinations(range(4), 2)]
    prints = {
        problem(tmp_path, lattice, text).fingerprint
        for text in (
            shells,
            'terms = [{op = "dot", on = "pairs"}]',
            f"terms = [{', '.join(listed)}]",
        )
    }
    assert len(prints) == 1


@given(st.lists(st.integers(-4, 4), min_size=4, max_size=4), st.integers(0, 1))
def test_any_supercell_with_an_open_row_is_that_cylinder(entries, axis):
    supercell = np.reshape(entries, (2, 2))
    period = supercell[1 - axis] @ VECTORS["triangular"]
    assume((cells := round(abs(np.linalg.det(supercell)))) and np.linalg.norm(period) > 2.1)
    assume(cells > np.gcd(*supercell[1 - axis]) * 4)
    periodic = [k != axis for k in range(2)]
    table = lattice_table.Lattice(
        kind="triangular", supercell=supercell.tolist(), periodic=periodic
    )
    graph = lattices.build(table, 1).graph
    shares = graph.positions @ np.linalg.inv(supercell @ VECTORS["triangular"])
    assert len(np.unique((shares + 1e-9) % 1 // 1e-6, axis=0)) == graph.n_nodes == cells
    assert 0 <= shares[:, axis].min() + 1e-9 <= shares[:, axis].max() + 2e-9 < 1
    apart = graph.positions[:, None] - graph.positions
    apart -= np.round(apart @ period / (period @ period))[..., None] * period
    near = np.argwhere(np.triu(np.isclose(np.linalg.norm(apart, axis=2), 1)))
    assert sorted(graph.edges()) == sorted(map(tuple, near))


SQUARE = {"kind": "square", "extent": [4, 4]}


@pytest.mark.parametrize(
    ("lattice", "term", "message"),
    [
        (SQUARE, 'op = "chirality", on = "triangles"', "form no triangles"),
        (SQUARE, 'op = "chirality", on = "plaquettes"', "acts on 3 sites, not on 4"),
        (SQUARE, 'op = "ZZZ", on = "plaquettes"', "each of the 4 sites"),
        (SQUARE, 'op = "ring", sites = [0, 1, 1]', "sites that differ"),
        (SQUARE, 'op = "ZZ", on = [0, 1]', "use sites"),
        (SQUARE, 'op = "ZZ", on = [{site = 0}, {site = 1}]', "from 0 to 0"),
        (SQUARE, 'op = "ZZ", on = [{}, {offset = [4, 0]}]', "too small"),
        (SQUARE, "matrix = [[1, 0], [0, 1]], on = 1", "three rows of three"),
        (SQUARE, 'matrix = [[1, 0, 0], [0, "k", 0], [0, 0, 1]], on = 1', "matrix must be a number"),
        (SQUARE, 'matrix = [[1, 0, 0], [0, "1j", 0], [0, 0, 1]], on = 1', "not Hermitian"),
        (SQUARE, "on = 1", "needs op"),
        (SQUARE | {"extent": [4, 2]}, 'op = "ring", on = "plaquettes"', 'doubled = "twice"'),
        (SQUARE | {"twist": 0.5}, 'op = "dot", on = 1', "each of the 2 periodic"),
        (SQUARE | {"twist": [1, 1], "periodic": [True, False]}, 'op = "dot", on = 1', "has none"),
        ({"kind": "cubic", "extent": [3] * 3}, 'op = "XXZZ", on = "plaquettes"', "only a plane"),
    ],
)
def test_mistakes_are_named(lattice, term, message, tmp_path):
    with pytest.raises(InputError, match=message):
        problem(tmp_path, lattice, f"terms = [{{ {term} }}]")


def test_a_run_measures_such_terms_and_its_recipe_repeats_them(tmp_path, capsys, devices):
    devices(2)
    lattice = {"kind": "triangular", "twist": 0.3} | SHAPES["tilted cylinder"]
    terms = """[
      { matrix = [[1, 0.2, 0], [-0.2, 1, 0], [0, 0, "0.5"]], on = 1 },
      { op = "chirality", on = "triangles", weight = 0.2 },
      { op = "ring", on = [{}, { offset = [1, 0] }, { offset = [1, 1] }, { offset = [0, 1] }] },
    ]"""
    measure = f'[measure]\nobservables = [{{ name = "all", terms = {terms} }}]'
    file, folder = written(tmp_path, lattice, f"terms = {terms}\n{measure}"), tmp_path / "run"
    status, out, err = call(capsys, "check", file, "--draw", tmp_path / "lattice.svg")
    assert status == 0 and 'directions of on = "triangles": ' in out, err
    assert (tmp_path / "lattice.svg").stat().st_size
    assert call(capsys, "run", file, "--output", folder, "--set=steps=150")[0] == 0
    result = json.loads((folder / "result.json").read_text())
    (again := tmp_path / "again.toml").write_text(call(capsys, "recipe", folder)[1])
    run = reader.read(again)
    exact = scipy.linalg.eigvalsh(matrix_of(build.config_of(run)[1]).toarray())[0]
    for found in (result["energy"], result["observables"]["all"]):
        assert found["mean"] == pytest.approx(exact, rel=1e-3)
