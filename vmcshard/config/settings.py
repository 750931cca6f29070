"""A setting is a field of a dataclass that carries its own check."""

import dataclasses
import difflib
import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from vmcshard import quantities
from vmcshard.errors import InputError

Check = Callable[[str, Any], Any]
"""A check takes a setting's name and value. It returns the standard form, or raises InputError."""

S = TypeVar("S")


def setting(check: Callable[..., Any], default: Any = None, **limits: Any) -> Any:
    """Return a dataclass field whose value goes through `check(name, value, **limits)`.

    With a default of None, the setting may be left open.
    """
    metadata = {"check": functools.partial(check, **limits)}
    return dataclasses.field(default=default, metadata=metadata)


def checks_of(kind: Any) -> dict[str, Check]:
    """Return the check of each setting that a class or its instance declares, by name."""
    return {f.name: f.metadata["check"] for f in dataclasses.fields(kind) if "check" in f.metadata}


def values_of(settings: object) -> dict[str, Any]:
    """Return the value of each field that is declared by `setting`, open ones included."""
    return {name: getattr(settings, name) for name in checks_of(settings)}


def given(settings: object) -> dict[str, Any]:
    """Return the values of the settings that are not left open."""
    return {name: value for name, value in values_of(settings).items() if value is not None}


def check(settings: Any) -> None:
    """Check each setting that is not left open, and replace it in place by its standard form."""
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if "check" in field.metadata and (value is not None or field.default is not None):
            object.__setattr__(settings, field.name, field.metadata["check"](field.name, value))


class Settings:
    """The base class of dataclasses whose settings are checked when an instance is made."""

    def __post_init__(self) -> None:
        check(self)


def of_kind(name: str, kinds: Mapping[str, type[S]], table: Mapping[str, Any], default: str) -> S:
    """Return an instance of the class that the table's `kind` names, made from its other keys.

    `name` is the table's name in errors, and `default` is the kind of a table that names none.
    """
    values = dict(table)
    kind = quantities.choice(f"{name}.kind", values.pop("kind", default), kinds)
    known = checks_of(kinds[kind])
    for key in (key for key in values if key not in known):
        close = difflib.get_close_matches(str(key), known, 1)
        raise InputError(
            f'{name}.{key} does not go with kind = "{kind}", which takes {", ".join(known)}.'
            + (f" Did you mean {close[0]}?" if close else "")
        )
    return kinds[kind](**values)
