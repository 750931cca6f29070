"""Ratios and updates of a Pfaffian, from B = F[o, o]⁻¹ for the occupied orbitals o.

Let r_i = F[ī, o] be the row of the orbital ī that site i leaves empty, and y_i = r_i B. If k sites
flip, the Pfaffian gains the factor Pf S. The matrix S has two rows for each of these sites, and
between the sites i and j the block

    [[B_ij, y_ji], [−y_ij, F[ī, j̄] + y_i · r_j]].

The inverse becomes B + Gᵀ S⁻¹ G, where G has the rows B_i and e_i − y_i for each site.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.models.layers import exp
from vmcshard.models.pair.determinant import least_pivot, pivot_limits
from vmcshard.models.pair.ratios import Fermions, over_terms, summed_inverses
from vmcshard.models.pfaffian.module import occupied
from vmcshard.models.pfaffian.skew import inverted


def _blocks(b: jax.Array, y: jax.Array, z: jax.Array) -> jax.Array:
    """Return S from its entries B_ij, y_ij and z_ij, each of the shape (..., k, k)."""
    z = (z - z.mT) / 2
    rows = jnp.stack([jnp.stack([b, y.mT], -1), jnp.stack([-y, z], -1)], -3)
    return rows.reshape(*b.shape[:-2], 2 * b.shape[-1], -1)


def _inverted_small(s: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the results of `inverted` for S, whose entries may rightly differ by many digits."""
    return inverted(s, pivot_limits(s.dtype)["tiny"])


def _pfaffian(s: jax.Array) -> jax.Array:
    """Return the Pfaffian of each small matrix, by its formula where that is short."""
    if s.shape[-1] == 2:
        return s[..., 0, 1]
    if s.shape[-1] == 4:
        a, b, c = (s[..., 0, i] * s[..., j, k] for i, j, k in ((1, 2, 3), (2, 3, 1), (3, 1, 2)))
        return a + b + c
    found = exp(jnp.vectorize(lambda one: _inverted_small(one)[1], signature="(n,n)->()")(s))
    return (found if jnp.iscomplexobj(s) else found.real).astype(s.dtype)


class Pfaffians(Fermions):
    """The Pfaffians of a projection's terms. All that is kept of one is its inverse."""

    def __init__(self, f: jax.Array, card: Any) -> None:
        self.f, self.card = jnp.asarray(f), card

    def at(self, spins: jax.Array) -> tuple[jax.Array, jax.Array, int]:
        orbitals, least = occupied(spins), least_pivot(self.f)
        if self.card:
            inverse, logs = self.card.invert_skew(self.f, jax.lax.collapse(orbitals, 0, 2), least)
            return inverse.reshape(*orbitals.shape, -1), logs.reshape(orbitals.shape[:2]), 0
        matrices = self.f[orbitals[..., None], orbitals[..., None, :]]
        inverse, logs = over_terms(lambda one: inverted(one, least))(matrices)
        return inverse, logs, 0

    def flipped(self, kept: Any, spins: jax.Array, sites: jax.Array) -> tuple[Any, jax.Array]:
        orbitals, is_used = occupied(spins), sites < len(spins)
        empty = orbitals[sites] ^ 1
        r, b = (rows * is_used[:, None] for rows in (self.f[empty[:, None], orbitals], kept[sites]))
        y, both = r @ kept, is_used[:, None] & is_used
        z = self.f[empty[:, None], empty] * both + y @ r.T
        # An unused slot gets the block of a flip that changes nothing.
        s = _blocks(
            b[:, sites] * both, jnp.where(both, y[:, sites], np.eye(len(sites), dtype=int)), z
        )
        own = (sites[:, None] == np.arange(len(kept))) & is_used[:, None]
        g = jnp.stack([b, own - y], axis=1).reshape(len(s), -1)
        return kept + g.T @ _inverted_small(s)[0] @ g, _pfaffian(s)

    def ratios(self, kept: Any, spins: jax.Array, changes: list[jax.Array]) -> list[jax.Array]:
        orbitals = occupied(spins)
        empty = orbitals[: len(spins)] ^ 1
        y = (r := self.f[empty[:, None], orbitals]) @ kept
        z = self.f[empty[:, None], empty] + y @ r.T
        among = ((sites[..., None], sites[:, None]) for sites in changes)
        return [_pfaffian(_blocks(kept[at], y[at], z[at])) for at in among]

    def gradients(self, kept: Any, spins: jax.Array, shares: jax.Array) -> jax.Array:
        rows = np.arange(len(self.f), dtype=np.int32)
        places = jnp.where(occupied(spins)[..., rows // 2] == rows, rows // 2, -1)
        return summed_inverses(self.card, shares / 2, kept, places, places)

    def for_card(self, kept: Any, spins: jax.Array) -> tuple[dict, dict, dict]:
        own = {"orbitals": occupied(spins).mT, "inverses": jnp.moveaxis(kept, 1, -1)}
        return {"floor": least_pivot(self.f)}, own, {}
