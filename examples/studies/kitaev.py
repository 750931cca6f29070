"""The plaquette flux of the Kitaev model."""

import netket as nk
import numpy as np

# Round a hexagon: the cell, the site in it, and the name of the bond that leaves the hexagon.
HEXAGON = [
    (0, 0, 0, "Y"),
    (0, 0, 1, "Z"),
    (1, 0, 0, "X"),
    (1, -1, 1, "Y"),
    (1, -1, 0, "Z"),
    (0, -1, 1, "X"),
]


def flux(hilbert: nk.hilbert.Spin, graph: nk.graph.Lattice) -> nk.operator.AbstractOperator:
    """The mean over all hexagons of the product of their six spins."""
    strings = []
    for cell in np.ndindex(*graph.extent):
        letters = ["I"] * graph.n_nodes
        for *offset, site, letter in HEXAGON:
            letters[graph.id_from_basis_coords([*np.add(cell, offset) % graph.extent, site])] = (
                letter
            )
        strings.append("".join(letters))
    return nk.operator.PauliStrings(hilbert, strings, np.full(len(strings), 1 / len(strings)))
