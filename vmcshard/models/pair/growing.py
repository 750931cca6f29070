"""The growth of a pair product or Pfaffian into a wider one, or onto a larger lattice."""

from typing import Any

import numpy as np

from vmcshard.models import enlarging
from vmcshard.models.layers import cells_of
from vmcshard.models.pair.sharing import Matrices, for_each_direction
from vmcshard.symmetry.cells import Cells
from vmcshard.trees import Arrays


def _larger_cells(model: Any) -> list[tuple[int, ...]]:
    """Return the cells that are larger than the model's, with one side growing at a time.

    The last is the whole lattice. A model without a cell has none.
    """
    cells = Cells.of(model.graph)
    if not (cells and model.cell):
        return []
    sides = list(for_each_direction("cell", model.cell, cells))
    steps = sorted(
        (side, direction)
        for direction, (first, extent) in enumerate(zip(sides, cells.extent, strict=True))
        for side in range(2 * first, extent + 1, first)
        if extent % side == 0
    )
    larger = []
    for side, direction in steps:
        sides[direction] = side
        larger.append(tuple(sides))
    return larger


def _with_edges(model: Any) -> Any:
    """Return the model whose weights repeat only along the periodic directions."""
    cells = cells_of(model)
    sides = np.where(cells.periodic, for_each_direction("cell", model.cell, cells), cells.extent)
    if (cell := tuple(sides.tolist())) == cells.extent:
        return model.clone(cell=None, antiperiodic=None, bulk=False)
    return model.clone(cell=cell, bulk=False)


def larger_models(model: Any) -> list:
    """Return the models that a longer run may use instead of `model`, smallest first.

    Hidden units come first, since they are cheap while a small cell shares them. The larger cells
    follow without them, since they gain far more, and last come the models without a cell. If
    `model` has no larger cell, the list begins with `model` itself.
    """
    if model.bulk:  # the edges gain more than anything else
        return larger_models(_with_edges(model))
    if not (larger := _larger_cells(model)):
        return model.without_a_cell()
    return [
        model.clone(alpha=1),
        *(model.clone(cell=cell) for cell in larger[:-1]),
        *larger_models(model.clone(cell=None, antiperiodic=None)),
    ]


def _on_larger_lattice(model: Any, other: Any, weights: Arrays) -> Matrices:
    """Return f, v and the filters of W, moved from the lattice of `other` to that of `model`.

    Only the rows of the first cell are right in f and v, but these hold all the parameters.
    """
    small, large = cells_of(other), cells_of(model)
    f, v, w = map(np.asarray, other.matrices(weights, small.sites))
    cell = np.minimum(for_each_direction("cell", model.cell, large), small.extent)
    centres = np.repeat(large.coordinates % cell, large.basis, axis=0)
    rows = np.ravel_multi_index(centres.T, small.extent) * large.basis
    rows += np.arange(large.sites) % large.basis
    twists = tuple(
        for_each_direction("antiperiodic", m.antiperiodic, large) for m in (other, model)
    )
    each = len(f) // small.sites
    orbitals = (each * rows[:, None] + np.arange(each)).ravel()
    by_orbital = np.repeat(centres, each, axis=0), f[orbitals]
    filters = w[:, : len(weights.get("kernel", ())) // small.sites]
    return Matrices(
        enlarging.around(*by_orbital, small, large, twists),
        enlarging.around(centres, v[rows], small, large),
        enlarging.filters(filters, small, large) if filters.size else np.zeros((large.sites, 0)),
    )


def transfer_weights(model: Any, other: Any, weights: Arrays, own: Arrays) -> Arrays | None:
    """Return the `weights` of the model `other`, converted to those of `model`.

    The result is None if `model` cannot represent the other's wave function. Hidden units that are
    added start small, at a quarter of their values in `own`.
    """
    sites, same_lattice = model.graph.n_nodes, other.graph is model.graph
    shared = model.shared(sites)
    period = other.period(sites if same_lattice else other.graph.sites)
    if len(weights["pairs"]) != other.shared(period.moves.shape[1]).pairs.size:
        return None
    if same_lattice:
        f, v, kernel = map(np.asarray, other.matrices(weights, sites))
        # Copies of a filter that the larger cell no longer relates become filters of their own.
        places = period.moves[:, 0]
        is_first = model.period(sites).moves[:, places].min(axis=0) == places
        kernel = kernel[:, np.repeat(is_first, kernel.shape[1] // len(places))]
    elif model.cell and other.cell and len(set(shared.pairs.names.shape)) == 1 and not sites % 2:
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
