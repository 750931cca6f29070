"""One Lanczos step on the final state."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import Levels
from vmcshard.batching import in_batches
from vmcshard.estimators.local import Row, local_values
from vmcshard.estimators.observables import Context, Recipe
from vmcshard.models.ansatz import Ratios


def _moments(ratios: Ratios, row: Row, origin: float, levels: Levels, batch: int) -> jax.Array:
    """Local estimators of ⟨K⟩, ⟨K²⟩ and ⟨K³⟩ for K = H − origin, shape (n, 3), from H's row.

    With k = (Kψ)/ψ, they are k, |k|² and k* (K²ψ)/ψ, and the last needs k of every neighbour.
    """

    def local(rows: jax.Array) -> jax.Array:
        return local_values(ratios, row.tables, rows) - origin

    first = row.local_values(len(levels)) - origin
    second = (sum(part.sum(axis=1) for part in row.diagonal) - origin) * first
    for connection, ratio in zip(row.connections, row.ratios, strict=True):
        present = (connection.elements != 0) & (ratio != 0)
        shifts = jnp.where(present[:, :, None], connection.full_shifts(levels.shape[1]), 0)
        moved = (levels[:, None] + shifts) % row.tables.space.local_size
        theirs = in_batches(local, moved.reshape(-1, levels.shape[1]), batch).reshape(ratio.shape)
        second += jnp.where(present, connection.elements * ratio * theirs, 0).sum(axis=1)
    return jnp.stack([first, first.conj() * first, first.conj() * second], axis=1).real


def lanczos(context: Context) -> Recipe:
    """The lowest energy of (1 + αH)ψ, and how far it lies below that of ψ."""

    def values(ratios: Ratios, rows: list[Row], levels: Levels) -> jax.Array:
        return _moments(ratios, rows[0], context.energy, levels, context.batch)

    def finish(means: np.ndarray) -> dict[str, Any]:
        first, second, third = means
        variance, skew = second - first**2, third - 3 * first * second + 2 * first**3
        gain = 0.0
        if variance > 1e-24 * context.energy**2:
            half = skew / (2 * variance)
            root = math.sqrt(half**2 + variance)
            gain = variance / (half + root) if half > 0 else root - half
        return {"lanczos": context.energy + first - gain, "lanczos_gain": gain}

    changes = context.hamiltonian.changes
    size = changes * (3 * context.space.sites + 128) + 24 * context.hamiltonian.pieces
    return Recipe(values, (), changes * changes, size, finish)
