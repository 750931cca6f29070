"""The plan of a run, which leaves nothing open and does not depend on the devices."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from vmcshard.config.compute import Compute
from vmcshard.config.config import Config
from vmcshard.config.optimizer import SR, Optimizer
from vmcshard.config.recipe import Recipe, describe_symmetry
from vmcshard.config.sampler import Metropolis
from vmcshard.config.schedule import Schedule
from vmcshard.config.settings import values_of
from vmcshard.config.stage import Stage
from vmcshard.config.types import AnyOptimizer, Model, Symmetry
from vmcshard.planning import records
from vmcshard.planning.problem import Problem
from vmcshard.planning.records import Record
from vmcshard.sampling.blur import Distribution
from vmcshard.sampling.sampler import Sampling
from vmcshard.symmetry.cells import Cells
from vmcshard.symmetry.projector import Projector
from vmcshard.symmetry.sectors import is_word


@dataclass(frozen=True)
class StagePlan:
    """One stage of a plan."""

    asked: Stage
    """The stage in the completed recipe, with its length and with the defaults filled in."""
    symmetry: Symmetry
    projector: Projector | None
    """The projector for `symmetry`, without the terms that the model's own symmetry makes equal."""
    sampler: Metropolis
    optimizer: AnyOptimizer
    break_even: float
    """The `one_term.efficiency` above which chains on one term beat those on the sum."""

    @property
    def samples(self) -> int:
        return values_of(self.sampler)["samples"]

    @property
    def chains(self) -> int:
        return values_of(self.sampler)["chains"]

    @property
    def is_steered(self) -> bool:
        return isinstance(self.optimizer, SR) and bool(self.optimizer.steered)

    @functools.cached_property
    def sampling(self) -> Sampling:
        """The sampler's settings in the form that the engine takes, with samples per chain."""
        s = values_of(self.sampler)
        has_terms = self.projector is not None and len(self.projector) > 1
        wide = Distribution(s["power"], s["blur"], s["one_term"] and has_terms)
        lengths = self.samples // self.chains, s["sweep"], s["discard"]
        return Sampling(*lengths, wide, s["warmup"], not isinstance(s["move"], str))

    @functools.cached_property
    def follows_progress(self) -> bool:
        """Whether a schedule has no `steps`, so that the run must keep `State.progress` current."""
        rates = values_of(self.optimizer) if isinstance(self.optimizer, Optimizer) else {}
        return any(isinstance(rate, Schedule) and not rate.steps for rate in rates.values())

    def record(self) -> Record:
        """Return the stage's symmetry, sampler and optimiser as settings.json holds them."""
        return {
            "symmetry": {
                "asked": describe_symmetry(self.symmetry),
                "fingerprint": self.projector and self.projector.fingerprint,
                "projector": self.projector and self.projector.record(),
            },
            "sampler": records.describe(self.sampler),
            "optimizer": records.describe(self.optimizer),
        }


@dataclass(frozen=True)
class Plan:
    """A complete recipe, with its tables turned into objects."""

    config: Config
    recipe: Recipe
    problem: Problem
    """The problem, with the sign rule that the model gets."""
    model: Model
    stages: tuple[StagePlan, ...]
    """The last one has the wave function of the result."""
    origins: Mapping[str, str]
    """Whether each setting was "given", "stored" or "chosen", by its dotted key."""
    notes: tuple[str, ...]
    """Remarks for the user on what the sign rule does to the model's sector."""

    @property
    def last(self) -> StagePlan:
        return self.stages[-1]

    @property
    def has_separate_stages(self) -> bool:
        """Whether there are stages whose costs and energies must not be taken for one run's.

        The built-in pre-training does not count. It samples as the main stage does, and its energy
        is one that the main stage must improve on.
        """
        first = self.stages[0]
        is_pretraining = len(self.stages) == 2 and first.asked.steps and not self.config.stages
        return len(self.stages) > 1 and not (is_pretraining and is_word(first.symmetry, "none"))

    @property
    def compute(self) -> Compute:
        return self.recipe.compute

    def record(self) -> Record:
        """Return the plan's part of settings.json."""
        problem, space, start = self.problem, self.problem.space, self.recipe.start
        lengths = "share", "steps", "own_schedules"
        return {
            "seed": self.config.seed,
            "extent": (cells := Cells.of(problem.graph)) and list(cells.extent),
            "periodic": cells and list(cells.periodic),
            "tilted": bool(cells and cells.tilt),
            "orthogonal_to": [{"name": o.name, "state": o.digest} for o in problem.lower_states],
            "hamiltonian": {
                "fingerprint": problem.fingerprint,
                "sites": space.sites,
                "spin": space.spin,
                "total_sz": space.total_sz,
                "terms": len(problem.hamiltonian.terms),
            },
            "model": {
                **records.describe_model(self.model),
                **problem.sign.record(),
                "own_signs": problem.own_signs,
                "start": start if isinstance(start, str) else records.describe_model(start),
            },
            **self.last.record(),
            "stages": [
                {"asked": {key: getattr(stage.asked, key) for key in lengths}}
                | (stage.record() if stage is not self.last else {})
                for stage in (self.stages if len(self.stages) > 1 else ())
            ],
            "compute": {k: v for k, v in values_of(self.compute).items() if k != "profile"},
        }
