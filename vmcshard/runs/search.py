"""Holds the trials that come before a new run, for its total Sz and for its model and sector."""

import dataclasses
import functools
import json

import numpy as np

from vmcshard.config.config import Config
from vmcshard.contest import contest
from vmcshard.contest.recipe import Length
from vmcshard.contest.total_sz import Search
from vmcshard.operators import properties
from vmcshard.planning import records, total_sz
from vmcshard.planning.problem import Problem
from vmcshard.runs.journal import Journal
from vmcshard.runs.ledger import Ledger
from vmcshard.runs.resume import Stored
from vmcshard.runs.start import Build, RunArguments, Start, checked


def _needs_contest(start: Start) -> bool:
    """Return whether this is a new run whose model or sector is to be chosen by trials."""
    is_new = not start.stored or (start.weights is not None and not start.stored.checkpoint)
    asked = start.simulation.plan, start.weights, Length(start.limits)
    return is_new and start.limits.steps != 0 and contest.is_due(*asked)


def _key(config: Config, problem: Problem, arguments: RunArguments, start: Start) -> bytes:
    """Return everything that the trials depend on, as the key of their saved progress.

    The sector and the model of a single trial are left out, since its own name tells them.
    """
    free = dataclasses.replace(problem.space, total=None) if config.source else problem.space
    asked = (
        config.model and records.describe_model(config.model),
        records.describe_symmetry(config.symmetry),
    )
    lengths = (
        start.limits.steps,
        str(arguments.init_from) if config.source else start.settings["run"]["init_from"],
    )
    operator = properties.fingerprint(
        problem.hamiltonian, free if not free.constraint else problem.space
    )
    return json.dumps([config.seed, operator, asked, lengths]).encode()


def searched(
    config: Config,
    problem: Problem,
    arguments: RunArguments,
    build: Build,
    journal: Journal,
    on_disk: Stored | None,
    started: float,
) -> tuple[Start, float]:
    """Return the start of the run, after any trials.

    Also return the time at which it started, moved back by that of earlier attempts at the trials.
    """
    check = functools.partial(checked, config, build=build, journal=journal, on_disk=on_disk)
    # Weights can be fitted to a model only once its sector is known.
    at_first = dataclasses.replace(arguments, init_from=None) if problem.sz_is_open else arguments
    start, sz_search = check(problem, at_first), None
    if not (problem.sz_is_open or _needs_contest(start)):
        return start, started
    key, length = _key(config, problem, arguments, start), Length(start.limits)
    notes = Ledger(journal, "contest", key, 0, start.checkpointing, started)
    if problem.sz_is_open:
        journal.display.say("short trials now find the ground state's total Sz")
        sz_search = Search(config, problem, length, notes, lambda: notes.seconds).held()
        notes.keep("total_sz", notes.recall("total_sz") or {"seconds": np.array(notes.seconds)})
        problem = total_sz.within(problem, sz_search["total_sz"])
        start = check(problem, arguments, sz_search=sz_search)
    if _needs_contest(start):
        if not start.simulation.problem.is_stoquastic:
            journal.display.say("short trials now choose the start and the sector")
        began = float((notes.recall("total_sz") or {}).get("seconds", 0))
        held = contest.Contest(
            start.simulation.plan, problem, length, notes, lambda: notes.seconds, began
        )
        verdict = held.held() if start.weights is None else held.for_weights(start.weights)
        notes.write()
        start = check(problem, arguments, verdict=verdict, sz_search=sz_search)
    else:
        notes.write()
    journal.show("compiling")
    return start, notes.origin
