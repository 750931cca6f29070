"""Twisted boundaries, across which the spins turn about z."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import netket as nk
import numpy as np

from vmcshard.geometry import distances
from vmcshard.operators.algebra import Operator


@dataclass(frozen=True)
class Twist:
    """The boundary condition S⁺(r + period) = exp(i angle) S⁺(r)."""

    graph: nk.graph.Lattice
    periods: np.ndarray
    """The periods, as rows in Cartesian axes."""
    angles: np.ndarray

    @functools.cached_property
    def _positions(self) -> np.ndarray:
        """The positions of the drawing, whose edge is the boundary."""
        return distances.compact_positions(self.graph)

    @functools.cached_property
    def _to_windings(self) -> np.ndarray:
        return np.linalg.pinv(self.periods)

    @functools.cached_property
    def _short_periods(self) -> np.ndarray:
        return distances.sums_of(distances.periods(self.graph))

    def _shortest_spans(self, sites: tuple[int, ...]) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield each way to reach all sites from the first on shortest paths round the lattice."""
        places = self._positions[list(sites)]
        images = distances.shortest(self.graph, places - places[0])[:, None] + self._short_periods
        lengths = np.linalg.norm(images, axis=2)
        are_shortest = lengths <= lengths.min(axis=1, keepdims=True) * (1 + 1e-6)
        return itertools.product(*map(np.ndarray.__getitem__, images, are_shortest))

    def turns(self, sites: tuple[int, ...], spans: np.ndarray | None) -> list[tuple[float, ...]]:
        """Return the angles of a term's spins, which are 0 unless they lie beyond the boundary.

        `spans` are their displacements from the first. Without these a term takes the shortest way
        round, and there are angles for each of several that are equally short.
        """
        places = self._positions[list(sites)]
        ways = np.array(list(self._shortest_spans(sites)) if spans is None else [spans])
        windings = np.round((places[0] + ways - places) @ self._to_windings)
        windings -= windings.min(axis=1, keepdims=True)
        return list(map(tuple, (windings @ self.angles).tolist()))

    def spread(self, operator: Operator) -> Operator:
        """Return an operator in the frame that turns evenly with the position.

        A Hamiltonian that conserves Sz has there a share of the twist on every bond, and so keeps
        its translations.
        """
        return operator.turned((self._positions @ self._to_windings @ self.angles).tolist())
