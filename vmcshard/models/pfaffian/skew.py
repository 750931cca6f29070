"""Pfaffians and inverses of many small antisymmetric matrices."""

import jax
import jax.numpy as jnp

from vmcshard.models.pair.determinant import least_pivot


def inverted(matrix: jax.Array, least: jax.Array | float) -> tuple[jax.Array, jax.Array]:
    """Return the inverse of one matrix and the complex logarithm of its Pfaffian.

    Each pass inverts a block of two rows in place: the first that is unused, and that of its
    largest entry. Pivots are raised to `least`, so a singular matrix has finite results.
    """
    each = jnp.arange(len(matrix))

    def eliminate(carry: tuple, _: None) -> tuple:
        matrix, unused = carry
        is_a = each == (a := unused.argmax())
        is_b = each == (b := jnp.where(unused & ~is_a, jnp.abs(matrix[a]), -1).argmax())
        pivot = jnp.where(jnp.abs(matrix[a, b]) < least, least, matrix[a, b])
        # Without the block's own entries, the outer products below write its rows and columns.
        is_pivot = is_a | is_b
        g, h = (jnp.where(is_pivot, 0, matrix[k]) - is_k for k, is_k in ((a, is_a), (b, is_b)))
        rest = jnp.where(is_pivot[:, None] | is_pivot, 0, matrix)
        is_odd = (unused & (each < b)).sum() % 2 == 0
        after = rest + (jnp.outer(h, g) - jnp.outer(g, h)) / pivot
        return (after, unused & ~is_pivot), jnp.where(is_odd, -pivot, pivot)

    pivots: jax.Array
    (inverse, _), pivots = jax.lax.scan(eliminate, (matrix, each >= 0), length=len(matrix) // 2)
    return inverse, jnp.log(pivots.astype(complex)).sum()


@jax.custom_jvp
def _log_pfaffian(matrix: jax.Array) -> jax.Array:
    return inverted(matrix, least_pivot(matrix))[1]


@_log_pfaffian.defjvp
def _(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    inverse, log = inverted(primals[0], least_pivot(primals[0]))
    return log, (inverse.T * tangents[0]).sum().astype(complex) / 2


log_pfaffian = jnp.vectorize(_log_pfaffian, signature="(n,n)->()")
"""The complex logarithm of the Pfaffian of each matrix (..., n, n). It is differentiable."""
