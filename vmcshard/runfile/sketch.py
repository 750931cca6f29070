"""Collects the sites and bonds that `vmcshard check --draw` shows."""

from dataclasses import replace
from typing import Any

import numpy as np

from vmcshard.figures.lattice import Sketch
from vmcshard.geometry import distances
from vmcshard.runfile import directions
from vmcshard.runfile.lattices import Lattice
from vmcshard.runfile.schema import RunFile


def of(run: RunFile, lattice: Lattice) -> Sketch:
    """Return a sketch of the lattice, with its own bonds and those on which terms are placed.

    A bond file has no positions, so its sites are placed by a graph layout.
    """
    graph, cluster, table = lattice.graph, lattice.cluster, run.hamiltonian
    title, directed = lattice.notes[0].removeprefix("lattice: "), directions.directed(run)
    directed = [on for on in directed if on != "pairs"]
    if cluster is None:
        positions = np.array(graph.to_igraph().layout_kamada_kawai().coords)
        pairs = np.array([bond[:2] for bond in lattice.bonds("bonds")])
        listed = {"bonds": (pairs, np.diff(positions[pairs], axis=1)[:, 0])}
        return Sketch(title, positions, listed, ["bonds"] * bool(directed))
    used = [on for term in directions.terms_of(run) if (on := term.on) not in (None, "sites")]
    own: list[Any] = [*cluster.cell.bonds] if len(lattice.shells) == 1 else []
    if not own and (table.kind in ("ising", "heisenberg") or set(used) <= {"pairs"}):
        own = [*range(1, len(lattice.shells) + 1)]
    bonds = {}
    for on in (on for on in dict.fromkeys([*own, *used]) if on != "pairs"):
        for name, in_cell in lattice.in_cell(on).items():
            copies = [(pair, bond) for bond in in_cell for pair in cluster.pairs([bond])]
            if lattice.doubled != "twice":
                kept = {bond[:2] for bond in replace(lattice, doubled="once").bonds(name)}
                copies = list({c[0]: c for c in reversed(copies) if c[0] in kept}.values())
            pairs = np.array([pair for pair, _ in copies], int).reshape(-1, 2)
            vectors = [cluster.cell.vector(bond) for _, bond in copies]
            bonds[_label(name)] = pairs, np.reshape(vectors, (-1, graph.ndim))
    arrows = [_label(name) for on in directed for name in lattice.in_cell(on)]
    return Sketch(title, distances.compact_positions(graph), bonds, arrows)


def _label(name: int | str) -> str:
    return f"shell {name}" if isinstance(name, int) else name
