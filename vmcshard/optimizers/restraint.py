"""Holds ψ down at costly domains of aligned spins, about which the samples say nothing.

An invariant RBM otherwise tends to grow a peak there that outweighs all the rest of ψ.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import ParameterVector
from vmcshard.config.types import Graph
from vmcshard.models.ansatz import Ansatz, Parameters
from vmcshard.models.layers import abs2
from vmcshard.operators.algebra import Operator
from vmcshard.operators.domains import diagonal, random_domains
from vmcshard.optimizers.jacobian import Jacobian

_FIELDS, _RANDOM = 64, 32
# An invariant model makes a copy of each configuration for each translation.
_MOST_SPINS, _MOST_DOMAINS = 2**21, 12
# The share of the excess that one step removes, at the default rate and without momentum.
_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Restraint:
    """log |ψ| at a domain may not exceed its mean over random configurations."""

    model: Ansatz
    """Without its projection."""
    domains: np.ndarray
    random: np.ndarray
    rate: float

    @classmethod
    def of(
        cls, model: Ansatz, hamiltonian: Operator, graph: Graph, rate: float
    ) -> "Restraint | None":
        """A domain counts if its classical energy is above that of all random configurations."""
        random, found = model.space.probes(_RANDOM), random_domains(model.space, graph, _FIELDS, 1)
        found = found[diagonal(hamiltonian, found) > diagonal(hamiltonian, random).max()]
        found = np.random.default_rng(0).permutation(found)
        return cls(model, found, random, rate) if len(found) else None

    def excess(self, parameters: Parameters, step: jax.Array) -> jax.Array:
        """Of the domains whose turn it is."""
        count = int(np.clip(_MOST_SPINS // self.model.space.sites**2, 3, _MOST_DOMAINS))

        def turn(pool: np.ndarray, size: int) -> jax.Array:
            return jnp.asarray(pool)[(step * size + jnp.arange(size)) % len(pool)]

        levels = jnp.vstack([turn(self.domains, count), turn(self.random, count // 3)])
        logs = self.model.log_psi(parameters, levels).real
        return jnp.maximum(logs[:count] - logs[count:].mean(), 0).mean()

    def direction(self, x: Jacobian, parameters: Parameters, step: jax.Array) -> ParameterVector:
        """Against the excess, by the way that is shortest in the scaling of `x`."""
        excess, slope = jax.value_and_grad(self.excess)(parameters, step)
        slope = x.coordinates.flatten(jax.tree.map(jnp.conj, slope)).astype(x.dtype)
        length = abs2(scaled := x.scaled_gradient(slope)).sum()
        return jnp.where(length > 0, _SHARE / self.rate * excess / length, 0) * x.unscaled(scaled)
