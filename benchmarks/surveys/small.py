"""A seeded generator of Hamiltonians of 8 to 18 spins, of the kinds that users bring."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from surveys.hamiltonian import Hamiltonian, Lattice, Term, exchange, placed

EACH = 15
"""Hamiltonians of each family."""


def _one_of(rng: Generator, *options: Any) -> Any:
    return options[rng.integers(len(options))]


def _spread(rng: Generator, low: float, high: float) -> float:
    """Return a number whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _chain(rng: Generator, longest: int = 18) -> Lattice:
    return Lattice("chain", [int(rng.integers(8, longest + 1))], bool(rng.random() < 0.6))


def _plane(rng: Generator, kind: str) -> Lattice:
    periodic = bool(rng.random() < 0.5)
    ladders = [] if periodic else [[5, 2], [7, 2]]
    return Lattice(kind, _one_of(rng, [3, 3], [4, 3], [4, 4], *ladders), periodic)


def _any_lattice(rng: Generator) -> Lattice:
    kind = _one_of(rng, "chain", "chain", "square", "triangular")
    return _chain(rng) if kind == "chain" else _plane(rng, kind)


def rydberg(rng: Generator, turn: float) -> Hamiltonian:
    lattice, v, detuning = _any_lattice(rng), 3 * (5000 / 3) ** turn, rng.uniform(-0.5, 3)
    sites, pairs = range(lattice.sites), list(itertools.combinations(range(lattice.sites), 2))
    terms = placed("X", sites, _one_of(rng, 0.5, -0.5)) + placed("N", sites, -detuning)
    terms += placed("NN", pairs, [v / lattice.distance(*pair) ** 6 for pair in pairs])
    return Hamiltonian(f"V = {v:.0f}, detuning {detuning:.2f}", lattice, terms)


def fields(rng: Generator, turn: float) -> Hamiltonian:
    lattice, delta = _any_lattice(rng), _one_of(rng, 1, 1, rng.uniform(0, 2))
    neighbours, lowest = {"chain": (2, 2), "square": (4, 4), "triangular": (6, 3)}[lattice.kind]
    h, axis = turn * (neighbours * delta + lowest), _one_of(rng, "Z", "Z", "Z", "X")
    terms = exchange(lattice.bonds, 1, delta) + placed(axis, range(lattice.sites), -h)
    return Hamiltonian(f"delta {delta:.2f}, {turn:.2f} of saturation along {axis}", lattice, terms)


def impurities(rng: Generator, turn: float) -> Hamiltonian:
    lattice = _one_of(rng, _chain(rng), _plane(rng, "square"))
    kind, j = _one_of(rng, "Z", "Z", "X", "bond"), np.ones(len(lattice.bonds))
    size = (1000 if kind == "Z" else 20) ** turn * _one_of(rng, 1, -1)
    terms = [] if kind == "bond" else placed(kind, [rng.integers(lattice.sites)], size)
    j[rng.integers(len(j))] = size if kind == "bond" else 1
    return Hamiltonian(f"{kind} of {size:.3g}", lattice, exchange(lattice.bonds, j) + terms)


def disorder(rng: Generator, turn: float) -> Hamiltonian:
    lattice = _one_of(rng, _chain(rng, 16), _chain(rng, 16), _plane(rng, "square"))
    kind, bonds, sites = _one_of(rng, "bonds", "fields", "glass"), lattice.bonds, lattice.sites
    if kind == "bonds":
        terms = exchange(bonds, 1 + turn * rng.uniform(-1, 1, len(bonds)))
    elif kind == "fields":
        terms = exchange(bonds) + placed("Z", range(sites), 8 * turn * rng.uniform(-1, 1, sites))
    else:
        terms = placed("ZZ", bonds, rng.normal(size=len(bonds)))
        terms += placed("X", range(sites), -(0.3 + 2 * turn) * rng.uniform(0.2, 1, sites))
    return Hamiltonian(f"random {kind}, {turn:.2f}", lattice, terms)


def dzyaloshinskii_moriya(rng: Generator, turn: float) -> Hamiltonian:
    lattice, d, j = _any_lattice(rng), 0.05 + turn, _one_of(rng, 1, 1, -1)
    pair, h = _one_of(rng, "XY", "XY", "YZ", "ZX"), _one_of(rng, 0, 0, rng.uniform(0, 1))
    terms = exchange(lattice.bonds, j) + placed("Z", range(lattice.sites), -h)
    terms += placed(pair, lattice.bonds, d) + placed(pair[::-1], lattice.bonds, -d)
    return Hamiltonian(f"J = {j}, D = {d:.2f} in {pair}, h = {h:.2f}", lattice, terms)


def matrices(rng: Generator, turn: float) -> Hamiltonian:
    honeycomb = Lattice("honeycomb", _one_of(rng, [2, 2], [3, 2]))
    lattice, terms = _one_of(rng, _chain(rng, 16), _plane(rng, "square"), honeycomb), []
    for bonds in lattice.by_direction:
        matrix = (1 - turn) * np.eye(3) + (0.1 + turn) * rng.normal(0, 0.6, (3, 3))
        for a, b in np.ndindex(3, 3):
            terms += placed("XYZ"[a] + "XYZ"[b], bonds, matrix[a, b])
    return Hamiltonian(f"exchange matrices, {turn:.2f} random", lattice, terms)


