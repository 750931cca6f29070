"""A finite lattice of unit cells.

Any tilted torus is a plain one along other primitive vectors. So it too is a NetKet `Lattice`, with
NetKet's translations, little groups and characters.
"""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import netket as nk
import numpy as np
import scipy.linalg
from netket.utils.group import Identity, PGSymmetry, PointGroup

from vmcshard.geometry.unit_cell import CellBond, UnitCell

Pair = tuple[int, int]


def _diagonal_form(supercell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Diagonalise the integer matrix `supercell`, and return the extent and the change of basis.

    The change C is an integer matrix with an integer inverse. The rows of supercell · C span the
    same lattice as those of diag(extent).
    """
    size = len(supercell)
    both = np.vstack([supercell, np.eye(size, dtype=int)])
    for k in range(size):
        while both[k, k + 1 :].any() or both[k + 1 : size, k].any():
            rest = np.abs(both[k:size, k:])
            least = np.where(rest > 0, rest, np.inf).argmin()
            row, column = k + np.array(np.unravel_index(least, rest.shape))
            both[[k, row]] = both[[row, k]]
            both[:, [k, column]] = both[:, [column, k]]
            both[k + 1 : size] -= np.outer(both[k + 1 : size, k] // both[k, k], both[k])
            both[:, k + 1 :] -= np.outer(both[:, k], both[k, k + 1 :] // both[k, k])
    return np.abs(both.diagonal()), both[size:]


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

    def shell(self, number: int) -> list[CellBond]:
        """Return the unit cell's bonds to its `number`-th nearest neighbours, counted from 1.

        Bonds that are longer than an open direction do not count.
        """
        return self.cell.shell(number, np.where(self.periodic, 2**30, self.extent - 1))

    def pairs(self, bonds: Iterable[CellBond]) -> list[Pair]:
        """Return the two sites of every copy of these bonds that lies within the cluster.

        On a small torus, two copies may join the same sites.
        """
        cells = np.indices(tuple(self.extent)).reshape(len(self.extent), -1).T
        found: list[Pair] = []
        for bond in bonds:
            ends = cells + bond.offset @ self.axes
            inside = (self.periodic | ((ends >= 0) & (ends < self.extent))).all(axis=1)
            others = np.ravel_multi_index(tuple(ends[inside].T), tuple(self.extent), mode="wrap")
            numbers = np.column_stack([np.flatnonzero(inside), others]) * len(self.cell.basis)
            found += map(tuple, (numbers + bond[:2]).tolist())
        return found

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

    def __init__(self, cluster: Cluster, bonds: Iterable[Iterable[Pair]]) -> None:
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
