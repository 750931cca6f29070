"""Weights of a small lattice on a larger one. Each keeps its displacement from a centre."""

import numpy as np

from vmcshard.symmetry.cells import Cells


def _displacements(cells: Cells, centres: np.ndarray) -> np.ndarray:
    """The shortest, from each centre to each cell; shape (centres, cells, directions)."""
    steps, half = cells.coordinates - centres[:, None], np.array(cells.extent) // 2
    return np.where(cells.periodic, (steps + half) % cells.extent - half, steps)


def around(
    centres: np.ndarray, rows: np.ndarray, small: Cells, large: Cells, antiperiodic: tuple = (0, 0)
) -> np.ndarray:
    """From rows over the small lattice's sites to rows over the large one's, with zeros far away.

    Args:
        centres: a cell for each row, as coordinates that both lattices have.
        antiperiodic: the directions round which the rows change sign, on each lattice.
    """
    steps, sides = _displacements(large, centres), np.array(small.extent)
    places = centres[:, None] + steps
    # Half-way round the small lattice, one weight stood for both ways.
    reach = np.where(small.periodic, np.sign(sides - 2 * np.abs(steps)) + 1, 2) / 2
    inside = np.where(small.periodic, True, places < sides)
    factors = np.where(sides == large.extent, 1, reach * inside).prod(axis=2)
    for cells, twisted in zip((small, large), antiperiodic, strict=True):
        factors *= 1 - 2 * ((places // cells.extent * twisted).sum(axis=2) % 2)
    index = np.ravel_multi_index(tuple(np.moveaxis(places, 2, 0)), small.extent, mode="wrap")
    by_cell = np.take_along_axis(rows.reshape(len(rows), small.count, -1), index[..., None], axis=1)
    return (by_cell * factors[..., None]).reshape(len(rows), -1)


def filters(kernel: np.ndarray, small: Cells, large: Cells) -> np.ndarray:
    """Of shape (sites, filters). A filter's centre is where it is largest."""
    centres = small.coordinates[np.abs(kernel).argmax(axis=0) // small.basis]
    return around(centres, kernel.T, small, large).T
