"""Chooses the sectors that walkers must search, since they cannot pass from one to another."""

import dataclasses
from typing import NamedTuple

import numpy as np

from vmcshard.operators.connectivity import Sectors
from vmcshard.planning.problem import Problem
from vmcshard.recipes.numbers import MOST_SYMMETRIC_SITES


class Sector(NamedTuple):
    """The configurations whose sum of levels, divided by `divisor`, leaves `remainder`.

    By default these are all configurations.
    """

    remainder: int = 0
    divisor: int = 1

    def among(self, levels: np.ndarray, problem: Problem) -> np.ndarray:
        """Return those of the configurations that are in the sector, or random ones if none is."""
        inside = levels[levels.sum(axis=1) % self.divisor == self.remainder]
        if len(inside):
            return inside
        middle = int(problem.space.sites * problem.space.spin)
        total = middle + (self.remainder - middle) % self.divisor
        return dataclasses.replace(problem.space, total=total).probes(64)


def of(problem: Problem) -> tuple[list[Sector], list[str]]:
    """Return sectors of which one holds the ground state, or else all as one and the reason.

    A mixed population would not do, since chance may wipe out a sector that lies a little lower.
    """
    space, found = problem.space, problem.sectors
    if found == Sectors.ONE or not problem.is_sign_free:
        return [Sector()], []
    if space.sites > MOST_SYMMETRIC_SITES:  # no Jastrow factor can lead walkers away from ψ
        found = Sectors.UNKNOWN
    if found == Sectors.BY_PARITY:
        return [Sector(0, 2), Sector(1, 2)], []
    if found == Sectors.BY_TOTAL_SZ and problem.isotropic_frame:  # every multiplet has that Sz
        return [Sector(int(space.sites * space.spin), space.sites * space.local_size)], []
    if problem.has_free_total_sz:
        return [Sector()], [
            "Walkers keep their total Sz, so their energy is only a bound: another value than "
            "those in ψ may lie lower. Fix total_sz."
        ]
    return [Sector()], [
        "The Hamiltonian may conserve quantities that walkers cannot change, so their energy is "
        "only a bound: other values than those in ψ may lie lower."
    ]
