"""A preconditioner for an RBM's S matrix, from a model of it that needs no samples to apply.

With 1 appended to σ and to t = tanh θ, all weights form one matrix V, and J V = σᵀ V t.
Regress t on σ, as t = Bᵀσ + ρ:

    J V = σᵀ (V Bᵀ) σ + σᵀ V ρ.

Only the symmetric part of V Bᵀ counts, and for spin 1/2 only its off-diagonal, because σ² = 1.
These near-null directions are why a Kronecker product, which misses them, does not help at all.
Both terms are taken as diagonal in the eigenbases of ⟨σσᵀ⟩ and ⟨ρρ†⟩, with measured variances.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from vmcshard.models.layers import abs2

_INNER_ITERATIONS = 6


def is_worthwhile(samples: int, sites: int, hidden: int) -> bool:
    """Return whether applying the model of S costs much less than a product with S itself."""
    return 4 * _INNER_ITERATIONS * (sites + hidden) + hidden**2 / sites < samples


class SurrogateMetric:
    """The model of an RBM's S matrix that the module's docstring derives, fitted to samples.

    Args:
        x: the spins with 1 appended, shape (n, N + 1).
        t: tanh θ with 1 appended, shape (n, M + 1).
        weights: the weights of the samples, shape (n, 1).
        total: the function that sums over the devices.
        binary: whether the spins are 1/2, so that σ² = 1.
    """

    def __init__(
        self,
        x: jax.Array,
        t: jax.Array,
        weights: jax.Array,
        total: Callable[[Any], Any],
        binary: bool,
    ) -> None:
        weights = weights / total(weights.sum())
        a, c = total(((weights * x).T @ x, (weights * x).T @ t))
        values, self.sites = jnp.linalg.eigh(a)
        # In a sector Σσ is constant, so ⟨σσᵀ⟩ is singular.
        inverse = jnp.where(values > 1e-5 * values[-1], 1 / values, 0)
        self.b = (self.sites * inverse) @ (self.sites.T @ c)
        rho = t - x @ self.b
        r = total((weights * rho).conj().T @ rho)
        self.units = jnp.linalg.eigh(r)[1]
        squares = (x @ self.sites) ** 2
        fourth, self.mixed = total(
            ((weights * squares).T @ squares, (weights * squares).T @ abs2(rho @ self.units))
        )
        identity = jnp.eye(len(a), dtype=a.dtype)
        self.quadratic = jnp.maximum(fourth - identity * values**2, 0) * (2 - identity)
        self.counted = 1 - binary * identity

        # In the singular vectors of B, the model nearly couples only V_ij with V_ji.
        left, singular, right = jnp.linalg.svd(self.b)
        self.left: jax.Array = left
        self.right: jax.Array = right
        spin = jnp.sum(self.left.conj() * (a @ self.left), axis=0).real
        rest = jnp.sum((self.right @ r) * self.right.conj(), axis=1).real
        self.rank = len(singular)
        self.coupling = jnp.outer(spin[: self.rank] * singular, spin[: self.rank] * singular)
        own = jnp.pad(spin[: self.rank] * singular**2, (0, len(rest) - self.rank))
        self.diagonal = jnp.outer(spin, own + rest)

    def _product(self, v: jax.Array) -> jax.Array:
        """Return the model of S applied to v, which is a matrix of weights like V."""
        form = v @ self.b.T
        form = self.sites.T @ (self.counted * (form + form.T) / 2) @ self.sites
        quadratic = self.counted * (self.sites @ (self.quadratic * form) @ self.sites.T)
        mixed = self.sites @ (self.mixed * (self.sites.T @ v @ self.units.conj())) @ self.units.T
        return quadratic @ self.b.conj() + mixed

    def _pairwise_inverse(self, v: jax.Array, shift: jax.Array) -> jax.Array:
        """Return a cruder (S + shift)⁻¹ v, in which each V_ij is coupled only with V_ji.

        It preconditions the conjugate gradients of `solve`.
        """
        v = self.left.conj().T @ v @ self.right.T
        # The small addition keeps the 2×2 determinants clear of rounding.
        diagonal, k = self.diagonal * (1 + 1e-4) + shift, self.rank
        d, square = diagonal[:k, :k], v[:k, :k]
        paired = (d.T * square - self.coupling * square.T) / (d * d.T - self.coupling**2)
        solved = jax.lax.dynamic_update_slice(v / diagonal, paired, (0, 0))
        return self.left @ solved @ self.right.conj()

    def solve(self, v: jax.Array, shift: jax.Array) -> jax.Array:
        """Return roughly (S + shift)⁻¹ v, by a few steps of conjugate gradients on the model."""
        shift = jnp.maximum(shift, 1e-6 * self.diagonal.max()).astype(self.diagonal.dtype)

        def over(a: jax.Array, b: jax.Array) -> jax.Array:
            return jnp.where(b > 0, a / b, 0)

        def iterate(_: Any, carry: tuple) -> tuple:
            x, residual, direction, previous = carry
            z = self._pairwise_inverse(residual, shift)
            overlap = jnp.vdot(residual, z).real
            direction = z + over(overlap, previous) * direction
            image = self._product(direction) + shift * direction
            step = over(overlap, jnp.vdot(direction, image).real)
            return x + step * direction, residual - step * image, direction, overlap

        start = (0 * v, v, 0 * v, 0 * shift)
        return jax.lax.fori_loop(0, _INNER_ITERATIONS, iterate, start)[0]
