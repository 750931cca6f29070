"""The direct solver for few parameters."""

import jax

from vmcshard import batching
from vmcshard.axes import ParameterVector, RowVector
from vmcshard.optimizers.cholesky import solve_direct
from vmcshard.optimizers.hermitian import Hermitian, gram
from vmcshard.optimizers.jacobian import Jacobian
from vmcshard.optimizers.krylov import Solution
from vmcshard.optimizers.solvers import Method, Solver
from vmcshard.parallel.collectives import all_sum
from vmcshard.shapes import Shapes


class ParameterSpace(Solver):
    """The solver that sums S = X†X over the devices, and factorises it on each."""

    rewrites_matrix = True

    def solve(
        self,
        x: Jacobian,
        residual: RowVector,
        shift: jax.Array,
        guess: ParameterVector,
        method: Method,
    ) -> Solution:
        dtype = method.matrix_dtype(x.coordinates.dtype)

        def of_batch(batch: tuple) -> Hermitian:
            return gram(x.dense(batch).astype(dtype), x, of_columns=True)

        matrix = all_sum(batching.total(of_batch, x.batches))
        return solve_direct(matrix, x.normal, x.adjoint(residual), shift, x.coordinates.dtype)

    def operations(self, shapes: Shapes) -> float:
        return shapes.samples * shapes.parts * shapes.size**2 + self.repeated_operations(shapes)

    def bytes(self, shapes: Shapes, method: Method, rows: int) -> int:
        return 3 * method.matrix_bytes(shapes.size, shapes)

    def needs_dense_rows(self, shapes: Shapes) -> bool:
        return True

    def passes(self, shapes: Shapes) -> float:
        return shapes.size / 20

    def repeated_operations(self, shapes: Shapes) -> float:
        return shapes.size**3 / 3
