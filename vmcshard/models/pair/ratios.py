"""Amplitude ratios and derivatives of a projected pair product or Pfaffian, in JAX."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import Levels, PerSample
from vmcshard.batching import materialized
from vmcshard.models.ansatz import Amplitudes, Change, Parameters
from vmcshard.models.layers import abs2, exp, in_single_precision, real_dot, tanh
from vmcshard.models.on_card import Products
from vmcshard.models.pair.determinant import pivot_limits
from vmcshard.models.pair.sharing import Matrices
from vmcshard.models.projected import Projected, envelope_of, is_node
from vmcshard.models.rbm.ratios import RBMRatios, Weights
from vmcshard.operators.tables import Connections

# An update of the inverse loses as many digits as its ratio is far from 1. Below this ratio, or
# above its reciprocal, the cache is stale and must be computed anew.
_LEAST_RATIO = {64: 1e-5, 32: 3e-4}


class Fermions(Protocol):
    """The determinants or Pfaffians of a projection's terms, with their fast updates.

    The argument `kept` of its methods holds the numbers that these updates need, such as the
    inverse of the matrix.
    """

    f: jax.Array

    def at(self, spins: jax.Array) -> tuple[Any, jax.Array, Any]:
        """Return the kept numbers for spins (n, terms, sites), with a logarithm and a parity.

        The logarithm is that of each term's determinant or Pfaffian. The term has a further sign −1
        where the parity is 1.
        """

    def flipped(self, kept: Any, spins: jax.Array, sites: jax.Array) -> tuple[Any, jax.Array]:
        """Return one term's kept numbers after these sites have flipped, and its matrix's ratio."""

    def ratios(self, kept: Any, spins: jax.Array, changes: list[jax.Array]) -> list[jax.Array]:
        """Return one term's ratios for each array of flips, which has the shape (changes, k)."""

    def gradients(self, kept: Any, spins: jax.Array, shares: jax.Array) -> jax.Array:
        """Return ∂ log ψ by each entry of f, given each term's share of ψ."""

    def for_card(self, kept: Any, spins: jax.Array) -> tuple[dict, dict, dict]:
        """Return the matrices' part of `Products.for_card`."""


class _Term(NamedTuple):
    """The numbers that the fast updates keep for one term of one configuration."""

    spins: jax.Array
    matrix: Any
    """The numbers from which the `Fermions` update the term's determinant or Pfaffian."""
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


def over_terms(function: Any) -> Any:
    """Return the function of one term, mapped over the leading axes (n, terms)."""
    return jax.vmap(jax.vmap(function))


