"""Tracks which stage a run is in. A boundary that is passed stays, however the run is extended."""

from dataclasses import dataclass

from vmcshard.config.run import Limits
from vmcshard.config.stage import Stage


@dataclass
class Timetable:
    """The stages of a run, and the boundaries between them that it has passed.

    The methods' `percent` is the share of `max_time` that has passed, as all ranks have agreed on
    it.
    """

    stages: list[Stage]
    limits: Limits
    boundaries: list[list]
    """The step and the seconds at which each stage so far has ended."""

    def __post_init__(self) -> None:
        self.boundaries = self.boundaries[: len(self.stages) - 1]

    @property
    def index(self) -> int:
        """The index of the current stage."""
        return len(self.boundaries)

    @property
    def is_last(self) -> bool:
        return self.index == len(self.stages) - 1

    @property
    def began(self) -> int:
        """The step at which the current stage began."""
        return self.boundaries[-1][0] if self.boundaries else 0

    def _of_run(self, step: int, percent: int) -> float:
        """Return the fraction of the run that is done."""
        return max(self.limits.fraction(step, 0), percent / 100)

    def _of_stage(self, step: int, percent: int) -> float:
        """Return the fraction of the current stage that is done."""
        stage = self.stages[self.index]
        if stage.steps and not self.is_last:
            return (step - self.began) / stage.steps
        start = self.limits.fraction(*self.boundaries[-1]) if self.boundaries else 0
        share = stage.share if stage.share and not self.is_last else 1 - start
        return (self._of_run(step, percent) - start) / max(share, 1e-9)

    def progress(self, step: int, percent: int) -> float:
        """Return how far the schedules have come, as a fraction of their span.

        They span the current stage if it has `own_schedules`, and else the run.
        """
        own = self.stages[self.index].own_schedules
        return max((self._of_stage if own else self._of_run)(step, percent), 0)

    def advance(self, step: int, percent: int) -> bool:
        """Pass the boundaries that lie before this step, and return whether there were any."""
        before = self.index
        while not self.is_last and step > self.began and self._of_stage(step, percent) > 1 - 1e-9:
            steps = self.stages[self.index].steps
            if not steps and self._of_run(step, percent) >= 1:
                break  # a longer run would still be in this stage
            seconds = percent / 100 * (self.limits.max_time or 0)
            self.boundaries.append([self.began + steps if steps else step, seconds])
        return self.index > before
