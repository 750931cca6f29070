"""Works out the start of a run from what was asked and what is stored. It writes nothing."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vmcshard import trees
from vmcshard.config.config import Config
from vmcshard.config.merge import Merge
from vmcshard.config.run import Checkpointing, Limits, Measuring
from vmcshard.contest.contest import Verdict
from vmcshard.errors import InputError
from vmcshard.parallel import exchange
from vmcshard.planning import records, report
from vmcshard.planning.earlier import NOTHING, Earlier
from vmcshard.planning.problem import Problem
from vmcshard.planning.records import Record
from vmcshard.planning.simulation import Simulation
from vmcshard.runs import observing, resume, warm_start
from vmcshard.runs.journal import Journal
from vmcshard.runs.loop import Callback
from vmcshard.runs.result import Result, outcome_of
from vmcshard.runs.resume import Stored

Build = Callable[[Config, Problem, Earlier], Simulation]
_ELSEWHERE = "Use another output directory; init_from can start it from this run's parameters."
_WARM = "Pass it as init_from to start from its parameters."


@dataclass(frozen=True)
class RunArguments:
    """The arguments of `VMC.run`."""

    limits: Limits
    output: Path | None
    init_from: Any
    """The source of the starting weights: a path, one of `warm_start.KINDS`, or None."""
    checkpoint: Any
    measure: Any
    callback: Callback | None
    resume: Result | None = None
    quiet: bool = False
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Start:
    """Everything that a run needs to begin or to go on, checked against any stored run."""

    simulation: Simulation
    limits: Limits
    checkpointing: Checkpointing
    measuring: Measuring
    settings: dict[str, Any]
    """The content of settings.json."""
    warnings: list[str]
    stored: Stored | None
    """The earlier run that this start continues, if any."""
    parameters: Any
    """The `weights` as the model's tree of parameters, or None if there are none."""
    weights: trees.Arrays | None
    """The named arrays that `init_from` or the trials give a run that has no checkpoint."""
    spins: np.ndarray | None
    """The configurations from which the chains of such a run warm up, if not random ones."""


def require_same_simulation(simulation: Simulation) -> None:
    """Refuse to go on unless all ranks have the same problem, settings and starting parameters."""
    settings = report.settings(simulation)
    exchange.require_same(
        {
            "the Hamiltonian": settings["hamiltonian"],
            "the seed": settings["seed"],
            "the symmetry": settings["symmetry"]["fingerprint"],
            **{
                f"the {name}": settings[name]
                for name in ("model", "sampler", "optimizer", "stages")
            },
            "the compute settings": {
                **settings["compute"],
                "profile": simulation.plan.compute.profile,
            },
            "the model's starting parameters": trees.digest(simulation.parameters),
        }
    )


def _keep_optimizer(settings: dict[str, Any], before: dict[str, Any]) -> list[str]:
    """Put the optimiser of `before` back into `settings` if it has changed, and return a warning.

    This is for a run with no step left, whose result must not be credited to another optimiser.
    """
    old, new = before["optimizer"], settings["optimizer"]
    if all(({"steered": False} | old).get(key) == new[key] for key in new.keys() - {"solver"}):
        return []
    settings["optimizer"] = old
    return [
        "No step is left, so the changed optimizer was not used and the state is the earlier one. "
        "Raise steps or max_time, or use another output directory."
    ]


