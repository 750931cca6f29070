"""Tells whether an optimisation has gone wrong for good. A check costs the same at any step."""

from typing import NamedTuple

import numpy as np

from vmcshard.storage.history import History

FROZEN = 1e-3
"""The acceptance below which chains count as frozen."""
BLOCK = 10
"""The number of consecutive steps that are judged together."""
# Steps for which a fault must last before it ends a run.
_LASTING = 25


class Best(NamedTuple):
    """The statistics of a run's best block of ten steps.

    The energy and the variance are medians, so that neither an outlier nor a lucky step counts.
    """

    bound: float
    """The energy raised by its uncertainty, by which blocks are ranked."""
    energy: float
    scatter: float
    """The standard deviation of the steps' energies."""
    variance: float


def best_steps(history: History, start: int, end: int) -> Best:
    """Return the best block among the rows from `start` to `end`, which must be whole blocks."""
    energies, variances = (
        history.column(key, start, end).reshape(-1, BLOCK) for key in ("energy", "variance")
    )
    energy, variance, scatter = np.median(energies, 1), np.median(variances, 1), energies.std(1)
    # A block that outliers drag down has a large error of its own.
    bound = energy + 3 * scatter + np.sqrt(variance)
    return Best(*(values[bound.argmin()] for values in (bound, energy, scatter, variance)))


class Stability:
    """A check of a growing history for collapse or divergence, in a run without `Recovery`."""

    def __init__(self, history: History, scale: float) -> None:
        """Watch `history` as it grows. `scale` is the problem's `energy_scale`."""
        self.history, self.scale = history, scale
        self._best, self._ranked = Best(np.inf, 0, 0, np.inf), 0
        self._moving, self._seen = np.inf, 0

    def fault(self) -> str | None:
        """Return in words what has gone wrong, or None if nothing has."""
        if self._has_collapsed():
            return "the wave function has collapsed, with chains frozen above earlier energies"
        if self._has_diverged():
            return "the optimisation has diverged, with a variance far above that of earlier steps"
        return None

    def _has_diverged(self) -> bool:
        """Return whether local energies that were once calm now scatter by more than `scale`.

        That happens when chains find a peak of ψ that the optimisation had never sampled.
        """
        if len(self.history) < 2 * _LASTING or len(self.history) % _LASTING:
            return False
        end = (len(self.history) - _LASTING) // BLOCK * BLOCK
        if end > self._ranked:
            self._best = min(self._best, best_steps(self.history, self._ranked, end))
            self._ranked = end
        recent = np.median(self.history.column("variance", -_LASTING))
        return recent > max(1e4 * self._best.variance, self.scale**2)

    def _has_collapsed(self) -> bool:
        """Return whether the chains have frozen, above the best energy they had while moving."""
        column = self.history.column
        if len(self.history) <= _LASTING or (column("acceptance", -_LASTING) > FROZEN).any():
            return False
        bounds = column("energy", self._seen) + 5 * column("error", self._seen)
        moving = (column("acceptance", self._seen) > 0.05) & (column("error", self._seen) > 0)
        self._moving, self._seen = bounds[moving].min(initial=self._moving), len(self.history)
        return bool((column("energy", -_LASTING) > self._moving).all())
