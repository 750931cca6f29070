"""The XYZ model on the bonds of any lattice."""

import netket as nk
from netket.operator.spin import sigmax, sigmay, sigmaz


def hamiltonian(hilbert: nk.hilbert.Spin, graph: nk.graph.Graph) -> nk.operator.LocalOperator:
    total = nk.operator.LocalOperator(hilbert, dtype=complex)
    for i, j in graph.edges():
        for coupling, sigma in ((1.0, sigmax), (0.8, sigmay), (0.6, sigmaz)):
            total += coupling * sigma(hilbert, i) @ sigma(hilbert, j)
    return total
