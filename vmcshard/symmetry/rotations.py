"""Symmetries that turn all spins as they permute the sites, as Kitaev's threefold rotation does.

A turn about the axis of quantisation is only a phase of each configuration, so a projection can
have it at no further cost. The element g with the angle θ takes φ(σ) to exp(iθ Σ_i (l_i − S)) φ(τ),
where τ = σ[g] has the levels l.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator

import igraph
import numpy as np
import scipy.linalg
from scipy.spatial.transform import Rotation

from vmcshard.operators import axis as axes
from vmcshard.operators import exact, properties
from vmcshard.operators.algebra import Operator, spin_product
from vmcshard.operators.axis import Axis
from vmcshard.operators.space import Space
from vmcshard.symmetry import elements
from vmcshard.symmetry.projector import STEP, Projector

Turned = tuple[np.ndarray, np.ndarray]
"""A permutation p of the sites and a rotation matrix R, such that ⟨σ_p(i)⟩ = R ⟨σ_i⟩."""
_MOST_TERMS = 20_000
_MOST_ROTATIONS = 24
_TRIED = 64
"""The limit on the permutations that are tried for a turn that makes them a symmetry."""


def permutations(operator: Operator, sites: int) -> Iterator[np.ndarray]:
    """Yield some elements that keep the operator's strength on each set of sites.

    No turn of the spins changes these strengths, so any symmetry is in the group that they span.
    """
    if len(operator.terms) > _MOST_TERMS:
        return
    strengths: dict[tuple[int, ...], float] = defaultdict(float)
    for string, weight in operator.terms.items():
        strengths[tuple(site for site, _ in string)] += abs(weight / (operator.scale or 1)) ** 2
    colours = np.unique(np.round(np.pi * np.array([*strengths.values()]), 9), return_inverse=True)[
        1
    ]
    edges = [(sites + node, site) for node, members in enumerate(strengths) for site in members]
    graph = igraph.Graph(sites + len(strengths), edges)
    found = graph.automorphism_group(color=[0] * sites + (colours + 1).tolist())
    group = elements.products([(elements.of(p[:sites]), 1) for p in found], sites)
    yield from (element for element, _ in itertools.islice(group, 1, _TRIED))


def are_possible(operator: Operator, space: Space) -> bool:
    """Return whether turns about z can add to the symmetries of this operator.

    They cannot if it conserves Sz. An odd number of spins 1/2 is left out, since a full turn
    changes its sign.
    """
    if space.total is not None or space.constraint or space.spin * space.sites % 1:
        return False
    is_short = len(operator.terms) <= _MOST_TERMS
    return is_short and bool(properties.commutator_strings(operator, "Z"))


class Turns:
    """The search for the turn about z that makes an element of `elements` a symmetry."""

    def __init__(self, operator: Operator, space: Space) -> None:
        self.operator, self.space = operator, space
        self._turned = functools.cache(lambda k: operator.turned([-k * STEP] * space.sites))

    @functools.cached_property
    def _steps(self) -> range:
        """The turns that are tried. None is a symmetry by itself, so each element has only one."""
        half, third = (not self.operator.differences(self._turned(k)) for k in (6, 4))
        return range(0, 12, (4 if half else 1) * (3 if third else 1))

    def of(self, element: np.ndarray) -> int | None:
        """Return the element's turn in units of `STEP`, or None if none makes it a symmetry."""
        about = self.operator, self.space
        fitting = (k for k in self._steps if elements.is_symmetry(element, *about, self._turned(k)))
        return next(fitting, None)


def of_group(members: np.ndarray, generators: list[np.ndarray], turns: list[int]) -> list[int]:
    """Return the turn of each member of a group, given those of its generators.

    The members must be in the order of `elements.products`. A spin flip reverses a turn before it.
    """
    found = {members[0].tobytes(): 0}
    for member in members if any(turns) else ():
        for generator, turn in zip(generators, turns, strict=True):
            sense = -1 if elements.flips(generator) else 1
            found[member[generator].tobytes()] = (turn + sense * found[member.tobytes()]) % 12
    return [found.get(member.tobytes(), 0) for member in members]


def _couplings(operator: Operator) -> dict[tuple[int, ...], np.ndarray]:
    """Return the field on each site, and the exchange matrix of each ordered pair of sites."""
    parts, found = axes.components(operator.local_size), dict[tuple[int, ...], np.ndarray]()
    for string, weight in operator.terms.items():
        for factors in itertools.permutations(string) if 0 < len(string) < 3 else ():
            key, tensor = zip(*((site, parts[code]) for site, code in factors), strict=True)
            found[key] = found.get(key, 0) + weight * functools.reduce(np.multiply.outer, tensor)
    return {key: tensor.real / operator.scale for key, tensor in found.items()}


