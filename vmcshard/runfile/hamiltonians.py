"""Builds the Hamiltonian and its Hilbert space from the [hamiltonian] table."""

import netket as nk
import numpy as np

from vmcshard.errors import InputError
from vmcshard.operators import constraints, properties
from vmcshard.operators.algebra import Operator
from vmcshard.operators.convert import convert, space_of
from vmcshard.operators.space import Space
from vmcshard.planning.problem import Problem
from vmcshard.runfile import factories, schema, terms
from vmcshard.runfile.places import Copy, Lattice
from vmcshard.runfile.term_table import Term
from vmcshard.runfile.terms import Notation, Placed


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


def _of_kind(table: schema.Hamiltonian, notation: Notation, lattice: Lattice) -> list[Placed]:
    """Return the terms of the built-in Ising or Heisenberg model, if the table names one."""
    if table.kind in (None, "terms"):
        return []
    couplings, parts, found = table.j or [1.0], {"ZZ": 1.0}, []
    if table.kind == "heisenberg":
        parts = {"XX": 1.0, "YY": 1.0, "ZZ": 1.0 if table.delta is None else table.delta}
    else:
        field = Term(op="X", on="sites", weight=[-1.0 if table.h is None else -table.h, 0])
        found.append(Placed(field, terms.places_of(field, lattice), notation, lattice))
    for number, (j, shell) in enumerate(zip(couplings, lattice.shells, strict=True), 1):
        on = number if len(couplings) > 1 else "bonds"
        copies = [Copy((a, b), None, coupling) for a, b, coupling in shell]
        if lattice.twist and j:  # it must know which way round each bond goes
            copies = lattice.copies(on)
        for op, weight in parts.items():
            term = Term.model_construct(op=op, on=on, weight=[j * weight, 0])
            found.append(Placed(term, copies, notation, lattice))
    return found


def _doubled_notes(table: schema.Hamiltonian, lattice: Lattice) -> list[str]:
    """Return a note if `j` or a factory meets a doubled bond, and `lattice.doubled` is not set.

    A doubled bond joins two sites both ways round a short direction. A factory's graph has such a
    bond only once, so "twice" is refused with a factory.
    """
    if table.kind in (None, "terms") and table.factory is None:
        return []
    couplings = table.j or [1.0]
    used = [n for n, j in enumerate(couplings, 1) if j] if len(couplings) > 1 else ["bonds"]
    if not (pair := next(filter(None, map(lattice.doubled_sites, used)), None)):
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


def _require_hermitian(listed: list[Placed], operator: Operator) -> None:
    """Refuse a Hamiltonian that is not Hermitian, naming the term that lacks its conjugate."""
    unpaired = set(operator.differences(operator.adjoint()))
    for index, placed in enumerate(listed) if unpaired else ():
        for copy in placed.copies:
            own = Operator.collect(operator.local_size, placed.strings(copy))
            if unpaired.intersection(own.differences(own.adjoint())):
                raise InputError(
                    f"The Hamiltonian is not Hermitian: terms[{index}] ({placed.term.label} on "
                    f"sites {list(copy.sites)}) lacks its conjugate. Add the conjugate term."
                )


def has_spread_twist(lattice: Lattice, hamiltonian: Operator) -> bool:
    """Return whether there is a twist that all bonds share, as they can if Sz is conserved."""
    return bool(lattice.twist) and not properties.commutator_strings(hamiltonian, "Z")


def _from_factory(table: schema.Hamiltonian, lattice: Lattice) -> tuple[Space, Operator]:
    """Call the Hamiltonian's factory, and return its operator's space and the converted operator.

    The table's `spin` and `total_sz` must agree with that space. If the space is unrestricted,
    `total_sz` is imposed on it.
    """
    assert table.factory
    if lattice.twist:
        raise InputError(
            "lattice.twist does not go with a factory, whose operator does not say which way round "
            "its terms go. Use terms, or let the factory add the phases."
        )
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


def _is_isotropic(table: schema.Hamiltonian, lattice: Lattice, operator: Operator) -> bool:
    """Return whether the model counts as isotropic, so that it may take the lowest total Sz."""
    if table.terms is None:
        return table.kind == "heisenberg" and table.delta in (None, 1) and not lattice.twist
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
    notation = Notation.of(table)
    listed = terms.placed(table.terms or (), notation, lattice, "hamiltonian")
    operator = terms.total(_of_kind(table, notation, lattice) + listed, notation.local_size)
    _require_hermitian(listed, operator)
    if lattice.twist and has_spread_twist(lattice, operator):
        operator = lattice.twist.spread(operator)
        notes.append(
            "all bonds share the twist, so x and y are those of a frame that turns with it"
        )
    elif lattice.twist:
        notes.append("the twist acts at the boundary, since the Hamiltonian does not conserve Sz")
    if (
        choose_sz
        and total_sz is table.constraint is None
        and _is_isotropic(table, lattice, operator)
    ):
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
        or lattice.twist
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
