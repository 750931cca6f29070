"""Twenty Hamiltonians of 24 to 64 sites whose energies follow from a mapping or a product state.

Each function takes the size, so that a small one can be held against Lanczos.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from .hamiltonian import Hamiltonian, Lattice, exchange, placed

# Of the Heisenberg antiferromagnet in Pauli units, as in references.csv.
_SQUARE_6X6 = -97.7575896


class Solved(NamedTuple):
    family: str
    hamiltonian: Hamiltonian
    energy: float


def _by_parity(hop: np.ndarray, pair: np.ndarray, field: np.ndarray) -> float:
    """Return the lowest energy of Σ (a XX + b YY) + Σ h Z on a ring, for hop = a + b, pair = a − b.

    The fermions are antiperiodic at an even number and periodic at an odd one.
    """
    sites, found = len(field), []
    for parity in (1, -1):
        signs = np.r_[np.ones(sites - 1), -parity]
        step = np.roll(np.eye(sites), 1, axis=1)
        forth, back = (((hop + s * pair) * signs)[:, None] * step for s in (-1, 1))
        matrix = np.diag(field) - (forth + back.T) / 2
        modes = np.linalg.svd(matrix, compute_uv=False)
        has_parity = np.linalg.det(-matrix) * parity > 0
        found.append(-modes.sum() + (0 if has_parity else 2 * modes.min()))
    return min(found)


def xy_chain(name: str, sites: int, xx: Any, yy: Any, field: Any, periodic: bool = True) -> Solved:
    lattice = Lattice("chain", [sites], periodic)
    closed = np.r_[np.ones(sites - 1), periodic]
    a, b, h = closed * xx, closed * yy, np.ones(sites) * field
    count = len(lattice.bonds)
    terms = placed("XX", lattice.bonds, a[:count]) + placed("YY", lattice.bonds, b[:count])
    terms += placed("Z", range(sites), h)
    return Solved("Free fermions", Hamiltonian(name, lattice, terms), _by_parity(a + b, a - b, h))


def relabelled(solved: Solved, letters: str, name: str) -> Solved:
    """Return the same problem with these axes in place of x, y and z, a cyclic permutation."""
    table, old = str.maketrans("XYZ", letters), solved.hamiltonian
    terms = [(op.translate(table), at, weight) for op, at, weight in old.terms]
    return solved._replace(hamiltonian=Hamiltonian(name, old.lattice, terms))


def ising_chain(name: str, sites: int, j: Any, field: Any, periodic: bool = True) -> Solved:
    return relabelled(xy_chain(name, sites, j, 0, field, periodic), "ZXY", name)


def cluster_chain(sites: int, field: float) -> Solved:
    """On an even ring, ZXZ in a field along x is dual to two Ising rings."""
    lattice = Lattice("chain", [sites])
    terms = placed("ZXZ", lattice.strings(0, 1, 2), -1) + placed("X", range(sites), -field)
    half = np.ones(sites // 2)
    energy = 2 * _by_parity(-field * half, -field * half, -half)
    return Solved("Dual points", Hamiltonian("cluster chain", lattice, terms), energy)


def twisted(name: str, lattice: Lattice, angle: float, delta: float, energy: float) -> Solved:
    """Return an XXZ model with each spin turned about z by an angle against the one before."""
    terms = exchange(lattice.bonds, np.cos(angle), delta / np.cos(angle))
    terms += placed("XY", lattice.bonds, np.sin(angle))
    terms += placed("YX", lattice.bonds, -np.sin(angle))
    return Solved("Dual points", Hamiltonian(name, lattice, terms), energy)


def _with_magnons(lattice: Lattice, magnons: int) -> float:
    """Return the Heisenberg antiferromagnet's lowest energy with so many spins down."""
    states = list(map(frozenset, itertools.combinations(range(lattice.sites), magnons)))
    numbers, bonds = {state: n for n, state in enumerate(states)}, lattice.bonds
    swaps = [
        (n, numbers[state ^ {i, j}])
        for n, state in enumerate(states)
        for i, j in bonds
        if (i in state) != (j in state)
    ]
    rows, columns = np.array(swaps).T
    hops = scipy.sparse.csr_array((np.full(len(rows), 2.0), (rows, columns)))
    matrix = hops - scipy.sparse.diags_array(hops.sum(axis=1))
    start = np.random.default_rng(0).normal(size=len(states))
    return len(bonds) + scipy.sparse.linalg.eigsh(matrix, 1, which="SA", v0=start)[0][0]


