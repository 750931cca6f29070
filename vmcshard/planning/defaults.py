"""Values for whatever the user left out. None depends on the devices."""

import math
from typing import Any

import numpy as np

from vmcshard import models
from vmcshard.batching import ceil_div
from vmcshard.config.merge import Values
from vmcshard.config.optimizer import SPRING, SR, Optimizer, Whitened
from vmcshard.config.sampler import Direct, Metropolis
from vmcshard.config.schedule import Schedule
from vmcshard.config.types import AnyOptimizer, Model, Symmetry
from vmcshard.models.built_in import traits
from vmcshard.optimizers.steering import Steering
from vmcshard.planning.problem import Problem
from vmcshard.sampling.blur import Distribution
from vmcshard.sampling.choice import default_move
from vmcshard.symmetry import elements
from vmcshard.symmetry.cells import Cells
from vmcshard.symmetry.projector import Projector
from vmcshard.symmetry.sectors import is_word

COMPUTE = {"precision": "full", "shortcuts": True, "kernels": True}
# Hidden units times amplitude ratios that one sample may cost, in real numbers.
_WORK = 6e5
_MOST_PARAMETERS, _MOST_COMPLEX = 6000, 2400
# Shared complex weights for a unit of effort. On a chain, the solve limits them.
_SHARED_WEIGHTS = 175
# A table of the translations grows as the square of the sites.
MOST_SYMMETRIC_SITES = 2560
# The rate times the Hamiltonian's size a site. SR turns unstable at about three times this.
_RATE = 0.06
# The weight decay times the rate. Without it, an invariant RBM's filters grow and cancel each other
# on the samples, until ψ has a peak at configurations that no chain has visited.
_DECAY = 5e-4


def _is_real(problem: Problem) -> bool:
    """A real RBM is convex in each spin, so above spin 1/2 it cannot favour a middle level."""
    return problem.is_positive and problem.space.local_size == 2


def _units(problem: Problem, effort: float, real: bool) -> float:
    """Hidden units of all symmetric copies together."""
    ratios = len(problem.hamiltonian.by_change) + 2 * problem.space.sites
    effort /= 4 if problem.space.constraint else 1  # its chains cannot run in the kernels
    return effort * _WORK / ratios / (1 if real else 3)


def _translations(problem: Problem) -> np.ndarray | None:
    cells = Cells.of(problem.graph) if problem.space.sites <= MOST_SYMMETRIC_SITES else None
    return cells.translations if cells and problem.has_translations(cells) else None


