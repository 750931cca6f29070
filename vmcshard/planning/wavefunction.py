"""Fits a model to its lattice, and builds the projector onto a symmetry sector."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from vmcshard import quantities
from vmcshard.config.types import Model, Symmetry
from vmcshard.errors import InputError
from vmcshard.models.built_in import OnLattice, kind_of, traits
from vmcshard.models.layers import cells_of
from vmcshard.planning import spectrum
from vmcshard.planning.problem import Problem
from vmcshard.symmetry import elements, rotations, search, sectors
from vmcshard.symmetry.cells import Cells
from vmcshard.symmetry.projector import Projector, keeping_order
from vmcshard.symmetry.sectors import is_word

# The limit on a projection's terms times the sites, since their tables are compiled into the
# programs.
_MOST_IMAGES = 2**24


def _can_be_real(problem: Problem, projector: Projector) -> bool:
    """Return whether the Hamiltonian and the projector are real, so that Re ψ may be taken."""
    return problem.rotated.is_real and not np.iscomplexobj(projector.coefficients)


def _found(
    problem: Problem, symmetry: Symmetry, offered: Iterable[np.ndarray], most: int, parity: bool
) -> Projector:
    """Return the projector onto the sector of the state sought, from the `offered` symmetries.

    Its group has at most `most` elements. With `parity`, a small system also has its conserved
    products of Pauli matrices fixed.
    """
    excited = spectrum.sought(problem, symmetry) if problem.lower_states else None
    about = problem.rotated, problem.space, problem.is_stoquastic
    vectors, may_turn = excited and excited.vectors, is_word(symmetry, "auto")
    return search.ground_sector(*about, offered, most, parity, vectors, may_turn)


def _completed(problem: Problem, symmetry: Symmetry, named: Projector, most: int) -> Projector:
    """Return the `named` projector, extended by the other symmetries of the excited state sought.

    It stays as it is if the system is too large for Lanczos, or if no larger group contains it.
    """
    if not search.is_small(problem.rotated, problem.space, len(named)):
        return named
    others = search.candidates(problem.rotated, problem.space, problem.graph)
    found = _found(problem, symmetry, itertools.chain(named.elements, others), most, False)
    if len(found) == len(named) or len(found.within(named.elements, "")) < len(named):
        return named
    return dataclasses.replace(found, description=f"{named.description}, in {found.description}")


def _written_out(problem: Problem, table: Mapping[str, Any]) -> Projector:
    """Return the projector whose terms a printed recipe lists, if it suits this Hamiltonian."""
    table, space = quantities.table("symmetry", table, sectors.KEYS), problem.space
    flags = {key: quantities.flag(key, table.get(key, False)) for key in ("real", "learned")}
    if named := sorted(table.keys() - {"terms", *flags}):
        raise InputError(f"symmetry.terms fix the sector, and so does {named[0]}. Remove one.")
    fix = 'Print the recipe again for this problem, or set symmetry = "auto".'
    try:
        projector = Projector.from_record(
            {"sector": "the terms listed", "terms": table["terms"]} | flags
        )
        is_whole = (np.sort(projector.elements, axis=1) == np.arange(space.sites + 2)).all()
    except (ValueError, TypeError, IndexError, AttributeError):
        is_whole = False
    if not (is_whole and np.isfinite(projector.coefficients).all()):
        raise InputError(f"symmetry.terms are no permutations of these {space.sites} sites. {fix}")
    operators = problem.rotated, problem.unsigned
    if projector.turns is None:
        suits = any(elements.are_symmetries(projector.elements, h, space) for h in operators)
    else:
        turns = rotations.Turns(problem.rotated, space)
        suits = list(map(turns.of, projector.elements)) == projector.turns.tolist()
    if not suits:
        raise InputError(f"The Hamiltonian lacks some of the symmetries in symmetry.terms. {fix}")
    return projector


def _projector(
    problem: Problem, symmetry: Symmetry, most: int, parity: bool, own_model: bool
) -> Projector | None:
    """Return the projector that the `symmetry` setting asks for, or None if it asks for none."""
    if is_word(symmetry, "none"):
        return None
    space, written = problem.space, problem.unsigned
    if isinstance(symmetry, Mapping) and "terms" in symmetry:
        return _written_out(problem, symmetry)
    if isinstance(symmetry, Mapping):
        sector = sectors.explicit(symmetry, written, space, problem.graph)
        projector = Projector.as_written(*sector, problem.sign, space)
        if problem.lower_states and problem.is_small and not own_model:
            projector = _completed(problem, symmetry, projector, most)
        if symmetry.get("real") is None or not quantities.flag("real", symmetry["real"]):
            return projector
        if not _can_be_real(problem, projector):
            raise InputError(
                "real = true needs a Hamiltonian with real matrix elements and a sector with real "
                "characters, such as momentum 0 or π. Leave it out."
            )
        return projector.real_part()
    rotated = problem.rotated
    if is_word(symmetry, "auto"):
        offered = search.candidates(rotated, space, problem.graph)
        return _found(problem, symmetry, offered, most, parity)
    named = sectors.named(symmetry, written, space, problem.graph)
    found = _found(problem, symmetry, named, sectors.MOST_ELEMENTS, False)
    if elements.are_symmetries(named, rotated, space):
        return found
    words = f"{found.description}, without those that the sign rule breaks"
    return dataclasses.replace(found, description=words)


def projector_for(
    problem: Problem, symmetry: Symmetry, own_model: bool, real: bool, most: int
) -> Projector | None:
    """Return the projector for the `symmetry` setting, or None if it asks for none.

    Args:
        own_model: whether the user chose the model.
        real: whether to take the real part of ψ, where that is possible.
        most: the most symmetries that "auto" may take.
    """
    # Parity's minus signs would hide that a user's model is positive where it must not be.
    parity = not own_model or real or problem.is_stoquastic
    found = _projector(problem, symmetry, most, parity, own_model)
    if real and found and not found.real and _can_be_real(problem, found):
        return found.real_part()
    return found


def fitted(given: Model, problem: Problem, projector: Projector | None) -> Model:
    """Return a built-in model with its open fields filled in to suit the problem.

    Any other model is returned as it is.
    """
    if not kind_of(given):
        return given
    if not isinstance(given, OnLattice):
        return traits(given).adapted(problem.space, problem.bond_graph, problem.rotated, projector)
    model: Any = given
    if model.graph is None and model.needs_graph():
        model = model.clone(graph=problem.bond_graph)
    if model.graph is not None and model.graph.n_nodes != problem.space.sites:
        raise InputError("The model's graph has another number of sites than the Hamiltonian.")
    if model.dtype is None:
        model = model.clone(dtype="float64" if problem.is_positive else "complex128")
    cells = cells_of(model) if model.invariant else Cells.of(model.graph)
    possible = cells is not None and problem.has_translations(cells)
    if model.invariant and not possible:
        raise InputError(
            "A translation-invariant model needs a Hamiltonian and a sign rule with the "
            "translations of the lattice, and these lack them. Set invariant to false."
        )
    if model.invariant is None:
        if cells and possible and projector is not None:
            terms = term_count(model.clone(invariant=True), projector, problem)
            possible = terms > 0 and not projector.learned
        model = model.clone(invariant=possible)
    return model


def invariance(model: Model, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Return the model's symmetries under the sign rule, and the phase that each gives it."""
    own, angles = traits(model).invariance(problem.space), np.array(problem.sign.angles)
    return keeping_order(angles, problem.space, *own) if len(angles) else own


