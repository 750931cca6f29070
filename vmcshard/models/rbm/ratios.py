"""Amplitude ratios of an RBM, with no transcendental function in the inner loops.

If a change adds δ_j to θ_j, then with u = exp(−2θ) and g = exp(−2δ)

    cosh(θ + δ) / cosh θ = e^δ (1 + u g) / (1 + u),    and u becomes u g.

g is a product over the changed sites, tabulated once a step. For real weights every term is
positive, so saturated units lose no digits, as they would with tanh θ.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from vmcshard.axes import Levels, PerSample
from vmcshard.batching import take
from vmcshard.models.ansatz import Amplitudes, Change, Ratios
from vmcshard.models.layers import abs2, exp, in_single_precision, log_cosh, real_dot, reciprocal
from vmcshard.operators.space import Space
from vmcshard.operators.tables import Connections

# The largest |Re θ| for floats of so many bits. Below it, neither u nor |1 + u g|² can leave the
# range of floats unnoticed.
_LARGEST_ANGLE = {64: 80.0, 32: 15.0}


class Weights(NamedTuple):
    """The weights of a plain RBM."""

    visible: jax.Array
    """The visible biases a, shape (sites,)."""
    hidden: jax.Array
    """The hidden biases b, shape (units,)."""
    kernel: jax.Array
    """The couplings W, shape (sites, units)."""

    @classmethod
    def of_matrix(cls, matrix: jax.Array) -> "Weights":
        """Return the weights from a matrix that is laid out as by `as_matrix`."""
        return cls(matrix[:-1, -1], matrix[-1, :-1], matrix[:-1, :-1])

    def as_matrix(self) -> jax.Array:
        """Return one matrix: W with a as a last column, b as a last row, and 0 in the corner."""
        top = jnp.column_stack([self.kernel, self.visible])
        return jnp.vstack([top, jnp.pad(self.hidden, (0, 1))])


def _exp_in_range(angle: jax.Array) -> jax.Array:
    """Return exp(−2 angle), or NaN where the angle is too large for the fast updates."""
    inside = jnp.abs(angle.real) < _LARGEST_ANGLE[jnp.finfo(angle.dtype).bits]
    return jnp.where(inside, exp(-2 * angle), jnp.nan)


def _in_range(product: jax.Array) -> jax.Array:
    """Return the product, or NaN where it is too near overflow or underflow.

    Both persist through later factors, so the final value is enough to show them.
    """
    size = jnp.abs(product.real) + jnp.abs(product.imag)
    return jnp.where((size > 1e-150) & (size < 1e150), product, jnp.nan)


def _product_of(table: jax.Array, rows: jax.Array) -> jax.Array:
    """Return the product of the k rows of a table that `rows`, shape (..., k), selects."""
    return functools.reduce(jnp.multiply, [take(table, row) for row in jnp.moveaxis(rows, -1, 0)])


def _widened(array: jax.Array) -> jax.Array:
    """Return the array in double precision."""
    return array.astype(jnp.promote_types(array.dtype, "float64"))


class RBMRatios(Ratios):
    """The amplitude ratios of an unprojected RBM in JAX. The cache of a configuration is its u.

    With `single`, the hidden units are in single precision, and long products in double. With
    `modulus`, the ratios are those of |ψ|. With a `card`, a GPU's kernel computes `ratios`.

    The tables have a row for each site and step. A change is given by its `rows` in them, shape
    (..., k), one for each of its sites.
    """

    def __init__(
        self, weights: Weights, space: Space, single: bool, modulus: bool, card: Any = None
    ) -> None:
        wide = Weights(*map(_widened, weights))
        self.weights = in_single_precision(wide) if single else wide
        self.space, self.modulus, self.card = space, modulus, card
        # One row for each site and step; the site past the last, which pads changes, has g = 1.
        jumps = space.spacing * jnp.arange(1 - space.local_size, space.local_size, dtype=float)
        angles = jumps[:, None] * jnp.pad(wide.kernel, ((0, 1), (0, 0)))[:, None]
        self.g = _exp_in_range(jax.lax.collapse(angles, 0, 2).astype(self.weights.kernel.dtype))
        # The part of a ratio that does not depend on σ: the visible bias's, and every unit's e^δ.
        self.gain = exp(
            jumps * jnp.pad(wide.visible + wide.kernel.sum(axis=1), (0, 1))[:, None]
        ).ravel()

    def rows(self, sites: Any, steps: Any) -> Any:
        """Return the tables' rows for adding `steps` to the levels of `sites`."""
        return sites * (2 * self.space.local_size - 1) + (self.space.local_size - 1) + steps

    def rows_of(self, connections: Connections) -> jax.Array:
        """Return the tables' rows for the changes of one bucket, shape (n, changes, k)."""
        bucket, wraps = connections.bucket, jnp.stack(connections.wraps, axis=-1)
        return self.rows(bucket.sites, bucket.shifts - self.space.local_size * wraps)

    def at(self, levels: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return u = exp(−2θ) of these configurations, shape (..., units), and their log ψ."""
        spins = self.space.to_values(levels)
        angles = real_dot(spins, self.weights.kernel) + self.weights.hidden
        logs = _widened(log_cosh(angles)).sum(axis=-1) + real_dot(spins, self.weights.visible)
        return _exp_in_range(angles), logs.real if self.modulus else logs

    def ratio(self, u: jax.Array, rows: jax.Array) -> jax.Array:
        """Return ψ(σ')/ψ(σ) for the change with these rows, or NaN where it is out of range."""
        low = reciprocal(1 + u)
        hidden = jnp.prod(_widened(low + u * low * _product_of(self.g, rows)), axis=-1)
        return self._with_gains(hidden, rows)

    def ratios(self, u: jax.Array, rows: jax.Array) -> jax.Array:
        """Return `ratio` for u (n, terms, units) and many changes, rows (n, changes, terms, k)."""
        if not (self.card and u.size):
            return self.ratio(u[:, None], rows)
        return self._with_gains(self.card.hidden_products(self.g, u, rows), rows)

    def _with_gains(self, hidden: jax.Array, rows: jax.Array) -> jax.Array:
        """Return the whole ratio, from the product of (1 + u g) / (1 + u) over the hidden units."""
        ratio = _in_range(_product_of(self.gain, rows) * hidden)
        return jnp.abs(ratio) if self.modulus else ratio

    def for_card(self) -> tuple[dict, dict]:
        """Return the tables and the constants with which a GPU's kernels compute `ratio`."""
        limits, space = jnp.finfo(self.g.dtype), self.space
        constants: dict = {"local_size": space.local_size, "spacing": space.spacing}
        constants |= {"modulus": self.modulus, "eps": float(limits.eps)}
        largest = math.exp(2 * _LARGEST_ANGLE[limits.bits])
        return {"g": self.g, "gains": self.gain[:, None]}, constants | {"largest_u": largest}

    def cache(self, levels: Levels) -> jax.Array:
        return self.at(levels)[0]

    def propose(self, cache: jax.Array, change: Change, proposed: Levels) -> tuple[PerSample, Any]:
        rows = self.rows(change.sites, change.steps)
        return abs2(self.ratio(cache, rows)), rows

    def commit(self, cache: jax.Array, pending: jax.Array, accept: jax.Array) -> jax.Array:
        return jnp.where(accept[..., None], cache * _product_of(self.g, pending), cache)

    def connected(
        self, levels: Levels, connections: Sequence[Connections], power: Any = None
    ) -> Amplitudes:
        u, logs = self.at(levels)
        changes = (self.rows_of(bucket)[:, :, None] for bucket in connections)
        ratios = [self.ratios(u[:, None], rows)[..., 0] for rows in changes]
        return Amplitudes(ratios, logs.real, jnp.zeros(len(u), bool))
