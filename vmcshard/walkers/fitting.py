"""Fits a Jastrow factor g to |ψ|, by least squares on the logarithms of their ratios.

If ψ is the ground state, g lies higher by ½ ⟨Σ_σ' |H_σσ' ψ(σ')/ψ(σ)| (Δ log g − Δ log |ψ|)²⟩, to
second order. So one linear fit gives nearly the best Jastrow factor, without sampling from it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from vmcshard.estimators.averaging import orbits_of, orbits_of_pairs
from vmcshard.operators.tables import Tables
from vmcshard.symmetry import elements
from vmcshard.walkers import isotropy
from vmcshard.walkers.jastrow import Weights

_ITERATIONS = 200
_TOLERANCE = 1e-4
# The weights are rounded to this, so that the rounding of ψ, which depends on the devices, does not
# send the walkers along other paths.
_GRID = 2.0**-14


class Neighbourhoods(NamedTuple):
    """Weighted samples of ψ, with the Hamiltonian's row and the ratios of ψ at each."""

    levels: np.ndarray
    weights: np.ndarray
    diagonal: np.ndarray
    elements: np.ndarray
    """The moduli of the off-diagonal elements, shape (samples, changes)."""
    ratios: np.ndarray
    """The moduli of the ratios, and 0 where there is no element."""

    def _moment(self, ratios: np.ndarray, power: int) -> float:
        energies = self.diagonal - (self.elements * ratios).sum(axis=1)
        deviations = energies - np.average(energies, weights=self.weights)
        return float(np.average(deviations**power, weights=self.weights))

    def variance(self, ratios: np.ndarray) -> float:
        """Return the variance of the local energy of a positive guide that has these ratios."""
        return self._moment(ratios, 2)

    @property
    def kurtosis(self) -> float:
        """The kurtosis of the local energy of |ψ|. One sample in so many makes up its variance."""
        return self._moment(self.ratios, 4) / (self.variance(self.ratios) ** 2 or 1)

    @property
    def rate(self) -> float:
        """The mean number of hops that a walker would make in a unit of imaginary time."""
        return float(np.average((self.elements * self.ratios).sum(axis=1), weights=self.weights))


class Symmetric:
    """The weights that have the Hamiltonian's symmetries, as a linear map of fewer numbers."""

    def __init__(self, generators: Sequence[np.ndarray], sites: int) -> None:
        members = np.array([elements.of(np.arange(sites)), *generators])
        moves, self.sites = members[:, :-2], sites
        pairs = orbits_of_pairs(moves)
        # A spin flip takes a site's field to minus that of its image, which stands `sites` further.
        turned = moves + sites * elements.flips(members)[:, None]
        own, opposite = orbits_of(np.hstack([turned, (turned + sites) % (2 * sites)])).reshape(
            2, -1
        )
        classes = np.concatenate([pairs, pairs.max() + 1 + np.minimum(own, opposite)])
        signs = np.concatenate([np.ones(sites**2), np.sign(opposite - own)])
        entries = signs / np.sqrt(np.bincount(classes))[classes]
        self.matrix = scipy.sparse.csr_array((entries, (np.arange(len(classes)), classes)))
        self.count = self.matrix.shape[1]

    def weights(self, numbers: np.ndarray) -> Weights:
        flat = self.matrix @ numbers
        return Weights(flat[: -self.sites].reshape(self.sites, -1), flat[-self.sites :])


def _changes(tables: Tables, found: Neighbourhoods) -> tuple[scipy.sparse.csr_array, ...]:
    """Return the matrices that take the samples' fields, and v, to their parts of each Δ log g.

    Each has a row for every entry of `found.elements` that is not zero.
    """
    (count, sites), size = found.levels.shape, tables.space.local_size
    longest = max(bucket.sites.shape[1] for bucket in tables.buckets)
    places, shifts = (
        np.vstack([np.pad(a, ((0, 0), (0, longest - a.shape[1]))) for a in arrays])
        for arrays in zip(*((b.sites, b.shifts) for b in tables.buckets), strict=True)
    )
    samples, numbers = np.nonzero(found.elements)
    places, shifts = places[numbers].astype(int), shifts[numbers].astype(float)
    steps = shifts - size * (found.levels[samples[:, None], places] + shifts >= size)

    def matrix(entries: np.ndarray, columns: np.ndarray, width: int) -> scipy.sparse.csr_array:
        starts = np.arange(len(samples) + 1) * int(np.prod(entries.shape[1:]))
        parts = entries.ravel(), columns.ravel(), starts
        return scipy.sparse.csr_array(parts, (len(samples), width))

    pairs = sites * places[:, :, None] + places[:, None]
    of_v = matrix(steps[:, :, None] * steps[:, None] / 2, pairs, sites**2)
    return matrix(steps, sites * samples[:, None] + places, count * sites), of_v


def fit(
    tables: Tables, found: Neighbourhoods, symmetric: Symmetric, signs: np.ndarray | None = None
) -> tuple[Weights, float]:
    """Return the weights of the Jastrow factor, and the variance of its local energy.

    With the `signs` of an antiferromagnet's sublattices, its `isotropy` is restored.
    """
    of_fields, of_v = _changes(tables, found)
    middle, present = (tables.space.local_size - 1) / 2, found.elements != 0
    spins, ratios = found.levels - middle, found.ratios[present]
    # A pair of configurations is seen from either end, and this counts it once. It stays bounded
    # where ψ(σ) is nearly zero.
    shares = (found.weights[:, None] * found.elements)[present] * ratios / (1 + ratios**2)
    roots = np.sqrt(shares / (shares.sum() or 1))

    def logs(weights: Weights) -> np.ndarray:
        return of_fields @ (weights.a + spins @ weights.v).ravel() + of_v @ weights.v.ravel()

    def adjoint(residuals: np.ndarray) -> np.ndarray:
        fields = (of_fields.T @ (roots * residuals)).reshape(spins.shape)
        by_v = (spins.T @ fields).ravel() + of_v.T @ (roots * residuals)
        return symmetric.matrix.T @ np.concatenate([by_v, fields.sum(axis=0)])

    shape = len(roots), symmetric.count
    system = scipy.sparse.linalg.LinearOperator(
        shape, lambda x: roots * logs(symmetric.weights(x)), adjoint, dtype=float
    )
    wanted = roots * np.log(np.where(roots > 0, ratios, 1))
    limits = {"atol": _TOLERANCE, "btol": _TOLERANCE, "iter_lim": _ITERATIONS}
    weights = symmetric.weights(scipy.sparse.linalg.lsqr(system, wanted, **limits)[0])
    if signs is not None:
        weights = isotropy.restored(weights, spins, found.weights, signs, tables.space)
    own = np.zeros(present.shape)
    own[present] = np.exp(np.minimum(logs(weights), 100))
    v, a = (np.round(part / _GRID) * _GRID for part in weights)
    return Weights(v, a - middle * v.sum(axis=0)), found.variance(own)
