"""Unit cells, tilted tori and terms, against NetKet's lattices and operators."""

import itertools
import json

import netket as nk
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests import oracles
from tests.commands import call, small_file
from vmcshard import InputError
from vmcshard.geometry import distances
from vmcshard.geometry.zones import Zones
from vmcshard.operators.convert import convert
from vmcshard.runfile import build, lattice_table, lattices, reader, scan
from vmcshard.symmetry import elements
from vmcshard.symmetry.cells import Cells

HONEYCOMB = """\
kind = "custom"
vectors = [[1, 0], [0.5, 0.866]]
basis = [[0, 0], [0.5, 0.289]]
bonds = [
  { sites = [0, 1], offset = [0, 0], name = "x" },
  { sites = [1, 0], offset = [1, 0], name = "y" },
  { sites = [1, 0], offset = [0, 1], name = "z" },
]
extent = [3, 2]"""
KITAEV = """\
couplings = { J = -1.0, h = 0.2 }
terms = [
  { op = "XX", on = "x", weight = "J" },
  { op = "YY", on = "y", weight = "-J" },
  { op = "ZZ", on = "z", weight = " 2 * J" },
  { op = "N", on = "sites", weight = "-0.5*h" },
]"""
HEISENBERG = 'kind = "heisenberg"'


def written(folder, lattice, hamiltonian=HEISENBERG):
    (path := folder / "run.toml").write_text(
        f"[lattice]\n{lattice}\n[hamiltonian]\n{hamiltonian}\n"
    )
    return path


def problem(folder, *texts, overrides=()):
    return build.config_of(scan.read(written(folder, *texts), overrides))[1]


@pytest.mark.parametrize("lattice", [HONEYCOMB, 'kind = "honeycomb"\nextent = [3, 2]'])
def test_named_bonds_and_couplings_give_netkets_kitaev_model(lattice, tmp_path):
    graph, hilbert = nk.graph.KitaevHoneycomb([3, 2]), nk.hilbert.Spin(0.5, 12)
    x, y, z = np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])
    bonds = [-np.kron(x, x), np.kron(y, y).real, -2 * np.kron(z, z)]
    expected = nk.operator.GraphOperator(hilbert, graph, [np.diag([-0.1, 0])], bonds, [0, 1, 2])
    assert not problem(tmp_path, lattice, KITAEV).hamiltonian.differences(convert(expected))


def test_terms_add_to_a_kind_on_shells_and_pairs(tmp_path):
    square = 'kind = "square"\nextent = [4, 3]'
    added = problem(tmp_path, square, HEISENBERG + '\nterms = [{op = "dot", on = 2, weight = 0.5}]')
    assert added.fingerprint == problem(tmp_path, square, HEISENBERG + "\nj = [1, 0.5]").fingerprint
    ring = problem(
        tmp_path, 'kind = "chain"\nextent = [7]', 'terms = [{op = "ZZ", on = "pairs", decay = 3}]'
    )
    pairs = itertools.combinations(range(7), 2)
    expected = {((i, 1), (j, 1)): min(j - i, 7 - j + i) ** -3.0 for i, j in pairs}
    assert ring.hamiltonian.terms == pytest.approx(expected)


def test_a_product_on_each_site_of_spin_1(tmp_path):
    chain, terms = 'kind = "chain"\nextent = [2]', 'spin = 1\nterms = [{op = "ZZ", %s}]'
    listed = terms % 'sites = [0, 0]}, {op = "ZZ", sites = [1, 1]'
    placed = terms % 'on = "sites"'
    assert (
        problem(tmp_path, chain, placed).fingerprint == problem(tmp_path, chain, listed).fingerprint
    )


def test_rounded_positions_give_the_shells_and_the_group_of_exact_ones(tmp_path):
    unnamed = HONEYCOMB.split("bonds")[0] + "extent = [3, 3]"
    found, exact = (
        problem(tmp_path, text, HEISENBERG + "\nj = [1, 0.3, 0.2]")
        for text in (unnamed, 'kind = "honeycomb"\nextent = [3, 3]')
    )
    assert found.fingerprint == exact.fingerprint
    assert len(found.graph.space_group()) == 108


