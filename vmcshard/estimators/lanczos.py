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

# The moments scatter far more between samples than between the neighbours of one.
NEIGHBOURS = 8


def _uniform(slots: jax.Array, levels: Levels, count: int) -> jax.Array:
    """Numbers in (0, 1], shape (n, count), for samples that need have no stream, as stored ones.

    Chains draw independently, so the choice shows in the error bar even if a configuration recurs.
    """
    mixing = np.random.default_rng(0).integers(2**32, size=levels.shape[1], dtype=np.uint32)
    hashes = (levels.astype(jnp.uint32) * mixing).sum(axis=1, dtype=jnp.uint32)
    seeds = jnp.stack([slots.astype(jnp.uint32), hashes], axis=1)
    keys = jax.random.wrap_key_data(seeds, impl="threefry2x32")
    return 1 - jax.vmap(lambda key: jax.random.uniform(key, (count,)))(keys)


def _some(sizes: jax.Array, uniform: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A few columns of each row, and factors that make a sum over them that over all on average.

    This is priority sampling (Duffield, Lund and Thorup, J. ACM 54, 32). It is exact where a row
    has no more nonzero sizes than are taken, and gives the factor 0 to a size of 0. The largest
    size always comes first.
    """
    largest = jnp.arange(sizes.shape[1]) == sizes.argmax(axis=1, keepdims=True)
    priorities = jnp.pad(jnp.where(largest, jnp.inf, sizes / uniform), ((0, 0), (0, 1)))
    priorities, columns = jax.lax.top_k(priorities, min(NEIGHBOURS, sizes.shape[1]) + 1)
    taken = jnp.take_along_axis(sizes, columns := columns[:, :-1], axis=1)
    factors = jnp.maximum(priorities[:, -1:] / taken, 1).at[:, 0].set(1)
    return columns, jnp.where(taken > 0, factors, 0)


def _moments(
    ratios: Ratios, row: Row, origin: float, levels: Levels, slots: jax.Array, batch: int
) -> jax.Array:
    """Local estimators of ⟨K⟩, ⟨K²⟩ and ⟨K³⟩ for K = H − origin, shape (n, 3), from H's row.

    With k = (Kψ)/ψ, they are k, |k|² and k* (K²ψ)/ψ, and the last needs k of the neighbours.
    """

    def local(rows: jax.Array) -> jax.Array:
        return local_values(ratios, row.tables, rows) - origin

    first, sites = row.local_values(len(levels)) - origin, levels.shape[1]
    second = (sum(part.sum(axis=1) for part in row.diagonal) - origin) * first
    if row.connections:
        terms = jnp.hstack(row.terms[len(row.diagonal) :])
        elements = jnp.hstack([connection.elements for connection in row.connections])
        # Only the root of a ratio, since k is large where that is small.
        sizes = jnp.sqrt(jnp.abs(elements * terms))
        changes, factors = _some(sizes, _uniform(slots, levels, sizes.shape[1]))
        shifts = jnp.vstack([connection.full_shifts(sites) for connection in row.connections])
        shifts = jnp.where(factors[:, :, None] > 0, shifts[changes], 0)
        moved = (levels[:, None] + shifts) % row.tables.space.local_size
        theirs = in_batches(local, moved.reshape(-1, sites), batch).reshape(changes.shape)
        taken = factors * jnp.take_along_axis(terms, changes, axis=1)
        # Neighbours have much of k in common, and that part is summed over all of them.
        common = theirs[:, :1]
        second += (common * terms).sum(axis=1) + (taken * (theirs - common)).sum(axis=1)
    return jnp.stack([first, first.conj() * first, first.conj() * second], axis=1).real


def lanczos(context: Context) -> Recipe:
    """The lowest energy of (1 + αH)ψ, and how far it lies below that of ψ."""

    def values(ratios: Ratios, rows: list[Row], levels: Levels, slots: jax.Array) -> jax.Array:
        return _moments(ratios, rows[0], context.energy, levels, slots, context.batch)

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
    size = 128 * changes + 3 * NEIGHBOURS * context.space.sites + 24 * context.hamiltonian.pieces
    return Recipe(values, (), min(NEIGHBOURS, changes) * changes, size, finish)
