"""A run in stages."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vmcshard import quantities
from vmcshard.config.optimizer import MARCH, OPTIMIZERS, Optimizer
from vmcshard.config.sampler import SAMPLERS, Metropolis
from vmcshard.config.schedule import Schedule
from vmcshard.config.settings import Settings, checks_of, given, of_kind, setting
from vmcshard.config.types import AnyOptimizer, Symmetry
from vmcshard.errors import InputError


def sampler(name: str, value: object) -> Metropolis:
    if isinstance(value, Mapping):
        return of_kind(name, SAMPLERS, value, Metropolis.kind)
    if not isinstance(value, Metropolis):
        raise InputError(
            f"{name} must be vmcshard.Metropolis(...) or its like, not {type(value).__name__}. "
            "NetKet's samplers do not run here."
        )
    return value


def _optimizer(name: str, value: object) -> object:
    if not isinstance(value, Mapping):
        return value
    if "kind" in value:
        return of_kind(name, OPTIMIZERS, value, "sr")
    return given(MARCH(**quantities.table(name, value, checks_of(MARCH))))  # it has every key


@dataclass(frozen=True, kw_only=True)
class Stage(Settings):
    """A part of the run. The model's parameters and the chains pass on to the next.

    Whatever is left out is the run's.

    Args:
        share: of the run's steps or time. The last stage takes the rest.
        steps: in place of `share`.
        symmetry: the projection, as for `VMC`. The result has that of the last stage.
        sampler: a `Metropolis`, or a dict of its arguments.
        optimizer: an optimiser, or a dict of changes to the run's. Its schedules span the stage.
    """

    share: float | None = setting(quantities.number, most=1)
    steps: int | None = setting(quantities.count)
    symmetry: Symmetry | None = setting(lambda _, value: value)
    sampler: Metropolis | Mapping[str, Any] | None = setting(sampler)
    optimizer: AnyOptimizer | Mapping[str, Any] | None = setting(_optimizer)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.share and self.steps:
            raise InputError("A stage has both share and steps. Remove one of them.")
        if any(schedule.steps for schedule in self.schedules):
            raise InputError("A stage's schedule spans that stage. Remove the schedule's steps.")

    @property
    def schedules(self) -> list[Schedule]:
        own = given(self.optimizer) if isinstance(self.optimizer, Optimizer) else self.optimizer
        rates = own.values() if isinstance(own, Mapping) else ()
        return [rate for rate in rates if isinstance(rate, Schedule)]


def stages(name: str, value: object) -> tuple[Stage, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(s, Stage) for s in value):
        raise InputError(f"{name} must be a list of vmcshard.Stage(...), not {value!r}.")
    for number, stage in enumerate(value[:-1], 1):
        if not (stage.share or stage.steps):
            raise InputError(
                f"Stage {number} of {len(value)} has no length. Give it share or steps; only the "
                "last stage takes the rest."
            )
    if (total := sum(stage.share or 0 for stage in value[:-1])) > 1 - 1e-9:
        raise InputError(
            f"The shares before the last stage add up to {total:g}, which leaves it nothing. "
            "Lower them."
        )
    return tuple(value)
