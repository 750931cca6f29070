"""Samples at frozen parameters, batch by batch, from any point on."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

import jax
import numpy as np

from vmcshard.batching import ceil_div
from vmcshard.config.run import MOST_SAMPLES
from vmcshard.engine import positions
from vmcshard.engine.notes import Notes
from vmcshard.engine.positions import Positions
from vmcshard.engine.programs import Programs
from vmcshard.engine.step import Samples, State
from vmcshard.parallel.mesh import to_host
from vmcshard.sampling.blur import BORN, Distribution
from vmcshard.sampling.sampler import Memory
from vmcshard.sampling.streams import estimating_at, measuring_at
from vmcshard.trees import Arrays

# Sweeps in which chains settle at another power of |ψ|: a tenth of the run's, within these.
_SETTLING = 20, 100


class Batch(NamedTuple):
    spins: jax.Array
    """Shape (padded chains, samples per chain, sites), sharded."""
    streams: jax.Array | None
    """The chains' keys, for the blur."""
    distribution: Distribution
    used: int
    """How many of each chain's samples count."""
    memory: Memory


class Cursor(NamedTuple):
    """A place in a pass over the samples."""

    batches: int
    positions: Positions
    """Of the chains after these."""


class Source(Protocol):
    def __call__(self, samples: int | None, after: Cursor | None = None) -> Iterable[Batch]: ...


class Chains:
    """The run's chains at its final parameters. Every pass draws the same samples."""

    def __init__(
        self,
        programs: Programs,
        state: State,
        distribution: Distribution,
        notes: Callable[[], Notes],
        steps: int,
        spent: Callable[[], float] = lambda: 0.0,
    ) -> None:
        """The run has cost about so many `steps` of these programs.

        Args:
            spent: gives the share of an estimate's time that has passed, alike on all ranks.
        """
        self.programs, self.state, self.distribution = programs, state, distribution
        self.layout, self._notes, self._spent = programs.engine.layout, notes, spent
        self._step = int(to_host(state.step))
        self._purpose = (measuring_at if distribution == BORN else estimating_at)(self._step)
        # The chains were last in equilibrium with the parameters before the last update.
        sampling = programs.engine.sampling
        sweeps = sampling.warmup
        if distribution.power != sampling.distribution.power:
            sweeps = max(sweeps, int(np.clip(steps * sampling.sweeps // 10, *_SETTLING)))
        self._settling = ceil_div(sweeps, sampling.sweeps)

    def _after(self, draws: int, standing: Positions) -> State:
        step = self.programs.replicate(np.int32(self._step + draws))
        return self.state._replace(step=step, **positions.placed(self.layout, standing))

    def _draw(self, state: State) -> tuple[State, Samples]:
        return self.programs.draw(state, self._purpose, self.distribution.power)

    @functools.cached_property
    def _start(self) -> tuple[State, Samples]:
        task, notes = "settling at {} {}".format(*self.distribution), self._notes()
        done, state = 0, self.state
        if kept := notes.recall(task):
            done = int((kept := dict(kept)).pop("draws"))
            self._settling = int(kept.pop("settling", self._settling))
            state = self._after(done, kept)

        def progress() -> Arrays:
            standing = positions.collect(self.layout, state.spins, state.memory)
            return standing | {"draws": np.array(done), "settling": np.array(self._settling)}

        while done < self._settling:
            done, state = done + 1, self._draw(state)[0]
            self._settling = done if self._spent() > 1 / 3 else self._settling
            notes.show(f"the chains settle, {done} draws of {self._settling}")
            notes.note(task, progress)
        notes.keep(task, progress())
        return self._draw(state)

    @property
    def first(self) -> Samples:
        return self._start[1]

    @property
    def settled(self) -> State:
        return self._start[0]._replace(step=self.state.step)

    def draws(self, samples: int | None, after: Cursor | None = None) -> Iterator[Batch]:
        """Fresh batches, until there are `samples`, rounded up to a multiple of the chains."""
        each = self.programs.engine.sampling.samples
        left = ceil_div(samples or MOST_SAMPLES, self.layout.chains)
        state: State | None = None
        if after:
            left -= after.batches * each
            state = self._after(self._settling + after.batches, after.positions)
        while left > 0:
            state, drawn = self._start if state is None else self._draw(state)
            yield Batch(
                drawn.spins, drawn.stats.stream, self.distribution, min(left, each), drawn.memory
            )
            left -= each
