"""Whether a run uses the compiled kernels."""

from collections.abc import Sequence

import jax

from vmcshard.config.compute import Compute
from vmcshard.kernels import library
from vmcshard.kernels.library import Kernels
from vmcshard.parallel import exchange, threads
from vmcshard.parallel.mesh import Layout


def build_for(compute: Compute, devices: Sequence[jax.Device]) -> str | None:
    """Each rank takes the build for its own processor. If one has none, none takes any."""
    build = library.best_build() if compute.kernels and devices[0].platform == "cpu" else None
    return None if exchange.anywhere(build is None) else build


def on(layout: Layout, build: str | None) -> Kernels | None:
    own = max(threads.pool_size() // len(layout.mesh.local_devices), 1)
    return Kernels(build, own) if build else None
