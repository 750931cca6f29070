"""The mean-field state: the product of spin coherent states that has the lowest energy.

Each spin has the amplitudes √(2S choose level) · exp(a σᶻ), so a is an RBM's visible bias.
"""

import math

import numpy as np
import scipy.optimize

from vmcshard.operators.algebra import Operator, basis_matrix

_STARTS = 8
# This bounds the real part of 2S·a. A spin that started nearer to a pole would hardly be sampled in
# its other states.
_STEEPEST = 1.0


def biases(
    operator: Operator, orbits: np.ndarray, in_plane: bool, rng: np.random.Generator
) -> np.ndarray:
    """Return the complex visible biases a of the mean-field state.

    Args:
        orbits: says which sites share each bias, shape (biases, sites).
        in_plane: keeps the spins in the xy plane, so that a is imaginary.
    """
    count, sites = orbits.shape
    size, strings = operator.local_size, [string for string in operator.terms if string]
    spins = size - 1 - 2 * np.arange(size)
    roots = np.sqrt([float(math.comb(size - 1, level)) for level in range(size)])
    codes = sorted({0, *(code for string in strings for _, code in string)})
    matrices = np.array([basis_matrix(size, code) for code in codes])
    factors = np.zeros((len(strings), max(map(len, strings), default=1)), int)
    for row, string in zip(factors, strings, strict=True):
        row[: len(string)] = [site * len(codes) + codes.index(code) for site, code in string]
    weights = np.array([operator.terms[string] for string in strings]) / operator.off_diagonal
    others = ~np.eye(factors.shape[1], dtype=bool)

    def energy(parts: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the energy and its gradient, given the real and imaginary part of each bias."""
        states = roots * np.exp(np.outer(parts.view(complex) @ orbits, spins))
        states /= np.linalg.norm(states, axis=1, keepdims=True)
        images = np.einsum("cab,ib->ica", matrices, states)
        means = np.einsum("ia,ica->ic", states.conj(), images).ravel()[factors]
        slopes = np.zeros(sites * len(codes), complex)
        rests = np.where(others, means[:, None], 1).prod(axis=2)
        np.add.at(slopes, factors, weights[:, None] * rests)
        fields = np.einsum("ic,ica->ia", slopes.reshape(sites, -1), images)
        fields -= (states.conj() * fields).sum(axis=1, keepdims=True) * states
        gradient = 2 * (orbits @ (states.conj() * fields) @ spins).view(float)
        return (weights @ means.prod(axis=1)).real, gradient

    reach = 0 if in_plane else _STEEPEST / (size - 1)
    starts = rng.uniform([-reach / 2, 0], [reach / 2, np.pi], (_STARTS, count, 2))
    options = {"jac": True, "bounds": [(-reach, reach), (None, None)] * count, "tol": 1e-9}
    found = (scipy.optimize.minimize(energy, start.ravel(), **options) for start in starts)
    return min(found, key=lambda minimum: minimum.fun).x.view(complex)
