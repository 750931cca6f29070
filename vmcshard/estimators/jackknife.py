"""Errors of any function of many means, from a few independent blocks of samples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

BLOCKS = 64


@dataclass(frozen=True)
class Average:
    """The estimate of a number or an array, with errors of the same shape.

    For a structure factor, `momenta` holds the wave vector of each entry, in Cartesian axes, and
    `vectors` the lattice's. Correlations have the `bonds` of the lattice, which for dimers are
    their entries, and its sites' `positions`. `averaged` names the symmetries over which it is
    averaged, if there are any. `method` is "fixed_node" for what walkers give with a sign problem.
    An order parameter has the `momentum` of its peak.
    """

    mean: Any
    error: Any
    samples: int
    momenta: np.ndarray | None = None
    vectors: np.ndarray | None = None
    bonds: np.ndarray | None = None
    positions: np.ndarray | None = None
    averaged: str | None = None
    method: str | None = None
    momentum: np.ndarray | None = None


def highest(values: np.ndarray, momenta: np.ndarray) -> int:
    """Return the index of a structure factor's peak. Of equal ones it is the nearest to q = 0."""
    equal = np.flatnonzero(~(values < values.max() - 1e-9 * abs(values.max())))
    return equal[np.linalg.norm(momenta[equal], axis=1).round(9).argmin()]


def jackknife(
    function: Callable[[np.ndarray], dict[str, Any]],
    sums: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    rounding: float,
    unit: float = 1,
) -> dict[str, Average]:
    """Return the results of `function` at the columns' means, each with its jackknife error.

    Each block of samples has its weighted `sums` (blocks, columns), its total weight in `weights`,
    and its number of samples in `counts`. With a single block the errors are NaN.

    No error is less than `rounding` times the largest entry of its array, or times `unit`.
    """
    sums, weights, counts = (array[counts > 0] for array in (sums, weights, counts))
    total, weight, samples, blocks = sums.sum(axis=0), weights.sum(), counts.sum(), len(counts)
    whole = function(total / weight)
    squares = {name: 0 * value if blocks > 1 else np.nan * value for name, value in whole.items()}
    for block, own, count in zip(sums, weights, counts, strict=True) if blocks > 1 else ():
        for name, value in function((total - block) / (weight - own)).items():
            squares[name] += (samples / count - 1) * (value - whole[name]) ** 2 / blocks

    def error(name: str) -> Any:
        return np.maximum(np.sqrt(squares[name]), rounding * np.abs(whole[name]).max(initial=unit))

    return {name: Average(whole[name], error(name), int(samples)) for name in whole}
