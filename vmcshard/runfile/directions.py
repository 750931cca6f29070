"""Finds the terms that depend on the order of their sites, and tells the user that order."""

import json

from vmcshard.errors import InputError
from vmcshard.operators.algebra import Operator
from vmcshard.runfile.places import Lattice, Name
from vmcshard.runfile.schema import RunFile
from vmcshard.runfile.term_table import Term
from vmcshard.runfile.terms import Notation

_SHOWN = 96
"""The largest number of sites that a note lists."""


def _lists(run: RunFile) -> list[list[Term]]:
    """Return the lists of terms: the Hamiltonian's, and one for each observable that has terms."""
    tables = run.hamiltonian, *(run.measure.observables or ())
    return [table.terms for table in tables if table.terms]


def terms_of(run: RunFile) -> list[Term]:
    """Return the terms of the Hamiltonian, and then those of the observables."""
    return [term for terms in _lists(run) for term in terms]


def _depends_on_order(terms: list[Term], size: int, run: RunFile) -> bool:
    """Return whether the sum of these terms changes if its sites are reversed or move round."""
    notation, sites = Notation.of(run.hamiltonian), list(range(size))
    parts = (notation.operator(term, sites) for term in terms)
    whole = sum(parts, Operator(notation.local_size, {}))
    return any(
        whole.differences(Operator.collect(whole.local_size, whole.on_sites(order, 1)))
        for order in (sites[::-1], [*sites[1:], 0])
    )


def directed(run: RunFile) -> list[Name]:
    """Return each name in `on` whose terms, taken together, depend on the order of the sites."""
    found = (
        on
        for terms in _lists(run)
        for on, size in dict.fromkeys((term.place, term.size) for term in terms)
        if size and isinstance(on, Name) and on != "sites"
        if _depends_on_order([t for t in terms if (t.place, t.size) == (on, size)], size, run)
    )
    return list(dict.fromkeys(found))


def require_orientation(run: RunFile, lattice: Lattice) -> None:
    """Refuse terms that depend on the order of a loop's sites, unless the lattice is a plane."""
    for on in filter(lattice.has_loops, directed(run)):
        if lattice.cluster and len(lattice.cluster.extent) != 2:
            raise InputError(
                f'The terms on = "{on}" depend on the order of their sites, and only a plane '
                "lattice has an anticlockwise one. List the sites of each kind of loop in order, "
                "as in on = [{site = 0}, {site = 1}, {site = 2}], with offset for other cells."
            )


def listed(run: RunFile, lattice: Lattice) -> dict[Name, list[tuple[int, ...]]]:
    """Return the sites of each bond or loop whose order matters."""
    return {on: lattice.sites(on) for on in directed(run) if on != "pairs"}


def notes(run: RunFile, lattice: Lattice) -> list[str]:
    """Return notes that list the sites of each `on` whose order matters, and count any loops."""
    found = {}
    for on, copies in listed(run, lattice).items():
        shown = copies[: _SHOWN // max(map(len, copies), default=1)]
        found[on] = ", ".join("→".join(map(str, sites)) for sites in shown)
        found[on] += ", ..." * (len(copies) > len(shown))
    found |= {"pairs": "from the lower site to the higher"} if "pairs" in directed(run) else {}
    lines = [f"directions of on = {json.dumps(on)}: {text}" for on, text in found.items()]
    places = dict.fromkeys(term.place or "" for term in terms_of(run))
    for place in filter(lattice.has_loops, places):
        loops = lattice.sites(place)
        lines.append(f"{place}: {len(loops)}, such as the sites {list(loops[0])}")
    return lines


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
