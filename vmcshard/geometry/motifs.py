"""Ordered groups of sites that repeat in every unit cell: bonds, triangles and plaquettes."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from vmcshard.geometry.unit_cell import CellBond, UnitCell

_MOST_CORNERS = 8
_DIGITS = 6
_DISTORTION = 1.3
"""The factor by which a plaquette's edges may differ in length. A square's diagonal has √2."""


class CellSite(NamedTuple):
    """A site of the unit cell at `offset`."""

    site: int
    offset: tuple[int, ...]


Motif = tuple[CellSite, ...]
"""An ordered group of sites, of which the first lies in the cell at the origin."""


def of_sites(sites: Iterable[CellSite]) -> Motif:
    """Return the sites as a motif, moved by whole cells so that the first lies in the cell at 0."""
    first, *_ = listed = list(sites)
    return tuple(CellSite(k, tuple(np.subtract(at, first.offset).tolist())) for k, at in listed)


def of_bond(bond: CellBond) -> Motif:
    return CellSite(bond.first, (0,) * len(bond.offset)), CellSite(bond.second, bond.offset)


def spans(cell: UnitCell, motif: Motif) -> np.ndarray:
    """Return the displacement of each site from the first, shape (sites, dimensions)."""
    places = np.array([cell.basis[site] + offset @ cell.vectors for site, offset in motif])
    return places - places[0]


def _loops(bonds: list[CellBond], length: int) -> Iterator[Motif]:
    """Yield the closed paths of so many bonds that meet no site twice, from each of their sites."""
    both = sorted({*bonds, *(bond.reversed for bond in bonds)})

    def extended(path: Motif) -> Iterator[Motif]:
        site, offset = path[-1]
        for bond in (bond for bond in both if bond.first == site):
            step = CellSite(bond.second, tuple(map(sum, zip(offset, bond.offset, strict=True))))
            if len(path) == length:
                yield from [path] * (step == path[0])
            elif step not in path:
                yield from extended((*path, step))

    for start in dict.fromkeys(of_bond(bond)[0] for bond in both):
        yield from extended((start,))


def _normals(corners: np.ndarray) -> np.ndarray:
    """Return the cross product of the two edges at each corner of a loop, in three dimensions."""
    edges = np.pad(np.roll(corners, -1, axis=0) - corners, [(0, 0), (0, 3 - corners.shape[1])])
    edges /= np.linalg.norm(edges, axis=1, keepdims=True)
    return np.cross(np.roll(edges, 1, axis=0), edges).round(_DIGITS)


def _is_convex(corners: np.ndarray) -> bool:
    """Return whether a loop lies in a plane, has an area, and always turns the same way."""
    normals = _normals(corners)
    lengths = np.linalg.norm(normals, axis=1)
    return lengths.any() and np.linalg.norm(normals.sum(axis=0)) > (1 - 1e-4) * lengths.sum()


def _each_once(cell: UnitCell, loops: Iterable[Motif]) -> list[Motif]:
    """Keep of each loop the path that begins at its lowest corner and runs anticlockwise.

    Of several lowest corners it is the one on the left. A loop without a sense of rotation, as in
    three dimensions, goes to the lower of its first corner's neighbours.
    """

    def is_kept(loop: Motif) -> bool:
        corners = spans(cell, loop)
        heights = (corners / np.abs(corners).max()).round(_DIGITS)[:, ::-1].tolist()
        turn = _normals(corners)[:, 2].sum() if corners.shape[1] == 2 else 0
        return heights[0] == min(heights) and (turn > 0 if turn else heights[1] < heights[-1])

    return list(filter(is_kept, loops))


def triangles(cell: UnitCell, bonds: list[CellBond]) -> list[Motif]:
    """Return the triples of sites that these bonds all join."""
    return _each_once(cell, _loops(bonds, 3))


def _smallest_convex(cell: UnitCell, bonds: list[CellBond]) -> list[Motif]:
    """Return the convex loops of these bonds that have the fewest corners, from four."""
    for length in range(4, _MOST_CORNERS + 1):
        loops = _each_once(cell, _loops(bonds, length))
        if found := [loop for loop in loops if _is_convex(spans(cell, loop))]:
            return found
    return []


def plaquettes(cell: UnitCell, bonds: list[CellBond]) -> list[Motif]:
    """Return the smallest convex loops of the shortest of these bonds that form any."""
    lengths = np.array([np.linalg.norm(spans(cell, of_bond(bond))[1]) for bond in bonds])
    for longest in np.unique(lengths.round(_DIGITS)) if len(cell.vectors) > 1 else ():
        edges = list(itertools.compress(bonds, lengths < _DISTORTION * longest))
        if found := _smallest_convex(cell, edges):
            return found
    return []
