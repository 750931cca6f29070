"""A NetKet lattice as a grid of unit cells."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import netket as nk
import numpy as np

from vmcshard.config.types import Graph
from vmcshard.errors import InputError
from vmcshard.geometry.distances import axes_of

MOST_ENTRIES = 2**26
"""The most entries in a table of symmetries, which has one for each element and site."""


@dataclass(frozen=True)
class Cells:
    """The grid of unit cells of a lattice.

    Sites are numbered as in NetKet: cell by cell, with the last direction running fastest.
    """

    extent: tuple[int, ...]
    periodic: tuple[bool, ...]
    basis: int
    """The number of sites in a unit cell."""
    tilt: tuple[tuple[int, ...], ...] | None = None
    """The lattice vectors of a tilted torus, in units of those along which `extent` counts. It is
    None for any other lattice."""

    @classmethod
    def of(cls, graph: "Graph | Cells") -> "Cells | None":
        """Return the cells of a NetKet lattice, or None for any other graph. `Cells` pass as is."""
        if not isinstance(graph, nk.graph.Lattice):
            return graph if isinstance(graph, Cells) else None
        extent = tuple(map(int, graph.extent))
        axes, basis = axes_of(graph), graph.n_nodes // math.prod(extent)
        tilt = None if (axes == np.eye(len(axes))).all() else tuple(map(tuple, axes.tolist()))
        return cls(extent, tuple(map(bool, graph.pbc)), basis, tilt)

    @property
    def axes(self) -> np.ndarray:
        """Return the lattice vectors as rows, in units of those along which `extent` counts."""
        return np.array(self.tilt or np.eye(len(self.extent)), int)

    @property
    def count(self) -> int:
        return math.prod(self.extent)

    @property
    def sites(self) -> int:
        return self.count * self.basis

    @property
    def coordinates(self) -> np.ndarray:
        """Return the integer coordinates of each cell, shape (cells, directions)."""
        return np.indices(self.extent).reshape(len(self.extent), -1).T

    def places(self, period: int) -> np.ndarray:
        """Return each site's place in a magnetic cell of up to `period` unit cells a direction."""
        sides = np.where(self.periodic, np.gcd(self.extent, period), period)
        cell = np.ravel_multi_index(tuple(self.coordinates.T), tuple(sides), mode="wrap")
        return (cell[:, None] * self.basis + np.arange(self.basis)).ravel()

    def neighbours(self, offsets: Any) -> np.ndarray:
        """Return the index of the cell at each offset from each cell, shape (cells, offsets).

        An offset that leads past an open edge gives the index `count`.
        """
        places = self.coordinates[:, None] + np.asarray(offsets)
        inside = (np.array(self.periodic) | ((places >= 0) & (places < self.extent))).all(axis=2)
        index = np.ravel_multi_index(tuple(np.moveaxis(places, 2, 0)), self.extent, mode="wrap")
        return np.where(inside, index, self.count)

    def shifted(self, offsets: Any) -> np.ndarray:
        """Return the translations by these offsets as permutations, shape (offsets, sites)."""
        sites = self.neighbours(offsets).T[:, :, None] * self.basis + np.arange(self.basis)
        return sites.reshape(len(sites), -1)

    def require_tables(self) -> None:
        """Raise an `InputError` if a table of all translations would be too large."""
        if self.count**2 * self.basis > MOST_ENTRIES:
            raise InputError(
                f"A lattice of {self.count:,} cells is too large for a table of its symmetries. "
                "Leave symmetry out, and take a CNN or an RBM that is not invariant."
            )

    @property
    def translations(self) -> np.ndarray:
        """Return all translations as permutations of the sites, starting with the identity."""
        if any(self.periodic):
            self.require_tables()
        ranges = (range(n if p else 1) for n, p in zip(self.extent, self.periodic, strict=True))
        sites = np.arange(self.count * self.basis, dtype=np.int32).reshape(*self.extent, -1)
        axes = tuple(range(len(self.extent)))
        shifts = -np.array(list(itertools.product(*ranges)))
        return np.stack([np.roll(sites, shift, axes).ravel() for shift in shifts])

    @property
    def steps(self) -> np.ndarray:
        """Return the translations by one cell, which generate all the others.

        A lattice without a periodic direction gives only the identity.
        """
        units = self.axes[list(self.periodic)]
        return self.shifted(units) if len(units) else self.translations
