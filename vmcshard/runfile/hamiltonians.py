"""Builds the Hamiltonian and its Hilbert space from the [hamiltonian] table."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import netket as nk
import numpy as np

from vmcshard.errors import InputError
from vmcshard.geometry import distances
from vmcshard.operators import constraints, properties
from vmcshard.operators.algebra import (
    MOST_TERMS,
    Factor,
    Operator,
    String,
    factor,
    multiply_out,
    spin_matrix,
)
from vmcshard.operators.convert import convert, space_of
from vmcshard.operators.space import Space
from vmcshard.planning.problem import Problem
from vmcshard.runfile import factories, schema, term_table
from vmcshard.runfile.lattices import Lattice

Term = tuple[str, Sequence[int], complex]
"""A product of one-site operators: their letters, the site of each letter, and a weight."""


def _space(spin: float, sites: int, total_sz: float | None) -> Space:
    """Return the Hilbert space of these spins, refusing a total Sz that they cannot have."""
    largest = spin * sites
    if total_sz is not None and (abs(total_sz) > largest or (largest - total_sz) % 1):
        nearest = sorted(m for m in np.arange(-2, 3) + largest % 1 if abs(m) <= min(largest, 2))
        raise InputError(
            f"total_sz = {total_sz:g} is impossible for {sites} sites of spin {spin:g}. The "
            f"possible values run from {-largest:g} to {largest:g} in steps of 1, such as "
            f"{', '.join(f'{m:g}' for m in nearest)}."
        )
    return Space.of(nk.hilbert.Spin(spin, sites, total_sz=total_sz))


@functools.cache
def _letters(local_size: int, letters: str, units: str) -> Factor:
    """Return the product of the operators that `letters` names, all on one site.

    Spin units halve X, Y and Z. S⁺ and S⁻ are the same in both units.
    """
    scale = 0.5 ** sum(letter in "XYZ" for letter in letters) if units == "spin" else 1
    matrices = (spin_matrix(local_size, letter) for letter in letters)
    return factor(local_size, scale * functools.reduce(np.matmul, matrices))


def operator_of(terms: Sequence[Term], local_size: int, units: str) -> Operator:
    """Return the sum of the terms as an operator on sites that have `local_size` states each."""

    def pairs() -> Iterator[tuple[String, complex]]:
        for letters, sites, weight in terms:
            by_site: dict[int, str] = {}
            for letter, site in zip(letters, sites, strict=True):
                by_site[site] = by_site.get(site, "") + letter
            factors = {site: _letters(local_size, text, units) for site, text in by_site.items()}
            yield from multiply_out(factors, weight)

    return Operator.collect(local_size, pairs())


def _places(term: term_table.Term, lattice: Lattice) -> list[tuple[Sequence[int], float]]:
    """Return the sites of each copy of the term, with the factor that scales its weight there.

    The factor is a bond's coupling, or 1/r^decay for a pair, and otherwise 1.
    """
    sites = lattice.graph.n_nodes
    if term.on is None:
        if max(term.sites or [0]) >= sites:
            raise InputError(
                f"It acts on site {max(term.sites or [0])}, but the lattice has the sites 0 to "
                f"{sites - 1}."
            )
        return [(term.sites or (), 1)]
    if term.on == "sites":
        return [((site,) * len(term.products[0]), 1) for site in range(sites)]
    if term.on != "pairs":
        return [((i, j), coupling) for i, j, coupling in lattice.bonds(term.on)]
    if sites * (sites - 1) > 2 * MOST_TERMS:
        raise InputError(f"{sites:,} sites have over {MOST_TERMS:,} pairs. Use neighbour shells.")
    if term.decay and lattice.cluster is None:
        raise InputError("A bond file has no distances. Remove decay, or use a lattice.")
    lengths = distances.between_sites(lattice.graph) if term.decay else np.ones((sites, sites))
    pairs = itertools.combinations(range(sites), 2)
    return [(pair, lengths[pair] ** -(term.decay or 0)) for pair in pairs]


def placed(
    terms: Sequence[term_table.Term], table: schema.Hamiltonian, lattice: Lattice, key: str
) -> list[list[Term]]:
    """Place the terms on the lattice, and return a list of weighted copies for each term.

    `key` names the table that the terms come from, for error messages.
    """
    found = []
    for index, term in enumerate(terms):
        try:
            if term.on == "sites" and len(term.op) > 1 and table.spin in (None, 0.5):
                raise InputError(f'"{term.op}" needs two sites. Put it on bonds, such as on = 1.')
            places, weight = _places(term, lattice), term.value(table.couplings or {})
        except InputError as error:
            raise InputError(f"{key}.terms[{index}]: {error}") from None
        found.append([(op, at, weight * size) for at, size in places for op in term.products])
    return found


def _of_kind(table: schema.Hamiltonian, lattice: Lattice) -> list[Term]:
    """Return the terms of the built-in Ising or Heisenberg model, if the table names one."""
    if table.kind in (None, "terms"):
        return []
    parts = {"ZZ": 1.0}
    terms: list[Term] = []
    if table.kind == "heisenberg":
        parts = {"XX": 1.0, "YY": 1.0, "ZZ": 1.0 if table.delta is None else table.delta}
    else:
        field = 1.0 if table.h is None else table.h
        terms += [("X", [site], -field) for site in range(lattice.graph.n_nodes)]
    for strength, shell in zip(table.j or [1.0], lattice.shells, strict=True):
        for i, j, coupling in shell:
            terms += [(op, (i, j), strength * coupling * weight) for op, weight in parts.items()]
    return terms


def _doubled_notes(table: schema.Hamiltonian, lattice: Lattice) -> list[str]:
    """Return a note if `j` or a factory meets a doubled bond, and `lattice.doubled` is not set.

    A doubled bond joins two sites both ways round a short direction. A factory's graph has such a
    bond only once, so "twice" is refused with a factory.
    """
    if table.kind in (None, "terms") and table.factory is None:
        return []
    couplings = table.j or [1.0]
    used = [n for n, j in enumerate(couplings, 1) if j] if len(couplings) > 1 else ["bonds"]
    if not (pair := next(filter(None, map(lattice.doubled_bond, used)), None)):
        return []
    if table.factory and lattice.doubled == "twice":
        raise InputError(
            'doubled = "twice" does not go with a factory, whose graph has each bond once. Remove '
            "doubled, and let the factory add the second terms."
        )
    other = "" if table.factory else '; lattice.doubled = "twice" counts both ways'
    return [
        f"sites that are neighbours both ways round a short direction, such as {pair[0]} and "
        f"{pair[1]}, have one bond, which counts once as in NetKet{other}"
    ] * (lattice.doubled is None)


def _require_hermitian(terms: list[list[Term]], operator: Operator, units: str) -> None:
    """Refuse a Hamiltonian that is not Hermitian, naming the term that lacks its conjugate."""
    unpaired = set(operator.differences(operator.adjoint()))
    for index, term in ((i, t) for i, copies in enumerate(terms) for t in copies if unpaired):
        own = operator_of([term], operator.local_size, units)
        if unpaired.intersection(own.differences(own.adjoint())):
            raise InputError(
                f'The Hamiltonian is not Hermitian: terms[{index}] (op = "{term[0]}" on sites '
                f"{list(term[1])}) lacks its conjugate. Add the conjugate term."
            )


def _from_factory(table: schema.Hamiltonian, lattice: Lattice) -> tuple[Space, Operator]:
    """Call the Hamiltonian's factory, and return its operator's space and the converted operator.

    The table's `spin` and `total_sz` must agree with that space. If the space is unrestricted,
    `total_sz` is imposed on it.
    """
    assert table.factory
    sites = lattice.graph.n_nodes
    # The function may bring its own spin, for which total_sz is checked below.
    whole_spin = table.spin is None and (sites / 2 - (table.total_sz or 0)) % 1
    offered = _space(table.spin or 0.5, sites, None if whole_spin else table.total_sz)
    made = factories.call(
        table.factory, table.couplings, hilbert=offered.hilbert, graph=lattice.graph
    )
    space = space_of(made)
    if table.spin not in (None, space.spin):
        raise InputError(
            f"spin = {table.spin:g}, but the factory's operator has spin {space.spin:g}."
        )
    if table.total_sz not in (None, space.total_sz):
        if space.total is not None or space != _space(space.spin, space.sites, None):
            raise InputError(
                f"total_sz = {table.total_sz:g}, but the factory's operator lives in "
                f"{space.hilbert}. Take the Hilbert space as the function's first argument."
            )
        space = _space(space.spin, space.sites, table.total_sz)
    return space, convert(made)


def _constrained(space: Space, table: schema.Hamiltonian, lattice: Lattice) -> Space:
    """Return the space with the table's `constraint` added, if it names one."""
    if table.constraint is None:
        return space
    made = factories.call(table.constraint, table.couplings, graph=lattice.graph)
    return Space.of(constraints.added(space.hilbert, made))


