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
"""Of a group's table, which has the sites for each element."""


@dataclass(frozen=True)
class Cells:
    """NetKet numbers sites cell by cell, with the last direction running fastest."""

    extent: tuple[int, ...]
    periodic: tuple[bool, ...]
    basis: int
    tilt: tuple[tuple[int, ...], ...] | None = None
    """Of a tilted torus: the lattice vectors, in units of those along which `extent` counts."""

    @classmethod
    def of(cls, graph: "Graph | Cells") -> "Cells | None":
        if not isinstance(graph, nk.graph.Lattice):
            return graph if isinstance(graph, Cells) else None
        extent = tuple(map(int, graph.extent))
        axes, basis = axes_of(graph), graph.n_nodes // math.prod(extent)
        tilt = None if (axes == np.eye(len(axes))).all() else tuple(map(tuple, axes.tolist()))
        return cls(extent, tuple(map(bool, graph.pbc)), basis, tilt)

    @property
    def axes(self) -> np.ndarray:
        return np.array(self.tilt or np.eye(len(self.extent)), int)

    @property
    def count(self) -> int:
        return math.prod(self.extent)

    @property
    def sites(self) -> int:
        return self.count * self.basis

    @property
    def coordinates(self) -> np.ndarray:
        """Shape (cells, directions)."""
        return np.indices(self.extent).reshape(len(self.extent), -1).T

    def neighbours(self, offsets: Any) -> np.ndarray:
        """The cell at each offset from each cell, shape (cells, offsets); `count` past an edge."""
        places = self.coordinates[:, None] + np.asarray(offsets)
        inside = (np.array(self.periodic) | ((places >= 0) & (places < self.extent))).all(axis=2)
        index = np.ravel_multi_index(tuple(np.moveaxis(places, 2, 0)), self.extent, mode="wrap")
        return np.where(inside, index, self.count)

    def shifted(self, offsets: Any) -> np.ndarray:
        """Translations by these offsets as permutations, shape (offsets, sites)."""
        sites = self.neighbours(offsets).T[:, :, None] * self.basis + np.arange(self.basis)
        return sites.reshape(len(sites), -1)

    def require_tables(self) -> None:
        if self.count**2 * self.basis > MOST_ENTRIES:
            raise InputError(
                f"A lattice of {self.count:,} cells is too large for a table of its symmetries. "
                "Leave symmetry out, and take a CNN or an RBM that is not invariant."
            )

    @property
    def translations(self) -> np.ndarray:
        """All of them, starting with the identity."""
        if any(self.periodic):
            self.require_tables()
        ranges = (range(n if p else 1) for n, p in zip(self.extent, self.periodic, strict=True))
        sites = np.arange(self.count * self.basis, dtype=np.int32).reshape(*self.extent, -1)
        axes = tuple(range(len(self.extent)))
        shifts = -np.array(list(itertools.product(*ranges)))
        return np.stack([np.roll(sites, shift, axes).ravel() for shift in shifts])

    @property
    def steps(self) -> np.ndarray:
        """The translations by one cell, which generate the others."""
        units = self.axes[list(self.periodic)]
        return self.shifted(units) if len(units) else self.translations
