"""Tools to count the collectives of a traced program, and to time them without its other work."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp

from vmcshard.parallel import collectives

_KINDS = {"psum": "all-reduce", "all_gather": "all-gather", "all_to_all": "all-to-all"}


@dataclass(frozen=True)
class Collective:
    """One collective operation in a traced program, and how often it runs."""

    kind: str
    bytes: int
    """The size of the result on one device."""
    calls: int
    iterative: bool
    """Whether `calls` is the number per iteration of the solver, rather than per step."""


def census(jaxpr: Any, calls: int = 1, iterative: bool = False) -> Iterator[Collective]:
    """Yield the collectives of a jaxpr, including those in its nested jaxprs.

    A scan multiplies the calls by its length, and a while loop counts once. The innermost while
    loop is taken to be the solver's iteration; those around it only retry the solve. The recursion
    passes `calls` and `iterative` down from the enclosing loops.
    """
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if kind := _KINDS.get(name.removesuffix("_invariant")):
            size = sum(v.aval.size * v.aval.dtype.itemsize for v in equation.outvars)
            yield Collective(kind, size, calls, iterative)
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            repeats = equation.params["length"] if name == "scan" else 1
            innermost = name == "while" and not _has_while(inner)
            yield from census(inner, calls * repeats, iterative or innermost)


def _has_while(jaxpr: Any) -> bool:
    return any(
        equation.primitive.name == "while"
        or any(map(_has_while, jax.extend.core.jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def replay(found: list[Collective], iterations: int, seed: jax.Array) -> jax.Array:
    """Run the collectives of one step on dummy data, each waiting for the one before.

    Call this inside `shard_map`. The result depends on all of them, so that XLA drops none.
    """
    devices = collectives.device_count()
    value = seed.astype(jnp.float32)
    for entry in found:
        words = max(entry.bytes // (4 * devices), 1)

        def once(_: Any, value: jax.Array, kind: str = entry.kind, words: int = words) -> jax.Array:
            data = jnp.full((1, words * devices), value)
            if kind == "all-gather":
                return collectives.all_gather(data[:, :words]).max()
            if kind == "all-to-all":
                return collectives.rows_to_columns(data).max()
            return collectives.all_sum(data).max() / devices

        calls = entry.calls * (iterations if entry.iterative else 1)
        value = collectives.repeat(calls, once, value)
    return value[None]
