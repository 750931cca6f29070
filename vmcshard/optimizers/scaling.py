"""Changes of the parameters' coordinates, θ = W u, in which a step's length is measured."""

from functools import partial
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import ParameterVector
from vmcshard.batching import ceil_div
from vmcshard.kernels.hermitian import in_bands
from vmcshard.kernels.library import Kernels

_MOST_SIDE = 640
# The most entries of all blocks together. Every checkpoint holds them.
_MOST_ENTRIES = 3 * 2**20
# Each diagonal entry is raised by this many units of its last digit, which keeps a rounded block
# positive definite.
_RIDGE = 256


class Scaling(Protocol):
    """A linear change of coordinates θ = W u, given by its products."""

    def of_vector(self, vector: ParameterVector) -> ParameterVector:
        """Return W u for the vector u."""

    def of_rows(self, rows: jax.Array) -> jax.Array:
        """Return A W for a matrix A of shape (n, parameters)."""

    def of_gradient(self, vector: ParameterVector) -> ParameterVector:
        """Return W† g for the vector g."""


class Diagonal(NamedTuple):
    """A scaling whose W is diagonal."""

    entries: ParameterVector

    def of_vector(self, vector: ParameterVector) -> ParameterVector:
        return vector * self.entries

    def of_rows(self, rows: jax.Array) -> jax.Array:
        return rows * self.entries.astype(rows.dtype)

    def of_gradient(self, vector: ParameterVector) -> ParameterVector:
        return self.of_vector(vector)


def block_shape(size: int) -> tuple[int, int, int]:
    """Return (blocks, side, side) for equal blocks on the diagonal of a matrix of side `size`."""
    count = ceil_div(size, int(np.clip(_MOST_ENTRIES // size, 1, _MOST_SIDE)))
    return count, ceil_div(size, count), ceil_div(size, count)


def _in_blocks(rows: jax.Array) -> jax.Array:
    """Split the columns of (n, parameters) into blocks (blocks, n, side), padded with zeros."""
    count, side, _ = block_shape(rows.shape[1])
    padded = jnp.pad(rows, ((0, 0), (0, count * side - rows.shape[1])))
    return padded.reshape(len(rows), count, side).swapaxes(0, 1)


def metric_blocks(rows: jax.Array, kernels: Kernels | None) -> jax.Array:
    """Return the blocks on the diagonal of A†A, for the matrix A of `rows`."""
    if kernels:
        result = jax.ShapeDtypeStruct(block_shape(rows.shape[1]), rows.dtype)
        return kernels.call("metric_blocks", result, rows)
    blocks = _in_blocks(rows)
    return jnp.einsum("bni,bnj->bij", blocks.conj(), blocks)


def _ridge(entries: jax.Array, shift: jax.Array) -> jax.Array:
    """Return what is added to these entries if they lie on the diagonal."""
    return shift.astype(entries.dtype) + _RIDGE * jnp.finfo(entries.dtype).eps * entries


def _cholesky(blocks: jax.Array) -> jax.Array:
    return jax.lax.linalg.cholesky(blocks, symmetrize_input=False)


def _inverse_factors(blocks: jax.Array) -> jax.Array:
    identity = jnp.broadcast_to(jnp.eye(blocks.shape[1], dtype=blocks.dtype), blocks.shape)
    return jax.lax.linalg.triangular_solve(_cholesky(blocks), identity, lower=True)


class Whitening(NamedTuple):
    """A scaling for which W W† is the inverse of a block-diagonal metric L L†, so that W = L⁻†.

    A CPU solves with L, for one block at a time: a batched LAPACK call waits for work in XLA's
    threads, and two devices can block all of them. A GPU multiplies by L⁻¹, since each of its
    solves is a long series of launches.
    """

    factors: jax.Array
    """The Cholesky factor L of each block on a CPU, and its inverse elsewhere."""

    @classmethod
    def of(cls, blocks: jax.Array, shift: jax.Array) -> "Whitening":
        """Return the whitening for the metric with these blocks, plus `shift` on its diagonal."""
        ridge = _ridge(blocks, shift)
        shifted = blocks + jnp.where(jnp.eye(blocks.shape[1], dtype=bool), ridge, 0)
        in_turn = partial(jax.lax.map, _cholesky)
        return cls(jax.lax.platform_dependent(shifted, cpu=in_turn, default=_inverse_factors))

    def _solve(self, rows: jax.Array, adjoint: bool) -> jax.Array:
        """Return A L⁻¹ for the matrix A of `rows`, or A L⁻† with `adjoint`."""
        options = {"lower": True, "transpose_a": adjoint, "conjugate_a": adjoint}
        solve = partial(jax.lax.linalg.triangular_solve, **options)
        solved = jax.lax.platform_dependent(
            self.factors,
            _in_blocks(rows).astype(self.factors.dtype),
            cpu=lambda *both: jax.lax.map(lambda one: solve(*one), both),
            default=lambda inverse, a: a @ (inverse.conj().mT if adjoint else inverse),
        )
        return solved.swapaxes(0, 1).reshape(len(rows), -1)[:, : rows.shape[1]].astype(rows.dtype)

    def of_vector(self, vector: ParameterVector) -> ParameterVector:
        return self._solve(vector.conj()[None], adjoint=False)[0].conj()

    def of_rows(self, rows: jax.Array) -> jax.Array:
        return self._solve(rows, adjoint=True)

    def of_gradient(self, vector: ParameterVector) -> ParameterVector:
        return self.of_rows(vector.conj()[None])[0].conj()


class CompiledWhitening(NamedTuple):
    """The scaling of `Whitening`, with its factors in the layout of the compiled kernels."""

    kernels: Kernels
    factors: jax.Array
    dtype: np.dtype

    @classmethod
    def of(cls, blocks: jax.Array, shift: jax.Array, kernels: Kernels) -> "CompiledWhitening":
        ridge = _ridge(jnp.diagonal(blocks, axis1=1, axis2=2).real, shift)
        factors = in_bands(blocks.shape[1], blocks.dtype, len(blocks))
        return cls(kernels, kernels.call("factorise_blocks", factors, blocks, ridge), blocks.dtype)

    def _call(self, kernel: str, array: jax.Array, **integers: int) -> jax.Array:
        result = jax.ShapeDtypeStruct(array.shape, self.dtype)
        found = self.kernels.call(
            kernel, result, array.astype(self.dtype), self.factors, **integers
        )
        return found.astype(array.dtype)

    def _solve(self, vector: ParameterVector, adjoint: bool) -> ParameterVector:
        found = self._call("whiten_vector", _in_blocks(vector[None])[:, 0], adjoint=adjoint)
        return found.ravel()[: len(vector)]

    def of_vector(self, vector: ParameterVector) -> ParameterVector:
        return self._solve(vector, adjoint=True)

    def of_rows(self, rows: jax.Array) -> jax.Array:
        return self._call("whiten_rows", rows, side=block_shape(rows.shape[1])[1])

    def of_gradient(self, vector: ParameterVector) -> ParameterVector:
        return self._solve(vector, adjoint=False)


def whitening(blocks: jax.Array, shift: jax.Array, kernels: Kernels | None) -> Scaling:
    """Return the whitening for the metric with these blocks, plus `shift` on its diagonal."""
    return CompiledWhitening.of(blocks, shift, kernels) if kernels else Whitening.of(blocks, shift)