def _is_isotropic(table: schema.Hamiltonian, operator: Operator) -> bool:
    """Return whether the model counts as isotropic, so that it may take the lowest total Sz."""
    if table.terms is None:
        return table.kind == "heisenberg" and table.delta in (None, 1)
    # Stored runs with kind = "terms" and only explicit sites have a free total Sz, and must still
    # match their files.
    if table.kind == "terms" and not any(term.on for term in table.terms):
        return False
    return properties.is_isotropic(operator)


def build(
    table: schema.Hamiltonian, lattice: Lattice, choose_sz: bool
) -> tuple[Space, Operator, list[str]]:
    """Return the Hilbert space, the Hamiltonian, and notes about them for the user.

    With `choose_sz`, an isotropic model that has no `total_sz`, constraint or factory is put in the
    sector of lowest |Sz|.
    """
    notes = _doubled_notes(table, lattice)
    if table.factory is not None:
        space, operator = _from_factory(table, lattice)
        note = 'the factory\'s operator is taken as given; units = "spin" only labels the results'
        notes += [note] * (table.units == "spin")
        return _constrained(space, table, lattice), operator, notes
    spin, sites, total_sz = table.spin or 0.5, lattice.graph.n_nodes, table.total_sz
    listed = placed(table.terms or (), table, lattice, "hamiltonian")
    terms = [*_of_kind(table, lattice), *itertools.chain(*listed)]
    operator = operator_of(terms, round(2 * spin + 1), table.units)
    _require_hermitian(listed, operator, table.units)
    if choose_sz and total_sz is table.constraint is None and _is_isotropic(table, operator):
        total_sz = spin * sites % 1
        notes.append(
            f"taking the lowest sector, total_sz = {total_sz:g}, which holds a state of every "
            "multiplet of an isotropic Heisenberg model"
        )
    return _constrained(_space(spin, sites, total_sz), table, lattice), operator, notes


def has_lowest_sz(table: schema.Hamiltonian, lattice: Lattice, problem: Problem) -> bool:
    """Return whether this is an XXZ model whose ground state is known to have the lowest |Sz|.

    That holds without frustration for an easy-plane model (|delta| < 1), and for an easy-axis
    antiferromagnet (delta > 1) on a connected lattice with two sublattices of equal size.
    """
    if (
        table.kind != "heisenberg"
        or table.delta is None
        or table.terms
        or not problem.is_stoquastic
    ):
        return False
    shells = zip(table.j or [1.0], lattice.shells, strict=True)
    return abs(table.delta) < 1 or (
        table.delta > 1
        and all(j * coupling > 0 for j, shell in shells for *_, coupling in shell)
        and lattice.graph.is_connected()
        and 2 * len(problem.sign.sites) == problem.space.sites
    )
