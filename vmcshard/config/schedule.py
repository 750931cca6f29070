"""Rates that change during a run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from vmcshard import quantities
from vmcshard.errors import InputError
from vmcshard.quantities import Count, NonNegative, Positive, checked

KINDS = ("linear", "cosine", "exponential")


@dataclass(frozen=True)
class Schedule:
    """A rate that goes from `start` to `end` over `steps` steps, along a curve of that `kind`.

    Without `steps` it spans the whole run, or the stage that names it.
    """

    kind: str
    start: float
    end: float
    steps: int | None = None

    @classmethod
    def of(cls, name: str, table: Mapping[str, Any]) -> "Schedule":
        """Check the user's table for the setting `name`, and return its schedule."""
        given = quantities.table(name, table, ["kind", "start", "end", "steps"])
        if not {"start", "end"} <= given.keys():
            raise InputError(
                f'{name} is a schedule, and needs start and end, as in {{kind = "cosine", '
                "start = 0.02, end = 0.001}."
            )
        kind = quantities.choice(f"{name}.kind", given.get("kind", "cosine"), KINDS)
        bound = Positive if kind == "exponential" else NonNegative
        start, end = (checked(f"{name}.{key}", bound, given[key]) for key in ("start", "end"))
        steps = checked(f"{name}.steps", Count | None, given.get("steps"))
        return cls(kind, start, end, steps)


Rate = float | Schedule | Callable[[Any], Any]


def rate(name: str, value: object) -> Rate:
    """Check a rate, which is a number, a schedule or its table, or a function of the step."""
    if isinstance(value, Mapping):
        return Schedule.of(name, value)
    if callable(value) or isinstance(value, Schedule):
        return value
    return checked(name, NonNegative, value)
