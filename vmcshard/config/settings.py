"""A setting is a field of a dataclass whose annotation has a `Rule`, as `Count | None` does.

The classes are plain dataclasses that hand each setting to pydantic. So Flax's modules can have
settings too, and a mistake is an InputError.
"""

import dataclasses
import difflib
import functools
import typing
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from vmcshard import quantities
from vmcshard.errors import InputError

S = TypeVar("S")


def _has_rule(annotation: Any) -> bool:
    parts = typing.get_args(annotation)
    return any(isinstance(part, quantities.Rule) or _has_rule(part) for part in parts)


def _checks_of(kind: Any) -> Mapping[str, Any]:
    return {field.name: field.type for field in dataclasses.fields(kind) if _has_rule(field.type)}


checks_of: Callable[[type], Mapping[str, Any]] = functools.cache(_checks_of)
"""Return the annotation of each setting that a class declares, by name."""


def values_of(settings: object) -> dict[str, Any]:
    """Return the value of each setting, the open ones included."""
    return {name: getattr(settings, name) for name in checks_of(type(settings))}


def given(settings: object) -> dict[str, Any]:
    """Return the values of the settings that are not left open."""
    return {name: value for name, value in values_of(settings).items() if value is not None}


class Settings:
    """The base class of dataclasses whose settings are checked when an instance is made."""

    def __post_init__(self) -> None:
        check(self)


def check(settings: object) -> None:
    """Check each setting, and replace it in place by its standard form."""
    for name, annotation in checks_of(type(settings)).items():
        value = quantities.checked(name, annotation, getattr(settings, name))
        object.__setattr__(settings, name, value)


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
