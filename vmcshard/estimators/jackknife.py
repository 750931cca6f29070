"""Errors of any function of many means, from a few independent blocks of samples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

BLOCKS = 64


@dataclass(frozen=True)
class Average:
    """A number or an array, with errors of the same shape.

    For a structure factor, `momenta` holds the wave vector of each entry, in Cartesian axes.
    """

    mean: Any
    error: Any
    samples: int
    momenta: np.ndarray | None = None


def jackknife(
    function: Callable[[np.ndarray], dict[str, Any]], sums: np.ndarray, counts: np.ndarray
) -> dict[str, Average]:
    """From each block's sums (blocks, columns) and samples (blocks,), which may differ."""
    sums, counts = sums[counts > 0], counts[counts > 0]
    total, samples, blocks = sums.sum(axis=0), counts.sum(), len(counts)
    whole = function(total / samples)
    squares = {name: 0 * value if blocks > 1 else np.nan * value for name, value in whole.items()}
    for block, count in zip(sums, counts, strict=True) if blocks > 1 else ():
        for name, value in function((total - block) / (samples - count)).items():
            squares[name] += (samples / count - 1) * (value - whole[name]) ** 2 / blocks
    return {name: Average(whole[name], np.sqrt(squares[name]), int(samples)) for name in whole}
