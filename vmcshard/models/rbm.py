"""The restricted Boltzmann machine, and the ansatz that gives it its shortcuts."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk

from vmcshard.errors import InputError
from vmcshard.models.ansatz import Parameters
from vmcshard.models.coordinates import Coordinates
from vmcshard.models.flax_adapter import FlaxAnsatz
from vmcshard.models.layers import log_cosh, parse_dtype, real_dot
from vmcshard.models.rbm_derivatives import RBMDerivatives
from vmcshard.models.rbm_ratios import RBMRatios, Weights
from vmcshard.quantities import number


class RBM(nn.Module):
    """log ψ = Σ_i a_i σ_i + Σ_j log cosh θ_j, with θ = σW + b and `alpha` hidden units a site.

    The parameters have the names and shapes of those of ``nk.models.RBM``.
    """

    alpha: float = 1
    dtype: Any = "float64"

    def __post_init__(self) -> None:
        number("alpha", self.alpha)
        parse_dtype(self.dtype)
        super().__post_init__()

    @nn.compact
    def __call__(self, spins: jax.Array) -> jax.Array:
        sites, dtype = spins.shape[-1], parse_dtype(self.dtype)
        hidden = int(self.alpha * sites)
        if not hidden:
            raise InputError(
                f"alpha = {self.alpha} gives no hidden unit on {sites} sites. Raise it."
            )
        small = nn.initializers.normal(0.01)
        dense = nn.Dense(
            hidden, param_dtype=dtype, kernel_init=small, bias_init=small, name="Dense"
        )
        bias = self.param("visible_bias", small, (sites,), dtype)
        return jnp.sum(log_cosh(dense(spins)), axis=-1) + real_dot(spins, bias)


class RBMAnsatz(FlaxAnsatz):
    path = "cached ratios, factored Jacobian"

    @staticmethod
    def serves(module: Any) -> bool:
        # Exact types: a subclass may compute something else.
        return type(module) is RBM or (
            type(module) is nk.models.RBM and module.activation is nk.nn.activation.log_cosh
        )

    def init(self, seed: int, most_bytes: float = math.inf) -> Parameters:
        parameters = super().init(seed, most_bytes)
        self.hidden_units = parameters["Dense"]["kernel"].shape[1]
        return parameters

    def weights(self, parameters: Parameters) -> Weights:
        kernel = parameters["Dense"]["kernel"]
        sites, hidden = kernel.shape
        return Weights(
            visible=parameters.get("visible_bias", jnp.zeros(sites, kernel.dtype)),
            hidden=parameters["Dense"].get("bias", jnp.zeros(hidden, kernel.dtype)),
            kernel=kernel,
        )

    def coordinates(self, parameters: Parameters) -> Coordinates:
        return Coordinates.of(parameters, jnp.iscomplexobj(parameters["Dense"]["kernel"]))

    def ratios(self, parameters: Parameters) -> RBMRatios:
        return RBMRatios(self.weights(parameters), self.space)

    def derivatives(self, parameters: Parameters, coordinates: Coordinates) -> RBMDerivatives:
        return RBMDerivatives(self.weights, parameters, coordinates, self.space)
