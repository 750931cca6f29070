"""The configuration space of a NetKet Hilbert space."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import netket as nk
import numpy as np

from vmcshard.errors import InputError
from vmcshard.operators import constraints
from vmcshard.operators.constraints import Constraint

# Spin values 2m are stored as int8, and so are sums of two levels.
MOST_LEVELS = 64
_EXAMPLES = 1024
# A space of up to this many configurations is listed in full, and a constraint is tried on each.
MOST_LISTED = 2**20


@dataclass(frozen=True)
class Space:
    """The configurations of `sites` spins, each in one of `local_size` states.

    The engine works on levels, where 0 is spin up. Models and users see the values of the
    Hilbert space, ``first + spacing * level``. `total` is the fixed sum of levels, if any.
    """

    sites: int
    local_size: int
    first: int
    spacing: int
    total: int | None
    hilbert: nk.hilbert.HomogeneousHilbert = field(compare=False, repr=False)
    constraint: Constraint | None = None
    """The conditions other than a fixed total Sz, if there are any."""

    @classmethod
    def of(cls, hilbert: nk.hilbert.HomogeneousHilbert) -> "Space":
        """Return the space of a NetKet `Spin` or `Qubit`. Raise an `InputError` for any other."""
        if not isinstance(hilbert, nk.hilbert.Spin | nk.hilbert.Qubit):
            raise InputError(
                f"The Hilbert space {type(hilbert).__name__} is not supported. "
                "Use nk.hilbert.Spin or nk.hilbert.Qubit, with the same spin on every site."
            )
        if not 2 <= hilbert.local_size <= MOST_LEVELS:
            raise InputError(f"The spin must be from 1/2 to {MOST_LEVELS - 1}/2, not {hilbert}.")
        first, second = (int(value) for value in hilbert.local_states[:2])
        total, (fixed_sum, conditions) = None, constraints.split(hilbert.constraint)
        if fixed_sum is not None:
            steps = (fixed_sum - hilbert.size * first) / (second - first)
            total = int(steps)
            if total != steps or not 0 <= total <= hilbert.size * (hilbert.local_size - 1):
                raise InputError(f"No configuration satisfies the constraint of {hilbert}.")
        values = tuple(map(int, hilbert.local_states))
        constraint = Constraint(tuple(conditions), values, hilbert.size) if conditions else None
        sizes = hilbert.size, hilbert.local_size, first, second - first
        return cls(*sizes, total, hilbert, constraint)

    @property
    def is_centred(self) -> bool:
        """Return whether the values are symmetric about 0, so that a spin flip negates them."""
        return 2 * self.first == self.spacing * (1 - self.local_size)

    @property
    def spin(self) -> float:
        return (self.local_size - 1) / 2

    @property
    def total_sz(self) -> float | None:
        return None if self.total is None else self.sites * self.spin - self.total

    def to_values(self, levels: Any) -> Any:
        return (self.first + self.spacing * levels).astype(np.int8)

    def to_levels(self, values: Any) -> Any:
        return ((values - self.first) // self.spacing).astype(np.int8)

    def contains(self, levels: np.ndarray) -> np.ndarray:
        """Return whether each configuration (..., sites) of levels is in the space, on the host."""
        inside = (levels.sum(axis=-1) == self.total) | (self.total is None)
        return inside & self.constraint.holds(levels) if self.constraint else inside

    @property
    def dimension(self) -> float:
        """Return the number of configurations, counting a fixed total Sz but no `constraint`.

        For a huge space the number is capped, or infinite.
        """
        if self.total is None:
            return np.inf if self.sites > 200 else float(self.local_size) ** min(self.sites, 100)
        ways = np.ones(1)
        for _ in range(self.sites):
            ways = np.minimum(np.convolve(ways, np.ones(self.local_size))[: self.total + 1], 1e100)
        return float(ways[self.total])

    def all_levels(self) -> np.ndarray:
        """Return every configuration, shape (states, sites), sorted with site 0 as first digit."""
        states = np.zeros((1, 0), np.int8)
        for left in reversed(range(self.sites)):
            last = np.tile(np.arange(self.local_size, dtype=np.int8), len(states))
            states = np.column_stack([np.repeat(states, self.local_size, axis=0), last])
            if self.total is not None:
                missing = self.total - states.sum(axis=1)
                states = states[(missing >= 0) & (missing <= left * (self.local_size - 1))]
        return states[self.constraint.holds(states)] if self.constraint else states

    def candidates(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield configurations without end that might satisfy a constraint, but are not checked.

        Besides random ones there are ordered ones and, at free Sz, ones with most spins alike,
        since constraints tend to allow these.
        """
        alternating = np.argsort(np.argsort(np.arange(self.sites) % 2, kind="stable"))
        while True:
            levels = self._unconstrained(rng)
            ordered = np.sort(levels)
            yield from (levels, ordered[alternating], ordered[::-1][alternating], ordered)
            for _ in range(4 if self.total is None else 0):
                rare = rng.random(self.sites) < rng.random() ** 4
                yield np.where(rare, levels, rng.integers(self.local_size)).astype(np.int8)

    @functools.cached_property
    def examples(self) -> np.ndarray:
        """Return 1,024 allowed configurations from all over a constrained space, with repeats.

        A small space is listed in full. In a large one they start from the allowed `candidates`,
        and spread by a random walk. Raise an `InputError` if none is found.
        """
        rng, listed = np.random.default_rng(0), self.dimension <= MOST_LISTED
        if listed:
            found = self.all_levels()
        else:
            tried = np.array(list(itertools.islice(self.candidates(rng), 8 * _EXAMPLES)))
            found = np.unique(tried[self.contains(tried)], axis=0)
        if not len(found):
            raise InputError(
                "No configuration satisfies the constraint. Correct it, or total_sz."
                if listed
                else "No configuration that was tried satisfies the constraint, so the chains "
                "cannot start. Correct it, or replace it by a term of the Hamiltonian."
            )
        found = np.resize(rng.permutation(found), (_EXAMPLES, self.sites))
        rows = np.arange(_EXAMPLES)
        for _ in range(0 if listed else min(4 * self.sites, 1000)):
            (i, j), moved = rng.integers(self.sites, size=(2, _EXAMPLES)), found.copy()
            moved[rows, i], moved[rows, j] = found[rows, j], found[rows, i]
            if self.total is None:
                moved[rows, i] = rng.integers(self.local_size, size=_EXAMPLES)
            found = np.where(self.contains(moved)[:, None], moved, found)
        return found

    def random_levels(self, rng: np.random.Generator) -> np.ndarray:
        """Return one random configuration of this space, shape (sites,)."""
        return rng.choice(self.examples) if self.constraint else self._unconstrained(rng)

    def _unconstrained(self, rng: np.random.Generator) -> np.ndarray:
        """Return a random configuration that has the right total Sz, ignoring the `constraint`."""
        if self.total is None:
            return rng.integers(self.local_size, size=self.sites).astype(np.int8)
        quanta = rng.permutation(self.sites * (self.local_size - 1)) < self.total
        return quanta.reshape(self.sites, -1).sum(axis=1).astype(np.int8)

    def probes(self, count: int) -> np.ndarray:
        """Return configurations (count, sites) on which to examine a model, the same each time."""
        rng = np.random.default_rng(0)
        return np.stack([self.random_levels(rng) for _ in range(count)])