def most_symmetries(problem: Problem, own_model: bool, whole: bool = False) -> int:
    """The largest group that "auto" may use. Shared weights make translations cost little.

    A `whole` one holds any plane lattice's space group and the spin flip.
    """
    sites, translations = problem.space.sites, _translations(problem)
    if sites > MOST_SYMMETRIC_SITES:
        return 2
    most = (24 if whole else 16) * sites
    if not own_model:
        shared = 16 * len(translations) if problem.is_stoquastic and translations is not None else 0
        most = int(max(4 * _units(problem, 1, _is_real(problem)) / sites, 2 * sites, shared))
    return min(most, 2 * MOST_SYMMETRIC_SITES**2 // sites)


def _flip_is_even(problem: Problem, projector: Projector) -> Projector | None:
    """What is left to project, if an RBM without biases has the sector's spin flip."""
    space = problem.space
    if projector.learned or not space.is_centred:
        return None
    flip = np.stack([elements.of(np.arange(space.sites), flag) for flag in (False, True)])
    even = projector.reduced(flip)
    return even if 0 < len(even) < len(projector) else None


def _copies(problem: Problem, projector: Projector) -> int:
    """The number of translations, if an invariant RBM lies in the sector; else 1."""
    if projector.learned or (translations := _translations(problem)) is None:
        return 1
    rest = len(projector.reduced(elements.of(translations)))
    return len(translations) if rest * len(translations) == len(projector) else 1


def model(
    problem: Problem,
    projector: Projector | None,
    effort: float = 1,
    phase: bool = False,
    shared: bool = False,
) -> Model:
    """An RBM that is as large as the cost of a step allows, and no larger than the space needs.

    With `phase`, its weights are complex even for a positive state. With `shared`, the
    translations share them wherever they can.
    """
    sites, order, real = problem.space.sites, len(projector or [0]), _is_real(problem) and not phase
    even = projector and _flip_is_even(problem, projector)
    projector = even or projector
    units = _units(problem, effort, real) / len(projector or [0])
    # A sum over translations beats shared weights only while each term can have enough units.
    steps = sites * (problem.space.local_size - 1)
    is_thin = min(units, _MOST_COMPLEX / sites) < 2 * sites if phase else units < 0.6 * steps
    copies = _copies(problem, projector) if projector and (is_thin or shared) else 1
    if copies > 1:
        weights = min(_MOST_PARAMETERS, _SHARED_WEIGHTS * effort if phase else math.inf)
        filters = int(max(min(units, weights / sites), 2))
    else:
        # Only an unprojected RBM has a Gram matrix that needs no Jacobian.
        most = _MOST_PARAMETERS if real or len(projector or [0]) == 1 else _MOST_COMPLEX
        parameters = min(most, 16 * problem.space.dimension / order)
        useful = min(parameters / sites, max(2 * sites, 1000 / order))
        filters = int(max(min(units, max(useful, sites)), 8))
    return models.RBM(
        alpha=(filters * copies + 1e-6) / sites,
        dtype="float64" if real else "complex128",
        invariant=copies > 1,
        bias=not even,
        scale=0.2 / sites**0.5 / (problem.space.local_size - 1),
    )


def symmetry(problem: Problem) -> Symmetry:
    """Of the default model. Only Lanczos can tell an excited state's sector."""
    return "auto" if problem.is_small or not problem.others else "none"


def takes_real_part(problem: Problem, symmetry: Symmetry) -> bool:
    """Of the default model, which is then pre-trained. That would leave an excited sector."""
    return is_word(symmetry, "auto") and not problem.is_stoquastic and not problem.others


def pretraining_steps(projector: Projector | None) -> int:
    return 100 if projector and (projector.learned or not projector.is_positive) else 0


def pretraining_optimizer(problem: Problem, steered: bool) -> SR:
    rate = 2 * _RATE / sizes(problem)[0 if steered else 1]
    return SR(rate, 1e-2, tolerance=1e-5, norm_limit=0.5, steered=steered)


def sizes(problem: Problem) -> tuple[float, float]:
    """Return the size a site of the Hamiltonian's off-diagonal terms, and that of all its terms.

    The two are equal for an isotropic exchange, of which two thirds are off the diagonal.
    """
    varying, sites = problem.varying, problem.space.sites
    moving = 1.5 * problem.energy_scale / sites
    return moving, max(varying.norm / sites, moving)


def steering(problem: Problem) -> Steering:
    """Return the first guess of the mean excitation energy, which a steered run then measures."""
    frequency = 3 * sizes(problem)[0]
    return Steering(frequency, frequency * problem.space.sites**0.5 / 5, problem.is_small)


def _rate(problem: Problem) -> float:
    return _RATE / sizes(problem)[0]


def learning_rate(problem: Problem, model: Model) -> float:
    return _rate(problem) * traits(model).training.rate


def _momentum(problem: Problem) -> float:
    """Above spin 1/2, ψ is made small near zeros of cosh, and more momentum carries it across."""
    if problem.space.local_size > 2:
        return 0.8
    return 0.95 if problem.is_positive else 0.9


def _power(problem: Problem) -> float:
    """The log-weights spread as (2 − power) √N. Only signs are worth that on a large lattice."""
    sites = problem.space.sites
    return round(2 - min(1, 16 / sites if problem.is_positive else 4 / sites**0.5), 2)


def estimating(problem: Problem, sampler: Metropolis) -> list[Distribution]:
    """What estimates may be drawn from, the widest first.

    On a large lattice, uneven weights would soon cost more than half of the error bar.
    """
    if isinstance(sampler, Direct):
        return [Distribution(2, 0.5)]
    sites = problem.space.sites
    width = min(1.6, 20 / sites) * float(np.clip(16 / sites, 0.4, 1))
    return [Distribution(round(2 - share * width, 2), 0.5) for share in (1, 2 / 3, 1 / 3)]


def chains(samples: int, model: Model) -> int:
    """The most, up to the model's own, that waste little when the samples are rounded up."""
    most = min(max(traits(model).training.chains, samples // 8), 256)
    return ceil_div(samples, ceil_div(samples, most))


def sampler(
    asked: Metropolis,
    problem: Problem,
    model: Model,
    chains: int,
    own_model: bool,
    optimizer: AnyOptimizer,
) -> Values:
    # With a model of their own and an optimiser that NetKet has, users expect NetKet's step.
    plain = own_model and not isinstance(optimizer, SPRING)
    # Exchanges of spins 1/2 are never idle. With a model of their own, users expect NetKet's sweep.
    space = problem.space
    training, exchanges = traits(model).training, space.local_size == 2 and space.total is not None
    sweep = (training.sweep or (1 if own_model else 0.5)) if exchanges and not plain else 1
    values: dict[str, Any] = {
        "samples": max(training.samples, chains),
        "sweep": math.ceil(sweep * space.sites),
        "discard": 0,
        "warmup": 10,
        "power": 2 if plain else training.power or _power(problem),
        "blur": 0 if plain else 0.5,
        "move": default_move(problem.space),
        # Neighbouring replicas swap often while their powers differ by about 1/√N.
        "replicas": int(np.clip(2 * space.sites**0.5, 8, 32)),
    }
    if isinstance(asked, Direct):
        values |= {"sweep": 1, "warmup": 0, "power": 2, "move": None}
    return values


def optimizer_kind(model: Model) -> type[SPRING]:
    return Whitened if traits(model).training.whitened else SPRING


def optimizer(asked: Optimizer, problem: Problem, model: Model, own_model: bool) -> Values:
    training = traits(model).training
    rate = 0.01 if asked.kind == "adam" else learning_rate(problem, model)
    # With a model of their own and an optimiser that NetKet has, users expect NetKet's step.
    steered = isinstance(asked, SPRING if own_model else SR)
    if not steered and asked.kind != "adam":
        rate *= np.divide(*sizes(problem)).item()  # such a step must be stable under every term
    # X†X grows with the copies that share a weight, and the shift must keep up.
    copies = traits(model).copies()
    values: dict[str, Any] = {"learning_rate": rate, "diag_shift": copies / 1000, "norm_limit": 0}
    if isinstance(asked, SPRING):
        values |= {
            "learning_rate": Schedule("cosine", rate, rate / 20),
            "norm_limit": training.norm_limit or (0.2 if problem.is_stoquastic else 0.3),
            "momentum": _momentum(problem),
            "weight_decay": _DECAY / rate if copies > 1 else 0,
            "beta": 0.995,
        }
    if asked.kind == SPRING.kind and problem.is_small and not (own_model or problem.others):
        # The samples cover much of a small space, so they bear a longer and a finer step. The
        # penalty of an excited state is too noisy for that.
        values["learning_rate"] = Schedule("cosine", 2 * rate, rate / 10)
        values |= {"diag_shift": values["diag_shift"] / 10, "norm_limit": 0.4}
    if isinstance(asked, Whitened):
        values |= {"diag_shift": copies**0.5 / 5000, "momentum": 0.8, "beta": 0.95}
        values["weight_decay"] = training.decay / rate or values["weight_decay"] / 3
    return values | {"tolerance": 1e-5, "steered": steered}
