"""A finite lattice of unit cells.

Any tilted torus or cylinder is a plain one along other primitive vectors. So it too is a NetKet
`Lattice`, with NetKet's translations, little groups and characters.
"""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import netket as nk
import numpy as np
import scipy.linalg
from netket.utils.group import Identity, PGSymmetry, PointGroup

from vmcshard.geometry.motifs import Motif
from vmcshard.geometry.unit_cell import CellBond, UnitCell


def _diagonal_form(supercell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Diagonalise the integer matrix `supercell`, and return the extent and the change of basis.

    The change C is an integer matrix with an integer inverse. The rows of supercell · C span the
    same lattice as those of diag(extent). There may be fewer rows than columns.
    """
    size = len(supercell)
    both = np.vstack([supercell, np.eye(supercell.shape[1], dtype=int)])
    for k in range(size):
        while both[k, k + 1 :].any() or both[k + 1 : size, k].any():
            rest = np.abs(both[k:size, k:])
            least = np.where(rest > 0, rest, np.inf).argmin()
            row, column = k + np.array(np.unravel_index(least, rest.shape))
            both[[k, row]] = both[[row, k]]
            both[:, [k, column]] = both[:, [column, k]]
            both[k + 1 : size] -= np.outer(both[k + 1 : size, k] // both[k, k], both[k])
            both[:, k + 1 :] -= np.outer(both[:, k], both[k, k + 1 :] // both[k, k])
    return np.abs(both[:size].diagonal()), both[size:]


@dataclass(frozen=True)
class Cluster:
    """A finite block of copies of a unit cell, each of whose directions is periodic or open."""

    cell: UnitCell
    extent: np.ndarray
    periodic: np.ndarray
    axes: np.ndarray
    """The cell's vectors, in units of those along which `extent` counts."""

    @classmethod
    def straight(cls, cell: UnitCell, extent: Sequence[int], periodic: Sequence[bool]) -> "Cluster":
        """Return the cluster that has `extent` cells along the cell's own vectors."""
        return cls(cell, np.array(extent), np.array(periodic), np.eye(len(extent), dtype=int))

    @classmethod
    def tilted(cls, cell: UnitCell, supercell: Sequence[Sequence[int]]) -> "Cluster":
        """Return the torus whose periods are the rows of `supercell`, in the cell's vectors."""
        extent, axes = _diagonal_form(np.array(supercell))
        return cls(cell, extent, np.ones(len(extent), bool), axes)

    @classmethod
    def cylinder(cls, cell: UnitCell, supercell: Sequence[Sequence[int]], axis: int) -> "Cluster":
        """Return the cylinder whose row `axis` of `supercell` is open. The others are periods."""
        rows = np.array(supercell)
        periods = np.delete(rows, axis, axis=0)
        extent, axes = _diagonal_form(periods)
        ordered = np.vstack([periods, rows[axis]])
        axes = axes * np.where((ordered @ axes).diagonal() < 0, -1, 1)
        # Any shift round the cylinder may be added to the step along it. Take the shortest step.
        vectors = np.linalg.solve(axes, cell.vectors)
        shifts = np.round(vectors[-1] @ np.linalg.pinv(vectors[:-1]) * (1 - 1e-6)).astype(int)
        axes[:, :-1] += np.outer(axes[:, -1], shifts)
        order = np.insert(np.arange(len(extent)), axis, len(extent))
        extent = np.append(extent, rows[axis] @ axes[:, -1])
        return cls(cell, extent[order], order < len(periods), axes[:, order])

    @property
    def is_tilted(self) -> bool:
        return not np.array_equal(self.axes, np.eye(len(self.axes)))

    def shell(self, number: int) -> list[CellBond]:
        """Return the unit cell's bonds to its `number`-th nearest neighbours, counted from 1.

        Bonds that are longer than an open direction of the cell's own vectors do not count.
        """
        is_endless = self.periodic | self.is_tilted
        return self.cell.shell(number, np.where(is_endless, 2**30, self.extent - 1))

    def copies(self, motif: Motif) -> list[tuple[int, ...]]:
        """Return the sites of every copy of the motif that lies within the cluster.

        On a small torus, two copies may have the same sites.
        """
        cells = np.indices(tuple(self.extent)).reshape(len(self.extent), -1).T
        places = cells[:, None] + [offset for _, offset in motif] @ self.axes
        inside = (self.periodic | ((places >= 0) & (places < self.extent))).all(axis=(1, 2))
        numbers = np.ravel_multi_index(tuple(places[inside].T), tuple(self.extent), mode="wrap").T
        return list(map(tuple, (numbers * len(self.cell.basis) + [k for k, _ in motif]).tolist()))

    def point_group(self) -> PointGroup | None:
        """Return the point group of a torus, or None if a direction is open.

        It holds the operations that keep both the shape of the torus and each named set of bonds.
        """
        if not self.periodic.all():
            return None
        vectors, members = self.cell.vectors, [Identity()]
        torus = self.extent[:, None] * np.linalg.inv(self.axes)
        for g in list(self.cell.operations())[1:]:
            image = torus @ g.matrix @ np.linalg.inv(torus)
            if np.allclose(image, np.round(image)) and self.cell.keeps_bonds(g):
                rotation = scipy.linalg.polar(np.linalg.solve(vectors, g.matrix @ vectors).T)[0]
                members.append(PGSymmetry(rotation, np.round(g.shift @ vectors, 12)))
        return PointGroup(members, ndim=len(vectors), unit_cell=vectors)


class CellLattice(nk.graph.Lattice):
    """The NetKet lattice of a `Cluster`. The edges of each list in `bonds` share a colour."""

    def __init__(self, cluster: Cluster, bonds: Iterable[Iterable[tuple[int, ...]]]) -> None:
        self.cluster = cluster
        with warnings.catch_warnings(action="ignore"):  # NetKet warns of sites outside the cell
            super().__init__(
                np.linalg.solve(cluster.axes, cluster.cell.vectors),
                cluster.extent,
                pbc=cluster.periodic.tolist(),
                site_offsets=cluster.cell.basis,
                point_group=cluster.point_group(),
                custom_edges=[],
            )
        edges = [(*pair, colour) for colour, pairs in enumerate(bonds) for pair in pairs]
        nk.graph.Graph.__init__(self, edges, self.n_nodes)
