"""Changes of the parameters' coordinates, θ = W u, in which a step's length is measured."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import ParameterVector
from vmcshard.batching import ceil_div

_MOST_SIDE = 640
# Of all blocks together, which every checkpoint holds.
_MOST_ENTRIES = 3 * 2**20
# Of a diagonal entry, in units of the last digit. It keeps a rounded block positive.
_RIDGE = 256


class Scaling(Protocol):
    def of_vector(self, vector: ParameterVector) -> ParameterVector:
        """W u."""

    def of_rows(self, rows: jax.Array) -> jax.Array:
        """A W, for A of shape (n, parameters)."""


class Diagonal(NamedTuple):
    entries: ParameterVector

    def of_vector(self, vector: ParameterVector) -> ParameterVector:
        return vector * self.entries

    def of_rows(self, rows: jax.Array) -> jax.Array:
        return rows * self.entries.astype(rows.dtype)


def block_shape(size: int) -> tuple[int, int, int]:
    """Of equal blocks along the diagonal of a matrix with that side."""
    count = ceil_div(size, int(np.clip(_MOST_ENTRIES // size, 1, _MOST_SIDE)))
    return count, ceil_div(size, count), ceil_div(size, count)


def _in_blocks(rows: jax.Array) -> jax.Array:
    """(n, parameters) → (blocks, n, side)."""
    count, side, _ = block_shape(rows.shape[1])
    padded = jnp.pad(rows, ((0, 0), (0, count * side - rows.shape[1])))
    return padded.reshape(len(rows), count, side).swapaxes(0, 1)


def metric_blocks(rows: jax.Array) -> jax.Array:
    """The blocks on the diagonal of A†A."""
    blocks = _in_blocks(rows)
    return jnp.einsum("bni,bnj->bij", blocks.conj(), blocks)


def _by_block(function: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """On a CPU, LAPACK waits for a batch in XLA's threads, and two devices can block them all."""
    return jax.lax.platform_dependent(
        *arrays, cpu=lambda *a: jax.lax.map(lambda one: function(*one), a), default=function
    )


class Whitening(NamedTuple):
    """W W† is the inverse of a block-diagonal metric."""

    factors: jax.Array
    """Cholesky's L of each block, so that W = L⁻†."""

    @classmethod
    def of(cls, blocks: jax.Array, shift: jax.Array) -> "Whitening":
        ridge = shift.astype(blocks.dtype) + _RIDGE * jnp.finfo(blocks.dtype).eps * blocks
        shifted = blocks + jnp.where(jnp.eye(blocks.shape[1], dtype=bool), ridge, 0)
        return cls(_by_block(partial(jax.lax.linalg.cholesky, symmetrize_input=False), shifted))

    def _solve(self, rows: jax.Array, adjoint: bool) -> jax.Array:
        """A L⁻¹, or A L⁻†."""
        options = {"lower": True, "transpose_a": adjoint, "conjugate_a": adjoint}
        solve = partial(jax.lax.linalg.triangular_solve, **options)
        solved = _by_block(solve, self.factors, _in_blocks(rows).astype(self.factors.dtype))
        return solved.swapaxes(0, 1).reshape(len(rows), -1)[:, : rows.shape[1]].astype(rows.dtype)

    def of_vector(self, vector: ParameterVector) -> ParameterVector:
        return self._solve(vector.conj()[None], adjoint=False)[0].conj()

    def of_rows(self, rows: jax.Array) -> jax.Array:
        return self._solve(rows, adjoint=True)
