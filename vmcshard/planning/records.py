"""Converts models and settings to the JSON records of settings.json, and back."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from vmcshard.config.optimizer import Optimizer
from vmcshard.config.sampler import Metropolis
from vmcshard.config.schedule import Schedule
from vmcshard.config.settings import checks_of, values_of
from vmcshard.config.stage import Stage
from vmcshard.config.types import AnyOptimizer, Model, Symmetry
from vmcshard.models.built_in import MODELS, BuiltIn, kind_of
from vmcshard.models.layers import parse_dtype

Record = dict[str, Any]
CUSTOM = "custom"
"""The word that a record has in place of a user's code, which is never stored."""


def describe_model(model: Model) -> Record:
    """Return the record of a model. That of a user's own has only the name of its class."""
    if (kind := kind_of(model)) is None:
        return {"kind": CUSTOM, "class": type(model).__name__}
    values = values_of(model)
    return {"kind": kind, **values, "dtype": parse_dtype(values["dtype"]).name}


def build_model(record: Record) -> BuiltIn | None:
    """Return the built-in model that a record describes, or None if it was the user's own."""
    if (kind := MODELS.get(record["kind"])) is None:
        return None
    return kind(**{name: record[name] for name in checks_of(kind) if name in record})


def describe_symmetry(asked: Symmetry | None) -> Any:
    """Return the `symmetry` setting as JSON, by which a resumed run tells if it has changed."""
    return json.loads(json.dumps(asked, default=lambda _: CUSTOM, skipkeys=True))


def describe(settings: Metropolis | AnyOptimizer | Mapping[str, Any]) -> Record:
    """Return the record of a sampler, an optimiser, or a table of their settings."""
    if isinstance(settings, Metropolis | Optimizer):
        settings = {"kind": settings.kind, **values_of(settings)}
    if not isinstance(settings, Mapping):
        return {"kind": "optax"}
    return {name: _plain(value) for name, value in settings.items()}


def _plain(value: object) -> object:
    if isinstance(value, Schedule):
        return dataclasses.asdict(value)
    return CUSTOM if callable(value) else value


def describe_stage(stage: Stage) -> Record:
    tables = {"sampler": stage.sampler, "optimizer": stage.optimizer}
    described = {name: table and describe(table) for name, table in tables.items()}
    return values_of(stage) | described | {"symmetry": describe_symmetry(stage.symmetry)}


def without_code(record: Record | None) -> Record:
    """Return the settings in a sampler's or optimiser's record that can be built again.

    Those that were code, or were left open, are dropped.
    """
    if record is None or record.get("kind") == "optax":
        return {}
    return {name: value for name, value in record.items() if value not in (CUSTOM, None)}


def in_words(record: Record) -> str:
    """Return a record as one line for people, such as "sr, diag_shift 0.01"."""

    def word(value: object) -> str:
        if isinstance(value, dict):
            return f"({in_words(value)})"
        return f"{value:g}" if isinstance(value, float) else str(value)

    shown = {name: value for name, value in record.items() if value is not None}
    return ", ".join(word(v) if k == "kind" else f"{k} {word(v)}" for k, v in shown.items())
