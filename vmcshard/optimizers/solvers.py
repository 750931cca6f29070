"""The ways to compute d = (X†X + λ)⁻¹ X†e, and what a solver is told."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from vmcshard import batching
from vmcshard.optimizers import gram_matrix
from vmcshard.optimizers.cholesky import gram, replicated_inverse, solve_direct
from vmcshard.optimizers.jacobian import Jacobian
from vmcshard.optimizers.krylov import Solution, conjugate_gradients, with_fallback
from vmcshard.parallel.collectives import all_gather, all_sum, local, own_rows

_MOST_ITERATIONS = 1000


@dataclass(frozen=True)
class Method:
    solver: str
    tolerance: float = 1e-5
    """The relative residual at which "cg" stops."""
    single_factor: bool = False
    """Whether a direct solver forms and factorises its matrix in single precision."""
    pieces: int = 1
    """In how many pieces of parameters the Jacobian passes through the all-to-all."""

    def matrix_dtype(self, exact: Any) -> Any:
        if not self.single_factor:
            return exact
        return jnp.complex64 if jnp.issubdtype(exact, jnp.complexfloating) else jnp.float32


def in_parameter_space(
    x: Jacobian, residual: jax.Array, shift: jax.Array, guess: jax.Array, method: Method
) -> Solution:
    """Factorises S = X†X, summed over devices."""
    dtype = method.matrix_dtype(x.coordinates.dtype)
    own = batching.total(lambda batch: gram(x.dense(batch).astype(dtype).conj().T), x.batches)
    matrix = local(all_sum(own))
    return solve_direct(
        lambda trial: replicated_inverse(matrix, trial),
        jnp.trace(matrix),
        x.normal,
        x.adjoint(residual),
        shift,
        x.coordinates.dtype,
    )


def in_sample_space(
    x: Jacobian, residual: jax.Array, shift: jax.Array, guess: jax.Array, method: Method
) -> Solution:
    """Factorises the Gram matrix: d = X†(XX† + λ)⁻¹ e."""
    matrix = gram_matrix.replicated(x, method.matrix_dtype(x.coordinates.dtype), method.pieces)
    solution = solve_direct(
        lambda trial: replicated_inverse(matrix, trial),
        jnp.trace(matrix),
        lambda vector: all_gather(x.apply(x.adjoint(own_rows(vector)))),
        all_gather(residual),
        shift,
        x.coordinates.dtype,
    )
    return solution._replace(vector=x.adjoint(own_rows(solution.vector)))


def matrix_free(
    x: Jacobian, residual: jax.Array, shift: jax.Array, guess: jax.Array, method: Method
) -> Solution:
    """Conjugate gradients on S, started from the last step's direction."""
    gradient = x.adjoint(residual)

    def attempt(trial: jax.Array) -> Solution:
        return conjugate_gradients(
            x.normal, trial, lambda v: v, gradient, method.tolerance, _MOST_ITERATIONS, guess
        )

    return with_fallback(attempt, shift, jnp.asarray(1e-6), gradient)


Solver = Callable[[Jacobian, jax.Array, jax.Array, jax.Array, Method], Solution]
SOLVERS: dict[str, Solver] = {
    "parameter": in_parameter_space,
    "sample": in_sample_space,
    "cg": matrix_free,
}
