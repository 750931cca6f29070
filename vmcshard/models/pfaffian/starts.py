"""The weights with which a Pfaffian starts: spin liquids, alone and in the field of an order."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from vmcshard.geometry import distances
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
"""The number of random starts with a cell that can hold a flux, and of liquids that are kept.

Both count for each boundary condition and `Channel`.
"""
_STRENGTHS = 0.25, 0.7, 2
"""The fields along a classical order, in units of a liquid's strongest."""
_SPLITTING = 1e-4
"""The size of the random fields that choose among degenerate ground states."""


def bordered(matrix: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Return the antisymmetric matrix with one more column and row."""
    return np.block([[matrix, last[:, None]], [-last, np.zeros(1, last.dtype)]])


class _Search(NamedTuple):
    """One random start of the mean field."""

    period: Period
    """The period that its bonds have while their fluxes relax."""
    gauge: Any = 1
    """The sign of each site's fermions that then gives it the model's boundary conditions."""
    state: np.ndarray | None = None
    """The state that it begins with, unless that is to be drawn."""


def _drawn(period: Period, rng: np.random.Generator) -> np.ndarray:
    pattern = period.pairs(symmetry=-1, signed=True, orbitals=4)
    return pattern.matrix(rng.normal(size=pattern.size)) / 4


def _searches(
    model: Any, sites: int, tries: int, rng: np.random.Generator
) -> Iterator[list[_Search]]:
    """Yield the random starts for each boundary condition that the model allows.

    So many `tries` have the smallest cell that holds a flux of π. One has the lattice's own cell,
    and the same bonds under every condition, so that none is missed. Round an odd number of the
    model's cells, a sign from cell to cell turns one condition into the other.
    """
    if (cells := Cells.of(graph := model.graph)) is None:
        yield [_Search(Period.none(sites))] * max(tries, 1)
        return
    sides = np.array(for_each_direction("cell", model.cell, cells) if model.cell else cells.extent)
    doubled = tuple(
        next((k for k in range(2, n) if n % k == 0), n) if periodic else min(n, 2)
        for n, periodic in zip(sides.tolist(), cells.periodic, strict=True)
    )
    twists = list(itertools.product(*((False, True)[: 1 + p] for p in cells.periodic)))
    own = for_each_direction("antiperiodic", model.antiperiodic, cells)
    numbers = np.repeat(cells.coordinates // sides, cells.basis, axis=0)
    is_odd, single = np.array(cells.extent) // sides % 2 == 1, (1,) * len(sides)
    apart, bonds = (
        graph.positions[:, None] - graph.positions,
        _drawn(Period.of(cells, single, twists[0], True), rng),
    )
    ways_round = (distances.shortest(graph, apart) - apart) @ np.linalg.inv(graph.basis_vectors)
    windings = np.round(ways_round / cells.extent)

    def uniform(twist: tuple[bool, ...], change: np.ndarray) -> _Search:
        signs = np.kron((-1) ** (windings @ (twist ^ change)), np.ones((4, 4)))
        period = Period.of(cells, single, tuple(twist ^ change), True)
        return _Search(period, (-1) ** (numbers @ change), signs * bonds)

    for twist in [own] if model.cell else twists:
        changes = [np.not_equal(twist, other) for other in (twists if model.cell else [twist])]
        found = [uniform(twist, change) for change in changes if is_odd[change].all()]
        yield found + [_Search(Period.of(cells, doubled, twist, True))] * tries


class _MeanFields:
    """The mean-field states of a Hamiltonian that a certain Pfaffian can hold."""

    def __init__(
        self, model: Any, hamiltonian: Operator, space: Space, rng: np.random.Generator
    ) -> None:
        self.model, self.hamiltonian, self.space, self.rng = model, hamiltonian, space, rng
        self.period = model.period(space.sites)
        self.anywhere = self.period.pairs(symmetry=-1, signed=True, orbitals=4)
        axes = rng.normal(size=(space.sites, 3))[self.period.classes()] / 4 + [0, 0, 1]
        self.axes = axes / np.linalg.norm(axes, axis=1, keepdims=True)

    def _even(self, fields: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `majoranas.even` for these fields."""
        fields = fields + _SPLITTING * self.anywhere.matrix(
            self.rng.normal(size=self.anywhere.size)
        )
        return majoranas.even(fields, majoranas.ground_state(fields, self.period, 1e-9))

    def _relaxed(self, theory: MeanField, search: _Search) -> tuple[float, np.ndarray]:
        """Return the energy a site, in the Hamiltonian's scale, and the fields of one start."""
        period, gauge, state = search
        state = _drawn(period, self.rng) if state is None else state
        pattern = period.pairs(symmetry=-1, signed=True, orbitals=4)
        if not elements.are_symmetries(elements.of(period.moves), self.hamiltonian, self.space):
            pattern, period, gauge = self.anywhere if self.model.cell else pattern, self.period, 1
        signs = np.repeat(np.broadcast_to(gauge, self.space.sites), 4)
        fields = theory.relaxed(state, pattern, period, self.model.bulk) * np.outer(signs, signs)
        unit = (self.hamiltonian.scale or 1) * self.space.sites
        return theory.energy(self._even(fields)[0]) / unit, fields

    def liquids(self, terms: Operator, tries: int) -> Iterator[list[tuple[float, np.ndarray]]]:
        """Yield the lowest distinct results of `_relaxed`, by boundary condition and channel.

        `terms` is the Hamiltonian, or a part of it.
        """
        space = self.space
        magnetisation = None if space.total_sz is None else 2 * space.total_sz / space.sites
        about = terms, space.sites, magnetisation
        theories = [MeanField(*about, channel) for channel in (ABRIKOSOV, KITAEV)]
        for searches, theory in itertools.product(
            _searches(self.model, space.sites, tries, self.rng), theories
        ):
            found = sorted((self._relaxed(theory, s) for s in searches), key=lambda pair: -pair[0])
            distinct = {round(pair[0], 3): pair for pair in found}
            yield [distinct[energy] for energy in sorted(distinct)[:_KEPT]]

    def pairs(self, fields: np.ndarray) -> np.ndarray:
        """Return the model's parameters of F for the ground state of these fields."""
        sites, shared = self.space.sites, self.model.shared(self.space.sites).pairs
        # Level 0 is spin up, but the even orbitals are those of the value 1.
        orbitals = np.arange(2 * sites) ^ (self.space.first != 1)
        f, last = majoranas.pair_amplitudes(*self._even(fields), self.axes)
        f, last = f[np.ix_(orbitals, orbitals)], last[orbitals] / np.abs(last).max()
        found = shared.parameters(shared.nearest(bordered(f, last) if sites % 2 else f))
        return found * (FREE_NORM / np.linalg.norm(found))


def _without_fields(hamiltonian: Operator) -> Operator:
    """Return the terms on several sites, or the whole Hamiltonian if it has none.

    Even a weak field can lead self-consistency to other fluxes than the ground state has. No
    optimisation mends these, and their variance is too small to betray them.
    """
    terms = {string: w for string, w in hamiltonian.terms.items() if len(string) != 1}
    return dataclasses.replace(hamiltonian, terms=terms) if any(terms) else hamiltonian


def liquid_energy(model: Any, hamiltonian: Operator, space: Space) -> float:
    """Return a quick mean-field energy, by which a model's boundary conditions can be compared."""
    states = _MeanFields(model, hamiltonian, space, np.random.default_rng(0))
    found = states.liquids(_without_fields(hamiltonian), tries=0)
    return round(float(min(some[0][0] for some in found)), 5)


def for_trials(
    model: Any, own: Arrays, hamiltonian: Operator, space: Space, rng: np.random.Generator
) -> dict[str, list[Arrays]]:
    """Return starting weights from mean-field states, grouped by how they were made.

    With real weights, or on too many sites, there are only the far worse random weights `own`.
    """
    if (dtype := own["pairs"].dtype).kind != "c" or space.sites > _MOST_SITES:
        return {"random": [own]}
    states = _MeanFields(model, hamiltonian, space, rng)

    def weights(fields: np.ndarray) -> Arrays:
        return own | {"pairs": states.pairs(fields).astype(dtype), "jastrow": 0 * own["jastrow"]}

    orders = mean_field.directions(hamiltonian, states.period.classes(), space.total_sz, rng)
    zeeman = [-h * majoranas.on_sites(n, majoranas.SPINS) for n in orders for h in _STRENGTHS]
    parts = [_without_fields(hamiltonian)]
    parts += [hamiltonian] * (parts[0].terms != hamiltonian.terms)
    liquids = [[f for _, f in some] for part in parts for some in states.liquids(part, _TRIES)]
    plain = [weights(fields) for some in liquids for fields in some]
    magnetic = [weights(some[0] + field) for some in liquids for field in zeeman]
    if space.total is not None:  # then a weak field is as good a start for a liquid
        return {"mean-field": plain + magnetic}
    return {"mean-field": plain, "magnetic mean-field": magnetic}
