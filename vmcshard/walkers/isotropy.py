"""Restores the symmetry under spin rotations that a guide for an antiferromagnet has broken.

An RBM or a Jastrow factor has its lowest energy with the Néel order in the xy plane. Turning the
order out of that plane costs so little that walkers would take very long over it, and a finite
population never quite does. Its energy is then too high, and its order along z too weak.

The ground state obeys S⁺ψ = 0, which fixes how ψ falls with the staggered magnetisation M. So log g
gains the multiple of M² with which ⟨ψ|M M⁻ S⁺|g⟩ = 0, where M⁻ is the staggered S⁻. That makes
the walkers' density gψ as isotropic as one number can. The model's ψ gives a first value, and the
walkers themselves a better one.
"""

import numpy as np
import scipy.optimize
import scipy.special

from vmcshard.operators.space import Space
from vmcshard.walkers.jastrow import Weights


def _raised(weights: Weights, spins: np.ndarray, signs: np.ndarray, spin: float) -> np.ndarray:
    """Return (S⁺g)(τ)/g(σ), where τ is the sample σ with one spin raised, shape (samples, sites).

    Each is multiplied by the matrix element of S⁺ between σ and τ.
    """
    v, own = weights.v, np.diag(weights.v) / 2
    fields = weights.a + spins @ v
    up, down = (np.sqrt(spin * (spin + 1) - spins * (spins + step)) for step in (1, -1))
    others = (signs * down * np.exp(own - fields)) @ (np.exp(-v) * (1 - np.eye(len(v))))
    return up * (up + signs * np.exp(own + fields) * others)


def restored(
    weights: Weights, spins: np.ndarray, shares: np.ndarray | None, signs: np.ndarray, space: Space
) -> Weights:
    """Return the weights with that multiple of M². The state's total spin must be its |Sz|.

    Args:
        weights: those of the centred levels, which are −Sᶻ.
        spins: configurations as such levels.
        shares: their weights as samples of ψ, or None if they are walkers under this guide.
        signs: ±1 on the two sublattices.
    """
    pattern, spin, order = np.outer(signs, signs) / space.sites, space.spin, spins @ signs
    side = 1 if spins[0].sum() >= 0 else -1  # for a negative Sz it is S⁻ that gives zero

    def mismatch(size: float) -> float:
        turned = Weights(weights.v + size * pattern, side * weights.a)
        own = scipy.special.softmax(size * order**2 / space.sites / 2) if shares is None else shares
        return float(own @ (_raised(turned, side * spins, signs, spin) @ signs * order))

    # At this size, the term would order even spins that are otherwise free.
    most = 1.5 / (spin * (spin + 1))
    # Walkers cannot tell of a guide that is far from their own.
    ends = (-most / 8, most / 8) if shares is None else (0, most)
    with np.errstate(all="ignore"):  # a guide may be very steep
        low, high = map(mismatch, ends)
        if low * high < 0:
            size = scipy.optimize.brentq(mismatch, *ends)
        else:
            size = ends[abs(high) < abs(low)] if shares is None and low * high > 0 else 0
    # The size is rounded for the same reason as all the weights are.
    return weights._replace(v=weights.v + round(size / most, 3) * most * pattern)
