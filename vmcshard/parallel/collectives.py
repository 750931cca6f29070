"""Every collective of the compiled step. All of them run inside `shard_map`."""

from typing import Any

import jax
import jax.numpy as jnp

AXIS = "chains"


def device_index() -> jax.Array:
    return jax.lax.axis_index(AXIS)


def device_count() -> int:
    return jax.lax.axis_size(AXIS)


def local(tree: Any) -> Any:
    """Replicated values as this device's own copy.

    Differentiating with respect to a replicated value would sum over devices unasked.
    """

    def cast(array: Any) -> jax.Array:
        if AXIS in jax.typeof(array).manual_axis_type.varying:
            return array
        return jax.lax.pcast(array, AXIS, to="varying")

    return jax.tree.map(cast, tree)


def all_sum(tree: Any) -> Any:
    return jax.lax.psum(local(tree), AXIS)


def agree(flag: jax.Array) -> jax.Array:
    """Whether `flag` holds on all devices.

    Nodes of different makes round differently. Were each to decide alone when to leave a loop
    that communicates, the job would hang.
    """
    return all_sum((~flag).astype(jnp.int32)) == 0


def from_device(index: Any, tree: Any) -> Any:
    """The value that one device holds, on all of them."""
    return all_sum(jax.tree.map(lambda a: jnp.where(device_index() == index, a, 0), local(tree)))


def all_gather(tree: Any) -> Any:
    """The devices' rows, one after another."""
    return jax.lax.all_gather(local(tree), AXIS, tiled=True)


def own_rows(array: jax.Array) -> jax.Array:
    """This device's part of the rows that `all_gather` returns."""
    size = len(array) // device_count()
    return jax.lax.dynamic_slice_in_dim(local(array), device_index() * size, size)


def rows_to_columns(matrix: jax.Array) -> jax.Array:
    """(own rows, all columns) to (all rows, own columns)."""
    return jax.lax.all_to_all(matrix, AXIS, split_axis=1, concat_axis=0, tiled=True)
