"""The sectors of a group, as its large subgroups with their one-dimensional characters.

A sector is an array with a coefficient for each element, which is 0 outside the subgroup. So a
momentum comes with its little group, and a degenerate level with one of its members.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vmcshard.symmetry import elements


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


def _span(members: np.ndarray) -> np.ndarray:
    generators: list[tuple[np.ndarray, complex]] = []
    known = elements.generated([], sites := members.shape[1] - 2, 1)
    for member in members:
        if member.tobytes() not in known:
            generators.append((member, 1))
            known = elements.generated(generators, sites, 10**5)
    return np.array([member for member, _ in known.values()])


def _inner_first(group: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """An order in which each element normalises those before it, as an extension needs.

    A mirror that came before a threefold rotation would shut that out. So the translations lead,
    and the commutator subgroups follow from the innermost on.
    """
    known = {shift.tobytes() for shift in shifts}
    moves = group[[element[:-2].tobytes() in known for element in group]]
    rng, outer, depth = np.random.default_rng(0), group, np.zeros(len(group))
    while True:
        pairs = rng.choice(outer, (40, 2))
        commutators = [a[b][np.argsort(b[a])] for a, b in pairs]
        if len(inner := _span(np.vstack([moves, commutators]))) == len(outer):
            return np.argsort(-depth, kind="stable")
        members, outer = {member.tobytes() for member in inner}, inner
        depth += [element.tobytes() in members for element in group]


def _grown(
    group: np.ndarray, order: np.ndarray, cost: Callable[[np.ndarray], float], count: int
) -> list[np.ndarray]:
    """From the identity, by the elements in that order."""
    places = {element.tobytes(): index for index, element in enumerate(group)}
    trivial = _Sector(np.eye(1, len(group), dtype=complex)[0], ())
    kept = [(cost(trivial.coefficients), trivial)]
    for new in order[1:]:
        grown = []
        for entry in kept:
            larger = [] if entry[1].coefficients[new] else _extensions(entry[1], new, group, places)
            rated = ((cost(sector.coefficients), sector) for sector in larger)
            grown += [pair for pair in rated if np.isfinite(pair[0])] or [entry]
        kept = sorted(grown, key=lambda pair: pair[0])[:count]
    return [sector.coefficients for _, sector in kept]


def best(
    group: np.ndarray, shifts: np.ndarray, cost: Callable[[np.ndarray], float], count: int
) -> list[np.ndarray]:
    """Up to twice so many sectors of low cost. `shifts` are the lattice's translations."""
    whole = _grown(group, _inner_first(group, shifts.astype(group.dtype)), cost, count)
    # A degenerate level also has real members, in a subgroup that lacks the rotations.
    others = _grown(group, np.arange(len(group)), cost, count)
    return whole + [sector for sector in others if not any(np.allclose(sector, s) for s in whole)]
