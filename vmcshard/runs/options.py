"""The arguments of `run`, checked."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vmcshard import quantities
from vmcshard.errors import InputError

MOST_SAMPLES = 10**13


def table(name: str, value: Any, keys: Sequence[str]) -> dict[str, Any]:
    """A mapping with the keys of the run file's table of this name, without the unset ones."""
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must be a dict with keys from {', '.join(keys)}, not {value!r}.")
    for key in value:
        if key not in keys:
            close = difflib.get_close_matches(str(key), keys, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Its keys are {', '.join(keys)}."
            raise InputError(f"{name} has no key {key!r}. {hint}")
    return {key: item for key, item in value.items() if item is not None}


@dataclass(frozen=True)
class Limits:
    """Optimisation ends at whichever comes first."""

    steps: int | None
    max_time: float | None

    @classmethod
    def of(cls, steps: Any, max_time: Any) -> "Limits":
        return cls(
            None if steps is None else quantities.count("steps", steps, least=0),
            None if max_time is None else quantities.seconds("max_time", max_time),
        )

    def fraction(self, step: int, seconds: float) -> float:
        """How much of the run is done; 1 or more at its end."""
        by_steps = 0 if self.steps is None else step / self.steps if self.steps else 1
        return max(by_steps, seconds / self.max_time if self.max_time else 0)


@dataclass(frozen=True)
class Checkpointing:
    every: int | str = "60s"
    keep: int = 3

    @classmethod
    def of(cls, value: Any, stored: Mapping[str, Any]) -> "Checkpointing":
        if not isinstance(value, Mapping):
            value = {"every": value}
        given = {**stored, **table("checkpoint", value, ["every", "keep"])}
        every = given.get("every", cls.every)
        if isinstance(every, str):
            quantities.seconds("checkpoint every", every)
        else:
            every = quantities.count("checkpoint every", every)
        return cls(every, quantities.count("checkpoint keep", given.get("keep", cls.keep)))

    def is_due(self, step: int, seconds_since_last: float) -> bool:
        if isinstance(self.every, int):
            return step % self.every == 0
        return seconds_since_last >= quantities.seconds("every", self.every)


@dataclass(frozen=True)
class Measuring:
    samples: int | None = None

    @classmethod
    def of(cls, value: Any, stored: Mapping[str, Any]) -> "Measuring":
        if not isinstance(value, Mapping):
            value = {"samples": value}
        samples = {**stored, **table("measure", value, ["samples"])}.get("samples")
        if samples is not None:
            samples = quantities.count("measure samples", samples, most=MOST_SAMPLES)
        return cls(samples)
