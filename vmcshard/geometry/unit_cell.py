"""A unit cell with its bonds, its neighbour shells and its point group."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy.linalg

# The tolerance for coordinates that a user typed, such as 0.866 for √3/2.
_TYPED = 1e-3
_EXACT = 1e-7
# A larger cell is not searched for symmetries.
_MOST_SYMMETRIC_SITES = 64


class CellBond(NamedTuple):
    """A bond from the site `first` of a cell to the site `second` of the cell at `offset`."""

    first: int
    second: int
    offset: tuple[int, ...]

    @property
    def reversed(self) -> "CellBond":
        return CellBond(self.second, self.first, tuple(-n for n in self.offset))

    @property
    def undirected(self) -> "CellBond":
        """Return whichever of this bond and its reverse stands for both in comparisons."""
        return max(self, self.reversed)


class Operation(NamedTuple):
    """A symmetry f → f · matrix + shift of the sites' positions f, in lattice coordinates.

    It takes site i of the cell at the origin to site ``images[i]`` of the cell ``cells[i]``.
    """

    matrix: np.ndarray
    shift: np.ndarray
    images: np.ndarray
    cells: np.ndarray

    def moved(self, bond: CellBond) -> CellBond:
        """Return the image of a bond under this operation."""
        offset = bond.offset @ self.matrix + self.cells[bond.second] - self.cells[bond.first]
        ends = self.images[[bond.first, bond.second]].tolist()
        return CellBond(ends[0], ends[1], tuple(offset.tolist()))


@dataclass(frozen=True)
class UnitCell:
    """The lattice vectors of a crystal, with the sites and any named bonds of one cell."""

    vectors: np.ndarray
    """The lattice vectors, as rows in Cartesian axes."""
    basis: np.ndarray
    """The sites' positions, in Cartesian axes."""
    bonds: Mapping[str, list[CellBond]] = field(default_factory=dict)

    @property
    def fractions(self) -> np.ndarray:
        """Return the sites' positions in units of the lattice vectors."""
        return self.basis @ np.linalg.inv(self.vectors)

    def operations(self, tolerance: float = _EXACT) -> Iterator[Operation]:
        """Yield the symmetries of the sites, up to lattice translations, with the identity first.

        The bonds are ignored. A very large cell is not searched, and gives only the identity.
        """
        places, metric = self.fractions, self.vectors @ self.vectors.T
        count, size = places.shape
        unit = np.eye(size, dtype=int)
        yield Operation(unit, np.zeros(size), np.arange(count), np.zeros((count, size), int))
        if count > _MOST_SYMMETRIC_SITES:
            return
        entries = range(-2, 3) if size < 3 else range(-1, 2)
        matrices = np.reshape(list(itertools.product(entries, repeat=size**2)), (-1, size, size))
        strain = (matrices @ metric @ matrices.mT - metric) / np.sqrt(
            np.outer(metric.diagonal(), metric.diagonal())
        )
        for matrix in matrices[np.abs(strain).max(axis=(1, 2)) < 2 * tolerance]:
            turned = places @ matrix
            for target in places[int((matrix == unit).all()) :]:
                apart = (turned + target - turned[0])[:, None] - places
                misses = np.abs(apart - np.round(apart)).max(axis=2)
                images = misses.argmin(axis=1)
                if misses.min(axis=1).max() < 4 * tolerance and len(set(images)) == count:
                    cells = np.round(apart[np.arange(count), images]).astype(int)
                    shift = (places[images] + cells - turned).mean(axis=0)
                    whole = np.round(shift).astype(int)
                    yield Operation(matrix, shift - whole, images, cells - whole)

    def keeps_bonds(self, operation: Operation) -> bool:
        """Return whether the operation maps each named set of bonds to itself, directions aside."""
        return all(
            {operation.moved(bond).undirected for bond in bonds}
            == {bond.undirected for bond in bonds}
            for bonds in self.bonds.values()
        )

    def symmetrised(self) -> "UnitCell":
        """Return the cell with those symmetries made exact that the rounding of its input broke."""
        found, metric = list(self.operations(_TYPED)), self.vectors @ self.vectors.T
        mean = np.mean([g.matrix @ metric @ g.matrix.T for g in found], axis=0)
        vectors = scipy.linalg.sqrtm(mean) @ np.linalg.solve(
            scipy.linalg.sqrtm(metric), self.vectors
        )
        places = np.zeros_like(self.basis)
        for g in found:
            places[g.images] += (self.fractions @ g.matrix + g.shift - g.cells) / len(found)
        return dataclasses.replace(self, vectors=vectors, basis=places @ vectors)

    def shell(self, number: int, most: np.ndarray) -> list[CellBond]:
        """Return the bonds to the `number`-th nearest neighbours, counted from 1, each bond once.

        Only offsets of at most `most` cells in each direction count. The list is empty if there is
        no such shell.
        """
        reach = np.minimum(number + 1 + np.ptp(self.fractions, axis=0).astype(int), most)
        offsets = np.indices(tuple(2 * reach + 1)).reshape(len(reach), -1).T - reach
        ends = self.basis[:, None] + offsets @ self.vectors
        lengths = np.linalg.norm(ends - self.basis[:, None, None], axis=3)
        ordered = np.sort(lengths, axis=None)
        distinct = ordered[1:][np.diff(ordered) > 1e-6 * ordered[1:]]
        if len(distinct) < number:
            return []
        members = np.argwhere(np.abs(lengths / distinct[number - 1] - 1) < 1e-6).tolist()
        bonds = (CellBond(i, j, tuple(offsets[n].tolist())) for i, j, n in members)
        # Of a bond's two directions, keep the one that leads to a later site of the cell. Between
        # equal sites, keep the one whose first nonzero offset is positive.
        return [
            bond for bond in bonds if (bond.second, bond.offset) > (bond.first, (0,) * len(reach))
        ]
