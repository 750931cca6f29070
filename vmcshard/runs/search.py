"""Makes the plan of a run, after any trials for its total Sz, model, sector or phase.

The plan is built only after the trials that may change it.
"""

import dataclasses
import functools
import json
from dataclasses import dataclass

import numpy as np

from vmcshard.config.config import Config
from vmcshard.config.recipe import OPEN, Recipe, describe_symmetry
from vmcshard.contest import phases, teams
from vmcshard.contest.contest import Contest
from vmcshard.contest.total_sz import Search
from vmcshard.engine import machine, report
from vmcshard.models.built_in import kind_of
from vmcshard.models.projected import LEARNED
from vmcshard.operators import properties
from vmcshard.planning import records, total_sz
from vmcshard.planning.problem import Problem
from vmcshard.planning.records import Record
from vmcshard.recipes import when_to_search
from vmcshard.recipes.budget import Budget, Machine
from vmcshard.recipes.choice import Choice, plan_for
from vmcshard.recipes.training import OWN_TABLES
from vmcshard.results import observing
from vmcshard.runs.journal import Journal
from vmcshard.runs.progress_file import ProgressFile
from vmcshard.runs.request import Request, with_needs
from vmcshard.runs.start import Build, Start, prepare


@dataclass
class Planner:
    """Turns a request into a `Start`, by way of any trials. All ranks must call `start`."""

    config: Config
    problem: Problem
    request: Request
    build: Build
    journal: Journal
    started: float
    """The clock's reading at the run's start. Trials move it back by their earlier attempts."""

    @functools.cached_property
    def _machine(self) -> Machine:
        """The number and the speed of the devices, as far as the recipe depends on them."""
        request, model = self.request, self.config.model
        if not request.is_timed_and_new:
            return Machine()
        needs_speed = not request.source and (model is None or kind_of(model) in OWN_TABLES)
        if needs_speed and machine.is_worth_measuring(request.limits.max_time or 0):
            return machine.measured(self.config.compute.kernels)
        return machine.assumed()

    @property
    def _budget(self) -> Budget | None:
        return self.request.budget(self._machine)

    def _key(self) -> bytes:
        """Return everything that the trials depend on, as the key of their saved progress.

        The sector and the model of a single trial are left out, since its own name tells them.
        """
        config, space, source = self.config, self.problem.space, self.request.source
        if config.source and not space.constraint:
            space = dataclasses.replace(space, total=None)
        model = config.model and records.describe_model(config.model)
        start = config.start if isinstance(config.start, str) else None
        asked = model, start, describe_symmetry(config.symmetry), source and source.name
        operator = properties.fingerprint(self.problem.hamiltonian, space)
        # Other teams would hold other trials, and must not inherit the time that these have taken.
        shared = [count] if (count := teams.count(self._machine)) > 1 else []
        return json.dumps(
            [config.seed, operator, asked, self.request.limits.steps, *shared]
        ).encode()

    @functools.cached_property
    def _progress(self) -> ProgressFile:
        """The file that all trials share. Its first use reads it, and moves `started` back.

        It also restores the speed that the machine had when the trials began.
        """
        about = self._key(), 0, self.request.checkpointing, self.started
        found = ProgressFile(self.journal, "contest", *about)
        self.started = found.origin
        # Another speed would give other candidates than those whose trials are kept.
        speed = found.recall("machine") or {"speed": np.array(self._machine.speed)}
        found.keep("machine", speed)
        self._machine = self._machine._replace(speed=float(speed["speed"]))
        return found

    def _find_total_sz(self) -> Record:
        """Hold the trials for the total Sz, confine `problem` to it, and return their record."""
        progress, budget = self._progress, Budget(self.request.limits, self._machine)
        self.journal.display.say("short trials now find the ground state's total Sz")
        found = Search(self.config, self.problem, budget, progress, lambda: progress.seconds).held()
        # The contest's share of the time counts from here, also in a later attempt.
        seconds = progress.recall("total_sz") or {"seconds": np.array(progress.seconds)}
        progress.keep("total_sz", seconds)
        progress.write()
        self.problem = total_sz.within(self.problem, found["total_sz"])
        return found

    @property
    def _after_total_sz(self) -> float:
        """The seconds that the run had taken when its total Sz was found, or 0 without trials."""
        return float((self._progress.recall("total_sz") or {}).get("seconds", 0))

    def _in_lowest_phase(self, start: Start, budget: Budget) -> Start:
        """Hold the trials of the competing phases, and return the start from the best of them."""
        progress, began = self._progress, self._after_total_sz
        self.journal.display.say("several phases compete, and short trials now find the lowest")
        found = phases.lowest(start.simulation, budget, progress, lambda: progress.seconds - began)
        progress.write()
        return dataclasses.replace(
            start,
            settings=start.settings | {"phases": found.record},
            warnings=start.warnings + report.rival_phases(found.record),
            weights=found.weights,
            spins=found.spins,
        )

    def _contest(self, known: Recipe = OPEN) -> Contest:
        """Announce the trials for the model and the sector, and return them, not yet held.

        `known` holds the choices that starting weights have fixed.
        """
        progress, budget = self._progress, Budget(self.request.limits, self._machine)
        self.journal.display.say("short trials now choose the start and the sector")
        choice = Choice.of(self.config, self.problem, self._budget, known)
        about = self.config, self.problem, choice, budget, progress
        return Contest(*about, lambda: progress.seconds, self._after_total_sz)

    def start(self) -> Start:
        """Hold any trials, and return the start of the run."""
        config, request, sz_search, winner = self.config, self.request, None, None
        self.problem = with_needs(self.problem, config, request.measuring)
        if self.problem.sz_is_open:
            # A provisional plan refuses a mistake before the trials take time.
            plan, _ = when_to_search.first_guess(config, self.problem, self._budget)
            observing.check(plan, request.measuring)
            sz_search = self._find_total_sz()
        problem = self.problem
        request.check(config, problem)
        known = request.known_recipe(config, problem)
        plan_with = functools.partial(plan_for, config, problem, machine=self._machine)
        if self._budget:
            plan, needs_trials = when_to_search.first_guess(config, problem, self._budget)
        else:
            plan, needs_trials = plan_with(known), False
        if needs_trials:
            observing.check(plan, request.measuring)
            winner = self._contest().winner()
            self._progress.write()
            plan = plan_with(OPEN, winner.recipe)
        if needs_trials or sz_search:
            self.journal.show("compiling")
        findings = {"sz_search": sz_search, "machine": self._budget and self._budget.record()}
        start = prepare(plan, request, self.build, self.journal, winner, findings)
        if self._budget and plan.recipe.start == "phases" and len(plan.problem.competing_phases):
            return self._in_lowest_phase(start, self._budget)
        if not self._lacks_sector(start):
            return start
        # Weights can be fitted only to a model that is built, so this rare path builds twice.
        found = self._contest(known).sector_of(plan, start.weights or {})
        self._progress.write()
        self.journal.show("compiling")
        plan = plan_with(known, found)
        # An empty journal keeps the messages about the weights from being shown twice.
        return prepare(plan, request, self.build, Journal(None), None, findings)

    def _lacks_sector(self, start: Start) -> bool:
        """Return whether the run starts from weights whose sector trials must still find."""
        plan, has_steps = start.simulation.plan, self.request.limits.steps != 0
        is_open = plan.last.projector and plan.last.projector.learned
        is_built_in = kind_of(plan.model) and plan.recipe.variables is None
        is_unknown = start.weights and LEARNED not in start.weights
        return bool(has_steps and is_open and is_built_in and is_unknown)
