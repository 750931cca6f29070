"""The Hermitian matrices of the direct solvers. Only their lower half is ever computed."""

from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp
from flax import struct

from vmcshard.batching import ceil_div
from vmcshard.kernels.hermitian import TiledHermitian
from vmcshard.optimizers.jacobian import Jacobian
from vmcshard.optimizers.krylov import Linear

# The least width of a panel. On a GPU, narrower ones would cost more in launches than they save.
_CPU_BLOCK, _GPU_BLOCK = 256, 2048
_MOST_BLOCKS = 8


class Hermitian(Protocol):
    """A Hermitian matrix held as a tree of arrays. Adding two trees adds the matrices."""

    def trace(self) -> jax.Array:
        """Return the trace, in the type of the entries."""

    def inverse(self, shift: jax.Array) -> Linear:
        """Return the function v → (A + shift)⁻¹ v, by Cholesky. It gives NaN if that fails."""


@struct.dataclass
class Panels:
    """The lower half of a Hermitian matrix in plain JAX arrays, as a few block columns."""

    columns: list[jax.Array]
    """The block columns, each from the diagonal down."""

    @classmethod
    def of(cls, block: Callable[[slice, slice], jax.Array], size: int, on_cpu: bool) -> "Panels":
        """Build a matrix of side `size` from ``block(rows, columns)``, which gives any part."""
        count = size // (_CPU_BLOCK if on_cpu else _GPU_BLOCK)
        width = ceil_div(size, max(min(count, _MOST_BLOCKS), 1))
        return cls([block(slice(k, size), slice(k, k + width)) for k in range(0, size, width)])

    def trace(self) -> jax.Array:
        return jnp.concatenate([jnp.diagonal(panel) for panel in self.columns]).sum()

    def inverse(self, shift: jax.Array) -> Linear:
        size = len(self.columns[0])
        lower = jnp.hstack([jnp.pad(a, ((size - len(a), 0), (0, 0))) for a in self.columns])
        ridge = shift.astype(lower.dtype) * jnp.eye(size, dtype=lower.dtype)
        factor = jax.lax.linalg.cholesky(lower + ridge, symmetrize_input=False)
        return lambda v: jax.scipy.linalg.cho_solve((factor, True), v)


def gram(matrix: jax.Array, x: Jacobian, of_columns: bool = False) -> Hermitian:
    """Return A A† for the matrix A, or A† A with `of_columns`, as suits the device that has `x`."""
    if x.kernels:
        side = matrix.shape[of_columns]
        return TiledHermitian.by(x.kernels, "gram", side, matrix, of_columns=of_columns)
    rows = matrix.conj().T if of_columns else matrix
    return Panels.of(lambda a, b: rows[a] @ rows[b].conj().T, len(rows), x.on_cpu)
