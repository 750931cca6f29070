"""Vectors, distances and nearest neighbours of any NetKet lattice, tilted or not."""

import itertools
from typing import Any

import netket as nk
import numpy as np

from vmcshard.geometry.cluster import CellLattice


def axes_of(graph: nk.graph.Lattice) -> np.ndarray:
    """Return the lattice vectors that the user gave, as rows in units of the graph's own.

    The two differ only on a tilted torus. A tilted cylinder keeps its own, since its translations
    are not along the user's.
    """
    is_torus = isinstance(graph, CellLattice) and graph.cluster.periodic.all()
    return graph.cluster.axes if is_torus else np.eye(graph.ndim, dtype=int)


def vectors_of(graph: nk.graph.Lattice) -> np.ndarray:
    """Return the lattice vectors that the user gave, as rows in Cartesian axes."""
    return axes_of(graph) @ graph.basis_vectors


def reduced(vectors: np.ndarray) -> np.ndarray:
    """Return short rows whose whole multiples add up to the same vectors as those of these rows."""
    rows, shortened = vectors.astype(float), True
    while shortened:
        shortened = False
        for i, j in itertools.permutations(range(len(rows)), 2):
            if abs(share := rows[i] @ rows[j] / (rows[j] @ rows[j])) > 0.5001:
                rows[i] -= round(share) * rows[j]
                shortened = True
    return rows


def periods(graph: nk.graph.Lattice) -> np.ndarray:
    """Return short Cartesian vectors that generate all periods of the lattice, as rows."""
    return reduced((np.asarray(graph.extent)[:, None] * graph.basis_vectors)[graph.pbc])


def sums_of(rows: np.ndarray) -> np.ndarray:
    """Return every sum of the rows in which each has the factor −1, 0 or 1."""
    return np.array(list(itertools.product((-1, 0, 1), repeat=len(rows)))) @ rows


def shortest(graph: nk.graph.Lattice, apart: np.ndarray) -> np.ndarray:
    """Return the shortest periodic image of each Cartesian displacement (..., directions)."""
    if not len(rows := periods(graph)):
        return apart
    best = near = apart - np.floor(apart @ np.linalg.pinv(rows) + 0.5 - 1e-9) @ rows
    for period in sums_of(rows):
        other = near + period
        closer = (other**2).sum(axis=-1) < (best**2).sum(axis=-1) - 1e-9
        best = np.where(closer[..., None], other, best)
    return best


def between_sites(graph: nk.graph.Lattice) -> np.ndarray:
    """Return the distance between any two sites, the shortest way round, shape (sites, sites)."""
    return np.linalg.norm(shortest(graph, graph.positions[:, None] - graph.positions), axis=2)


def compact_positions(graph: nk.graph.Lattice) -> np.ndarray:
    """Return the sites' positions for drawing. A tilted lattice is cut along its short periods."""
    positions = np.asarray(graph.positions, float)
    if not (isinstance(graph, CellLattice) and graph.cluster.is_tilted):
        return positions
    rows = periods(graph)
    return positions - np.floor((positions - positions[0]) @ np.linalg.pinv(rows) + 1e-6) @ rows


def nearest_bonds(graph: Any) -> list[tuple[int, int]]:
    """Return the bonds between nearest neighbours, which are the edges of the first colour.

    On a `CellLattice`, whose colours may be named bonds, further colours are added until all sites
    are connected.
    """
    bonds: list[tuple[int, int]] = []
    for colour in sorted(set(graph.edge_colors)):
        bonds += graph.edges(filter_color=colour)
        named = isinstance(graph, CellLattice)
        if not named or nk.graph.Graph(bonds, graph.n_nodes).is_connected():
            break
    return bonds
