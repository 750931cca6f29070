"""Determinants and inverses of many small matrices.

A GPU uses its library's batched factorisation. A CPU cannot: there that call waits for the thread
pool that it runs in, and hangs once there are as many calls as threads.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

# A smaller pivot, relative to the matrix, is raised to this. That moves the ratios of a singular
# matrix about as much as rounding does, and leaves them finite.
_LEAST_PIVOT = {64: 1e-8, 32: 2e-5}


def pivot_limits(dtype: np.dtype) -> dict[str, float]:
    """Return the least pivot relative to a matrix, and the least size that a matrix counts as."""
    limits = np.finfo(dtype)
    return {"least_pivot": _LEAST_PIVOT[limits.bits], "tiny": float(limits.tiny**0.25)}


def inverted(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the inverse of one matrix and the complex logarithm of its determinant.

    Tiny pivots are raised, so a singular matrix gives finite results: those of a nearly singular
    one.
    """
    return jax.lax.platform_dependent(matrix, cpu=by_elimination, default=by_factors)


def least_pivot(matrix: jax.Array) -> jax.Array:
    """Return the size to which a smaller pivot of this matrix is raised."""
    limits = pivot_limits(matrix.dtype)
    return limits["least_pivot"] * jnp.abs(matrix).max() + limits["tiny"]


def by_factors(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the results of `inverted` from the library's LU factorisation."""
    (factors, swaps, order), each = jax.lax.linalg.lu(matrix), jnp.arange(len(matrix))
    pivots, least = jnp.diagonal(factors), least_pivot(matrix)
    pivots = jnp.where(jnp.abs(pivots) < least, least, pivots)
    solve = functools.partial(jax.lax.linalg.triangular_solve, left_side=True)
    permutation = (order[:, None] == each).astype(matrix.dtype)
    half = solve(factors, permutation, lower=True, unit_diagonal=True)
    inverse = solve(jnp.where(each[:, None] == each, pivots, factors), half, lower=False)
    return inverse, jnp.log(jnp.where(swaps == each, pivots, -pivots).astype(complex)).sum()


def by_elimination(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the results of `inverted` by Gauss-Jordan elimination with partial pivoting."""
    each, least = jnp.arange(len(matrix)), least_pivot(matrix)

    def eliminate(carry: tuple, column: jax.Array) -> tuple:
        left, right, unused = carry
        entries = left[:, column]
        row = jnp.where(unused, jnp.abs(entries), -1).argmax()
        pivot = jnp.where(jnp.abs(entries[row]) < least, least, entries[row])
        is_row, multiples = (each == row)[:, None], entries[:, None] / pivot
        left, right = (jnp.where(is_row, a / pivot, a - multiples * a[row]) for a in (left, right))
        passed = (unused & (each < row)).sum()
        return (left, right, unused & (each != row)), (row, jnp.where(passed % 2, -pivot, pivot))

    start = matrix, jnp.eye(len(matrix), dtype=matrix.dtype), each >= 0
    found: tuple = jax.lax.scan(eliminate, start, each)
    (_, right, _), (rows, pivots) = found
    return right[rows], jnp.log(pivots.astype(complex)).sum()


@jax.custom_jvp
def _log_det(matrix: jax.Array) -> jax.Array:
    return inverted(matrix)[1]


@_log_det.defjvp
def _(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    inverse, log = inverted(primals[0])
    return log, (inverse.T * tangents[0]).sum().astype(complex)


log_det = jnp.vectorize(_log_det, signature="(n,n)->()")
"""The complex logarithm of the determinant of each matrix (..., n, n). It is differentiable."""
