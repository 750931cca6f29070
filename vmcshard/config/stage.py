"""A stage of a run, and the tables in which a sampler's and an optimiser's settings are merged."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from vmcshard import quantities
from vmcshard.config.optimizer import MARCH, OPTIMIZERS
from vmcshard.config.sampler import SAMPLERS, Metropolis, Tempering
from vmcshard.config.schedule import Schedule
from vmcshard.config.settings import Settings, checks_of, given, of_kind
from vmcshard.errors import InputError
from vmcshard.quantities import Count, by, up_to

Table = Mapping[str, Any]
"""Some settings of a sampler or an optimiser, with or without its `kind`."""


def _as_table(name: str, value: Any, kinds: Mapping[str, type], widest: type) -> Any:
    """Return an instance of one of the `kinds`, or a table of its settings, as a checked table.

    A table without a kind may have any key of `widest`. Other values stay as they are.
    """
    if isinstance(value, Mapping) and "kind" not in value:
        return given(widest(**quantities.table(name, value, checks_of(widest))))
    found: Any = of_kind(name, kinds, value, "") if isinstance(value, Mapping) else value
    is_known = isinstance(found, tuple(kinds.values()))
    return {"kind": found.kind} | given(found) if is_known else found


def _sampler_table(name: str, value: object) -> Table | None:
    """Return the settings of a sampler that is given as an object or as a table."""
    if not isinstance(value, Metropolis | Mapping | None):
        raise InputError(
            f"{name} must be vmcshard.Metropolis(...) or its like, not {type(value).__name__}. "
            "NetKet's samplers do not run here."
        )
    return _as_table(name, value, SAMPLERS, Tempering)


def _optimizer_table(name: str, value: object) -> object:
    """Return the settings of an optimiser as a table. An optax transformation stays as it is."""
    return _as_table(name, value, OPTIMIZERS, MARCH)


SamplerTable = Annotated[Any, by(_sampler_table)]
OptimizerTable = Annotated[Any, by(_optimizer_table)]


@dataclass(frozen=True, kw_only=True)
class Stage(Settings):
    """A part of the run. The model's parameters and the chains pass on to the next.

    Whatever is left out is the run's.

    Args:
        share: the stage's fraction of the run's steps or time. The last stage takes the rest.
        steps: the stage's number of steps, in place of `share`.
        symmetry: the projection, as for `VMC`. The result has that of the last stage.
        sampler: a `Metropolis`, or a dict of its arguments.
        optimizer: an optimiser, or a dict of changes to the run's. Its schedules span the stage.
    """

    share: Annotated[float, up_to(1)] | None = None
    steps: Count | None = None
    symmetry: Any = None
    sampler: SamplerTable = None
    optimizer: OptimizerTable = None
    own_schedules: bool | None = None
    """Whether its schedules span the stage, and not the run. They do if it names one itself."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.share and self.steps:
            raise InputError("A stage has both share and steps. Remove one of them.")
        if self.own_schedules is None:
            rates = self.optimizer.values() if isinstance(self.optimizer, Mapping) else ()
            schedules = [rate for rate in rates if isinstance(rate, Schedule)]
            if any(schedule.steps for schedule in schedules):
                raise InputError(
                    "A stage's schedule spans that stage. Remove the schedule's steps."
                )
            object.__setattr__(self, "own_schedules", bool(schedules))


def stage_list(name: str, value: object) -> tuple[Stage, ...]:
    """Return the stages, after checking that their lengths leave room for the last."""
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
    return tuple(value) or (Stage(),)
