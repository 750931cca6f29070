"""Finds the state that a run seeks by Lanczos, where the system is small enough."""

from typing import NamedTuple

import numpy as np

from vmcshard.batching import ceil_div
from vmcshard.config.types import Symmetry
from vmcshard.operators.exact import ROUGH
from vmcshard.operators.space import Space
from vmcshard.planning.lower_state import LowerState
from vmcshard.planning.problem import Problem
from vmcshard.symmetry import search, sectors
from vmcshard.symmetry.exact import lowest_state

_BATCH = 512


class Sought(NamedTuple):
    """The exact state that a run seeks, with its energy."""

    energy: float
    vectors: np.ndarray
    """The amplitudes of this state and then of each lower one, under the problem's sign rule."""


def _amplitudes(other: LowerState, space: Space) -> np.ndarray:
    """Return a lower state's amplitudes on all configurations of `space`.

    They are in the basis of the Hamiltonian as written, and are normalised over the state's own
    space, which may be another.
    """

    def logs(levels: np.ndarray) -> np.ndarray:
        batches = np.resize(levels, (ceil_div(len(levels), _BATCH), _BATCH, space.sites))
        found = [other.final.simulation.log_psi(other.parameters, rows) for rows in batches]
        return np.ravel(found)[: len(levels)] + 1j * np.pi * other.sign.parity(levels)

    own, levels = other.ansatz.space, space.all_levels()
    inside, values = own.contains(levels), np.zeros(len(levels), complex)
    if inside.any():
        whole = logs(own.all_levels())
        top = whole.real.max()
        values[inside] = np.exp(
            (whole if len(whole) == inside.sum() else logs(levels[inside])) - top
        )
        values /= np.linalg.norm(np.exp(whole - top))
    return values


def sought(problem: Problem, symmetry: Symmetry) -> Sought | None:
    """Return the lowest state that is orthogonal to the problem's lower states.

    It lies in the sector that `symmetry` names, if any. The result is None if the system is too
    large for Lanczos.
    """
    if not problem.is_small:
        return None
    space, written, sector = problem.space, problem.unsigned, None
    if sectors.names_sector(symmetry):
        sector = sectors.explicit(symmetry, written, space, problem.graph)
        if not search.is_small(written, space, len(sector[0])):
            return None
    lower = [_amplitudes(other, space) for other in problem.lower_states]
    energy, vector = lowest_state(written, space, sector, lower, ROUGH)
    signs = (-1.0) ** problem.sign.parity(space.all_levels())
    return Sought(energy, signs * np.array([vector, *lower], complex))
