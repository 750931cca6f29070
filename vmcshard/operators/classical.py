"""The classical order of a Hamiltonian: the angles of spins in the xy plane that cost least.

A product of such spins has the phase exp(i Σ angle_i level_i). Given to a model, it leaves the
model only the quantum fluctuations to learn, as Marshall's rule does for the Néel order.
"""

import fractions
import math
from collections.abc import Iterator
from dataclasses import dataclass

import netket as nk
import numpy as np
import scipy.optimize
import scipy.sparse

from vmcshard.config.types import Graph
from vmcshard.geometry.distances import axes_of
from vmcshard.operators.algebra import Operator, basis_matrix

_STARTS = 6
# An open direction allows any wave number. This many are tried, and the angles then relax from the
# best one.
_OPEN_MESH = 12
_MOST_SPIRALS = 64


@dataclass(frozen=True)
class Order:
    """A classical order of spins in the xy plane."""

    angles: np.ndarray
    """The angle of each spin, from 0 to 2π. The first site has the angle 0."""
    name: str
    """A description for the user, with the wave vector and the angles that occur."""

    @property
    def is_collinear(self) -> bool:
        return bool((np.abs(np.sin(self.angles)) < 1e-4).all())


def couplings(operator: Operator, sites: int) -> scipy.sparse.coo_array:
    """Return the matrix T of the classical energy Σ T_ij exp(i angle_i − i angle_j).

    Only the operator's terms on two sites contribute.
    """
    size = operator.local_size
    along_x = np.sqrt([math.comb(size - 1, level) / 2 ** (size - 1) for level in range(size)])
    matrices = (np.outer(along_x, along_x) * basis_matrix(size, code) for code in range(size**2))
    up, down = np.array([(matrix.trace(1), matrix.trace(-1)) for matrix in matrices]).T
    entries = [
        (i, j, weight * up[a] * down[b])
        for string, weight in operator.terms.items()
        if len(string) == 2
        for (i, a), (j, b) in (string, string[::-1])
    ]
    rows, columns, values = zip((0, 0, 0j), *entries, strict=True)
    matrix = scipy.sparse.coo_array((values, (rows, columns)), (sites, sites))
    matrix.sum_duplicates()
    return matrix


def _energy(angles: np.ndarray, matrix: scipy.sparse.sparray) -> tuple[float, np.ndarray]:
    """Return the classical energy of the angles and its gradient, for the couplings `matrix`."""
    each = np.exp(1j * angles) * (matrix @ np.exp(-1j * angles))
    return each.real.sum(), -2 * each.imag


def _relaxed(starts: np.ndarray, matrix: scipy.sparse.sparray) -> tuple[float, np.ndarray]:
    """Minimise the energy from each start, and return the lowest energy with its angles.

    The first of equal minima is taken, and all spins are turned so that the first has the angle 0.
    """
    options = {"method": "L-BFGS-B", "jac": True, "options": {"ftol": 0, "gtol": 1e-9}}
    found = (scipy.optimize.minimize(_energy, start, (matrix,), **options) for start in starts)
    best = min(found, key=lambda minimum: round(minimum.fun, 7))
    return best.fun, best.x - best.x[0]


def _spirals(matrix: scipy.sparse.coo_array, graph: nk.graph.Lattice) -> Iterator[tuple]:
    """Yield promising spirals, which are orders that turn by a fixed angle from cell to cell.

    Each is a tuple of the number of unit cells in its magnetic cell, k·a/π for each lattice vector
    a, and the angle of every site.
    """
    places, kinds = graph.basis_coords[:, :-1], graph.basis_coords[:, -1]
    mesh, basis = np.where(graph.pbc, graph.extent, _OPEN_MESH), kinds.max() + 1
    by_offset = np.zeros((basis, basis, *mesh), complex)
    offsets = (places[matrix.row] - places[matrix.col]) % mesh
    np.add.at(by_offset, (kinds[matrix.row], kinds[matrix.col], *offsets.T), matrix.data)
    blocks = np.fft.ifftn(by_offset, axes=range(2, by_offset.ndim), norm="forward")
    blocks = np.moveaxis(blocks.reshape(basis, basis, -1), -1, 0)
    waves = np.indices(tuple(mesh)).reshape(len(mesh), -1).T
    cells = np.lcm.reduce(mesh // np.gcd(waves, mesh), axis=1)
    # Luttinger and Tisza's bound tells which wave vectors are worth a look.
    bounds = np.round(np.linalg.eigvalsh(blocks)[:, 0], 7)
    starts = np.random.default_rng(0).uniform(0, 2 * np.pi, (_STARTS, basis))
    for index in np.lexsort((cells, bounds))[:_MOST_SPIRALS]:
        within = _relaxed(starts, scipy.sparse.coo_array(blocks[index]))[1]
        along = axes_of(graph) @ (waves[index] * (mesh.prod() // mesh))
        turns = [fractions.Fraction(2 * int(k), int(mesh.prod())) % 2 for k in along]
        yield cells[index], turns, within[kinds] + 2 * np.pi * places @ (waves[index] / mesh)


def _degrees(angles: np.ndarray) -> str:
    distinct = np.unique(np.round(np.degrees(angles)) % 360)
    return ", ".join(f"{a:g}°" for a in distinct) if len(distinct) <= 6 else "many angles"


def lowest(operator: Operator, sites: int, graph: Graph) -> Order:
    """Return the classical order of lowest energy, among spirals and freely relaxed angles.

    Of spirals with equal energy, the one with the smallest magnetic cell is taken, and then the one
    with the lowest energy on the strongest bonds.
    """
    matrix = couplings(operator, sites)
    matrix /= np.abs(matrix.data).max() or 1
    strong, rng = matrix.multiply(abs(matrix) > 0.999), np.random.default_rng(0)
    starts, bound, name = rng.uniform(0, 2 * np.pi, (_STARTS, sites)), np.inf, ""
    if isinstance(graph, nk.graph.Lattice):

        def rank(spiral: tuple) -> tuple:
            total, of_strong = (round(_energy(spiral[2], m)[0], 6) for m in (matrix, strong))
            return total, spiral[0], of_strong

        _, turns, angles = min(_spirals(matrix, graph), key=rank)
        bound, name = _energy(angles, matrix)[0], f"wave vector ({', '.join(map(str, turns))})π"
        starts[0] = angles + 0.01 * starts[0]
    energy, relaxed = _relaxed(starts[: _STARTS if sites < 1000 else 1], matrix)
    if energy < bound - 1e-5:
        angles, name = relaxed, "no wave vector"
    # Angles very near a whole degree are rounded to it, to keep the order's symmetries exact.
    whole = np.radians(np.round(np.degrees(angles)))
    angles = np.where(np.abs(angles - whole) < 1e-4, whole, angles) % (2 * np.pi)
    return Order(angles, f"{name}, with spins at {_degrees(angles)}")
