"""The exact ground state of a small system."""

from typing import Any

import jax
import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from vmcshard.errors import InputError
from vmcshard.operators.algebra import Operator
from vmcshard.operators.space import Space
from vmcshard.operators.tables import Tables

MOST_STATES = 2**22
MOST_ELEMENTS = 3 * 10**8
_BATCH = 2**13


def keys(levels: np.ndarray, count: int) -> np.ndarray:
    """Values that sort as the configurations do: integers if these suffice, else bytes."""
    if count ** levels.shape[1] < 2**62:
        return np.einsum("ni,i", levels, count ** np.arange(levels.shape[1])[::-1])
    return np.ascontiguousarray(levels + 1, np.int8).view(f"S{levels.shape[1]}").ravel()


def sparse_matrix(operator: Operator, space: Space) -> scipy.sparse.csr_array:
    """The operator within the space, read from its term tables."""
    tables, states = Tables.of(operator, space), space.all_levels()
    known, connect = keys(states, space.local_size), jax.jit(Tables.connect)
    blocks = []
    for start in range(0, len(states), _BATCH):
        batch = states[start : start + _BATCH]
        padded = np.resize(batch, (min(_BATCH, len(states)), space.sites))  # one compilation
        diagonal, connections = jax.device_get(connect(tables, padded))
        own = np.arange(len(batch))
        entries = [(diagonal[own], own, start + own)]
        for bucket, elements, _ in connections:
            rows, changes = np.nonzero(elements[own])
            moved = batch[rows]
            moved[np.arange(len(rows))[:, None], bucket.sites[changes]] += bucket.shifts[changes]
            columns = np.searchsorted(known, keys(moved % space.local_size, space.local_size))
            entries.append((elements[rows, changes], rows, columns))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        index = rows.astype(np.int32), columns.astype(np.int32)
        blocks.append(scipy.sparse.csr_array((values, index), (len(batch), len(states))))
    return scipy.sparse.vstack(blocks, format="csr")


def ground_state(
    hamiltonian: Operator, space: Space, tolerance: float = 1e-12
) -> tuple[float, np.ndarray]:
    """The lowest energy, and its amplitudes in the order of `all_levels`."""
    require_small(hamiltonian, space)
    matrix = sparse_matrix(hamiltonian, space)
    if not any(hamiltonian.by_change):
        diagonal = matrix.diagonal().real
        return float(diagonal.min()), 1.0 * (np.arange(len(diagonal)) == diagonal.argmin())
    return lowest(matrix, abs(hamiltonian.constant) + hamiltonian.scale, tolerance)


def require_small(hamiltonian: Operator, space: Space, symmetries: int = 1) -> None:
    states = space.dimension
    if (
        states > MOST_STATES
        or states * max(len(hamiltonian.by_change), space.sites, symmetries) > MOST_ELEMENTS
    ):
        raise InputError(
            f"{space.sites} sites with {states:.3g} states are too many for exact diagonalisation, "
            f"which takes up to {MOST_STATES:,} states and {MOST_ELEMENTS:,} matrix elements. "
            "Use a smaller lattice, or fix total_sz."
        )


def lowest(matrix: Any, shift: float, tolerance: float = 1e-12) -> tuple[float, np.ndarray]:
    """The lowest eigenpair. Lanczos needs that eigenvalue less `shift` to be far from zero."""
    if matrix.shape[0] <= 512:
        values, vectors = np.linalg.eigh(matrix @ np.eye(matrix.shape[0]))
        return float(values[0]), vectors[:, 0]
    shifted = scipy.sparse.linalg.LinearOperator(
        matrix.shape, lambda v: matrix @ v - shift * v, dtype=matrix.dtype
    )
    start = np.random.default_rng(0).normal(size=matrix.shape[0])
    values, vectors = scipy.sparse.linalg.eigsh(shifted, 1, which="SA", v0=start, tol=tolerance)
    return float(values[0].real + shift), vectors[:, 0]
