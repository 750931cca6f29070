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

from vmcshard.axes import Levels, PerSample
from vmcshard.models.ansatz import Amplitudes, Change
from vmcshard.models.layers import abs2, exp, in_single_precision, log_cosh, real_dot, reciprocal
from vmcshard.operators.space import Space
from vmcshard.operators.tables import Connections

# Within these, by bits, neither u nor |1 + u g|² can leave the range of floats unnoticed.
_LARGEST_ANGLE = {64: 80.0, 32: 15.0}


class Weights(NamedTuple):
    visible: jax.Array
    """a, shape (sites,)."""
    hidden: jax.Array
    """b, shape (units,)."""
    kernel: jax.Array
    """W, shape (sites, units)."""

    @classmethod
    def of_matrix(cls, matrix: jax.Array) -> "Weights":
        return cls(matrix[:-1, -1], matrix[-1, :-1], matrix[:-1, :-1])

    def as_matrix(self) -> jax.Array:
        """W with a as a last column and b as a last row, and 0 in the corner."""
        top = jnp.column_stack([self.kernel, self.visible])
        return jnp.vstack([top, jnp.pad(self.hidden, (0, 1))])


def _exp_in_range(angle: jax.Array) -> jax.Array:
    inside = jnp.abs(angle.real) < _LARGEST_ANGLE[jnp.finfo(angle.dtype).bits]
    return jnp.where(inside, exp(-2 * angle), jnp.nan)


def _in_range(product: jax.Array) -> jax.Array:
    """Overflow and underflow both stick in a product, so its end value shows them."""
    size = jnp.abs(product.real) + jnp.abs(product.imag)
    return jnp.where((size > 1e-150) & (size < 1e150), product, jnp.nan)


def take(table: Any, index: Any) -> jax.Array:
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds")


def _product_of(table: jax.Array, rows: jax.Array) -> jax.Array:
    """Of the rows (..., k) of a table."""
    return functools.reduce(jnp.multiply, [take(table, row) for row in jnp.moveaxis(rows, -1, 0)])


def _widened(array: jax.Array) -> jax.Array:
    return array.astype(jnp.promote_types(array.dtype, "float64"))


class RBMRatios:
    """With `single`, the hidden units are in single precision, and long products in double.

    With `modulus`, they are those of |ψ|.
    A change is given by its `rows` in the tables, shape (..., k), one for each of its sites.
    """

    def __init__(self, weights: Weights, space: Space, single: bool, modulus: bool) -> None:
        wide = Weights(*map(_widened, weights))
        self.weights = in_single_precision(wide) if single else wide
        self.space, self.modulus = space, modulus
        # One row for each site and step; the site past the last, which pads changes, has g = 1.
        jumps = space.spacing * jnp.arange(1 - space.local_size, space.local_size, dtype=float)
        angles = jumps[:, None] * jnp.pad(wide.kernel, ((0, 1), (0, 0)))[:, None]
        self.g = _exp_in_range(
            angles.reshape(-1, angles.shape[2]).astype(self.weights.kernel.dtype)
        )
        self.gain = exp(
            jumps * jnp.pad(wide.visible + wide.kernel.sum(axis=1), (0, 1))[:, None]
        ).ravel()

    def rows(self, sites: Any, steps: Any) -> Any:
        return sites * (2 * self.space.local_size - 1) + (self.space.local_size - 1) + steps

    def rows_of(self, connections: Connections) -> jax.Array:
        """Shape (n, changes, k)."""
        bucket, wraps = connections.bucket, jnp.stack(connections.wraps, axis=-1)
        return self.rows(bucket.sites, bucket.shifts - self.space.local_size * wraps)

    def at(self, levels: jax.Array) -> tuple[jax.Array, jax.Array]:
        """u, shape (..., units), and log ψ."""
        spins = self.space.to_values(levels)
        angles = real_dot(spins, self.weights.kernel) + self.weights.hidden
        logs = _widened(log_cosh(angles)).sum(axis=-1) + real_dot(spins, self.weights.visible)
        return _exp_in_range(angles), logs.real if self.modulus else logs

    def ratio(self, u: jax.Array, rows: jax.Array) -> jax.Array:
        low = reciprocal(1 + u)
        hidden = jnp.prod(_widened(low + u * low * _product_of(self.g, rows)), axis=-1)
        ratio = _in_range(_product_of(self.gain, rows) * hidden)
        return jnp.abs(ratio) if self.modulus else ratio

    def cache(self, levels: Levels) -> jax.Array:
        return self.at(levels)[0]

    def propose(self, cache: jax.Array, change: Change, proposed: Levels) -> tuple[PerSample, Any]:
        rows = self.rows(change.sites, change.steps)
        return abs2(self.ratio(cache, rows)), rows

    def commit(self, cache: jax.Array, pending: jax.Array, accept: jax.Array) -> jax.Array:
        return jnp.where(accept[..., None], cache * _product_of(self.g, pending), cache)

    def connected(self, levels: Levels, connections: Sequence[Connections]) -> Amplitudes:
        u, logs = self.at(levels)
        ratios = [self.ratio(u[:, None], self.rows_of(bucket)) for bucket in connections]
        return Amplitudes(ratios, logs.real, jnp.zeros(len(u), bool))
