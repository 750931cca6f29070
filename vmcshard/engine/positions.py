"""The current state of the chains, as host arrays with one row per chain, which fit any layout."""

from typing import Any

import jax

from vmcshard.parallel.mesh import Layout
from vmcshard.sampling.sampler import Memory
from vmcshard.trees import Arrays

Positions = Arrays
"""The chains' configurations under "spins", together with the arrays of the sampler's memory."""


def collect(layout: Layout, spins: jax.Array, memory: Memory) -> Positions:
    """Gather the chains' configurations and memory onto the host. All ranks must call this.

    If `spins` holds samples, of shape (chains, samples, sites), each chain's last one is taken.
    """
    found = jax.tree.map(layout.collect, {"spins": spins, **memory})
    return found | ({"spins": found["spins"][:, -1]} if spins.ndim == 3 else {})


def placed(layout: Layout, positions: Positions) -> dict[str, Any]:
    """Shard the positions over the devices, and return the `spins` and `memory` of a `State`."""
    memory = jax.tree.map(layout.scatter, positions)
    return {"spins": memory.pop("spins"), "memory": memory}
