"""The `symmetry` argument: groups by name, and sectors by their quantum numbers."""

import numbers
from collections.abc import Mapping
from typing import Annotated, Any, TypeGuard

import netket as nk
import numpy as np

from vmcshard import quantities
from vmcshard.config.types import Symmetry
from vmcshard.errors import InputError
from vmcshard.geometry.distances import vectors_of
from vmcshard.operators.algebra import Operator
from vmcshard.operators.space import Space
from vmcshard.quantities import as_list, checked, whole
from vmcshard.symmetry import elements, search
from vmcshard.symmetry.cells import Cells

NAMES = ("translations", "point_group", "space_group", "spin_flip")
KEYS = ("momentum", "irrep", "spin_flip", "real", "group", "characters", "terms", "learned")
MOST_ELEMENTS = 20_000


def _cells(graph: nk.graph.AbstractGraph, what: str) -> Cells:
    """Return the lattice's cells, or raise an `InputError` if `what` does not suit the graph."""
    if (cells := Cells.of(graph)) is None:
        raise InputError(
            f"The symmetry {what} needs a lattice. Pass a NetKet lattice as graph=, or use "
            'symmetry = "auto", which finds symmetries from the Hamiltonian.'
        )
    if what in ("translations", "momentum") and not any(cells.periodic):
        raise InputError(f"An open lattice has no {what}. Make it periodic, or leave that out.")
    cells.require_tables()
    return cells


def _point_group(graph: nk.graph.AbstractGraph) -> np.ndarray:
    _cells(graph, "point_group")
    if (found := search.point_group(graph)) is None:
        raise InputError(
            "This lattice has no point group, since its shape or its open edges break it. Use "
            'translations alone, or symmetry = "auto", which finds what is left of it.'
        )
    return found


def _require(members: np.ndarray, name: str, operator: Operator, space: Space) -> np.ndarray:
    """Return `members`, or raise an `InputError` if one of them is no symmetry of the operator."""
    if not elements.are_symmetries(members, operator, space):
        raise InputError(
            f"The Hamiltonian, in its sector of total Sz, lacks the symmetry {name}, so its "
            'eigenstates do too. Leave it out, or use symmetry = "auto".'
        )
    return members


def is_word(symmetry: Symmetry, word: str) -> bool:
    """Return whether `symmetry` is the string `word`, in upper or lower case."""
    return isinstance(symmetry, str) and symmetry.lower() == word


def names_sector(symmetry: Symmetry | None) -> TypeGuard[Mapping]:
    """Return whether the setting gives quantum numbers, which need not be the ground state's.

    The keys "real", "terms" and "learned" do not count. The last two come from a printed recipe,
    which lists a projector's terms.
    """
    return isinstance(symmetry, Mapping) and bool(symmetry.keys() - {"real", "terms", "learned"})


def named(
    names: Symmetry, operator: Operator, space: Space, graph: nk.graph.AbstractGraph
) -> list[np.ndarray]:
    """Return elements that generate the groups that `names` asks for.

    `names` is one of `NAMES`, a list of them, or a NetKet permutation group. Raise an `InputError`
    if the operator lacks one of the symmetries.
    """
    if isinstance(names, nk.utils.group.PermutationGroup):
        return list(_require(_given_group(names, space), "of the group given", operator, space))
    found: list[np.ndarray] = []
    for given in as_list(names):
        name, members = quantities.choice("symmetry", given, NAMES), []
        if name == "spin_flip":
            members.append(elements.spin_flip(space.sites))
        if name in ("translations", "space_group"):
            members += list(elements.of(_cells(graph, name).steps))
        if name in ("point_group", "space_group"):
            members += list(elements.of(_point_group(graph)))
        found += list(_require(np.array(members), name, operator, space))
    return found


def _given_group(group: Any, space: Space) -> np.ndarray:
    """Return the elements of a user's NetKet group, after checking that it permutes these sites."""
    if not isinstance(group, nk.utils.group.PermutationGroup) or group.degree != space.sites:
        raise InputError(
            f"group must be a NetKet PermutationGroup on the {space.sites} sites, such as "
            "graph.space_group()."
        )
    return elements.of(group.to_array())


