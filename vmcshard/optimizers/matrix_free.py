"""The iterative solver, for many samples and many parameters."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from vmcshard import batching
from vmcshard.axes import ParameterVector, RowVector
from vmcshard.models.ansatz import Factored
from vmcshard.optimizers.jacobian import Jacobian
from vmcshard.optimizers.krylov import Solution, conjugate_gradients, with_fallback
from vmcshard.optimizers.solvers import Method, Solver
from vmcshard.parallel.collectives import agree, all_sum, device_count, while_loop
from vmcshard.shapes import Shapes

_MOST_ITERATIONS = 1000
_MOST_ROUNDS = 6
_PRECONDITIONER_SAMPLES = 8192


class MatrixFree(Solver):
    """The solver by conjugate gradients on S = X†X, started from the last step's direction."""

    def solve(
        self,
        x: Jacobian,
        residual: RowVector,
        shift: jax.Array,
        guess: ParameterVector,
        method: Method,
    ) -> Solution:
        gradient = x.adjoint(residual)
        precondition = _preconditioner(x)
        coarse = x.in_single_precision() if method.single_factor else x
        goal = method.tolerance * jnp.linalg.norm(gradient)

        def attempt(trial: jax.Array) -> Solution:
            """Solve with the shift `trial`, in rounds that iterate on the `coarse` Jacobian.

            If that is in single precision, the exact one gives the residual after each round, and
            so decides when to stop.
            """

            def improve(carry: tuple) -> tuple:
                rounds, so_far, rest = carry
                solution = conjugate_gradients(
                    coarse.normal,
                    trial,
                    lambda v: precondition(v, trial),
                    rest,
                    jnp.maximum(0.95 * goal / jnp.linalg.norm(rest), 1e-6 * method.single_factor),
                    _MOST_ITERATIONS,
                    guess * (rounds == 0),
                )
                vector, ok = so_far.vector + solution.vector, solution.ok
                if coarse is not x:
                    rest = gradient - x.normal(vector) - trial * vector
                    ok = agree(jnp.linalg.norm(rest) <= goal)
                rounds = jnp.where(solution.ok, rounds + 1, _MOST_ROUNDS)
                iterations = so_far.iterations + solution.iterations
                return rounds, Solution(vector, trial, iterations, ok), rest

            nothing = Solution(jnp.zeros_like(gradient), trial, jnp.int32(0), agree(goal == 0))
            return while_loop(
                lambda carry: (carry[0] < _MOST_ROUNDS) & ~carry[1].ok,
                improve,
                (0, nothing, gradient),
            )[1]

        return with_fallback(attempt, shift, jnp.asarray(1e-6), gradient)

    def operations(self, shapes: Shapes) -> float:
        """Return a high estimate, so that this solver is taken only if it is much the cheapest.

        A direct solve is preferred, since it is exact and the same on every layout. On a GPU the
        least estimate is higher, since the host waits for each iteration.
        """
        rows, size = shapes.samples * shapes.parts, shapes.size
        return max(
            4 * rows * size * (100 if rows > 4 * size else 2000), 2e10 if shapes.on_cpu else 2e11
        )

    def bytes(self, shapes: Shapes, method: Method, rows: int) -> int:
        return rows // 2 * method.single_factor


def _preconditioner(x: Jacobian) -> Callable[[jax.Array, jax.Array], jax.Array]:
    """Return a function (v, shift) → roughly (S + shift)⁻¹ v, or one that leaves v unchanged.

    Only a factored model without a scaling can offer one. It is built from evenly spaced samples.
    """
    found = None
    if isinstance(x.derivatives, Factored) and x.scale is None:
        own = x.root_weights.size
        stride = max(own * device_count() // _PRECONDITIONER_SAMPLES, 1)
        rows, root = jax.tree.map(lambda a: a[::stride], batching.merge(x.batches, own))
        found = x.derivatives.preconditioner(rows, root**2, all_sum, own * device_count())
    return found or (lambda vector, _: vector)
