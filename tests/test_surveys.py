"""The large survey's closed forms agree with Lanczos on small sizes."""

import numpy as np
import pytest

from benchmarks.surveys import large
from benchmarks.surveys.hamiltonian import Hamiltonian, Lattice, exchange

RNG, SQUARE = np.random.default_rng(0), Lattice("square", [3, 3])
SMALL = [
    *(large.xy_chain("", n, *RNG.normal(size=(3, n)), p) for n in (5, 6) for p in (True, False)),
    large.xy_chain("", 8, 1, 1, 0),
    large.xy_chain("", 8, 1, 1, 1.1),
    large.ising_chain("", 7, 1, -0.8),
    large.ising_chain("", 8, -1, -1),
    large.cluster_chain(8, 0.7),
    large.twisted(
        "",
        SQUARE,
        2 * np.pi / 3,
        1,
        Hamiltonian("", SQUARE, exchange(SQUARE.bonds)).ground_energy(),
    ),
    large.kitaev_heisenberg("", [2, 2], 1, -2, -1),
    large.near_saturation(Lattice("chain", [10]), 3),
    large.dimerised_chain(8, 0),
    large.dimerised_chain(8, 0.3, periodic=False),
    large.shastry_sutherland([4, 4], 0.6),
]


@pytest.mark.parametrize("solved", SMALL)
def test_a_closed_form_is_the_lowest_energy(solved):
    assert solved.energy == pytest.approx(solved.hamiltonian.ground_energy(), abs=1e-6)
