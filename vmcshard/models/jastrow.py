"""The Jastrow wave function."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.models.built_in import BuiltIn, DType, named
from vmcshard.models.layers import parse_dtype, real_dot


@named("jastrow")
class Jastrow(BuiltIn):
    """The Jastrow wave function, log ψ = Σ_i a_i σ_i + Σ_{i≤j} W_ij σ_i σ_j.

    The terms with i = j matter only above spin 1/2.
    """

    dtype: DType = "float64"

    @nn.compact
    def __call__(self, spins: jax.Array) -> jax.Array:
        sites, dtype = spins.shape[-1], parse_dtype(self.dtype)
        upper = np.triu_indices(sites)
        place = np.zeros((sites, sites), int)
        place[upper] = np.arange(len(upper[0]))
        small = nn.initializers.normal(0.01)
        kernel = self.param("kernel", small, (len(upper[0]),), dtype)
        bias = self.param("visible_bias", small, (sites,), dtype)
        return jnp.sum((real_dot(spins, jnp.triu(kernel[place])) + bias) * spins, axis=-1)
