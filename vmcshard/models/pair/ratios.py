"""Amplitude ratios and derivatives of a projected pair product, from B = f[U, D]⁻¹ of each term.

Let the up spin i = U_a and the down spin j = D_b change places. With y = f[j, D] B, x = B f[U, i]
and s = f[j, i] − y · f[U, i], the determinant and its sign gain the factor −R, where

    R  = s B_ba + x_b y_a
    B' = B + ((B_ba x̃ − x_b B_·a) ⊗ ỹ − (s B_·a + y_a x̃) ⊗ B_b·) / R,

and x̃ and ỹ are x and y with 1 taken from x_b and from y_a. For k exchanges at once the factor is
(−1)^k det [[y_a, s], [−B_ba, x_b]], with a block of k × k in place of each number.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import Levels, PerSample
from vmcshard.batching import materialized
from vmcshard.models.ansatz import Amplitudes, Change, Parameters
from vmcshard.models.layers import abs2, exp, in_single_precision, real_dot, tanh
from vmcshard.models.on_card import Products
from vmcshard.models.pair.determinant import inverted, log_det, pivot_limits
from vmcshard.models.pair.module import lists
from vmcshard.models.pair.sharing import Matrices
from vmcshard.models.projected import Projected, envelope_of, is_node
from vmcshard.models.rbm.ratios import RBMRatios, Weights
from vmcshard.operators.tables import Connections

# An update of the inverse loses as many digits as its ratio is far from 1. Below this ratio, or
# above its reciprocal, the cache is stale and must be computed anew.
_LEAST_RATIO = {64: 1e-5, 32: 3e-4}


class _Term(NamedTuple):
    """The numbers that the fast updates keep for one term of one configuration."""

    spins: jax.Array
    ups: jax.Array
    """The list U of the sites that select rows of f."""
    downs: jax.Array
    """The list D of the sites, and unpaired orbitals, that select columns of f."""
    place: jax.Array
    """The position of each site within its list, U or D."""
    inverse: jax.Array
    """The matrix B = f[U, D]⁻¹."""
    fields: jax.Array
    """The product σ v of the Jastrow factor."""
    u: jax.Array
    """The value exp(−2σW) of each hidden unit."""


class _Cache(NamedTuple):
    kept: _Term
    """The numbers of every term, with the leading axes (n, terms)."""
    terms: jax.Array
    """The terms c_k φ_k on a common scale, shape (n, terms)."""
    stale: jax.Array
    """Whether an update has cost an inverse too many digits, shape (n,)."""


def _over_terms(function: Any) -> Any:
    """Return the function of one term, mapped over the leading axes (n, terms)."""
    return jax.vmap(jax.vmap(function))


def _pair_gradients(
    shares: jax.Array, inverses: jax.Array, as_up: jax.Array, as_down: jax.Array
) -> jax.Array:
    """Return ∂ log ψ/∂f of each sample, as the kernel `kernels.gpu.local.pair_gradients` does."""

    def of_term(inverse: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.where((a[:, None] | b) >= 0, inverse.T[a[:, None], b], 0)

    return (shares[..., None, None] * _over_terms(of_term)(inverses, as_up, as_down)).sum(axis=1)


class PairRatios(Products):
    """The amplitude ratios and gradients of a projected pair product in JAX.

    If the ansatz has a `card`, its kernels give the inverses and the longest loops.

    `up` is the value of the spins in U. With `single`, the inverses and the hidden units are in
    single precision. `rows` turns the results of `gradients` into a Jacobian. If it is given,
    `connected` returns that too.
    """

    goes_stale = True

    def __init__(
        self,
        ansatz: Projected,
        parameters: Parameters,
        matrices: Matrices,
        up: int,
        single: bool,
        rows: Callable | None = None,
    ) -> None:
        self.ansatz, self.parameters, self.up, self.rows = ansatz, parameters, up, rows
        f, self.v, w = (a.astype(jnp.promote_types(a.dtype, float)) for a in matrices)
        self.f = jnp.pad(
            in_single_precision(f) if single else f, ((0, f.shape[1] - len(f)), (0, 0))
        )
        self.least_ratio = _LEAST_RATIO[jnp.finfo(self.f.dtype).bits]
        a, b = (jnp.zeros(length, w.dtype) for length in w.shape)
        self.hidden = RBMRatios(Weights(a, b, w), ansatz.space, single, False, ansatz.card)
        projector = ansatz.projector
        self.slots = np.argsort(projector.elements[:, :-2], axis=1).astype(np.int32)
        self.signs = (1 - 2 * projector.masks).astype(np.int8)
        angles = np.zeros(len(f)) if projector.angles is None else projector.angles
        self.turns = jnp.asarray(1j * angles / ansatz.space.spacing)

    def _inverted(self, ups: jax.Array, downs: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return f[U, D]⁻¹ and log det f[U, D] for lists of shape (n, terms, k)."""
        if not (card := self.ansatz.card):
            return _over_terms(inverted)(self.f[ups[..., None], downs[..., None, :]])
        rows, columns = (jax.lax.collapse(sites, 0, 2) for sites in (ups, downs))
        inverse, log = card.invert(self.f, rows, columns, pivot_limits(self.f.dtype))
        return inverse.reshape(*ups.shape, -1), log.reshape(ups.shape[:2])

    def _at(self, levels: Levels) -> tuple[_Cache, jax.Array, jax.Array]:
        """Return the cache of these configurations, computed from scratch, and two logarithms.

        The first is that of the terms' scale, and the second that of each term's determinant.
        """
        moved = self.ansatz.moved(levels)
        spins = self.ansatz.space.to_values(moved)
        ups, downs = lists(spins == self.up, len(self.f))
        inverse, log_dets = self._inverted(ups, downs)
        place = jnp.argsort(jnp.concatenate([ups, downs], -1)).astype(np.int32) % ups.shape[-1]
        fields, (u, logs) = real_dot(spins, self.v), self.hidden.at(moved)
        logs += log_dets + 1j * np.pi * (ups.sum(axis=-1) % 2) + (fields * spins).sum(axis=-1) / 2
        terms, top = self.ansatz.weighted(self.parameters, levels, logs)
        kept = _Term(spins, ups, downs, place, inverse, fields, u)
        return _Cache(kept, terms, jnp.zeros(len(levels), bool)), top, log_dets

    @property
    def _is_real(self) -> bool:
        """Whether ψ is the real part of the sum of the terms, which are always held as complex."""
        projector = self.ansatz.projector
        return projector.real or not (jnp.iscomplexobj(self.f) or projector.is_complex)

    def _total(self, terms: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the sum ψ of the terms, and whether it is a node, where ψ gets a tiny value."""
        total = terms.sum(axis=1).real if self._is_real else terms.sum(axis=1)
        node, floor = is_node(terms, total, self.f.dtype)
        return jnp.where(node, floor, total), node

    def _ups_first(self, term: _Term, sites: jax.Array) -> list[jax.Array]:
        """Split the changed sites (..., 2k) into the k that are in U and the k that are in D."""
        is_down = term.spins[sites] != self.up
        if sites.shape[-1] == 2:  # a sort would be far slower
            return jnp.split(jnp.where(is_down[..., :1], sites[..., ::-1], sites), 2, axis=-1)
        order = jnp.argsort(is_down, axis=-1, stable=True)
        return jnp.split(jnp.take_along_axis(sites, order, axis=-1), 2, axis=-1)

    def _jastrow(self, term: _Term, sites: jax.Array) -> jax.Array:
        """Return the ratio of the Jastrow factor and the phase, if the sites (..., k) flip."""
        jumps = -2 * term.spins[sites]
        among = (self.v[sites[..., None], sites[..., None, :]] * jumps[..., None, :]).sum(axis=-1)
        exponent = jumps * (term.fields[sites] + self.turns[sites] + among / 2)
        return exp(exponent.sum(axis=-1))

    def _rows(self, term: _Term, sites: jax.Array) -> jax.Array:
        """Return the rows of the hidden units' tables for a flip of these sites."""
        return self.hidden.rows(sites, -2 * term.spins[sites] // self.ansatz.space.spacing)

    def _exchanged(self, term: _Term, sites: jax.Array) -> tuple[_Term, jax.Array, jax.Array]:
        """Return the term after an exchange of the spins on two sites, and two ratios.

        The first ratio is that of the signed determinants, and the second that of the other
        factors.
        """
        (i,), (j,) = self._ups_first(term, sites)
        inverse, a, b, u = term.inverse, term.place[i], term.place[j], self.f[term.ups, i]
        y, x = self.f[j, term.downs] @ inverse, inverse @ u
        s, corner, column = self.f[j, i] - y @ u, inverse[b, a], inverse[:, a]
        ratio, lowered = s * corner + x[b] * y[a], x.at[b].add(-1)
        change = jnp.outer(corner * lowered - x[b] * column, y.at[a].add(-1))
        change -= jnp.outer(s * column + y[a] * lowered, inverse[b])
        after = _Term(
            term.spins.at[sites].multiply(-1),
            term.ups.at[a].set(j),
            term.downs.at[b].set(i),
            term.place.at[j].set(a).at[i].set(b),
            inverse + change / ratio,
            term.fields + 2 * self.up * (self.v[j] - self.v[i]),
            self.hidden.commit(term.u, self._rows(term, sites), jnp.asarray(True)),
        )
        hidden = self.hidden.ratio(term.u, self._rows(term, sites))
        return after, -ratio, self._jastrow(term, sites) * hidden

    def _ratios(self, term: _Term, changes: list[jax.Array]) -> list[jax.Array]:
        """Return a term's φ(σ')/φ(σ) but for hidden units, for each array (changes, k)."""
        f, ups, downs, inverse = self.f, term.ups, term.downs, term.inverse
        y, columns = f[downs[:, None], downs] @ inverse, f[ups[:, None], ups]
        x, y_columns = inverse @ columns, y @ columns

        def ratio(sites: jax.Array) -> jax.Array:
            count, size = sites.shape
            if size % 2:
                return jnp.zeros(count, f.dtype)
            i, j = self._ups_first(term, sites)
            i, j = i[:, None], j[..., None]
            at = term.place[j], term.place[i]
            (y_a, s), (corner, x_b) = (y[at], f[j, i] - y_columns[at]), (inverse[at], x[at])
            if size == 2:
                determinant = (y_a * x_b + s * corner)[:, 0, 0]
            else:
                determinant = exp(log_det(jnp.block([[y_a, s], [-corner, x_b]])))
            determinant = determinant if jnp.iscomplexobj(f) else determinant.real
            return (-1) ** (size // 2) * determinant * self._jastrow(term, sites)

        return list(map(ratio, changes))

    def cache(self, levels: Levels) -> _Cache:
        return self._at(levels)[0]

    def log_values(self, levels: Levels) -> PerSample:
        """Return log ψ of each configuration."""
        cache, top, _ = self._at(levels)
        return top + jnp.log(self._total(cache.terms)[0] + 0j)

    def for_card(self, levels: Levels) -> tuple[dict, dict, dict]:
        ((kept, terms, _), _, logs), (shared, constants) = self._at(levels), self.hidden.for_card()
        phases = exp(1j * logs.imag) if jnp.iscomplexobj(self.f) else jnp.cos(logs.imag)
        rows, signs = self.ansatz.changes()
        shared |= {"seen": rows, "signs": signs, "v": self.v, "f": self.f}
        by_term = {"ups": kept.ups, "downs": kept.downs, "places": kept.place}
        scratch = jnp.zeros(kept.ups.shape, self.f.dtype)
        by_term |= dict.fromkeys(("left", "right", "x", "y"), scratch)
        by_term |= {"inverses": kept.inverse, "fields": kept.fields}
        own = {
            "values": terms / jnp.abs(self._total(terms)[0])[:, None] / phases,
            "determinants": phases,
            "logs": logs.real,
            "order": kept.ups[:, 0, :, None],
            "u": kept.u.mT if kept.u.size else None,
            **{name: jnp.moveaxis(array, 1, -1) for name, array in by_term.items()},
        }
        constants |= {"real": self._is_real, "up": self.up, "least_ratio": self.least_ratio}
        return shared, own, constants | pivot_limits(self.f.dtype)

    def propose(self, cache: _Cache, change: Change, proposed: Levels) -> tuple[PerSample, _Cache]:
        sites = jnp.asarray(self.slots.T)[change.sites].swapaxes(1, 2)
        kept, ratios, factors = _over_terms(self._exchanged)(cache.kept, sites)
        terms = (
            cache.terms * ratios * factors * jnp.asarray(self.signs.T)[change.sites].prod(axis=1)
        )
        ratio = abs2(self._total(terms)[0]) / abs2(self._total(cache.terms)[0])
        ratio = jnp.where((ratio > 0) & jnp.isfinite(ratio), ratio, jnp.nan)
        mild = (jnp.abs(jnp.log(jnp.abs(ratios))) < -np.log(self.least_ratio)).all(axis=1)
        return jnp.where(change.steps.any(axis=1), ratio, 0), _Cache(kept, terms, ~mild)

    def commit(self, cache: _Cache, pending: _Cache, accept: PerSample) -> _Cache:
        return jax.tree.map(lambda new, old: jax.vmap(jnp.where)(accept, new, old), pending, cache)

    def _shares(self, terms: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Return each term divided by ψ, then ψ itself, and whether it is a node."""
        total, node = self._total(terms)
        # The terms cancel by symmetry, which the Hamiltonian keeps, so a node carries no weight.
        return jnp.where(node[:, None], 0, terms / total[:, None]), total, node

    def connected(
        self, levels: Levels, connections: Sequence[Connections], power: Any = None
    ) -> Amplitudes:
        cache, top, _ = self._at(levels)
        shares, total, node = self._shares(cache.terms)
        changes = [jnp.asarray(self.slots)[:, c.bucket.sites] for c in connections]
        found = jax.vmap(jax.vmap(self._ratios), (0, None))(cache.kept, changes)
        changed = []
        for connection, sites, part in zip(connections, changes, found, strict=True):
            rows = jax.vmap(jax.vmap(self._rows), (0, None))(cache.kept, sites)
            part *= self.hidden.ratios(cache.kept.u, rows.swapaxes(1, 2)).mT
            part *= jnp.asarray(self.signs)[:, connection.bucket.sites].prod(axis=2)
            changed.append(shares[..., None] * part)
        sums = (terms.sum(axis=1) for terms in changed)
        ratios = [part if jnp.iscomplexobj(total) else part.real for part in sums]
        logs = jnp.where(node, -jnp.inf, top + jnp.log(jnp.abs(total)))
        jacobian = self.rows(*self.gradients(cache)) if self.rows else None
        return Amplitudes(
            ratios, logs, node, envelope_of(shares, logs, changed, 1, power), jacobian
        )

    def gradients(self, cache: _Cache) -> tuple[Matrices, jax.Array]:
        """Return ∂ log ψ by each entry of f, v and W, and each term's share of ψ.

        The derivatives have the shape (n, rows, columns).
        """
        kept, shares, sites = cache.kept, self._shares(cache.terms)[0], self.ansatz.space.sites
        shares = shares.astype(jnp.promote_types(self.f.dtype, "complex64"))

        def outer(right: jax.Array) -> jax.Array:
            return real_dot(materialized(kept.spins.mT), shares[..., None] * right)

        is_up = jnp.pad(kept.spins == self.up, ((0, 0), (0, 0), (0, len(self.f) - sites)))
        places = jnp.where(is_up, kept.place, -1)[..., :sites], jnp.where(is_up, -1, kept.place)
        summed = self.ansatz.card.pair_gradients if self.ansatz.card else _pair_gradients
        pairs = summed(shares, kept.inverse, *places)
        slopes = tanh(real_dot(kept.spins, self.hidden.weights.kernel))
        return Matrices(pairs, outer(kept.spins) / 2, outer(slopes)), shares
