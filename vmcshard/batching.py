"""Loops over the rows of arrays in batches, which bounds the memory that they need.

The body of a loop is compiled once. Rows are padded, so the batch size need not divide them.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def ceil_div(a: int, b: int) -> int:
    """Return a / b, rounded up."""
    return -(-a // b)


def even_size(rows: int, most: int) -> int:
    """Return the batch size, at most `most`, that covers `rows` with the least padding."""
    return ceil_div(rows, ceil_div(rows, most))


def split(tree: Any, most: int, mode: str = "edge") -> Any:
    """Reshape each array from (rows, ...) to (batches, size, ...), with a size of at most `most`.

    The last batch is padded as `mode` tells `jnp.pad`. The default repeats the last row.
    """

    def one(array: jax.Array) -> jax.Array:
        size = even_size(len(array), most)
        widths = [(0, -len(array) % size)] + [(0, 0)] * (array.ndim - 1)
        padded = jnp.pad(array, widths, mode) if len(array) % size else array
        return padded.reshape(len(padded) // size, size, *array.shape[1:])

    return jax.tree.map(one, tree)


def merge(tree: Any, rows: int) -> Any:
    """Undo `split`: join the batches of each array, and keep the first `rows` rows."""
    return jax.tree.map(lambda a: a.reshape(a.shape[0] * a.shape[1], *a.shape[2:])[:rows], tree)


def _first(batches: Any) -> Any:
    return jax.tree.map(lambda a: a[0], batches)


def each(function: Callable[[Any], Any], batches: Any) -> Any:
    """Apply `function` to every batch along the leading axis, and stack the results."""
    if len(jax.tree.leaves(batches)[0]) == 1:
        return jax.tree.map(lambda a: a[None], function(_first(batches)))
    return jax.lax.map(function, batches)


def total(function: Callable[[Any], Any], batches: Any) -> Any:
    """Return the sum of `function` over the batches along the leading axis."""
    if len(jax.tree.leaves(batches)[0]) == 1:
        return function(_first(batches))
    shapes = jax.eval_shape(function, _first(batches))
    zeros = jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), shapes)
    return jax.lax.scan(
        lambda sums, batch: (jax.tree.map(jnp.add, sums, function(batch)), None), zeros, batches
    )[0]


def in_batches(function: Callable[[Any], Any], tree: Any, most: int) -> Any:
    """Apply `function`, which maps rows to rows, to at most `most` rows of `tree` at a time."""
    return merge(each(function, split(tree, most)), len(jax.tree.leaves(tree)[0]))


def take(table: Any, index: Any) -> jax.Array:
    """Return ``table[index]`` without a check of the bounds."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds")


def materialized(tree: Any) -> Any:
    """Return `tree` behind a barrier, so that XLA computes it once and writes it to memory.

    XLA would otherwise recompute it in every operation that reads it.
    """
    return jax.tree.map(jax.lax.optimization_barrier, tree)
