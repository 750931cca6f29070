"""Lists the models that get trials where the user has named none, the most promising first."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from vmcshard.config.types import Model
from vmcshard.errors import InputError
from vmcshard.models import PairProduct, Pfaffian
from vmcshard.models.built_in import traits
from vmcshard.models.pair.module import why_unsuited
from vmcshard.models.pair.paired import Paired
from vmcshard.models.pfaffian import starts
from vmcshard.operators import properties, signs
from vmcshard.parallel import exchange
from vmcshard.planning.problem import Problem
from vmcshard.recipes import numbers, rbm
from vmcshard.recipes.budget import Budget
from vmcshard.symmetry import rotations
from vmcshard.symmetry.cells import Cells

_LIQUID_ENERGIES: dict[tuple, list[float]] = {}


class Candidate(NamedTuple):
    """A model that gets trials."""

    model: Model
    problem: Problem
    """The problem, with the sign rule under which the model is tried unless it needs none."""


def classical(problem: Problem) -> Problem:
    """Return the problem with the signs of its classical order, unless a rule is fixed already."""
    if problem.sign_is_open:
        with contextlib.suppress(InputError):
            arguments = problem.hamiltonian, problem.space.sites, problem.graph
            return problem.with_sign(signs.sign_rule("classical", *arguments))
    return problem


def along_axis(problem: Problem) -> Problem:
    """Return the problem with its spins quantised along the axis of a symmetry that turns them.

    Only trials for a large ground state with signs gain by that, and only if no rule is fixed.
    """
    is_hard = not (problem.lower_states or problem.is_stoquastic or problem.is_small)
    if not (is_hard and problem.sign_is_open and problem.may_leave_z):
        return problem
    axis = rotations.axis_of(problem.hamiltonian, problem.space)
    return problem.with_sign(signs.SignRule(axis=axis)) if axis else problem


def _with_cells(
    kind: type[Paired], problem: Problem, are_alike: bool = True
) -> Iterator[Candidate]:
    """Yield pair products or Pfaffians with the smallest cell that holds a flux of π.

    There is one for each boundary condition. With `are_alike`, conditions that differ only by
    exchanging equal directions count once. On a large lattice with open directions, models with
    `bulk` come first: their weights repeat along those directions too, and so few weights soon find
    one order for the whole lattice. A graph without the Hamiltonian's translations gets one model,
    which shares no weights.
    """
    cells, model = Cells.of(problem.graph), cast(Any, kind)
    if cells is None or not problem.has_translations(cells):
        yield Candidate(model(), problem)
        return
    sides = list(zip(cells.extent, cells.periodic, strict=True))
    cell = tuple(next((k for k in range(2, n) if p and n % k == 0), n) for n, p in sides)
    # Round an odd number of cells, a change of sign from cell to cell removes a twist.
    choices = [(False, True)[: 2 - n // k % 2] for n, k in zip(cells.extent, cell, strict=True)]
    twists = [
        twist if any(twist) else None
        for twist in sorted(itertools.product(*choices), key=lambda twist: -math.prod(twist))
        if not are_alike or len(set(sides)) > 1 or list(twist) == sorted(twist)
    ]
    inner = tuple(k if p else min(k, 2) for k, (_, p) in zip(cell, sides, strict=True))
    if inner != cell and cells.sites >= numbers.PAIRS_FROM:
        yield from (Candidate(model(inner, twist, bulk=True), problem) for twist in twists)
    for twist in twists:
        yield Candidate(model(cell if cell != cells.extent else None, twist), problem)


def _rbm(problem: Problem, budget: Budget, shared: bool = False) -> Candidate:
    """Return an RBM for trials, which has room for either sector of the spin flip."""
    group = rbm.projector_for(problem, "auto", named=False, real=False)
    group = group and dataclasses.replace(group, learned=False)
    model = rbm.sized(problem, group, budget.growth / 2, shared=shared, room=budget.room)
    return Candidate(traits(model).without_flip_symmetry(), problem)


def _can_pair(problem: Problem) -> bool:
    return not why_unsuited(problem.space) and problem.space.sites <= numbers.MOST_PAIRED_SITES


def _free_pfaffians(problem: Problem) -> list[Candidate]:
    """Return the Pfaffians for spins 1/2 with a free total Sz, the lowest mean-field energy first.

    Those with `bulk` lead, and of equal energies only one is kept. The order matters, since a short
    run tries only the first, and a small Kitaev torus ends a percent higher with the others.
    """
    space = problem.space
    if space.total is not None or space.local_size > 2 or space.sites > numbers.MOST_PAIRED_SITES:
        return []
    if len(found := list(_with_cells(Pfaffian, problem, are_alike=False))) == 1:
        return found
    models: list[Any] = [candidate.model for candidate in found]
    # The first call comes before any ranks part into teams, so that all get the same order.
    if (key := (problem.fingerprint, problem.sign.axis, repr(models))) not in _LIQUID_ENERGIES:
        placed = [model.clone(graph=problem.graph) for model in models]
        _LIQUID_ENERGIES[key] = exchange.on_first_rank(
            lambda: [starts.liquid_energy(model, problem.unsigned, space) for model in placed]
        )
    by_energy: dict[tuple, Candidate] = {}
    for model, energy in zip(models, _LIQUID_ENERGIES[key], strict=True):
        by_energy.setdefault((not model.bulk, energy), Candidate(model, problem))
    return [by_energy[key] for key in sorted(by_energy)]


def has_valence_bonds(problem: Problem) -> bool:
    """Return whether this is an isotropic antiferromagnet that a pair product can describe.

    It is asked only of unfrustrated problems.
    """
    if not (_can_pair(problem) and problem.sign_is_open):
        return False
    written = problem.varying
    if problem.looks_rotated:
        return not properties.commutator_strings(
            signs.undoing_marshall(written).rotate(written), "X"
        )
    return bool(problem.sign.sites) and not properties.commutator_strings(written, "X")


def for_problem(problem: Problem, budget: Budget) -> Iterator[Candidate]:
    """Yield the candidates. The budget sets the size of the RBMs."""
    paired = _can_pair(problem)
    pairs = _with_cells(PairProduct, problem) if paired else iter(())
    yield from itertools.islice(pairs, 1)
    if problem.is_positive:  # a short trial would favour an RBM that later stalls
        yield from pairs
        return
    yield from _free_pfaffians(problem)
    ordered = classical(problem)
    # A determinant cannot hold spins that order in the plane at other angles than 0 and π.
    is_spiral = paired and bool(ordered.sign.angles)
    can_order = is_spiral and problem.space.sites >= numbers.ORDER_FROM
    pfaffians = _with_cells(Pfaffian, ordered) if can_order else ()
    yield from filter(None, itertools.chain(*itertools.zip_longest(pfaffians, pairs)))
    # With the phases of a spiral an RBM starts well and then stalls, where a pair product goes on.
    if ordered.sign != problem.sign and not is_spiral:
        yield _rbm(ordered, budget)
    usual = _rbm(problem, budget)
    # Shared weights afford many more hidden units, but hold only states of one momentum.
    if not paired and (shared := _rbm(problem, budget, True)).model != usual.model:
        yield shared
    yield usual
