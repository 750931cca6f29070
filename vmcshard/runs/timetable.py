"""Which stage a run is in. A boundary that is passed stays, however the run is extended."""

from dataclasses import dataclass

from vmcshard.config.run import Limits
from vmcshard.config.stage import Stage


@dataclass
class Timetable:
    """`percent` is of the run's time, as all ranks have agreed on it."""

    stages: list[Stage]
    limits: Limits
    boundaries: list[list]
    """The step and the seconds at which each stage so far has ended."""
    starts_anew: bool = False
    """Whether every stage's schedules span that stage, as they do after a steered pre-training."""

    def __post_init__(self) -> None:
        self.boundaries = self.boundaries[: len(self.stages) - 1]

    @property
    def index(self) -> int:
        return len(self.boundaries)

    @property
    def is_last(self) -> bool:
        return self.index == len(self.stages) - 1

    @property
    def began(self) -> int:
        return self.boundaries[-1][0] if self.boundaries else 0

    def _of_run(self, step: int, percent: int) -> float:
        return max(self.limits.fraction(step, 0), percent / 100)

    def _of_stage(self, step: int, percent: int) -> float:
        stage = self.stages[self.index]
        if stage.steps and not self.is_last:
            return (step - self.began) / stage.steps
        start = self.limits.fraction(*self.boundaries[-1]) if self.boundaries else 0
        share = stage.share if stage.share and not self.is_last else 1 - start
        return (self._of_run(step, percent) - start) / max(share, 1e-9)

    def progress(self, step: int, percent: int) -> float:
        """For schedules, which span the stage if it names one, and else the run."""
        own = self.stages[self.index].schedules or self.starts_anew
        return max((self._of_stage if own else self._of_run)(step, percent), 0)

    def advance(self, step: int, percent: int) -> bool:
        """Passes the boundaries that lie before this step, and tells whether there were any."""
        before = self.index
        while not self.is_last and step > self.began and self._of_stage(step, percent) > 1 - 1e-9:
            steps = self.stages[self.index].steps
            if not steps and self._of_run(step, percent) >= 1:
                break  # a longer run would still be in this stage
            seconds = percent / 100 * (self.limits.max_time or 0)
            self.boundaries.append([self.began + steps if steps else step, seconds])
        return self.index > before
