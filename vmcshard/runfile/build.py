"""A checked run file as a request to the engine."""

import dataclasses
from typing import Any

from vmcshard import quantities
from vmcshard.errors import InputError
from vmcshard.optimizers.settings import OPTIMIZERS
from vmcshard.planning import records
from vmcshard.planning.problem import Problem
from vmcshard.planning.request import Request
from vmcshard.planning.resources import Compute
from vmcshard.runfile import factories, hamiltonians, lattices, schema
from vmcshard.runfile.bonds import Bond
from vmcshard.sampling.metropolis import Metropolis


def lattice_of(run: schema.RunFile, bonds: list[Bond] | None = None) -> lattices.Lattice:
    return lattices.build(run.lattice, len(run.hamiltonian.j or [1]), bonds)


def problem_of(run: schema.RunFile, lattice: lattices.Lattice) -> tuple[Problem, list[str]]:
    space, operator, notes = hamiltonians.build(run.hamiltonian, lattice)
    return Problem.checked(space, operator, lattice.graph, run.model.sign), lattice.notes + notes


def _instance(table: str, kinds: dict[str, Any], kind: str, values: dict[str, Any]) -> Any:
    chosen = kinds[quantities.choice(f"{table}.kind", kind, kinds)]
    known = records.model_fields(chosen)
    for key in values:
        if key not in known:
            raise InputError(
                f'{table}.{key} does not go with kind = "{kind}", which takes {", ".join(known)}.'
            )
    return chosen(**values)


def model_of(table: schema.Model, graph: Any) -> Any:
    if table.factory is not None:
        if (model := factories.call(table.factory, graph=graph)) is None:
            raise InputError(f"{table.factory} returns nothing. It must return a Flax module.")
        return model
    sizes = table.given("kind", "sign")
    if table.kind is None and not sizes:
        return None
    return _instance("model", records.MODELS, table.kind or "rbm", sizes)


def _optimizer(table: schema.Optimizer) -> Any:
    if not table.given():
        return None
    return _instance("optimizer", OPTIMIZERS, table.kind or "sr", table.given("kind"))


def request_of(run: schema.RunFile) -> Request:
    sampler, optimizer = Metropolis(**run.sampler.given()), _optimizer(run.optimizer)
    lattice = lattice_of(run)
    problem, notes = problem_of(run, lattice)
    source = run.model_dump(exclude_none=True)
    if run.lattice.file is not None:
        source["bonds"] = lattice.shells[0]
    request = Request(problem, model_of(run.model, lattice.graph), sampler, optimizer, run.seed)
    compute = Compute(**run.compute.given())
    return dataclasses.replace(request, compute=compute, source=source, notes=tuple(notes))
