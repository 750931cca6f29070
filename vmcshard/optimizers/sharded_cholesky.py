"""A Cholesky factorisation in which each device holds only its own rows, start to end.

With D devices and m rows each, a device's rows are D square blocks, shape (D, m, m).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from vmcshard.optimizers.krylov import Linear
from vmcshard.parallel.collectives import (
    all_gather,
    all_sum,
    device_index,
    from_device,
    own_rows,
    repeat,
)


def _factorise(blocks: jax.Array, shift: jax.Array) -> jax.Array:
    """Return this device's blocks of the Cholesky factor L of A + shift.

    The algorithm is left-looking, and makes one block column at a time:

        L_ik = (A_ik − Σ_{j<k} L_ij L_kj†) L_kk^−†
    """
    me = device_index()
    ridge = shift.astype(blocks.dtype) * jnp.eye(blocks.shape[1], dtype=blocks.dtype)

    def column(k: jax.Array, blocks: jax.Array) -> jax.Array:
        pivot_row = from_device(k, blocks)
        rest = jax.lax.fori_loop(
            0, k, lambda j, rest: rest - blocks[j] @ pivot_row[j].conj().T, blocks[k]
        )
        pivot = jax.lax.linalg.cholesky(from_device(k, rest) + ridge, symmetrize_input=False)
        below = jax.lax.linalg.triangular_solve(
            pivot, rest, lower=True, transpose_a=True, conjugate_a=True
        )
        return blocks.at[k].set(jnp.where(me > k, below, jnp.where(me == k, pivot, 0)))

    return repeat(len(blocks), column, blocks)


class Sharded(NamedTuple):
    """A `Hermitian` matrix of which this device holds only its own rows, as `blocks`.

    All devices must call its methods together, and the vectors that it solves for are replicated.
    """

    blocks: jax.Array

    def trace(self) -> jax.Array:
        return all_sum(jnp.diagonal(self.blocks[device_index()]).sum())

    def inverse(self, shift: jax.Array) -> Linear:
        factor, me = _factorise(self.blocks, shift), device_index()
        pivot = factor[me]

        def forward(k: jax.Array, vector: jax.Array) -> jax.Array:
            own = solve_triangular(pivot, vector, lower=True)
            return jnp.where(me == k, own, vector - factor[k] @ from_device(k, own))

        def solve(vector: jax.Array) -> jax.Array:
            halfway = repeat(len(factor), forward, own_rows(vector))

            def backward(count: jax.Array, solved: jax.Array) -> jax.Array:
                k = len(factor) - 1 - count
                known = all_sum(solved.conj() @ factor[k]).conj()
                own = solve_triangular(pivot, halfway - known, lower=True, trans="C")
                return jnp.where(me == k, own, solved)

            return all_gather(repeat(len(factor), backward, jnp.zeros_like(halfway)))

        return solve
