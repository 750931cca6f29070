"""Hermitian matrices in the layout of `cpp/hermitian.h`, for the compiled kernels."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import ShapeDtypeStruct

from vmcshard.batching import ceil_div
from vmcshard.kernels.library import Kernels

_BAND = 48


def in_bands(size: int, dtype: np.dtype, *leading: int) -> ShapeDtypeStruct:
    """Return the shape and type of the `tiles` of matrices with so many rows of that dtype."""
    bands = ceil_div(size, _BAND)
    shape = (*leading, bands * (bands + 1) // 2, _BAND, 1 + (dtype.kind == "c"), _BAND)
    return ShapeDtypeStruct(shape, jnp.finfo(dtype).dtype)


@struct.dataclass
class TiledHermitian:
    """A Hermitian matrix, stored in bands of 48 rows that each reach up to the diagonal.

    The matrix is dense. Two of them are added by adding their `tiles`.
    """

    tiles: jax.Array
    """The square blocks of the bands, shape (tiles, columns, real and imaginary part, rows)."""
    size: int = struct.field(pytree_node=False)
    """The number of rows of the matrix."""
    kernels: Kernels = struct.field(pytree_node=False)

    @classmethod
    def by(
        cls, kernels: Kernels, kernel: str, size: int, *arrays: Any, **integers: int
    ) -> "TiledHermitian":
        """Return the matrix that the named kernel computes from the arrays.

        It has `size` rows, and the dtype of the first array.
        """
        result = in_bands(size, arrays[0].dtype)
        return cls(kernels.call(kernel, result, *arrays, size=size, **integers), size, kernels)

    def trace(self) -> jax.Array:
        last = np.cumsum(np.arange(1, ceil_div(self.size, _BAND) + 1)) - 1
        total = jnp.trace(self.tiles[last, :, 0], axis1=1, axis2=2).sum()
        return total + 0j if self.tiles.shape[2] == 2 else total

    def inverse(self, shift: jax.Array) -> Callable[[jax.Array], jax.Array]:
        """Factorise this matrix A plus `shift` by Cholesky, and return v ↦ (A + shift)⁻¹ v.

        The solutions are NaN if the shifted matrix is not positive definite.
        """
        shift = shift.astype(jax.eval_shape(self.trace).dtype)
        factor = self.by(self.kernels, "factorise", self.size, shift, self.tiles).tiles
        return lambda v: self.kernels.call(
            "substitute", ShapeDtypeStruct(v.shape, v.dtype), v, factor
        )
