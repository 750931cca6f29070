"""The quantities that a Hamiltonian conserves, the checks it must pass, and its fingerprint."""

import functools
import hashlib
import math
from collections.abc import Iterator

import numpy as np

from vmcshard.errors import InputError
from vmcshard.operators.algebra import (
    Factor,
    Operator,
    String,
    basis_matrix,
    factor,
    multiply_out,
    polynomials,
    spin_matrix,
)
from vmcshard.operators.space import Space


@functools.cache
def _commutator(local_size: int, letter: str, code: int) -> Factor:
    """Return the commutator of one spin's X, Y or Z with the basis operator `code`."""
    generator, matrix = spin_matrix(local_size, letter), basis_matrix(local_size, code)
    return factor(local_size, generator @ matrix - matrix @ generator)


def commutator_strings(operator: Operator, letter: str) -> list[String]:
    """Return the strings of the operator's commutator with the total spin along X, Y or Z.

    The list is empty if the operator conserves that component.
    """

    def pairs() -> Iterator[tuple[String, complex]]:
        for string, weight in operator.terms.items():
            unchanged = {site: [(code, 1 + 0j)] for site, code in string}
            for site, code in string:
                changed = {site: _commutator(operator.local_size, letter, code)}
                yield from multiply_out({**unchanged, **changed}, weight)

    tolerance = 1e-12 * operator.local_size * operator.scale
    commutator = Operator.collect(operator.local_size, pairs())
    return [string for string, weight in commutator.terms.items() if abs(weight) > tolerance]


def uniform_field(operator: Operator, sites: int) -> float:
    """Return h in the part h Σ σᶻ of an operator: the mean over the sites of its field along z."""
    weights = (operator.terms.get(((site, 1),), 0).real for site in range(sites))
    return sum(weights) / sites * polynomials(operator.local_size)[1, 0] / (operator.local_size - 1)


def without_uniform_field(operator: Operator, sites: int) -> Operator:
    """Return the operator without its constant and its uniform field along z.

    At fixed total Sz such a field is only another constant.
    """
    keys = [((site, 1),) for site in range(sites)]
    mean = sum(operator.terms.get(key, 0) for key in keys) / sites
    terms = operator.terms | {key: operator.terms.get(key, 0) - mean for key in keys} | {(): 0}
    noise = 1e-12 * abs(mean)
    kept = {s: c for s, c in terms.items() if abs(c) > (noise if len(s) == 1 else 0)}
    return Operator(operator.local_size, kept)


def when_aligned(operator: Operator, level: int) -> float:
    """Return the operator's mean in the state that has every spin at that level."""
    size = operator.local_size
    means = [basis_matrix(size, code)[level, level] for code in range(size**2)]
    return sum(c * math.prod(means[code] for _, code in s) for s, c in operator.terms.items()).real


def is_isotropic(operator: Operator) -> bool:
    """Return whether the operator commutes with every rotation of all spins."""
    return not any(commutator_strings(operator, axis) for axis in "ZX")


def hermitian_parts(operator: Operator) -> list[Operator]:
    """Return Hermitian operators [A, B] with O = A + iB, or just [O] if O is Hermitian."""
    adjoint = operator.adjoint()
    if not operator.differences(adjoint):
        return [operator]
    return [operator * c + adjoint * c.conjugate() for c in (0.5 + 0j, -0.5j)]


def _name(operator: Operator, string: String) -> str:
    """Return the words by which an error message refers to one term of the operator."""
    if not string:
        return "the constant term"
    sites = [site for site, _ in string]
    place = f"site {sites[0]}" if len(sites) == 1 else f"sites {sites}"
    if operator.local_size > 2:
        return f"the term on {place}"
    return f"the term on {place} (its {''.join('IZXY'[code] for _, code in string)} part)"


def check_hamiltonian(operator: Operator, space: Space) -> None:
    """Raise an `InputError` if the Hamiltonian has no ground state in `space`.

    That is so if the space is empty, if the Hamiltonian is not Hermitian, or if it changes a total
    Sz that the space fixes.
    """
    space.probes(1)  # this raises if the constraint fails or allows no configuration
    if unpaired := operator.differences(operator.adjoint()):
        raise InputError(
            f"The Hamiltonian is not Hermitian: {_name(operator, unpaired[0])} lacks its "
            "conjugate. Add the conjugate term, or measure this operator as an observable."
        )
    if space.total is not None and (leaks := commutator_strings(operator, "Z")):
        raise InputError(
            f"total_sz is fixed, but the Hamiltonian does not conserve it: "
            f"{_name(operator, leaks[0])} changes the total Sz. Remove total_sz."
        )


def fingerprint(operator: Operator, space: Space) -> str:
    """Return a hash that is equal for equal Hamiltonians on equal spaces, however written."""
    # Stored runs hold this digest, so its text can never change.
    head = (
        f"(Space(sites={space.sites}, levels={space.local_size}, first={space.first}, "
        f"spacing={space.spacing}, total={space.total}), '{operator.scale:.9e}')"
    )
    head += space.constraint.digest(space.examples) if space.constraint else ""
    digest = hashlib.sha256(head.encode())
    # Scaled by an irrational number, round couplings lie far from a tie in rounding.
    scaled = [weight / (operator.scale or 1) * np.pi for weight in operator.terms.values()]
    for string, rounded in zip(operator.terms, np.round(scaled, 10).tolist(), strict=True):
        if rounded:
            digest.update(f"{string}{rounded.real + 0:.10f}{rounded.imag + 0:.10f}".encode())
    return digest.hexdigest()[:16]
