"""Direct solves: a Cholesky factor, possibly in single precision, refined to the exact answer."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from vmcshard.batching import ceil_div
from vmcshard.optimizers.krylov import Linear, Solution, conjugate_gradients, with_fallback

_BLOCK = 256
_MOST_BLOCKS = 4
# Refinement still converges quickly when the factor's shift is this many times the true one.
_SLACK = 100.0


def lower_blocks(block: Callable[[slice, slice], jax.Array], size: int) -> jax.Array:
    """Half of a Hermitian matrix A, of which ``block(rows, columns)`` gives any part.

    The result is Aᵀ, so that its memory is in LAPACK's column order, and holds only the blocks
    on and below the diagonal of A.
    """
    width = ceil_div(size, max(min(size // _BLOCK, _MOST_BLOCKS), 1))
    strips = [
        jnp.pad(block(slice(start, start + width), slice(start, size)).conj(), ((0, 0), (start, 0)))
        for start in range(0, size, width)
    ]
    return jnp.concatenate(strips)


def gram(matrix: jax.Array) -> jax.Array:
    """The lower blocks of A A†."""
    return lower_blocks(lambda a, b: matrix[a] @ matrix[b].conj().T, len(matrix))


def replicated_inverse(matrix: jax.Array, shift: jax.Array) -> Linear:
    """v → (matrix + shift)⁻¹ v, from `lower_blocks`. NaN if the factorisation fails."""
    shifted = matrix + jnp.where(jnp.eye(len(matrix), dtype=bool), shift.astype(matrix.dtype), 0)
    # The primitive itself: its wrapper spends a slow pass on zeroing the unused triangle.
    factor = jax.lax.linalg.cholesky_p.bind(shifted.T).T
    return lambda v: jax.scipy.linalg.cho_solve((factor.T, True), v)


def trace(matrix: jax.Array) -> jax.Array:
    return jnp.diagonal(matrix).sum()  # jnp.trace would read the whole matrix


def solve_direct(
    inverse: Callable[[jax.Array], Linear],
    scale: jax.Array,
    product: Linear,
    rhs: jax.Array,
    shift: jax.Array,
    exact: Any,
) -> Solution:
    """Solves (A + shift) x = rhs.

    ``inverse(shift)`` factorises A as it was formed, in the precision of its trace `scale`. `product`
    multiplies by A in the model's precision `exact`, and decides the answer. If the factor is the
    coarser of the two, a failure first raises only the factor's shift, which changes no result.
    """
    slack = _SLACK if jnp.finfo(scale.dtype).eps > jnp.finfo(exact).eps else 1.0
    tolerance = 1e-12 if jnp.finfo(exact).bits == 64 else 1e-5

    def attempt(trial: jax.Array) -> Solution:
        solve = inverse(trial)

        def precondition(vector: jax.Array) -> jax.Array:
            size = jnp.abs(vector).max()  # late residuals would underflow in single precision
            return size * solve((vector / size).astype(scale.dtype)).astype(vector.dtype)

        true_shift = jnp.maximum(shift, trial / slack)
        most = 300 if slack > 1 else 30
        return conjugate_gradients(product, true_shift, precondition, rhs, tolerance, most)

    floor = jnp.finfo(scale.dtype).eps * scale.real.astype(float) + 1e-30
    return with_fallback(attempt, shift, floor, rhs)
