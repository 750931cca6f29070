"""Sizes the default RBM, and the group of symmetries that it is projected onto."""

import math
from typing import Any

import numpy as np

from vmcshard.config.types import Symmetry
from vmcshard.models import RBM
from vmcshard.planning import wavefunction
from vmcshard.planning.problem import Problem
from vmcshard.recipes import numbers
from vmcshard.symmetry import elements
from vmcshard.symmetry.cells import Cells
from vmcshard.symmetry.projector import Projector
from vmcshard.symmetry.sectors import is_word

MOST_SYMMETRIC_SITES = 2560
"""A table of the translations grows as the square of the sites, and beyond this is too large."""


def _is_real(problem: Problem) -> bool:
    """Return whether real weights suffice. Above spin 1/2 they cannot favour a middle level."""
    return problem.is_positive and problem.space.local_size == 2


def _units(problem: Problem, growth: float, real: bool) -> float:
    """Return how many hidden units all terms of the projection together can afford."""
    ratios = len(problem.hamiltonian.by_change) + 2 * problem.space.sites
    growth /= 4 if problem.space.constraint else 1  # its chains cannot run in the kernels
    return growth * numbers.WORK / ratios / (1 if real else 3)


def _translations(problem: Problem) -> np.ndarray | None:
    """Return the lattice's translations, or None if H lacks them or their table is too large."""
    cells = Cells.of(problem.graph) if problem.space.sites <= MOST_SYMMETRIC_SITES else None
    return cells.translations if cells and problem.has_translations(cells) else None


def can_share_weights(problem: Problem) -> bool:
    """Return whether the Hamiltonian has translations, which can share an RBM's weights."""
    translations = _translations(problem)
    return translations is not None and len(translations) > 1


def _most_symmetries(problem: Problem, named: bool, whole: bool) -> int:
    """Return the order of the largest group that "auto" may use."""
    sites, translations = problem.space.sites, _translations(problem)
    if sites > MOST_SYMMETRIC_SITES:
        return 2
    # A square lattice has 16 symmetries a site with the spin flip, and a hexagonal one 24.
    most = (24 if whole else 16) * sites
    if not named:
        shared = 16 * len(translations) if problem.is_stoquastic and translations is not None else 0
        most = int(max(4 * _units(problem, 1, _is_real(problem)) / sites, 2 * sites, shared))
    return min(most, 2 * MOST_SYMMETRIC_SITES**2 // sites)


def projector_for(
    problem: Problem,
    symmetry: Symmetry,
    named: bool,
    real: bool,
    whole: bool = False,
    affordable: float = math.inf,
) -> Projector | None:
    """Return the projector for a `symmetry` setting, with as many terms as the model can afford.

    Args:
        named: whether the user has named the model.
        real: whether to take the real part of ψ, where that is possible.
        whole: whether "auto" has room for any plane lattice's space group.
        affordable: a further limit on the number of symmetries that "auto" may take.
    """
    most = int(min(_most_symmetries(problem, named, whole), affordable))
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
    return numbers.STARTING_WEIGHTS / problem.space.sites**0.5 / (problem.space.local_size - 1)


def sized(
    problem: Problem,
    projector: Projector | None,
    growth: float = 1,
    phase: bool = False,
    shared: bool = False,
) -> RBM:
    """Return an RBM as large as the cost of a step allows, and no larger than the space needs.

    Args:
        growth: multiplies the cost that is allowed.
        phase: makes the weights complex even for a positive state.
        shared: makes the translations share the weights wherever they can.
    """
    sites, order, real = problem.space.sites, len(projector or [0]), _is_real(problem) and not phase
    even = projector and _without_spin_flip(problem, projector)
    projector = even or projector
    units = _units(problem, growth, real) / len(projector or [0])
    # A sum over translations beats shared weights only while each term can have enough units.
    if phase:
        shared |= min(units, numbers.MOST_COMPLEX / sites) < 2 * sites
    else:
        shared |= units < numbers.FEWEST_UNITS * sites * (problem.space.local_size - 1)
    sharing = _sharing(problem, projector) if projector and shared else 1
    if sharing > 1:
        most = min(numbers.MOST_PARAMETERS, numbers.SHARED_WEIGHTS * growth if phase else math.inf)
        filters = int(max(min(units, most / sites), 2))
    else:
        # Only an unprojected RBM has a Gram matrix that needs no Jacobian.
        is_cheap = real or len(projector or [0]) == 1
        most = numbers.MOST_PARAMETERS if is_cheap else numbers.MOST_COMPLEX
        parameters = min(most, 16 * problem.space.dimension / order)
        useful = min(parameters / sites, max(2 * sites, 1000 / order))
        filters = int(max(min(units, max(useful, sites)), 8))
    return RBM(
        alpha=(filters * sharing + 1e-6) / sites,
        dtype="float64" if real else "complex128",
        invariant=sharing > 1,
        bias=not even,
        scale=starting_scale(problem),
    )


def for_long_run(problem: Problem, projector: Projector | None, growth: float) -> RBM:
    """Return the RBM of a long run on a positive state, whose steps are four times as cheap."""
    # Units with imaginary weights hold down the fluctuations of a continuous symmetry.
    phase = problem.space.total is not None
    model: Any = sized(problem, projector, 4 * growth, phase)
    if phase and model.invariant and projector and projector.is_positive:
        # No weight is then spent on cancelling a phase, which pays for half as many filters again.
        return model.clone(alpha=1.5 * model.alpha, positive=True, jastrow=True)
    return model
