"""The transfer of weights from a small lattice to a larger one.

Each weight keeps its displacement from a centre.
"""

import numpy as np

from vmcshard.symmetry.cells import Cells


def _displacements(cells: Cells, centres: np.ndarray) -> np.ndarray:
    """Return the shortest displacement from each centre to each cell.

    The result has the shape (centres, cells, directions).
    """
    steps, half = cells.coordinates - centres[:, None], np.array(cells.extent) // 2
    return np.where(cells.periodic, (steps + half) % cells.extent - half, steps)


def around(
    centres: np.ndarray, rows: np.ndarray, small: Cells, large: Cells, antiperiodic: tuple = (0, 0)
) -> np.ndarray:
    """Return rows of weights on the small lattice's sites as rows on the large one's.

    Each row keeps its values around its centre, and has zeros beyond the small lattice's reach.

    Args:
        centres: the central cell of each row, as coordinates that both lattices have.
        antiperiodic: the directions round which the rows change sign, on the small lattice and
            on the large one.
    """
    steps, sides = _displacements(large, centres), np.array(small.extent)
    places = centres[:, None] + steps
    # Half-way round the small lattice, one weight stood for both directions, so each gets half.
    reach = np.where(small.periodic, np.sign(sides - 2 * np.abs(steps)) + 1, 2) / 2
    inside = np.where(small.periodic, True, places < sides)
    factors = np.where(sides == large.extent, 1, reach * inside).prod(axis=2)
    for cells, twisted in zip((small, large), antiperiodic, strict=True):
        factors *= 1 - 2 * ((places // cells.extent * twisted).sum(axis=2) % 2)
    index = np.ravel_multi_index(tuple(np.moveaxis(places, 2, 0)), small.extent, mode="wrap")
    by_cell = np.take_along_axis(rows.reshape(len(rows), small.count, -1), index[..., None], axis=1)
    return (by_cell * factors[..., None]).reshape(len(rows), -1)


def filters(kernel: np.ndarray, small: Cells, large: Cells) -> np.ndarray:
    """Return filters of shape (sites, filters), moved from the small lattice to the large one.

    A filter's centre is the cell of its largest weight.
    """
    centres = small.coordinates[np.abs(kernel).argmax(axis=0) // small.basis]
    return around(centres, kernel.T, small, large).T
