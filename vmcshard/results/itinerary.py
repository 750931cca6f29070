"""Plans a walk of Green's function Monte Carlo: its guide, its walkers and its intervals.

A sweep is one hop a site. The bias of a finite population falls with the walkers, and that of the
start with the sweeps that each makes. So both grow as the root of the work, and each walker makes
twice as many sweeps as there are walkers.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vmcshard.batching import ceil_div
from vmcshard.operators.connectivity import Sectors
from vmcshard.recipes.numbers import MOST_SYMMETRIC_SITES
from vmcshard.results import guides, sought_symmetries
from vmcshard.results.allowance import Allowance, operations, timed
from vmcshard.results.measurement import Measurement
from vmcshard.results.sectors_to_walk import Sector
from vmcshard.trees import Arrays
from vmcshard.walkers.plateaus import BINS
from vmcshard.walkers.population import MOST_INTERVALS, Guide, Population

# The relative variance of the weights after an interval. More wastes walkers, and less spends the
# time on resampling them.
_SPREAD = 0.4
# A Jastrow factor may be a poor guide, which few walkers bear badly. It always gets so many
# operations, which take less time than compiling them.
_FEWEST_OPERATIONS = 2e9
_FEWEST_BLOCKS = 4 * BINS
_ROUNDS = 5
"""The number of times that the interval's length is adjusted before the walk."""
_MOST_PILOT_BLOCKS, _PILOT_WALKERS = 128, 4096
"""The longest pilot walk, and the number of its walkers that tell the guide's isotropy."""
# ψ guides only if it seems better by this factor, since a Jastrow factor has no hidden faults.
_LEAST_GAIN = 2
# Nor does it guide if its walkers would meet the rare local energies that make up its variance
# fewer than so many times. Their error bar would then be too small.
_FEWEST_OUTLIERS = 100


class Itinerary(NamedTuple):
    """The plan of a walk, which a checkpoint keeps."""

    levels: np.ndarray
    """The walkers' first configurations."""
    length: float
    """The imaginary time of an interval."""
    intervals: int
    """The number of intervals in a block."""
    blocks: int
    growth: float
    """The logarithm of the mean weight that an interval will roughly have."""
    fit: Arrays
    """The Jastrow factor's part of `guides.fitted`. It is empty if ψ is the guide."""

    def arrays(self) -> Arrays:
        return {k: np.asarray(v) for k, v in self._asdict().items() if k != "fit"} | self.fit

    @classmethod
    def of(cls, arrays: Arrays) -> "Itinerary":
        """Return the plan whose `arrays` these are."""
        own = (arrays[name] for name in cls._fields[:-1])
        fit = {name: array for name, array in arrays.items() if name not in cls._fields}
        return cls._make([*(array if array.ndim else array.item() for array in own), fit])

    def shortened(self, share: float) -> "Itinerary":
        """Return the plan with about that share of its blocks."""
        return self._replace(blocks=max(round(share * self.blocks / BINS) * BINS, _FEWEST_BLOCKS))

    def guide(self, state: Measurement) -> Guide:
        if self.fit:
            return guides.jastrow(state, self.fit)
        return guides.own(state, state.simulation.problem.is_sign_free)


def may_fit(state: Measurement) -> bool:
    """Return whether a Jastrow factor may guide the walkers, which needs a positive state."""
    problem = state.simulation.problem
    return problem.is_sign_free and problem.space.sites <= MOST_SYMMETRIC_SITES


def fewest_hops(state: Measurement) -> int:
    """Return the fewest hops that give a useful error bar: 32 sweeps of 32 walkers."""
    return BINS**2 * state.simulation.problem.space.sites


def counted_price(state: Measurement) -> float:
    """Return the operations of a hop under the cheapest guide, over those under ψ."""
    return min(guides.jastrow_operations(state) / operations(state), 1) if may_fit(state) else 1


def _walkers(state: Measurement, hops: float) -> int:
    """Return the number of walkers for a walk of so many hops, rounded to three binary digits."""
    wanted = max(math.sqrt(hops / state.simulation.problem.space.sites / 2), 16)
    unit = 2 ** (int(math.log2(wanted)) - 2)
    return round(wanted / unit) * unit


