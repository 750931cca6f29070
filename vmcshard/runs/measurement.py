"""Samples at frozen parameters, and averages over them."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from vmcshard.batching import ceil_div
from vmcshard.errors import RunError
from vmcshard.estimators import observables
from vmcshard.estimators.jackknife import BLOCKS, Average, jackknife
from vmcshard.estimators.statistics import Accumulator, Estimate
from vmcshard.operators.algebra import Operator
from vmcshard.operators.properties import is_hermitian
from vmcshard.parallel.mesh import to_host
from vmcshard.planning.setup import Setup
from vmcshard.runs.options import MOST_SAMPLES
from vmcshard.sampling.streams import measuring_at
from vmcshard.vmc import Samples, State

_MOST_BY_DEFAULT = 2**22
# Before this, an error bar is too noisy to stop on.
_LEAST_SAMPLES = 4096
_LEAST_TIMES_TAU = 50
# Sweeps in which chains that followed a lower power of |ψ| come down to |ψ|².
_COOLING = 100


class Batch(NamedTuple):
    spins: jax.Array
    """Shape (padded chains, samples per chain, sites), sharded."""
    used: int
    """How many of each chain's samples count."""


def default_samples(setup: Setup, steps: int) -> int:
    """A draw costs less than a step, so this takes under a fifth of the optimisation's time."""
    each = setup.sampler.samples
    draws = steps // (6 if setup.compute.precision == "full" else 10)
    return each * max(min(draws, _MOST_BY_DEFAULT // each), 1)


def _finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise RunError(
            "The model gives NaN or infinite amplitudes at the final parameters. Start "
            "again with a lower learning_rate, a larger diag_shift or smaller weights."
        )
    return values


def context_of(setup: Setup, energy: float = 0.0) -> observables.Context:
    problem = setup.problem
    signs = np.ones(problem.space.sites)
    signs[list(problem.sign.sites)] = -1
    unit = 0.5 if setup.request.units == "spin" else 1.0
    batch = setup.resources.batches.samples
    return observables.Context(
        problem.space, problem.graph, signs, unit, setup.tables, energy, batch
    )


class Measurement:
    """Every pass draws the same samples, and leaves the state as it was."""

    def __init__(self, setup: Setup, state: State) -> None:
        self.setup = setup
        self.state = state
        self.between: Callable[[], None] = lambda: None
        """Called after each batch."""
        self._purpose = measuring_at(int(to_host(state.step)))

    @functools.cached_property
    def _start(self) -> tuple[State, Samples]:
        # The chains were last in equilibrium with the parameters before the last update.
        sweeps = max(self.setup.sampler.warmup, _COOLING * (self.setup.walk.power != 2))
        settled = self.setup.measuring.settle(self.state, self._purpose, sweeps)
        return self.setup.measuring.draw(settled, self._purpose)

    @property
    def first(self) -> Samples:
        return self._start[1]

    def draws(self, samples: int | None) -> Iterator[Batch]:
        """Fresh batches, until there are `samples`, rounded up to a multiple of the chains."""
        left, each = (
            ceil_div(samples or MOST_SAMPLES, self.setup.layout.chains),
            self.setup.walk.samples,
        )
        state, drawn = self._start
        while True:
            yield Batch(drawn.spins, min(left, each))
            if (left := left - each) <= 0:
                return
            self.between()
            state, drawn = self.setup.measuring.draw(state, self._purpose)

    def expect(
        self, operator: Operator, batches: Iterable[Batch], error: float | None = None
    ) -> Estimate:
        """Over all the batches, or only until the error bar is down to `error`."""
        programs, layout = self.setup.measuring, self.setup.layout
        tables = programs.hamiltonian
        if operator is not self.setup.problem.hamiltonian:
            tables = programs.replicate(self.setup.problem.tables(operator))
        accumulator, due = Accumulator(layout.chains, is_hermitian(operator)), _LEAST_SAMPLES
        for spins, used in batches:
            values = layout.collect(programs.local_values(self.state.parameters, tables, spins))
            accumulator.add(_finite(values[:, :used]))
            if error and accumulator.samples >= due:
                found = accumulator.estimate()
                mixed = accumulator.samples >= _LEAST_TIMES_TAU * (1 + 2 * (found.tau or 0))
                if found.error <= error and mixed:
                    break
                # Looking seldom keeps a chance dip of the error bar from ending the run.
                growth = min(max(1.1 * (found.error / error) ** 2, 1.2), 4)
                due = int(growth * accumulator.samples)
        return accumulator.estimate()

    def average(
        self, recipe: observables.Recipe, batches: Iterable[Batch], samples: int
    ) -> dict[str, Average]:
        """Blocks are groups of chains; with few chains, each is also cut into a few stretches."""
        setup, chains = self.setup, self.setup.layout.chains
        groups, stretches = min(chains, BLOCKS), ceil_div(16, chains)
        room = 2**24 if setup.shapes.on_cpu else setup.budget // 8
        rows = room // (recipe.sample_bytes + setup.shapes.connection_bytes)
        sum_up = setup.measuring.block_sums(recipe.values, groups, max(rows, 8))
        tables = setup.measuring.replicate(recipe.tables)
        members, length = np.bincount(np.arange(chains) % groups), ceil_div(samples, chains)
        edges = np.arange(stretches + 1) * length // stretches
        sums: Any = [0.0] * stretches
        position = 0
        for spins, used in batches:
            for stretch, window in enumerate(itertools.pairwise(edges)):
                first, end = np.clip(np.array(window) - position, 0, used)
                if first < end:
                    found = sum_up(self.state.parameters, tables, spins, first, end)
                    sums[stretch] += _finite(found)
            position += used
        counts = np.outer(np.diff(edges), members).ravel()
        return jackknife(recipe.finish, np.concatenate(np.broadcast_arrays(*sums)), counts)

    def named(
        self,
        name: str,
        energy: float,
        source: Callable[[int], Iterable[Batch]],
        samples: int,
        thrifty: bool,
    ) -> dict[str, Average]:
        """With `thrifty`, a costly observable takes fewer samples, and a time like the energy's."""
        setup = self.setup
        recipe = observables.RECIPES[name](context_of(setup, energy))
        if thrifty:
            cost = (recipe.ratios + setup.walk.sweep) / (setup.tables.changes + setup.walk.sweep)
            samples = min(max(int(2 * samples / cost), setup.sampler.samples), samples)
        found = self.average(recipe, source(samples), samples)
        for key in found:
            if key.startswith("structure_factor"):
                momenta = observables.momenta(setup.problem.graph)
                found[key] = dataclasses.replace(found[key], momenta=momenta)
        return found