def _rotation(couplings: dict[tuple[int, ...], np.ndarray], element: np.ndarray) -> Rotation | None:
    """Return a rotation R that takes the couplings to those of their sites' images, if one does.

    With a field as the border of a 4×4 matrix, the conditions RM = M'R are linear. They hold for
    the orthogonal factor of any solution too, since each M comes with its transpose.
    """

    def bordered(tensor: np.ndarray) -> np.ndarray:
        matrix = np.zeros((4, 4))
        if tensor.ndim == 2:
            matrix[:3, :3] = tensor
        else:
            matrix[:3, 3] = matrix[3, :3] = tensor
        return matrix

    normal, unit = np.zeros((16, 16)), np.eye(4)
    for key, tensor in couplings.items():
        image = couplings.get(tuple(element[list(key)].tolist()), 0 * tensor)
        rows = np.kron(unit, bordered(tensor).T) - np.kron(bordered(image), unit)
        normal += rows.T @ rows
    is_free = scipy.linalg.block_diag(np.ones((3, 3)), 1).ravel() > 0
    values, vectors = np.linalg.eigh(normal[np.ix_(is_free, is_free)])
    solutions = vectors[:, values < 1e-11 * len(couplings)]
    # Of many solutions, take one near to all-positive entries, which has an axis such as [1, 1, 1].
    *entries, last = solutions @ (solutions.T @ np.sqrt(np.arange(11, 21)))
    matrix = np.reshape(entries, (3, 3)) * np.copysign(1, last)
    if np.linalg.matrix_rank(matrix, 1e-6) < 3:
        return None
    orthogonal = scipy.linalg.polar(matrix)[0]
    return Rotation.from_matrix(orthogonal * np.sign(np.linalg.det(orthogonal)))


def axis_of(operator: Operator, space: Space) -> Axis:
    """Return the axis about which a symmetry turns the spins by less than half a turn.

    The axis is empty if there is no such symmetry, except for those that turn about z.
    """
    if not are_possible(operator, space):
        return ()
    couplings, own = _couplings(operator), Turns(operator, space)
    for element in permutations(operator, space.sites):
        if own.of(element) is not None or not (rotation := _rotation(couplings, element)):
            continue
        if not 0.1 < rotation.magnitude() < np.pi - 0.1:
            continue
        # Rounded, an axis such as [1, 1, 1] has the same bits for all couplings and machines.
        vector = np.round(rotation.as_rotvec() / np.abs(rotation.as_rotvec()).max(), 13)
        vector *= np.sign(vector @ [1e-6, 1e-3, 1])
        axis = tuple((vector / math.hypot(*vector) + 0).tolist())
        if Turns(axes.along(axis, operator), space).of(element) is not None:
            return axis
    return ()


def of_projector(projector: Projector, axis: Axis) -> list[Turned]:
    """Return the terms of a projector that turn the spins, with rotations in the user's axes."""
    spins = [axes.along(axis, Operator.collect(2, spin_product(2, {0: a}))) for a in "XYZ"]

    def vectors(operators: list[Operator]) -> np.ndarray:
        weights = [[each.terms.get(((0, code),), 0) for code in range(4)] for each in operators]
        return (weights @ axes.components(2)).real

    assert projector.turns is not None
    kinds = zip(projector.turns.tolist(), elements.flips(projector.elements).tolist(), strict=True)
    found = []
    for (turn, flip), element in dict(zip(kinds, projector.elements, strict=True)).items():
        images = [spin.turned([-turn * STEP]) for spin in spins]
        images = [image.map_sites(np.flip) for image in images] if flip else images
        found.append((element[:-2], vectors(spins) @ vectors(images).T))
    return found


def of_ground_state(operator: Operator, space: Space) -> list[Turned]:
    """Return the symmetries with a turn under which the exact ground state only gains a phase."""
    if not are_possible(operator, space):
        return []
    couplings, found = _couplings(operator), []
    shape = (space.local_size,) * space.sites
    state = functools.cache(lambda: exact.ground_state(operator, space, exact.ROUGH)[1])
    tried = {_key(np.eye(3))}
    for element in permutations(operator, space.sites):
        if elements.is_symmetry(element, operator, space):
            continue
        rotation = _rotation(couplings, element)
        if rotation is None or _key(rotation.as_matrix()) in tried:
            continue
        tried.add(_key(rotation.as_matrix()))
        image, unitary = state().reshape(shape), axes.unitary(shape[0], rotation.as_rotvec())
        for _ in shape:
            image = np.tensordot(image, unitary, (0, 1))
        image = np.moveaxis(image, range(space.sites), element[:-2])
        if abs(np.vdot(state(), image)) > 0.999:
            found.append((element[:-2], rotation.as_matrix()))
    return found


def _key(rotation: np.ndarray) -> bytes:
    return (np.round(np.pi * rotation, 5) + 0).tobytes()


def generated(generators: list[Turned]) -> tuple[Turned, ...]:
    """Return a product of these symmetries for each rotation that they give, but the identity."""
    queue, seen, found = list(generators), {_key(np.eye(3))}, list[Turned]()
    for permutation, rotation in queue:
        if _key(rotation) not in seen and len(found) < _MOST_ROTATIONS - 1:
            seen.add(_key(rotation))
            found.append((permutation, rotation))
            queue += [(permutation[p], rotation @ other) for p, other in generators]
    return tuple(found)
