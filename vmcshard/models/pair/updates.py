"""Ratios and updates of a pair product's determinant, from B = f[U, D]⁻¹.

Let the up spin i = U_a and the down spin j = D_b change places. With y = f[j, D] B, x = B f[U, i]
and s = f[j, i] − y · f[U, i], the determinant and its sign gain the factor −R, where

    R  = s B_ba + x_b y_a
    B' = B + ((B_ba x̃ − x_b B_·a) ⊗ ỹ − (s B_·a + y_a x̃) ⊗ B_b·) / R,

and x̃ and ỹ are x and y with 1 taken from x_b and from y_a. For k exchanges at once the factor is
(−1)^k det [[y_a, s], [−B_ba, x_b]], with a block of k × k in place of each number.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.models.layers import exp
from vmcshard.models.pair.determinant import inverted, log_det, pivot_limits
from vmcshard.models.pair.module import lists
from vmcshard.models.pair.ratios import Fermions, over_terms, summed_inverses


class _Matrix(NamedTuple):
    """The numbers that the fast updates keep of one determinant."""

    ups: jax.Array
    """The list U of the sites that select rows of f."""
    downs: jax.Array
    """The list D of the sites, and unpaired orbitals, that select columns of f."""
    place: jax.Array
    """The position of each site within its list, U or D."""
    inverse: jax.Array
    """The matrix B = f[U, D]⁻¹."""


class Determinants(Fermions):
    """The determinants of a pair product's terms. `up` is the value of the spins in U."""

    def __init__(self, f: jax.Array, up: int, card: Any) -> None:
        self.f, self.up, self.card = jnp.pad(f, ((0, f.shape[1] - len(f)), (0, 0))), up, card

    def _inverted(self, ups: jax.Array, downs: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return f[U, D]⁻¹ and log det f[U, D] for lists of shape (n, terms, k)."""
        if not self.card:
            return over_terms(inverted)(self.f[ups[..., None], downs[..., None, :]])
        rows, columns = (jax.lax.collapse(sites, 0, 2) for sites in (ups, downs))
        inverse, log = self.card.invert(self.f, rows, columns, pivot_limits(self.f.dtype))
        return inverse.reshape(*ups.shape, -1), log.reshape(ups.shape[:2])

    def at(self, spins: jax.Array) -> tuple[_Matrix, jax.Array, jax.Array]:
        ups, downs = lists(spins == self.up, len(self.f))
        inverse, logs = self._inverted(ups, downs)
        place = jnp.argsort(jnp.concatenate([ups, downs], -1)).astype(np.int32) % ups.shape[-1]
        return _Matrix(ups, downs, place, inverse), logs, ups.sum(axis=-1) % 2

    def _ups_first(self, spins: jax.Array, sites: jax.Array) -> list[jax.Array]:
        """Split the changed sites (..., 2k) into the k that are in U and the k that are in D."""
        is_down = spins[sites] != self.up
        if sites.shape[-1] == 2:  # a sort would be far slower
            return jnp.split(jnp.where(is_down[..., :1], sites[..., ::-1], sites), 2, axis=-1)
        order = jnp.argsort(is_down, axis=-1, stable=True)
        return jnp.split(jnp.take_along_axis(sites, order, axis=-1), 2, axis=-1)

    def flipped(self, kept: _Matrix, spins: jax.Array, sites: jax.Array) -> tuple[Any, jax.Array]:
        (i,), (j,) = self._ups_first(spins, sites)
        inverse, a, b, u = kept.inverse, kept.place[i], kept.place[j], self.f[kept.ups, i]
        y, x = self.f[j, kept.downs] @ inverse, inverse @ u
        s, corner, column = self.f[j, i] - y @ u, inverse[b, a], inverse[:, a]
        ratio, lowered = s * corner + x[b] * y[a], x.at[b].add(-1)
        change = jnp.outer(corner * lowered - x[b] * column, y.at[a].add(-1))
        change -= jnp.outer(s * column + y[a] * lowered, inverse[b])
        after = _Matrix(
            kept.ups.at[a].set(j),
            kept.downs.at[b].set(i),
            kept.place.at[j].set(a).at[i].set(b),
            inverse + change / ratio,
        )
        return after, -ratio

    def ratios(self, kept: _Matrix, spins: jax.Array, changes: list[jax.Array]) -> list[jax.Array]:
        f, (ups, downs, place, inverse) = self.f, kept
        y, columns = f[downs[:, None], downs] @ inverse, f[ups[:, None], ups]
        x, y_columns = inverse @ columns, y @ columns

        def ratio(sites: jax.Array) -> jax.Array:
            count, size = sites.shape
            if size % 2:
                return jnp.zeros(count, f.dtype)
            i, j = self._ups_first(spins, sites)
            i, j = i[:, None], j[..., None]
            at = place[j], place[i]
            (y_a, s), (corner, x_b) = (y[at], f[j, i] - y_columns[at]), (inverse[at], x[at])
            if size == 2:
                determinant = (y_a * x_b + s * corner)[:, 0, 0]
            else:
                determinant = exp(log_det(jnp.block([[y_a, s], [-corner, x_b]])))
            return (-1) ** (size // 2) * (determinant if jnp.iscomplexobj(f) else determinant.real)

        return list(map(ratio, changes))

    def gradients(self, kept: _Matrix, spins: jax.Array, shares: jax.Array) -> jax.Array:
        sites = spins.shape[-1]
        is_up = jnp.pad(spins == self.up, ((0, 0), (0, 0), (0, len(self.f) - sites)))
        places = jnp.where(is_up, kept.place, -1)[..., :sites], jnp.where(is_up, -1, kept.place)
        return summed_inverses(self.card, shares, kept.inverse, *places)

    def for_card(self, kept: _Matrix, spins: jax.Array) -> tuple[dict, dict, dict]:
        by_term = {"ups": kept.ups, "downs": kept.downs, "places": kept.place}
        scratch = jnp.zeros(kept.ups.shape, self.f.dtype)
        by_term |= dict.fromkeys(("left", "right", "x", "y"), scratch) | {"inverses": kept.inverse}
        own = {name: jnp.moveaxis(array, 1, -1) for name, array in by_term.items()}
        return {}, own | {"order": kept.ups[:, 0, :, None]}, {"up": self.up}
