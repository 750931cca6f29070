"""Local values of an operator. They need only one device's samples."""

import jax
import jax.numpy as jnp

from vmcshard.models.ansatz import Ratios
from vmcshard.operators.tables import Tables


def local_values(ratios: Ratios, tables: Tables, levels: jax.Array) -> jax.Array:
    """O_loc(σ) = Σ_σ' ⟨σ|O|σ'⟩ ψ(σ')/ψ(σ), shape (n,), for levels (n, sites)."""
    values, connections = tables.connect(levels)
    if connections:
        for connection, ratio in zip(
            connections, ratios.connected(levels, connections), strict=True
        ):
            elements = connection.elements
            values += jnp.where(elements != 0, elements * ratio, 0).sum(axis=1)
    return values
