"""A run with nothing left open. It does not depend on the devices."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vmcshard.config.compute import Compute
from vmcshard.config.config import Config
from vmcshard.config.merge import Origin
from vmcshard.config.optimizer import SR, Optimizer
from vmcshard.config.sampler import Metropolis
from vmcshard.config.schedule import Schedule
from vmcshard.config.settings import values_of
from vmcshard.config.stage import Stage
from vmcshard.config.types import AnyOptimizer, Model, Symmetry
from vmcshard.planning import records
from vmcshard.planning.earlier import Earlier
from vmcshard.planning.problem import Problem
from vmcshard.planning.records import Record
from vmcshard.sampling.blur import Distribution
from vmcshard.sampling.sampler import Sampling
from vmcshard.symmetry.cells import Cells
from vmcshard.symmetry.projector import Projector


@dataclass(frozen=True)
class StagePlan:
    asked: Stage
    symmetry: Symmetry
    projector: Projector | None
    sampler: Metropolis
    optimizer: AnyOptimizer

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
        s = values_of(self.sampler)
        wide = Distribution(s["power"], s["blur"])
        lengths = self.samples // self.chains, s["sweep"], s["discard"]
        return Sampling(*lengths, wide, s["warmup"], not isinstance(s["move"], str))

    @functools.cached_property
    def follows_progress(self) -> bool:
        rates = values_of(self.optimizer) if isinstance(self.optimizer, Optimizer) else {}
        return any(isinstance(rate, Schedule) and not rate.steps for rate in rates.values())

    def record(self) -> Record:
        return {
            "symmetry": {
                "asked": records.describe_symmetry(self.symmetry),
                "fingerprint": self.projector and self.projector.fingerprint,
                "projector": self.projector and self.projector.record(),
            },
            "sampler": records.describe(self.sampler),
            "optimizer": records.describe(self.optimizer),
        }


@dataclass(frozen=True)
class Plan:
    config: Config
    earlier: Earlier
    problem: Problem
    """With the sign rule that the model gets."""
    model: Model
    variables: Mapping[str, Any] | None
    stages: tuple[StagePlan, ...]
    """The last one has the wave function of the result."""
    pretraining_steps: int
    """Of a first stage that the user did not ask for."""
    compute: Compute
    origins: Mapping[str, Origin]
    notes: tuple[str, ...]

    @property
    def last(self) -> StagePlan:
        return self.stages[-1]

    @property
    def asked_stages(self) -> tuple[StagePlan, ...]:
        return self.stages if self.origins["stage"] != "chosen" else ()

    def record(self) -> Record:
        """Its part of settings.json."""
        problem, space, last = self.problem, self.problem.space, self.last.record()
        last["symmetry"]["opening_steps"] = self.pretraining_steps
        return {
            "seed": self.config.seed,
            "extent": (cells := Cells.of(problem.graph)) and list(cells.extent),
            "periodic": cells and list(cells.periodic),
            "tilted": bool(cells and cells.tilt),
            "orthogonal_to": [{"name": o.name, "state": o.digest} for o in problem.others],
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
            },
            **last,
            "stages": [
                {"asked": records.describe_stage(stage.asked)}
                | (stage.record() if stage is not self.last else {})
                for stage in self.asked_stages
            ],
            "compute": {k: v for k, v in values_of(self.compute).items() if k != "profile"},
        }
