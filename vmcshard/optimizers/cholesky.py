"""Direct solves: a Cholesky factor, possibly in single precision, refined to the exact answer."""

from typing import Any

import jax
import jax.numpy as jnp

from vmcshard.optimizers.hermitian import Hermitian
from vmcshard.optimizers.krylov import Linear, Solution, conjugate_gradients, with_fallback

# Refinement still converges quickly when the factor's shift is this many times the true one.
_SLACK = 100.0


def solve_direct(
    matrix: Hermitian, product: Linear, rhs: jax.Array, shift: jax.Array, exact: Any
) -> Solution:
    """Solve (A + shift) x = rhs by conjugate gradients, preconditioned by a Cholesky factor.

    If the factor has a lower precision than the model, a failure first raises only the factor's
    shift, which changes no result.

    Args:
        matrix: A in the precision of the factor.
        product: the function that multiplies by A in the model's precision. It decides the answer.
        exact: the model's dtype.
    """
    scale = matrix.trace()
    slack = _SLACK if jnp.finfo(scale.dtype).eps > jnp.finfo(exact).eps else 1.0
    tolerance = 1e-12 if jnp.finfo(exact).bits == 64 else 1e-5

    def attempt(trial: jax.Array) -> Solution:
        solve = matrix.inverse(trial)

        def precondition(vector: jax.Array) -> jax.Array:
            size = jnp.abs(vector).max()  # late residuals would underflow in single precision
            return size * solve((vector / size).astype(scale.dtype)).astype(vector.dtype)

        true_shift = jnp.maximum(shift, trial / slack)
        max_steps = 300 if slack > 1 else 30
        return conjugate_gradients(product, true_shift, precondition, rhs, tolerance, max_steps)

    floor = jnp.finfo(scale.dtype).eps * scale.real.astype(float) + 1e-30
    return with_fallback(attempt, shift, floor, rhs)
