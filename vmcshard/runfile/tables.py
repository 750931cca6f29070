"""The base class and the value types from which the tables of a run file are made."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

from vmcshard import quantities

IT = "it"
"""A placeholder for the key in a validator's message. The reader replaces it by the dotted key."""


def by(check: Callable[..., Any], *arguments: Any, **named: Any) -> BeforeValidator:
    """Return a pydantic validator that calls a check from `quantities` with these arguments."""
    return BeforeValidator(lambda value: check(IT, value, *arguments, **named))


def real(value: Any) -> float:
    """Return the value as a float, refusing anything but a number of magnitude below 1e100."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e100:
        raise ValueError(f"{IT} must be a finite number, not {value!r}.")
    return float(value)


def _half_integer(value: Any) -> float:
    """Return a multiple of 1/2 as a float. It may be given as a number or as text like "3/2"."""
    if isinstance(value, str) and value.endswith("/2") and value[:-2].lstrip("-").isdecimal():
        value = int(value[:-2][:9]) / 2
    if 2 * real(value) % 1:
        raise ValueError(f"{IT} must be a multiple of 0.5, not {value!r}.")
    return float(value)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Count = Annotated[int, by(quantities.count)]
Index = Annotated[int, by(quantities.count, least=0)]
Whole = Annotated[int, by(quantities.count, least=-(10**6), most=10**6)]
Real = Annotated[float, BeforeValidator(real)]
HalfInteger = Annotated[float, BeforeValidator(_half_integer)]
Listed = BeforeValidator(_listed)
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
