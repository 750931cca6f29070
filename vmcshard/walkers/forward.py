"""Forward walking, which gives diagonal observables in the ground state itself.

The walkers' density is the guide times the ground state. If each counts by its descendants after a
long time, the guide's part drops out. How long that must be is not known in advance, so a ladder of
times is followed, and `plateaus.plateau` picks among them.
"""

from collections.abc import Callable, Sequence

import numpy as np

from vmcshard.estimators.diagonal import Diagonal
from vmcshard.trees import Arrays
from vmcshard.walkers import plateaus
from vmcshard.walkers.plateaus import BINS, Binned

_COMPARED = 4096
"""The most entries of an array in which a plateau is sought."""
_WATCHED = 8
"""The number of an observable's means whose series tell how slowly it relaxes."""
# While a time is short against that, little changes with it, which must not pass for a plateau. So
# the search begins at this multiple of the autocorrelation time.
_RELAXED = 1.5


def _spacing(time: int) -> int:
    """Return the blocks between two populations that are followed for that time.

    Closer ones would add little, since the longest times serve only the slowest observables.
    """
    return 1 << max((time - 1).bit_length() - 2, 0)


class ForwardWalking:
    """The populations that are being followed, and the sums that earlier ones have left."""

    def __init__(
        self,
        observables: Sequence[Diagonal],
        blocks: int,
        image: Callable[[np.ndarray, int], np.ndarray],
        kept: Arrays,
    ) -> None:
        """Prepare for a walk of so many blocks, or go on from the `arrays` that were `kept`.

        `image` takes configurations to their images under a random symmetry, which its second
        argument seeds. Without it, a population that stays in one ordered domain would show that.
        """
        self.observables, self._blocks, self._image = observables, blocks, image
        ladder = {1, 2} | {n << k for n in (3, 4) for k in range(blocks.bit_length())}
        self._times = sorted(time for time in ladder if time <= plateaus.LONGEST * blocks)
        shape = len(self._times), BINS
        self._weights = np.array(kept.get("forward weights", np.zeros(shape)))
        self._powers = np.array(kept.get("forward powers", np.zeros((*shape, 2))))
        """The number of those weights, and the sum of their squares."""
        self._sums = [
            np.array(kept.get(f"forward sums {n}", np.zeros((*shape, each.columns))))
            for n, each in enumerate(observables)
        ]
        watched = np.zeros((len(observables), blocks, _WATCHED))
        self._watched = np.array(kept.get("forward watched", watched))
        parts = (kept.get(f"followed {part}", ()) for part in ("blocks", "levels", "ancestors"))
        self._followed = {int(block): rest for block, *rest in zip(*parts, strict=True)}
        """The populations that are being followed, by the block at which they stood.

        Each has its levels, and the place in it of every present walker's ancestor.
        """

    def arrays(self, has_ended: bool) -> Arrays:
        """Return what a checkpoint must hold."""
        found = {f"forward sums {n}": sums for n, sums in enumerate(self._sums)}
        found |= {"forward weights": self._weights, "forward watched": self._watched}
        found["forward powers"] = self._powers
        if self._followed and not has_ended:
            levels, ancestors = map(np.array, zip(*self._followed.values(), strict=True))
            found |= {"followed levels": levels, "followed ancestors": ancestors}
            found["followed blocks"] = np.array(list(self._followed))
        return found

    def add(self, block: int, levels: np.ndarray, ancestors: np.ndarray, logs: np.ndarray) -> None:
        """Take note of a block that began with these `levels`.

        `ancestors` holds where each walker stood at that start. `logs` has the logarithm of the
        population's growth in each block so far, against a fixed rate.
        """
        self._followed[block] = [levels, np.arange(len(levels), dtype=np.int32)]
        for start, (then, lineage) in list(self._followed.items()):
            self._followed[start][1] = lineage = lineage[ancestors]
            times = [time for time in self._times if start % _spacing(time) == 0 and time <= start]
            if (time := block + 1 - start) in times:
                # The growth over as long a time before it removes the population's bias.
                weight = np.exp(np.clip(logs[start - time : block + 1].sum(), -300, 300))
                self._count(self._times.index(time), start, then, lineage, weight)
            if time >= max(times, default=0):
                del self._followed[start]

    def _count(
        self, rung: int, start: int, levels: np.ndarray, lineage: np.ndarray, weight: float
    ) -> None:
        places, counts = np.unique(lineage, return_counts=True)
        where, images = (rung, start * BINS // self._blocks), self._image(levels[places], start)
        self._weights[where] += weight
        self._powers[where] += 1, weight**2
        for number, observable in enumerate(self.observables):
            means = observable.means(images, counts / len(lineage))
            self._sums[number][where] += weight * means
            if rung == 0:
                columns = np.geomspace(1, len(means), _WATCHED).round().astype(int) - 1
                self._watched[number, start] = means[columns]

    def estimates(self, first_bin: int) -> list[tuple[dict[str, tuple], bool]]:
        """Return each observable's means and errors by name, and whether they have a plateau.

        The bins before `first_bin` are left out.
        """
        return [self._estimates(number, first_bin) for number in range(len(self.observables))]

    def _estimates(self, number: int, first_bin: int) -> tuple[dict[str, tuple], bool]:
        finish, weights = self.observables[number].finish, self._weights[:, first_bin:]
        sums = self._sums[number][:, first_bin:]
        # If a few bins carry all the weight, there is no error bar.
        bins = weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1)
        rungs = np.flatnonzero(np.logical_and.accumulate((bins > 6) | (np.arange(len(bins)) < 2)))

        def thinned(means: np.ndarray) -> dict[str, np.ndarray]:
            return {
                k: np.ravel(a)[:: 1 + np.size(a) // _COMPARED].copy()
                for k, a in finish(means).items()
            }

        by_time = {self._times[n]: Binned.each(thinned, sums[n], weights[n]) for n in rungs}
        series = self._watched[number, first_bin * self._blocks // BINS :]
        least = _RELAXED * np.max(plateaus.autocorrelation_time(series, len(series) // 8))
        time, is_reached = plateaus.plateau(by_time, least)
        half, rung = self._times.index(time // 2), self._times.index(time)
        first, before = (finish(sums[n].sum(axis=0) / weights[n].sum()) for n in (0, half))
        # Uneven weights miss rare large ones, and with them a part of what forward walking changes.
        count, squares = self._powers[rung, first_bin:].sum(axis=0)
        lost, results = 1 - weights[rung].sum() ** 2 / (count * squares), {}
        for name, own in Binned.each(finish, sums[rung], weights[rung]).items():
            mean, error = own.with_bias(before[name])
            results[name] = mean, np.hypot(error, lost * np.abs(mean - first[name]))
        return results, is_reached
