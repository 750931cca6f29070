"""Builds the configuration and the problem from a validated run file."""

import dataclasses
from typing import Any

from vmcshard.config.compute import Compute
from vmcshard.config.config import Config
from vmcshard.config.sampler import Direct, Metropolis
from vmcshard.config.settings import of_kind
from vmcshard.config.stage import Stage
from vmcshard.config.types import Graph, Model
from vmcshard.errors import InputError
from vmcshard.models.built_in import MODELS
from vmcshard.planning import total_sz
from vmcshard.planning.problem import Problem
from vmcshard.planning.records import Record
from vmcshard.runfile import directions, factories, hamiltonians, schema, stored_lattice, terms
from vmcshard.runfile.places import Lattice
from vmcshard.storage.migrations import BEGUN_IN


def lattice_of(run: schema.RunFile, stored: Record | None = None) -> Lattice:
    """Return the run file's lattice. `stored` holds the settings of the run being resumed."""
    return stored_lattice.as_trained(run, stored, reads_file=True)


def _is_direct(run: schema.RunFile) -> bool:
    """Return whether the file asks for direct sampling of an autoregressive model.

    The total Sz then stays free, since such a model keeps to a sector only if it was made for one.
    """
    return (run.sampler.kind or "").lower() == Direct.kind


def problem_of(run: schema.RunFile, lattice: Lattice) -> tuple[Problem, list[str]]:
    """Return the run file's problem on this lattice, and notes about it for the user."""
    space, operator, notes = hamiltonians.build(run.hamiltonian, lattice, not _is_direct(run))
    notes += [f"no term has the coupling {name}" for name in run.unused_couplings]
    directions.require_orientation(run, lattice)
    notes += directions.notes(run, lattice)
    return Problem.checked(space, operator, lattice.graph, run.model.sign), lattice.notes + notes


def model_of(run: schema.RunFile, graph: Graph) -> Model | None:
    """Return the model that [model] describes, or None if it leaves the choice to the defaults."""
    if (table := run.model).factory is not None:
        if (model := factories.call(table.factory, run.hamiltonian.couplings, graph=graph)) is None:
            raise InputError(f"{table.factory} returns nothing. It must return a Flax module.")
        return model
    sizes = table.given("sign", "symmetry", "start")
    return of_kind("model", MODELS, sizes, "rbm") if sizes else None


def _settings(run: schema.RunFile) -> Config:
    """Return the part of the configuration that needs neither the lattice nor the user's code."""
    start = run.model.start
    return Config(
        model=None if run.model.factory else model_of(run, None),
        symmetry=run.model.symmetry,
        sampler=run.sampler.given() or None,
        optimizer=run.optimizer.given() or None,
        start=of_kind("model.start", MODELS, start, "rbm") if isinstance(start, dict) else start,
        stages=[Stage(**table.model_dump(exclude_none=True)) for table in run.stage or ()] or None,
        seed=run.seed,
        compute=Compute(**run.compute.given()),
    )


def unit_notes(observables: list[schema.Observable], units: str) -> list[str]:
    """Return a note for each observable from a factory, if spin units would not scale it."""
    return [
        f'the factory\'s operator {table.name} is taken as given; units = "spin" does not scale it'
        for table in observables
        if table.factory and units == "spin"
    ]


def _continuing(run: schema.RunFile, stored: Record | None) -> schema.RunFile:
    """Return the run file with the stored run's kind of sampler, if the file names no kind.

    The kind is needed before the problem is built, since direct sampling leaves the total Sz free.
    """
    kind = stored and stored["sampler"].get("kind")
    if run.sampler.kind or kind in (None, Metropolis.kind):
        return run
    return run.model_copy(update={"sampler": run.sampler.model_copy(update={"kind": kind})})


def _in_its_sector(
    run: schema.RunFile,
    config: Config,
    lattice: Lattice,
    problem: Problem,
    stored: Record | None,
) -> tuple[Problem, list[str]]:
    """Choose the total Sz where the file leaves it open, and return the problem with notes on it.

    A resumed run keeps the sector that it chose before, and a new run takes the ground state's.
    """
    source = (stored or {}).get("source")
    if stored and source and "total_sz" not in source["hamiltonian"]:
        return total_sz.as_stored(problem, stored), []
    lowest = hamiltonians.has_lowest_sz(run.hamiltonian, lattice, problem)
    problem, notes = total_sz.in_ground_sector(config, problem, lowest, bool(run.orthogonal_to))
    if stored and problem.sz_is_open:
        raise InputError(
            f"The run in this directory has total_sz = {stored['hamiltonian']['total_sz']}, and "
            "the run file now leaves that open. Set it again, or use another output directory."
        )
    return problem, notes


def config_of(run: schema.RunFile, stored: Record | None = None) -> tuple[Config, Problem]:
    """Return the configuration and the problem that the run file describes.

    `stored` holds the settings of the run being resumed, if there is one.
    """
    source, run = run.model_dump(exclude_none=True), _continuing(run, stored)
    config, lattice = _settings(run), lattice_of(run, stored)
    problem, notes = problem_of(run, lattice)
    config = dataclasses.replace(config, model=model_of(run, lattice.graph))
    problem, sector = _in_its_sector(run, config, lattice, problem, stored)
    notes += sector + unit_notes(run.measure.observables or [], run.hamiltonian.units)
    if run.lattice.file is not None:
        source["bonds"] = lattice.shells[0]
    if stored_lattice.has_old_bonds(stored):
        source[BEGUN_IN] = 2
    doubts = (*directions.warnings(run, lattice), *stored_lattice.warnings(run, lattice, stored))
    return dataclasses.replace(config, source=source, notes=tuple(notes), warnings=doubts), problem


def from_factory(factory: str, couplings: dict[str, float] | None, problem: Problem) -> Any:
    """Call an observable's factory, and return its operator or its function of the spins."""
    return factories.call(factory, couplings, hilbert=problem.space.hilbert, graph=problem.graph)


def _observable(
    table: schema.Observable, run: schema.RunFile, problem: Problem, stored: Record | None
) -> Any:
    """Return one of the run file's observables in the form that `Result.measure` takes."""
    if table.factory is not None:
        return {table.name: from_factory(table.factory, run.hamiltonian.couplings, problem)}
    if table.terms is None:
        return table.name if table.sites is None else table.given()
    lattice, notation = (
        lattice_of(run, stored),
        terms.Notation.of(run.hamiltonian, problem.space.spin),
    )
    listed = terms.placed(table.terms, notation, lattice, table.name)
    operator = terms.total(listed, notation.local_size)
    if lattice.twist and hamiltonians.has_spread_twist(lattice, problem.hamiltonian):
        operator = lattice.twist.spread(operator)
    return {table.name: operator}


def measuring_of(
    run: schema.RunFile, problem: Problem, stored: Record | None = None
) -> dict[str, Any]:
    """Return the [measure] table as a dictionary for `Measuring.of`, with its operators built."""
    # Always naming `samples` keeps a resumed run from taking the stored `samples` and `error`
    # when the file no longer sets them.
    given = {"samples": None} | run.measure.given()
    if (tables := run.measure.observables) is not None:
        given["observables"] = [_observable(table, run, problem, stored) for table in tables]
    return given


def check_problem(run: schema.RunFile) -> None:
    """Raise an InputError if the file's settings, lattice or Hamiltonian cannot be built."""
    _settings(run)
    problem_of(run, lattice_of(run))
