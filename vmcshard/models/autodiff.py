"""Jacobians by automatic differentiation, which works for every ansatz."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from vmcshard.axes import ByParts, JacobianRows, Levels, ParameterVector
from vmcshard.models import vectorised
from vmcshard.models.ansatz import Ansatz, Parameters
from vmcshard.models.coordinates import Coordinates


@dataclass(frozen=True)
class RecomputedDerivatives:
    """A Jacobian that keeps only the configurations, and differentiates again for every product."""

    ansatz: Ansatz
    parameters: Parameters
    coordinates: Coordinates
    closed_form: Callable[[jax.Array], jax.Array] | None = None
    """A function from configurations to the Jacobian, which `dense` prefers since it is faster."""
    on_cpu: bool = False
    """Whether `dense` uses the rewrites of `vectorised`, which only a CPU gains from."""

    def _pullback(self, levels: Levels) -> tuple[jax.Array, Any]:
        """Return log ψ, shape (n, parts), and the function that maps u to Jᵀu."""
        values, pullback = jax.vjp(
            lambda p: self.coordinates.split(self.ansatz.log_psi(p, levels)), self.parameters
        )

        def transposed(weights: jax.Array) -> jax.Array:
            (tree,) = pullback(weights.astype(values.dtype))
            if not self.coordinates.holomorphic:
                tree = jax.tree.map(jnp.conj, tree)  # JAX returns ∂/∂x − i ∂/∂y
            return self.coordinates.flatten(tree)

        return values, transposed

    def prepare(self, levels: Levels) -> jax.Array:
        return levels

    def apply(self, rows: jax.Array, vector: ParameterVector) -> ByParts:
        # Transposing the pullback also serves models that define only a reverse rule.
        values, transposed = self._pullback(rows)
        vector = vector.astype(self.coordinates.dtype)
        return jax.vjp(transposed, values)[1](vector)[0]

    def adjoint(self, rows: jax.Array, weights: ByParts) -> ParameterVector:
        return self._pullback(rows)[1](weights.conj()).conj()

    def dense(self, rows: jax.Array) -> JacobianRows:
        def one(levels: jax.Array) -> jax.Array:
            transposed = self._pullback(levels[None])[1]
            return jax.vmap(transposed)(jnp.eye(self.coordinates.parts)[:, None])

        if self.closed_form:
            return self.closed_form(rows)
        return vectorised.call(jax.vmap(one), rows) if self.on_cpu else jax.vmap(one)(rows)


@dataclass(frozen=True)
class DenseDerivatives:
    """A Jacobian that is computed once, and kept as a whole matrix."""

    prepare: Callable[[jax.Array], JacobianRows]
    """The function that gives the matrix's rows for a batch of samples."""

    def apply(self, rows: jax.Array, vector: ParameterVector) -> ByParts:
        matrix = rows.reshape(-1, rows.shape[-1])
        return (matrix @ vector.astype(rows.dtype)).reshape(rows.shape[:2])

    def adjoint(self, rows: jax.Array, weights: ByParts) -> ParameterVector:
        matrix = rows.reshape(-1, rows.shape[-1])
        return (weights.ravel().conj().astype(rows.dtype) @ matrix).conj()

    def dense(self, rows: jax.Array) -> JacobianRows:
        return rows
