"""Decides whether a run uses the compiled kernels, and which build of them."""

from collections.abc import Sequence

import jax

from vmcshard.config.compute import Compute
from vmcshard.kernels import library
from vmcshard.kernels.library import Kernels
from vmcshard.parallel import exchange, threads
from vmcshard.parallel.mesh import Layout


def build_for(compute: Compute, devices: Sequence[jax.Device]) -> str | None:
    """Return the name of the kernels' build for this rank's processor, or None for the JAX path.

    If any rank has no build, none uses the kernels. All ranks must call this.
    """
    build = library.best_build() if compute.kernels and devices[0].platform == "cpu" else None
    return None if exchange.anywhere(build is None) else build


def on(layout: Layout, build: str | None) -> Kernels | None:
    """Return the kernels of that build, with this rank's threads divided among its devices."""
    own = max(threads.pool_size() // len(layout.mesh.local_devices), 1)
    return Kernels(build, own) if build else None
