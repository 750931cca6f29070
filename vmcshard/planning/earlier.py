"""What an earlier start of the run, or the weights that it starts from, say of its settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from vmcshard.config.stage import Stage
from vmcshard.config.types import Model, Symmetry
from vmcshard.operators.signs import SignRule
from vmcshard.planning import records
from vmcshard.planning.problem import Problem
from vmcshard.planning.records import Record
from vmcshard.symmetry.projector import Projector
from vmcshard.trees import Arrays


@dataclass(frozen=True)
class StoredStage:
    symmetry: Symmetry | None = None
    projector: Projector | None = None
    """What `symmetry` came to, so that no search is repeated."""
    real: bool = False
    """Whether the weights are those of a real part."""
    sampler: Record = field(default_factory=dict)
    optimizer: Record = field(default_factory=dict)

    @classmethod
    def of(cls, record: Record) -> "StoredStage":
        symmetry = record["symmetry"]
        projector = symmetry["projector"] and Projector.from_record(symmetry["projector"])
        return cls(
            symmetry["asked"] or "none",
            projector,
            bool(projector and projector.real),
            {"blur": 0} | records.without_code(record["sampler"]),  # format 1 has none
            {"steered": False} | records.without_code(record["optimizer"]) | {"solver": None},
        )

    def has(self, symmetry: Symmetry | None) -> bool:
        """Whether that symmetry is known to be the stored one, or leaves it open."""
        if symmetry is None or symmetry is self.symmetry:
            return True
        asked = records.describe_symmetry(symmetry)
        return asked == self.symmetry and records.CUSTOM not in str(asked)


def _asked(record: Record, stored: StoredStage) -> Stage:
    return Stage(
        share=record["share"],
        steps=record["steps"],
        symmetry=None if record["symmetry"] is None else stored.symmetry,
        sampler=records.without_code(record["sampler"]) or None,
        optimizer=records.without_code(record["optimizer"]) or None,
    )


@dataclass(frozen=True)
class Earlier:
    """None has nothing to say."""

    model: Model | None = None
    variables: Mapping[str, Any] | None = None
    """Those of a bound module, or of a NetKet state."""
    fixed: Arrays | None = None
    """The model's variables outside `params`."""
    sign: tuple[SignRule, str | None] | None = None
    """The rule, and why the model keeps its own signs."""
    pretraining_steps: int | None = None
    asked_stages: tuple[Stage, ...] | None = None
    stages: tuple[StoredStage, ...] = (StoredStage(),)
    compute: Record = field(default_factory=dict)
    """Also with the solver and batch sizes, which are kept if they suit."""

    @classmethod
    def of(cls, settings: Record, problem: Problem) -> "Earlier":
        """From settings.json. Its sign rule is taken only where it can suit `problem`."""
        model, listed = settings["model"], settings.get("stages", [])
        stages = tuple(map(StoredStage.of, [*listed[:-1], settings]))
        sign = problem.sign, None
        if settings["hamiltonian"]["fingerprint"] == problem.fingerprint or model.get("own_signs"):
            sign = SignRule.from_record(model), model.get("own_signs")
        return cls(
            model=records.build_model(model),
            sign=sign,
            pretraining_steps=settings["symmetry"]["opening_steps"],
            asked_stages=tuple(map(_asked, (entry["asked"] for entry in listed), stages)) or None,
            stages=stages,
            compute=settings["compute"],
        )

    def stage(self, index: int, count: int) -> StoredStage:
        """The last stage is always the stored last one, however many come before it."""
        if index == count - 1:
            return self.stages[-1]
        return self.stages[index] if index < len(self.stages) - 1 else StoredStage()


NOTHING = Earlier()
