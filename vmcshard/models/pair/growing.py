"""From one pair product to a richer one, or to one on a larger lattice."""

import math
from typing import Any

import numpy as np

from vmcshard.models import enlarging
from vmcshard.models.layers import cells_of
from vmcshard.models.pair.sharing import Matrices, for_each_direction
from vmcshard.symmetry.cells import Cells
from vmcshard.trees import Arrays


def richer(model: Any) -> list:
    """Hidden units pay while they are shared, and before a larger cell does."""
    cells, larger = Cells.of(model.graph), []
    if cells and model.cell:
        sides = np.array(for_each_direction("cell", model.cell, cells))
        multiples = (np.gcd(k * sides, cells.extent) for k in range(1, max(cells.extent)))
        dividing = {tuple(m.tolist()) for m in multiples} - {cells.extent}
        larger = sorted(dividing, key=lambda cell: (math.prod(cell), cell))
    if not larger:
        return [model, model.clone(singlet=False), model.clone(singlet=False, alpha=1)]
    general = model.clone(singlet=False)
    return [
        model.clone(alpha=1),
        *(general.clone(alpha=alpha) for alpha in (2, 4)),
        *(general.clone(cell=cell, alpha=4) for cell in larger[1:]),
        general.clone(cell=None, antiperiodic=None, alpha=1),
    ]


def _on_larger_lattice(model: Any, other: Any, weights: Arrays) -> Matrices:
    """Only the rows of the first cell are right, and they hold all the parameters."""
    small, large = cells_of(other), cells_of(model)
    f, v, w = map(np.asarray, other.matrices(weights, small.sites))
    cell = np.minimum(for_each_direction("cell", model.cell, large), small.extent)
    centres = np.repeat(large.coordinates % cell, large.basis, axis=0)
    rows = np.ravel_multi_index(centres.T, small.extent) * large.basis
    rows += np.arange(large.sites) % large.basis
    twists = tuple(
        for_each_direction("antiperiodic", m.antiperiodic, large) for m in (other, model)
    )
    filters = w[:, : len(weights.get("kernel", ())) // small.sites]
    return Matrices(
        enlarging.around(centres, f[rows], small, large, twists),
        enlarging.around(centres, v[rows], small, large),
        enlarging.filters(filters, small, large) if filters.size else np.zeros((large.sites, 0)),
    )


def taken_over(model: Any, other: Any, weights: Arrays, own: Arrays) -> Arrays | None:
    """None if the other's wave function is none of this model's. Added hidden units are small."""
    sites, same_lattice = model.graph.n_nodes, other.graph is model.graph
    shared, other = model.shared(sites), other.clone(magnetisation=model.magnetisation)
    period = other.period(sites if same_lattice else other.graph.sites)
    if len(weights["pairs"]) != other.shared(period.moves.shape[1]).pairs.size:
        return None
    if same_lattice:
        f, v, kernel = map(np.asarray, other.matrices(weights, sites))
        if kernel.size and not np.array_equal(period.moves, model.period(sites).moves):
            return None
        kernel = kernel[:, : kernel.shape[1] // len(period.moves)]
    elif model.cell and other.cell and not model.magnetisation:
        f, v, kernel = _on_larger_lattice(model, other, weights)
    else:
        return None
    found = {"pairs": shared.pairs.parameters(f), "jastrow": shared.jastrow.parameters(v)}
    if same_lattice and not np.allclose(shared.pairs.matrix(found["pairs"]), f):
        return None
    fresh = own["kernel"].reshape(sites, -1) if "kernel" in own else np.zeros((sites, 0))
    if kernel.shape[1] > fresh.shape[1]:
        return None
    joined = np.hstack([kernel, fresh[:, kernel.shape[1] :] / 4]).ravel()
    return found | ({"kernel": joined} if joined.size else {})