def _drawn(levels: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Return so many of the configurations, each as often as its weight says."""
    sums = weights.cumsum()
    return levels[np.searchsorted(sums, (np.arange(count) + 0.5) / count * sums[-1])]


def _timed_price(state: Measurement, fit: Arrays, allowance: Allowance) -> float:
    """Return the seconds of a hop under the Jastrow factor, over those under ψ."""
    assert allowance.seconds
    count = _walkers(state, allowance.energies / counted_price(state))
    population = Population(state.programs, guides.jastrow(state, fit), count, 0)
    walkers = population.placed(levels := _drawn(fit["levels"], fit["weights"], count))
    length = 1 / math.sqrt(fit["variances"][0] + (fit["rate"] / levels.shape[1]) ** 2 or 1)
    # A program's first call also opens the connections between its ranks.
    trial = functools.partial(population.advance, walkers, 0, 8, length, -math.inf)
    block, seconds = [timed(trial) for _ in range(2)][-1]
    return seconds / (block.counts[:, 0].sum() + 8 * count) * allowance.energies / allowance.seconds


def _tuned(
    state: Measurement, guide: Guide, starts: np.ndarray, found: Arrays, allowance: Allowance
) -> Itinerary:
    """Walk a little from these starts, and return the plan that follows from it.

    `allowance` counts the hops of this guide, and `found` has a first guess of their "rate" and of
    the "variance" of its local energy. The plan has no `fit`.
    """
    count, sites = starts.shape
    population = Population(state.programs, guide, count, state.simulation.plan.config.seed)
    sweeps, least = allowance.energies / count / sites, 1e-6 * state.simulation.problem.energy_scale
    walkers, rate = population.placed(starts), max(float(found["rate"]), least)
    length = math.sqrt(_SPREAD / max(float(found["variance"]), least**2))
    each, energy = int(np.clip(sweeps // 64, 2, 16)), -math.inf
    for number in range(_ROUNDS):
        length = min(length, sites / rate * min(max(sweeps, 16) / _FEWEST_BLOCKS, 1))
        length = 2 ** (round(4 * math.log2(length)) / 4)
        first = 2**32 - (number + 1) * each  # these intervals are numbered from the other end
        block, seconds = timed(
            functools.partial(population.advance, walkers, first, each, length, energy)
        )
        walkers, hops = block.walkers, block.counts[:, 0].sum() / count / each
        energy = -block.growth[each // 2 :].mean() / length
        if number + 1 < _ROUNDS:
            rate = max(hops / length, least)
            length *= np.clip((_SPREAD / (block.spread + 1e-9)) ** 0.6, 0.3, 3)
    # An interval also evaluates its start, and a Jastrow factor builds its fields anew.
    intervals = allowance.energies / count / (hops + 1 + found["overhead"])
    intervals = allowance.seconds / seconds * each if allowance.seconds else intervals
    intervals = max(intervals - _ROUNDS * each, _FEWEST_BLOCKS)
    in_block = int(np.clip(min(sites / (hops + 1), intervals / 256), 1, MOST_INTERVALS))
    sizes = length, in_block, max(round(intervals / in_block / BINS) * BINS, _FEWEST_BLOCKS)
    return Itinerary(population.levels(walkers), *sizes, block.growth.mean(), {})


def _pilot(state: Measurement, guide: Guide, plan: Itinerary) -> np.ndarray:
    """Walk for a small part of the plan, and return some of the walkers from all along the way."""
    population = Population(
        state.programs, guide, len(plan.levels), state.simulation.plan.config.seed
    )
    walkers, blocks = population.placed(plan.levels), min(plan.blocks // 16, _MOST_PILOT_BLOCKS)
    found, spacing = [], ceil_div(len(plan.levels) * blocks, _PILOT_WALKERS)
    for number in range(blocks):
        about = 2**31 + number * plan.intervals, plan.intervals, plan.length
        walkers = population.advance(walkers, *about, -plan.growth / plan.length).walkers
        found.append(population.levels(walkers)[::spacing])
    return np.vstack(found[blocks // 4 :])


def plan(
    state: Measurement,
    variance: float,
    generators: Sequence[np.ndarray],
    has_observables: bool,
    allowance: Allowance,
    sector: Sector,
    may_be_own: bool,
) -> Itinerary:
    """Choose the guide that gives the smallest error for the work, and plan the walk with it.

    The squared error goes as the variance of the guide's local energy times the cost of a hop.
    `variance` is that of ψ, and `generators` are the symmetries that a Jastrow factor gets. Without
    `may_be_own` that factor is taken in any case. All ranks must call this.
    """
    problem = state.simulation.problem
    if not may_fit(state):
        found = guides.neighbourhoods(state, 1024)
        fit = {"levels": found.levels, "weights": found.weights, "rate": np.array(found.rate)}
    else:
        fit = guides.fitted(state, generators, allowance.energies / 16)
        price = guides.jastrow_operations(state) / operations(state)
        price = _timed_price(state, fit, allowance) if allowance.seconds else price
        theirs, variance = fit["variances"]
        may_be_own &= problem.sectors == Sectors.ONE  # ψ may be zero in the others
        may_be_own &= allowance.energies / problem.space.sites > _FEWEST_OUTLIERS * fit["kurtosis"]
        # An observable scatters under any guide, as much as it would from such a variance.
        floor = has_observables * (fit["rate"] / problem.space.sites) ** 2
        if not (may_be_own and _LEAST_GAIN * (variance + floor) < price * (theirs + floor)):
            hops = allowance._replace(energies=allowance.energies / price)
            hops = hops.part(
                max(_FEWEST_OPERATIONS / guides.jastrow_operations(state) / hops.energies, 1)
            )
            # Without their weights, the wide samples also stand in the sectors next to that of ψ.
            inside = sector.among(fit["levels"], problem)
            starts = _drawn(inside, np.ones(len(inside)), _walkers(state, hops.energies))
            about = fit | {"variance": theirs, "overhead": np.array(problem.space.sites / 20)}
            tuned = _tuned(state, guides.jastrow(state, fit), starts, about, hops)
            if (signs := sought_symmetries.sublattice_signs(problem)) is not None:
                walkers = _pilot(state, guides.jastrow(state, fit), tuned)
                fit = guides.made_isotropic(state, fit, walkers, signs)
                starts = _drawn(walkers, np.ones(len(walkers)), len(starts))
                tuned = _tuned(state, guides.jastrow(state, fit), starts, about, hops)
            return tuned._replace(fit={name: fit[name] for name in ("v", "a", "rate")})
    starts = _drawn(fit["levels"], fit["weights"], _walkers(state, allowance.energies))
    about = fit | {"variance": np.array(variance), "overhead": np.array(0)}
    return _tuned(state, guides.own(state, problem.is_sign_free), starts, about, allowance)
