"""One Lanczos step on the final state."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import Levels
from vmcshard.batching import in_batches
from vmcshard.estimators.local import Row, rows_of
from vmcshard.estimators.observables import Context, Estimator
from vmcshard.models.ansatz import Ratios
from vmcshard.models.layers import abs2

# The local energy is computed at only this many neighbours of a sample, since the moments scatter
# far more between samples than between the neighbours of one.
NEIGHBOURS = 8
# No neighbour is less likely to be taken than this share of a typical one.
_LEAST = 0.3
# A smaller ratio of amplitudes may be rounding alone.
_ZERO = 1e-6


def _uniform(slots: jax.Array, levels: Levels, count: int) -> jax.Array:
    """Return random numbers in (0, 1], shape (n, count), seeded by each sample's slot and levels.

    They need no chain's random stream, which stored samples lack. The slots make the chains draw
    independently, so the noise of the choice shows in the error bar even if a configuration recurs.
    """
    mixing = np.random.default_rng(0).integers(2**32, size=levels.shape[1], dtype=np.uint32)
    hashes = (levels.astype(jnp.uint32) * mixing).sum(axis=1, dtype=jnp.uint32)
    seeds = jnp.stack([slots.astype(jnp.uint32), hashes], axis=1)
    keys = jax.random.wrap_key_data(seeds, impl="threefry2x32")
    return 1 - jax.vmap(lambda key: jax.random.uniform(key, (count,)))(keys)


def _some(sizes: jax.Array, uniform: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Choose a few columns of each row of `sizes` at random, and return them with their factors.

    A sum over the chosen columns, times the factors, is on average the sum over all columns.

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


def _labels(shifts: jax.Array) -> jax.Array:
    """Return a number for each change (..., sites), by which it is told from the others."""
    mixing = np.random.default_rng(0).integers(2**55, size=shifts.shape[-1], dtype=np.uint64)
    return (shifts.astype(jnp.uint64) * mixing).sum(axis=-1)


def _moments(
    ratios: Ratios, row: Row, origin: float, levels: Levels, slots: jax.Array, batch: int
) -> jax.Array:
    """Return local estimators of ⟨K⟩ to ⟨K⁴⟩ for K = H − origin, shape (n, 4).

    `row` is the Hamiltonian's. With k = (Kψ)/ψ and s = (K²ψ)/ψ, the estimators are k, |k|², k* s
    and |s|². s needs k at the connected configurations, of which a few are sampled.
    """
    first = row.local_values(len(levels)) - origin
    sites, size = levels.shape[1], row.tables.space.local_size
    second = (sum(part.sum(axis=1) for part in row.diagonal) - origin) * first

    def moments(second: jax.Array, noise: Any) -> jax.Array:
        squares = abs2(first), first.conj() * second, abs2(second) - noise
        return jnp.stack([first, *squares], axis=1).real

    if not row.connections:
        return moments(second, 0)
    every = jnp.vstack([connection.full_shifts(sites) for connection in row.connections])

    def neighbours(batch: tuple[Levels, jax.Array]) -> tuple[jax.Array, ...]:
        """Return k at each neighbour, the ratio that leads back to its sample, and its log |ψ|.

        `batch` holds the neighbours' levels, and the label of the change that leads back.
        """
        (theirs,), amplitudes = rows_of(ratios, [row.tables], batch[0])
        is_present = jnp.hstack([connection.elements for connection in theirs.connections]) != 0
        column = (is_present & (_labels(every) == batch[1][:, None])).argmax(axis=1, keepdims=True)
        back = jnp.take_along_axis(jnp.hstack(theirs.ratios), column, axis=1)[:, 0]
        return theirs.local_values(len(column)) - origin, back, amplitudes.log_modulus

    terms = jnp.hstack(row.terms[len(row.diagonal) :])
    elements = jnp.hstack([connection.elements for connection in row.connections])
    # A neighbour's chance grows only as the root of its amplitude ratio, since k is large where the
    # ratio is small. Kψ need not be small even where ψ is zero, so every neighbour keeps a chance.
    sizes = jnp.sqrt(jnp.abs(elements * terms))
    typical = sizes.sum(axis=1) / jnp.maximum(jnp.abs(elements).sum(axis=1), 1e-300)
    sizes = jnp.maximum(
        sizes, _LEAST * jnp.where(typical > 0, typical, 1)[:, None] * jnp.abs(elements)
    )
    changes, factors = _some(sizes, _uniform(slots, levels, sizes.shape[1]))
    shifts = jnp.where(factors[:, :, None] > 0, every[changes], 0)
    moved = ((levels[:, None] + shifts) % size).reshape(-1, sites), _labels(-shifts % size).ravel()
    theirs, back, logs = (a.reshape(changes.shape) for a in in_batches(neighbours, moved, batch))
    taken, element = (jnp.take_along_axis(a, changes, axis=1) for a in (terms, elements))
    # On a zero of ψ, k is relative to a tiny amplitude that stands in, and so must the ratio be.
    between_zeros = jnp.exp(logs - row.log_modulus[:, None])
    to_stand_in = element * jnp.where(back == 0, between_zeros, 1 / back)
    applied = jnp.where(jnp.abs(taken) < _ZERO * jnp.abs(element), to_stand_in, taken) * theirs
    # The neighbours' k are much alike. So the first one's is summed over all of them, and only the
    # differences from it are sampled.
    common = jnp.where(jnp.abs(taken) < _ZERO * jnp.abs(element), 0, theirs)[:, :1]
    rest = jnp.where(factors > 0, factors * (applied - taken * common), 0)
    second += (common * terms).sum(axis=1) + rest.sum(axis=1)
    # The choice of neighbours adds its variance to |s|², and priority sampling can tell that.
    return moments(second, (abs2(rest) * (1 - 1 / jnp.maximum(factors, 1))).sum(axis=1))


def lanczos(context: Context) -> Estimator:
    """Return the estimator for the lowest energy of (1 + αH)ψ, and its gain over that of ψ.

    It also gives the gain at zero variance, on the line through the two states' energies and
    variances. That is NaN if the step does not lower the variance, or noise makes it negative.
    """

    def values(ratios: Ratios, rows: list[Row], levels: Levels, slots: jax.Array) -> jax.Array:
        return _moments(ratios, rows[0], context.energy, levels, slots, context.batch)

    def finish(means: np.ndarray) -> dict[str, Any]:
        first, second, third, fourth = means
        variance, skew = second - first**2, third - 3 * first * second + 2 * first**3
        fourth += -4 * first * third + 6 * first**2 * second - 3 * first**4
        gain = further = 0.0
        if variance > 1e-24 * context.energy**2:
            half = skew / (2 * variance)
            root = math.sqrt(half**2 + variance)
            gain = variance / (half + root) if half > 0 else root - half
            alpha = -gain / variance
            square = (variance + 2 * alpha * skew + alpha**2 * fourth) / (1 + alpha**2 * variance)
            left = (square - gain**2) / variance
            further = gain / (1 - left) if 0 <= left < 1 else math.nan
        gains = {"lanczos_gain": gain, "lanczos_extrapolated_gain": further}
        return {"lanczos": context.energy + first - gain, **gains}

    changes = context.hamiltonian.changes
    size = 128 * changes + 3 * NEIGHBOURS * context.space.sites + 24 * context.hamiltonian.pieces
    return Estimator(
        values, (), min(NEIGHBOURS, changes) * changes, size, finish, unit=context.scale
    )
