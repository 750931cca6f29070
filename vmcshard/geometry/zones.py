"""The wave vectors at which a lattice's structure factor is given, and the sum that gives it."""

import netket as nk
import numpy as np

from vmcshard.geometry import distances

# An open direction allows any wave number. This gives how many are taken for each of its cells, by
# the number of open directions.
_FINER = {0: 1, 1: 12, 2: 6, 3: 2}


def _zone_counts(places: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return the number of Brillouin zones along each reciprocal vector.

    `places` holds the positions of a cell's sites, in units of the lattice `vectors`. Where S(q)
    repeats late or never, the zones reach twice the wave number of the closest sites.
    """
    apart = (places[:, None] - places)[np.triu_indices(len(places), 1)]
    closest = np.linalg.norm((apart - apart.round()) @ vectors, axis=1).min(initial=np.inf)
    most = np.clip(np.ceil(2 * np.linalg.norm(vectors, axis=1) / closest), 1, 4 * len(places))
    multiples = places[:, :, None] * np.arange(1, most.max() + 1)
    repeats = (np.abs(multiples - multiples.round()) < 1e-3).all(axis=0)
    return np.where(repeats.any(axis=1), repeats.argmax(axis=1) + 1, most).astype(int)


def _turns(mesh: np.ndarray, axes: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each momentum's q·a/2π for each lattice vector a, and its point of the mesh."""
    points, size = np.indices(tuple(mesh)).reshape(len(mesh), -1).T, mesh.prod()
    first = points * (size // mesh) @ axes.T % size / size
    zones = np.indices(tuple(counts)).reshape(len(mesh), -1).T
    turns = (zones[:, None] + first).reshape(-1, len(mesh))
    order = np.lexsort(turns.T[::-1])
    return turns[order], order % size


def _slots(graph: nk.graph.Lattice, mesh: np.ndarray) -> np.ndarray:
    """Return a flat index for each pair of sites, which its translated copies share.

    It indexes an array whose axes are the offset between the two cells, and each site's number
    within its cell.
    """
    cells, kinds = graph.basis_coords[:, :-1], graph.basis_coords[:, -1]
    offsets = np.moveaxis((cells[:, None] - cells) % mesh, 2, 0)
    shape = *mesh, len(graph.site_offsets), len(graph.site_offsets)
    return np.ravel_multi_index((*offsets, kinds[:, None], kinds), shape).ravel()


def shortest_steps(graph: nk.graph.Lattice) -> np.ndarray:
    """Return the shortest wave vectors that fit the lattice's size, such as ±2π/L along each side.

    An open direction counts as a periodic one of its length, unless it has a single cell.
    """
    extent = np.asarray(graph.extent)
    reciprocal = 2 * np.pi * np.linalg.inv(extent[:, None] * graph.basis_vectors).T
    steps = distances.sums_of(distances.reduced(reciprocal[np.asarray(graph.pbc) | (extent > 1)]))
    lengths = np.linalg.norm(steps, axis=1)
    return steps[np.isclose(lengths, lengths[lengths > 0].min(initial=np.inf))]


class Zones:
    """The momenta at which a lattice's structure factor S(q) is evaluated.

    They cover as many Brillouin zones as it takes for S(q) to repeat, and so include its true peak.
    """

    def __init__(self, graph: nk.graph.Lattice) -> None:
        offsets, vectors = np.asarray(graph.site_offsets, float), distances.vectors_of(graph)
        self._places = (offsets - offsets[0]) @ np.linalg.inv(vectors)
        """The positions of a cell's sites relative to the first, in lattice vectors."""
        extent = np.asarray(graph.extent)
        is_open = ~np.asarray(graph.pbc) & (extent > 1)
        self._mesh = extent * np.where(is_open, _FINER.get(int(is_open.sum()), 1), 1)
        """The number of momenta in one zone along each direction."""
        counts = _zone_counts(self._places, vectors)
        self._turns = _turns(self._mesh, distances.axes_of(graph), counts)
        self._slots = _slots(graph, self._mesh)
        self.momenta = np.linalg.solve(vectors, 2 * np.pi * self._turns[0].T).T
        """The cluster's momenta, in Cartesian axes."""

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
