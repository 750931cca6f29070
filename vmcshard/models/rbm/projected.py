"""The fast updates of a projected RBM: each of its terms is an RBM with permuted weights."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp

from vmcshard.axes import Levels, PerSample
from vmcshard.batching import take
from vmcshard.models.ansatz import Amplitudes, Change, Parameters, Ratios
from vmcshard.models.autodiff import RecomputedDerivatives
from vmcshard.models.compiled import CompiledModel, CompiledRatios
from vmcshard.models.coordinates import Coordinates
from vmcshard.models.layers import abs2, log_cosh, real_dot, tanh
from vmcshard.models.on_card import CardRatios, Products
from vmcshard.models.projected import LEARNED, ClosedForm, envelope_of, is_node
from vmcshard.models.rbm import compiled
from vmcshard.operators.tables import Connections

if TYPE_CHECKING:
    from vmcshard.models.rbm.ansatz import RBMAnsatz


class ProjectedRBM(ClosedForm):
    """A projected RBM, with fast updates and a Jacobian in closed form."""

    inner: "RBMAnsatz"
    path = "cached ratios, closed-form Jacobian"

    def _for_kernels(self, parameters: Parameters, dtype: Any) -> CompiledModel:
        model = self.inner.for_kernels(self.own(parameters), dtype)
        given = parameters.get(LEARNED), self.inner.modulus, self.jastrow(parameters)
        return compiled.projected(model, self.projector, *given)

    def jastrow(self, parameters: Parameters) -> jax.Array | None:
        """Return the matrix v of the Jastrow factor, which multiplies the whole sum, or None."""
        return self.inner.shells.matrix(parameters["jastrow"]) if self.inner.shells else None

    def extended(self, parameters: Parameters, seed: int) -> Parameters:
        found = super().extended(parameters, seed)
        if self.inner.modulus and self.projector.learned:
            return found | {LEARNED: found[LEARNED].real}
        return found

    def log_values(self, parameters: Parameters, levels: Levels) -> PerSample:
        if not self.kernels:
            return self.log_psi(parameters, levels)
        model = self._for_kernels(parameters, self.inner.working_dtype(parameters))
        logs = model.log_amplitudes(levels)
        if shells := self.inner.shells:
            logs += shells.log_factor(parameters["jastrow"], self.space.to_values(levels))
        return logs

    def in_jax(self, parameters: Parameters) -> Products:
        """Return the fast updates that need no compiled kernels. Those of a GPU serve in part."""
        return _Ratios(self, parameters)

    def ratios(self, parameters: Parameters) -> Ratios:
        if not self.kernels:
            products = self.in_jax(parameters)
            return CardRatios(self.card, products, products) if self.card else products
        dtype = self.inner.working_dtype(parameters)
        is_complex = (dtype.kind == "c" and not self.inner.modulus) or self.projector.is_complex
        model = self._for_kernels(parameters, dtype)
        in_jax = functools.partial(self.in_jax, parameters)
        return CompiledRatios(model, model, is_complex and not self.projector.real, in_jax)

    def derivatives(
        self, parameters: Parameters, coordinates: Coordinates
    ) -> RecomputedDerivatives:
        # The derivative of a modulus is a real part. The closed form takes that of the whole sum,
        # but with complex shares it must be taken of each term.
        if self.inner.modulus and self.projector.is_complex:
            return RecomputedDerivatives(self, parameters, coordinates)
        return super().derivatives(parameters, coordinates)

    def _gradients(self, parameters: Parameters, levels: Levels) -> tuple[Parameters, jax.Array]:
        found, shares = self._of_units(parameters, levels)
        if shells := self.inner.shells:
            sums = shells.gradients(self.space.to_values(levels), shares.real.dtype)
            # The shares add up to 1, or to 0 on a node, where the gradient is then zero too.
            found["jastrow"] = sums * shares.sum(axis=1, keepdims=True).real
        return found, shares

    def _of_units(self, parameters: Parameters, levels: Levels) -> tuple[Parameters, jax.Array]:
        """Return the gradients by all but the Jastrow weights, and each term's share of ψ."""
        own = self.own(parameters)
        dtype = own["Dense"]["kernel"].dtype
        turned = self.projector.is_complex
        result = jnp.result_type(dtype, 1j) if turned else dtype
        if self.kernels:
            model = self._for_kernels(parameters, dtype)
            return compiled.gradients(model, self.inner.weights, own, levels, result)
        filters, moved = self.inner.filters(own), self.moved(levels)
        spins = self.inner.inputs(moved)
        angles = real_dot(spins, filters.kernel) + filters.hidden
        visible = real_dot(self.space.to_values(moved), filters.visible)
        logs = log_cosh(angles).sum(axis=(2, 3)) + visible
        terms, _ = self.weighted(parameters, levels, logs.real if self.inner.modulus else logs)
        total = self.kept(terms.sum(axis=1))
        node, _ = is_node(terms, total, dtype)
        shares = jnp.where(node[:, None], 0, terms / total[:, None]).astype(result)
        return self.inner.gradients(own, spins, tanh(angles), shares), shares


class _Cache(NamedTuple):
    """The numbers that the fast updates keep for each of n configurations."""

    u: jax.Array
    """The value exp(−2θ) of each hidden unit, shape (n, terms, units)."""
    terms: jax.Array
    """The terms c_k φ_k on a common scale, shape (n, terms)."""
    fields: jax.Array | None
    """The product v σ of a Jastrow factor, if there is one, shape (n, sites + 1)."""


