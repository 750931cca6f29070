"""The models that are tried where the user has named none, the most promising first."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vmcshard.config.types import Model
from vmcshard.errors import InputError
from vmcshard.models import PairProduct
from vmcshard.models.built_in import traits
from vmcshard.models.pair.module import unsuited
from vmcshard.operators import properties, signs
from vmcshard.planning import defaults, wavefunction
from vmcshard.planning.problem import Problem
from vmcshard.symmetry.cells import Cells

# Beyond this, a step of a pair product takes too long to be tried.
_MOST_PAIRED_SITES = 400


class Entrant(NamedTuple):
    model: Model
    problem: Problem
    """With the sign rule that it is tried under, unless the plan gives it another."""


def classical(problem: Problem) -> Problem:
    """With the signs of the classical order, if it has one and the user has named no rule."""
    if problem.sign_is_open:
        with contextlib.suppress(InputError):
            arguments = problem.hamiltonian, problem.space.sites, problem.graph
            return problem.with_sign(signs.sign_rule("classical", *arguments))
    return problem


def _pair_products(problem: Problem) -> Iterator[PairProduct]:
    """The smallest cell that holds a flux of π, with each boundary condition that differs."""
    cells = Cells.of(problem.graph)
    if cells is None or not any(cells.periodic) or not problem.has_translations(cells):
        yield PairProduct()
        return
    cell = tuple(
        next((k for k in range(2, n) if periodic and n % k == 0), n)
        for n, periodic in zip(cells.extent, cells.periodic, strict=True)
    )
    if cell == cells.extent:
        yield PairProduct()
        return
    # Round an odd number of cells, a change of sign from cell to cell removes a twist.
    choices = [(False, True)[: 2 - n // k % 2] for n, k in zip(cells.extent, cell, strict=True)]
    for twist in sorted(itertools.product(*choices), key=lambda twist: -math.prod(twist)):
        if len(set(cells.extent)) > 1 or list(twist) == sorted(twist):
            yield PairProduct(cell, twist if any(twist) else None)


def _rbm(problem: Problem, effort: float, shared: bool = False) -> Entrant:
    """It has room for either sector of the spin flip."""
    group = wavefunction.projector_for(problem, "auto", own_model=False, real=False)
    group = group and dataclasses.replace(group, learned=False)
    model = defaults.model(problem, group, effort / 2, shared=shared)
    return Entrant(traits(model).with_odd_part(), problem)


def _can_pair(problem: Problem) -> bool:
    return not unsuited(problem.space) and problem.space.sites <= _MOST_PAIRED_SITES


def has_valence_bonds(problem: Problem) -> bool:
    """Of an unfrustrated problem: whether it is an isotropic antiferromagnet that pairs serve."""
    if not (_can_pair(problem) and problem.sign_is_open):
        return False
    written = problem.varying
    if problem.looks_rotated:
        return not properties.breaking(signs.unrotating(written).rotate(written), "X")
    return bool(problem.sign.sites) and not properties.breaking(written, "X")


def of(problem: Problem, effort: float) -> Iterator[Entrant]:
    if paired := _can_pair(problem):
        yield from (Entrant(model, problem) for model in _pair_products(problem))
    if problem.is_positive:  # a short trial would favour an RBM that later stalls
        return
    ordered = classical(problem)
    # With the phases of a spiral an RBM starts well and then stalls, where a pair product goes on.
    if ordered.sign != problem.sign and not (paired and np.any(ordered.sign.angles)):
        yield _rbm(ordered, effort)
    usual = _rbm(problem, effort)
    # Shared weights afford many more hidden units, but hold only states of one momentum.
    if not paired and (shared := _rbm(problem, effort, True)).model != usual.model:
        yield shared
    yield usual
