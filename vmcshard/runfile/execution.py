"""Running a run file, or only making its refusals."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from vmcshard.config.config import Config
from vmcshard.config.run import Limits
from vmcshard.errors import InputError
from vmcshard.parallel import exchange
from vmcshard.planning.build import simulation_of
from vmcshard.planning.problem import Problem
from vmcshard.runfile import build, lower_states, schema
from vmcshard.runs import excited, session, start
from vmcshard.runs.journal import Journal
from vmcshard.runs.result import Result
from vmcshard.runs.resume import Stored
from vmcshard.storage.directory import RunDirectory

_ANY_MEMORY = 2**46


def _has_free_sz(output: Path) -> bool:
    place = RunDirectory(output)
    return place.settings.is_file() and place.read_settings()["hamiltonian"]["total_sz"] is None


def prepared(run: schema.RunFile, output: Path | None = None) -> tuple[Config, Problem]:
    """With the states of `orthogonal_to`. A stored run that has assumed no total Sz stays so."""
    is_free = output and exchange.on_first_rank(lambda: _has_free_sz(output))
    config, problem = build.config_of(run, assume_sz=not is_free)
    return config, excited.orthogonal_to(problem, lower_states.of(run))


def _arguments(
    run: schema.RunFile, problem: Problem, output: Path, quiet: bool
) -> start.RunArguments:
    return start.RunArguments(
        Limits(run.steps, run.max_time),
        output.absolute(),
        None if run.init_from is None else Path(run.init_from),
        run.checkpoint.given(),
        build.measuring_of(run, problem),
        None,
        quiet=quiet,
    )


def execute(run: schema.RunFile, output: Path, quiet: bool) -> Result:
    config, problem = prepared(run, output)
    return session.run(config, problem, _arguments(run, problem, output, quiet))


def rehearse(run: schema.RunFile, output: Path) -> None:
    """Refuses what `execute` would, but for the memory, which is that of other nodes."""
    (config, problem), journal = prepared(run, output), Journal(None)
    directory = RunDirectory(output.absolute())
    on_disk = Stored.read(directory, journal.warn) if directory.holds_run() else None
    compute = dataclasses.replace(config.compute, memory=_ANY_MEMORY)
    config = dataclasses.replace(config, compute=compute)
    arguments = _arguments(run, problem, output, True)
    start.checked(config, problem, arguments, simulation_of, journal, on_disk)


def first_that_passes(checks: Iterable[Callable[[], Any]]) -> None:
    """Raises the first refusal, unless one of twenty passes: a scan may have bad points."""
    refusals = []
    for check in itertools.islice(checks, 20):
        try:
            check()
        except InputError as error:
            refusals.append(error)
        else:
            return
    raise refusals[0]