class _Ratios(Products):
    """The amplitude ratios of a projected RBM in JAX, built on those of the unprojected `base`.

    A change is given by its rows in the tables of `base`, one for each site that it changes.
    """

    def __init__(self, ansatz: ProjectedRBM, parameters: Parameters) -> None:
        self.ansatz, self.parameters = ansatz, parameters
        self.base = ansatz.inner.in_jax(ansatz.own(parameters))
        self.rows, self.signs = ansatz.changes()
        jastrow = ansatz.jastrow(parameters)
        self.jastrow = None if jastrow is None else jnp.pad(jastrow.astype(float), (0, 1))

    def _at(self, levels: Levels) -> tuple[_Cache, jax.Array]:
        """Return the cache of these configurations, and the logarithm of its terms' scale."""
        u, logs = self.base.at(self.ansatz.moved(levels))
        terms, top = self.ansatz.weighted(self.parameters, levels, logs)
        if self.jastrow is None:
            return _Cache(u, terms, None), top
        spins = self.ansatz.space.to_values(levels)
        fields = real_dot(spins, self.jastrow[:-1])
        return _Cache(u, terms, fields), top + (fields[:, :-1] * spins).sum(axis=1) / 2

    def _jumps(self, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the sites that these rows change, and the amounts added to their spins."""
        space = self.ansatz.space
        sites, steps = jnp.divmod(rows, 2 * space.local_size - 1)
        return sites, space.spacing * (steps - space.local_size + 1)

    def _outside(self, fields: jax.Array, rows: jax.Array) -> jax.Array:
        """Return the ratio of the Jastrow factor, which stands outside the sum, for a change."""
        sites, jumps = self._jumps(rows)
        among = take(self.jastrow, (sites[..., None], sites[..., None, :])) * jumps[..., None, :]
        own = jnp.take_along_axis(fields, sites, axis=-1)
        return jnp.exp(((own + among.sum(axis=-1) / 2) * jumps).sum(axis=-1, keepdims=True))

    def _total(self, terms: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the sum ψ of the terms, and whether it is a node, where ψ gets a tiny value."""
        total = self.ansatz.kept(terms.sum(axis=1))
        node, floor = is_node(terms, total, self.base.g.dtype)
        return jnp.where(node, floor, total), node

    def _changed(self, cache: _Cache, rows: jax.Array, ratios: jax.Array) -> jax.Array:
        """Return the terms after the changes `rows` (..., k), given the ratios of their RBMs."""
        terms = cache.terms * take(self.signs, rows).prod(axis=-2) * ratios
        return terms if cache.fields is None else terms * self._outside(cache.fields, rows)

    def _seen(self, rows: jax.Array) -> jax.Array:
        """Return the rows that each term sees of the changes (..., k), shape (..., terms, k)."""
        return take(self.rows, rows).swapaxes(-1, -2)

    def cache(self, levels: Levels) -> _Cache:
        return self._at(levels)[0]

    def for_card(self, levels: Levels) -> tuple[dict, dict, dict]:
        ansatz, cache, (shared, constants) = self.ansatz, self.cache(levels), self.base.for_card()
        values = cache.terms / jnp.abs(self._total(cache.terms)[0])[:, None]
        own = {"values": values, "u": cache.u.mT, "fields": None}
        shared |= {"seen": self.rows, "signs": self.signs, "v": self.jastrow, "f": None}
        if self.jastrow is not None:
            # Every term leaves the Jastrow factor as it is, so each may have it as its own.
            spins = ansatz.space.to_values(ansatz.moved(levels))
            own["fields"] = real_dot(spins, self.jastrow[:-1]).mT
        return shared, own, constants | {"real": ansatz.projector.real}

    def propose(self, cache: _Cache, change: Change, proposed: Levels) -> tuple[PerSample, tuple]:
        rows = self.base.rows(change.sites, change.steps)
        own = self._seen(rows)
        terms = self._changed(cache, rows, self.base.ratio(cache.u, own))
        ratio = abs2(self._total(terms)[0]) / abs2(self._total(cache.terms)[0])
        return jnp.where((ratio > 0) & jnp.isfinite(ratio), ratio, jnp.nan), (terms, rows, own)

    def commit(self, cache: _Cache, pending: tuple, accept: PerSample) -> _Cache:
        (terms, rows, own), fields = pending, cache.fields
        if fields is not None:
            sites, jumps = self._jumps(rows)
            fields += jnp.einsum("nk,nki->ni", jumps * accept[:, None], take(self.jastrow, sites))
        u = self.base.commit(cache.u, own, accept[:, None])
        return _Cache(u, jnp.where(accept[:, None], terms, cache.terms), fields)

    def connected(
        self, levels: Levels, connections: Sequence[Connections], power: Any = None
    ) -> Amplitudes:
        cache, top = self._at(levels)
        total, node = self._total(cache.terms)
        # The terms cancel by symmetry, which the Hamiltonian keeps, so a node carries no weight.
        shares = jnp.where(node[:, None], 0, cache.terms / total[:, None])
        spread = jax.tree.map(lambda array: array[:, None], cache._replace(terms=shares))
        changed = [
            self._changed(spread, rows, self.base.ratios(cache.u, self._seen(rows)))
            for rows in map(self.base.rows_of, connections)
        ]
        ratios = [self.ansatz.kept(terms.sum(axis=2)) for terms in changed]
        logs = jnp.where(node, -jnp.inf, top + jnp.log(jnp.abs(total)))
        return Amplitudes(ratios, logs, node, envelope_of(shares, logs, changed, 2, power))