@pytest.mark.parametrize(
    ("lattice", "sites", "bonds", "symmetries"),
    [
        ('kind = "kagome"\nsupercell = [[4, -2], [-2, 4]]', 36, 72, 144),
        ('kind = "square"\nsupercell = [[3, 1], [-1, 3]]', 10, 20, 40),
        ('kind = "shastry-sutherland"\nextent = [2, 2]', 16, 40, 32),
        ('kind = "cubic"\nsupercell = [[2, 2, 0], [0, 2, 2], [2, 0, 2]]', 16, 48, 768),
    ],
)
def test_a_cluster_has_its_whole_space_group(lattice, sites, bonds, symmetries, tmp_path):
    found = problem(tmp_path, lattice)
    group = elements.of(found.graph.space_group().to_array())
    assert (found.space.sites, found.graph.n_edges) == (sites, bonds)
    assert len(np.unique(group, axis=0)) == symmetries
    assert elements.are_symmetries(group, found.hamiltonian, found.space)


@given(st.lists(st.integers(-5, 5), min_size=4, max_size=4))
def test_any_supercell_is_that_torus(entries):
    supercell = np.reshape(entries, (2, 2))
    cells = round(abs(np.linalg.det(supercell)))
    assume(cells)
    table = lattice_table.Lattice(kind="honeycomb", supercell=supercell.tolist())
    graph = lattices.build(table, 1).graph
    assert graph.n_nodes == 2 * cells
    vectors, positions = distances.vectors_of(graph), graph.positions
    for period in supercell @ vectors:
        assert graph.id_from_position(positions + period).tolist() == list(range(2 * cells))
    for vector, step in zip(vectors, Cells.of(graph).steps, strict=True):
        assert graph.id_from_position(positions + vector).tolist() == step.tolist()
    lengths = distances.between_sites(graph)
    assert sorted(graph.edges()) == sorted(
        map(tuple, np.argwhere(np.triu(np.isclose(lengths, 3**-0.5))))
    )
    turns = Zones(graph).momenta @ (supercell @ vectors).T / (2 * np.pi)
    np.testing.assert_allclose(turns, np.round(turns), atol=1e-9)
    assert len(np.unique(np.round(turns), axis=0)) == 9 * cells


def test_momenta_of_a_tilted_torus_are_those_of_its_lattice_vectors(tmp_path, capsys):
    file = written(tmp_path, 'kind = "square"\nsupercell = [[3, 1], [-1, 3]]')
    graph, hilbert = build.lattice_of(reader.read(file)).graph, nk.hilbert.Spin(0.5, 10, total_sz=0)
    matrix, states = (
        oracles.dense(nk.operator.Heisenberg(hilbert, graph, sign_rule=False)),
        oracles.states(hilbert),
    )
    for momentum in ([1, 1], [0.6, 0.2]):
        penalty = 0
        for k, vector in zip(momentum, np.eye(2), strict=True):
            moved = oracles.numbers(
                hilbert, states[:, graph.id_from_position(graph.positions + vector)]
            )
            miss = np.eye(len(states))[moved] - np.exp(1j * np.pi * k) * np.eye(len(states))
            penalty += 500 * miss.conj().T @ miss
        out = call(capsys, "exact", file, "--json", f"--set=model.symmetry.momentum={momentum}")[1]
        assert json.loads(out)["energy"] == pytest.approx(np.linalg.eigvalsh(matrix + penalty)[0])
    assert "[0.6, 0.2]" in call(capsys, "exact", file, "--set=model.symmetry.momentum=[1, 0]")[2]


