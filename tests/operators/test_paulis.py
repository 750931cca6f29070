"""Conserved products of Pauli matrices, against the commutators of dense matrices."""

import functools
import itertools

import netket as nk
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vmcshard
from tests import oracles
from vmcshard.operators import paulis
from vmcshard.operators.convert import convert

SITES = 4
X, Z = np.array([[0, 1], [1, 0]]), np.diag([1, -1])
LETTERS = {"I": np.eye(2), "X": X, "Y": 1j * X @ Z, "Z": Z}
WORDS = st.lists(
    st.text("IXYZ", min_size=SITES, max_size=SITES), min_size=1, max_size=5, unique=True
)


def dense(word):
    return functools.reduce(np.kron, [LETTERS[letter] for letter in word])


def commute(a, b):
    return np.allclose(a @ b, b @ a)


def matrix_of(product):
    return dense("IZXY"[2 * x + z] for x, z in zip(*product.arrays(SITES), strict=True))


@given(WORDS)
def test_all_conserved_products_are_found_and_those_that_are_fixed_commute(words):
    operator = convert(nk.operator.PauliStrings(nk.hilbert.Spin(0.5, SITES), words))
    matrix = sum(map(dense, words))
    count = sum(commute(dense(word), matrix) for word in itertools.product("IXYZ", repeat=SITES))
    found = paulis.conserved(operator, SITES)
    assert 2 ** len(found) == count
    assert all(commute(matrix_of(product), matrix) for product in found)
    fixed = [matrix, *map(matrix_of, paulis.commuting(operator, SITES, 7, diagonal_only=False))]
    assert all(commute(a, b) for a, b in itertools.combinations(fixed, 2))


@pytest.mark.parametrize(("kernels", "count"), [(True, 1), (False, 3)])
def test_the_default_model_has_the_ground_states_values(kernels, count, devices):
    devices(count)
    terms = {"XXIII": 0.7, "IYYII": -1.0, "IIXXI": 0.4, "IIIZZ": 0.9, "ZIIIX": 0.5, "YIIII": 0.3}
    hamiltonian = nk.operator.PauliStrings(
        nk.hilbert.Spin(0.5, 5), list(terms), list(terms.values())
    )
    vmc = vmcshard.VMC(hamiltonian, compute=vmcshard.Compute(kernels=kernels))
    result = vmc.run(0, measure={"samples": 8192})
    psi, (levels, vectors) = oracles.state_of(result), np.linalg.eigh(oracles.dense(hamiltonian))
    assert abs(result.energy.mean - oracles.full_sum(hamiltonian, psi)[0]) < 4 * result.energy.error
    lowest = vectors[:, levels < levels[0] + 1e-9]
    fixed = paulis.commuting(convert(hamiltonian), 5, 7, diagonal_only=False)
    assert any(product.x for product in fixed)
    for product in fixed:
        matrix = dense("IZXY"[2 * x + z] for x, z in zip(*product.arrays(5), strict=True))
        value = np.vdot(psi, matrix @ psi)
        assert abs(value) == pytest.approx(1)
        assert np.isclose(np.linalg.eigvalsh(lowest.conj().T @ matrix @ lowest), value).any()
