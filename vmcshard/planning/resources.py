"""Solver and batch sizes, from the shapes of the problem."""

from dataclasses import dataclass

import numpy as np

from vmcshard.batching import ceil_div
from vmcshard.models.ansatz import Ansatz
from vmcshard.models.coordinates import Coordinates
from vmcshard.operators.tables import Tables
from vmcshard.optimizers.solvers import Method
from vmcshard.parallel.mesh import Layout
from vmcshard.vmc import Batches


@dataclass(frozen=True)
class Resources:
    method: Method | None
    batches: Batches
    store_jacobian: bool


def choose_solver(samples: int, coordinates: Coordinates, factored: bool) -> str:
    rows, size = samples * coordinates.parts, coordinates.size
    costs = {
        "parameter": rows * size**2 + size**3 / 3,
        "sample": rows**2 * (4 * size**0.5 if factored else size) + rows**3 / 3,
    }
    solver = min(costs, key=lambda name: costs[name])
    iterative = 50 * 4 * rows * size
    return "cg" if rows > 4 * size and costs[solver] > max(2e10, iterative) else solver


def plan(
    ansatz: Ansatz,
    coordinates: Coordinates,
    tables: Tables,
    layout: Layout,
    samples: int,
    solver: str | None,
    tolerance: float,
    least_shift: float,
) -> Resources:
    method = None
    own = ceil_div(samples, layout.chains) * layout.per_device
    row_bytes = coordinates.parts * coordinates.size * coordinates.dtype.itemsize
    if solver:
        single = least_shift >= 1e-5 and np.finfo(coordinates.dtype).bits == 64
        method = Method(solver, tolerance, single)
    structured = bool(ansatz.hidden_units)
    batches = Batches(
        chains=1024,
        samples=max(2**16 // max(tables.changes, 1), 16) if structured else 1024,
        forward=512,
        jacobian=2048 if structured else 64,
    )
    return Resources(method, batches, solver is not None and own * row_bytes < 2**31)
