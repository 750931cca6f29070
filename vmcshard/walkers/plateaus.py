"""The walkers' energy, and the plateaus at which estimates no longer depend on a length of time.

A finite population biases every estimate, and so does the start. Weighing each moment by the
population's growth over some time before it removes the first bias, and leaving out the first part
of the walk removes the second. Both times are taken from the walk itself.

Calandra Buonaura and Sorella, Phys. Rev. B 57, 11446 (1998).
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.stats

BINS = 32
"""The number of equal stretches of the walk, from which all error bars come."""
LONGEST = 1 / 16
"""The largest share of the walk that a weight, or forward walking, may span."""
_FIRST_BIN = round(BINS * LONGEST)
# Weights that leave the first share of the intervals cost hardly any precision. With less than the
# second, a few intervals rule the estimate, and its error bar means nothing.
_EVEN, _TOO_UNEVEN = 0.8, 0.05


def autocorrelation_time(series: np.ndarray, most: int) -> Any:
    """Return the integrated autocorrelation time of each column, which is ½ for independent rows.

    The correlations are summed while they are positive, over up to `most` rows.
    """
    rounding = 1e-24 * (np.abs(series) ** 2).sum(axis=0)
    series, count = series - series.mean(axis=0), len(series)
    square, total, lags = (np.abs(series) ** 2).sum(axis=0), 0.5, 0
    is_open = square > rounding
    for lag in range(1, most + 1):
        shared = (series[lag:] * series[:-lag].conj()).real.sum(axis=0)
        if not np.any(is_open := is_open & (shared > 0)):
            break
        total, lags = total + is_open * shared / np.where(is_open, square, 1), lags + is_open
    # Subtracting the mean has lowered each of these correlations.
    return total * count / (count - 2 * lags)


class Binned(NamedTuple):
    """An estimate, with the change in it as each bin in turn is left out."""

    mean: Any
    changes: np.ndarray

    @classmethod
    def each(cls, function: Callable, sums: np.ndarray, weights: np.ndarray) -> dict[str, "Binned"]:
        """Return the named results of `function` at the means of sums (bins, columns)."""
        total, weight = sums.sum(axis=0), weights.sum()
        rest = [function((total - s) / (weight - w)) for s, w in zip(sums, weights, strict=True)]
        return {
            name: cls(mean, np.array([found[name] - mean for found in rest]))
            for name, mean in function(total / weight).items()
        }

    @property
    def error(self) -> Any:
        """The jackknife's error bar, with any correlation between the bins."""
        changes = self.changes - self.changes.mean(axis=0)
        return np.sqrt(
            (np.abs(changes) ** 2).sum(axis=0) * 2 * autocorrelation_time(changes, BINS // 8)
        )

    def with_bias(self, before: Any) -> tuple[Any, Any]:
        """Return the mean, and an error that includes the change from the mean at half the time."""
        return self.mean, np.hypot(self.error, np.abs(self.mean - before))

    def agrees_with(self, other: "Binned") -> bool:
        """Return whether two estimates from the same bins differ by no more than chance would."""
        apart = Binned(np.abs(self.mean - other.mean), self.changes - other.changes)
        limit = scipy.stats.t.isf(0.025 / np.size(self.mean), len(self.changes) - 1)
        # A difference that the error bar dwarfs may be real, but does not matter.
        allowed = np.maximum(limit * apart.error, other.error / 8) + 1e-12 * np.abs(self.mean)
        return not (apart.mean > allowed).any()


def plateau(by_time: Mapping[int, dict[str, Binned]], least: float) -> tuple[int, bool]:
    """Return twice the first time from which the estimates stay the same, and whether there is one.

    That time is at least `least`. If none will do, the result has the longest.
    """

    def stays(time: int) -> bool:
        later = (by_time[n * time] for n in (2, 4) if n * time in by_time)
        return all(own.agrees_with(x[name]) for x in later for name, own in by_time[time].items())

    times = [time for time in sorted(by_time) if 2 * time in by_time]
    time = next((time for time in times if time >= least and stays(time)), None)
    return 2 * (time or times[-1]), time is not None


def _first_settled_bin(growth: np.ndarray) -> int | None:
    """Return the bin from which the growth has no drift, or None if it drifts to the end.

    Each stretch from one power of two to the next is compared with all that follows it.
    """
    means = growth.reshape(BINS, -1).mean(axis=1)
    late = means[BINS // 4 :]
    # Differences between neighbours show the noise even beside a drift.
    noise = np.sqrt(np.mean(np.diff(late) ** 2) / 2) + 1e-13 * np.abs(means).max()
    end = BINS // 2
    while end >= _FIRST_BIN:
        gain = means[end:].mean() - means[end // 2 : end].mean()
        if gain > 4 * noise * np.sqrt(2 / end + 1 / (BINS - end)):
            return None if end == BINS // 2 else 2 * end
        end //= 2
    return _FIRST_BIN


class Energy(NamedTuple):
    """The energy that the population's growth gives."""

    mean: float
    error: float
    first_bin: int
    """The number of bins at the start that are left out."""
    has_settled: bool
    """Whether the energy has stopped falling."""
    is_unbiased: bool
    """Whether the bias of the finite population could be removed."""


def energy(growth: np.ndarray, length: float) -> Energy:
    """Return the energy from the logarithm of the mean weight in each interval of that length.

    The intervals must fill the `BINS` evenly.
    """
    settled = _first_settled_bin(growth)
    first, each = settled or BINS // 2, len(growth) // BINS
    origin, used = growth[first * each :].mean(), np.arange(first * each, len(growth))
    running, factors = np.cumsum(np.append(0, growth - origin)), np.expm1(growth[used] - origin)

    def finish(means: np.ndarray) -> dict[str, Any]:
        return {"": -(origin + np.log1p(means[0])) / length}

    by_time, lost, time = {}, {}, 1
    while time <= LONGEST * len(growth):
        logs = running[used] - running[used - time]
        weights = np.exp(logs - logs.max())
        evenness = weights.mean() ** 2 / np.mean(weights**2)
        if evenness < _TOO_UNEVEN and time > 2:
            break
        sums, totals = (a.reshape(-1, each).sum(axis=1) for a in (weights * factors, weights))
        by_time[time], lost[time] = Binned.each(finish, sums[:, None], totals), 1 - evenness
        time *= 2
    free = max((time for time in lost if lost[time] <= 1 - _EVEN), default=0)
    time, is_unbiased = plateau(by_time, autocorrelation_time(growth[used], len(used) // 8))
    time = max(time, free)
    mean, error = by_time[time][""].with_bias(by_time[time // 2][""].mean)
    # Uneven weights also miss rare large ones, and with them a part of the correction.
    missed = lost[time] * (mean + origin / length)
    # What a later start changes, or without a plateau the last doubling, may be left of the drift.
    other = (
        growth[min(2 * first, BINS // 2) * each :]
        if settled
        else growth[BINS // 4 * each : used[0]]
    )
    error = math.hypot(error, missed, (origin - other.mean()) / length, 1e-13 * mean)
    return Energy(float(mean), error, first, bool(settled), is_unbiased)
