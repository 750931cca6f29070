"""The work that a run can do, from which the size of its model follows."""

import math
from dataclasses import dataclass

from vmcshard.config.run import Limits
from vmcshard.parallel import exchange
from vmcshard.recipes import numbers


@dataclass(frozen=True)
class Budget:
    """The length of a new run. If `steps` alone sets it, nothing depends on a clock."""

    limits: Limits

    @property
    def _by_time(self) -> float:
        return (self.limits.max_time or math.inf) / numbers.SHORT_SECONDS

    @property
    def _by_steps(self) -> float:
        return math.inf if self.limits.steps is None else self.limits.steps / numbers.UNIT_STEPS

    @property
    def is_timed(self) -> bool:
        """Whether `max_time` will end the run: there are no `steps`, or more than it can hold."""
        return self._by_time < self._by_steps

    @property
    def growth(self) -> float:
        """How many times the cost of a short run's RBM this run can afford."""
        return max(min(self._by_time, self._by_steps) ** numbers.GROWTH, 1)

    @property
    def length(self) -> float:
        """The run's length in units of five minutes, or of 1,000 steps if that is less.

        It sizes the trials and the pair product, as `growth` sizes the RBM.
        """
        return min((self.limits.max_time or math.inf) / numbers.UNIT_SECONDS, self._by_steps)

    @property
    def starts(self) -> int:
        """How many starts of each kind get a trial."""
        return max(math.ceil(2 * math.sqrt(self.length)), 1)

    def trial_steps(self, full: int) -> int:
        """Return the steps of a trial, which are fewer than `full` in a run of few steps."""
        if self.is_timed:
            return full
        return math.ceil(full * min((self.limits.steps or 0) / numbers.OPEN_ENDED[0], 1))

    def lateness(self, seconds: float, share: float) -> float:
        """Return `seconds` divided by the time allowed, which is that `share` of `max_time`.

        Above 1 the time is up, and without `max_time` the result is 0. All ranks must call this,
        and get the largest of their values.
        """
        if not self.limits.max_time:
            return 0
        return max(exchange.share(self.limits.time_fraction(seconds) / share))

    def affordable_terms(self, sites: int, measured: float) -> float:
        """Return how many symmetry terms of a pair product fit into one step's time.

        `measured` is the seconds of one term's local energy. Unless the run is timed, an estimate
        from `sites` takes its place.
        """
        seconds = (
            measured
            if self.is_timed
            else numbers.PAIR_SECONDS[0] * sites ** numbers.PAIR_SECONDS[1]
        )
        return self.length**numbers.GROWTH / (numbers.FEW_SAMPLES * seconds)
