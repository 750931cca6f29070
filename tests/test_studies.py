"""The studies in examples/, at sizes that can be diagonalised, against matrices made here."""

import csv
import functools
import itertools
import json
import re
import runpy
import shutil

import netket as nk
import numpy as np
import pytest
import scipy.sparse.linalg

from tests import commands, oracles

STUDIES = commands.ROOT / "examples/studies"
PAULI = {"X": np.array([[0, 1], [1, 0]]), "Y": np.array([[0, -1j], [1j, 0]]), "Z": np.diag([1, -1])}


def string(sites, letters):
    return functools.reduce(np.kron, [PAULI.get(letters.get(i), np.eye(2)) for i in range(sites)])


@pytest.fixture
def study(tmp_path, monkeypatch, capsys, optimised):
    monkeypatch.chdir(shutil.copytree(STUDIES, tmp_path / "studies"))

    def run(name, *settings):
        file = tmp_path / f"studies/{name}.toml"
        file.write_text(re.sub("max_time = .*", "", file.read_text()))  # no clock in a test
        status, _, err = commands.call(
            capsys, "run", f"{name}.toml", *(f"--set={s}" for s in settings)
        )
        assert status == 0, err
        assert commands.call(capsys, "plot", f"runs/{name}")[0] == 0
        with (tmp_path / f"studies/runs/{name}/summary.csv").open() as file:
            return list(csv.DictReader(file))

    return run


def agrees(row, name, exact, bias):
    error = float(row["error" if name == "energy" else f"{name}_error"])
    return abs(float(row[name]) - exact) < 4 * error + bias and error < 0.05


def test_kitaev(study):
    (row,) = study(
        "kitaev",
        "lattice.extent=[2,2]",
        "steps=300",
        "measure.samples=8192",
        "scan={'hamiltonian.couplings.h'=[0.6]}",
    )
    bonds = nk.graph.KitaevHoneycomb([2, 2]).edges(return_color=True)
    matrix = sum(string(8, {i: "XYZ"[c], j: "XYZ"[c]}) for i, j, c in bonds)
    matrix -= 0.6 * 3**-0.5 * sum(string(8, {i: a}) for i in range(8) for a in "XYZ")
    energies, vectors = np.linalg.eigh(matrix)
    # The product of the bonds round a hexagon is its flux.
    colours, loop = {frozenset(b[:2]): "XYZ"[b[2]] for b in bonds}, [0, 1, 4, 7, 6, 3, 0]
    flux = functools.reduce(
        np.matmul,
        [string(8, dict.fromkeys(b, colours[frozenset(b)])) for b in itertools.pairwise(loop)],
    )
    assert agrees(row, "energy", energies[0], 2e-3)
    assert agrees(row, "flux", np.vdot(vectors[:, 0], flux @ vectors[:, 0]).real * 4 / 16, 0.003)


def test_plateau(study, capsys):
    study(
        "plateau", "lattice.extent=[3,3]", "steps=60", "scan={'hamiltonian.total_sz'=[0.5,1.5,2.5]}"
    )
    found = json.loads(commands.call(capsys, "curve", "runs/plateau", "--json")[1])
    bonds, totals = nk.graph.Triangular([3, 3]).edges(), oracles.states(nk.hilbert.Spin(0.5, 9))
    matrix = sum(string(9, {i: a, j: a}) for i, j in bonds for a in "XYZ").real / 4
    sectors = (totals.sum(axis=1) == total for total in (1, 3, 5))
    fields = np.diff([np.linalg.eigvalsh(matrix[inside][:, inside])[0] for inside in sectors])
    third = found["curves"][0]["plateaus"][1]
    assert third["magnetization"] == 1 / 3
    for edge, field in zip((third["lower"], third["upper"]), fields, strict=True):
        assert abs(edge["field"] - field) < 3 * edge["error"] + 1e-9 < 0.02


