"""The base class and the value types from which the tables of a run file are made."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

from vmcshard.quantities import Rule, as_list, as_number, whole


def _as_half_integer(value: Any) -> float | None:
    """Return a multiple of 1/2, given as a number or as text like "3/2", or else None."""
    if isinstance(value, str) and value.endswith("/2") and value[:-2].lstrip("-").isdecimal():
        return int(value[:-2][:9]) / 2
    return None if (number := as_number(value)) is None or 2 * number % 1 else number


Whole = Annotated[int, whole(-(10**6), 10**6)]
Real = Annotated[float, Rule("a finite number", as_number, gt=-1e100, lt=1e100)]
HalfInteger = Annotated[float, Rule("a multiple of 0.5", _as_half_integer, gt=-1e100, lt=1e100)]
Listed = BeforeValidator(as_list)
"""A validator that accepts a single value as a list of one."""


class Table(BaseModel):
    """A table of a run file, which refuses unknown keys."""

    model_config = ConfigDict(extra="forbid")

    def given(self, *apart_from: str) -> dict[str, Any]:
        """Return the keys and values that are not None, except for the keys in `apart_from`."""
        return {k: v for k, v in self if v is not None and k not in apart_from}

    def _refuse(self, reason: str, *names: str) -> None:
        """Raise an error if any of the keys in `names` is set, since it conflicts with `reason`."""
        for name in names:
            if getattr(self, name) is not None:
                raise ValueError(f"{name} does not go with {reason}. Remove one of them.")
