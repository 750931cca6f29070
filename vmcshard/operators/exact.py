"""The exact ground state of a small system."""

import warnings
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
# A diagonal this many times larger than the rest of the matrix slows Lanczos. LOBPCG is then used
# instead, with the diagonal as its preconditioner.
_STIFF = 30
ROUGH = 1e-7
"""A loose tolerance, which suffices to tell the sector and to judge a run's energy."""


def keys(levels: np.ndarray, count: int) -> np.ndarray:
    """Return a key for each configuration (n, sites), which sorts in the order of `all_levels`.

    `count` is the number of levels. The keys are integers if 64 bits suffice, and else byte
    strings.
    """
    if count ** levels.shape[1] < 2**62:
        return np.einsum("ni,i", levels, count ** np.arange(levels.shape[1])[::-1])
    return np.ascontiguousarray(levels + 1, np.int8).view(f"S{levels.shape[1]}").ravel()


def sparse_matrix(operator: Operator, space: Space) -> scipy.sparse.csr_array:
    """Return the operator's matrix within the space, in the order of `all_levels`."""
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
    hamiltonian: Operator, space: Space, tolerance: float = 1e-10
) -> tuple[float, np.ndarray]:
    """Return the lowest energy, and its state's amplitudes in the order of `all_levels`."""
    require_small(hamiltonian, space)
    matrix, origin, unit = normalised(hamiltonian, space)
    if not any(hamiltonian.by_change):
        return origin - unit, 1.0 * (np.arange(matrix.shape[0]) == matrix.diagonal().argmin())
    energy, vector = lowest(matrix, matrix.diagonal().real, tolerance)
    return origin + unit * energy, vector


def normalised(hamiltonian: Operator, space: Space) -> tuple[scipy.sparse.csr_array, float, float]:
    """Return the matrix (H − origin)/unit, with that origin and unit.

    Lanczos stops at an error relative to the eigenvalue, or to 10⁻¹¹ if that is smaller. So the
    lowest eigenvalue is put at −1 or a little below, whatever the user's units and constant.
    """
    matrix, unit = sparse_matrix(hamiltonian, space), hamiltonian.off_diagonal or hamiltonian.scale
    origin = float(matrix.diagonal().real.min()) + (unit := unit or 1.0)
    matrix = matrix - origin * scipy.sparse.eye_array(matrix.shape[0])
    return (matrix / unit).tocsr(), origin, unit


def require_small(hamiltonian: Operator, space: Space, symmetries: int = 1) -> None:
    """Raise an `InputError` if the system is too large for exact diagonalisation.

    `symmetries` is the number of group elements for which a permutation of the states is stored.
    """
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


def lowest(matrix: Any, diagonal: np.ndarray, tolerance: float) -> tuple[float, np.ndarray]:
    """Return the lowest eigenvalue and eigenvector of a sparse matrix or a linear operator.

    `diagonal` is that of the `normalised` Hamiltonian. It selects the method, and preconditions a
    stiff problem. `tolerance` is that of the residual. The eigenvalue's error goes as its square.
    """
    start = np.random.default_rng(0).normal(size=len(diagonal))
    if len(diagonal) <= 512:
        values, vectors = np.linalg.eigh(matrix @ np.eye(len(diagonal)))
    elif diagonal.max() < _STIFF:
        options = {"which": "SA", "v0": start, "tol": tolerance, "ncv": 30}
        values, vectors = scipy.sparse.linalg.eigsh(matrix, 1, **options)
    else:
        inverse = scipy.sparse.diags_array(1 / (diagonal - diagonal.min() + 0.2))
        reachable = max(tolerance, 1e-13 * diagonal.max())
        options = {"M": inverse, "largest": False, "tol": reachable, "maxiter": 5000}
        with warnings.catch_warnings(action="ignore"):  # it warns if rounding stalls the residual
            values, vectors = scipy.sparse.linalg.lobpcg(
                matrix, inverse @ start[:, None], **options
            )
    return float(values[0].real), vectors[:, 0]