def term_count(model: Model, projector: Projector, problem: Problem) -> int:
    """Return how many terms of the projection are left by the model's own symmetry."""
    return len(projector.reduced(*invariance(model, problem)))


def reduced(projector: Projector | None, model: Model, problem: Problem) -> Projector | None:
    """Return the projector without the terms that the model's own symmetry makes equal.

    The result also carries the phases of any classical order, even if no projector was given. A
    projection that leaves nothing of the model, or has too many terms, is refused.
    """
    space, angles = problem.space, np.array(problem.sign.angles)
    if projector is None and not len(angles):
        return None
    left = (projector or Projector.identity(space.sites)).reduced(*invariance(model, problem))
    left = dataclasses.replace(left, angles=angles if len(angles) else None)
    if not len(left):
        raise InputError(
            f"This model has no part in {left.description}: its own symmetry puts it in "
            "another sector. Set invariant to false, and bias to true for an RBM. Leave out a pair "
            "product's cell and singlet."
        )
    if len(left) * problem.space.sites > _MOST_IMAGES:
        raise InputError(
            f"A projection of {len(left):,} terms on {problem.space.sites:,} sites is too large: "
            f"their product may be {_MOST_IMAGES:,}. Use an invariant model, or a smaller group."
        )
    if len(left) == 1 and not left.masks.any() and not left.real:
        return dataclasses.replace(left, coefficients=np.ones(1), learned=False)
    return left
