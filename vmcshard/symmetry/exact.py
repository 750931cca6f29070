"""The exact lowest state within a symmetry sector, and orthogonal to other states."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse.linalg

from vmcshard.errors import InputError
from vmcshard.operators import exact
from vmcshard.operators.algebra import Operator
from vmcshard.operators.space import Space
from vmcshard.symmetry import elements

Sector = tuple[np.ndarray, np.ndarray, str]
"""A sector as its group elements, the characters of an irreducible representation, and a name."""


def _projection(space: Space, sector: Sector) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function that projects a vector of all amplitudes onto the sector.

    Raise an `InputError` if the sector holds no state.
    """
    (group, characters, name), states = sector, space.all_levels()
    known = exact.keys(states, space.local_size)
    moved = (exact.keys(elements.act(g, states, space.local_size), space.local_size) for g in group)
    images = [np.searchsorted(known, keys).astype(np.int32) for keys in moved]

    def summed(vector: np.ndarray) -> np.ndarray:
        return np.asarray(sum(c * vector[i] for c, i in zip(characters, images, strict=True)))

    part = summed(np.random.default_rng(0).normal(size=len(states)))
    if np.linalg.norm(part) < 1e-8:
        raise InputError(f"No state has {name}. Choose another sector.")
    scale = np.linalg.norm(summed(part)) / np.linalg.norm(part)
    return lambda vector: summed(vector) / scale


def lowest_state(
    hamiltonian: Operator,
    space: Space,
    sector: Sector | None = None,
    lower: Sequence[np.ndarray] = (),
    tolerance: float = 1e-10,
) -> tuple[float, np.ndarray]:
    """Return the energy and amplitudes of the lowest state in `sector` orthogonal to `lower`.

    The amplitudes, and those of the `lower` states, are in the order of `all_levels`. The `lower`
    states are kept out by a penalty, so the result is exactly orthogonal only to eigenstates.
    """
    if sector is None and not lower:
        return exact.ground_state(hamiltonian, space, tolerance)
    exact.require_small(hamiltonian, space, len(sector[0]) if sector else 1)
    project = _projection(space, sector) if sector else np.asarray
    avoided = list(map(project, lower))
    matrix, origin, unit = exact.normalised(hamiltonian, space)
    # States outside the sector get the energy `top`, which lies above every state inside it.
    top, diagonal = 1 + abs(matrix).sum(axis=1).max(), matrix.diagonal().real

    def apply(vector: np.ndarray) -> np.ndarray:
        vector = vector.ravel()
        inside = project(vector)
        penalty = sum(2 * top * np.vdot(other, vector) * other for other in avoided)
        return matrix @ inside + top * (vector - inside) + penalty

    within = scipy.sparse.linalg.LinearOperator(matrix.shape, apply, dtype=complex)
    energy, vector = exact.lowest(within, diagonal, tolerance)
    return origin + unit * energy, vector
