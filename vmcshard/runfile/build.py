"""A checked run file as a configuration and a problem, and its run."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from vmcshard.config.compute import Compute
from vmcshard.config.config import Config
from vmcshard.config.optimizer import OPTIMIZERS
from vmcshard.config.run import Limits
from vmcshard.config.settings import of_kind
from vmcshard.config.stage import Stage
from vmcshard.config.types import Graph, Model
from vmcshard.errors import InputError
from vmcshard.models.built_in import MODELS
from vmcshard.planning import total_sz
from vmcshard.planning.build import simulation_of
from vmcshard.planning.problem import Problem
from vmcshard.runfile import factories, hamiltonians, lattices, schema
from vmcshard.runfile.bonds import Bond
from vmcshard.runs import session, start
from vmcshard.runs.journal import Journal
from vmcshard.runs.result import Result
from vmcshard.runs.resume import Stored
from vmcshard.storage.directory import RunDirectory

_ANY_MEMORY = 2**46


def lattice_of(run: schema.RunFile, bonds: list[Bond] | None = None) -> lattices.Lattice:
    return lattices.build(run.lattice, len(run.hamiltonian.j or [1]), bonds)


def problem_of(run: schema.RunFile, lattice: lattices.Lattice) -> tuple[Problem, list[str]]:
    space, operator, notes = hamiltonians.build(run.hamiltonian, lattice)
    return Problem.checked(space, operator, lattice.graph, run.model.sign), lattice.notes + notes


def model_of(table: schema.Model, graph: Graph) -> Model | None:
    if table.factory is not None:
        if (model := factories.call(table.factory, graph=graph)) is None:
            raise InputError(f"{table.factory} returns nothing. It must return a Flax module.")
        return model
    sizes = table.given("sign", "symmetry")
    return of_kind("model", MODELS, sizes, "rbm") if sizes else None


def _settings(run: schema.RunFile) -> Config:
    """All that needs neither the lattice nor the user's code."""
    optimizer = run.optimizer.given()
    return Config(
        model=None if run.model.factory else model_of(run.model, None),
        symmetry=run.model.symmetry,
        sampler=run.sampler.given(),
        optimizer=of_kind("optimizer", OPTIMIZERS, optimizer, "sr") if optimizer else None,
        stages=run.stage and [Stage(**table.model_dump(exclude_none=True)) for table in run.stage],
        seed=run.seed,
        compute=Compute(**run.compute.given()),
    )


def unit_notes(observables: list[schema.Observable], units: str) -> list[str]:
    return [
        f'the factory\'s operator {table.name} is taken as given; units = "spin" does not scale it'
        for table in observables
        if table.factory and units == "spin"
    ]


def config_of(run: schema.RunFile) -> tuple[Config, Problem]:
    config, lattice = _settings(run), lattice_of(run)
    problem, notes = problem_of(run, lattice)
    config = dataclasses.replace(config, model=model_of(run.model, lattice.graph))
    lowest = hamiltonians.has_lowest_sz(run.hamiltonian, lattice, problem)
    likely = hamiltonians.is_antiferromagnet(run.hamiltonian, lattice)
    problem, sector = total_sz.in_ground_sector(config, problem, lowest, likely)
    notes += sector + unit_notes(run.measure.observables or [], run.hamiltonian.units)
    source = run.model_dump(exclude_none=True)
    if run.lattice.file is not None:
        source["bonds"] = lattice.shells[0]
    return dataclasses.replace(config, source=source, notes=tuple(notes)), problem


def observable_of(table: schema.Observable, problem: Problem, units: str) -> Any:
    """In the form that `Result.measure` takes."""
    space = problem.space
    if table.factory is not None:
        made = factories.call(table.factory, hilbert=space.hilbert, graph=problem.graph)
        return {table.name: problem.observable(made)}
    if table.terms is None:
        return table.name
    terms = hamiltonians.listed_terms(table.terms, space.sites, f"{table.name}.terms")
    return {table.name: hamiltonians.operator_of(terms, space.local_size, units)}


def measuring_of(run: schema.RunFile, problem: Problem) -> dict[str, Any]:
    given = {"samples": None} | run.measure.given()  # what the file leaves out does not come back
    if (tables := run.measure.observables) is not None:
        given["observables"] = [observable_of(t, problem, run.hamiltonian.units) for t in tables]
    return given


def _arguments(
    run: schema.RunFile, problem: Problem, output: Path, quiet: bool
) -> start.RunArguments:
    return start.RunArguments(
        Limits(run.steps, run.max_time),
        output.absolute(),
        None if run.init_from is None else Path(run.init_from),
        run.checkpoint.given(),
        measuring_of(run, problem),
        None,
        quiet=quiet,
    )


def execute(run: schema.RunFile, output: Path, quiet: bool) -> Result:
    config, problem = config_of(run)
    return session.run(config, problem, _arguments(run, problem, output, quiet))


def rehearse(run: schema.RunFile, output: Path) -> None:
    """Refuses what `execute` would, but for the memory, which is that of other nodes."""
    (config, problem), journal = config_of(run), Journal(None)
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


def check_problem(run: schema.RunFile) -> None:
    _settings(run)
    problem_of(run, lattice_of(run))
