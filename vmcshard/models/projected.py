"""Any ansatz projected onto a sector of a symmetry group."""

import abc
import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import Images, Levels, PerSample
from vmcshard.kernels.library import Kernels
from vmcshard.models.ansatz import Ansatz, Parameters
from vmcshard.models.autodiff import RecomputedDerivatives
from vmcshard.models.coordinates import Coordinates
from vmcshard.models.layers import exp, real_dot
from vmcshard.symmetry.projector import Projector

LEARNED = "symmetry_coefficients"


def is_node(terms: jax.Array, total: jax.Array, dtype: Any) -> tuple[jax.Array, jax.Array]:
    """Whether the terms (..., k) cancel to rounding, and the size that stands for such a zero.

    It is never exactly zero, so that a chain that starts on a node has finite ratios and leaves.
    """
    size = jnp.sum(jnp.abs(terms.real) + jnp.abs(terms.imag), axis=-1)
    noise = jax.lax.stop_gradient(size) * float(jnp.finfo(dtype).eps)
    return jnp.abs(total) <= 4 * noise, 1e-6 * noise


class Projected(Ansatz):
    """log Σ_k c_k φ(σ[p_k]). With learned coefficients, their logarithms are parameters too."""

    rounding = 16.0
    """How far above the last digit the terms may fail to cancel."""

    def __init__(self, inner: Ansatz, projector: Projector) -> None:
        self.inner = inner
        self.projector = projector
        self.space = inner.space
        self.fixed, self.kernels = inner.fixed, inner.kernels
        self.terms = len(projector)
        self.cache_size, self.ratio_size = inner.cache_size, inner.ratio_size

    def _around(self, inner: Ansatz) -> "Projected":
        other = copy.copy(self)
        other.inner, other.kernels = inner, inner.kernels
        return other

    def compiled(self, kernels: Kernels) -> Ansatz:
        return self._around(self.inner.compiled(kernels))

    def in_single_precision(self) -> Ansatz:
        if not self.inner.cache_size:
            return super().in_single_precision()
        return self._around(self.inner.in_single_precision())

    def extended(self, parameters: Parameters, seed: int) -> Parameters:
        """The model's starting parameters, with those of the projection."""
        if not self.projector.learned:
            return parameters
        dtype = np.result_type(*jax.tree.leaves(parameters))
        # Equal coefficients would be a stationary point, in the symmetric sector.
        noise = np.random.default_rng(seed).normal(0, 0.1, (2, self.terms))
        start = noise[0] + 1j * noise[1] if dtype.kind == "c" else noise[0]
        return {**parameters, LEARNED: start.astype(dtype)}

    def own(self, parameters: Parameters) -> Parameters:
        """Those of the model."""
        return {name: value for name, value in parameters.items() if name != LEARNED}

    def moved(self, levels: Levels) -> Images:
        """σ[p_k]."""
        return self.projector.act(levels, self.space.local_size)

    def weighted(self, parameters: Parameters, levels: Levels, logs: jax.Array) -> tuple:
        """From log φ (n, terms): the terms over the largest φ, and the logarithm of that."""
        if self.projector.learned:
            logs += parameters[LEARNED].astype(logs.dtype)
        top = jax.lax.stop_gradient(logs.real.max(axis=1, keepdims=True))
        top = jnp.where(jnp.isfinite(top), top, 0)
        if (angles := self.projector.angles) is not None:
            centred = self.moved(levels).astype(top.dtype) - self.space.spin
            logs += 1j * (centred @ angles.astype(top.dtype))
        dtype = jnp.result_type(logs, 1j) if self.projector.is_complex else logs.dtype
        terms = exp(logs - top) * jnp.asarray(self.projector.coefficients, dtype)
        if self.projector.masks.any():
            odd = real_dot(levels, jnp.asarray(self.projector.masks.T, top.dtype)) % 2
            terms *= 1 - 2 * odd
        return terms, top[:, 0]

    def kept(self, array: jax.Array) -> jax.Array:
        """The part that counts, of a sum of terms."""
        return array.real if self.projector.real else array

    def log_psi(self, parameters: Parameters, levels: Levels) -> PerSample:
        rows = self.moved(levels).reshape(-1, self.space.sites)
        logs = self.inner.log_psi(self.own(parameters), rows).reshape(len(levels), -1)
        terms, top = self.weighted(parameters, levels, logs)
        total = self.kept(terms.sum(axis=1))
        node, floor = is_node(terms, total, logs.dtype)
        total = jnp.where(node, floor, total)
        return top + jnp.log(total if self.projector.is_positive else total + 0j)

    def coordinates(self, parameters: Parameters) -> Coordinates:
        if self.projector.real:
            return Coordinates.of(parameters, holomorphic=False)
        inner = self.inner.coordinates(self.own(parameters))
        turned = self.projector.is_complex and not inner.holomorphic
        return Coordinates.of(parameters, inner.holomorphic, 2 if turned else inner.parts)

    def vanishes(self, parameters: Parameters) -> bool:
        """Whether the projection leaves nothing of the model on some random configurations."""

        def all_nodes(parameters: Parameters, levels: Levels) -> jax.Array:
            rows = self.moved(levels).reshape(-1, self.space.sites)
            logs = self.inner.log_psi(self.own(parameters), rows).reshape(len(levels), -1)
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
        """∂ log ψ/∂θ of the model's parameters, and each term's share of ψ."""

    def derivatives(
        self, parameters: Parameters, coordinates: Coordinates
    ) -> RecomputedDerivatives:
        def jacobian(levels: Levels) -> jax.Array:
            found, shares = self._gradients(parameters, levels)
            return coordinates.rows(found | ({LEARNED: shares} if self.projector.learned else {}))

        return RecomputedDerivatives(self, parameters, coordinates, jacobian)
