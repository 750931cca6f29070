"""What a solver of d = (X†X + λ)⁻¹ X†e is told, and what it tells of its cost."""

import abc
from dataclasses import dataclass

import jax
from jax.typing import DTypeLike

from vmcshard.axes import ParameterVector, RowVector
from vmcshard.config import registry
from vmcshard.models.layers import single
from vmcshard.optimizers.jacobian import Jacobian
from vmcshard.optimizers.krylov import Solution
from vmcshard.shapes import Shapes


@dataclass(frozen=True)
class Method:
    solver: str
    tolerance: float = 1e-5
    """The relative residual at which "cg" stops."""
    single_factor: bool = False
    """Whether the bulk of the solve is in single precision, and refined in double."""
    pieces: int = 1
    """In how many pieces of parameters the Jacobian passes through the all-to-all."""
    sharded: bool = False
    """Whether each device holds only its own rows of the Gram matrix."""

    @property
    def implementation(self) -> "Solver":
        return registry.load(registry.SOLVERS[self.solver])()

    def matrix_bytes(self, side: int, shapes: Shapes) -> int:
        return side**2 * shapes.itemsize // (1 + self.single_factor)

    def matrix_dtype(self, exact: DTypeLike) -> DTypeLike:
        return single(exact) if self.single_factor else exact


class Solver(abc.ABC):
    """A way to the direction, and what it costs. Planning takes the cheapest that fits."""

    rewrites_matrix = False
    """Whether every batch of the Jacobian costs a pass over the matrix, so that few are best."""

    @abc.abstractmethod
    def solve(
        self,
        x: Jacobian,
        residual: RowVector,
        shift: jax.Array,
        guess: ParameterVector,
        method: Method,
    ) -> Solution:
        """`guess` is the last step's direction."""

    @abc.abstractmethod
    def operations(self, shapes: Shapes) -> float:
        """Of all devices together, by which solvers are ranked."""

    @abc.abstractmethod
    def bytes(self, shapes: Shapes, method: Method, rows: int) -> int:
        """On one device, besides the `rows` bytes that it keeps of the Jacobian."""

    def needs_dense_rows(self, shapes: Shapes) -> bool:
        return not shapes.structured

    def passes(self, shapes: Shapes) -> float:
        """The work that devices share, in passes over the Jacobian."""
        return 30

    def repeated_operations(self, shapes: Shapes) -> float:
        """The work that every device does in full."""
        return 0

    def fitted(self, method: Method, shapes: Shapes, stored: bool, budget: int) -> Method:
        """For that many bytes a device, and a Jacobian that is `stored` or recomputed."""
        return method
