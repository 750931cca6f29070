"""Values for whatever the user left out. None depends on the devices or on the time allowed."""

import dataclasses
from typing import Any

import numpy as np

from vmcshard import models
from vmcshard.batching import ceil_div
from vmcshard.operators import exact
from vmcshard.optimizers.schedules import Schedule
from vmcshard.optimizers.settings import MARCH, SPRING, Optimizer
from vmcshard.planning.problem import Problem
from vmcshard.sampling.choice import default_move
from vmcshard.sampling.metropolis import Metropolis
from vmcshard.symmetry import elements
from vmcshard.symmetry.cells import Cells
from vmcshard.symmetry.projector import Projector

STEPS = 300
# Hidden units times amplitude ratios that one sample may cost, in real numbers.
_WORK = 1.2e6
_MOST_PARAMETERS = 6000


def fill(settings: Any, values: dict[str, Any]) -> Any:
    """A settings object with `values` in the places that it leaves open."""
    unset = (f.name for f in dataclasses.fields(settings) if getattr(settings, f.name) is None)
    return dataclasses.replace(settings, **{name: values[name] for name in unset if name in values})


def _units(problem: Problem) -> float:
    """Hidden units of all symmetric copies together."""
    ratios = len(problem.hamiltonian.by_change) + 2 * problem.space.sites
    return _WORK / ratios / (1 if problem.is_stoquastic else 3)


def most_symmetries(problem: Problem, model: Any) -> int:
    """The largest group that "auto" may use. Shared weights make translations cost little."""
    sites = problem.space.sites
    if model is not None:
        return 16 * sites
    return int(max(4 * _units(problem) / sites, 2 * sites))


def model(problem: Problem, projector: Projector | None) -> Any:
    """An RBM that is as large as the cost of a step allows, and no larger than the space needs."""
    space, cells = problem.space, Cells.of(problem.graph)
    dtype = "float64" if problem.is_stoquastic else "complex128"
    rbm = models.RBM(dtype=dtype, scale=0.2 / space.sites**0.5)
    terms = order = len(projector) if projector else 1
    if (
        projector
        and not projector.learned
        and 2 * space.first + space.spacing * (space.levels - 1) == 0
    ):
        flip = np.stack([elements.of(np.arange(space.sites), flag) for flag in (False, True)])
        if 0 < len(even := projector.reduced(flip)) < terms:
            rbm, projector, terms = rbm.clone(bias=False), even, len(even)
    units = _units(problem) / terms
    copies = 1
    if projector and cells and units < space.sites / 2 and not projector.learned:
        shared = len(projector.reduced(elements.of(cells.translations)))
        if problem.has_translations(cells) and 0 < shared * len(cells.translations) == terms:
            rbm, copies = rbm.clone(invariant=True), len(cells.translations)
            units = max(units, 4)
    useful = min(_MOST_PARAMETERS, 4 * exact.dimension(space) / order) / space.sites
    filters = int(max(min(units, max(useful, space.sites / copies)), 1 if copies > 1 else 8))
    return rbm.clone(alpha=(filters * copies + 1e-6) / space.sites)


def sampler(asked: Metropolis, problem: Problem) -> Any:
    samples = asked.samples or max(512, asked.chains or 0)
    # The most chains, up to 256, that waste little when the samples are rounded up.
    chains = asked.chains or ceil_div(samples, ceil_div(samples, 256))
    return fill(
        dataclasses.replace(asked, samples=ceil_div(samples, chains) * chains, chains=chains),
        {
            "sweep": problem.space.sites,
            "discard": 0,
            "warmup": 10,
            "move": default_move(problem.space),
        },
    )


def optimizer(asked: Optimizer | None, problem: Problem) -> Any:
    asked = asked or SPRING()
    # The rate multiplies an energy, so it goes as one over the couplings.
    rate = 0.01 / (1 if asked.kind == "adam" else problem.hamiltonian.scale or 1)
    values: dict[str, Any] = {"learning_rate": rate, "diag_shift": 1e-3, "norm_limit": 0}
    if isinstance(asked, SPRING):
        values = {
            "learning_rate": Schedule("cosine", rate, rate / 20),
            "diag_shift": 1e-3,
            "norm_limit": 0.2,
            "momentum": 0.95 if isinstance(asked, MARCH) else 0.9,
            "beta": 0.995,
        }
    return fill(asked, values | {"tolerance": 1e-5})
