"""Spin operators in a canonical form: sums of strings of one-site basis operators.

The basis operator with ``code = shift * levels + degree`` has the elements
⟨a|B|b⟩ = φ_degree(a) δ(b, a + shift mod levels), where the φ are orthonormal polynomials of σᶻ.
For spin 1/2 these are 1, σᶻ, σˣ and iσʸ. The form is unique, so questions about an operator
(is it Hermitian, what does it conserve) are comparisons of coefficients.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from vmcshard.errors import InputError

String = tuple[tuple[int, int], ...]
"""A product of basis operators, as (site, code) pairs in the order of sites, without identities."""

Terms = dict[String, complex]
"""A sum of strings, as the coefficient of each."""

MOST_TERMS = 2_000_000
LONGEST_FLIP = 8
"""The most sites that a change taken from an operator may touch if chains are to propose it. Every
proposal costs as much as the longest one."""
# A coefficient below this share of the numbers that it came from is a rounding error.
ROUNDING = 1e-14


@functools.cache
def polynomials(local_size: int) -> np.ndarray:
    """Return the orthogonal polynomials of σᶻ as a table φ[degree, level].

    Each has the mean square 1. φ₀ is 1, and φ₁ is proportional to σᶻ.
    """
    z = np.linspace(1, -1, local_size)
    rows = [np.ones(local_size)]
    for _ in range(local_size - 1):
        row = z * rows[-1]
        for earlier in rows + rows:  # twice, since one pass loses orthogonality at large spin
            row = row - earlier * np.mean(earlier * row)
        rows.append(row / np.sqrt(np.mean(row**2)))
    return np.array(rows)


def basis_matrix(local_size: int, code: int) -> np.ndarray:
    """Return the matrix of the one-site basis operator with that code."""
    shift, degree = divmod(code, local_size)
    return polynomials(local_size)[degree][:, None] * np.roll(np.eye(local_size), shift, axis=1)


def spin_matrix(local_size: int, letter: str) -> np.ndarray:
    """Return the matrix of the one-site operator that a letter names.

    I is the identity, and X, Y and Z are the components of σ = 2S. The letters + and - are S⁺ and
    S⁻, and N is the projector on spin up.
    """
    spin = (local_size - 1) / 2
    m = spin - np.arange(local_size)
    up = np.diag(np.sqrt(spin * (spin + 1) - m[1:] * (m[1:] + 1)), 1)
    return {
        "I": np.eye(local_size),
        "X": up + up.T,
        "Y": -1j * (up - up.T),
        "Z": np.diag(2 * m),
        "+": up,
        "-": up.T,
        "N": np.diag(1.0 * (m == spin)),
    }[letter]


def expand(local_size: int, size: int, matrix: Any) -> list[tuple[tuple[int, ...], complex]]:
    """Expand a dense or sparse matrix on `size` sites in products of the basis operators.

    The result is a list of (codes, coefficient) pairs, with one code for each site.
    """
    entries = scipy.sparse.coo_array(matrix)
    shape = (local_size,) * size
    rows = np.array(np.unravel_index(entries.row, shape))
    shifts = (np.array(np.unravel_index(entries.col, shape)) - rows) % local_size
    distinct, which = np.unique(shifts, axis=1, return_inverse=True)
    pairs = []
    for index, shift in enumerate(distinct.T):
        chosen = which.ravel() == index
        function = np.zeros(shape, complex)
        np.add.at(function, tuple(rows[:, chosen]), entries.data[chosen])
        for _ in range(size):
            function = np.tensordot(function, polynomials(local_size) / local_size, axes=(0, 1))
        for degrees in np.argwhere(np.abs(function) > ROUNDING * np.abs(function).max()):
            codes = tuple((shift * local_size + degrees).tolist())
            pairs.append((codes, complex(function[tuple(degrees)])))
    return pairs


Factor = Sequence[tuple[int, complex]]
"""A one-site operator as (code, coefficient) pairs."""


def factor(local_size: int, matrix: np.ndarray) -> Factor:
    """Expand a one-site matrix in the basis operators."""
    return [(codes[0], weight) for codes, weight in expand(local_size, 1, matrix)]


def multiply_out(
    factors: Mapping[int, Factor], weight: complex
) -> Iterator[tuple[String, complex]]:
    """Yield the strings and coefficients of `weight` times a product of one-site operators.

    `factors` maps each site to its operator.
    """
    sites = sorted(factors)
    _check_size(math.prod(len(options) for options in factors.values()))
    for picks in itertools.product(*(factors[site] for site in sites)):
        string = tuple((site, code) for site, (code, _) in zip(sites, picks, strict=True) if code)
        yield string, weight * math.prod(coefficient for _, coefficient in picks)


@functools.cache
def _spin_factor(local_size: int, word: str) -> Factor:
    matrices = (spin_matrix(local_size, letter) for letter in word)
    return factor(local_size, functools.reduce(np.matmul, matrices))


def spin_product(
    local_size: int, words: Mapping[int, str], weight: complex = 1
) -> Iterator[tuple[String, complex]]:
    """Yield the strings and coefficients of `weight` times a product of spin matrices.

    `words` maps each site to the letters of its `spin_matrix` factors, such as "X" or "XX".
    """
    return multiply_out({site: _spin_factor(local_size, w) for site, w in words.items()}, weight)


def _check_size(terms: int) -> None:
    if terms > MOST_TERMS:
        raise InputError(
            f"The operator expands into more than {MOST_TERMS:,} terms, which is the limit. "
            "Use fewer terms, or fewer factors in its products."
        )


@functools.cache
def _product(local_size: int, left: int, right: int) -> Factor:
    """Return the product of two basis operators on one site, expanded in the basis."""
    return factor(local_size, basis_matrix(local_size, left) @ basis_matrix(local_size, right))


@functools.cache
def _image(function: Callable[[np.ndarray], np.ndarray], local_size: int, code: int) -> Factor:
    """Return `function` of a basis operator's matrix, expanded in the basis."""
    return factor(local_size, function(basis_matrix(local_size, code)))