def near_saturation(lattice: Lattice, magnons: int) -> Solved:
    """Return the antiferromagnet in the middle of the fields that leave so many spins down."""
    fewer, wanted, more = (_with_magnons(lattice, magnons + k) for k in (-1, 0, 1))
    field = (fewer - more) / 4
    terms = exchange(lattice.bonds) + placed("Z", range(lattice.sites), -field)
    energy = wanted - field * (lattice.sites - 2 * magnons)
    return Solved("Few magnons", Hamiltonian(f"{magnons} magnons", lattice, terms), energy)


def dimerised_chain(sites: int, alternation: float, periodic: bool = True) -> Solved:
    """Return a chain on the line of Shastry and Sutherland, which ends at Majumdar and Ghosh's."""
    lattice = Lattice("chain", [sites], periodic)
    nearest = 1 + alternation * (-1.0) ** np.arange(len(lattice.bonds))
    terms = exchange(lattice.bonds, nearest)
    terms += exchange(lattice.strings(0, 2), (1 - alternation) / 2)
    hamiltonian = Hamiltonian(f"dimers at an alternation of {alternation}", lattice, terms)
    return Solved("Dimer products", hamiltonian, -1.5 * sites * (1 + alternation))


def shastry_sutherland(extent: Sequence[int], j: float) -> Solved:
    lattice = Lattice("square", extent)
    rising, falling = lattice.strings([0, 0], [1, 1]), lattice.strings([1, 0], [0, 1])
    corners = np.array(list(np.ndindex(*extent))) % 2
    dimers = [
        *itertools.compress(rising, ~corners.any(axis=1)),
        *itertools.compress(falling, corners.all(axis=1)),
    ]
    terms = exchange(lattice.bonds, j) + exchange(dimers)
    hamiltonian = Hamiltonian(f"Shastry-Sutherland at {j}", lattice, terms)
    return Solved("Dimer products", hamiltonian, -1.5 * lattice.sites)


def kitaev_heisenberg(name: str, extent: Sequence[int], j: float, k: float, at: float) -> Solved:
    """Return that model on the honeycomb lattice, with the energy `at` for each bond."""
    lattice = Lattice("honeycomb", extent)
    terms = exchange(lattice.bonds, j)
    for letter, bonds in zip("XYZ", lattice.by_direction, strict=True):
        terms += placed(2 * letter, bonds, k)
    return Solved("Dual points", Hamiltonian(name, lattice, terms), at * len(lattice.bonds))


def solved() -> Iterator[Solved]:
    rng, square = np.random.default_rng(0), Lattice("square", [6, 6])
    yield ising_chain("critical Ising", 64, -1, -1)
    yield ising_chain("ordered Ising", 48, -1, -0.6, periodic=False)
    yield ising_chain("frustrated Ising", 25, 1, -0.8)
    yield ising_chain("random Ising", 32, rng.uniform(-1, 1, 32), rng.uniform(0.2, 1, 32))
    yield xy_chain("XX", 40, 1, 1, 0)
    yield xy_chain("XX in a field", 32, 1, 1, 1.1)
    yield xy_chain("XX in random fields", 24, 1, 1, rng.uniform(-2, 2, 24), periodic=False)
    yield xy_chain("XY in a field", 36, 1, 0.4, 0.9)
    yield xy_chain("Kitaev chain", 24, np.arange(24) % 2, 0.7 * (np.arange(24) % 2 == 0), 0.3)
    yield cluster_chain(32, 0.7)
    ring = xy_chain("", 32, 1, 1, 0, periodic=False)
    yield twisted("XX with DM", ring.hamiltonian.lattice, 0.7, 0, ring.energy)
    yield twisted("Heisenberg with DM", square, np.pi / 3, 1, _SQUARE_6X6)
    yield kitaev_heisenberg("stripy", [4, 4], 1, -2, -1)
    yield near_saturation(Lattice("chain", [32]), 3)
    yield near_saturation(Lattice("square", [8, 8]), 2)
    yield near_saturation(Lattice("triangular", [6, 6]), 3)
    yield dimerised_chain(32, 0)
    yield dimerised_chain(48, 0.3, periodic=False)
    yield shastry_sutherland([6, 6], 0.6)
    yield shastry_sutherland([8, 8], 0.5)
