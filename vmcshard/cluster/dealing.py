"""The division of the user's own data, or the points of a scan, among workers."""

import sys
from typing import Annotated, Any

import numpy as np

from vmcshard.cluster import startup
from vmcshard.errors import InputError
from vmcshard.quantities import Count, checked, whole


def _picked(items: Any, indices: np.ndarray) -> Any:
    """Return the items at `indices`, in the same kind of container. A range gives a list."""
    if isinstance(items, list | tuple | range):
        return (tuple if isinstance(items, tuple) else list)(items[i] for i in indices)
    if not getattr(items, "is_fully_addressable", True):
        raise InputError("This array is spread over several ranks already. Use gather() first.")
    if isinstance(items, np.ndarray):
        return items[indices]
    # Index on the host, since under NetKet's mesh a JAX operation would involve the other ranks.
    jax = sys.modules["jax"]
    return jax.device_put(np.asarray(items)[indices], jax.local_devices()[0])


def shard(
    *arrays: Any,
    shuffle: bool = False,
    seed: int = 0,
    drop_last: bool = False,
    index: int | None = None,
    count: int | None = None,
) -> Any:
    """Return this worker's part of each list, tuple or array.

    One input gives one part. Several inputs of equal length give a tuple of aligned parts.

    Args:
        shuffle: first reorder the items, in a way that `seed` fixes for all workers.
        drop_last: give each worker a contiguous block of equal size, and drop the items left over.
            By default a worker gets every `count`-th item.
        index: the number of this worker; by default the rank.
        count: the number of workers; by default the number of ranks.
    """
    kinds = (list, tuple, range, np.ndarray, getattr(sys.modules.get("jax"), "Array", list))
    for items in arrays or [None]:
        if not isinstance(items, kinds) or getattr(items, "ndim", 1) == 0:
            raise InputError(f"shard takes lists, tuples or arrays, not {type(items).__name__}.")
    if len(lengths := {len(items) for items in arrays}) > 1:
        raise InputError(
            f"The inputs must be of one length to stay aligned, not {sorted(lengths)}."
        )
    if index is None or count is None:
        here = startup.rank_info()
        index = here.rank if index is None else index
        count = here.process_count if count is None else count
    count = checked("count", Count, count)
    index = checked("index", Annotated[int, whole(0, count - 1)], index)
    order = np.arange(len(arrays[0]))
    if shuffle:
        seed = checked("seed", Annotated[int, whole(0, 2**63)], seed)
        order = np.random.default_rng(seed).permutation(order)
    size = len(order) // count
    own = order[index * size : (index + 1) * size] if drop_last else order[index::count]
    parts = tuple(_picked(items, own) for items in arrays)
    return parts if len(parts) > 1 else parts[0]
