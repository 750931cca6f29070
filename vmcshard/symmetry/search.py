"""The symmetries that a Hamiltonian has, and the sector that holds its ground state."""

import contextlib
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import igraph
import netket as nk
import numpy as np

from vmcshard.config.types import Graph
from vmcshard.operators import exact, paulis
from vmcshard.operators.algebra import Operator
from vmcshard.operators.space import Space
from vmcshard.symmetry import elements, rotations
from vmcshard.symmetry.cells import MOST_ENTRIES, Cells
from vmcshard.symmetry.projector import STEP, Projector

# Up to this many matrix elements, Lanczos takes a few seconds.
_MOST_ELEMENTS = 8 * 10**6
_MOST_TERMS = 20_000


def point_group(graph: nk.graph.AbstractGraph) -> np.ndarray | None:
    """Return the lattice's point group as permutations of the sites, or None if it has none.

    NetKet has none for graphs that are no lattices, nor for lattices whose shape breaks it.
    """
    with contextlib.suppress(Exception):
        return np.asarray(graph.point_group().to_array())
    return None


def _automorphisms(operator: Operator, sites: int) -> list[list[int]]:
    """Return generators of the permutations of the sites that leave the operator unchanged.

    They are the automorphisms of a coloured graph, with a node for each site, term and factor.
    """
    colours: dict[Any, int] = defaultdict(lambda: len(colours))
    nodes, edges = [colours["site"]] * sites, []
    for string, weight in operator.terms.items():
        term = len(nodes)
        nodes.append(colours[np.round(weight / (operator.scale or 1) * np.pi, 10) + 0])
        for site, code in string:
            edges += [(term, len(nodes)), (len(nodes), site)]
            nodes.append(colours["factor", code])
    found = igraph.Graph(len(nodes), edges).automorphism_group(color=nodes)
    return [permutation[:sites] for permutation in found]


def candidates(operator: Operator, space: Space, graph: Graph) -> Iterator[np.ndarray]:
    """Yield group elements that may be symmetries of the operator. The caller must check them.

    The most useful come first, since a projection may have room for only some.
    """
    yield elements.spin_flip(space.sites)
    if cells := Cells.of(graph):
        yield from elements.of(cells.steps)
        yield from (elements.of(step[step]) for step in cells.steps)
        if (members := point_group(graph)) is not None:
            yield from elements.of(members)
    if len(operator.terms) <= _MOST_TERMS:
        yield from map(elements.of, _automorphisms(operator, space.sites))


