"""The sectors of a group, as its large subgroups with their one-dimensional characters.

A sector is an array with a coefficient for each element, which is 0 outside the subgroup. So a
momentum comes with its little group, and a degenerate level with one of its members.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class _Sector(NamedTuple):
    coefficients: np.ndarray
    generators: tuple[int, ...]


def _extensions(sector: _Sector, new: int, group: np.ndarray, places: dict) -> list[_Sector]:
    """With that element, for each value that it can have; none if it would change the sector."""
    values, element = sector.coefficients, group[new]
    inverse = np.argsort(element).astype(element.dtype)
    for old in sector.generators:
        if abs(values[places[element[group[old]][inverse].tobytes()]] - values[old]) > 1e-9:
            return []
    inside, cosets, power = np.flatnonzero(values), [], element
    while not (last := values[places[power.tobytes()]]):
        cosets.append([places[product.tobytes()] for product in power[group[inside]]])
        power = power[element]
    order, found = len(cosets) + 1, []
    for root in np.exp(1j * (np.angle(last) + 2 * np.pi * np.arange(order)) / order):
        extended = values.copy()
        extended[cosets] = np.outer(root ** np.arange(1, order), values[inside])
        found.append(_Sector(extended, (*sector.generators, new)))
    return found


def best(group: np.ndarray, cost: Callable[[np.ndarray], float], count: int) -> list[np.ndarray]:
    """Up to so many sectors of low cost, which grow by the elements in turn, from the identity."""
    places = {element.tobytes(): index for index, element in enumerate(group)}
    trivial = _Sector(np.eye(1, len(group), dtype=complex)[0], ())
    kept = [(cost(trivial.coefficients), trivial)]
    for new in range(1, len(group)):
        grown = []
        for entry in kept:
            larger = [] if entry[1].coefficients[new] else _extensions(entry[1], new, group, places)
            rated = ((cost(sector.coefficients), sector) for sector in larger)
            grown += [pair for pair in rated if np.isfinite(pair[0])] or [entry]
        kept = sorted(grown, key=lambda pair: pair[0])[:count]
    return [sector.coefficients for _, sector in kept]
