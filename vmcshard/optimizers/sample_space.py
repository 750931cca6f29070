"""The direct solver for few samples."""

import dataclasses
import math

import jax

from vmcshard.axes import ParameterVector, RowVector
from vmcshard.batching import ceil_div
from vmcshard.optimizers import gram_matrix
from vmcshard.optimizers.cholesky import solve_direct
from vmcshard.optimizers.jacobian import Jacobian
from vmcshard.optimizers.krylov import Solution
from vmcshard.optimizers.solvers import Method, Solver
from vmcshard.parallel.collectives import all_gather, own_rows
from vmcshard.shapes import Shapes

SHARDED_GRAM = 2**28
"""The size in bytes above which the Gram matrix stays sharded on CPUs, even if it would fit."""
# Beyond this size, a larger piece buys a CPU no speed.
_CPU_PIECE = 2**29


def _gram_bytes(shapes: Shapes, method: Method) -> int:
    """Return the bytes of the whole Gram matrix, padding included."""
    return method.matrix_bytes(shapes.own * shapes.devices * shapes.parts, shapes)


class SampleSpace(Solver):
    """The solver that factorises the Gram matrix XX†, and gives d = X†(XX† + λ)⁻¹ e.

    This is MinSR: Chen and Heyl, arXiv:2302.01941; Rende et al., arXiv:2310.05715.
    """

    def solve(
        self,
        x: Jacobian,
        residual: RowVector,
        shift: jax.Array,
        guess: ParameterVector,
        method: Method,
    ) -> Solution:
        def product(vector: jax.Array) -> jax.Array:
            return all_gather(x.apply(x.adjoint(own_rows(vector))))

        build = gram_matrix.sharded if method.sharded else gram_matrix.replicated
        matrix = build(x, method.matrix_dtype(x.coordinates.dtype), method.pieces)
        solution = solve_direct(matrix, product, all_gather(residual), shift, x.coordinates.dtype)
        return solution._replace(vector=x.adjoint(own_rows(solution.vector)))

    def operations(self, shapes: Shapes) -> float:
        rows = shapes.samples * shapes.parts
        return self.repeated_operations(shapes) + rows**2 * shapes.size * (not shapes.factored)

    def bytes(self, shapes: Shapes, method: Method, rows: int) -> int:
        matrix = 3 * _gram_bytes(shapes, method) // (shapes.devices if method.sharded else 1)
        if shapes.factored:
            return matrix + 2 * rows * shapes.devices
        piece = shapes.own * shapes.row_bytes // (1 + method.single_factor) // method.pieces
        return matrix + piece * (3 if shapes.devices > 1 else 2)

    def needs_dense_rows(self, shapes: Shapes) -> bool:
        return not shapes.factored

    def passes(self, shapes: Shapes) -> float:
        return 0 if shapes.factored else shapes.samples / 20

    def repeated_operations(self, shapes: Shapes) -> float:
        rows = shapes.samples * shapes.parts
        return rows**2 * (rows / 3 + (shapes.sites + shapes.cache) * shapes.factored)

    def fitted(self, method: Method, shapes: Shapes, stored: bool, budget: int) -> Method:
        jacobian = shapes.own * shapes.row_bytes
        piece = min(budget / 10, _CPU_PIECE if shapes.on_cpu else math.inf)
        pieces = ceil_div(jacobian // (1 + method.single_factor), int(max(piece, 1)))
        if stored and jacobian > 2**24:
            pieces = max(pieces, 4)  # they cost a stored matrix no time, and save its copies
        # On a GPU, one call of cuSOLVER beats the all-reduces of a sharded factor.
        most = min(SHARDED_GRAM if shapes.on_cpu else math.inf, budget / 6)
        sharded = _gram_bytes(shapes, method) > most
        return dataclasses.replace(
            method,
            pieces=1 if shapes.factored else min(pieces, ceil_div(shapes.size, shapes.devices)),
            sharded=sharded and shapes.devices > 1,
        )
