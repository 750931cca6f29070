"""The work that walkers or a Lanczos step may take: by the clock, or by a count of operations."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from vmcshard.parallel import activity, exchange
from vmcshard.results.measurement import Measurement


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """Return what `work` returns, and the slowest rank's seconds for it apart from compiling."""
    started, compiled = time.perf_counter(), activity.seconds_in["compiling"]
    found = work()
    seconds = time.perf_counter() - started - (activity.seconds_in["compiling"] - compiled)
    return found, max(*exchange.share(seconds), 1e-6)


def operations(state: Measurement) -> float:
    """Return roughly how many operations one local energy of the model takes, on any device."""
    shapes, changes = state.simulation.shapes, state.programs.on_host[1][0].changes
    if not shapes.cache:
        return (1 + changes) * shapes.tape
    return shapes.terms * (changes * shapes.ratio + shapes.cache * shapes.sites / 2)


class Allowance(NamedTuple):
    """An amount of work, as the number of the model's local energies that would take as long."""

    energies: float
    seconds: float | None = None
    """The seconds of that work, or None if it is counted in operations and no clock has a say."""

    @classmethod
    def of_seconds(cls, state: Measurement, seconds: float) -> "Allowance":
        """Return the work that fits into these seconds. A resumed run finds the same."""
        if not (kept := state.progress_store.recall("seconds a local energy")):
            programs, batch = state.programs, next(state.wide.draws(None))
            arguments = state.parameters, programs.operators, *batch[:3]
            spent = min(timed(lambda: programs.local_values(*arguments))[1] for _ in range(2))
            kept = {
                "seconds": np.array(spent / batch.spins.shape[1] / programs.engine.layout.chains)
            }
            state.progress_store.keep("seconds a local energy", kept)
        return cls(seconds / float(kept["seconds"]), seconds)

    def part(self, share: float) -> "Allowance":
        return Allowance(share * self.energies, self.seconds and share * self.seconds)
