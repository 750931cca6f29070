"""Runs a run file, or makes all of a run's checks without starting it."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from vmcshard.config.config import Config
from vmcshard.config.recipe import OPEN
from vmcshard.config.run import Limits, Measuring
from vmcshard.engine import machine as machines
from vmcshard.engine.build import simulation_of
from vmcshard.errors import InputError
from vmcshard.parallel import exchange
from vmcshard.planning import records, total_sz
from vmcshard.planning.plan import Plan
from vmcshard.planning.problem import Problem
from vmcshard.planning.records import Record
from vmcshard.recipes import when_to_search
from vmcshard.recipes.after_trials import AfterTrials
from vmcshard.recipes.budget import Budget, Machine, is_timed
from vmcshard.recipes.choice import Choice, plan_for
from vmcshard.reports import staleness
from vmcshard.results import excited
from vmcshard.results.result import Result
from vmcshard.results.stored import Stored
from vmcshard.runfile import build, factories, lower_states, schema
from vmcshard.runs import session, start, warm_start
from vmcshard.runs.journal import Journal
from vmcshard.runs.request import Request, RunArguments, with_needs
from vmcshard.storage.directory import RunDirectory

_ANY_MEMORY = 2**46
"""A memory budget, in bytes, so large that no run is refused for its size."""


def _stored(output: Path) -> Record | None:
    """Return the stored settings that fix the problem of the run in `output`, or None if no run.

    Rank 0 reads them for all ranks, so every rank must call this.
    """

    def read() -> Record | None:
        if not (place := RunDirectory(output)).settings.is_file():
            return None
        settings = place.read_settings()
        return {key: settings.get(key) for key in ("format", "source", "hamiltonian", "sampler")}

    return exchange.on_first_rank(read)


def prepared(run: schema.RunFile, stored: Record | None = None) -> tuple[Config, Problem]:
    """Return the configuration and the problem, with the lower states of `orthogonal_to` loaded."""
    config, problem = build.config_of(run, stored)
    problem = excited.orthogonal_to(problem, lower_states.of(run))
    return config, total_sz.with_lower_states(problem)


def _asked(run: schema.RunFile, output: Path, quiet: bool) -> tuple[Config, Problem, RunArguments]:
    """Translate a run file into the configuration, problem and arguments of `session.run`.

    The configuration includes digests of the bond file and of the factories' files, so that later
    changes to them can be detected.
    """
    config, problem = prepared(run, stored := _stored(output))
    arguments = RunArguments(
        Limits(run.steps, run.max_time),
        output.absolute(),
        None if run.init_from is None else Path(run.init_from),
        run.checkpoint.given(),
        build.measuring_of(run, problem, stored),
        None,
        quiet=quiet,
    )
    files = [*filter(None, [run.lattice.file]), *factories.files_of(run.factories)]
    inputs = exchange.on_first_rank(lambda: staleness.digests(files))
    return dataclasses.replace(config, inputs=inputs), problem, arguments


def execute(run: schema.RunFile, output: Path, quiet: bool) -> Result:
    """Run the run file in the directory `output`, or resume the run that is there."""
    return session.run(*_asked(run, output, quiet))


def check_without_running(run: schema.RunFile, output: Path) -> None:
    """Raise the errors that `execute` would raise before it starts, without running anything.

    Memory is not checked, since the job will run on other nodes.
    """
    (config, problem, arguments), journal = _asked(run, output, True), Journal(None)
    directory = RunDirectory(output.absolute())
    on_disk = Stored.read(directory, journal.warn) if directory.holds_run() else None
    compute = dataclasses.replace(config.compute, memory=_ANY_MEMORY)
    config = dataclasses.replace(config, compute=compute)
    request = Request.of(arguments, on_disk, journal)
    problem = with_needs(problem, config, request.measuring)
    if not problem.sz_is_open:
        request.check(config, problem)
    if (budget := request.budget(Machine())) or problem.sz_is_open:
        plan, _ = when_to_search.first_guess(config, problem, budget)
        # Trials may change a first guess, so it is not compared with stored weights or runs.
        request = dataclasses.replace(request, source=None, earlier=())
    else:
        plan = plan_for(config, problem, request.known_recipe(config, problem))
    start.prepare(plan, request, simulation_of, journal)


def _warm_plan(config: Config, problem: Problem, init_from: str, machine: Machine) -> Plan:
    """Return the plan of a run that starts from these weights, or warn and do without them."""
    try:
        source = warm_start.weight_source(Path(init_from), Journal(None))
        return plan_for(config, problem, source.recipe(config, problem), machine=machine)
    except InputError as error:
        plan = plan_for(config, problem, machine=machine)  # so the fault lies with `init_from`
        print(f"warning: {error} The plan below takes nothing from init_from.")
        return plan


class Preview(NamedTuple):
    """The plan, limits and trials with which a new run of a file would begin."""

    plan: Plan
    """The plan, or a first guess of it if trials will come first."""
    limits: Limits
    search: Record | None
    """The choices that trials will make as "chooses", and their models as "candidates"."""
    machine: Record | None
    """The machine that a timed run's plan assumes."""
    likely: Callable[[], Plan]
    """A function that returns the plan of the run if the first guess wins its trials."""


def preview(run: schema.RunFile, machine: Machine | None = None) -> Preview:
    """Return what a new run of this file would begin with on that machine, by default this one.

    If the lower states of `orthogonal_to` cannot be loaded, this prints a warning and plans for the
    ground state. It does likewise without the weights of `init_from`, which may not exist yet.
    """
    try:
        config, problem = prepared(run)
    except InputError as error:
        config, problem = build.config_of(run)  # so the fault lies with `orthogonal_to`
        print(f"warning: {error} The plan below is that of a ground state.")
    problem = with_needs(problem, config, Measuring.of(build.measuring_of(run, problem), {}))
    limits = Limits(run.steps, run.max_time).merged({}, {})
    job = (machine or machines.assumed()) if is_timed(limits) else Machine()
    budget = None if limits.steps == 0 else Budget(limits, job)
    if run.init_from:
        plan, has_trials = _warm_plan(config, problem, run.init_from, job), False
    else:
        plan, has_trials = when_to_search.first_guess(config, problem, budget)
    chooses, models = ["total_sz"] * problem.sz_is_open, []
    chooses += ["phase"] * bool(budget and not run.init_from and plan.recipe.start == "phases")
    if has_trials:
        chooses += ["model"] * (config.model is None) + ["sector", "stages"]
        offered = when_to_search.offered(Choice.of(config, problem, budget), problem)
        models = [records.describe_model(candidate.model) for candidate in offered]

    def likely() -> Plan:
        if not (has_trials and budget):
            return plan
        after = AfterTrials(problem, Choice.of(config, problem, budget), budget)
        return plan_for(config, problem, OPEN, after.likely(plan), job)

    search = {"chooses": chooses, "candidates": models} if chooses else None
    return Preview(plan, limits, search, budget.record() if budget else None, likely)


def first_that_passes(checks: Iterable[Callable[[], Any]]) -> None:
    """Call the checks in turn until one passes, and raise the first error if none does.

    At most twenty are tried. One success is enough, because a scan may have some invalid points.
    """
    refusals = []
    for check in itertools.islice(checks, 20):
        try:
            check()
        except InputError as error:
            refusals.append(error)
        else:
            return
    raise refusals[0]
