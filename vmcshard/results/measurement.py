"""Estimates the energy and other observables at frozen parameters."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from vmcshard.batching import ceil_div
from vmcshard.engine import positions
from vmcshard.engine.programs import Programs
from vmcshard.engine.progress_store import NoProgressStore, ProgressStore
from vmcshard.engine.simulation import Simulation
from vmcshard.engine.state import State
from vmcshard.errors import RunError
from vmcshard.estimators import observables, order
from vmcshard.estimators.averaging import Averaging
from vmcshard.estimators.jackknife import BLOCKS, Average, jackknife
from vmcshard.estimators.statistics import Accumulator, Estimate, Support
from vmcshard.models.projected import Projected
from vmcshard.operators.algebra import Operator
from vmcshard.operators.properties import fingerprint, hermitian_parts
from vmcshard.operators.tables import Tables
from vmcshard.parallel.mesh import to_host
from vmcshard.planning.plan import Plan
from vmcshard.recipes import training
from vmcshard.results.chains import Batch, Chains, Cursor, Source
from vmcshard.sampling import one_term
from vmcshard.sampling.blur import BORN
from vmcshard.storage.ranklog import RankLog
from vmcshard.trees import Arrays

_MOST_BY_DEFAULT = 2**22
"""The most samples that an estimate takes if the user names no number."""
# With fewer samples than this, or than this multiple of 1 + 2τ, an error bar is too noisy to stop
# on.
_LEAST_SAMPLES = 4096
_LEAST_TIMES_TAU = 50
# If the weights leave less than this share of the samples, a narrower distribution is taken.
_EVEN = 0.1
# The rough cost of a forward pass, in units of a fast update.
_FORWARD_COST = 30


def _finite(values: Any) -> Any:
    """Return the values, or raise a `RunError` if any is NaN or infinite."""
    if not np.isfinite(values).all():
        raise RunError(
            "The model gives NaN or infinite amplitudes at the final parameters. Start "
            "again with a lower learning_rate, a larger diag_shift or smaller weights."
        )
    return values


def context_for(plan: Plan, tables: Tables, batch: int, energy: float = 0.0) -> observables.Context:
    """Return what named observables need to know of a plan, whose Hamiltonian has these tables.

    `batch` is the number of samples that are evaluated at once, and `energy` is as for
    `Measurement.named`.
    """
    problem = plan.problem
    signs = np.ones(problem.space.sites)
    signs[list(problem.sign.sites)] = -1
    unit = 0.5 if plan.config.units == "spin" else 1.0
    hamiltonian = tables, energy, problem.energy_scale
    found = observables.Context(problem.space, problem.graph, signs, unit, *hamiltonian, batch)
    return found._replace(axis=problem.sign.axis)


def context_of(simulation: Simulation, energy: float = 0.0) -> observables.Context:
    """Return what named observables need to know of this simulation."""
    tables, batch = simulation.programs.on_host[1][0], simulation.resources.batches.samples
    return context_for(simulation.plan, tables, batch, energy)


class Measurement:
    """The chains and programs that estimate averages in one state, without changing that state."""

    def __init__(
        self,
        simulation: Simulation,
        state: State,
        programs: Programs | None = None,
        staged: int = 0,
    ) -> None:
        """Prepare to measure in `state`. No sample is drawn until one is needed.

        Args:
            programs: the programs of the earlier stage that the state belongs to, if it does. By
                default they are the last stage's, in the model's own precision.
            staged: the number of steps before the last stage. They may have been far cheaper than
                its own, so they count only in part towards the length of an estimate.
        """
        self.simulation, self.state = simulation, state
        steps = int(to_host(state.step))
        self._steps = min(steps, 3 * (steps - staged))
        self.programs = programs or simulation.measuring
        self.parameters = state.parameters
        self.rounding = 8 * float(np.finfo(simulation.coordinates.dtype).eps)
        """The relative error that the model's precision leaves in a local value."""
        self.progress_store: ProgressStore = NoProgressStore()
        self.log = RankLog(None)
        self.spent: Callable[[], float] = lambda: 0.0
        """A function that returns the share of its time that an estimate has used.

        It returns 0 if there is no limit. A pass over the samples ends when it reaches 1.
        """
        self.born = Chains(self.programs, state, BORN, lambda: self.progress_store, self._steps)
        """The chains that sample |ψ|² itself."""
        self._prepared: dict[str, Any] = {}

    @property
    def default_samples(self) -> int:
        """The number of samples that takes about a fifth of the run's time to draw.

        A draw costs less than a step, and the number is capped at `_MOST_BY_DEFAULT`.
        """
        plan = self.simulation.plan
        draws = self._steps // (6 if plan.compute.precision == "full" else 10)
        return plan.last.samples * max(min(draws, _MOST_BY_DEFAULT // plan.last.samples), 1)

    @functools.cached_property
    def undivided(self) -> Tables:
        """The Hamiltonian with one entry for each matrix element, whose sign walkers must know."""
        problem = self.simulation.problem
        return Tables.of(problem.rotated, problem.space, undivided=True)

    @functools.cached_property
    def wide(self) -> Chains:
        """The chains of the widest distribution whose weights are even enough for estimates.

        If none has such weights, it is the narrowest. Narrower chains go on from the wider ones, so
        that they keep any peak of ψ that those have found. Chains on one term come first, if the
        run had them, and stay if they pay.
        """
        state, last = self.state, self.simulation.plan.last
        on_one_term = self.programs.engine.sampling.distribution.one_term
        left = training.estimating(self.simulation.problem, last.sampler)
        while left:
            about = lambda: self.progress_store, self._steps, lambda: self.spent()
            distribution = dataclasses.replace(left[0], one_term=on_one_term)
            chains = Chains(self.programs, state, distribution, *about)
            evenness, efficiency = self._worth(next(chains.draws(None)))
            if evenness >= _EVEN and (efficiency >= last.break_even or not on_one_term):
                break
            if on_one_term:  # these chains may stand where the terms cancel, so none is kept
                on_one_term = False
            else:
                state, left = chains.settled, left[1:]
        return chains

    def _worth(self, batch: Batch) -> tuple[float, float]:
        """Return the share of the samples that their weights leave, and `one_term.efficiency`."""
        local = self.programs.local_values(self.parameters, self.programs.operators, *batch[:3])
        arrays: Any = local.log_weights, local.shares, local.values[0]
        logs, shares, energies = map(self.simulation.layout.collect, arrays)
        weights = np.exp(logs - _finite(logs.max()))
        deviations = energies - np.average(energies[weights > 0], weights=weights[weights > 0])
        efficiency = one_term.efficiency(weights, shares, deviations, weights.size, np.asarray)
        return weights.mean() ** 2 / np.mean(weights**2), efficiency

    def _blurring(self, batch: Batch) -> tuple[Tables, ...]:
        """Return the operators whose changes blur this batch, or none if it has no blur."""
        return self.programs.operators if batch.distribution.blur else ()

    def weighted(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Return the batch's levels after the blur, and their log-weights, on the host."""
        layout, used = self.simulation.layout, batch.used
        local = self.programs.local_values(self.parameters, self.programs.operators, *batch[:3])
        spins, logs = (layout.collect(a)[:, :used] for a in (local.spins, local.log_weights))
        _finite(logs.max())
        return self.simulation.problem.space.to_levels(spins), logs

    def _local(self, operators: tuple[Tables, ...], batch: Batch) -> tuple[list, np.ndarray]:
        """Return each operator's local values on the batch, and the log-weights, on the host."""
        local = self.programs.local_values(self.parameters, operators, *batch[:3])
        *values, logs = (
            self.simulation.layout.collect(array)[:, : batch.used]
            for array in (*local.values, local.log_weights)
        )
        _finite([logs.max(), *(part[logs > -np.inf].sum() for part in values)])
        return values, logs

    def run_pass(
        self,
        task: str,
        source: Source,
        samples: int | None,
        sums: Arrays,
        add: Callable[[Batch, Arrays], bool],
    ) -> Arrays:
        """Call `add(batch, sums)` on each batch of `source`, and return the sums.

        `add` changes the sums in place, and returns True to end the pass early. The pass also ends
        when its time is spent. Its progress is kept in `progress_store` under the name `task`, so
        an interrupted pass goes on, and a finished one is not repeated.
        """
        after, batches = None, 0
        if kept := self.progress_store.recall(task):
            sums = {name: np.array(values) for name, values in kept.items()}
            if "batches" not in sums:
                return sums
            standing = {name: sums.pop(name) for name in ("spins", *self.state.memory)}
            after = Cursor(batches := int(sums.pop("batches")), standing)

        def progress() -> Arrays:
            standing = positions.collect(self.simulation.layout, batch.spins, batch.memory)
            return sums | standing | {"batches": np.array(batches)}

        for batch in source(samples, after):
            batches += 1
            if add(batch, sums) or self.spent() >= 1:
                break
            drawn = batches * batch.spins.shape[1] * self.simulation.layout.chains
            shown = f"{min(drawn, samples or drawn):,} samples"
            self.progress_store.show(f"{shown} of {samples:,}" if samples else shown)
            self.progress_store.note(task, progress)
        self.progress_store.keep(task, sums)
        return sums

    def expect(
        self, operator: Operator, source: Source, samples: int | None, error: float | None = None
    ) -> tuple[Estimate, Support]:
        """Estimate an operator's mean from `samples`, or until the error bar is down to `error`."""
        problem, programs = self.simulation.problem, self.programs
        name = "energy" if operator is problem.hamiltonian else fingerprint(operator, problem.space)
        if name not in self._prepared:
            parts = [] if name == "energy" else hermitian_parts(operator)
            self._prepared[name] = programs.replicate(tuple(map(problem.tables, parts)))
        own = self._prepared[name]

        def local(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
            values, logs = self._local(self._blurring(batch) + own or programs.operators[:1], batch)
            real, *imaginary = values[-len(own) :] if own else values[:1]
            return real + 1j * sum(imaginary), logs

        accumulator = Accumulator(
            self.simulation.layout.chains, len(own) < 2, self.rounding * operator.norm
        )
        return self.mean(name, local, accumulator, source, samples, error)

    def mean(
        self,
        name: str,
        local: Callable[[Batch], tuple[np.ndarray, np.ndarray]],
        accumulator: Accumulator,
        source: Source,
        samples: int | None,
        error: float | None,
    ) -> tuple[Estimate, Support]:
        """Estimate the weighted mean of the values that `local` computes from each batch.

        `local` returns the values and their log-weights. Sampling ends after `samples`, or once the
        error bar is down to `error`. `name` identifies the task in the `progress_store`.
        """

        def add(batch: Batch, sums: Arrays) -> bool:
            values, logs = local(batch)
            accumulator.restore(sums)
            accumulator.add(values, np.exp(logs - sums.setdefault("unit", logs.max())))
            sums |= accumulator.sums()
            if not error or accumulator.samples < sums["due"]:
                return False
            found = accumulator.estimate()
            # Looking seldom keeps a chance dip of the error bar from ending the run.
            growth = min(max(1.1 * (found.error / error) ** 2, 1.2), 4)
            sums["due"] = np.array(growth * accumulator.samples)
            mixed = accumulator.samples >= _LEAST_TIMES_TAU * (1 + 2 * (found.tau or 0))
            return found.error <= max(error, accumulator.floor) and mixed

        start = accumulator.sums() | {"due": np.array(_LEAST_SAMPLES)}
        accumulator.restore(self.run_pass(f"{name} {samples} {error}", source, samples, start, add))
        return accumulator.estimate(), accumulator.support()

    def _needs_forward(self, estimator: observables.Estimator) -> bool:
        """Return whether this estimator needs forward passes in place of fast updates.

        An estimator that squares local values counts the nodes of a projection, and fast updates
        give no ratios there.
        """
        ansatz = self.programs.engine.ansatz
        has_nodes = isinstance(ansatz, Projected) and not ansatz.projector.is_positive
        return estimator.quadratic and has_nodes and bool(ansatz.cache_size)

    def _affordable(self, estimator: observables.Estimator, samples: int) -> int:
        """Return how many of the energy's `samples` an estimator can take in about its time."""
        ratios = self.programs.on_host[1][0].changes + self.simulation.shapes.sweep
        cost = 1 + estimator.ratios / ratios
        cost *= _FORWARD_COST if self._needs_forward(estimator) else 1
        return min(max(int(2 * samples / cost), self.simulation.plan.last.samples), samples)

    def _summing(
        self, name: str, energy: float, averaging: Averaging
    ) -> tuple[observables.Estimator, Callable, tuple]:
        """Return a named observable's estimator, its program for block sums, and its operators.

        The operators are on the devices. All three are made once and then kept.
        """
        if (key := f"{name} {energy} {averaging.words()}") not in self._prepared:
            simulation, programs = self.simulation, self.programs
            context = context_of(simulation, energy)._replace(
                averaging=averaging, batch=programs.engine.batches.samples
            )
            estimator = observables.estimator_for(name, context)
            room = 2**24 if simulation.shapes.on_cpu else simulation.budget // 8
            rows = room // (estimator.sample_bytes + simulation.shapes.connection_bytes)
            programs = programs.forward if self._needs_forward(estimator) else programs
            groups = min(simulation.layout.chains, BLOCKS)
            sum_up = programs.block_sums(estimator.values, groups, max(rows, 8))
            self._prepared[key] = estimator, sum_up, programs.replicate(estimator.operators)
        return self._prepared[key]

    def named(
        self,
        name: str,
        energy: float,
        source: Source,
        samples: int,
        averaging: Averaging,
        limit_cost: bool = False,
    ) -> tuple[dict[str, Average], Support]:
        """Estimate a named observable, and return its results by name, with their support.

        The error bars are those of a jackknife over blocks of the samples. A block is a group of
        chains. With few chains, each is also cut into a few stretches.

        Args:
            energy: the state's energy for "lanczos", and 0 for observables that need none.
            averaging: the symmetries to average over.
            limit_cost: whether a costly observable takes fewer than `samples`.
        """
        programs, chains = self.programs, self.simulation.layout.chains
        groups, stretches = min(chains, BLOCKS), ceil_div(16, chains)
        estimator, sum_up, own = self._summing(name, energy, averaging)
        samples = self._affordable(estimator, samples) if limit_cost else samples
        task = f"{name} {energy} {samples} {averaging.words()}"
        members, length = np.bincount(np.arange(chains) % groups), ceil_div(samples, chains)
        edges = np.arange(stretches + 1) * length // stretches

        def add(batch: Batch, sums: Arrays) -> bool:
            if not sums["position"] and batch.distribution != BORN:
                sums["unit"] = np.array(self._local(programs.operators, batch)[1].max())
            operators = self._blurring(batch) + own or programs.operators[:1]
            for stretch, window in enumerate(itertools.pairwise(edges)):
                inside = np.clip(np.array(window) - sums["position"], 0, batch.used)
                if inside[0] < inside[1]:
                    found = sum_up(self.parameters, operators, batch[:3], inside, sums["unit"])
                    if "blocks" not in sums:
                        sums["blocks"] = np.zeros((stretches, *found.shape))
                    sums["blocks"][stretch] += _finite(found)
            sums["position"] += batch.used
            return False

        start = {"position": np.array(0), "unit": np.array(0.0)}
        blocks = self.run_pass(task, source, samples, start, add)["blocks"]
        blocks = blocks.reshape(-1, blocks.shape[-1])
        counts = np.outer(np.diff(edges), members).ravel()
        weights, squares = blocks[:, :2].T
        averages = jackknife(
            estimator.finish, blocks[:, 2:], weights, counts, self.rounding, estimator.unit
        )
        for key, labels in estimator.labels.items():
            averages[key] = dataclasses.replace(averages[key], **labels)
        support = Support(int(counts.sum()), weights.sum() ** 2 / squares.sum())
        return order.with_momenta(averages), support
