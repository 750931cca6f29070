"""Finds the ground state's total Sz by short optimisations, where Lanczos cannot tell it.

One small RBM and its compiled step serve all sectors, since the chains keep the total Sz that
they start with. A few sectors across the whole range come first, so that a jump of the
magnetisation is not missed, and the search then closes in on the lowest.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import numpy as np

from vmcshard import trees
from vmcshard.config.config import Config
from vmcshard.contest import trials
from vmcshard.contest.trials import Trial
from vmcshard.engine.progress_store import ProgressStore
from vmcshard.engine.simulation import Simulation
from vmcshard.errors import RunError
from vmcshard.models import RBM
from vmcshard.operators import properties
from vmcshard.parallel.mesh import to_host
from vmcshard.planning import total_sz
from vmcshard.planning.problem import Problem
from vmcshard.planning.records import Record
from vmcshard.recipes import candidates, numbers, rbm
from vmcshard.recipes.budget import Budget
from vmcshard.recipes.candidates import Candidate
from vmcshard.symmetry import elements
from vmcshard.symmetry.cells import Cells


def possible(problem: Problem) -> list[float]:
    """Return the values of Sz in rising order, without those that a uniform field rules out."""
    space, written = problem.space, problem.hamiltonian
    values = np.arange(-space.sites * space.spin, space.sites * space.spin + 0.5)
    rest = properties.without_uniform_field(written, space.sites)
    if elements.is_symmetry(
        elements.spin_flip(space.sites), rest, total_sz.within(problem, None).space
    ):
        field = properties.uniform_field(written, space.sites)
        values = values[values <= 0 if field > 0 else values >= 0]
    return values.tolist()


def _candidate(problem: Problem) -> Candidate:
    """Return the small RBM that is tried in every sector, with its sign rule."""
    cells, is_positive = Cells.of(problem.graph), problem.is_stoquastic
    problem = problem if is_positive else candidates.classical(problem)
    is_uniform = bool(cells and any(cells.periodic) and problem.has_translations(cells))
    model = RBM(
        alpha=2 if is_uniform else 1,
        dtype="complex128",
        invariant=is_uniform,
        scale=rbm.starting_scale(problem),
        positive=is_positive,
        jastrow=is_positive,
    )
    return Candidate(model, problem)


@dataclass
class Search:
    """The trials for the total Sz of one run. All ranks must make the same calls."""

    config: Config
    problem: Problem
    budget: Budget
    progress: ProgressStore
    clock: Callable[[], float]
    """A function that returns the seconds that the run has taken."""
    _trials: dict[float, Trial] = field(default_factory=dict)
    _aligned: dict[float, float] = field(default_factory=dict)
    """The energies of the fully polarised sectors, which have one state each."""

    @functools.cached_property
    def _simulation(self) -> Simulation:
        return trials.simulation_for(_candidate(self.problem), self.config, self.budget)

    def _lateness(self) -> float:
        return self.budget.lateness(self.clock(), sum(t.compiling for t in self._trials.values()))

    def _energy(self, value: float, steps: int) -> float:
        """Return the energy of the sector with total Sz `value`, after a trial of so many steps.

        A new trial starts from the weights of the nearest sector that has had one.
        """
        space = self.problem.space
        if abs(value) == space.sites * space.spin:
            level = 0 if value > 0 else space.local_size - 1
            self._aligned[value] = properties.when_aligned(self.problem.hamiltonian, level)
            return self._aligned[value]
        if value not in self._trials:
            plan, parameters = self._simulation.plan, self._simulation.parameters
            if self._trials:
                nearest = min(self._trials, key=lambda other: abs(other - value))
                parameters = jax.tree.map(to_host, self._trials[nearest].state.parameters)
            plan = dataclasses.replace(plan, problem=total_sz.within(plan.problem, value))
            simulation = dataclasses.replace(self._simulation, plan=plan)
            about = f"total_sz {value:g}", "", trees.named(parameters), self.progress
            self._trials[value] = Trial(simulation, *about)
        steps = max(self.budget.trial_steps(steps), 4)
        self._trials[value].advance(steps, self._lateness)
        return self._trials[value].lowest(steps)

    def _lowest(self, values: list[float]) -> int:
        """Return the index of a sector that lies below its neighbours and all others tried."""
        first = np.linspace(0, len(values) - 1, numbers.FIRST_SECTORS).round().astype(int).tolist()
        wanted = sorted(dict.fromkeys(first), key=lambda index: abs(values[index]))
        energies: dict[int, float] = {}
        while wanted:
            energies |= {
                index: self._energy(values[index], numbers.TRIAL_STEPS[0]) for index in wanted
            }
            best = min(energies, key=energies.__getitem__)
            below = max((index for index in energies if index < best), default=best)
            above = min((index for index in energies if index > best), default=best)
            wanted = sorted({(below + best) // 2, (best + above + 1) // 2} - energies.keys())
        energies = {}
        while wanted := sorted(
            {best - 1, best, best + 1} & set(range(len(values))) - energies.keys()
        ):
            energies |= {
                index: self._energy(values[index], numbers.TRIAL_STEPS[1]) for index in wanted
            }
            best = min(energies, key=energies.__getitem__)
        return best

    def held(self) -> Record:
        """Hold the trials, or go on with them, and return their record for settings.json.

        It has the total Sz that was found, each trial's energy, and the rivals too close to tell.
        """
        values = possible(self.problem)
        found = values[self._lowest(values)]
        energies = {value: trial.lowest() for value, trial in self._trials.items()} | self._aligned
        energies = dict(sorted(energies.items()))
        if energies[found] == math.inf:
            raise RunError(
                "Every trial for the total Sz gave NaN or infinite amplitudes. Set total_sz."
            )

        def is_rival(value: float) -> bool:
            errors = (self._trials[one].uncertainty for one in {value, found} & self._trials.keys())
            return value != found and energies[value] - energies[found] < math.hypot(*errors)

        return {
            "total_sz": found,
            "trials": [{"total_sz": value, "energy": energies[value]} for value in energies],
            "rivals": list(filter(is_rival, energies)),
        }
