"""The ground state's total Sz, where a run file leaves it open and it can be known.

A model learns a conservation law slowly, and chains within one sector need not learn it at all.
A script's Hilbert space counts as given.
"""

import dataclasses

import netket as nk
import numpy as np

from vmcshard.config.config import Config
from vmcshard.config.sampler import Metropolis
from vmcshard.config.stage import Stage
from vmcshard.models.built_in import traits
from vmcshard.operators import exact
from vmcshard.operators.space import Space
from vmcshard.planning.problem import Problem

_MOST_ELEMENTS = 4 * 10**7


def within(problem: Problem, total_sz: float) -> Problem:
    hilbert = nk.hilbert.Spin(problem.space.spin, problem.space.sites, total_sz=total_sz)
    return dataclasses.replace(problem, space=Space.of(hilbert))


def _lanczos_can_tell(problem: Problem) -> bool:
    """Over all values of Sz, there are five times the states of a problem that `is_small`."""
    changes = max(len(problem.hamiltonian.by_change), problem.space.sites)
    return problem.space.dimension * changes <= _MOST_ELEMENTS


def _by_lanczos(problem: Problem) -> float | None:
    space, hamiltonian = problem.space, problem.hamiltonian
    if not _lanczos_can_tell(problem):
        return None
    _, amplitudes = exact.ground_state(hamiltonian, space)
    weights = np.bincount(space.all_levels().sum(axis=1), np.abs(amplitudes) ** 2)
    largest = space.sites * space.spin
    # Degenerate sectors all have some weight. A polarised state leaves chains nothing to do.
    found = min((largest - total for total in np.flatnonzero(weights > 1e-4)), key=abs)
    return float(found) if abs(found) < largest else None


def in_ground_sector(
    config: Config, problem: Problem, lowest: bool, likely: bool = False
) -> tuple[Problem, list[str]]:
    """In that sector, if the model is the default or a pair product, with no symmetry or move.

    Args:
        lowest: whether a theorem puts the ground state at the smallest |Sz|.
        likely: whether to assume that, where Lanczos cannot tell.
    """
    space = problem.space
    parts: list[Config | Stage] = [config, *(config.stages or ())]
    moves = [part.sampler.move for part in parts if isinstance(part.sampler, Metropolis)]
    model = None if traits(config.model).has_signs else config.model
    named = [model, *moves, *(part.symmetry for part in parts)]
    if any(choice is not None for choice in named) or not problem.has_free_total_sz:
        return problem, []
    if not isinstance(space.hilbert, nk.hilbert.Spin) or space.constraint:
        return problem, []
    least = space.spin * space.sites % 1
    if likely and not lowest and not _lanczos_can_tell(problem):
        return within(problem, least), [
            f"assuming the lowest sector, total_sz = {least:g}, as is usual for an antiferromagnet "
            "without a field; scan total_sz to make sure"
        ]
    total_sz = least if lowest else _by_lanczos(problem)
    if total_sz is None:
        return problem, []
    why = "as in any such XXZ model" if lowest else "found by Lanczos"
    note = f"taking the ground state's sector, total_sz = {total_sz:g}, {why}"
    return within(problem, total_sz), [note]
