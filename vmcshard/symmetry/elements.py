"""Permutations of the sites, with or without a flip of all spins.

An element on N sites is an array of N + 2 integers. The first N permute the sites, and the last
two are swapped by a spin flip, so elements compose by indexing. With (U_p f)(σ) = f(σ[p]), the
product U_p U_q is U_{p[q]}.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from vmcshard.operators import properties
from vmcshard.operators.algebra import Operator, String
from vmcshard.operators.space import Space

Group = dict[bytes, tuple[np.ndarray, complex]]
"""A group's elements, keyed by their bytes, each with the eigenvalue of its U in some sector."""


def of(permutations: Any, flip: Any = False) -> np.ndarray:
    """Return permutations (..., sites) as elements, with a spin flip wherever `flip` is true."""
    permutations = np.asarray(permutations, np.int32)
    sites = permutations.shape[-1]
    flips = np.broadcast_to(flip, permutations.shape[:-1]).astype(np.int32)[..., None]
    return np.concatenate([permutations, sites + flips, sites + 1 - flips], axis=-1)


def spin_flip(sites: int) -> np.ndarray:
    return of(np.arange(sites), True)


def flips(elements: np.ndarray) -> np.ndarray:
    """Return whether each element flips all spins."""
    return elements[..., -2] > elements[..., -1]


def act(elements: np.ndarray, levels: Any, count: int) -> Any:
    """Return the image σ[p] of levels (n, sites) under each element p, shape (n, ..., sites).

    `count` is the number of levels of a spin, which a spin flip reverses.
    """
    moved, flipped = levels[:, elements[..., :-2]], flips(elements)[..., None]
    if not flipped.any():
        return moved
    return moved * (1 - 2 * flipped).astype(np.int8) + ((count - 1) * flipped).astype(np.int8)


def products(
    generators: Sequence[tuple[np.ndarray, complex]], sites: int
) -> Iterator[tuple[np.ndarray, complex]]:
    """Yield each element of the generators' group with its eigenvalue, shortest products first.

    Each generator is a pair of an element and its eigenvalue.
    """
    queue = [(of(np.arange(sites)), 1 + 0j)]
    seen = {queue[0][0].tobytes()}
    for element, value in queue:
        yield element, value
        for generator, factor in generators:
            product = element[generator]
            if product.tobytes() not in seen:
                seen.add(product.tobytes())
                queue.append((product, value * factor))


def generated(generators: Sequence[tuple[np.ndarray, complex]], sites: int, most: int) -> Group:
    """Return the group that these (element, eigenvalue) pairs generate.

    The result is empty if the group has more than `most` elements.
    """
    found = list(itertools.islice(products(generators, sites), most + 1))
    return {pair[0].tobytes(): pair for pair in found} if len(found) <= most else {}


def generators_among(members: Iterable[np.ndarray], sites: int) -> Iterator[np.ndarray]:
    """Yield those of the members that the earlier ones do not generate."""
    generators: list[tuple[np.ndarray, complex]] = []
    known = generated([], sites, 1)
    for member in members:
        if member.tobytes() not in known:
            yield member
            generators.append((member, 1))
            known = generated(generators, sites, 10**5)


def is_symmetry(
    element: np.ndarray, operator: Operator, space: Space, turned: Operator | None = None
) -> bool:
    """Return whether the element maps the space to itself and commutes with the operator there.

    A constraint is checked only on the space's `examples`. If the element comes with a turn of the
    spins, `turned` is the operator after that, which the element must bring back.
    """
    image = turned or operator
    if (
        space.constraint
        and not space.contains(act(element, space.examples, space.local_size)).all()
    ):
        return False
    if flips(element):
        if space.total_sz:
            return False
        if space.total is not None:
            image = operator = properties.without_uniform_field(operator, space.sites)
        image = image.map_sites(np.flip)
    target, tolerance = element.tolist(), 1e-12 * operator.scale

    def is_term(string: String, weight: complex) -> bool:
        moved = tuple(sorted((target[site], code) for site, code in string))
        return abs(operator.terms.get(moved, 0) - weight) <= tolerance

    # The map keeps the sum of the squared weights, so no term is left over.
    return all(itertools.starmap(is_term, image.terms.items()))


def are_symmetries(elements: Iterable[np.ndarray], operator: Operator, space: Space) -> bool:
    """Return whether all the elements are symmetries of the operator."""
    return all(is_symmetry(g, operator, space) for g in generators_among(elements, space.sites))
