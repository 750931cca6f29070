"""The weights with which a Pfaffian starts: spin liquids, alone and in the field of an order."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from vmcshard.models.pair.sharing import Period, for_each_direction
from vmcshard.models.pfaffian import majoranas
from vmcshard.models.pfaffian.mean_field import ABRIKOSOV, KITAEV, MeanField
from vmcshard.operators import mean_field
from vmcshard.operators.algebra import Operator
from vmcshard.operators.space import Space
from vmcshard.recipes.numbers import FREE_NORM
from vmcshard.symmetry import elements
from vmcshard.symmetry.cells import Cells
from vmcshard.trees import Arrays

_MOST_SITES = 400
_TRIES, _KEPT = 3, 2
"""The random starts in a cell that can hold a flux, and the liquids that a channel offers."""
_STRENGTHS = 0.25, 0.7, 2
"""The fields along a classical order, in units of a liquid's strongest."""
_SPLITTING = 1e-4
"""The size of the random fields that choose among degenerate ground states."""


def bordered(matrix: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Return the antisymmetric matrix with one more column and row."""
    return np.block([[matrix, last[:, None]], [-last, np.zeros(1, last.dtype)]])


def _patterns(model: Any, sites: int) -> Iterator[list[Period]]:
    """Yield, for each boundary condition that the model allows, the period of each random start.

    These have the lattice's own cell, or the smallest that holds a flux of π.
    """
    if (cells := Cells.of(model.graph)) is None:
        yield [Period.none(sites)] * _TRIES
        return
    sides = for_each_direction("cell", model.cell, cells) if model.cell else cells.extent
    doubled = tuple(
        next((k for k in range(2, n) if n % k == 0), n) if periodic else min(n, 2)
        for n, periodic in zip(sides, cells.periodic, strict=True)
    )
    twists = list(itertools.product(*((False, True)[: 1 + p] for p in cells.periodic)))
    if model.cell:
        twists = [for_each_direction("antiperiodic", model.antiperiodic, cells)]
    for twist in twists:
        yield [Period.of(cells, c, twist, True) for c in [(1,) * len(sides), *[doubled] * _TRIES]]


def _liquids(
    model: Any, hamiltonian: Operator, space: Space, rng: np.random.Generator
) -> Iterator[list[np.ndarray]]:
    """Yield the fields of the lowest liquids, for each boundary condition and channel."""
    magnetisation = None if space.total_sz is None else 2 * space.total_sz / space.sites
    theories = [MeanField(hamiltonian, space.sites, magnetisation, c) for c in (ABRIKOSOV, KITAEV)]
    for periods in _patterns(model, space.sites):
        own = model.period(space.sites)
        patterns = [
            (p.pairs(symmetry=-1, signed=True, orbitals=4), p)
            if elements.are_symmetries(elements.of(p.moves), hamiltonian, space)
            else ((own if model.cell else p).pairs(symmetry=-1, signed=True, orbitals=4), own)
            for p in periods
        ]
        for theory in theories:
            found = [theory.relaxed(*pair, model.bulk, rng) for pair in patterns]
            unit = (hamiltonian.scale or 1) * space.sites
            found.sort(key=lambda pair: -pair[0])
            distinct = {round(energy / unit, 3): fields for energy, fields in found}
            yield [distinct[energy] for energy in sorted(distinct)[:_KEPT]]


def for_trials(
    model: Any, own: Arrays, hamiltonian: Operator, space: Space, rng: np.random.Generator
) -> dict[str, list[Arrays]]:
    """Return many starts from mean fields, or else the far worse random weights `own`."""
    sites, dtype = space.sites, own["pairs"].dtype
    if dtype.kind != "c" or sites > _MOST_SITES:
        return {"random": [own]}
    period, shared = model.period(sites), model.shared(sites).pairs
    anywhere = period.pairs(symmetry=-1, signed=True, orbitals=4)
    classes = period.classes()
    axes = rng.normal(size=(sites, 3))[classes] / 4 + [0, 0, 1]
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    # Level 0 is spin up, but the even orbitals are those of the value 1.
    orbitals = np.arange(2 * sites) ^ (space.first != 1)

    def weights(fields: np.ndarray) -> Arrays:
        fields = fields + _SPLITTING * anywhere.matrix(rng.normal(size=anywhere.size))
        state = majoranas.ground_state(fields, period, 1e-9)
        f, last = majoranas.pair_amplitudes(fields, state, axes)
        f, last = f[np.ix_(orbitals, orbitals)], last[orbitals] / np.abs(last).max()
        pairs = shared.parameters(shared.nearest(bordered(f, last) if sites % 2 else f))
        pairs = (pairs * (FREE_NORM / np.linalg.norm(pairs))).astype(dtype)
        return own | {"pairs": pairs, "jastrow": 0 * own["jastrow"]}

    orders = mean_field.directions(hamiltonian, classes, space.total_sz, rng)
    zeeman = [-h * majoranas.on_sites(n, majoranas.SPINS) for n in orders for h in _STRENGTHS]
    liquids = list(_liquids(model, hamiltonian, space, rng))
    plain = [weights(fields) for some in liquids for fields in some]
    magnetic = [weights(some[0] + field) for some in liquids for field in zeeman]
    if space.total is not None:  # then a weak field is as good a start for a liquid
        return {"mean-field": plain + magnetic}
    return {"mean-field": plain, "magnetic mean-field": magnetic}
