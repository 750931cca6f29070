"""The ground state's total Sz, where a run file leaves it open and it can be known.

A model learns a conservation law slowly, and chains within one sector need not learn it at all.
A script's Hilbert space counts as given.
"""

import dataclasses
from collections.abc import Mapping

import netket as nk
import numpy as np

from vmcshard.config.config import Config
from vmcshard.config.sampler import Direct
from vmcshard.config.types import Symmetry
from vmcshard.operators import properties
from vmcshard.operators.exact import ROUGH
from vmcshard.operators.space import Space
from vmcshard.planning.problem import Problem
from vmcshard.planning.records import Record
from vmcshard.symmetry import sectors
from vmcshard.symmetry.exact import lowest_state

_MOST_ELEMENTS = 4 * 10**7


def within(problem: Problem, total_sz: float | None) -> Problem:
    """Return the problem in the sector with that total Sz, or with a free Sz for None."""
    hilbert = nk.hilbert.Spin(problem.space.spin, problem.space.sites, total_sz=total_sz)
    return dataclasses.replace(problem, space=Space.of(hilbert), sz_is_open=False)


def _can_be_fixed(problem: Problem) -> bool:
    """Return whether the total Sz is conserved and free, in a space without a constraint.

    With a constraint, exchanges might not reach all the configurations that it allows.
    """
    is_plain = isinstance(problem.space.hilbert, nk.hilbert.Spin) and not problem.space.constraint
    return is_plain and problem.has_free_total_sz


def as_stored(problem: Problem, settings: Record) -> Problem:
    """Return the problem in the sector that a stored run of it chose."""
    stored = settings["hamiltonian"]
    is_same_space = (stored["sites"], stored["spin"]) == (problem.space.sites, problem.space.spin)
    if is_same_space and stored["total_sz"] is not None and _can_be_fixed(problem):
        return within(problem, stored["total_sz"])
    return problem


def with_lower_states(problem: Problem) -> Problem:
    """Return an excited state's problem in the sector that trials chose for the ground state."""
    if not (problem.sz_is_open and problem.lower_states):
        return problem
    total_sz, space = problem.lower_states[0].ansatz.space.total_sz, problem.space
    return within(problem, None if abs(total_sz or 0) == space.sites * space.spin else total_sz)


def _lanczos_can_tell(problem: Problem, symmetries: int) -> bool:
    """Return whether Lanczos is fast enough over all values of Sz, with so many symmetries.

    Together these have about five times the states of one sector, so the limit is higher than
    that of `Problem.is_small`.
    """
    changes = max(len(problem.hamiltonian.by_change), problem.space.sites, symmetries)
    return problem.space.dimension * changes <= _MOST_ELEMENTS


def _by_lanczos(problem: Problem, named: tuple | None) -> float:
    """Return the total Sz of the lowest state in any `named` sector. Of several, the least |Sz|."""
    space = problem.space
    _, amplitudes = lowest_state(problem.hamiltonian, space, named, tolerance=ROUGH)
    weights = np.bincount(space.all_levels().sum(axis=1), np.abs(amplitudes) ** 2)
    # Degenerate sectors all have some weight.
    return float(min(space.sites * space.spin - np.flatnonzero(weights > 1e-4), key=abs))


def _flips_spins(symmetry: Symmetry | None) -> bool:
    """Return whether the setting names the spin flip, which leaves any sector but Sz = 0."""
    if isinstance(symmetry, Mapping):
        return "spin_flip" in symmetry
    return "flip" in str(symmetry).lower()


def in_ground_sector(
    config: Config, problem: Problem, lowest: bool, excited: bool
) -> tuple[Problem, list[str]]:
    """Return the problem at the ground state's total Sz, and what to say of that.

    Where neither a theorem nor Lanczos can tell, the problem's `sz_is_open`, and trials decide.
    Sz stays free if the sampler or a symmetry that is named needs that.

    Args:
        lowest: whether a theorem puts the ground state at the smallest |Sz|.
        excited: whether the run seeks an excited state, which a sector of one state lacks.
    """
    space, count = problem.space, len(config.stages or [None])
    parts = [config.recipe.stage(index, count) for index in range(count)]
    samplers = [part.sampler or {} for part in parts]
    leaves_sectors = any(s.get("move") == "flip" or s.get("kind") == Direct.kind for s in samplers)
    if leaves_sectors or not _can_be_fixed(problem):
        return problem, []
    last, named = parts[-1].symmetry, None
    if sectors.names_sector(last):
        named = sectors.explicit(last, problem.hamiltonian, space, problem.graph)
    least, largest = space.spin * space.sites % 1, space.spin * space.sites
    flips = any(_flips_spins(part.symmetry) for part in parts)
    if not named and (lowest or properties.is_isotropic(problem.hamiltonian)):
        total_sz, why = least, "as in any such XXZ model"
    elif _lanczos_can_tell(problem, len(named[0]) if named else 1):
        total_sz, why = _by_lanczos(problem, named), "found by Lanczos"
    elif named or flips:
        return problem, []
    else:
        return dataclasses.replace(within(problem, least), sz_is_open=True), []
    if (flips and total_sz) or (excited and abs(total_sz) == largest):
        return problem, []
    note = f"taking the ground state's sector, total_sz = {total_sz:g}, {why}"
    return within(problem, total_sz), [note]
