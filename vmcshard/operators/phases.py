"""Finds the phases that compete for a positive ground state, as minima of the mean-field energy.

Near a first-order transition both phases are such minima. Neither an optimisation nor walkers then
pass from one to the other, and random weights may well lead into the higher one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.optimize

from vmcshard.operators.algebra import Operator
from vmcshard.operators.mean_field import STEEPEST, product_energy
from vmcshard.operators.space import Space
from vmcshard.recipes.numbers import MOST_PHASES, PHASE_WINDOW

_STARTS = 4
"""The number of random starts for each unit cell."""
# Two minima are one phase if the strengths of their mean fields differ by less than this share on
# most sites, as they do for images under a symmetry.
_ALIKE = 0.01
# A magnetisation that departs from its cell's pattern by more than this share has domain walls.
_UNEVEN = 0.25
# A state is a saddle if so much noise on its amplitudes leads to a state that is so much lower.
_NOISE, _DROP = 0.02, 1e-4


class _Minimum(NamedTuple):
    """A product state at which the energy is stationary."""

    energy: float
    """The energy in units of the sum of the off-diagonal coefficients."""
    states: np.ndarray
    strengths: np.ndarray
    """The energy of each spin in its mean field, in rising order."""

    @property
    def magnetizations(self) -> np.ndarray:
        """The mean of each spin along z, from −1 to 1."""
        return self.states**2 @ np.linspace(1, -1, self.states.shape[1])

    @property
    def biases(self) -> np.ndarray:
        """The a of the coherent states exp(a σᶻ) that have these magnetisations."""
        most = np.tanh(2 * STEEPEST / (self.states.shape[1] - 1))
        return np.arctanh(np.clip(self.magnetizations, -most, most)) / 2

    def repeats(self, places: np.ndarray) -> bool:
        """Return whether the sites with the same place in a cell are roughly alike."""
        own = self.magnetizations
        means = np.bincount(places, own)[places] / np.bincount(places)[places]
        return bool(np.abs(own - means).mean() < _UNEVEN * np.abs(own).mean() + _NOISE)

    def is_like(self, other: "_Minimum") -> bool:
        usual = np.median(np.abs(self.strengths - other.strengths))
        return bool(usual <= _ALIKE * np.abs(self.strengths).mean())


class _Landscape:
    """The energy of the positive product states, which keep the space's total Sz on average."""

    def __init__(self, operator: Operator, space: Space) -> None:
        self._evaluate, self._space = product_energy(operator), space
        self._stiffness = 10 * operator.norm / operator.off_diagonal

    def _energy(self, flat: np.ndarray) -> tuple[float, np.ndarray]:
        """Return N times the energy of amplitudes that need not be normalised, and its gradient."""
        space, rows = self._space, flat.reshape(self._space.sites, -1)
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        total, fields = self._evaluate(states := rows / lengths)
        total, fields = space.sites * total, space.sites * fields.real
        if space.total is not None:
            levels = np.arange(space.local_size)
            surplus = ((states**2 @ levels).sum() - space.total) / space.sites
            total += self._stiffness * space.sites * surplus**2
            fields += 2 * self._stiffness * surplus * levels * states
        fields -= (states * fields).sum(axis=1, keepdims=True) * states
        return total, (2 * fields / lengths).ravel()

    def relaxed(self, start: np.ndarray) -> _Minimum:
        """Return the stationary state that is reached from these amplitudes."""
        options = {"method": "L-BFGS-B", "jac": True, "options": {"maxiter": 300}}
        start = start / np.linalg.norm(start, axis=1, keepdims=True)
        found = scipy.optimize.minimize(self._energy, start.ravel(), **options)
        # No off-diagonal element is positive, so dropping the signs cannot raise the energy.
        states = np.abs(found.x).reshape(start.shape)
        states /= np.linalg.norm(states, axis=1, keepdims=True)
        strengths = (states * self._evaluate(states)[1].real).sum(axis=1)
        return _Minimum(self._energy(states)[0] / len(states), states, np.sort(strengths))


def _starts(cells: list[np.ndarray], space: Space) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield amplitudes to start from, each with the cell that a phase from it should have.

    The first are even. Then come all spins up, in the middle and down, and then random ones.
    """
    size, uniform, rng = space.local_size, np.zeros(space.sites, int), np.random.default_rng(0)
    levels = sorted({0, (size - 1) // 2, size - 1})
    for amplitudes in (np.ones(size), *(np.eye(size)[levels] + 0.1)):
        yield np.tile(amplitudes, (space.sites, 1)), uniform
    for _ in range(_STARTS):
        for places in cells:
            yield rng.exponential(size=(places.max() + 1, size))[places], places
        yield rng.exponential(size=(space.sites, size)), uniform


def competing(operator: Operator, space: Space, cells: list[np.ndarray]) -> np.ndarray:
    """Return the visible biases of the competing phases, shape (phases, sites), the lowest first.

    There are none unless at least two compete. One that lies far above the lowest counts only if
    it is the state of random weights.

    Args:
        operator: a Hamiltonian none of whose off-diagonal elements is positive.
        cells: for each magnetic unit cell to try, the place that every site has in it.
    """
    landscape, rng = _Landscape(operator, space), np.random.default_rng(1)
    minima: list[_Minimum] = []
    orders: list[_Minimum] = []
    trap = None  # the minimum that even amplitudes lead to, if they do not end on a saddle
    for start, places in _starts(cells, space):
        found = landscape.relaxed(start)
        if any(found.is_like(other) and found.energy > other.energy - _DROP for other in orders):
            continue
        minima.append(landscape.relaxed(found.states + _NOISE * rng.random(start.shape)))
        if minima[-1].energy > found.energy - _DROP:
            trap = found if len(minima) == 1 else trap
            orders += [found] * (found is trap or found.repeats(places))
    # A state with domain walls, or one below a saddle, counts only if nothing is lower.
    phases = [lowest := min(minima, key=lambda minimum: minimum.energy)]
    for found in sorted(orders, key=lambda minimum: minimum.energy):
        is_close = found.energy < lowest.energy + PHASE_WINDOW and len(phases) < MOST_PHASES
        if (is_close or found is trap) and not any(map(found.is_like, phases)):
            phases.append(found)
    return np.array([phase.biases for phase in phases if len(phases) > 1])
