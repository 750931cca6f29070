"""The weights with which a pair product starts."""

import math
from typing import Any

import numpy as np

from vmcshard.geometry import distances
from vmcshard.models.pair import mean_field
from vmcshard.models.pair.sharing import Matrices
from vmcshard.operators import classical
from vmcshard.operators.algebra import Operator
from vmcshard.symmetry.cells import Cells
from vmcshard.trees import Arrays


def _distances(graph: Any) -> np.ndarray:
    """Return the distances between sites in units of the shortest, with 1 on the diagonal."""
    if Cells.of(graph) is None:
        steps = np.asarray(graph.distances(), float)
        return np.where(steps < 0, len(steps), np.maximum(steps, 1))
    lengths = distances.between_sites(graph)
    return np.maximum(lengths / lengths[lengths > 1e-9].min(), 1)


def sizes(model: Any, sites: int) -> Matrices:
    """Return the typical size of each entry of f, v and W in a random start.

    The entries of f and v fall with distance, since bonds are short in a state of low energy.
    """
    steps = np.ones((sites, sites)) if model.graph is None else _distances(model.graph)
    unpaired = ((0, 0), (0, abs(model.magnetisation)))
    pairs = np.pad(np.where(steps < 1.01, 1, 0.3 / steps**2), unpaired, constant_values=0.5)
    units = model.shared(sites).kernel.names.shape[1]
    return Matrices(pairs, 0.01 / steps**2, np.full((sites, units), 0.2 / math.sqrt(sites)))


def for_trials(
    model: Any, own: Arrays, hamiltonian: Operator, count: int, rng: np.random.Generator
) -> dict[str, list[Arrays]]:
    """Return up to `count` random starts and, for complex weights, as many from the mean field.

    Each start is the weights `own` with another f.
    """
    sites, dtype = model.graph.n_nodes, own["pairs"].dtype
    shared, size = model.shared(sites).pairs, sizes(model, sites).pairs

    def drawn(f: np.ndarray | float, scatter: float) -> Arrays:
        """Return `own` with the pair amplitudes f plus `scatter` times random ones."""
        entries = rng.normal(size=(*size.shape, 2)) @ [1, 1j] * size / math.sqrt(2)
        entries[:, :sites] = f + scatter * entries[:, :sites]
        pairs = shared.parameters(entries)
        return own | {"pairs": (pairs if dtype.kind == "c" else pairs.real).astype(dtype)}

    found = {"random": [drawn(0, 1) for _ in range(count)]}
    if dtype.kind == "c":
        antiferromagnetic = np.maximum(classical.couplings(hamiltonian, sites).toarray().real, 0)
        symmetric = model.period(sites).pairs(symmetric=True, signed=True)
        states = mean_field.states(antiferromagnetic, symmetric, count, rng)
        found["mean-field"] = [drawn(f, 0.05) for f in states]
    return found
