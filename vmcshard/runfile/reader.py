"""Reads a run file and its `--set` overrides, with errors that name the key."""

import difflib
import tomllib
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from vmcshard.config.settings import checks_of
from vmcshard.errors import InputError
from vmcshard.quantities import explain
from vmcshard.runfile.schema import RunFile
from vmcshard.runfile.text import read_text

_EXPECTED = {
    "model_type": "a table",
    "dict_type": "a table",
    "list_type": "a list",
    "string_type": "text in quotes",
    "bool_type": "true or false",
}
"""The value that a key needs, in plain words, for each of pydantic's type errors."""


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def read_table(path: Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Return the file's TOML as nested dictionaries, with the `KEY=VALUE` overrides applied."""
    text = read_text(path, "run file")
    try:
        table = _parse(text)
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals or not key.strip():
            raise InputError(
                f"--set takes KEY=VALUE, such as sampler.samples=4096, not {override!r}."
            )
        assign(table, key.strip(), _value(value.strip()))
    return table


def _value(text: str) -> Any:
    """Parse the value of an override as TOML, or return it as text if it is not TOML.

    The shell removes quotes, so strings arrive without them. The spellings `True` and `.5`, which
    TOML lacks, are also accepted.
    """
    for spelling in (text, text.lower(), f"0{text}"):
        try:
            (value,) = _parse(f"value = {spelling}").values()
        except ValueError:
            continue
        if spelling == text != "" or (text and isinstance(value, bool | float)):
            return value
    return text


def assign(table: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key, such as `sampler.samples`, in place. Missing tables are created."""
    *parents, last = key.split(".")
    for name in parents:
        table = table.setdefault(name, {})
        if not isinstance(table, dict):
            raise InputError(f"Cannot set {key}: {name} is not a table. Set {name} as a whole.")
    table[last] = value


def validate(table: dict[str, Any], path: Path) -> RunFile:
    """Check the table against the schema, and return it as a run file with absolute paths.

    `path` is the file that the table came from. Relative paths start from its directory.
    """
    try:
        run = RunFile.model_validate(table)
    except ValidationError as error:
        # An unknown key usually explains a missing one, so it comes first.
        errors = sorted(error.errors(), key=lambda entry: entry["type"] != "extra_forbidden")
        problems = [_explain(entry) for entry in errors[:5]]
        raise InputError(f"{path}: " + "\n  ".join(problems)) from None
    for key in run.model.model_extra or ():
        if homes := _homes(key.lower()):
            raise InputError(f"{path}: unknown key model.{key}. It belongs {homes}.")
    places = [
        (run, "init_from"),
        (run.lattice, "file"),
        (run.hamiltonian, "factory"),
        (run.hamiltonian, "constraint"),
        (run.model, "factory"),
        *((observable, "factory") for observable in run.measure.observables or []),
    ]

    def absolute(value: str) -> str:
        relative = Path.home() / value[2:] if value.startswith("~/") else value
        return str(path.absolute().parent / relative)

    for owner, key in places:
        if (value := getattr(owner, key)) is not None:
            setattr(owner, key, absolute(value))
    run.orthogonal_to = list(map(absolute, run.orthogonal_to or ())) or None
    return run


def stored(settings: dict[str, Any], path: Path) -> RunFile | None:
    """Return the run file that settings.json holds, or None if the run came from a script."""
    source = settings.get("source") or {}
    keys = {key: value for key, value in source.items() if key in RunFile.model_fields}
    return validate(keys, path) if source else None


def read(path: Path, overrides: Sequence[str] = ()) -> RunFile:
    """Read and validate a run file that has no [scan] table. `scan.read` takes either kind."""
    return validate(read_table(path, overrides), path)


def _table_in(annotation: Any) -> type[BaseModel] | None:
    """Return the table class within a type annotation, such as `Stage` in `list[Stage] | None`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_table_in, typing.get_args(annotation))), None)


def _homes(key: str) -> str:
    """Return where a run file accepts this key, such as "in [sampler]", or "" if nowhere."""
    tables = [
        f"in [{name}]"
        for name, field in RunFile.model_fields.items()
        if name != "stage" and key in getattr(_table_in(field.annotation), "model_fields", ())
    ]
    top = ["at the top of the file, before any table"] * (key in RunFile.model_fields)
    return " or ".join(top + tables + ["in a [[stage]]"] * (key == "share"))


def _suggest(location: tuple) -> str:
    """Return advice on an unknown key: where it belongs, a similar key, or the valid keys.

    `location` is pydantic's path to the key, as a tuple of names and list indices.
    """
    table: Any = RunFile
    for name in location[:-1]:
        if name in table.model_fields:
            table = _table_in(table.model_fields[name].annotation) or table
    key, known = str(location[-1]).lower(), list(table.model_fields)
    known += ["scan"] * (table is RunFile)
    if (homes := _homes(key)) and key not in known:
        return f"It belongs {homes}."
    if close := difflib.get_close_matches(key, known, 1):
        return f"Did you mean {close[0]}?"
    from vmcshard.models.built_in import MODELS

    if any(key in checks_of(model) for model in MODELS.values()):
        return "It belongs in [model]."
    return f"The keys here are {', '.join(known)}."


def _explain(error: Any) -> str:
    """Turn one of pydantic's validation errors into a sentence that names the dotted key."""
    location = error["loc"]
    key = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in location).removeprefix(".")
    if error["type"] == "extra_forbidden":
        return f"unknown key {key[:80]}. {_suggest(location)}"
    if error["type"] == "missing":
        what = key if location[1:] else f"the table [{key}]"
        return f"{what} is missing. Add it."
    if error["type"] in ("rule", "value_error", *_EXPECTED):
        return explain(key, error | {"msg": _EXPECTED.get(error["type"], error["msg"])})
    return f"{key}: {error['msg'].lower()}."
