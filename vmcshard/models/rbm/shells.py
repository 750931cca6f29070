"""An RBM's Jastrow factor exp(½ σ v σ), in which v depends only on the distance of two sites."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np

from vmcshard.geometry.distances import between_sites
from vmcshard.models.layers import real_dot
from vmcshard.operators.space import Space
from vmcshard.symmetry import elements
from vmcshard.symmetry.cells import Cells
from vmcshard.symmetry.projector import Projector


@dataclass(frozen=True)
class Shells:
    """The pairs of sites of a graph, grouped into shells of equal distance."""

    radii: np.ndarray
    """The distance of each shell, in rising order. On a list of bonds, a distance counts bonds."""
    index: np.ndarray
    """The shell of each pair, shape (sites, sites)."""

    @classmethod
    @functools.lru_cache(4)
    def of(cls, graph: nk.graph.AbstractGraph) -> "Shells":
        is_lattice = isinstance(graph, nk.graph.Lattice)
        apart = between_sites(graph).astype(np.float32) if is_lattice else graph.distances()
        radii = np.unique(apart)
        radii = radii[np.diff(radii, prepend=-np.inf) > 1e-5 * radii]
        return cls(radii, np.searchsorted(radii, apart, side="right").astype(np.int32) - 1)

    def matrix(self, weights: Any) -> jax.Array:
        """Return the matrix v, shape (sites, sites), from one weight for each shell."""
        return jnp.asarray(weights)[self.index]

    def log_factor(self, weights: Any, spins: Any) -> jax.Array:
        """Return ½ σ v σ, the logarithm of the Jastrow factor."""
        return (real_dot(spins, self.matrix(weights)) * spins).sum(axis=-1) / 2

    def gradients(self, spins: Any, dtype: Any) -> jax.Array:
        """Return the derivatives of `log_factor` by the weights, shape (n, shells)."""
        columns = jnp.asarray(spins, dtype).T

        def add(sums: jax.Array, site: tuple) -> tuple[jax.Array, None]:
            shells, own = site
            return sums.at[shells].add(columns * own), None

        # Site by site, since all pairs of all samples would not fit the memory.
        start = jnp.zeros_like(columns, shape=(len(self.radii), len(spins)))
        return jax.lax.scan(add, start, (self.index, columns))[0].T / 2

    def are_kept(self, projector: Projector, space: Space) -> bool:
        """Return whether the Jastrow factor is the same in all terms of the projection."""
        if elements.flips(projector.elements).any() and not space.is_centred:
            return False
        if projector.toggles is not None:
            return False
        moves = projector.elements[:, :-2]
        return all(np.array_equal(self.index[np.ix_(p, p)], self.index) for p in moves)

    def transfer_weights(
        self, weights: np.ndarray, small: Cells, graph: nk.graph.Lattice
    ) -> np.ndarray:
        """Return weights for these shells, interpolated from those of a smaller lattice.

        `small` is a piece of the lattice `graph`. Shells beyond its last one take that one's
        weight.
        """
        other = nk.graph.Lattice(
            graph.basis_vectors, small.extent, pbc=small.periodic, site_offsets=graph.site_offsets
        )
        return np.interp(self.radii, Shells.of(other).radii, weights).astype(weights.dtype)