def checked(
    config: Config,
    problem: Problem,
    arguments: RunArguments,
    build: Build,
    journal: Journal,
    on_disk: Stored | None,
    verdict: Verdict | None = None,
    sz_search: Record | None = None,
) -> Start:
    """Merge the request with any stored run, build the simulation, and return the `Start`.

    Every refusal of a run is made here, except that of a step too large for the memory.

    Args:
        on_disk: the run that the output directory already holds.
        verdict: the choices of the contest, once it has been held.
        sz_search: the record of the trials that found the total Sz.
    """
    sz_search = sz_search or (on_disk.settings.get("sz_search") if on_disk else None)
    if on_disk and not on_disk.checkpoint and on_disk.settings.get("contest"):
        on_disk.check_hamiltonian(problem, _ELSEWHERE)
        on_disk = None  # the winner's weights are not there, so the contest goes on
    stored = in_memory = outcome_of(arguments.resume).as_stored() if arguments.resume else None
    if on_disk:
        stored = resume.further(on_disk, in_memory) if in_memory else on_disk
    saved = stored.checkpoint if stored else None
    before, merge = stored.settings["run"] if stored else {}, Merge()
    limits = arguments.limits.merged(before, merge)
    checkpointing = Checkpointing.of(arguments.checkpoint, before.get("checkpoint", {}), merge)
    measuring = Measuring.of(arguments.measure, before.get("measure", {}), merge)
    if measuring.every and not measuring.observables and merge.origins["measure.every"] == "given":
        raise InputError("measure.every needs observables. Name some, or leave every out.")
    if measuring.store_samples and not arguments.output:
        raise InputError("store_samples needs a directory to write to. Pass output=.")

    earlier = [(run, fix) for run, fix in ((on_disk, _ELSEWHERE), (in_memory, _WARM)) if run]
    for run, fix in earlier:
        run.check_hamiltonian(problem, fix)
        lower = sorted(entry["state"] for entry in run.settings.get("orthogonal_to", ()))
        if lower != sorted(other.digest for other in problem.others):
            raise InputError(
                f"{run.name} holds a run with other states in orthogonal_to, or they have moved on "
                f"since. {fix}"
            )
        run.check_sector_is_named(config, fix)
    source, known = None, stored.earlier(config, problem) if stored else NOTHING
    if arguments.init_from is not None and not saved:
        # Settings without a checkpoint come from a start that made no step, so `init_from`
        # overrides them.
        source = warm_start.start_of(arguments.init_from, journal)
        known = dataclasses.replace(source.earlier(config, problem), pretraining_steps=0)
    simulation = build(config, problem, verdict.earlier if verdict else known)
    observing.check(simulation, measuring)
    run_settings = {
        **dataclasses.asdict(limits),
        "checkpoint": dataclasses.asdict(checkpointing),
        "measure": measuring.record(),
    }
    require_same_simulation(simulation)
    exchange.require_same(run_settings)
    for run, fix in earlier:
        run.check_problem(simulation, fix)
    weights = None
    if source:
        weights = source.weights(simulation, Journal(None) if verdict else journal)
    elif verdict and verdict.weights:
        weights = verdict.weights(simulation.plan.model, trees.named(simulation.parameters))
    parameters = trees.restore(weights, simulation.parameters) if weights else None

    run_settings["init_from"] = before.get("init_from") if saved else source and source.name
    settings = {**report.settings(simulation), "run": run_settings, "source": config.source}
    settings |= {"inputs": dict(config.inputs)} if config.inputs else {}
    origins = dict(simulation.plan.origins)
    if verdict and not source:
        origins |= {key: "chosen" for key in origins if origins[key] == "stored"}
    settings["origins"] = origins | merge.origins
    if contest := verdict.record if verdict else stored and stored.settings.get("contest"):
        settings["contest"] = contest
    warnings = report.warnings(simulation)
    if sz_search:
        settings["sz_search"] = sz_search
        warnings += report.rival_sectors(sz_search)
    had_own_move = stored and stored.settings["sampler"]["move"] == records.CUSTOM
    if had_own_move and not (config.sampler and config.sampler.move):
        warnings.append(
            "The run had a move of its own, and goes on with the default. Pass it again."
        )
    if contest and contest["too_short"]:
        warnings.append(
            "The run was too short for its trials, so the sector that they chose may not be the "
            "ground state's. Start a longer run in a new directory, or name the sector."
        )
    if stored and saved and limits.fraction(saved.step, saved.facts["seconds"]) >= 1:
        warnings += _keep_optimizer(settings, stored.settings)
        if in_memory:
            journal.warn(
                "No step is left: steps and max_time count from the run's start, and the result "
                f"is at step {saved.step}. Raise them to go on."
            )
    return Start(
        simulation,
        limits,
        checkpointing,
        measuring,
        settings,
        warnings,
        stored,
        parameters,
        weights,
        verdict and verdict.spins,
    )
