"""Sign rules: ψ(σ) = Π_{i ∈ sites} (−1)^level_i · φ(σ), with the model giving φ.

The engine never multiplies by the sign. It rotates every operator instead, which is the same
thing and keeps a real model real.

Marshall, Proc. R. Soc. A 232, 48 (1955).
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vmcshard.config.types import Graph
from vmcshard.errors import InputError
from vmcshard.geometry import distances
from vmcshard.operators import classical, properties
from vmcshard.operators.algebra import (
    Operator,
    String,
    polynomials,
)
from vmcshard.operators.axis import Axis, along
from vmcshard.operators.span import Span

_MOST_CONFIGURATIONS = 4096


def _rotated(matrix: np.ndarray) -> np.ndarray:
    """Return a one-site matrix conjugated with the sign (−1)^level."""
    signs = (-1.0) ** np.arange(len(matrix))
    return np.outer(signs, signs) * matrix


@dataclass(frozen=True)
class SignRule:
    """The signs or phases that ψ has beyond the model's, or else the axis of the model's spins."""

    sites: tuple[int, ...] = ()
    """The sites that each contribute the sign (−1)^level."""
    angles: tuple[float, ...] = ()
    """The spins' angles in a classical order that is not collinear, and otherwise empty.

    `rotate` and `parity` ignore them. The projector gives their phases to the model instead, so
    that a real Hamiltonian stays real.
    """
    order: str | None = field(default=None, compare=False)
    """The name of the classical order."""
    axis: Axis = ()
    """The axis along which the model's spins are quantised, if that is not z.

    Its configurations are then not those of the Hamiltonian as written, and the rule has no signs.
    """

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "SignRule":
        angles = tuple(record.get("sign_angles") or ())
        axis = tuple(record.get("axis") or ())
        return cls(tuple(record["sign_sites"]), angles, record.get("classical_order"), axis)

    def record(self) -> dict[str, Any]:
        """Return the rule as JSON values, which `from_record` reads back."""
        classical = {"sign_angles": list(self.angles), "classical_order": self.order}
        found = {"sign_sites": list(self.sites)} | (classical if self.order else {})
        return found | ({"axis": list(self.axis)} if self.axis else {})

    def rotate(self, operator: Operator) -> Operator:
        """Return the operator that acts on the model φ as `operator` acts on ψ."""
        operator = along(self.axis, operator)
        return operator.map_sites(_rotated, set(self.sites)) if self.sites else operator

    def turn(self, operator: Operator) -> Operator:
        """Return what `rotate` does, with each spin also turned by its angle."""
        return self.rotate(operator).turned(self.angles)

    def parity(self, levels: Any) -> Any:
        """Return 1 for each configuration (..., sites) whose sign is negative, and else 0."""
        return (levels[..., np.array(self.sites, int)] % 2).sum(axis=-1) % 2


@functools.lru_cache(maxsize=8)
def _configurations(local_size: int, sites: int) -> np.ndarray:
    """Return all configurations of so many sites, or a random sample if they are too many.

    The shape is (sites, configurations).
    """
    if local_size**sites <= _MOST_CONFIGURATIONS:
        return np.indices((local_size,) * sites).reshape(sites, -1)
    shape = sites, _MOST_CONFIGURATIONS
    return np.random.default_rng(0).integers(local_size, size=shape, dtype=np.int8)


@functools.lru_cache(maxsize=1024)
def _distinct_elements(
    local_size: int, change: String, element: tuple
) -> list[tuple[list[int], list[complex]]]:
    """Return the distinct nonzero values of the matrix element of one change.

    The values are grouped by which levels change by an odd number, since that decides what a sign
    rule does to them. Each entry holds a flag for every changed site, and a list of values.
    """
    size = 1 + max(site for string in (change, *dict(element)) for site, _ in string)
    states, phi = _configurations(local_size, size), polynomials(local_size)
    feature = functools.cache(lambda site, degree: phi[degree][states[site]])
    values = np.zeros(states.shape[1], complex)
    for string, weight in element:
        values += weight * math.prod(feature(*pair) for pair in string)
    present = np.abs(values) > 1e-12 * np.abs(values).max()
    if local_size % 2 == 0:  # a level that wraps round keeps the parity of the shift
        return [([shift % 2 for _, shift in change], np.unique(values[present]).tolist())]
    odd = np.stack([((states[i] + k) % local_size - states[i]) % 2 for i, k in change], axis=1)
    return [
        (flags.tolist(), np.unique(values[present & (odd == flags).all(axis=1)]).tolist())
        for flags in np.unique(odd[present], axis=0)
    ]


def off_diagonal_elements(operator: Operator) -> Iterator[tuple[tuple[int, ...], complex]]:
    """Yield (sites, value) for each distinct off-diagonal matrix element of each change.

    The value changes its sign once for each of these sites that is in the sign rule.
    """
    for change, element in operator.by_change.items():
        if not change:
            continue
        support = sorted({site for string in (change, *element) for site, _ in string})
        rank = {site: index for index, site in enumerate(support)}
        local = [tuple((rank[site], k) for site, k in string) for string in (change, *element)]
        # In this unit, bonds that differ only in their coupling are worked out once.
        unit = max(map(abs, element.values()))
        pieces = tuple(zip(local[1:], (weight / unit for weight in element.values()), strict=True))
        for odd, values in _distinct_elements(operator.local_size, local[0], pieces):
            sites = tuple(site for (site, _), flag in zip(change, odd, strict=True) if flag)
            yield from ((sites, unit * value) for value in values)


def _is_real(value: complex) -> bool:
    return abs(value.imag) <= 1e-12 * abs(value)


def is_stoquastic(operator: Operator) -> bool:
    """Return whether no off-diagonal element is positive or complex.

    Such an operator has a ground state without negative amplitudes.
    """
    return all(_is_real(value) and value.real < 0 for _, value in off_diagonal_elements(operator))


def has_known_signs(operator: Operator) -> bool:
    """Return whether `off_diagonal_elements` cannot have missed a sign.

    It only samples an element that depends on very many spins. That is safe if the element's
    constant outweighs all its other terms, or if it has only one, for spins 1/2.
    """
    size = operator.local_size
    for change, element in operator.by_change.items():
        support = {site for string in (change, *element) for site, _ in string}
        if change and size ** len(support) > _MOST_CONFIGURATIONS:
            rest = sum(abs(weight) for string, weight in element.items() if string)
            if size > 2 or (len(element) > 1 and abs(element.get((), 0)) < rest):
                return False
    return True


def _equation(sites: Iterable[int], odd: bool = True) -> int:
    """Return the condition that an odd, or else an even, number of these sites is in a sign rule.

    It is a bit vector with the parity in bit 0, and site i in bit i + 1.
    """
    return sum(2 << site for site in sites) + int(odd)


class _Parities(Span):
    """A system of the conditions that `_equation` makes."""

    def impose(self, equations: Iterable[int]) -> bool:
        """Add the equations, and return whether that succeeded.

        None is added if they contradict the earlier ones or each other.
        """
        before = len(self.rows)
        for equation in equations:
            if self.add(equation) and 0 in self.rows:  # that row says 0 = 1
                while len(self.rows) > before:
                    self.rows.popitem()
                return False
        return True

    def solve(self) -> SignRule:
        """Return a rule that satisfies the equations, without the sites that they leave free."""
        (chosen,) = self.orthogonal(1)
        return SignRule(tuple(bit - 1 for bit in sorted(self.rows) if chosen >> bit & 1))


def _strength(value: complex) -> float:
    """Return the modulus to ten digits, so that values which differ by rounding compare equal."""
    return float(f"{abs(value):.9e}")


def _automatic(operator: Operator, wanted: int = -1) -> SignRule:
    """Return a rule that makes the real off-diagonal elements negative, the strongest first.

    Those that contradict stronger ones are passed over. With `wanted` = 1 the elements are made
    positive instead.

    Elements of equal size are cured together or not at all, so that the rule has the symmetry of
    the lattice: Marshall's on a J1-J2 square lattice, and none on a triangular one.
    """
    elements = [(sites, v) for sites, v in off_diagonal_elements(operator) if _is_real(v)]
    elements.sort(key=lambda pair: -abs(pair[1]))
    parities, involved = _Parities(), len({site for sites, _ in elements for site in sites})
    for _, equal in itertools.groupby(elements, lambda pair: _strength(pair[1])):
        parities.impose(sorted({_equation(sites, v.real * wanted < 0) for sites, v in equal}))
        if len(parities.rows) == involved:
            break
    return parities.solve()


def undoing_marshall(operator: Operator) -> SignRule:
    """Return the rule that gives the strongest bonds the positive elements of an antiferromagnet.

    It undoes a Marshall rotation that is already written into the operator.
    """
    return _automatic(operator, 1)


def _nearest_bonds(operator: Operator, graph: Graph) -> list[tuple[int, ...]]:
    """Return the bonds whose ends Marshall's rule must put on different sublattices.

    These are the graph's nearest neighbours. Without a graph they are the operator's off-diagonal
    bonds: all of them if they are bipartite, and else the strongest.
    """
    if graph is not None:
        return list(distances.nearest_bonds(graph))
    bonds = [(s, _strength(v)) for s, v in off_diagonal_elements(operator) if len(s) == 2]
    if _Parities().impose(_equation(sites) for sites, _ in bonds):
        return [sites for sites, _ in bonds]
    strongest = max(strength for _, strength in bonds)
    return [sites for sites, strength in bonds if strength == strongest]


def _classical(operator: Operator, sites: int, graph: Graph) -> SignRule:
    """Return the rule that has the signs or phases of the operator's classical order.

    If the automatic rule makes the ground state positive, its signs are taken instead, since no
    other phases can then be right.
    """
    rule = _automatic(operator)
    is_exact = is_stoquastic(rule.rotate(operator))
    if properties.commutator_strings(operator, "Z"):
        if is_exact:
            return rule
        raise InputError(
            'sign = "classical" needs a Hamiltonian that conserves total Sz, so that its spins '
            'can order in the xy plane. Use sign = "auto".'
        )
    order = classical.lowest(operator, sites, graph)
    if is_exact:
        return SignRule(rule.sites, order=order.name if order.is_collinear else None)
    if order.is_collinear:
        return SignRule(tuple(np.flatnonzero(np.cos(order.angles) < 0).tolist()), order=order.name)
    return SignRule(angles=tuple(order.angles.tolist()), order=order.name)


def sign_rule(name: str, operator: Operator, sites: int, graph: Graph = None) -> SignRule:
    """Return the sign rule for the operator that `name` in `registry.SIGN_RULES` asks for."""
    if name == "classical":
        return _classical(operator, sites, graph)
    if name == "none":
        return SignRule()
    if name == "auto":
        return _automatic(operator)
    bonds = _nearest_bonds(operator, graph)
    if not bonds:
        raise InputError('sign = "marshall" needs bonds. Pass the graph, or use sign = "auto".')
    parities = _Parities()
    if not parities.impose(map(_equation, bonds)):
        raise InputError(
            'sign = "marshall" needs two sublattices, but the nearest-neighbour bonds are not '
            'bipartite (they hold a loop of odd length). Use sign = "auto".'
        )
    return parities.solve()


def looks_marshall_rotated(operator: Operator) -> bool:
    """Return whether some bond of spins 1/2 has a positive σᶻσᶻ and a negative σˣσˣ coupling.

    An antiferromagnet looks like that after a Marshall rotation. A large twist can also make σˣσˣ
    negative, but it brings a term σˣσʸ, so such bonds do not count.
    """

    def beside(string: String, *codes: int) -> complex:
        return operator.terms.get(tuple(zip((site for site, _ in string), codes, strict=True)), 0)

    return any(
        weight.real > 0 and beside(string, 2, 2).real < 0 and not beside(string, 2, 3)
        for string, weight in operator.terms.items()
        if [code for _, code in string] == [1, 1]
    )
