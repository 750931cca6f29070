"""Converts models and settings to the JSON records of settings.json, and back."""

import dataclasses
from typing import Any

from vmcshard.config.compute import Compute
from vmcshard.config.optimizer import Optimizer
from vmcshard.config.recipe import CUSTOM, Projection, Recipe, changes
from vmcshard.config.sampler import Metropolis
from vmcshard.config.schedule import Schedule
from vmcshard.config.settings import checks_of, values_of
from vmcshard.config.stage import Stage
from vmcshard.config.types import AnyOptimizer, Model
from vmcshard.models.built_in import MODELS, BuiltIn, kind_of
from vmcshard.models.layers import parse_dtype
from vmcshard.operators.signs import SignRule
from vmcshard.planning.problem import Problem
from vmcshard.symmetry.projector import Projector

Record = dict[str, Any]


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


def describe(settings: Metropolis | AnyOptimizer) -> Record:
    """Return the record of a sampler or an optimiser."""
    if not isinstance(settings, Metropolis | Optimizer):
        return {"kind": "optax"}
    values = {name: _plain(value) for name, value in values_of(settings).items()}
    return {"kind": settings.kind, **values}


def _plain(value: object) -> object:
    if isinstance(value, Schedule):
        return dataclasses.asdict(value)
    return CUSTOM if callable(value) else value


def _without_code(record: Record) -> Record:
    """Return the settings in a sampler's or optimiser's record that can be built again."""
    if record["kind"] == "optax":
        return {}
    # The solver depends on the devices, and the engine keeps it where it still suits them.
    return {k: v for k, v in record.items() if v not in (CUSTOM, None) and k != "solver"}


def _projection(record: Record) -> Projection:
    projector = record["projector"] and Projector.from_record(record["projector"])
    return Projection(record["asked"], projector, bool(projector and projector.real))


def recipe_of(settings: Record, problem: Problem) -> Recipe:
    """Return the recipe in settings.json. Its sign rule is taken only where it suits `problem`."""
    model, tables = settings["model"], ("sampler", "optimizer")
    run = {name: _without_code(settings[name]) for name in tables}
    stages = []
    for stage in settings["stages"]:
        # A stage has only what differs from the run, so a change to the run reaches it too.
        own: Record = {n: changes(_without_code(stage[n]), run[n]) for n in tables if n in stage}
        if own.get("optimizer"):  # these settings may not suit another kind
            own["optimizer"]["kind"] = stage["optimizer"]["kind"]
        symmetry = _projection(stage["symmetry"]) if "symmetry" in stage else None
        stages.append(Stage(**stage["asked"], symmetry=symmetry, **own))
    sign = problem.sign, None
    # Weights are of no use along another axis than their own, whatever the couplings are now.
    is_binding = model["own_signs"] or (model.get("axis") and problem.may_leave_z)
    if settings["hamiltonian"]["fingerprint"] == problem.fingerprint or is_binding:
        sign = SignRule.from_record(model), model["own_signs"]
    return Recipe(
        model=build_model(model),
        start=model["start"] if isinstance(model["start"], str) else build_model(model["start"]),
        sign=sign,
        symmetry=_projection(settings["symmetry"]),
        sampler=run["sampler"],
        optimizer=run["optimizer"] or None,
        stages=tuple(stages),
        compute=Compute(
            **{k: v for k, v in settings["compute"].items() if k in checks_of(Compute)}
        ),
    )


def in_words(record: Record) -> str:
    """Return a record as one line for people, such as "sr, diag_shift 0.01"."""

    def word(value: object) -> str:
        if isinstance(value, dict):
            return f"({in_words(value)})"
        return f"{value:g}" if isinstance(value, float) else str(value)

    shown = {name: value for name, value in record.items() if value is not None}
    return ", ".join(word(v) if k == "kind" else f"{k} {word(v)}" for k, v in shown.items())
