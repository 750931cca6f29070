"""Builds a run's simulation, and makes the checks that need it. Nothing is written here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vmcshard import trees
from vmcshard.config.recipe import CUSTOM
from vmcshard.contest.contest import Winner
from vmcshard.engine import report
from vmcshard.engine.simulation import Simulation
from vmcshard.parallel import exchange
from vmcshard.planning.plan import Plan
from vmcshard.planning.records import Record
from vmcshard.results import observing
from vmcshard.runs.journal import Journal
from vmcshard.runs.request import Request

Build = Callable[[Plan, Record | None], Simulation]
"""Builds a plan, given the settings of any earlier start."""


@dataclass(frozen=True)
class Start:
    """Everything that a run needs to begin or to go on, checked against any stored run."""

    simulation: Simulation
    request: Request
    settings: dict[str, Any]
    """The content of settings.json."""
    warnings: list[str]
    weights: trees.Arrays | None
    """The named arrays that `init_from` or the trials give a run that has no checkpoint."""
    spins: np.ndarray | None
    """The configurations from which the chains of such a run warm up, if not random ones."""


def require_same_simulation(simulation: Simulation) -> None:
    """Refuse to go on unless all ranks have the same problem, settings and starting parameters."""
    settings = report.settings(simulation)
    tables = "seed", "model", "sampler", "optimizer", "stages"
    shared = {
        "the Hamiltonian": settings["hamiltonian"],
        "the symmetry": settings["symmetry"]["fingerprint"],
        **{f"the {name}": settings[name] for name in tables},
        "the compute settings": settings["compute"] | {"profile": simulation.plan.compute.profile},
        "the model's starting parameters": trees.digest(simulation.parameters),
    }
    exchange.require_same(shared)


def _keep_optimizer(settings: dict[str, Any], before: dict[str, Any]) -> list[str]:
    """Put the optimiser of `before` back into `settings` if it has changed, and return a warning.

    This is for a run with no step left, whose result must not be credited to another optimiser.
    """
    old, new = before["optimizer"], settings["optimizer"]
    if all(old.get(key) == new[key] for key in new.keys() - {"solver"}):
        return []
    settings["optimizer"] = old
    return [
        "No step is left, so the changed optimizer was not used and the state is the earlier one. "
        "Raise steps or max_time, or use another output directory."
    ]


def _warnings(simulation: Simulation, request: Request, settings: Record) -> list[str]:
    """Return the warnings about the run's choices, and about how they were made."""
    found, stored = report.warnings(simulation), request.stored
    if "sz_search" in settings:
        found += report.rival_sectors(settings["sz_search"])
    if "phases" in settings:
        found += report.rival_phases(settings["phases"])
    had_own_move = stored and stored.settings["sampler"]["move"] == CUSTOM
    if had_own_move and settings["origins"].get("sampler.move") != "given":
        found.append("The run had a move of its own, and goes on with the default. Pass it again.")
    if "contest" in settings and settings["contest"]["too_short"]:
        found.append(
            "The run was too short for its trials, so the sector that they chose may not be the "
            "ground state's. Start a longer run in a new directory, or name the sector."
        )
    return found


def prepare(
    plan: Plan,
    request: Request,
    build: Build,
    journal: Journal,
    winner: Winner | None = None,
    findings: Record | None = None,
) -> Start:
    """Build the plan, check it against the other ranks and any earlier run, and return the start.

    Whether a step fits in memory is not checked here, since that needs it to be compiled.

    Args:
        winner: the trial that the run goes on from, if there was a contest.
        findings: the records of any "sz_search" and of the "machine", for settings.json.
    """
    stored, source, config = request.stored, request.source, plan.config
    saved, before = stored and stored.checkpoint, stored.settings if stored and not source else {}
    observing.check(plan, request.measuring)
    simulation = build(plan, before or None)
    require_same_simulation(simulation)
    exchange.require_same(request.record())
    for run, fix in request.earlier:
        if not run.has_lost_its_start:
            run.check_seed_and_model(simulation, fix)
    weights = source.weights(simulation, journal) if source else None
    if winner:
        weights = winner.weights_for(plan.model, trees.named(simulation.parameters), config.seed)

    init_from = before["run"]["init_from"] if saved else source and source.name
    settings = report.settings(simulation) | {"run": request.record() | {"init_from": init_from}}
    settings |= {"source": config.source, "origins": {**plan.origins, **request.origins}}
    settings |= {"inputs": dict(config.inputs)} if config.inputs else {}
    # The stored total Sz holds even if the start that found it wrote no checkpoint.
    found = {"contest": winner and winner.record, **(findings or {})}
    for run, _ in request.earlier:
        found["sz_search"] = found.get("sz_search") or run.settings.get("sz_search")
    for key in ("contest", "sz_search", "phases", "machine"):
        record = found.get(key) or before.get(key)
        settings |= {key: record} if record else {}
    warnings = _warnings(simulation, request, settings)
    if saved and request.limits.fraction(saved.step, saved.facts["seconds"]) >= 1:
        warnings += _keep_optimizer(settings, before)
        if any(run.plan for run, _ in request.earlier):
            journal.warn(
                "No step is left: steps and max_time count from the run's start, and the result "
                f"is at step {saved.step}. Raise them to go on."
            )
    return Start(simulation, request, settings, warnings, weights, winner.spins if winner else None)
