"""A Hamiltonian as a list of terms, which gives both its run file and its exact energy.

Nothing here uses vmcshard, so a mistake of the product cannot hide in the reference.
"""

import functools
import itertools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

Term = tuple[str, Sequence[int], float]
"""A letter for each site, the sites, and the weight."""
Bond = tuple[int, int]

_ROOT = 3**0.5 / 2
# The lattice vectors, the sites of a cell, and each bond as (from, to, offset of the cell).
_CELLS: dict[str, tuple[list, int, list]] = {
    "chain": ([[1]], 1, [(0, 0, [1])]),
    "square": ([[1, 0], [0, 1]], 1, [(0, 0, [1, 0]), (0, 0, [0, 1])]),
    "triangular": ([[1, 0], [0.5, _ROOT]], 1, [(0, 0, [1, 0]), (0, 0, [0, 1]), (0, 0, [-1, 1])]),
    "honeycomb": ([[1, 0], [0.5, _ROOT]], 2, [(0, 1, [0, 0]), (0, 1, [-1, 0]), (0, 1, [0, -1])]),
}


class Lattice(NamedTuple):
    """Sites are numbered as the manual says: cell by cell, with the last direction fastest."""

    kind: str
    extent: Sequence[int]
    periodic: bool = True

    def __str__(self) -> str:
        return f"{'open ' * (not self.periodic)}{self.kind} {'x'.join(map(str, self.extent))}"

    @property
    def sites(self) -> int:
        return int(np.prod(self.extent)) * _CELLS[self.kind][1]

    def clusters(self, *members: tuple[int, Sequence[int]]) -> list[tuple[int, ...]]:
        """Return the sites of each copy of a cluster, given as (site of a cell, offset) pairs."""
        found = []
        for cell in np.ndindex(*self.extent):
            cells = np.array([offset for _, offset in members]) + cell
            if self.periodic or ((cells >= 0) & (cells < self.extent)).all():
                numbers = np.ravel_multi_index(tuple(cells.T), self.extent, mode="wrap")
                numbers = numbers * _CELLS[self.kind][1] + [site for site, _ in members]
                found.append(tuple(numbers.tolist()))
        return found

    def strings(self, *offsets: Any) -> list[tuple[int, ...]]:
        """Return the copies of a cluster on a lattice with one site a cell."""
        return self.clusters(*((0, np.atleast_1d(offset)) for offset in offsets))

    @property
    def by_direction(self) -> list[list[Any]]:
        here = [0] * len(self.extent)
        return [self.clusters((i, here), (j, offset)) for i, j, offset in _CELLS[self.kind][2]]

    @property
    def bonds(self) -> list[Bond]:
        return list(itertools.chain(*self.by_direction))

    def distance(self, i: int, j: int) -> float:
        """Return the shortest distance between two sites of a lattice with one site a cell."""
        apart = np.subtract(*(np.unravel_index(site, self.extent) for site in (i, j)))
        turns = itertools.product((-1, 0, 1) if self.periodic else (0,), repeat=len(self.extent))
        images = apart + np.array(list(turns)) * self.extent
        return float(np.linalg.norm(images @ np.array(_CELLS[self.kind][0]), axis=1).min())


def placed(letters: str, places: Iterable[Any], weight: Any) -> list[Term]:
    """Return a term on each place. The weight is one number, or one for each place."""
    places = [np.atleast_1d(place).tolist() for place in places]
    weights = np.broadcast_to(weight, len(places)).tolist()
    return [(letters, place, w) for place, w in zip(places, weights, strict=True) if w]


def exchange(bonds: Sequence[Any], j: Any = 1.0, delta: float = 1.0) -> list[Term]:
    """Return the XXZ coupling of each bond."""
    parts = {"XX": 1.0, "YY": 1.0, "ZZ": delta}
    return [t for op, w in parts.items() for t in placed(op, bonds, w * np.asarray(j))]


@functools.cache
def _matrix(levels: int, letter: str) -> np.ndarray:
    """Return a Pauli matrix for spin 1/2, and a component of S for a larger spin."""
    spin = (levels - 1) / 2
    m, unit = spin - np.arange(levels), 2 if levels == 2 else 1
    up = np.diag(np.sqrt(spin * (spin + 1) - m[1:] * (m[1:] + 1)), 1)
    parts = {"X": (up + up.T) / 2, "Y": (up - up.T) / 2j, "Z": np.diag(m)}
    others = {"I": np.eye(levels), "N": np.diag(1.0 * (m == spin))}
    return unit * parts[letter] if letter in parts else others[letter]


