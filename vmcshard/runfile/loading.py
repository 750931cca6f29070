"""Loads the result of an earlier run from its directory."""

import dataclasses
import math
import warnings
from pathlib import Path

from vmcshard import trees
from vmcshard.cluster import startup
from vmcshard.config.compute import Compute
from vmcshard.config.config import Config
from vmcshard.config.optimizer import SGD
from vmcshard.config.recipe import CUSTOM
from vmcshard.config.sampler import Metropolis
from vmcshard.config.types import Graph, Model, NetKetOperator
from vmcshard.driver import PathLike, as_path
from vmcshard.engine.build import simulation_of
from vmcshard.engine.simulation import Simulation
from vmcshard.errors import InputError
from vmcshard.estimators.refined import Refined
from vmcshard.estimators.statistics import Estimate
from vmcshard.parallel import exchange
from vmcshard.planning import total_sz
from vmcshard.planning.problem import Problem
from vmcshard.recipes.choice import plan_for
from vmcshard.reports import staleness
from vmcshard.results.final_state import FinalState
from vmcshard.results.result import Result
from vmcshard.results.stored import Stored
from vmcshard.runfile import build, reader, stored_lattice
from vmcshard.storage import observed
from vmcshard.storage.directory import RunDirectory

_AS_MADE = "Pass the model and Hamiltonian that it was made with."


def _require_trust(factory: str, what: str, trust: bool) -> None:
    """Refuse to run a stored run's factory unless the user trusts it."""
    if not trust:
        raise InputError(
            f"This run's {what} comes from the factory {factory}, and loading it would run that "
            f"file. If you trust it, pass trust=True (--trust in commands), or pass {what}=."
        )


def _simulation(
    stored: Stored,
    model: Model | None,
    hamiltonian: NetKetOperator | None,
    graph: Graph,
    sampler: Metropolis | None,
    trust: bool,
) -> Simulation:
    """Rebuild a stored run's simulation, for measuring only.

    A model or Hamiltonian that the caller passes is used as it is. Otherwise it is rebuilt from the
    stored settings, and a factory is run only with `trust`.
    """
    settings, source = stored.settings, stored.settings.get("source") or {}
    doubts: list[str] = []
    if run := reader.stored(settings, RunDirectory(Path(stored.name)).settings):
        lattice = stored_lattice.as_trained(run, settings, reads_file=False)
        graph, doubts = lattice.graph, stored_lattice.warnings(run, lattice, settings)
    if hamiltonian is not None:
        problem = Problem.of(hamiltonian, graph, "none")
    elif run is None:
        raise InputError("This run came from a script. Pass its operator as hamiltonian=.")
    else:
        if factory := run.hamiltonian.factory or run.hamiltonian.constraint:
            _require_trust(factory, "hamiltonian", trust)
        problem, _ = build.problem_of(run, lattice)
    if run:
        problem = total_sz.as_stored(problem, settings)
    if model is None and settings["model"]["kind"] == CUSTOM:
        if run is None or not run.model.factory:
            raise InputError(
                f"This run's model, {settings['model']['class']}, came from a script. "
                "Pass it as model=."
            )
        _require_trust(run.model.factory, "model", trust)
        model = build.model_of(run, graph)
    stored.check_hamiltonian(problem, _AS_MADE)
    # Leaving the sign rule open makes the plan take the stored one.
    problem = dataclasses.replace(problem, sign_is_open=True)
    # A loaded state is only measured, so it needs no stages and no room for a solver.
    config = Config(
        model=model,
        sampler=sampler,
        optimizer=SGD(),
        stages=(),
        seed=settings["seed"],
        source=source or None,
        warnings=tuple(doubts),
    )
    recipe = dataclasses.replace(stored.recipe(config, problem), compute=Compute())
    return simulation_of(plan_for(config, problem, recipe))


def load(
    directory: PathLike,
    *,
    model: Model | None = None,
    hamiltonian: NetKetOperator | None = None,
    graph: Graph = None,
    sampler: Metropolis | None = None,
    trust: bool = False,
) -> Result:
    """Load the result of an earlier run from its newest checkpoint, changing none of its files.

    Args:
        directory: the run's output directory.
        model: the Flax module, if it came from a script and is not built in.
        hamiltonian: the operator, if it came from a script.
        graph: the lattice, if the script passed one.
        sampler: the sampler for further measurements; needed if the run had a custom move.
        trust: whether a `factory` file that the run names may be run.
    """
    startup.require_joined()
    startup.check_gpus()
    place = RunDirectory(as_path("directory", directory))
    stored = Stored.read(place, lambda text: warnings.warn(text, stacklevel=1))
    saved = stored.required_checkpoint()
    simulation = _simulation(stored, model, hamiltonian, graph, sampler, trust)
    stored.check_seed_and_model(simulation, _AS_MADE)
    parameters = trees.restore(saved.parameters, simulation.parameters)
    state = simulation.state(saved.step, parameters, saved=saved.positions)
    summary = exchange.on_first_rank(place.read_result)
    stored.plan = simulation.plan
    final = FinalState(simulation, state, stored.history, place, lambda: stored)
    final.observables = observed.read(place.observables, saved.identity)
    if summary and saved.identity.is_that_of(summary | {"step": summary["steps"]}):
        unknown = {"error": math.nan} if summary["energy"]["error"] is None else {}
        final.known_energy = Estimate(**summary["energy"] | unknown)
        final.refined = Refined.from_record(summary.get("refined"))
        final.warnings = summary["warnings"]
    else:
        final.warnings = [f"The run has not finished; this is its state at step {saved.step}."]
    final.warnings += [w for w in simulation.plan.config.warnings if w not in final.warnings]
    final.warnings += exchange.on_first_rank(lambda: staleness.warnings(place, stored.settings))
    if sampler is None and stored.settings["sampler"]["move"] == CUSTOM:
        final.warnings.append(
            "The run had a move of its own, and new samples will use the default. Pass sampler=."
        )
    return Result(final)
