"""Chooses the stages of a run, and the size of a pair product or Pfaffian after its trials."""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np

from vmcshard.config.recipe import Projection
from vmcshard.config.stage import Stage
from vmcshard.config.types import Model
from vmcshard.models.built_in import traits
from vmcshard.planning import wavefunction
from vmcshard.planning.problem import Problem
from vmcshard.recipes import numbers, training
from vmcshard.symmetry import elements
from vmcshard.symmetry.projector import Projector
from vmcshard.trees import Arrays


def pretrained(
    model: Model, problem: Problem, last: Projection, steered: bool
) -> tuple[Stage, ...]:
    """Return a pre-training stage and the main one, or one stage if no terms of `last` can cancel.

    Projecting a random model leaves a polynomial with nodes in arbitrary places, and these trap the
    optimisation. The model alone soon finds a state of broken symmetry, whose projection has nearly
    the right signs. Conserved products are kept, since it would end with other values of them.

    `steered` says whether the main stage's optimiser is steered. Its schedules then begin anew.
    """
    projector = wavefunction.reduced(last.projector, model, problem)
    if not (projector and (projector.learned or not projector.is_positive)):
        return (Stage(),)
    first = Stage(
        steps=numbers.PRETRAINING_STEPS,
        symmetry=Projection("none", projector.unpermuted),
        optimizer=training.pretraining_optimizer(problem, steered),
    )
    return first, Stage(own_schedules=steered)


def translations_first(
    model: Model, problem: Problem, last: Projection, spent: float = 0, lesson: float = 0
) -> tuple[Stage, ...]:
    """Return the stages of a run that begins with translations alone, if that is much cheaper.

    `spent` is the share of `max_time` that the trials have taken. `lesson` is the share that the
    first stage needs to train the parameters that the trials lacked, for each unit of `cost`.
    """
    if not (whole := last.projector):
        return (Stage(),)
    part = whole.within(elements.of(problem.translations), "")
    count = wavefunction.term_count
    if not part or count(model, whole, problem) <= 2 * count(model, part, problem):
        return (Stage(),)
    words = f"{len(part)} translations of that sector" if len(part) > 1 else "no permutation"
    part = dataclasses.replace(part, description=words + ", real part" * whole.real)
    needed = lesson and lesson * traits(model).cost(count(model, part, problem))
    share = max(training.tuning_of(model)["first_stage"], min(needed, numbers.LONGEST_FIRST_SHARE))
    share = round(share + min(spent, 1 - share) * (1 - share), 2)
    return Stage(share=share, symmetry=last._replace(projector=part)), Stage()


def nudged(weights: Arrays, seed: int, score: float = math.inf) -> Arrays:
    """Return the weights with the noise that lets a larger model leave a smaller one's symmetry.

    `score` is their N · variance / Σ². The noise adds less than that, lest it spoil a good state.
    """
    rng, size = np.random.default_rng(seed), min(numbers.NUDGE, math.sqrt(score))
    return {k: a + size * a * rng.uniform(-1, 1, a.shape) for k, a in weights.items()}


def enlarged(
    model: Any, projector: Projector, problem: Problem, affordable: float
) -> tuple[Model, float]:
    """Return the largest of the model's `larger_models` that the run can afford.

    Also return how many times its cost fits into `affordable`, which is the cost that a step may
    have, counted in terms of `model`.
    """
    models: list[Any] = traits(model).larger_models()
    counts = (wavefunction.term_count(other, projector, problem) for other in models)
    costs = [n and traits(m).cost(n) / affordable for m, n in zip(models, counts, strict=True)]
    limits = [1.0] + [
        1 if other.cell == before.cell else numbers.OVERRUN
        for before, other in itertools.pairwise(models)
    ]
    # A singlet has no part in some sectors, and so no terms and no cost.
    first = next(index for index, cost in enumerate(costs) if cost)
    index = max((i for i, cost in enumerate(costs) if 0 < cost <= limits[i]), default=first)
    return models[index], 1 / costs[index]
