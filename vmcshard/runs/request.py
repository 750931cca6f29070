"""Checks what is asked of a run against any earlier start of it. Nothing is built or written."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vmcshard.config.config import Config
from vmcshard.config.recipe import OPEN, Recipe
from vmcshard.config.run import Checkpointing, Limits, Measuring, Origins
from vmcshard.errors import InputError
from vmcshard.planning.problem import Problem
from vmcshard.recipes.budget import Budget, Machine, is_timed
from vmcshard.results import observing
from vmcshard.results.result import Result, final_state_of
from vmcshard.results.stored import Stored
from vmcshard.runs import resume, warm_start
from vmcshard.runs.journal import Journal
from vmcshard.runs.loop import Callback

_ELSEWHERE = "Use another output directory; init_from can start it from this run's parameters."
_WARM = "Pass it as init_from to start from its parameters."


def with_needs(problem: Problem, config: Config, measuring: Measuring) -> Problem:
    """Return the problem, marked if the run reads its configurations as spins along z."""
    has_move = callable((config.sampler or {}).get("move"))
    return dataclasses.replace(problem, needs_z=has_move or observing.needs_z(problem, measuring))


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
class Request:
    """A run's arguments, merged with those of any earlier start."""

    limits: Limits
    checkpointing: Checkpointing
    measuring: Measuring
    origins: Origins
    earlier: tuple[tuple[Stored, str], ...]
    """The runs in the directory and in memory, each with the advice for a mismatch with it."""
    stored: Stored | None
    """The one of these that has come further, and that the run goes on from."""
    source: warm_start.WeightSource | None
    """The source of the weights that `init_from` names, or None if there is a checkpoint."""

    @classmethod
    def of(cls, arguments: RunArguments, on_disk: Stored | None, journal: Journal) -> "Request":
        """Merge the arguments with any earlier start's, and read the source of `init_from`.

        `on_disk` is the run in the output directory. Invalid arguments raise an `InputError`.
        """
        earlier = [(on_disk, _ELSEWHERE)] if on_disk else []
        if on_disk and on_disk.has_lost_its_start:
            on_disk = None
        stored = on_disk
        if arguments.resume:
            in_memory = final_state_of(arguments.resume).as_stored()
            stored = resume.further(on_disk, in_memory) if on_disk else in_memory
            earlier.append((in_memory, _WARM))
        before, origins = stored.settings["run"] if stored else {}, Origins()
        limits = arguments.limits.merged(before, origins)
        checkpointing = Checkpointing.of(
            arguments.checkpoint, before.get("checkpoint", {}), origins
        )
        measuring = Measuring.of(arguments.measure, before.get("measure", {}), origins)
        if measuring.every and not measuring.observables and origins["measure.every"] == "given":
            raise InputError("measure.every needs observables. Name some, or leave every out.")
        if measuring.store_samples and not arguments.output:
            raise InputError("store_samples needs a directory to write to. Pass output=.")
        source = None
        if arguments.init_from is not None and not (stored and stored.checkpoint):
            source = warm_start.weight_source(arguments.init_from, journal)
        return cls(limits, checkpointing, measuring, origins, tuple(earlier), stored, source)

    @property
    def is_timed_and_new(self) -> bool:
        """Whether the machine has a say in the recipe, which a stored run keeps on any devices."""
        return is_timed(self.limits) and bool(self.source or not self.stored)

    def budget(self, machine: Machine) -> Budget | None:
        """Return the budget that sizes the recipe, or None after an earlier start or without steps.

        It is also None with `init_from`, since the weights then fix the model.
        """
        is_new = not (self.stored or self.source) and self.limits.steps != 0
        return Budget(self.limits, machine) if is_new else None

    def check(self, config: Config, problem: Problem) -> None:
        """Refuse a Hamiltonian, lower states or a sector that differ from an earlier start's."""
        for run, fix in self.earlier:
            run.check_hamiltonian(problem, fix)
            if run.has_lost_its_start:
                continue
            lower = sorted(entry["state"] for entry in run.settings["orthogonal_to"])
            if lower != sorted(other.digest for other in problem.lower_states):
                raise InputError(
                    f"{run.name} holds a run with other states in orthogonal_to, or they have "
                    f"moved on since. {fix}"
                )
            run.check_sector_is_named(config, fix)

    def known_recipe(self, config: Config, problem: Problem) -> Recipe:
        """Return the choices that the starting weights or an earlier start have fixed."""
        # There is a source only without a checkpoint, so no progress is lost by preferring it.
        if self.source:
            return self.source.recipe(config, problem)
        return self.stored.recipe(config, problem) if self.stored else OPEN

    def record(self) -> dict[str, Any]:
        """Return the table `run` of settings.json, without `init_from`."""
        return dataclasses.asdict(self.limits) | {
            "checkpoint": dataclasses.asdict(self.checkpointing),
            "measure": self.measuring.record(),
        }
