"""Finds the terms that change when a bond is reversed, and tells the user which way bonds point."""

import json

from vmcshard.runfile import hamiltonians
from vmcshard.runfile.lattices import Lattice
from vmcshard.runfile.schema import RunFile
from vmcshard.runfile.term_table import Term

_SHOWN = 48
"""The largest number of bonds that a note lists."""


def _lists(run: RunFile) -> list[list[Term]]:
    """Return the lists of terms: the Hamiltonian's, and one for each observable that has terms."""
    tables = run.hamiltonian, *(run.measure.observables or ())
    return [table.terms for table in tables if table.terms]


def terms_of(run: RunFile) -> list[Term]:
    """Return the terms of the Hamiltonian, and then those of the observables."""
    return [term for terms in _lists(run) for term in terms]


def _depends_on_direction(terms: list[Term], run: RunFile) -> bool:
    """Return whether the sum of these two-site terms changes when the two sites are swapped."""
    table = run.hamiltonian
    weighted = [(op, term.value(table.couplings or {})) for term in terms for op in term.products]
    size = round(2 * (table.spin or 0.5) + 1)
    forth, back = (
        hamiltonians.operator_of([(op, ends, w) for op, w in weighted], size, table.units)
        for ends in ((0, 1), (1, 0))
    )
    return bool(forth.differences(back))


def directed(run: RunFile) -> list[int | str]:
    """Return each value of `on` whose terms, taken together, depend on the bonds' directions."""
    found = (
        on
        for terms in _lists(run)
        for on in dict.fromkeys(term.on for term in terms)
        if on is not None and on != "sites"
        if _depends_on_direction([term for term in terms if term.on == on], run)
    )
    return list(dict.fromkeys(found))


def listed(run: RunFile, lattice: Lattice) -> dict[int | str, list[tuple[int, int]]]:
    """Return the first and the second site of each bond whose direction matters."""
    return {on: [bond[:2] for bond in lattice.bonds(on)] for on in directed(run) if on != "pairs"}


def notes(run: RunFile, lattice: Lattice) -> list[str]:
    """Return a note for each `on` whose direction matters, saying which way its bonds point."""
    found = {
        on: ", ".join(f"{i}→{j}" for i, j in pairs[:_SHOWN]) + ", ..." * (len(pairs) > _SHOWN)
        for on, pairs in listed(run, lattice).items()
    }
    found |= {"pairs": "from the lower site to the higher"} if "pairs" in directed(run) else {}
    return [f"directions of on = {json.dumps(on)}: {text}" for on, text in found.items()]


def warnings(run: RunFile, lattice: Lattice) -> list[str]:
    """Return a warning if directed terms lie on bonds that do not circulate round the triangles.

    The warning suggests `on = "triangle_bonds"`, which is the convention of papers.
    """
    places = [on for on in directed(run) if on in (1, "bonds")]
    if not (places and (circling := lattice.triangle_bonds)) or lattice.named:
        return []
    if set(circling) == set(*lattice.in_cell(1).values()):
        return []
    return [
        f"The terms on = {json.dumps(places[0])} depend on the bonds' directions, and these do not "
        "circulate round the triangles, as papers have them for a Dzyaloshinskii-Moriya term. For "
        'that, use on = "triangle_bonds". `vmcshard check --draw` shows the directions.'
    ]