def _wave_vector(momentum: Any, graph: nk.graph.AbstractGraph) -> tuple[np.ndarray, str]:
    """Return the Cartesian wave vector that the setting `momentum` means, and words for it.

    `momentum` holds k·a/π for each lattice vector a. It may be rounded to two decimals, since the
    nearest momentum of the lattice is taken.
    """
    cells = _cells(graph, "momentum")
    given = list(momentum) if isinstance(momentum, list | tuple | np.ndarray) else [momentum]
    if given == [0]:
        given *= len(cells.extent)
    real = all(isinstance(k, numbers.Real) and abs(float(k)) < 1e3 for k in given)
    if not real or len(given) != len(cells.extent):
        raise InputError(
            f"momentum must hold one number for each of the {len(cells.extent)} lattice "
            f"directions, in units of π, not {momentum!r}."
        )
    extent = np.where(cells.periodic, cells.extent, 1)
    options = np.indices(tuple(extent)).reshape(len(extent), -1).T * 2 / extent @ cells.axes.T % 2
    apart = (options - given + 1) % 2 - 1
    miss = apart[np.abs(apart).max(axis=1).argmin()]
    allowed = np.round(given + miss, 12) + 0.0
    if (np.abs(miss) > np.minimum(0.01, 0.2 / (extent.max() if cells.tilt else extent))).any():
        fitting = f"a multiple of {', '.join(f'2/{n}' for n in extent)}"
        if cells.tilt:
            fitting = f"one of {np.round(options[:24], 3).tolist()}{' ...' * (len(options) > 24)}"
        raise InputError(
            f"momentum {given} does not fit this lattice. It is in units of π, and must be "
            f"{fitting}."
        )
    text = f"momentum ({', '.join(f'{k:.4g}' for k in allowed)})π"
    return np.linalg.solve(vectors_of(graph), np.pi * allowed), text


def _row(table: np.ndarray, irrep: Any) -> np.ndarray:
    """Return the row `irrep` of a character table, after checking that it has one."""
    return table[checked("irrep", Annotated[int, whole(0, len(table) - 1)], irrep)]


def _spatial(
    sector: Mapping, space: Space, graph: nk.graph.AbstractGraph
) -> tuple[np.ndarray, Any, list[str]]:
    """Return the elements, characters and describing words of a sector, without its spin flip."""
    irrep = sector.get("irrep")
    words = [] if irrep is None else [f"irrep {irrep}"]
    if "group" in sector:
        members = _given_group(sector["group"], space)
        if "momentum" in sector or (irrep is not None and "characters" in sector):
            raise InputError("With group, give either characters or irrep, and no momentum.")
        characters = sector.get("characters", np.ones(len(members)))
        if irrep is not None:
            characters = _row(sector["group"].character_table(), irrep)
        characters = np.asarray(characters)
        numeric = characters.dtype.kind in "iufc" and np.isfinite(characters).all()
        if characters.shape != (len(members),) or not numeric or not characters.any():
            raise InputError(f"characters must be {len(members)} numbers, one for each element.")
        return members, characters, [f"a group of {len(members)} permutations", *words]
    if "characters" in sector:
        raise InputError("characters needs group, the NetKet group that they belong to.")
    if "momentum" in sector:
        k, text = _wave_vector(sector["momentum"], graph)
        if irrep is None:
            group = graph.translation_group()
            return elements.of(group.to_array()), group.momentum_irrep(k), [text]
        _point_group(graph)
        group = graph.space_group()
        return elements.of(group.to_array()), _row(group.one_arm_irreps(k), irrep), [text, *words]
    if irrep is None:
        return elements.of(np.arange(space.sites)[None]), np.ones(1), []
    members = elements.of(_point_group(graph))
    return (
        members,
        _row(graph.space_group().one_arm_irreps(np.zeros(graph.ndim)), irrep)[: len(members)],
        words,
    )


def explicit(
    sector: Mapping, operator: Operator, space: Space, graph: nk.graph.AbstractGraph
) -> tuple[np.ndarray, np.ndarray, str]:
    """Return the elements, characters and description of a sector given by its quantum numbers.

    The convention is that of NetKet's `SymmExpSum`. Elements whose character is zero are left out.
    The keys "real" and "terms" are allowed, but left to the caller.
    """
    sector = quantities.table("symmetry", sector, KEYS)
    if sector.get("learned") and "terms" not in sector:
        raise InputError("learned needs terms, as a printed recipe lists them. Leave it out.")
    members, characters, words = _spatial(sector, space, graph)
    present = np.abs(characters) > 1e-9
    members, characters = members[present], characters[present]
    _require(members, " with ".join(words), operator, space)
    if (parity := sector.get("spin_flip")) is not None:
        if isinstance(parity, bool) or parity not in (1, -1):
            raise InputError(f"spin_flip must be 1 or -1, not {parity!r}.")
        flip = _require(elements.spin_flip(space.sites)[None], "spin_flip", operator, space)[0]
        members = np.concatenate([members, members[:, flip]])
        characters = np.concatenate([characters, parity * characters])
        words.append(f"spin flip {parity:+g}")
    return members, characters, ", ".join(words)
