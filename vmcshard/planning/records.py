"""Models and optimisers as the JSON of settings.json, and back."""

import dataclasses
import json
from typing import Any

import numpy as np

from vmcshard import models
from vmcshard.models.layers import parse_dtype
from vmcshard.optimizers.schedules import Schedule
from vmcshard.optimizers.settings import Optimizer

MODELS: dict[str, Any] = {
    "rbm": models.RBM,
    "jastrow": models.Jastrow,
    "cnn": models.CNN,
    "vit": models.ViT,
}
CUSTOM = "custom"
"""Stands for code, which is never stored."""


def model_fields(kind: Any) -> list[str]:
    return [f.name for f in dataclasses.fields(kind) if f.name not in ("parent", "name", "graph")]


def describe_model(module: Any) -> dict[str, Any]:
    for name, kind in MODELS.items():
        if type(module) is kind:
            fields = {field: _plain(getattr(module, field)) for field in model_fields(kind)}
            return {"kind": name, **fields, "dtype": parse_dtype(module.dtype).name}
    return {"kind": CUSTOM, "class": type(module).__name__}


def build_model(record: dict[str, Any]) -> Any:
    kind = MODELS[record["kind"]]
    return kind(**{name: record[name] for name in model_fields(kind) if name in record})


def describe_symmetry(asked: Any) -> Any:
    """What the user asked for, by which a resumed run tells whether that has changed."""
    return json.loads(json.dumps(asked, default=lambda _: CUSTOM, skipkeys=True))


def describe_optimizer(optimizer: Any) -> dict[str, Any]:
    if not isinstance(optimizer, Optimizer):
        return {"kind": "optax"}
    fields = dataclasses.fields(optimizer)
    return {"kind": optimizer.kind, **{f.name: _plain(getattr(optimizer, f.name)) for f in fields}}


def _plain(value: Any) -> Any:
    if isinstance(value, Schedule):
        return dataclasses.asdict(value)
    if callable(value):
        return CUSTOM
    return value.item() if isinstance(value, np.generic) else value


def in_words(record: dict[str, Any]) -> str:
    def word(value: Any) -> str:
        if isinstance(value, dict):
            return f"({in_words(value)})"
        return f"{value:g}" if isinstance(value, float) else str(value)

    shown = {name: value for name, value in record.items() if value is not None}
    return ", ".join(word(v) if k == "kind" else f"{k} {word(v)}" for k, v in shown.items())
