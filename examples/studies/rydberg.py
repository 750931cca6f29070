"""The blockade and the order of a square Rydberg array."""

from collections.abc import Callable

import jax.numpy as jnp
import netket as nk
import numpy as np


def blockade(graph: nk.graph.Lattice) -> Callable:
    first, second = np.array(graph.edges()).T
    return lambda spins: ~jnp.any((spins[:, first] > 0) & (spins[:, second] > 0), axis=1)


def density(graph: nk.graph.Lattice) -> Callable:
    return lambda spins: (spins > 0).mean(axis=1)


def checkerboard(graph: nk.graph.Lattice) -> Callable:
    """The difference of the two sublattices' densities."""
    sides = (-1) ** graph.basis_coords.sum(axis=1)
    return lambda spins: abs((spins > 0) @ sides) * 2 / graph.n_nodes