def _symmetries(
    operator: Operator, space: Space, offered: Iterable[np.ndarray], may_turn: bool, known: Callable
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield the offered elements that are symmetries and not `known`, each with the turn 0.

    With `may_turn`, those follow that are symmetries together with a turn or a spin flip.
    """
    failed = []
    for element in itertools.filterfalse(known, offered):
        if elements.is_symmetry(element, operator, space):
            yield element, 0
        else:
            failed.append(element)
    if may_turn and rotations.are_possible(operator, space):
        turns, flip = rotations.Turns(operator, space), elements.spin_flip(space.sites)
        for permutation in itertools.chain(failed, rotations.permutations(operator, space.sites)):
            for element in itertools.filterfalse(known, (permutation, permutation[flip])):
                if (turn := turns.of(element)) is not None:
                    yield element, turn


class _GroundState:
    """An exact lowest state, from which the eigenvalues of symmetries are read one by one.

    If the level is degenerate, each reading narrows the state down to an eigenstate of that
    symmetry. `excited` is as in `ground_sector`.
    """

    def __init__(self, operator: Operator, space: Space, excited: np.ndarray | None) -> None:
        self.space, self.states = space, space.all_levels()
        self.keys = exact.keys(self.states, space.local_size)
        if excited is None:
            excited = exact.ground_state(operator, space, exact.ROUGH)[1].astype(complex)[None]
        self.vector, self.lower = excited[0], excited[1:]
        # An excited state is only as symmetric as the variational states below it.
        self.least, self.slack = (0.25, 0.1) if len(self.lower) else (0.01, 1e-3)
        self.kept: list[tuple[np.ndarray, np.ndarray]] = []

    def eigenvalue(self, element: np.ndarray, turn: int) -> complex | None:
        """Narrow the state down to an eigenstate of the element, and return its eigenvalue.

        Return None if the element leads out of the space, or if no such eigenstate keeps the
        earlier eigenvalues and stays orthogonal to the lower states.
        """
        moved = elements.act(element, self.states, self.space.local_size)
        image = np.searchsorted(self.keys, exact.keys(moved, self.space.local_size))
        if image.max() == len(image) or (self.states[image] != moved).any():
            return None  # it breaks the constraint on a few configurations
        order = len(elements.generated([(element, 1)], self.space.sites, 10**5))
        phases = np.exp(1j * STEP * turn * (moved - self.space.spin).sum(axis=1))
        powers = [self.vector]
        for _ in range(order - 1):
            powers.append(phases * powers[-1][image])
        parts = np.fft.fft(powers, axis=0) / order
        # Real eigenvalues first, since they keep a real model real.
        for m in sorted(range(order), key=lambda m: 2 * m % order != 0):
            if (norm := np.linalg.norm(parts[m])) < self.least:
                continue
            part = parts[m] / norm
            misses = [part[other] - factors * part for other, factors in self.kept]
            if all(
                np.linalg.norm(miss) < self.slack for miss in (*misses, self.lower @ part.conj())
            ):
                self.vector, value = part, complex(np.exp(2j * np.pi * m / order))
                self.kept.append((image, value / phases))
                return value
        return None

    def value_of(self, product: paulis.Product) -> int:
        """Return the product's eigenvalue that has the greater weight, and keep only that part."""
        x, z = product.arrays(self.space.sites)
        image = np.searchsorted(self.keys, exact.keys(self.states ^ x, 2))
        moved = product.phase * (1 - 2 * (self.states @ z % 2)) * self.vector[image]
        value = 1 if np.vdot(self.vector, moved).real > -1e-6 else -1
        self.vector = (part := self.vector + value * moved) / np.linalg.norm(part)
        return value


def _conserved_products(operator: Operator, space: Space, terms: int) -> list[paulis.Product]:
    """Return the products to be fixed by a projection of at most so many terms."""
    if space.total is not None or space.local_size > 2 or space.sites < 3:
        return []
    if not (any(operator.by_change) and is_small(operator, space)):
        return []
    return paulis.commuting(operator, space.sites, terms.bit_length() - 1, bool(space.constraint))


def is_small(operator: Operator, space: Space, symmetries: int = 1) -> bool:
    """Return whether Lanczos takes only seconds, in a sector of a group with so many elements."""
    return space.dimension * max(len(operator.by_change), space.sites, symmetries) <= _MOST_ELEMENTS


def ground_sector(
    operator: Operator,
    space: Space,
    stoquastic: bool,
    offered: Iterable[np.ndarray],
    most: int,
    parity: bool = False,
    excited: np.ndarray | None = None,
    may_turn: bool = False,
) -> Projector:
    """Return the projector onto the ground state's sector, with at most `most` terms.

    The group is generated by those `offered` elements that are symmetries and fit, in their order.

    A stoquastic Hamiltonian has a positive ground state, which every symmetry leaves unchanged.
    For a small one, Lanczos tells. Otherwise the sector is unknown and is left to be learned.
    With `parity`, a small one is also projected onto its conserved products of Pauli matrices,
    which a model can hardly learn. `excited` holds a state to take in the ground state's place,
    and then those that it is orthogonal to. With `may_turn`, a Hamiltonian with signs also gets the
    symmetries that turn the spins about z.
    """
    products = _conserved_products(operator, space, most) if parity else []
    most = max(min(most >> len(products), MOST_ENTRIES // space.sites), 1)
    stoquastic &= excited is None
    ground, can_tell = None, not stoquastic and is_small(operator, space)
    generators: list[tuple[np.ndarray, complex]] = []
    group = elements.generated([], space.sites, 1)
    turns: list[int] = []
    # A turn would not commute with the products.
    may_turn &= not (stoquastic or products)
    about = operator, space, offered, may_turn, lambda element: element.tobytes() in group
    for element, turn in _symmetries(*about):
        if not elements.generated([*generators, (element, 1)], space.sites, most):
            continue
        value: complex | None = 1
        if can_tell:
            ground = ground or _GroundState(operator, space, excited)
            value = ground.eigenvalue(element, turn)
        if value is not None:
            generators.append((element, value))
            turns.append(turn)
            group = elements.generated(generators, space.sites, most)
        if 2 * len(group) > most:  # any further element would at least double it
            break
    members, values = map(np.array, zip(*group.values(), strict=True))
    turns = rotations.of_group(members, [element for element, _ in generators], turns)
    how = "by Perron-Frobenius" if stoquastic else "found by Lanczos"
    if stoquastic or can_tell:
        whose = "ground" if excited is None else "excited"
        text = f"the {whose} state's sector of {len(group)} symmetries, {how}"
        projector = Projector.plain(members, values.conj(), text, turns)
        if products:
            ground = ground or _GroundState(operator, space, excited)
            if stoquastic:  # of degenerate ground states, a positive one has a part in that sector
                ground.vector = np.abs(ground.vector)
            return projector.with_products({p: ground.value_of(p) for p in products})
        return projector
    text = f"{len(group)} symmetries with learned coefficients, since the sector is unknown"
    return dataclasses.replace(Projector.plain(members, values, text, turns), learned=True)
