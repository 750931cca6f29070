"""Collects the sites, bonds and groups of sites that `vmcshard check --draw` shows."""

from typing import Any

import numpy as np

from vmcshard.figures.lattice import Sketch
from vmcshard.geometry import distances
from vmcshard.runfile import directions
from vmcshard.runfile.places import Lattice, Name
from vmcshard.runfile.schema import RunFile


def of(run: RunFile, lattice: Lattice) -> Sketch:
    """Return a sketch of the lattice, with its own bonds and all that terms are placed on.

    A bond file has no positions, so its sites are placed by a graph layout.
    """
    graph, cluster, table = lattice.graph, lattice.cluster, run.hamiltonian
    title, directed = lattice.notes[0].removeprefix("lattice: "), directions.directed(run)
    directed = [on for on in directed if on != "pairs"]
    if cluster is None:
        positions = np.array(graph.to_igraph().layout_kamada_kawai().coords)
        pairs = np.array(lattice.sites("bonds"))
        listed = {"bonds": (pairs, np.diff(positions[pairs], axis=1)[:, 0])}
        return Sketch(title, positions, listed, ["bonds"] * bool(directed))
    places = (term.place for term in directions.terms_of(run))
    used = [on for on in places if on is not None and on not in ("sites", "pairs")]
    own: list[Any] = [*cluster.cell.bonds] if len(lattice.shells) == 1 else []
    has_bonds = any(isinstance(on, Name) and not lattice.has_loops(on) for on in used)
    if not own and (table.kind in ("ising", "heisenberg") or not has_bonds):
        own = [*range(1, len(lattice.shells) + 1)]
    bonds, groups, arrows = {}, {}, []
    for on in dict.fromkeys([*own, *used]):
        for name, copies in lattice.by_name(on).items():
            label = f"shell {name}" if isinstance(name, int) else name
            arrows += [label] * (on in directed or isinstance(on, tuple))
            sites = np.array([copy.sites for copy in copies], int)
            spans = np.array([copy.spans for copy in copies])
            if copies and sites.shape[1] == 2:
                bonds[label] = sites, spans[:, 1]
            elif copies:
                groups[label] = sites[:, 0], spans
    if lattice.twist:
        title += ", twisted"
    return Sketch(title, distances.compact_positions(graph), bonds, arrows, groups)
