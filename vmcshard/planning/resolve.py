"""Turns a complete recipe into a plan, and tells where each of its values came from."""

from collections.abc import Mapping
from typing import Any

from vmcshard.batching import ceil_div
from vmcshard.config import settings
from vmcshard.config.config import Config
from vmcshard.config.optimizer import OPTIMIZERS
from vmcshard.config.recipe import Recipe
from vmcshard.config.sampler import SAMPLERS
from vmcshard.config.stage import Stage
from vmcshard.config.types import Model
from vmcshard.errors import InputError
from vmcshard.models import RBM
from vmcshard.models.built_in import kind_of, traits
from vmcshard.planning import own_signs, wavefunction
from vmcshard.planning.plan import Plan, StagePlan
from vmcshard.planning.problem import Problem


def break_even(model: Model, problem: Problem, terms: int, sweep: int) -> float:
    """Return the cost of a sample whose chain follows one term, over that with all `terms`.

    The costs are counted in amplitude ratios of one term, so they are the same on any device.
    """
    sampling = sweep * traits(model).proposal_cost
    local = len(problem.rotated.by_change) / 2  # about so many are present
    return (sampling / terms + local) / (sampling + local)


def _stage(stage: Stage, model: Model, problem: Problem) -> StagePlan:
    """Return the plan of a completed stage, with samples rounded up to a multiple of the chains."""
    chains, optimizer = stage.sampler["chains"], stage.optimizer
    rounded = {**stage.sampler, "samples": ceil_div(stage.sampler["samples"], chains) * chains}
    if isinstance(optimizer, Mapping):
        optimizer = settings.of_kind("optimizer", OPTIMIZERS, optimizer, "")
    projector = wavefunction.reduced(stage.symmetry.projector, model, problem)
    sampler = settings.of_kind("sampler", SAMPLERS, rounded, "")
    about = model, problem, len(projector) if projector else 1, stage.sampler["sweep"]
    return StagePlan(stage, stage.symmetry.asked, projector, sampler, optimizer, break_even(*about))


def _settings_in(recipe: Recipe, count: int) -> dict[str, Any]:
    """Return what the recipe says of a run with `count` stages, by dotted key."""
    found = {"model": recipe.model, "model.start": recipe.start, "model.sign": recipe.sign}
    found |= {"stage": recipe.stages}
    found |= {f"compute.{key}": value for key, value in settings.values_of(recipe.compute).items()}
    for index in range(count):
        stage, prefix = recipe.stage(index, count), f"stage.{index}." * (index < count - 1)
        found[f"{prefix}model.symmetry"] = stage.symmetry
        for name, table in (("sampler", stage.sampler), ("optimizer", stage.optimizer)):
            table = table if isinstance(table, Mapping) else {"kind": table}
            found |= {f"{prefix}{name}.{key}": value for key, value in table.items()}
    return found


def _origins(config: Config, stored: Recipe, recipe: Recipe, count: int) -> dict[str, str]:
    """Return for each setting whether it was "given", "stored" or "chosen"."""
    final, given, before = (_settings_in(r, count) for r in (recipe, config.recipe, stored))

    def origin(key: str) -> str:
        is_in_table = "sampler." in key or "optimizer." in key
        for word, layer in (("given", given), ("stored", before)):
            if layer.get(key) is not None and (not is_in_table or layer[key] == final[key]):
                return word
        return "chosen"

    return {key: origin(key) for key in final}


def _check_start(start: Any, model: Model) -> None:
    """Refuse a `start` setting that this model cannot use."""
    if start == "centred" and not (isinstance(model, RBM) and model.is_modulus()):
        raise InputError('start = "centred" needs a positive RBM with complex weights. Remove it.')
    if start != "random" and not kind_of(model):
        raise InputError("start needs a built-in model. A model of your own has its own start.")
    if not isinstance(start, str) and type(start) is not type(model):
        raise InputError(
            f"start must be a word, or a smaller {kind_of(model)} that gets the trials."
        )


def resolve(
    config: Config, problem: Problem, recipe: Recipe, stored: Recipe, notes: tuple[str, ...]
) -> Plan:
    """Return the plan of a recipe that leaves nothing open.

    Args:
        stored: the part of the recipe that came from an earlier run.
        notes: remarks on the sign rule of a model without a projection.
    """
    model = recipe.model
    assert model is not None
    if config.start is not None:
        _check_start(config.start, model)
    stages = tuple(_stage(stage, model, problem) for stage in recipe.stages or ())
    if len({(s.sampler.kind, getattr(s.sampler, "replicas", None)) for s in stages}) > 1:
        raise InputError(
            "The same chains pass through all stages, so these share the sampler's kind and "
            "replicas. Set them in the run's sampler."
        )
    if config.start == "phases" and not (isinstance(model, RBM) and stages[-1].is_steered):
        raise InputError('start = "phases" needs an RBM and a steered optimiser. Remove it.')
    if stages[-1].projector:
        notes = ()
    elif problem.sign_is_open and own_signs.needs_no_probing(model):
        symmetries = traits(model).invariance(problem.space, generators=True)
        notes = tuple(own_signs.sector_note(problem, *symmetries))
    origins = _origins(config, stored, recipe, len(stages))
    return Plan(config, recipe, problem, model, stages, origins, notes)
