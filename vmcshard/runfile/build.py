"""A checked run file as a configuration and a problem."""

import dataclasses
import itertools
from typing import Any

from vmcshard.config.compute import Compute
from vmcshard.config.config import Config
from vmcshard.config.optimizer import OPTIMIZERS
from vmcshard.config.sampler import Direct, Metropolis
from vmcshard.config.settings import of_kind
from vmcshard.config.stage import Stage
from vmcshard.config.types import Graph, Model
from vmcshard.errors import InputError
from vmcshard.models.built_in import MODELS
from vmcshard.planning import total_sz
from vmcshard.planning.problem import Problem
from vmcshard.planning.records import Record
from vmcshard.runfile import directions, factories, hamiltonians, lattices, schema, stored_lattice


def lattice_of(run: schema.RunFile, stored: Record | None = None) -> lattices.Lattice:
    """Return the lattice. `stored` are the settings of the run that the file continues."""
    return stored_lattice.as_trained(run, stored, reads_file=True)


def _is_direct(run: schema.RunFile) -> bool:
    """An autoregressive model knows no sector, unless it was made for one."""
    return (run.sampler.kind or "").lower() == Direct.kind


def problem_of(run: schema.RunFile, lattice: lattices.Lattice) -> tuple[Problem, list[str]]:
    space, operator, notes = hamiltonians.build(run.hamiltonian, lattice, not _is_direct(run))
    notes += [f"no term has the coupling {name}" for name in run.idle_couplings]
    notes += directions.notes(run, lattice)
    return Problem.checked(space, operator, lattice.graph, run.model.sign), lattice.notes + notes


def model_of(run: schema.RunFile, graph: Graph) -> Model | None:
    if (table := run.model).factory is not None:
        if (model := factories.call(table.factory, run.hamiltonian.couplings, graph=graph)) is None:
            raise InputError(f"{table.factory} returns nothing. It must return a Flax module.")
        return model
    sizes = table.given("sign", "symmetry")
    return of_kind("model", MODELS, sizes, "rbm") if sizes else None


def _settings(run: schema.RunFile) -> Config:
    """All that needs neither the lattice nor the user's code."""
    optimizer = run.optimizer.given()
    return Config(
        model=None if run.model.factory else model_of(run, None),
        symmetry=run.model.symmetry,
        sampler=run.sampler.given() or None,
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


def _continuing(run: schema.RunFile, stored: Record | None) -> schema.RunFile:
    """Return the run file with the stored kind of sampler, where it names none."""
    kind = stored and stored["sampler"].get("kind")
    if run.sampler.kind or kind in (None, Metropolis.kind):
        return run
    return run.model_copy(update={"sampler": run.sampler.model_copy(update={"kind": kind})})


def _in_its_sector(
    run: schema.RunFile,
    config: Config,
    lattice: lattices.Lattice,
    problem: Problem,
    stored: Record | None,
) -> tuple[Problem, list[str]]:
    """Return the problem with the total Sz that the file leaves open, and what to say of that."""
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
    """Return what the file asks for. `stored` are the settings of the run that it continues."""
    source, run = run.model_dump(exclude_none=True), _continuing(run, stored)
    config, lattice = _settings(run), lattice_of(run, stored)
    problem, notes = problem_of(run, lattice)
    config = dataclasses.replace(config, model=model_of(run, lattice.graph))
    problem, sector = _in_its_sector(run, config, lattice, problem, stored)
    notes += sector + unit_notes(run.measure.observables or [], run.hamiltonian.units)
    if run.lattice.file is not None:
        source["bonds"] = lattice.shells[0]
    if stored_lattice.has_old_bonds(stored):
        source[stored_lattice.BEGUN_IN] = 2
    doubts = (*directions.warnings(run, lattice), *stored_lattice.warnings(run, lattice, stored))
    return dataclasses.replace(config, source=source, notes=tuple(notes), warnings=doubts), problem


def from_factory(factory: str, couplings: dict[str, float] | None, problem: Problem) -> Any:
    """An operator, or a function of the spins."""
    return factories.call(factory, couplings, hilbert=problem.space.hilbert, graph=problem.graph)


def _observable(
    table: schema.Observable, run: schema.RunFile, problem: Problem, stored: Record | None
) -> Any:
    """In the form that `Result.measure` takes."""
    if table.factory is not None:
        return {table.name: from_factory(table.factory, run.hamiltonian.couplings, problem)}
    if table.terms is None:
        return table.name if table.sites is None else table.given()
    copies = hamiltonians.placed(table.terms, run.hamiltonian, lattice_of(run, stored), table.name)
    terms, size = list(itertools.chain(*copies)), problem.space.local_size
    return {table.name: hamiltonians.operator_of(terms, size, run.hamiltonian.units)}


def measuring_of(
    run: schema.RunFile, problem: Problem, stored: Record | None = None
) -> dict[str, Any]:
    given = {"samples": None} | run.measure.given()  # what the file leaves out does not come back
    if (tables := run.measure.observables) is not None:
        given["observables"] = [_observable(table, run, problem, stored) for table in tables]
    return given


def check_problem(run: schema.RunFile) -> None:
    _settings(run)
    problem_of(run, lattice_of(run))
