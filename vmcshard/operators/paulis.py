"""The search for products of Pauli matrices that a Hamiltonian of spins 1/2 conserves.

A product is two sets of sites, held as the bits of integers: those with σˣ or σʸ, and those with
σᶻ or σʸ. Whether two products commute is linear in these bits, so the search is linear algebra.
"""

from typing import NamedTuple

import numpy as np

from vmcshard.operators.algebra import LONGEST_FLIP, Operator, String
from vmcshard.operators.span import Span

# Each product of σᶻ halves the configurations that have an amplitude, which chains must first find.
_MOST_DIAGONAL = 3


class Product(NamedTuple):
    """A product of Pauli matrices, as two integers with a bit for each site."""

    x: int
    """The sites that have σˣ or σʸ."""
    z: int
    """The sites that have σᶻ or σʸ."""

    @classmethod
    def of(cls, string: String) -> "Product":
        return cls(*(sum((code >> k & 1) << site for site, code in string) for k in (1, 0)))

    def commutes(self, other: "Product") -> bool:
        return ((self.x & other.z) ^ (self.z & other.x)).bit_count() % 2 == 0

    def times(self, other: "Product") -> "Product":
        """Return the product of the two, without its phase."""
        return Product(self.x ^ other.x, self.z ^ other.z)

    @property
    def phase(self) -> complex:
        """Return the factor c in (Pψ)(σ) = c Π_z σᶻ ψ(σ with the sites x flipped)."""
        return (1, -1j, -1, 1j)[(self.x & self.z).bit_count() % 4]

    def arrays(self, sites: int) -> tuple[np.ndarray, np.ndarray]:
        """Return x and z with a 0 or 1 for each site."""
        x, z = (np.array([bits >> k & 1 for k in range(sites)], np.int8) for bits in self)
        return x, z


def conserved(operator: Operator, sites: int) -> list[Product]:
    """Return independent products that generate all the conserved ones."""
    terms = Span(p.z << sites | p.x for p in map(Product.of, operator.terms))
    return [Product(*divmod(bits, 1 << sites)) for bits in terms.orthogonal(2 * sites)]


def _diagonal(operator: Operator, sites: int, most: int) -> list[Product]:
    """Return the conserved products of σᶻ that are to be fixed, which are all of them or none.

    Once they are fixed, the chains move only by the operator's own flips of at most `LONGEST_FLIP`
    sites. So none is returned unless these flips generate all the longer ones, nor if there are
    more products than `most` or `_MOST_DIAGONAL`.
    """
    flips = [Product.of(string).x for string in operator.terms]
    short = Span(bits for bits in flips if bits.bit_count() <= LONGEST_FLIP)
    found = [] if any(map(short.add, flips)) else short.orthogonal(sites)
    return [Product(0, bits) for bits in found] if len(found) <= min(most, _MOST_DIAGONAL) else []


def commuting(operator: Operator, sites: int, most: int, diagonal_only: bool) -> list[Product]:
    """Return up to `most` independent conserved products that commute with each other.

    Those of σᶻ alone come first, and with `diagonal_only` there are no others. The flip of all
    spins is left out, since it counts as a symmetry.
    """
    chosen, everything = _diagonal(operator, sites, most), (1 << sites) - 1
    left = [] if diagonal_only else conserved(operator, sites)
    has_flip = all(Product(everything, 0).commutes(Product.of(s)) for s in operator.terms)
    flips, done = Span([everything] * has_flip), 0
    while left and len(chosen) < most:
        for fixed in chosen[done:]:
            clashing = [other for other in left if not other.commutes(fixed)]
            left = [other for other in left if other.commutes(fixed)]
            left += [other.times(clashing[0]) for other in clashing[1:]]
        done = len(chosen)
        left.sort(key=lambda product: -(product.x | product.z).bit_count())
        # Under a real Hamiltonian, both values of an imaginary product have the same energy.
        if left and not ((found := left.pop()).phase.imag and operator.is_real):
            chosen += [found] * flips.add(found.x)
    return chosen
