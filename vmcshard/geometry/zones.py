"""The wave vectors at which a lattice's structure factor is given, and the sum that gives it."""

import functools
from dataclasses import dataclass

import netket as nk
import numpy as np

from vmcshard.geometry import distances

# An open direction allows any wave number. This gives how many are taken for each of its cells, by
# the number of open directions.
_FINER = {0: 1, 1: 12, 2: 6, 3: 2}


@dataclass(frozen=True)
class Zones:
    """The momenta at which a lattice's structure factor S(q) is evaluated.

    They cover as many Brillouin zones as it takes for S(q) to repeat, and so include its true peak.
    """

    graph: nk.graph.Lattice

    @functools.cached_property
    def _places(self) -> np.ndarray:
        """Return the positions of a cell's sites relative to the first, in lattice vectors."""
        offsets = np.asarray(self.graph.site_offsets, float)
        return (offsets - offsets[0]) @ np.linalg.inv(distances.vectors_of(self.graph))

    @functools.cached_property
    def _counts(self) -> np.ndarray:
        """Return the number of Brillouin zones along each reciprocal vector.

        Where S(q) repeats late or never, they reach twice the wave number of the closest sites.
        """
        places, vectors = self._places, distances.vectors_of(self.graph)
        apart = (places[:, None] - places)[np.triu_indices(len(places), 1)]
        closest = np.linalg.norm((apart - apart.round()) @ vectors, axis=1).min(initial=np.inf)
        most = np.clip(np.ceil(2 * np.linalg.norm(vectors, axis=1) / closest), 1, 4 * len(places))
        multiples = places[:, :, None] * np.arange(1, most.max() + 1)
        repeats = (np.abs(multiples - multiples.round()) < 1e-3).all(axis=0)
        return np.where(repeats.any(axis=1), repeats.argmax(axis=1) + 1, most).astype(int)

    @functools.cached_property
    def _mesh(self) -> np.ndarray:
        """Return the number of momenta in one zone along each direction."""
        extent = np.asarray(self.graph.extent)
        is_open = ~np.asarray(self.graph.pbc) & (extent > 1)
        return extent * np.where(is_open, _FINER.get(int(is_open.sum()), 1), 1)

    @functools.cached_property
    def _turns(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each momentum's q·a/2π for each lattice vector a, and its point of the mesh."""
        mesh, axes, size = self._mesh, distances.axes_of(self.graph), self._mesh.prod()
        points = np.indices(tuple(mesh)).reshape(len(mesh), -1).T
        first = points * (size // mesh) @ axes.T % size / size
        zones = np.indices(tuple(self._counts)).reshape(len(mesh), -1).T
        turns = (zones[:, None] + first).reshape(-1, len(mesh))
        order = np.lexsort(turns.T[::-1])
        return turns[order], order % size

    @functools.cached_property
    def momenta(self) -> np.ndarray:
        """Return the cluster's momenta, in Cartesian axes."""
        return np.linalg.solve(distances.vectors_of(self.graph), 2 * np.pi * self._turns[0].T).T

    @functools.cached_property
    def _slots(self) -> np.ndarray:
        """Return a flat index for each pair of sites, which its translated copies share.

        It indexes an array whose axes are the offset between the two cells, and each site's number
        within its cell.
        """
        cells, kinds = self.graph.basis_coords[:, :-1], self.graph.basis_coords[:, -1]
        offsets = np.moveaxis((cells[:, None] - cells) % self._mesh, 2, 0)
        shape = *self._mesh, len(self._places), len(self._places)
        return np.ravel_multi_index((*offsets, kinds[:, None], kinds), shape).ravel()

    def transform(self, correlations: np.ndarray) -> np.ndarray:
        """Return Σ_ij exp(i q·(r_i − r_j)) C_ij / N at each of the `momenta`."""
        mesh, basis, (turns, points) = self._mesh, len(self._places), self._turns
        sums = np.bincount(self._slots, correlations.ravel(), mesh.prod() * basis**2)
        by_point = np.fft.ifftn(sums.reshape(*mesh, -1), axes=range(len(mesh)), norm="forward")
        # The momenta that share a point of the mesh are one of each zone.
        order = np.argsort(points, kind="stable")
        waves = np.exp(2j * np.pi * turns[order] @ self._places.T).reshape(mesh.prod(), -1, basis)
        found = np.empty(len(order))
        found[order] = (
            (waves @ by_point.reshape(-1, basis, basis) * waves.conj()).real.sum(2).ravel()
        )
        return found / len(correlations)
