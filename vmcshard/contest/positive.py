"""The RBM that a long run affords for a positive ground state, and how it is trained."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from vmcshard.config.optimizer import Whitened
from vmcshard.config.types import Model
from vmcshard.contest import trials
from vmcshard.planning import defaults, wavefunction
from vmcshard.planning.problem import Problem
from vmcshard.planning.records import Record
from vmcshard.symmetry.projector import Projector
from vmcshard.trees import Arrays

# On so many sites, an RBM without shared weights can afford only one hidden unit a site.
_THIN_FROM = 48
# Of a filter's one large starting weight.
_CENTRE = 0.7


class Recipe(NamedTuple):
    model: Model
    sampler: Record
    optimizer: Record
    weights: Callable[[Model, Arrays], Arrays] | None = None
    is_thin: bool = False


def _centred(size: float, model: Model, own: Arrays) -> Arrays:
    """From small weights, some filters stay idle and others run away."""
    kernel = own["Dense/kernel"].copy()
    each = np.arange(kernel.shape[1])
    # Signs and conjugates change nothing, so a quarter of the circle has all phases.
    kernel[each % len(kernel), each] += size * np.exp(0.5j * np.pi * (each + 0.5) / len(each))
    return own | {"Dense/kernel": kernel}


def _of_moduli(problem: Problem, model: Any, sampler: Record, optimizer: Record) -> Recipe:
    """No phase ties these filters to each other, so noise moves them further, unless damped."""
    model = model.clone(alpha=1.5 * model.alpha, positive=True, jastrow=True)
    rate = 0.3 * defaults.learning_rate(problem, model)
    damped = {
        "learning_rate": {"kind": "cosine", "start": rate, "end": rate / 20},
        "diag_shift": model.copies() ** 0.5 / 500,
        "weight_decay": 3e-4 / rate,
    }
    start = functools.partial(_centred, _CENTRE / (problem.space.local_size - 1))
    return Recipe(model, sampler, optimizer | damped, start)


def recipe_for(problem: Problem, group: Projector | None, effort: float) -> Recipe:
    """Single precision and half the samples buy four times the effort."""
    space = problem.space
    # Units with imaginary weights hold down the fluctuations of a continuous symmetry.
    phase = space.total is not None
    model: Any = defaults.model(problem, group, 4 * effort, phase)
    model = wavefunction.fitted(model, problem, group)
    sampler, optimizer = {"samples": trials.SAMPLES}, {}
    if phase:
        sampler["sweep"] = math.ceil(space.sites * (space.local_size - 1) / 4)
    if phase and model.invariant:  # without shared weights, its metric costs more than it gains
        optimizer = {"kind": Whitened.kind, "norm_limit": 0.1}
    if phase and model.invariant and group and group.is_positive:
        return _of_moduli(problem, model, sampler, optimizer)
    is_thin = not model.invariant and space.sites >= _THIN_FROM
    return Recipe(model, sampler, optimizer, is_thin=is_thin)
