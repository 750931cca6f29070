"""Estimates the memory that a step takes, from shapes alone."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.extend

from vmcshard.engine.step import Batches
from vmcshard.models.ansatz import Ansatz, Parameters
from vmcshard.optimizers.solvers import Method
from vmcshard.shapes import Shapes

_PROBES = 8


def _values(jaxpr: Any) -> Iterator[Any]:
    """Yield the shape and type of every value that a jaxpr computes, nested ones included."""
    for equation in jaxpr.eqns:
        inner = list(jax.extend.core.jaxprs_in_params(equation.params))
        for part in inner:
            yield from _values(part)
        if not inner:
            yield from (variable.aval for variable in equation.outvars)


def activation_bytes(ansatz: Ansatz, parameters: Parameters) -> tuple[int, int]:
    """Return the bytes of a forward pass for one configuration: its rough peak, and its total.

    The total is that of all the intermediate arrays that the pass makes.
    """

    def sizes(count: int) -> list[int]:
        jaxpr = jax.make_jaxpr(ansatz.log_psi)(parameters, ansatz.space.probes(count)).jaxpr
        return [value.size * value.dtype.itemsize for value in _values(jaxpr)]

    small, large = sizes(_PROBES), sizes(2 * _PROBES)
    # Only what grows with the batch counts, so tensors made of parameters alone drop out.
    growth = [max(b - a, 0) // _PROBES for a, b in zip(small, large, strict=False)]
    return 4 * max(growth, default=8), sum(growth)


def differentiation_bytes(shapes: Shapes, method: Method | None) -> int:
    """Return the bytes that one sample takes in a batch of the Jacobian."""
    dense = bool(shapes.metric or (method and method.implementation.needs_dense_rows(shapes)))
    work = shapes.tape // 2
    if shapes.compiled:
        work = shapes.itemsize * (shapes.cache if shapes.structured else shapes.size + shapes.terms)
    elif shapes.structured:
        work = 4 * shapes.itemsize * (shapes.sites + shapes.cache)
    return shapes.parts * work + 2 * shapes.row_bytes * dense


def estimate(shapes: Shapes, method: Method | None, batches: Batches, store: bool) -> int:
    """Return the bytes that a step needs on each device.

    Phases reuse each other's scratch space, so only the largest counts. `store` says whether the
    whole Jacobian is kept in memory.
    """
    own, sites, changes, itemsize = shapes.own, shapes.sites, shapes.changes, shapes.itemsize
    chains, samples = min(batches.chains, shapes.own_chains), min(batches.samples, own)
    sampling = chains * (shapes.cache_bytes + shapes.activations * (not shapes.cache)) + own * sites
    energies = samples * shapes.connection_bytes + changes * sites
    if shapes.cache:
        energies += 2 * (3 * sites + 2 * changes) * shapes.ratio * itemsize
    else:
        energies += min(batches.forward, samples * (1 + changes)) * shapes.activations
    rows = own * (shapes.cache * itemsize * shapes.structured + shapes.row_bytes * store)
    # A Jacobian may come with the local energies, and a second with those of the steering's probe.
    energies += 2 * own * shapes.row_bytes * (store and bool(shapes.cache))
    update = min(batches.jacobian, own) * differentiation_bytes(shapes, method) + rows
    update += method.implementation.bytes(shapes, method, rows) if method else 0
    update += 3 * shapes.metric * itemsize + 2 * rows * bool(shapes.metric)
    lasting = own * (2 * sites + 64) + (16 * shapes.size + 2 * shapes.metric) * itemsize
    return lasting + max(sampling, energies, update)
