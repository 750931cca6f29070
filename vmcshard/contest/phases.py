"""Finds the lowest of several competing phases, by a short optimisation from each.

The trials use the run's own model and compiled step, and the run goes on from the best.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from vmcshard import trees
from vmcshard.contest.trials import Trial
from vmcshard.engine.progress_store import ProgressStore
from vmcshard.engine.simulation import Simulation
from vmcshard.errors import RunError
from vmcshard.models import RBM
from vmcshard.parallel import exchange
from vmcshard.parallel.mesh import to_host
from vmcshard.planning.records import Record
from vmcshard.recipes import numbers
from vmcshard.recipes.budget import Budget
from vmcshard.recovery.best_state import BLOCK

_TURNS = 4
_APART = math.log(100)
"""Two states are in different phases if the log of their fidelity is about minus this, or lower."""


class Phase(NamedTuple):
    """The trial that a run goes on from."""

    weights: trees.Arrays
    spins: np.ndarray
    """The configurations of its chains."""
    record: Record
    """The record of all trials, for settings.json."""


def _standing(trial: Trial) -> tuple[Any, np.ndarray]:
    """Return the trial's parameters and the spins of its chains, on the host."""
    state = trial.state_for_measuring
    return jax.tree.map(to_host, state.parameters), trial.simulation.layout.collect(state.spins)


def _are_apart(one: Trial, other: Trial) -> bool:
    """Return whether each state is far smaller than the other where that one's chains stand."""
    simulation, (weights, spins) = one.simulation, zip(*map(_standing, (one, other)), strict=True)
    levels = simulation.problem.space.to_levels(np.vstack(spins))
    first, second = (simulation.log_psi(parameters, levels).real for parameters in weights)
    here, there = np.median((first - second).reshape(2, -1), axis=1)
    return bool(exchange.share(float(here - there))[0] > _APART)


def _limit(trial: Trial) -> tuple[float, float]:
    """Return the energy of the trial's phase, and by how much that may be wrong.

    A model may suit one phase better than another, so the trial's own excess is taken off, once its
    ω has been measured. About half of that is in doubt.
    """
    if (energy := trial.energy()) == math.inf:
        return energy, 0
    last = slice(3 * len(trial.energies) // 4, None)
    excess, error = np.median(trial.excesses[last]), np.median(trial.errors[last])
    if len(trial.energies) <= BLOCK:
        return energy, excess + error
    return energy - excess, excess / 2 + error


def _leading(trials: list[Trial]) -> np.ndarray:
    """Return the number of the best trial, and then of those in other phases that may be lower."""
    limits = np.array(list(map(_limit, trials)))
    if limits[best := limits[:, 0].argmin(), 0] == math.inf:
        raise RunError("Every trial of a phase gave NaN or infinite amplitudes. Try another seed.")
    close = np.flatnonzero(limits[:, 0] - limits[:, 1] < limits[best].sum())
    return np.array(
        [best, *(n for n in close if n != best and _are_apart(trials[best], trials[n]))]
    )


def lowest(
    simulation: Simulation, budget: Budget, progress: ProgressStore, clock: Callable[[], float]
) -> Phase:
    """Hold the trials, or go on with them, and return the best. All ranks must call this.

    `clock` returns the seconds since they began.
    """
    problem, own = simulation.problem, trees.named(simulation.start)
    model = cast(RBM, simulation.plan.model)
    starts = {
        f"phase {number}": model.in_phase(own, biases, problem.space)
        for number, biases in enumerate(problem.competing_phases, 1)
        if np.abs(biases).max() > model.scale  # or else it is the next start
    } | {"random weights": own}
    # Trials that were saved for another model or other settings must not be taken for these.
    label = (
        f"({trees.digest(own)[:8]} {simulation.plan.last.sampler.kind} {simulation.layout.chains})"
    )
    trials = [
        Trial(simulation, f"{k} {label}", k, weights, progress) for k, weights in starts.items()
    ]

    def lateness() -> float:
        return budget.lateness(clock(), sum(trial.compiling for trial in trials))

    running, before = trials, 0
    for steps in (max(budget.trial_steps(full), 4) for full in numbers.TRIAL_STEPS):
        # They take turns, so that all have come equally far when the time is up.
        for turn, trial in itertools.product(range(1, _TURNS + 1), running):
            trial.advance(before + (steps - before) * turn // _TURNS, lateness)
        # A resumed search has made later steps already, and must decide as it did before.
        task = f"phases after {steps} steps {label}"
        progress.keep(task, kept := progress.recall(task) or {"leading": _leading(trials)})
        running, before = [trials[number] for number in kept["leading"]], steps
        if len(running) == 1:
            break
    best, *rivals = running
    entries = [
        {"start": t.kind, "steps": len(t.energies), "energy": t.energy(), "won": t is best}
        for t in trials
    ]
    parameters, spins = _standing(best)
    record = {"trials": entries, "rivals": [trial.kind for trial in rivals]}
    return Phase(trees.named(parameters), spins, record)