@pytest.mark.slow
def test_shastry_sutherland(study):
    size, scan = (
        "lattice={kind='shastry-sutherland', supercell=[[1,1],[-1,1]]}",
        "'hamiltonian.couplings.j'=[0.4]",
    )
    (ground,) = study("shastry-sutherland", size, "steps=100", "model={}", f"scan={{{scan}}}")
    singlet, triplet = study(
        "shastry-sutherland-gaps",
        size,
        "steps=250",
        "sampler.samples=256",
        f"scan={{{scan}, 'model.symmetry.spin_flip'=[1,-1]}}",
    )
    places = [(x, y) for x in range(4) for y in range(2)]

    def dot(one, other):
        i, j = (places.index(((x - y // 2 * 2) % 4, y % 2)) for x, y in (one, other))
        return sum(string(8, {i: a, j: a}) for a in "XYZ").real / 4

    matrix = 0.4 * sum(dot((x, y), (x + 1, y)) + dot((x, y), (x, y + 1)) for x, y in places)
    matrix += sum(dot((x, 0), (x + 1, 1)) + dot((x + 1, 0), (x + 2, -1)) for x in (0, 2))
    spins = [sum(string(8, {i: a}) for i in range(8)) / 2 for a in "XYZ"]
    squared = sum(spin @ spin for spin in spins).real
    assert agrees(ground, "energy", -3, 1e-3)
    assert agrees(ground, "dimer order", -3 / 8, 1e-3)
    for row, value, level in ((singlet, 0, 1), (triplet, 2, 0)):
        miss = squared - value * np.eye(256)
        assert agrees(row, "gap", np.linalg.eigvalsh(matrix + 10 * miss @ miss)[level] + 3, 0.01)
        assert agrees(row, "total_spin", value, 0.05)


@pytest.mark.slow
def test_rydberg(study):
    (row,) = study(
        "rydberg",
        "lattice.extent=[4,3]",
        "steps=150",
        "scan={'hamiltonian.couplings.detuning'=[1]}",
    )
    graph, states = nk.graph.Grid([4, 3]), np.array(list(itertools.product((0, 1), repeat=12)))
    states = states[
        (states @ graph.to_igraph().get_adjacency_sparse().toarray() * states).sum(1) == 0
    ]
    repulsion = np.triu(2.986 / (graph.distances_euclidean() + np.eye(12)) ** 6, 1)
    diagonal = (states @ repulsion * states).sum(axis=1) - states.sum(axis=1)
    matrix = np.diag(diagonal) - 0.5 * (abs(states[:, None] - states).sum(axis=2) == 1)
    energies, vectors = np.linalg.eigh(matrix)
    assert agrees(row, "energy", energies[0], 1e-3)
    assert agrees(row, "density", vectors[:, 0] ** 2 @ states.mean(axis=1), 1e-3)


@pytest.mark.slow
def test_ising(study):
    scan = "scan={'lattice.extent'=[[3,3],[4,3]], 'hamiltonian.h'=[1.5,3.5]}"
    rows, exact = study("ising", "steps=80", "measure.samples=8192", scan), []
    for row, (side, h) in zip(rows, itertools.product((3, 4), (1.5, 3.5)), strict=True):
        hilbert = nk.hilbert.Spin(0.5, 3 * side)
        matrix = oracles.sparse(nk.operator.Ising(hilbert, nk.graph.Grid([side, 3]), h=h, J=-1))
        vector = scipy.sparse.linalg.eigsh(matrix, 1, which="SA", v0=np.ones(2**hilbert.size))[1]
        weights, m = vector[:, 0] ** 2, oracles.states(hilbert).mean(axis=1)
        exact.append(1 - weights @ m**4 / (3 * (weights @ m**2) ** 2))
        assert agrees(row, "binder", exact[-1], 2e-3)
    ((*_, field, error),) = runpy.run_path("crossing.py")["crossings"]("runs/ising")
    before, after = np.subtract(exact[2:], exact[:2])
    assert abs(field - 1.5 - 2 * before / (before - after)) < 4 * error
