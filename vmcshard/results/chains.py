"""Draws samples at frozen parameters in batches, and can resume after any batch."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

import jax
import numpy as np

from vmcshard.batching import ceil_div
from vmcshard.config.run import MOST_SAMPLES
from vmcshard.engine import positions
from vmcshard.engine.positions import Positions
from vmcshard.engine.programs import Programs
from vmcshard.engine.progress_store import ProgressStore
from vmcshard.engine.state import Samples, State
from vmcshard.parallel.mesh import to_host
from vmcshard.sampling.blur import BORN, Distribution
from vmcshard.sampling.sampler import Memory
from vmcshard.sampling.streams import born_purpose, wide_purpose
from vmcshard.trees import Arrays

# The fewest and the most sweeps that chains get to settle in another distribution. Between these
# bounds they get a tenth of the sweeps that the run has made.
_SETTLING = 20, 100


class Batch(NamedTuple):
    """The samples that one draw takes from all chains."""

    spins: jax.Array
    """The sharded samples, shape (padded chains, samples per chain, sites)."""
    streams: jax.Array | None
    """The chains' random keys, which the blur needs. Stored samples have none."""
    distribution: Distribution
    """The distribution from which the samples' weights follow."""
    used: int
    """The number of each chain's samples that count. The last batch may use fewer than it has."""
    memory: Memory
    """The sampler's memory after this draw."""


class Cursor(NamedTuple):
    """The place at which an interrupted pass over the samples goes on."""

    batches: int
    """The number of batches that are done."""
    positions: Positions
    """The positions of the chains after those batches."""


class Source(Protocol):
    """A function that yields batches up to `samples` in all, skipping those before `after`."""

    def __call__(self, samples: int | None, after: Cursor | None = None) -> Iterable[Batch]: ...


class Chains:
    """The run's chains at its final parameters. Every pass draws the same samples."""

    def __init__(
        self,
        programs: Programs,
        state: State,
        distribution: Distribution,
        store: Callable[[], ProgressStore],
        steps: int,
        spent: Callable[[], float] = lambda: 0.0,
    ) -> None:
        """Prepare to draw from `distribution`, starting where the chains of `state` stand.

        Args:
            store: returns the `ProgressStore` that keeps the progress of the settling.
            steps: the run's cost so far, roughly, in steps of these programs. It sets how long the
                chains may settle.
            spent: returns the share of an estimate's time that has passed, alike on all ranks. The
                settling ends early once a third has.
        """
        self.programs, self.state, self.distribution = programs, state, distribution
        self.layout, self._store, self._spent = programs.engine.layout, store, spent
        self._step = int(to_host(state.step))
        self._purpose = (born_purpose if distribution == BORN else wide_purpose)(self._step)
        # The chains were last in equilibrium with the parameters before the last update.
        sampling = programs.engine.sampling
        sweeps = sampling.warmup
        own = sampling.distribution
        if (distribution.power, distribution.one_term) != (own.power, own.one_term):
            sweeps = max(sweeps, int(np.clip(steps * sampling.sweeps // 10, *_SETTLING)))
        self._settling = ceil_div(sweeps, sampling.sweeps)

    def _after(self, draws: int, standing: Positions) -> State:
        """Return the state after so many draws, given where the chains then stand."""
        step = self.programs.replicate(np.int32(self._step + draws))
        return self.state._replace(step=step, **positions.placed(self.layout, standing))

    def _draw(self, state: State) -> tuple[State, Samples]:
        return self.programs.draw(state, self._purpose, self.distribution)

    @functools.cached_property
    def _start(self) -> tuple[State, Samples]:
        """The state and the samples of the first draw after the chains have settled."""
        wanted, store = self.distribution, self._store()
        task = f"settling at {wanted.power} {wanted.blur}" + " on one term" * wanted.one_term
        done, state = 0, self.state
        if kept := store.recall(task):
            done = int((kept := dict(kept)).pop("draws"))
            self._settling = int(kept.pop("settling", self._settling))
            state = self._after(done, kept)

        def progress() -> Arrays:
            standing = positions.collect(self.layout, state.spins, state.memory)
            return standing | {"draws": np.array(done), "settling": np.array(self._settling)}

        while done < self._settling:
            done, state = done + 1, self._draw(state)[0]
            self._settling = done if self._spent() > 1 / 3 else self._settling
            store.show(f"the chains settle, {done} draws of {self._settling}")
            store.note(task, progress)
        store.keep(task, progress())
        return self._draw(state)

    @property
    def first(self) -> Samples:
        """The first samples that every pass draws."""
        return self._start[1]

    @property
    def settled(self) -> State:
        """The run's state with the chains in equilibrium, from which other `Chains` can start."""
        return self._start[0]._replace(step=self.state.step)

    def draws(self, samples: int | None, after: Cursor | None = None) -> Iterator[Batch]:
        """Yield fresh batches until there are `samples`, rounded up to a multiple of the chains.

        Without `samples`, the limit is `MOST_SAMPLES`. With `after`, an interrupted pass goes on.
        """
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
