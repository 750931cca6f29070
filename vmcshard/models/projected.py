"""The projection of any ansatz onto a sector of a symmetry group."""

import abc
import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import Images, JacobianRows, Levels, PerSample
from vmcshard.kernels.library import Kernels
from vmcshard.models.ansatz import Ansatz, Envelope, Parameters, Term
from vmcshard.models.autodiff import RecomputedDerivatives
from vmcshard.models.coordinates import Coordinates
from vmcshard.models.layers import abs2, exp, real_dot
from vmcshard.symmetry.projector import Projector

LEARNED = "symmetry_coefficients"
"""The name of the parameter that holds the logarithms of a projection's learned coefficients."""


def is_node(terms: jax.Array, total: jax.Array, dtype: Any) -> tuple[jax.Array, jax.Array]:
    """Return whether the terms (..., k) cancel to rounding, and a value to use for such a sum.

    `total` is their sum, and `dtype` sets the rounding error. The value is tiny but never exactly
    zero, so that a chain that starts on a node has finite ratios and leaves.
    """
    size = jnp.sum(jnp.abs(terms.real) + jnp.abs(terms.imag), axis=-1)
    noise = jax.lax.stop_gradient(size) * float(jnp.finfo(dtype).eps)
    return jnp.abs(total) <= 4 * noise, 1e-6 * noise


def _powered(terms: jax.Array, power: Any, axis: int) -> jax.Array:
    """Return Σ |term|^power over the axis of the terms."""
    return jnp.exp(power / 2 * jnp.log(abs2(terms))).sum(axis=axis)


def envelope_of(
    shares: jax.Array, log_modulus: PerSample, changed: list[jax.Array], axis: int, power: Any
) -> Envelope | None:
    """Return the `Envelope` for that power, or None if the power is None.

    `shares` are the terms over ψ, shape (n, terms), and are 0 on a node. `changed` holds the terms
    at σ' over ψ(σ) for each bucket, with the terms along `axis`.
    """
    if power is None:
        return None
    own = _powered(shares, power, 1)
    ratios = [_powered(terms, power, axis) / own[:, None] for terms in changed]
    is_node = own == 0  # such a sample has no weight, whatever its envelope is
    log = jnp.where(is_node, 0, power * log_modulus + jnp.log(own))
    return Envelope(log, [jnp.where(is_node[:, None], 1, part) for part in ratios])


