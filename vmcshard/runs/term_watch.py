"""Watches the weights of chains that follow one term, and falls back on the whole sum.

The decision follows from the history alone, so a run makes it alike on any layout and across a
resume.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from vmcshard.planning.plan import StagePlan
from vmcshard.recovery.best_state import BLOCK
from vmcshard.sampling.blur import Distribution
from vmcshard.storage.history import History

# The terms of a young state cancel more than later, so one term is tried again after so many steps.
_BETWEEN_TRIES = 10 * BLOCK


@dataclasses.dataclass
class TermWatch:
    """The choice between one term and the whole sum, for each step of one stage."""

    stage: StagePlan
    history: History
    say: Callable[[str], None]
    _has_said: bool = False

    def distribution(self, steps: int) -> Distribution:
        """Return the distribution to draw from, once the stage has made so many steps."""
        own = self.stage.sampling.distribution
        if not own.one_term or steps % _BETWEEN_TRIES < BLOCK:
            return own
        # This is NaN after a step with the whole sum, which therefore goes on until the next try.
        efficiency = np.median(self.history.column("efficiency", -BLOCK))
        if efficiency >= self.stage.break_even:
            return own
        if np.isfinite(efficiency) and not self._has_said:
            self._has_said = True
            self.say(
                f"on one term, a sample is worth only {efficiency:.0%} of one from the whole sum, "
                f"so the chains follow that, and try again every {_BETWEEN_TRIES} steps"
            )
        return dataclasses.replace(own, one_term=False)