@dataclass(frozen=True)
class Hamiltonian:
    """Spins 1/2 have Pauli units, and larger ones spin units, as papers have them."""

    name: str
    lattice: Lattice
    terms: list[Term] = field(repr=False)
    spin: float = 0.5

    def in_units(self, unit: float, constant: float) -> "Hamiltonian":
        terms = [(op, at, unit * w) for op, at, w in [*self.terms, *placed("I", [0], constant)]]
        return replace(self, name=f"{self.name}, in units of {unit:.0e}", terms=terms)

    @property
    def off_diagonal(self) -> float:
        """The sum of the off-diagonal terms' coefficients, against which errors are measured."""
        sums: dict[tuple, float] = {}
        for letters, sites, weight in self.terms:
            if set(letters) & set("XY"):
                key = tuple(sorted(zip(sites, letters, strict=True), key=lambda pair: pair[0]))
                sums[key] = sums.get(key, 0) + weight
        return sum(map(abs, sums.values()))

    def run_file(self) -> str:
        lattice = self.lattice._asdict() | {"extent": list(map(int, self.lattice.extent))}
        return "\n".join(
            [
                f"# {self.name}\n[lattice]",
                *(f"{key} = {json.dumps(value)}" for key, value in lattice.items()),
                "[hamiltonian]",
                *[f'spin = {self.spin}\nunits = "spin"'] * (self.spin > 0.5),
                "terms = [",
                *(
                    f'{{op = "{op}", sites = {list(at)}, weight = {w!r}}},'
                    for op, at, w in self.terms
                ),
                "]\n",
            ]
        )

    def matrix(self) -> scipy.sparse.csr_array:
        levels, sites = round(2 * self.spin + 1), self.lattice.sites
        states = np.arange(levels**sites)
        digits = np.array(np.unravel_index(states, (levels,) * sites), np.int8)
        # A term moves each state's number by a few fixed amounts, so H is a sum of diagonals.
        bands: dict[int, np.ndarray] = {}
        for letters, places, weight in self.terms:
            factors: dict[int, np.ndarray] = {}
            for letter, site in zip(letters, places, strict=True):
                factors[site] = factors.get(site, np.eye(levels)) @ _matrix(levels, letter)
            steps = (np.unique(np.subtract(*np.nonzero(m))) for m in factors.values())
            for chosen in itertools.product(*steps):
                values, shift = complex(weight), 0
                for (site, m), step in zip(factors.items(), chosen, strict=True):
                    column = [
                        m[k + step, k] if 0 <= k + step < levels else 0 for k in range(levels)
                    ]
                    values = values * np.array(column)[digits[site]]
                    shift += step * levels ** (sites - 1 - site)
                bands[shift] = bands.get(shift, 0) + values
        shape, data = (len(states),) * 2, np.array(list(bands.values()))
        data = data if data.imag.any() else data.real
        return scipy.sparse.dia_array((data, [-shift for shift in bands]), shape).tocsr()

    def ground_energy(self) -> float:
        return self.ground_state()[0]

    def ground_state(self) -> tuple[float, np.ndarray]:
        matrix = self.matrix() / self.off_diagonal
        # ARPACK's tolerance is relative to the eigenvalue, which this puts below -1.
        origin = matrix.diagonal().real.min() + 1
        matrix -= origin * scipy.sparse.eye_array(matrix.shape[0])
        diagonal, rng = matrix.diagonal().real, np.random.default_rng(0)
        if diagonal.max() < 30:
            start = rng.normal(size=len(diagonal))
            values, vectors = scipy.sparse.linalg.eigsh(
                matrix, 1, which="SA", v0=start, tol=1e-7, ncv=40
            )
        else:  # Lanczos would take minutes to get past so large a diagonal
            inverse = scipy.sparse.diags_array(1 / (diagonal + 1.2))
            start = inverse @ rng.normal(size=(len(diagonal), 3))
            options = {"M": inverse, "largest": False, "tol": 1e-6, "maxiter": 2000}
            values, vectors = scipy.sparse.linalg.lobpcg(matrix, start, **options)
        return float((values.min() + origin) * self.off_diagonal), vectors[:, values.argmin()]