def test_a_factory_gets_the_couplings_that_it_names(tmp_path):
    (tmp_path / "f.py").write_text(
        "import netket as nk\n"
        "def build(space, graph, h, *, J=5):\n    return nk.operator.Ising(space, graph, h, J)\n"
    )
    chain, own = (
        'kind = "chain"\nextent = [4]',
        'factory = "f.py:build"\ncouplings = {h = 3, J = 2, g = 1}',
    )
    expected = problem(tmp_path, chain, 'kind = "ising"\nh = 3\nj = 2')
    assert problem(tmp_path, chain, own).fingerprint == expected.fingerprint


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("lattice.bonds=[{sites=[0, 1]}, {sites=[1, 0], name='y'}]", "the same bond"),
        ("lattice.bonds=[{sites=[0, 2]}]", "sites 0 to 1"),
        ("lattice.bonds=[{sites=[0, 0]}]", "to itself"),
        ("lattice.bonds=[{sites=[0, 0], offset=[3, 0]}]", "too small"),
        ("lattice.bonds=[{sites=[0, 1], offset=[1]}]", "2 numbers"),
        ("lattice.vectors=[[1, 0], [2, 0]]", "not independent"),
        ("lattice.basis=[[0, 0], [1, 0]]", "the same site"),
        ("lattice={kind='kagome', supercell=[[2, 1], [4, 2]]}", "singular"),
        ("lattice.supercell=[[2, 1], [1, 2]]", "extent does not go with supercell"),
        ("hamiltonian.terms=[{op='XX', on='w'}]", "no bonds named 'w'. Use 'x', 'y', 'z'"),
        ("hamiltonian.terms=[{op='XX', on='sites'}]", "needs two sites"),
        ("hamiltonian.terms=[{op='XX', on=1, decay=2}]", "decay goes only with"),
        ("hamiltonian.terms=[{op='XX', on=1, weight='2J'}]", "ambiguous"),
        ("hamiltonian.terms=[{op='XX', on=1, weight='g'}]", "The couplings are J, h"),
        ("hamiltonian.terms=[{op='+-', on=1}]", "terms.0.*lacks its conjugate"),
        ("hamiltonian.couplings.hh=1", "no effect"),
        ("scan={'hamiltonian.couplings.g'=[0, 1]}", "no effect"),
        ("hamiltonian={kind='heisenberg', j=[1, 0.5]}", "could mean these or"),
    ],
)
def test_bad_geometry_is_refused_with_its_cause(override, message, tmp_path):
    with pytest.raises(InputError, match=message):
        problem(tmp_path, HONEYCOMB, KITAEV, overrides=[override])


@pytest.mark.slow
def test_a_tilted_run_is_drawn_measured_and_plotted(tmp_path, capsys):
    lattice = HONEYCOMB.replace("extent = [3, 2]", "supercell = [[2, -1], [1, 1]]")
    file = written(tmp_path, lattice.replace('"z"', '"$z"'))
    options = [
        f"--set={s}"
        for s in (
            "steps=2",
            "model.kind=cnn",
            "model.features=2",
            "model.depth=1",
            "model.symmetry=none",
            "sampler.samples=32",
        )
    ]
    assert call(capsys, "check", file, "--draw", tmp_path / "a.svg", *options)[0] == 0
    assert "$z (3)" in (tmp_path / "a.svg").read_text()
    options.append("--set=measure.observables=['structure_factor', 'dimer_correlations']")
    status, out, err = call(capsys, "run", file, "--output", tmp_path / "run", *options)
    assert (status, "structure_factor  peak" in out) == (0, True), err
    assert call(capsys, "plot", tmp_path / "run", "--output", tmp_path / "b.svg")[0] == 0
    assert "dimer correlation with" in (tmp_path / "b.svg").read_text()


def test_a_lattice_is_drawn_even_if_its_plan_is_refused(tmp_path, capsys):
    file, figure = small_file(tmp_path), tmp_path / "ring.svg"
    status, _, err = call(
        capsys, "check", file, "--draw", figure, "--set=model.symmetry={momentum=0.5}"
    )
    assert (status, "does not fit" in err, figure.exists()) == (2, True, True)
