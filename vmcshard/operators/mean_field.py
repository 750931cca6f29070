"""The mean-field state: the product of spin coherent states that has the lowest energy.

Each spin has the amplitudes √(2S choose level) · exp(a σᶻ), so a is an RBM's visible bias. A spin
1/2 is also given by its direction.
"""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import scipy.optimize

from vmcshard.operators.algebra import Operator, basis_matrix

_STARTS = 8
# This bounds the real part of 2S·a. A spin that started nearer to a pole would hardly be sampled in
# its other states.
STEEPEST = 1.0
# An anisotropy, in units of the strongest coupling, that chooses among degenerate orders.
_ANISOTROPY = 0.02


def product_energy(operator: Operator) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    """Return the function that evaluates a product of normalised states, shape (sites, levels).

    It gives the energy without its constant, and each site's mean field applied to that site's
    state. Both are in units of the sum of the off-diagonal coefficients.
    """
    size, strings = operator.local_size, [string for string in operator.terms if string]
    codes = sorted({0, *(code for string in strings for _, code in string)})
    matrices = np.array([basis_matrix(size, code) for code in codes])
    factors = np.zeros((len(strings), max(map(len, strings), default=1)), int)
    for row, string in zip(factors, strings, strict=True):
        row[: len(string)] = [site * len(codes) + codes.index(code) for site, code in string]
    weights = np.array([operator.terms[string] for string in strings]) / operator.off_diagonal
    others = ~np.eye(factors.shape[1], dtype=bool)

    def evaluate(states: np.ndarray) -> tuple[float, np.ndarray]:
        images = np.einsum("cab,ib->ica", matrices, states)
        means = np.einsum("ia,ica->ic", states.conj(), images).ravel()[factors]
        slopes = np.zeros((len(states), len(codes)), complex)
        rests = np.where(others, means[:, None], 1).prod(axis=2)
        np.add.at(slopes.ravel(), factors, weights[:, None] * rests)
        slopes[:, 0] = 0  # the identity, which only pads the shorter terms
        return (weights @ means.prod(axis=1)).real, np.einsum("ic,ica->ia", slopes, images)

    return evaluate


def biases(
    operator: Operator, orbits: np.ndarray, in_plane: bool, rng: np.random.Generator
) -> np.ndarray:
    """Return the complex visible biases a of the mean-field state.

    Args:
        orbits: says which sites share each bias, shape (biases, sites).
        in_plane: keeps the spins in the xy plane, so that a is imaginary.
    """
    count, size, evaluate = len(orbits), operator.local_size, product_energy(operator)
    spins = size - 1 - 2 * np.arange(size)
    roots = np.sqrt([float(math.comb(size - 1, level)) for level in range(size)])

    def energy(parts: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the energy and its gradient, given the real and imaginary part of each bias."""
        states = roots * np.exp(np.outer(parts.view(complex) @ orbits, spins))
        states /= np.linalg.norm(states, axis=1, keepdims=True)
        total, fields = evaluate(states)
        fields -= (states.conj() * fields).sum(axis=1, keepdims=True) * states
        return total, 2 * (orbits @ (states.conj() * fields) @ spins).view(float)

    reach = 0 if in_plane else STEEPEST / (size - 1)
    starts = rng.uniform([-reach / 2, 0], [reach / 2, np.pi], (_STARTS, count, 2))
    options = {"jac": True, "bounds": [(-reach, reach), (None, None)] * count, "tol": 1e-9}
    found = (scipy.optimize.minimize(energy, start.ravel(), **options) for start in starts)
    return min(found, key=lambda minimum: minimum.fun).x.view(complex)


def pauli_terms(operator: Operator) -> dict[int, tuple[np.ndarray, ...]]:
    """Return a Hermitian operator of spins 1/2 as products of Pauli matrices, by their length.

    For each length there are the real weights, the sites, and the axes, with 0, 1, 2 for x, y, z.
    """
    found = defaultdict(list)
    for string, weight in operator.terms.items():
        if string:
            sites, axes = zip(*((site, (code + 1) % 3) for site, code in string), strict=True)
            found[len(string)].append(((weight * 1j ** axes.count(1)).real, sites, axes))
    return {n: tuple(map(np.array, zip(*terms, strict=True))) for n, terms in found.items()}


def directions(
    operator: Operator, classes: np.ndarray, total_sz: float | None, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return two classical orders of spins 1/2, as unit vectors of shape (sites, 3).

    Sites of one of the `classes` are parallel. Where the energy leaves a choice, the first order
    lies in the xy plane and the second along z.
    """
    terms, (_, classes) = pauli_terms(operator).values(), np.unique(classes, return_inverse=True)
    sites, count, scale = len(classes), classes.max() + 1, operator.scale or 1

    def energy(flat: np.ndarray, anisotropy: float) -> tuple[float, np.ndarray]:
        lengths = np.linalg.norm(flat.reshape(-1, 3), axis=1, keepdims=True)
        spins, slopes = (units := flat.reshape(-1, 3) / lengths)[classes], np.zeros((count, 3))
        surplus = 0 if total_sz is None else spins[:, 2].mean() - 2 * total_sz / sites
        total = anisotropy * spins[:, 2] @ spins[:, 2] + 10 * sites * surplus**2
        np.add.at(slopes[:, 2], classes, 2 * anisotropy * spins[:, 2] + 20 * surplus)
        for weights, places, axes in terms:
            factors = spins[places, axes]
            total += weights @ factors.prod(axis=1) / scale
            for k in range(places.shape[1]):
                others = weights * np.delete(factors, k, axis=1).prod(axis=1) / scale
                np.add.at(slopes, (classes[places[:, k]], axes[:, k]), others)
        slopes -= units * (slopes * units).sum(axis=1, keepdims=True)
        return total, (slopes / lengths).ravel()

    def lowest(anisotropy: float) -> np.ndarray:
        starts = rng.normal(size=(_STARTS, count, 3))
        starts[0] = [1, 0, 0] + starts[0] / 10  # a sign rule may hold the order already
        options = {"method": "L-BFGS-B", "jac": True, "options": {"maxiter": 200}}
        found = (scipy.optimize.minimize(energy, s.ravel(), anisotropy, **options) for s in starts)
        best = min(found, key=lambda minimum: minimum.fun).x.reshape(-1, 3)
        return (best / np.linalg.norm(best, axis=1, keepdims=True))[classes]

    return [lowest(_ANISOTROPY), lowest(-_ANISOTROPY)]
