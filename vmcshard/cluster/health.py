"""The checks of `vmcshard doctor`."""

import statistics
import time
from typing import Any

import jax
import numpy as np

from vmcshard.cluster import node, startup
from vmcshard.errors import RunError
from vmcshard.kernels import library
from vmcshard.parallel import activity, exchange
from vmcshard.parallel.collectives import all_sum
from vmcshard.parallel.mesh import (
    REPLICATED,
    SHARDED,
    all_devices,
    entered,
    make_mesh,
    place,
    to_host,
)


def _all_reduce_seconds(size: int) -> float:
    """Return the median seconds of an all-reduce of `size` bytes over all devices.

    Raise RunError if its sum is wrong.
    """
    mesh = make_mesh(all_devices())
    numbers = np.arange(1, mesh.size + 1, dtype=np.int32)
    rows = place(np.broadcast_to(numbers[:, None], (mesh.size, size // 4)), mesh, SHARDED)
    reduce = jax.jit(jax.shard_map(all_sum, mesh=mesh, in_specs=SHARDED, out_specs=REPLICATED))
    times = []
    for _ in range(8):
        start = time.perf_counter()
        with activity.meeting(), entered(mesh):
            total = reduce(rows).block_until_ready()
        times.append(time.perf_counter() - start)
    if not (to_host(total) == numbers.sum()).all():
        raise RunError("An all-reduce gave a wrong sum. Do not use these nodes; tell their admins.")
    return statistics.median(times[1:])


def examine() -> dict[str, Any]:
    """Return each rank's resources, the timings of all-reduces, and warnings about the job.

    All ranks must call this.
    """
    warnings = startup.check_gpus() + startup.idle_resources()
    info, view = startup.rank_info(), node.view()
    own = {
        "rank": info.rank,
        "host": info.host,
        "cores": len(view.cores),
        "devices": [f"{device.platform}:{device.id}" for device in info.local_devices],
        "jax": jax.__version__,
        "kernels": library.best_build() if jax.default_backend() == "cpu" else None,
    }
    ranks = exchange.share(own)
    if len({rank["jax"] for rank in ranks}) > 1:
        warnings.append("The ranks have different versions of jax. Use one environment for all.")
    times = [{"bytes": size, "seconds": _all_reduce_seconds(size)} for size in (8, 2**20)]
    return {"ranks": ranks, "all_reduce": times, "warnings": warnings}