class Projected(Ansatz):
    """The projection of the ansatz φ, with log ψ(σ) = log Σ_k c_k φ(σ[p_k]).

    If the coefficients are learned, their logarithms are parameters too.
    """

    rounding = 16.0
    """The factor by which `vanishes` widens the tolerance of `is_node`, for rounding within φ."""

    def __init__(self, inner: Ansatz, projector: Projector) -> None:
        self.inner = inner
        self.projector = projector
        self.space = inner.space
        self.fixed, self.kernels, self.card = inner.fixed, inner.kernels, inner.card
        self.terms = len(projector)
        self.cache_size, self.ratio_size = inner.cache_size, inner.ratio_size

    def _around(self, inner: Ansatz) -> "Projected":
        """Return a copy of this projection that wraps `inner` instead."""
        other = copy.copy(self)
        other.inner, other.kernels, other.card = inner, inner.kernels, inner.card
        return other

    def compiled(self, kernels: Kernels) -> Ansatz:
        return self._around(self.inner.compiled(kernels))

    def on_card(self, card: Any) -> Ansatz:
        return self._around(self.inner.on_card(card))

    def in_single_precision(self) -> Ansatz:
        if not self.inner.cache_size:
            return super().in_single_precision()
        return self._around(self.inner.in_single_precision())

    def extended(self, parameters: Parameters, seed: int) -> Parameters:
        """Return the model's starting parameters, joined by any learned coefficients."""
        if not self.projector.learned:
            return parameters
        dtype = np.result_type(*jax.tree.leaves(parameters))
        # Equal coefficients would be a stationary point, in the symmetric sector.
        noise = np.random.default_rng(seed).normal(0, 0.1, (2, self.terms))
        start = noise[0] + 1j * noise[1] if dtype.kind == "c" else noise[0]
        return {**parameters, LEARNED: start.astype(dtype)}

    def own(self, parameters: Parameters) -> Parameters:
        """Return the inner model's parameters, which are all but the learned coefficients."""
        return {name: value for name, value in parameters.items() if name != LEARNED}

    def moved(self, levels: Levels) -> Images:
        """Return the image σ[p_k] of each configuration under each term."""
        return self.projector.act(levels, self.space.local_size)

    def changes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return how each term sees each one-site change, and the factor on its coefficient.

        A one-site change is a site and a step of its level, numbered as in `RBMRatios.rows`. A term
        sees it on a permuted site, and reversed if the term flips that spin. The first array holds
        the number of the change so seen. Both have the shape (changes, terms).
        """
        space, projector = self.space, self.projector
        steps = np.arange(1 - space.local_size, space.local_size)
        slots = np.argsort(projector.elements[:, :-2], axis=1)
        slots = np.pad(slots, ((0, 0), (0, 1)), constant_values=space.sites)[..., None]
        turn = np.where(np.pad(projector.flipped, ((0, 0), (0, 1))), -1, 1)[..., None]
        rows = (slots * len(steps) + turn * steps - steps[0]).astype(np.int32)
        gains = np.pad(projector.factors, ((0, 0), (0, 1)), constant_values=1)[..., None]
        gains = gains**steps if projector.phases is not None else gains ** (steps % 2)
        return rows.reshape(self.terms, -1).T, gains.reshape(self.terms, -1).T

    def weighted(self, parameters: Parameters, levels: Levels, logs: jax.Array) -> tuple:
        """Return the terms c_k φ_k over the largest |φ_k|, and the logarithm of that scale.

        `logs` holds log φ_k, shape (n, terms). The terms include the learned coefficients, and the
        signs and phases that the sign rule gives them.
        """
        if self.projector.learned:
            logs += parameters[LEARNED].astype(logs.dtype)
        top = jax.lax.stop_gradient(logs.real.max(axis=1, keepdims=True))
        top = jnp.where(jnp.isfinite(top), top, 0)
        if (phases := self.projector.phases) is not None:
            centred = self.moved(levels).astype(top.dtype) - self.space.spin
            logs += 1j * (centred * phases.astype(top.dtype)).sum(axis=-1)
        dtype = jnp.result_type(logs, 1j) if self.projector.is_complex else logs.dtype
        terms = exp(logs - top) * jnp.asarray(self.projector.coefficients, dtype)
        if self.projector.masks.any():
            odd = real_dot(levels, jnp.asarray(self.projector.masks.T, top.dtype)) % 2
            terms *= 1 - 2 * odd
        return terms, top[:, 0]

    def kept(self, array: jax.Array) -> jax.Array:
        """Return the real part of a sum of terms if the projector keeps only that, else the sum."""
        return array.real if self.projector.real else array

    def term(self, parameters: Parameters) -> Term:
        sizes = jnp.asarray(np.log(np.abs(self.projector.coefficients)))
        sizes += parameters[LEARNED].real if self.projector.learned else 0
        return Term(self.inner, self.own(parameters), self.projector, sizes)

    def _logs_of_terms(self, parameters: Parameters, levels: Levels) -> jax.Array:
        """Return log φ at each term's image of each configuration, shape (n, terms)."""
        rows = self.moved(levels).reshape(-1, self.space.sites)
        return self.inner.log_psi(self.own(parameters), rows).reshape(len(levels), -1)

    def _forward(self, parameters: Parameters, levels: Levels) -> tuple[jax.Array, ...]:
        """Return log ψ, and then the terms and the logarithm of their scale as `weighted` does."""
        logs = self._logs_of_terms(parameters, levels)
        terms, top = self.weighted(parameters, levels, logs)
        total = self.kept(terms.sum(axis=1))
        node, floor = is_node(terms, total, logs.dtype)
        total = jnp.where(node, floor, total)
        return top + jnp.log(total if self.projector.is_positive else total + 0j), terms, top

    def log_psi(self, parameters: Parameters, levels: Levels) -> PerSample:
        return self._forward(parameters, levels)[0]

    def with_envelope(self, parameters: Parameters, levels: Levels, power: Any) -> jax.Array:
        log_psi, terms, top = self._forward(parameters, levels)
        return jnp.stack([log_psi, power * top + jnp.log(_powered(terms, power, 1))], axis=1)

    def coordinates(self, parameters: Parameters) -> Coordinates:
        if self.projector.real:
            return Coordinates.of(parameters, holomorphic=False)
        inner = self.inner.coordinates(self.own(parameters))
        turned = self.projector.is_complex and not inner.holomorphic
        return Coordinates.of(parameters, inner.holomorphic, 2 if turned else inner.parts)

    def vanishes(self, parameters: Parameters) -> bool:
        """Return whether the projection is zero, to rounding, on all of 32 probe configurations."""

        def all_nodes(parameters: Parameters, levels: Levels) -> jax.Array:
            logs = self._logs_of_terms(parameters, levels)
            terms, _ = self.weighted(parameters, levels, logs)
            rounding = self.rounding if np.finfo(logs.dtype).bits == 64 else min(self.rounding, 200)
            return is_node(rounding * terms, self.kept(terms.sum(axis=1)), logs.dtype)[0].all()

        if self.projector.is_positive:
            return False
        return bool(jax.jit(all_nodes)(parameters, self.space.probes(32)))


class ClosedForm(Projected):
    """A projection whose Jacobian needs no automatic differentiation."""

    @abc.abstractmethod
    def _gradients(self, parameters: Parameters, levels: Levels) -> tuple[Parameters, jax.Array]:
        """Return ∂ log ψ/∂θ of the inner model's parameters, and each term's share of ψ.

        The leaves have the shape (n, ...), and the shares (n, terms).
        """

    def _rows(self, coordinates: Coordinates, found: Parameters, shares: jax.Array) -> JacobianRows:
        """Return the Jacobian for the results of `_gradients`."""
        return coordinates.rows(found | ({LEARNED: shares} if self.projector.learned else {}))

    def derivatives(
        self, parameters: Parameters, coordinates: Coordinates
    ) -> RecomputedDerivatives:
        def jacobian(levels: Levels) -> JacobianRows:
            return self._rows(coordinates, *self._gradients(parameters, levels))

        return RecomputedDerivatives(self, parameters, coordinates, jacobian)
