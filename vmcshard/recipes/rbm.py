"""Sizes the default RBM, and the group of symmetries that it is projected onto."""

import math
from typing import Any

import numpy as np

from vmcshard.config.types import Symmetry
from vmcshard.models import RBM
from vmcshard.planning import wavefunction
from vmcshard.planning.problem import Problem
from vmcshard.recipes import numbers
from vmcshard.recipes.budget import Budget
from vmcshard.symmetry import elements
from vmcshard.symmetry.cells import Cells
from vmcshard.symmetry.projector import Projector
from vmcshard.symmetry.sectors import is_word


def _is_real(problem: Problem) -> bool:
    """Return whether real weights suffice. Above spin 1/2 they cannot favour a middle level."""
    return problem.is_positive and problem.space.local_size == 2


def _units(problem: Problem, growth: float, real: bool) -> float:
    """Return how many hidden units all terms of the projection together can afford."""
    ratios = len(problem.rotated.by_change) + 2 * problem.space.sites
    growth /= numbers.CONSTRAINED_COST if problem.space.constraint else 1
    return growth * numbers.WORK / ratios / (1 if real else numbers.COMPLEX_COST)


def _translations(problem: Problem) -> np.ndarray | None:
    """Return the lattice's translations, or None if H lacks them or their table is too large."""
    cells = Cells.of(problem.graph) if problem.space.sites <= numbers.MOST_SYMMETRIC_SITES else None
    return cells.translations if cells and problem.has_translations(cells) else None


def can_share_weights(problem: Problem) -> bool:
    """Return whether the Hamiltonian has translations, which can share an RBM's weights."""
    translations = _translations(problem)
    return translations is not None and len(translations) > 1


def _most_symmetries(problem: Problem, named: bool) -> int:
    """Return the order of the largest group that "auto" may use."""
    sites, translations = problem.space.sites, _translations(problem)
    if sites > numbers.MOST_SYMMETRIC_SITES:
        return 2
    most = numbers.SYMMETRIES_A_SITE * sites
    if not named:
        copies = len(translations) if problem.is_stoquastic and translations is not None else 0
        affordable = 2 * _units(problem, 1, _is_real(problem)) / (numbers.FEWEST_UNITS * sites)
        most = int(max(affordable, 2 * sites, numbers.SYMMETRIES_A_SITE * copies))
    return min(most, 2 * numbers.MOST_SYMMETRIC_SITES**2 // sites)


def projector_for(
    problem: Problem,
    symmetry: Symmetry,
    named: bool,
    real: bool,
    affordable: float = math.inf,
) -> Projector | None:
    """Return the projector for a `symmetry` setting, with as many terms as the model can afford.

    Args:
        named: whether the user has named the model.
        real: whether to take the real part of ψ, where that is possible.
        affordable: a further limit on the number of symmetries that "auto" may take.
    """
    most = int(min(_most_symmetries(problem, named), affordable))
    return wavefunction.projector_for(problem, symmetry, named, real, most)


def takes_real_part(problem: Problem, symmetry: Symmetry) -> bool:
    """Return whether the default model uses Re ψ.

    An excited state does not, because the pre-training that this needs would leave its sector.
    """
    return is_word(symmetry, "auto") and not problem.is_stoquastic and not problem.lower_states


def _without_spin_flip(problem: Problem, projector: Projector) -> Projector | None:
    """Return the projector without its spin flip, or None unless the sector is even under that.

    An RBM without biases is even by itself, and so needs only half of the terms.
    """
    space = problem.space
    if projector.learned or not space.is_centred:
        return None
    flip = np.stack([elements.of(np.arange(space.sites), flag) for flag in (False, True)])
    even = projector.reduced(flip)
    return even if 0 < len(even) < len(projector) else None


def _sharing(problem: Problem, projector: Projector) -> int:
    """Return the number of translations if an invariant RBM lies in the sector, and else 1."""
    if projector.learned or (translations := _translations(problem)) is None:
        return 1
    rest = len(projector.reduced(elements.of(translations)))
    return len(translations) if rest * len(translations) == len(projector) else 1


def starting_scale(problem: Problem) -> float:
    """Return the size of an RBM's random starting weights."""
    return (
        numbers.STARTING_WEIGHTS / math.sqrt(problem.space.sites) / (problem.space.local_size - 1)
    )


def sized(
    problem: Problem,
    projector: Projector | None,
    growth: float = 1,
    phase: bool = False,
    shared: bool = False,
    room: float = 1,
) -> RBM:
    """Return an RBM as large as the cost of a step allows, and no larger than the space needs.

    Args:
        growth: multiplies the cost that is allowed.
        phase: makes the weights complex even for a positive state.
        shared: makes the translations share the weights wherever they can.
        room: multiplies the number of parameters that is allowed without sharing.
    """
    sites, order, real = problem.space.sites, len(projector or [0]), _is_real(problem) and not phase
    even = projector and _without_spin_flip(problem, projector)
    projector = even or projector
    units = _units(problem, growth, real) / len(projector or [0])
    most_complex = numbers.MOST_PARAMETERS / numbers.COMPLEX_COST
    # A sum over translations beats shared weights only while each term can have enough units.
    if phase:
        shared |= min(units, most_complex / sites) < 2 * sites
    else:
        shared |= units < numbers.FEWEST_UNITS * sites * (problem.space.local_size - 1)
    sharing = _sharing(problem, projector) if projector and shared else 1
    if sharing > 1:
        most = min(numbers.MOST_PARAMETERS, numbers.SHARED_WEIGHTS * growth if phase else math.inf)
        filters = int(max(min(units, most / sites), 2))
    else:
        # Only an unprojected RBM has a Gram matrix that needs no Jacobian.
        is_cheap = real or len(projector or [0]) == 1
        most = room * (numbers.MOST_PARAMETERS if is_cheap else most_complex)
        parameters = min(most, numbers.PARAMETERS_A_STATE * problem.space.dimension / order)
        useful = min(parameters / sites, max(2 * sites, numbers.USEFUL_UNITS / order))
        filters = int(max(min(units, max(useful, sites)), numbers.FEWEST_FILTERS))
    return RBM(
        alpha=filters * sharing / sites,
        dtype="float64" if real else "complex128",
        invariant=sharing > 1,
        bias=not even,
        scale=starting_scale(problem),
    )


def for_long_run(problem: Problem, projector: Projector | None, budget: Budget) -> RBM:
    """Return the RBM of a long run on a positive state."""
    # Units with imaginary weights hold down the fluctuations of a continuous symmetry.
    phase, growth = problem.space.total is not None, numbers.LONG_WORK * budget.growth
    model: Any = sized(problem, projector, growth, phase, room=budget.room)
    if phase and model.invariant and projector and projector.is_positive:
        return model.clone(alpha=numbers.MODULI_FILTERS * model.alpha, positive=True, jastrow=True)
    return model
