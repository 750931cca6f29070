"""Amplitude ratios of an RBM, with no transcendental function in the inner loops.

If a change adds δ_j to θ_j, then with u = exp(−2θ) and g = exp(−2δ)

    cosh(θ + δ) / cosh θ = e^δ (1 + u g) / (1 + u),    and u becomes u g.

g is a product over the changed sites, tabulated once a step. For real weights every term is
positive, so saturated units lose no digits, as they would with tanh θ.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from vmcshard.batching import even_size
from vmcshard.models.ansatz import Change
from vmcshard.models.layers import abs2, real_dot
from vmcshard.operators.space import Space
from vmcshard.operators.tables import Connections

# Within this, neither u nor |1 + u g|² can leave the range of float64 unnoticed.
_LARGEST_ANGLE = 80.0
# Hidden units multiplied in one pass over the (samples, changes) array.
_UNROLL = 24


class Weights(NamedTuple):
    visible: jax.Array
    """a, shape (sites,)."""
    hidden: jax.Array
    """b, shape (units,)."""
    kernel: jax.Array
    """W, shape (sites, units)."""


def _exp_in_range(angle: jax.Array) -> jax.Array:
    return jnp.where(jnp.abs(angle.real) < _LARGEST_ANGLE, jnp.exp(-2 * angle), jnp.nan)


def _in_range(product: jax.Array) -> jax.Array:
    """Overflow and underflow both stick in a product, so its end value shows them."""
    size = jnp.abs(product.real) + jnp.abs(product.imag)
    return jnp.where((size > 1e-290) & (size < 1e290), product, jnp.nan)


def _take(table: jax.Array, index: Any) -> jax.Array:
    return table.at[index].get(mode="promise_in_bounds")


def _product(factors: Sequence[jax.Array]) -> jax.Array:
    return functools.reduce(jnp.multiply, factors)


def _row_product(factors: jax.Array) -> jax.Array:
    """Folds the row first: XLA multiplies slices with vector instructions, and reduces without."""
    width = factors.shape[1] // 4
    folded = _product([factors[:, k * width : (k + 1) * width] for k in range(4)])
    return jnp.prod(folded, axis=1) * jnp.prod(factors[:, 4 * width :], axis=1)


class RBMRatios:
    def __init__(self, weights: Weights, space: Space) -> None:
        self.weights = Weights(*(w.astype(jnp.promote_types(w.dtype, "float64")) for w in weights))
        self.space = space
        # One row for each site and step; the site past the last, which pads changes, has g = 1.
        jumps = space.spacing * jnp.arange(1 - space.levels, space.levels, dtype=float)
        kernel = jnp.pad(self.weights.kernel, ((0, 1), (0, 0)))
        slope = jnp.pad(self.weights.visible, (0, 1)) + kernel.sum(axis=1)
        self.g = _exp_in_range(jumps[:, None] * kernel[:, None]).reshape(-1, kernel.shape[1])
        self.log_gain = (jumps * slope[:, None]).ravel()
        self.gain = jnp.exp(2 * self.log_gain.real)

    def _row(self, sites: jax.Array, steps: jax.Array) -> jax.Array:
        return sites * (2 * self.space.levels - 1) + (self.space.levels - 1) + steps

    def cache(self, levels: jax.Array) -> jax.Array:
        """u, shape (n, units)."""
        angles = real_dot(self.space.to_values(levels), self.weights.kernel)
        return _exp_in_range(angles + self.weights.hidden)

    def propose(
        self, cache: jax.Array, change: Change, proposed: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        rows = self._row(change.sites, change.steps).T
        gain = _product([_take(self.gain, row) for row in rows])
        before, after = 1 + cache, 1 + cache * self._g(rows)
        if jnp.iscomplexobj(cache):
            return _in_range(gain) * _in_range(_row_product(abs2(after) / abs2(before))), rows
        return _in_range(gain) * _in_range(_row_product(after / before) ** 2), rows

    def commit(self, cache: jax.Array, pending: jax.Array, accept: jax.Array) -> jax.Array:
        return cache * self._g(jnp.where(accept, pending, len(self.g) - 1))

    def _g(self, rows: Any) -> jax.Array:
        return _product([_take(self.g, row) for row in rows])

    def connected(self, levels: jax.Array, connections: Sequence[Connections]) -> list[jax.Array]:
        u = self.cache(levels)
        low = (1 + u).conj() / abs2(1 + u)
        return [self._bucket(low, u * low, connection) for connection in connections]

    def _switches(self, connections: Connections) -> list[tuple[jax.Array, list, list]]:
        """Factors of g, each as (condition, its table rows if true, its table rows if false)."""
        bucket = connections.bucket
        down = list(self._row(bucket.sites, bucket.shifts - self.space.levels).T)
        up = list(self._row(bucket.sites, bucket.shifts).T)
        if self.space.levels == 2 and self.space.total is not None and len(up) == 2:
            # An exchange: one spin's direction fixes the other's.
            return [(connections.wraps[0], [down[0], up[1]], [up[0], down[1]])]
        return [(w, [d], [u]) for w, d, u in zip(connections.wraps, down, up, strict=True)]

    def _bucket(self, low: jax.Array, high: jax.Array, connections: Connections) -> jax.Array:
        """The gain times Π_j (low_j + high_j g_j), with the changes on the vectorised axis."""
        switches = self._switches(connections)
        conditions = [condition for condition, _, _ in switches]
        unroll = even_size(low.shape[1], max(_UNROLL // len(switches), 1))

        def by_unit(array: jax.Array, fill: float) -> jax.Array:
            padding = ((0, -array.shape[1] % unroll), (0, 0))
            return jnp.pad(array.T, padding, constant_values=fill).reshape(-1, unroll, len(array))

        tables = [
            [by_unit(self._g(rows), 1) for rows in sides]
            for _, *sides in switches
        ]

        def multiply(product: jax.Array, units: tuple) -> tuple[jax.Array, None]:
            lows, highs, pairs = units
            for j in range(unroll):
                g = _product(
                    [jnp.where(c, a[j], b[j]) for c, (a, b) in zip(conditions, pairs, strict=True)]
                )
                product *= lows[j][:, None] + highs[j][:, None] * g
            return product, None

        start = jnp.ones_like(conditions[0], dtype=low.dtype)
        product, _ = jax.lax.scan(multiply, start, (by_unit(low, 1), by_unit(high, 0), tables))
        gains: list[Any] = [
            jnp.where(c, *(jnp.exp(sum(_take(self.log_gain, r) for r in rows)) for rows in sides))
            for c, *sides in switches
        ]
        return _in_range(_product(gains)) * _in_range(product)