@dataclass(frozen=True)
class Operator:
    """An operator Σ coefficient · string, on spins that have `local_size` states each."""

    local_size: int
    terms: Terms

    @classmethod
    def collect(cls, local_size: int, pairs: Iterable[tuple[String, complex]]) -> "Operator":
        """Return the sum of (string, coefficient) pairs as an operator.

        Terms that cancel up to rounding are dropped. A term that was tiny to begin with is kept.
        """
        sums: Terms = defaultdict(complex)
        largest: dict[String, float] = defaultdict(float)
        for string, weight in pairs:
            sums[string] += weight
            largest[string] = max(largest[string], abs(weight))
            _check_size(len(sums))
        if not np.isfinite(list(sums.values())).all():
            raise InputError("The operator has a coefficient that is NaN or infinite.")
        kept = (string for string in sorted(sums) if abs(sums[string]) > ROUNDING * largest[string])
        return cls(local_size, {string: sums[string] for string in kept})

    def __add__(self, other: "Operator") -> "Operator":
        return self.collect(self.local_size, [*self.terms.items(), *other.terms.items()])

    def __mul__(self, weight: complex) -> "Operator":
        return self.collect(self.local_size, ((s, weight * c) for s, c in self.terms.items()))

    def __matmul__(self, other: "Operator") -> "Operator":
        _check_size(len(self.terms) * len(other.terms) // 4)

        def pairs() -> Iterator[tuple[String, complex]]:
            for (a, x), (b, y) in itertools.product(self.terms.items(), other.terms.items()):
                left, right = dict(a), dict(b)
                factors = {
                    site: _product(self.local_size, left.get(site, 0), right.get(site, 0))
                    for site in left.keys() | right.keys()
                }
                yield from multiply_out(factors, x * y)

        return self.collect(self.local_size, pairs())

    def map_sites(self, function: Callable, sites: Container[int] | None = None) -> "Operator":
        """Return the operator with each one-site matrix replaced by ``function(matrix)``.

        Only the matrices on `sites` are replaced, if these are given. The function must be linear
        and keep traces, so that no image holds the identity. Its results are cached.
        """

        def image(site: int, code: int) -> Factor:
            is_mapped = sites is None or site in sites
            return _image(function, self.local_size, code) if is_mapped else [(code, 1)]

        images = {pair: image(*pair) for pair in set(itertools.chain.from_iterable(self.terms))}
        if all([code for code, _ in images[pair]] == [pair[1]] for pair in images):
            # Only the coefficients change, as under a sign rule or a flip of spins 1/2.
            scales = {pair: options[0][1] for pair, options in images.items()}
            terms = {s: c * math.prod(map(scales.__getitem__, s)) for s, c in self.terms.items()}
            return Operator(self.local_size, terms)

        def replaced(terms: Terms, k: int) -> Iterator[tuple[String, complex]]:
            for string, weight in terms.items():
                if k >= len(string):
                    yield string, weight
                    continue
                for code, scale in filter(lambda pair: pair[0], images[string[k]]):
                    yield (*string[:k], (string[k][0], code), *string[k + 1 :]), weight * scale

        # One factor at a time: multiplied out at once, a bond of L levels would cost L⁴.
        result = self
        for k in range(max(map(len, self.terms))):
            result = self.collect(self.local_size, replaced(result.terms, k))
        return result

    def turned(self, angles: Sequence[float]) -> "Operator":
        """Return the operator with each spin turned about z, so that its S⁺ gains exp(i angle)."""
        if not any(angles):
            return self
        size = self.local_size

        @functools.cache
        def image(angle: float, code: int) -> Factor:
            phases = np.exp(1j * angle * np.arange(size))
            return factor(size, np.outer(phases.conj(), phases) * basis_matrix(size, code))

        terms = (
            multiply_out({site: image(angles[site], code) for site, code in string}, weight)
            for string, weight in self.terms.items()
        )
        return self.collect(size, itertools.chain.from_iterable(terms))

    def on_sites(self, sites: Sequence[int], weight: complex) -> Iterator[tuple[String, complex]]:
        """Yield the terms times `weight`, with the operator's site k moved to `sites[k]`."""
        for string, own in self.terms.items():
            yield tuple(sorted((sites[k], code) for k, code in string)), weight * own

    def transpose(self) -> "Operator":
        return self.map_sites(np.transpose)

    def adjoint(self) -> "Operator":
        terms = self.transpose().terms
        return Operator(self.local_size, {string: c.conjugate() for string, c in terms.items()})

    def differences(self, other: "Operator") -> list[String]:
        """Return the strings whose coefficients differ from those in `other` beyond rounding."""
        tolerance = 1e-12 * max(self.scale, other.scale)
        return sorted(
            string
            for string in self.terms.keys() | other.terms.keys()
            if abs(self.terms.get(string, 0) - other.terms.get(string, 0)) > tolerance
        )

    @functools.cached_property
    def scale(self) -> float:
        """Return the largest modulus of a coefficient, apart from the constant term."""
        return max((abs(c) for string, c in self.terms.items() if string), default=0.0)

    @functools.cached_property
    def norm(self) -> float:
        """Return the sum of the coefficients' moduli. For spins 1/2 it bounds every eigenvalue."""
        return sum(map(abs, self.terms.values()))

    @functools.cached_property
    def off_diagonal(self) -> float:
        """Return the sum of the moduli of the off-diagonal terms' coefficients."""
        moving = (terms for change, terms in self.by_change.items() if change)
        return sum(abs(weight) for terms in moving for weight in terms.values())

    @property
    def constant(self) -> complex:
        """Return the constant term: the trace over the dimension of the unconstrained space."""
        return self.terms.get((), 0j)

    @property
    def is_real(self) -> bool:
        """Return whether every matrix element is real. The basis operators all are."""
        return all(abs(c.imag) <= ROUNDING * abs(c) for c in self.terms.values())

    @functools.cached_property
    def by_change(self) -> dict[String, Terms]:
        """Return the terms, grouped by the change that they make to a configuration.

        A key holds (site, shift) pairs, and is empty for the diagonal. Its value is the matrix
        element as a function of the configuration: strings of (site, degree) with coefficients.
        """
        groups: dict[String, Terms] = defaultdict(dict)
        for string, weight in self.terms.items():
            change = tuple(
                (site, c // self.local_size) for site, c in string if c >= self.local_size
            )
            degrees = tuple(
                (site, c % self.local_size) for site, c in string if c % self.local_size
            )
            groups[change][degrees] = weight
        return dict(sorted(groups.items()))
