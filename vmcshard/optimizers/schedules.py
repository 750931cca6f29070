"""Rates that change during a run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp

from vmcshard import quantities
from vmcshard.errors import InputError

_SHAPES: dict[str, Callable[[float, float, Any], Any]] = {
    "linear": lambda start, end, x: start + (end - start) * x,
    "cosine": lambda start, end, x: end + (start - end) * (1 + jnp.cos(jnp.pi * x)) / 2,
    "exponential": lambda start, end, x: start * (end / start) ** x,
}


@dataclass(frozen=True)
class Schedule:
    """From `start` to `end` over `steps` steps; without `steps`, over the whole run."""

    kind: str
    start: float
    end: float
    steps: int | None = None

    @classmethod
    def of(cls, name: str, table: Mapping[str, Any]) -> "Schedule":
        given = quantities.table(name, table, ["kind", "start", "end", "steps"])
        if not {"start", "end"} <= given.keys():
            raise InputError(
                f'A schedule for {name} needs start and end, as in {{kind = "cosine", '
                "start = 0.02, end = 0.001}."
            )
        kind = quantities.choice(f"{name}.kind", given.get("kind", "cosine"), _SHAPES)
        start, end = (
            quantities.number(f"{name}.{key}", given[key], zero=kind != "exponential")
            for key in ("start", "end")
        )
        steps = quantities.count(f"{name}.steps", given["steps"]) if "steps" in given else None
        return cls(kind, start, end, steps)


Rate = float | Schedule | Callable[[Any], Any]


def checked(name: str, value: Any) -> Rate:
    if isinstance(value, Mapping):
        return Schedule.of(name, value)
    if callable(value) or isinstance(value, Schedule):
        return value
    return quantities.number(name, value, zero=True)


def value_of(rate: Rate, step: Any, progress: Any) -> Any:
    """`progress` is the share of the run that is done."""
    if isinstance(rate, Schedule):
        done = progress if rate.steps is None else step.astype(float) / rate.steps
        return _SHAPES[rate.kind](rate.start, rate.end, jnp.minimum(done, 1))
    return rate(step) if callable(rate) else rate
