"""What `check --draw` shows: the lattice's own bonds, and those that the Hamiltonian uses."""

import numpy as np

from vmcshard.figures.lattice import Sketch
from vmcshard.geometry import distances
from vmcshard.runfile.lattices import Lattice
from vmcshard.runfile.schema import RunFile


def of(run: RunFile, lattice: Lattice) -> Sketch:
    graph, cluster, table = lattice.graph, lattice.cluster, run.hamiltonian
    title = lattice.notes[0].removeprefix("lattice: ")
    if cluster is None:
        positions = np.array(graph.to_igraph().layout_kamada_kawai().coords)
        pairs = np.array(graph.edges())
        return Sketch(title, positions, {"bonds": (pairs, np.diff(positions[pairs], axis=1)[:, 0])})
    used = [
        term.on for term in table.terms or () if term.on not in (None, "sites", "pairs", "bonds")
    ]
    own = [*cluster.cell.bonds] if len(lattice.shells) == 1 else []
    if not own and (table.kind in ("ising", "heisenberg") or not used):
        own = [*range(1, len(lattice.shells) + 1)]
    cell, bonds = cluster.cell, {}
    for on in dict.fromkeys([*own, *used]):
        of_cell = cluster.shell(on) if isinstance(on, int) else lattice.named[str(on)]
        copies = [(pair, bond) for bond in of_cell for pair in cluster.pairs([bond])]
        vectors = [
            cell.basis[k.second] - cell.basis[k.first] + k.offset @ cell.vectors for _, k in copies
        ]
        pairs = np.array([pair for pair, _ in copies], int).reshape(-1, 2)
        name = f"shell {on}" if isinstance(on, int) else str(on)
        bonds[name] = pairs, np.reshape(vectors, (-1, graph.ndim))
    return Sketch(title, distances.compact_positions(graph), bonds)