def summed_inverses(
    card: Any, shares: jax.Array, inverses: jax.Array, as_row: jax.Array, as_column: jax.Array
) -> jax.Array:
    """Return Σ share · B_ba over the terms of each sample, for each entry of f.

    The last two arguments give the place a of each row of f in a term's matrix, and the place b of
    each column. They are −1 for those that it lacks.
    """
    if card:
        return card.pair_gradients(shares, inverses, as_row, as_column)

    def of_term(inverse: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.where((a[:, None] | b) >= 0, inverse.T[a[:, None], b], 0)

    return (shares[..., None, None] * over_terms(of_term)(inverses, as_row, as_column)).sum(axis=1)


class PairRatios(Products):
    """The amplitude ratios and gradients of a projected pair product or Pfaffian in JAX.

    If the ansatz has a `card`, its kernels give the inverses and the longest loops.

    `fermions` makes the matrices from f. With `single`, these and the hidden units are in single
    precision. `rows` turns the results of `gradients` into a Jacobian. If it is given, `connected`
    returns that too.
    """

    goes_stale = True

    def __init__(
        self,
        ansatz: Projected,
        parameters: Parameters,
        matrices: Matrices,
        fermions: Callable[[jax.Array], Fermions],
        single: bool,
        rows: Callable | None = None,
    ) -> None:
        self.ansatz, self.parameters, self.rows = ansatz, parameters, rows
        f, self.v, w = (a.astype(jnp.promote_types(a.dtype, float)) for a in matrices)
        self.fermions = fermions(in_single_precision(f) if single else f)
        self.f = self.fermions.f
        self.least_ratio = _LEAST_RATIO[jnp.finfo(self.f.dtype).bits]
        a, b = (jnp.zeros(length, w.dtype) for length in w.shape)
        self.hidden = RBMRatios(Weights(a, b, w), ansatz.space, single, False, ansatz.card)
        # A last column serves the unused slots of a change.
        projector, sites, spare = ansatz.projector, len(w), ((0, 0), (0, 1))
        slots = np.argsort(projector.elements[:, :-2], axis=1).astype(np.int32)
        self.slots = np.pad(slots, spare, constant_values=sites)
        self.signs = (1 - 2 * np.pad(projector.masks, spare)).astype(np.int8)
        self.phases = 0 if (angles := projector.phases) is None else angles / ansatz.space.spacing

    def _at(self, levels: Levels) -> tuple[_Cache, jax.Array, jax.Array]:
        """Return the cache of these configurations, computed from scratch, and two logarithms.

        The first is that of the terms' scale, and the second that of each term's matrix.
        """
        moved = self.ansatz.moved(levels)
        spins = self.ansatz.space.to_values(moved)
        matrix, own, is_odd = self.fermions.at(spins)
        fields, (u, logs) = real_dot(spins, self.v), self.hidden.at(moved)
        logs += own + 1j * np.pi * is_odd + (fields * spins).sum(axis=-1) / 2
        terms, top = self.ansatz.weighted(self.parameters, levels, logs)
        kept = _Term(spins, matrix, fields + 1j * self.phases, u)
        return _Cache(kept, terms, jnp.zeros(len(levels), bool)), top, own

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

    def _jumps(self, term: _Term, sites: jax.Array) -> jax.Array:
        """Return what each of these spins gains as it flips, or 0 for an unused slot."""
        space = self.ansatz.space
        return (2 * space.first + space.spacing - 2 * term.spins[sites]) * (sites < space.sites)

    def _jastrow(self, term: _Term, sites: jax.Array) -> jax.Array:
        """Return the ratio of the Jastrow factor and the phase, if the sites (..., k) flip."""
        jumps = self._jumps(term, sites)
        among = (self.v[sites[..., None], sites[..., None, :]] * jumps[..., None, :]).sum(axis=-1)
        exponent = jumps * (term.fields[sites] + among / 2)
        return exp(exponent.sum(axis=-1))

    def _rows(self, term: _Term, sites: jax.Array) -> jax.Array:
        """Return the rows of the hidden units' tables for a flip of these sites."""
        return self.hidden.rows(sites, self._jumps(term, sites) // self.ansatz.space.spacing)

    def _flipped(self, term: _Term, sites: jax.Array) -> tuple[_Term, jax.Array, jax.Array]:
        """Return the term after these sites have flipped, and two ratios.

        The first ratio is that of the matrices, and the second that of the other factors.
        """
        matrix, ratio = self.fermions.flipped(term.matrix, term.spins, sites)
        jumps, rows = self._jumps(term, sites), self._rows(term, sites)
        after = _Term(
            term.spins.at[sites].add(jumps),
            matrix,
            term.fields + (jumps[:, None] * self.v[sites]).sum(axis=0),
            self.hidden.commit(term.u, rows, jnp.asarray(True)),
        )
        return after, ratio, self._jastrow(term, sites) * self.hidden.ratio(term.u, rows)

    def _ratios(self, term: _Term, changes: list[jax.Array]) -> list[jax.Array]:
        """Return a term's φ(σ')/φ(σ) but for hidden units, for each array (changes, k)."""
        ratios = self.fermions.ratios(term.matrix, term.spins, changes)
        return [own * self._jastrow(term, s) for own, s in zip(ratios, changes, strict=True)]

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
        common, own, theirs = self.fermions.for_card(kept.matrix, kept.spins)
        own |= {
            "values": terms / jnp.abs(self._total(terms)[0])[:, None] / phases,
            "determinants": phases,
            "logs": logs.real,
            "u": kept.u.mT if kept.u.size else None,
            "fields": real_dot(kept.spins, self.v).mT,
        }
        constants |= theirs | {"real": self._is_real, "least_ratio": self.least_ratio}
        return shared | common, own, constants | pivot_limits(self.f.dtype)

    def propose(self, cache: _Cache, change: Change, proposed: Levels) -> tuple[PerSample, _Cache]:
        sites = jnp.asarray(self.slots.T)[change.sites].swapaxes(1, 2)
        kept, ratios, factors = over_terms(self._flipped)(cache.kept, sites)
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
        kept, shares = cache.kept, self._shares(cache.terms)[0]
        shares = shares.astype(jnp.promote_types(self.f.dtype, "complex64"))

        def outer(right: jax.Array) -> jax.Array:
            return real_dot(materialized(kept.spins.mT), shares[..., None] * right)

        pairs = self.fermions.gradients(kept.matrix, kept.spins, shares)
        slopes = tanh(real_dot(kept.spins, self.hidden.weights.kernel))
        return Matrices(pairs, outer(kept.spins) / 2, outer(slopes)), shares
