"""The exact ground-state energy within a symmetry sector."""

from typing import Any

import numpy as np
import scipy.sparse.linalg

from vmcshard.errors import InputError
from vmcshard.operators import exact
from vmcshard.operators.algebra import Operator
from vmcshard.operators.space import Space
from vmcshard.symmetry import elements


def sector_energy(
    hamiltonian: Operator, space: Space, group: np.ndarray, characters: np.ndarray, name: str
) -> float:
    """The characters are those of an irreducible representation, so their sum is a projector."""
    exact.require_small(hamiltonian, space, len(group))
    states = space.all_levels()
    known = exact.keys(states, space.local_size)
    moved = (exact.keys(elements.act(g, states, space.local_size), space.local_size) for g in group)
    images = [np.searchsorted(known, keys).astype(np.int32) for keys in moved]

    def project(vector: np.ndarray) -> Any:
        return sum(c * vector[image] for c, image in zip(characters, images, strict=True))

    part = project(np.random.default_rng(0).normal(size=len(states)))
    if np.linalg.norm(part) < 1e-8:
        raise InputError(f"No state has {name}. Choose another sector.")
    scale = np.linalg.norm(project(part)) / np.linalg.norm(part)
    matrix = exact.sparse_matrix(hamiltonian, space)
    # Below this shift every state of the sector lies under the zeros of all the others.
    shift = 1 + abs(matrix).sum(axis=1).max()
    within = scipy.sparse.linalg.LinearOperator(
        matrix.shape, lambda v: project(matrix @ v - shift * v) / scale, dtype=complex
    )
    return exact.lowest(within, 0)[0] + shift
