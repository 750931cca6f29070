"""Runs a run file, or makes all of a run's checks without starting it."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from vmcshard.config.config import Config
from vmcshard.config.run import Limits
from vmcshard.errors import InputError
from vmcshard.parallel import exchange
from vmcshard.planning import total_sz
from vmcshard.planning.build import simulation_of
from vmcshard.planning.problem import Problem
from vmcshard.planning.records import Record
from vmcshard.reports import staleness
from vmcshard.runfile import build, factories, lower_states, schema
from vmcshard.runs import excited, session, start
from vmcshard.runs.journal import Journal
from vmcshard.runs.result import Result
from vmcshard.runs.resume import Stored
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


def _asked(
    run: schema.RunFile, output: Path, quiet: bool
) -> tuple[Config, Problem, start.RunArguments]:
    """Translate a run file into the configuration, problem and arguments of `session.run`.

    The configuration includes digests of the bond file and of the factories' files, so that later
    changes to them can be detected.
    """
    config, problem = prepared(run, stored := _stored(output))
    arguments = start.RunArguments(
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


def rehearse(run: schema.RunFile, output: Path) -> None:
    """Raise the errors that `execute` would raise before it starts, without running anything.

    Memory is not checked, since the job will run on other nodes.
    """
    (config, problem, arguments), journal = _asked(run, output, True), Journal(None)
    directory = RunDirectory(output.absolute())
    on_disk = Stored.read(directory, journal.warn) if directory.holds_run() else None
    compute = dataclasses.replace(config.compute, memory=_ANY_MEMORY)
    config = dataclasses.replace(config, compute=compute)
    start.checked(config, problem, arguments, simulation_of, journal, on_disk)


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
