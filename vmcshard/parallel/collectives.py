"""Every collective of the compiled step. All of them run inside `shard_map`."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp

AXIS = "chains"
Groups = list[list[int]] | None
"""Sets of devices, all of one size, that each hold a collective of their own. None is all."""

_token: ContextVar[jax.Array | None] = ContextVar("token", default=None)
"""A flag that makes each collective depend on the one before, or None outside `in_order`.

It is always False, but is computed from the last collective's result in a way that XLA cannot see
through.
"""


def device_index() -> jax.Array:
    return jax.lax.axis_index(AXIS)


def device_count() -> int:
    return jax.lax.axis_size(AXIS)


@contextlib.contextmanager
def _with_token(token: jax.Array | None) -> Iterator[None]:
    before = _token.set(token)
    try:
        yield
    finally:
        _token.reset(before)


def in_order(function: Callable) -> Callable:
    """Wrap `function` so that each of its collectives depends on the result of the one before.

    XLA's CPU runtime orders collectives only by when they start, so a loop can be overtaken on one
    rank and not on another. For GPUs, each rank's compiler picks an order, and ranks that tune
    their kernels alone may pick different ones. The job would then hang, or swap the messages.
    """

    @functools.wraps(function)
    def ordered(*arguments: Any) -> Any:
        with _with_token(jnp.asarray(False)):
            return function(*arguments)

    return ordered


def _in_turn(collective: Callable[[jax.Array], jax.Array], tree: Any) -> Any:
    """Apply a collective to each array of `tree`, chained through the token if there is one."""

    def one(array: jax.Array) -> jax.Array:
        if (token := _token.get()) is None or not array.size:
            return collective(array)
        result = collective(jnp.where(token, jnp.zeros_like(array), array))
        first = result[(0,) * result.ndim].real.astype(jnp.float32)
        _token.set(jax.lax.optimization_barrier(jnp.isnan(first) & (first > 0)))
        return result

    return jax.tree.map(one, tree)


def while_loop(
    keep_going: Callable[[Any], jax.Array], body: Callable[[Any], Any], start: Any
) -> Any:
    """Run `jax.lax.while_loop` with a body that communicates, keeping its collectives in order."""

    def step(carry: tuple) -> tuple:
        with _with_token(carry[1]):
            return body(carry[0]), _token.get()

    result, token = jax.lax.while_loop(
        lambda carry: keep_going(carry[0]), step, (start, _token.get())
    )
    _token.set(token)
    return result


def repeat(count: Any, body: Callable[[jax.Array, Any], Any], start: Any) -> Any:
    """Run `jax.lax.fori_loop` from 0 to `count`, keeping the body's collectives in order."""

    def step(index: jax.Array, carry: tuple) -> tuple:
        with _with_token(carry[1]):
            return body(index, carry[0]), _token.get()

    result, token = jax.lax.fori_loop(0, count, step, (start, _token.get()))
    _token.set(token)
    return result


def all_sum(tree: Any, groups: Groups = None) -> Any:
    """Return the sum of each array over all devices, or over this device's group."""
    return _in_turn(lambda array: jax.lax.psum(array, AXIS, axis_index_groups=groups), tree)


def agree(flag: jax.Array) -> jax.Array:
    """Return whether `flag` is true on all devices.

    Nodes of different makes round differently. Were each to decide alone when to leave a loop
    that communicates, the job would hang.
    """
    return all_sum((~flag).astype(jnp.int32)) == 0


def from_device(index: Any, tree: Any) -> Any:
    """Return, on every device, the value of `tree` that device `index` holds."""
    return all_sum(jax.tree.map(lambda a: jnp.where(device_index() == index, a, 0), tree))


def all_gather(tree: Any, groups: Groups = None) -> Any:
    """Return the rows of all devices, or of this device's group, in the order of the devices."""
    gather = functools.partial(jax.lax.all_gather, axis_index_groups=groups, tiled=True)
    return _in_turn(lambda array: gather(array, AXIS), tree)


def own_rows(array: jax.Array) -> jax.Array:
    """Return this device's part of an array whose rows are ordered as by `all_gather`."""
    size = len(array) // device_count()
    return jax.lax.dynamic_slice_in_dim(array, device_index() * size, size)


def rows_to_columns(matrix: jax.Array) -> jax.Array:
    """Reshard a matrix from (own rows, all columns) to (all rows, own columns)."""
    return _in_turn(lambda array: jax.lax.all_to_all(array, AXIS, 1, 0, tiled=True), matrix)
