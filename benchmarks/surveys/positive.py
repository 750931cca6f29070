"""Hamiltonians of 6 to 16 spins that have no sign problem, generated from a seed."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator

from surveys.hamiltonian import Hamiltonian, Lattice, exchange, placed

EACH = 15
_BIPARTITE = [
    *(Lattice("chain", [n], n % 4 == 2) for n in (10, 12, 13, 14, 16)),
    Lattice("square", [4, 4]),
    Lattice("square", [3, 4], False),
    Lattice("square", [7, 2], False),
    Lattice("honeycomb", [3, 2], False),
]
_ANY = [*_BIPARTITE[:3], *_BIPARTITE[6:], Lattice("triangular", [3, 4]), Lattice("square", [3, 4])]


def _one_of(rng: Generator, lattices: list[Lattice]) -> Lattice:
    return lattices[rng.integers(len(lattices))]


def ising(rng: Generator, turn: float) -> Hamiltonian:
    lattice, j, h = _one_of(rng, _ANY), rng.choice([-1.0, 1.0]), 0.2 + 4 * turn**2
    sites, along = range(lattice.sites), rng.choice([0, 0, 0.3])
    terms = placed("ZZ", lattice.bonds, j) + placed("X", sites, h) + placed("Z", sites, along)
    return Hamiltonian(f"J = {j}, h = ({h:.2f}, 0, {along})", lattice, terms)


def xxz(rng: Generator, turn: float) -> Hamiltonian:
    lattice, delta = _one_of(rng, _BIPARTITE), 1 if rng.random() < 0.3 else 4 * turn - 0.9
    return Hamiltonian(f"delta {delta:.2f}", lattice, exchange(lattice.bonds, 1, delta))


def disorder(rng: Generator, turn: float) -> Hamiltonian:
    lattice = _one_of(rng, _BIPARTITE)
    terms = exchange(lattice.bonds, rng.uniform(1 - turn, 1 + turn, len(lattice.bonds)))
    terms += placed("Z", range(lattice.sites), rng.normal(0, turn, lattice.sites))
    return Hamiltonian(f"strength {turn:.2f}", lattice, terms)


def rydberg(rng: Generator, turn: float) -> Hamiltonian:
    lattice = _one_of(rng, [Lattice("chain", [13], False), Lattice("square", [3, 4], False)])
    radius, pairs = rng.uniform(1.05, 1.8), list(itertools.combinations(range(lattice.sites), 2))
    terms = placed("NN", pairs, [(radius / lattice.distance(*pair)) ** 6 for pair in pairs])
    terms += placed("X", range(lattice.sites), 0.5) + placed(
        "N", range(lattice.sites), 1 - 4 * turn
    )
    return Hamiltonian(f"radius {radius:.2f}, detuning {4 * turn - 1:.2f}", lattice, terms)


def anisotropic(rng: Generator, turn: float) -> Hamiltonian:
    lattice, y, z = _one_of(rng, _ANY), 1.8 * turn - 0.9, rng.uniform(-1, 1)
    couplings = {"XX": -1, "YY": -y, "ZZ": z}
    terms = [term for op, j in couplings.items() for term in placed(op, lattice.bonds, j)]
    terms += placed("Z", range(lattice.sites), rng.choice([0, 0.5, 1.5]))
    return Hamiltonian(f"J = (-1, {-y:.2f}, {z:.2f})", lattice, terms)


def larger_spins(rng: Generator, turn: float) -> Hamiltonian:
    spin = rng.choice([1, 1, 1.5])
    lattice = Lattice("chain", [8 if spin == 1 else 6], bool(rng.integers(2)))
    squares = placed("ZZ", [(site, site) for site in range(lattice.sites)], 2.5 * turn - 0.5)
    terms = exchange(lattice.bonds) + squares
    return Hamiltonian(f"spin {spin}, D = {2.5 * turn - 0.5:.2f}", lattice, terms, float(spin))


def four_spins(rng: Generator, turn: float) -> Hamiltonian:
    """The J-Q chain, in which Q multiplies two projectors on singlets."""
    lattice, q = Lattice("chain", [int(rng.choice([10, 12, 14]))]), 0.5 * turn
    factors, terms = {"II": 1, "XX": -1, "YY": -1, "ZZ": -1}, exchange(lattice.bonds)
    for (one, a), (other, b) in itertools.product(factors.items(), repeat=2):
        terms += placed(one + other, lattice.strings(0, 1, 2, 3), -q * a * b / 4)
    return Hamiltonian(f"Q = {q:.2f}", lattice, terms)


FAMILIES: dict[str, Callable[[Generator, float], Hamiltonian]] = {
    "Ising": ising,
    "XXZ": xxz,
    "Disorder": disorder,
    "Rydberg arrays": rydberg,
    "XYZ in a field": anisotropic,
    "Spins 1 and 3/2": larger_spins,
    "Four spins": four_spins,
}


def generated(seed: int) -> Iterator[tuple[str, Hamiltonian]]:
    """Yield each Hamiltonian with its family. Every fifth has a constant, and other units."""
    for index, (number, family) in itertools.product(range(EACH), enumerate(FAMILIES)):
        rng = np.random.default_rng([seed, number, index])
        found = FAMILIES[family](rng, (index + rng.random()) / EACH)
        if (index + number) % 5 == 0:
            found = found.in_units(10 ** rng.uniform(-23, 9), rng.normal(0, 100))
        yield family, found
