"""The Jacobian of an RBM, never formed: ∂/∂W = σ ⊗ t, ∂/∂b = t, ∂/∂a = σ, with t = tanh θ."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from vmcshard.axes import ByParts, JacobianRows, Levels, ParameterVector
from vmcshard.batching import materialized
from vmcshard.models.ansatz import Parameters
from vmcshard.models.coordinates import Coordinates
from vmcshard.models.layers import in_single_precision, real_dot, tanh
from vmcshard.models.rbm.preconditioner import SurrogateMetric, is_worthwhile
from vmcshard.models.rbm.ratios import Weights
from vmcshard.operators.space import Space


class Factors(NamedTuple):
    """The factors σ and t = tanh θ of the Jacobian's rows, with σ kept as levels."""

    levels: jax.Array
    tanh: jax.Array


class RBMDerivatives:
    """The factored Jacobian of a plain RBM, in JAX.

    `expand` is the linear map from the parameters to a, b and W.
    """

    def __init__(
        self,
        expand: Callable[[Parameters], Weights],
        parameters: Parameters,
        coordinates: Coordinates,
        space: Space,
    ) -> None:
        self.expand = expand
        self.parameters = parameters
        self.coordinates = coordinates
        self.space = space
        self.biases = {"hidden": "bias" in parameters["Dense"], "visible": len(parameters) > 1}

    def to_weights(self, vector: jax.Array) -> Weights:
        """Return the a, b and W that a vector of parameters stands for."""
        return self.expand(self.coordinates.unflatten(vector))

    def from_weights(self, weights: Weights) -> jax.Array:
        """Return the vector that the transpose of `to_weights` makes of these weights."""
        _, pullback = jax.vjp(self.expand, self.parameters)
        typed = jax.tree.map(lambda w: w.astype(self.coordinates.dtype), weights)
        return self.coordinates.flatten(pullback(typed)[0])

    def spins(self, rows: Factors) -> jax.Array:
        return self.space.to_values(rows.levels)

    def prepare(self, levels: Levels) -> Factors:
        weights, spins = self.expand(self.parameters), self.space.to_values(levels)
        return Factors(levels, tanh(real_dot(spins, weights.kernel) + weights.hidden))

    def apply(self, rows: Factors, vector: ParameterVector) -> ByParts:
        v = Weights(*(part.astype(rows.tanh.dtype) for part in self.to_weights(vector)))
        spins = self.spins(rows)
        angles = real_dot(spins, v.kernel) + v.hidden
        return (jnp.sum(angles * rows.tanh, axis=1) + real_dot(spins, v.visible))[:, None]

    def adjoint(self, rows: Factors, weights: ByParts) -> ParameterVector:
        weights, spins = weights.astype(rows.tanh.dtype), self.spins(rows).T
        slopes = weights * rows.tanh.conj()
        parts = real_dot(spins, weights[:, 0]), slopes.sum(axis=0), real_dot(spins, slopes)
        # A GPU would compute each sum with a single thread, if it were fused into the joining.
        return self.from_weights(Weights(*materialized(parts)))

    def dense(self, rows: Factors) -> JacobianRows:
        def one(spins: jax.Array, slopes: jax.Array) -> jax.Array:
            return self.from_weights(Weights(spins, slopes, spins[:, None] * slopes))

        return jax.vmap(one)(self.spins(rows), rows.tanh)[:, None]

    def preconditioner(
        self, rows: Factors, weights: jax.Array, total: Callable[[Any], Any], samples: int
    ) -> Callable[[jax.Array, jax.Array], jax.Array] | None:
        """Return a map from (v, shift) to roughly (S + shift)⁻¹ v, or None if it would not pay.

        It is fitted to the weighted `rows` of every device, over which `total` sums.
        """
        if not is_worthwhile(samples, rows.levels.shape[1], rows.tanh.shape[1]):
            return None
        x, t = (
            jnp.pad(a, ((0, 0), (0, 1)), constant_values=1)
            for a in in_single_precision((self.spins(rows), rows.tanh))
        )
        metric = SurrogateMetric(
            x, t, in_single_precision(weights), total, self.space.local_size == 2
        )

        def solve(vector: jax.Array, shift: jax.Array) -> jax.Array:
            size = jnp.abs(vector).max()
            v = in_single_precision(self.to_weights(vector / size))
            return size * self.from_weights(Weights.of_matrix(metric.solve(v.as_matrix(), shift)))

        return solve

    def kernel(self, left: Factors, right: Factors, dtype: Any) -> jax.Array:
        """Return J_left J_right† = (σσᵀ + 1) ∘ (t t†) + σσᵀ, computed in `dtype`."""
        real = jnp.finfo(dtype).dtype
        overlap = self.spins(left).astype(real) @ self.spins(right).astype(real).T
        hidden = left.tanh.astype(dtype) @ right.tanh.astype(dtype).conj().T
        return (overlap + self.biases["hidden"]) * hidden + self.biases["visible"] * overlap
