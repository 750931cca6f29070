import netket as nk
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from tests import oracles
from vmcshard import InputError
from vmcshard.operators.convert import convert, space_of
from vmcshard.operators.exact import ground_state, sparse_matrix
from vmcshard.operators.tables import Tables

spin = nk.operator.spin


def assert_same(operator, expected=None):
    space = space_of(operator)
    # NetKet orders a constrained space by stored value, so match the states up.
    order = oracles.numbers(space.hilbert, space.to_values(space.all_levels()))
    expected = oracles.dense(operator) if expected is None else expected
    actual = sparse_matrix(convert(operator), space).toarray()
    np.testing.assert_allclose(
        actual, expected[np.ix_(order, order)], atol=1e-12 * abs(expected).max()
    )


def random_local(rng, hilbert, is_complex):
    operator = nk.operator.LocalOperator(hilbert, constant=rng.normal(), dtype=complex)
    for _ in range(3):
        sites = rng.permutation(hilbert.size)[: rng.integers(1, 4 if hilbert.local_size < 4 else 3)]
        shape = (hilbert.local_size ** len(sites),) * 2
        matrix = rng.normal(size=shape) + 1j * is_complex * rng.normal(size=shape)
        matrix *= rng.random(shape) < 0.4
        operator += nk.operator.LocalOperator(hilbert, matrix, sites.tolist())
    return operator


@pytest.mark.parametrize(
    "hilbert",
    [
        nk.hilbert.Spin(0.5, 4),
        nk.hilbert.Spin(0.5, 4, inverted_ordering=True),
        nk.hilbert.Qubit(4),
        nk.hilbert.Spin(1, 3),
        nk.hilbert.Spin(2.5, 3),
    ],
    ids=str,
)
@pytest.mark.parametrize("is_complex", [False, True])
def test_random_local_operators(hilbert, is_complex):
    assert_same(random_local(np.random.default_rng(is_complex), hilbert, is_complex))


@given(
    st.dictionaries(
        st.text("IXYZ", min_size=6, max_size=6), st.integers(1, 9), min_size=1, max_size=5
    )
)
def test_pauli_strings_with_any_number_of_y(terms):
    pauli = {
        "I": np.eye(2),
        "X": [[0, 1], [1, 0]],
        "Y": [[0, -1j], [1j, 0]],
        "Z": [[1, 0], [0, -1]],
    }
    expected = np.zeros((64, 64), complex)
    for string, weight in terms.items():
        matrix = np.eye(1)
        for letter in string:
            matrix = np.kron(matrix, pauli[letter])
        expected += weight * matrix
    weights = np.array(list(terms.values()), complex)
    assert_same(nk.operator.PauliStrings(nk.hilbert.Spin(0.5, 6), list(terms), weights), expected)


@pytest.mark.parametrize("size", [0.5, 1])
def test_sums_products_and_lazy_operators(size):
    rng, hilbert = np.random.default_rng(3), nk.hilbert.Spin(size, 3)
    a, b = random_local(rng, hilbert, True), random_local(rng, hilbert, False)
    x, y = oracles.dense(a), oracles.dense(b)
    assert_same(nk.operator.SumOperator(a, b, coefficients=[0.5, -2]), 0.5 * x - 2 * y)
    assert_same(nk.operator.ProductOperator(a, b, coefficient=3), 3 * x @ y)
    assert_same(nk.operator.Adjoint(a), x.conj().T)
    assert_same(nk.operator.Transpose(a), x.T)
    assert_same(nk.operator.Squared(a), x.conj().T @ x)


@pytest.mark.parametrize(
    "operator",
    [
        oracles.ising(5, h=0.7, j=-1.3),
        oracles.ising(5).to_numba_operator(),
        oracles.ising(4) + nk.operator.PauliStrings(nk.hilbert.Spin(0.5, 4), ["XYIZ"], [0.3j]),
        oracles.heisenberg(6),
        oracles.heisenberg(6, sign_rule=True),
        oracles.heisenberg(5, total_sz=1.5),
        oracles.heisenberg(4, spin=1),
        oracles.heisenberg(3, spin=1.5, total_sz=0.5),
    ],
    ids=lambda operator: type(operator).__name__,
)
def test_named_operators(operator):
    dense = oracles.dense(operator)
    assert_same(operator, dense)
    space = space_of(operator)
    assert space.dimension == operator.hilbert.n_states
    if operator.is_hermitian:
        lowest = np.linalg.eigvalsh(dense)[0]
        assert ground_state(convert(operator), space)[0] == pytest.approx(lowest)


@pytest.mark.parametrize(
    "operator",
    [oracles.heisenberg(3, spin=1, total_sz=1), nk.operator.PauliStrings(["XYI", "ZIY"])],
    ids=["sector", "qubits"],
)
def test_the_oracles_shortcuts_agree_with_netket(operator):
    np.testing.assert_array_equal(oracles.states(operator.hilbert), operator.hilbert.all_states())
    np.testing.assert_allclose(oracles.dense(operator), operator.to_dense())


def test_an_observable_is_projected_onto_the_sector():
    sector, whole = nk.hilbert.Spin(0.5, 4, total_sz=0), nk.hilbert.Spin(0.5, 4)
    rows = oracles.numbers(whole, oracles.states(sector))
    dense = oracles.dense(spin.sigmax(whole, 0) @ spin.sigmax(whole, 2) + spin.sigmax(whole, 1))
    operator = spin.sigmax(sector, 0) @ spin.sigmax(sector, 2) + spin.sigmax(sector, 1)
    assert_same(operator, dense[np.ix_(rows, rows)])


def test_a_sparse_term():
    hilbert, matrix = nk.hilbert.Spin(0.5, 2), np.triu(np.arange(16.0).reshape(4, 4))
    assert_same(nk.operator.LocalOperator(hilbert, scipy.sparse.csr_array(matrix), [0, 1]), matrix)


def test_a_tiny_term_is_kept():
    hilbert = nk.hilbert.Spin(0.5, 2)
    operator = nk.operator.SumOperator(
        spin.sigmaz(hilbert, 0), spin.sigmax(hilbert, 1), coefficients=[1, 1e-13]
    )
    assert sparse_matrix(convert(operator), space_of(operator))[0, 1] == pytest.approx(1e-13, abs=0)


def test_xx_and_yy_are_one_change_and_a_long_string_pads_nothing():
    hilbert = nk.hilbert.Spin(0.5, 40)
    bonds = ["I" * i + pair + "I" * (38 - i) for i in range(39) for pair in ("XX", "YY")]
    operator = nk.operator.PauliStrings(
        hilbert, [*bonds, "X" * 20 + "Z" * 20], np.ones(79, complex)
    )
    tables = Tables.of(convert(operator), space_of(operator))
    assert [bucket.sites.shape for bucket in tables.buckets] == [(39, 2), (1, 20)]
    assert tables.buckets[0].rows.shape == (39, 2, 2)


@pytest.mark.parametrize(
    ("operator", "name"),
    [
        (np.eye(4), "ndarray"),
        (nk.operator.boson.number(nk.hilbert.Fock(2, 2), 0), "Fock"),
        (spin.sigmaz(nk.hilbert.Spin(0.5, 1) * nk.hilbert.Spin(1, 1), 0), "Tensor"),
        (
            nk.operator.permutation.PermutationOperator(
                nk.hilbert.Spin(0.5, 4), nk.graph.Chain(4).translation_group()[1]
            ),
            "PermutationOperator",
        ),
    ],
)
def test_what_cannot_be_converted_is_refused_by_name(operator, name):
    with pytest.raises(InputError, match=name):
        convert(operator)
