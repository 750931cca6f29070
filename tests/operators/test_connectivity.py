"""The sectors that short moves prove, against the components of the whole matrix."""

import numpy as np
import scipy.sparse.csgraph
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import oracles
from vmcshard.operators import signs
from vmcshard.operators.algebra import Operator, spin_matrix, spin_product
from vmcshard.operators.connectivity import Sectors, sectors
from vmcshard.operators.convert import convert, space_of

SITES = 4
# Each is a sum of products on up to three neighbouring sites.
MOVES = [
    {"X": 1},
    {"XX": 1},
    {"XX": 1, "YY": 1},
    {"XX": 1, "YY": -1},
    {"IXI": 1, "ZXZ": -1},
    {"NX": 1},
    {"XXZ": 1, "YYZ": 1},
]


def both_forms(size, placed):
    pairs, matrix = [], 0
    for move, start in placed:
        for letters, weight in MOVES[move].items():
            words = {(start + k) % SITES: letter for k, letter in enumerate(letters)}
            pairs += spin_product(size, words, weight)
            product = np.eye(1)
            for site in range(SITES):
                product = np.kron(product, spin_matrix(size, words.get(site, "I")))
            matrix = matrix + weight * product
    return Operator.collect(size, pairs), matrix


@settings(max_examples=150)
@given(
    st.sampled_from([2, 2, 3]),
    st.lists(st.tuples(st.integers(0, len(MOVES) - 1), st.integers(0, SITES - 1)), max_size=3),
    st.integers(0, len(MOVES) - 1),
)
def test_no_sector_is_overlooked(size, some, everywhere):
    operator, matrix = both_forms(size, some + [(everywhere, site) for site in range(SITES)])
    space = space_of(oracles.heisenberg(SITES, spin=(size - 1) / 2, total_sz=None))
    parts = scipy.sparse.csgraph.connected_components(np.abs(matrix) > 1e-9, directed=False)[0]
    most = {Sectors.ONE: 1, Sectors.BY_PARITY: 2, Sectors.BY_TOTAL_SZ: SITES * (size - 1) + 1}
    assert parts <= most.get(sectors(operator, space), size**SITES)


def test_the_usual_models_are_recognised():
    for hamiltonian, expected in [
        (oracles.ising(5), Sectors.ONE),
        (oracles.blockaded(6), Sectors.ONE),
        (oracles.heisenberg(4, spin=1.5), Sectors.ONE),
        (oracles.heisenberg(6, total_sz=None), Sectors.BY_TOTAL_SZ),
    ]:
        assert sectors(convert(hamiltonian), space_of(hamiltonian)) == expected
    space = space_of(oracles.ising(SITES))
    for move, expected in [(1, Sectors.BY_PARITY), (3, Sectors.UNKNOWN), (4, Sectors.UNKNOWN)]:
        assert sectors(both_forms(2, [(move, site) for site in range(SITES)])[0], space) == expected


def test_a_sign_that_only_rare_configurations_have_is_not_ruled_out():
    def field(strength):
        pairs = [p for j in range(1, 40) for p in spin_product(2, {0: "X", j: "Z"})]
        return Operator.collect(2, [*pairs, *spin_product(2, {0: "X"}, -strength)])

    assert signs.is_stoquastic(field(30))
    assert not signs.has_known_signs(field(30))
    assert signs.has_known_signs(field(40))
