"""The search for a group's sectors of lowest cost, among one-dimensional characters of subgroups.

A sector is an array with a coefficient for each element, which is 0 outside the subgroup. So a
momentum comes with its little group, and a degenerate level with one of its members.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vmcshard.symmetry import elements


class _Sector(NamedTuple):
    """A one-dimensional character of a subgroup."""

    coefficients: np.ndarray
    """The character of each element of the whole group, or 0 outside the subgroup."""
    generators: tuple[int, ...]
    """The indices of the elements that generate the subgroup."""


def _extensions(sector: _Sector, new: int, group: np.ndarray, places: dict) -> list[_Sector]:
    """Return the sector extended by the element ``group[new]``, once for each possible character.

    The list is empty if conjugation with that element changes the sector. `places` maps each
    element's bytes to its index in `group`.
    """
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
    """Return all elements of the group that `members` generate."""
    sites = members.shape[1] - 2
    generators = [(member, 1) for member in elements.generators_among(members, sites)]
    return np.array([member for member, _ in elements.products(generators, sites)])


def _inner_first(group: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return the group's indices in an order that lets `_extensions` reach large subgroups.

    An extension needs the new element to normalise the subgroup so far. A mirror that came before a
    threefold rotation would shut that rotation out. So the translations `shifts` lead, and the
    commutator subgroups follow from the innermost on.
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
    """Return up to `count` sectors of low cost, found by a beam search.

    It starts from the identity, and extends each sector by the elements in `order`, one at a time.
    """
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
    """Return up to 2 · `count` sectors of the group that have a low `cost`.

    `cost` takes a sector's coefficients, and is infinite for one that is ruled out. `shifts` are
    the lattice's translations.
    """
    whole = _grown(group, _inner_first(group, shifts.astype(group.dtype)), cost, count)
    # A degenerate level also has real members, in a subgroup that lacks the rotations.
    others = _grown(group, np.arange(len(group)), cost, count)
    return whole + [sector for sector in others if not any(np.allclose(sector, s) for s in whole)]
