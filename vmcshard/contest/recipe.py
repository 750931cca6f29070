"""From the length of a run to the size of its model, its samples and its stages."""

import dataclasses
import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from vmcshard.config.run import Limits
from vmcshard.config.types import Model
from vmcshard.contest.trials import SAMPLES
from vmcshard.models.built_in import traits
from vmcshard.parallel import exchange
from vmcshard.planning import wavefunction
from vmcshard.planning.problem import Problem
from vmcshard.symmetry import elements
from vmcshard.symmetry.projector import Projector

_MOST_SAMPLES = 8192
# A larger cell gains so much that it pays with fewer steps, and the first with a few dozen.
_FIRST_EXCESS, _EXCESS = 4, 2


@dataclass(frozen=True)
class Length:
    """With `steps`, nothing depends on a clock."""

    limits: Limits

    @property
    def is_timed(self) -> bool:
        """Whether `max_time` will end the run: there are no `steps`, or more than it can hold."""
        steps, seconds = self.limits.steps, self.limits.max_time
        return steps is None or (seconds is not None and seconds / 75 < steps / 1000)

    @property
    def ratio(self) -> float:
        """To a run of five minutes, or of 1,000 steps."""
        return (
            (self.limits.max_time or 0) / 300 if self.is_timed else (self.limits.steps or 0) / 1000
        )

    def lateness(self, seconds: float, share: float) -> float:
        """Return these seconds over that share of `max_time`, alike on all ranks."""
        if not self.limits.max_time:
            return 0
        return max(exchange.share(self.limits.time_fraction(seconds) / share))

    @property
    def effort(self) -> float:
        """For `defaults.model`."""
        return max((self.ratio * (4 if self.is_timed else 1)) ** 0.7, 1)

    @property
    def starts(self) -> int:
        """Of each kind."""
        return 1 if self.ratio < 0.15 else 2 if self.ratio < 3 else 4

    def trial_steps(self, full: int) -> int:
        return full if self.is_timed else math.ceil(full * min(self.ratio / 0.3, 1))

    def terms(self, sites: int, measured: float) -> float:
        """Those that a step of `SAMPLES` may have, if a local energy took so many seconds.

        A longer run gets both more steps and larger ones.
        """
        if self.is_timed:
            return 2 * self.ratio**0.65 / (2 * SAMPLES * measured)
        nominal = 1.6e-9 * sites**2 + 2.7e-11 * sites**3
        return self.ratio**0.5 / (2 * SAMPLES * nominal)


def terms(model: Model, projector: Projector, problem: Problem) -> int:
    return len(projector.reduced(*wavefunction.invariance(model, problem)))


def translations(projector: Projector, problem: Problem) -> Projector:
    """Its part that moves all sites alike and flips no spin."""
    part = projector.within(elements.of(problem.translations), "")
    words = f"{len(part)} translations of that sector" if len(part) > 1 else "no permutation"
    return dataclasses.replace(part, description=words + ", real part" * projector.real)


class Enlarged(NamedTuple):
    model: Model
    samples: int
    excess: float
    """Its cost over what was allowed."""


def enlarged(model: Any, projector: Projector, problem: Problem, most: float) -> Enlarged:
    """The richest model that has at most so many terms, and the samples for what is then spare."""
    models: list[Any] = traits(model).richer()
    sums = (terms(other, projector, problem) for other in models)
    costs = [n and traits(other).cost(n) / most for other, n in zip(models, sums, strict=True)]
    limits = [1.0] + [
        1 if other.cell == before.cell else _FIRST_EXCESS if before is models[0] else _EXCESS
        for before, other in itertools.pairwise(models)
    ]
    # A singlet has no part in some sectors, and so no terms and no cost.
    first = next(index for index, cost in enumerate(costs) if cost)
    index = max((i for i, cost in enumerate(costs) if 0 < cost <= limits[i]), default=first)
    doublings = max(int(-math.log2(1.5 * costs[index])), 0)
    return Enlarged(models[index], min(SAMPLES << doublings, _MOST_SAMPLES), costs[index])