def kitaev_heisenberg(rng: Generator, turn: float) -> Hamiltonian:
    lattice = Lattice("honeycomb", _one_of(rng, [2, 2], [3, 2], [3, 2], [4, 2], [3, 3]))
    angle = 2 * np.pi * turn
    terms = exchange(lattice.bonds, np.cos(angle))
    for axis, bonds in zip("XYZ", lattice.by_direction, strict=True):
        terms += placed(2 * axis, bonds, 2 * np.sin(angle))
    return Hamiltonian(f"angle {360 * turn:.0f}°", lattice, terms)


def _two_bonds(places: list, weight: float) -> list[Term]:
    """Return (σ₁·σ₂)(σ₃·σ₄) on each place."""
    return [t for a in "XYZ" for b in "XYZ" for t in placed(a + a + b + b, places, weight)]


def many_spins(rng: Generator, turn: float) -> Hamiltonian:
    kind = _one_of(rng, "cluster", "chirality", "J-Q", "ring exchange", "plaquettes")
    lattice = _chain(rng, 16)
    if kind == "cluster":
        terms = placed("XZX", lattice.strings(0, 1, 2), -1) + placed("YY", lattice.bonds, 2 * turn)
        terms += placed("Z", range(lattice.sites), -rng.uniform(0, 1))
    elif kind == "chirality":
        terms = exchange(lattice.bonds)
        for word in ("XYZ", "YZX", "ZXY"):
            terms += placed(word, lattice.strings(0, 1, 2), turn)
            terms += placed(word[::-1], lattice.strings(0, 1, 2), -turn)
    elif kind == "J-Q":
        terms = exchange(lattice.bonds) + _two_bonds(lattice.strings(0, 1, 2, 3), -turn / 4)
    else:
        lattice = _plane(rng, "square")
        corners = np.array(lattice.strings([0, 0], [1, 0], [1, 1], [0, 1]))
        if kind == "plaquettes":
            terms = placed("ZZZZ", corners, -1) + placed("X", range(lattice.sites), -0.3 - 2 * turn)
        else:
            terms = exchange(lattice.bonds)
            for order, sign in (([0, 1, 2, 3], 1), ([0, 3, 1, 2], 1), ([0, 2, 1, 3], -1)):
                terms += _two_bonds(list(corners[:, order]), sign * turn / 4)
    return Hamiltonian(f"{kind}, {turn:.2f}", lattice, terms)


def larger_spins(rng: Generator, turn: float) -> Hamiltonian:
    spin = _one_of(rng, 1, 1, 1.5)
    lattice, sites = (chain := _chain(rng, 10 if spin == 1 else 8)), range(chain.sites)
    kind = _one_of(rng, "anisotropy", "field", "transverse field", "biquadratic")
    terms = exchange(lattice.bonds)
    if kind == "anisotropy":
        terms += placed("ZZ", [(i, i) for i in sites], 4 * turn - 1)
    elif kind == "field":
        terms += placed("Z", sites, -4 * spin * turn)
    elif kind == "transverse field":
        terms = placed("ZZ", lattice.bonds, -1) + placed("X", sites, -(0.3 + 2 * turn) * spin)
    else:
        terms += _two_bonds([bond * 2 for bond in lattice.bonds], (turn - 0.6) / spin**2)
    return Hamiltonian(f"spin {spin}, {kind}, {turn:.2f}", lattice, terms, spin)


def frustration(rng: Generator, turn: float) -> Hamiltonian:
    lattice, delta = _one_of(rng, _chain(rng), _plane(rng, "square")), _one_of(rng, 1, 1, 0.5)
    if lattice.kind == "chain":
        j1, second = _one_of(rng, 1, 1, -1), lattice.strings(0, 2)
    else:
        j1, second = 1, lattice.strings([0, 0], [1, 1]) + lattice.strings([0, 1], [1, 0])
    terms = exchange(lattice.bonds, j1, delta) + exchange(second, 0.1 + turn, delta)
    return Hamiltonian(f"J1 = {j1}, J2 = {0.1 + turn:.2f}, delta {delta}", lattice, terms)


FAMILIES: dict[str, Callable[[Generator, float], Hamiltonian]] = {
    "Rydberg arrays": rydberg,
    "Fields": fields,
    "Impurities": impurities,
    "Disorder": disorder,
    "Dzyaloshinskii-Moriya": dzyaloshinskii_moriya,
    "Exchange matrices": matrices,
    "Kitaev-Heisenberg": kitaev_heisenberg,
    "Three and four spins": many_spins,
    "Spins 1 and 3/2": larger_spins,
    "J1-J2": frustration,
}


def generated(seed: int) -> Iterator[tuple[str, Hamiltonian]]:
    """Yield each Hamiltonian with its family, whose main coupling sweeps its whole range.

    Every third has a constant, and units from 10⁻²³ to 10⁹.
    """
    for index, (number, family) in itertools.product(range(EACH), enumerate(FAMILIES)):
        rng = np.random.default_rng([seed, number, index])
        found = FAMILIES[family](rng, (index + rng.random()) / EACH)
        if (index + number) % 3 == 0:
            unit = _one_of(rng, 1e-23, 1e9, *(_spread(rng, 1e-23, 1e9) for _ in range(4)))
            found = found.in_units(unit, rng.normal(0, 100))
        yield family, found
