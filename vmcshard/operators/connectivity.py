"""Tells whether a Hamiltonian's matrix elements surely lead from any configuration to any other.

Only steps of one level on one or two sites count, and only if no other spin can forbid them. What
these leave open may hide a conserved quantity, such as the number of domain walls.
"""

import enum
import math
from collections.abc import Iterator

import igraph
import numpy as np

from vmcshard.operators.algebra import Operator, polynomials
from vmcshard.operators.space import Space

_MOST_COMBINATIONS = 4096
_FLIP, _EXCHANGE, _PAIR = (1,), (1, -1), (1, 1)


class Sectors(enum.Enum):
    """The parts into which the matrix elements divide a space."""

    ONE = enum.auto()
    BY_PARITY = enum.auto()
    """There are two, in which the sum of the levels is even and odd."""
    BY_TOTAL_SZ = enum.auto()
    UNKNOWN = enum.auto()


def _free_steps(operator: Operator) -> Iterator[tuple[tuple[int, ...], list[int]]]:
    """Yield the steps and the sites of each short move that is possible wherever it has room."""
    size, phi = operator.local_size, polynomials(operator.local_size)
    for change, element in operator.by_change.items():
        own = [site for site, _ in change]
        sites = own + sorted({site for string in element for site, _ in string} - set(own))
        if len(own) not in (1, 2) or size ** len(sites) > _MOST_COMBINATIONS:
            continue
        levels = dict(zip(sites, np.indices((size,) * len(sites)), strict=True))
        terms = (w * math.prod(phi[k][levels[i]] for i, k in s) for s, w in element.items())
        values = np.abs(sum(terms, np.zeros((size,) * len(sites))))
        for steps in (_FLIP, _EXCHANGE, _PAIR):
            room = tuple(slice(-1) if step > 0 else slice(1, None) for step in steps)
            is_it = [step % size for step in steps] == [shift for _, shift in change]
            if is_it and (values[room] > 1e-12 * values.max()).all():
                yield steps, own


def sectors(operator: Operator, space: Space) -> Sectors:
    """Return how the operator divides the space, as far as its short moves prove it."""
    moves: dict[tuple[int, ...], list[list[int]]] = {_FLIP: [], _EXCHANGE: [], _PAIR: []}
    for steps, sites in _free_steps(operator):
        moves[steps].append(sites)
    # A constraint has been tested only with flips on every site.
    bonds = [] if space.constraint and space.total is None else moves[_EXCHANGE]
    parts = igraph.Graph(space.sites, bonds).connected_components()
    if len({parts.membership[site] for (site,) in moves[_FLIP]}) == len(parts):
        return Sectors.ONE
    if len(parts) > 1:
        return Sectors.UNKNOWN
    if space.total is not None:
        return Sectors.ONE
    return Sectors.BY_PARITY if moves[_PAIR] else Sectors.BY_TOTAL_SZ
