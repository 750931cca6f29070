import netket as nk
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import oracles
from vmcshard.operators.exact import sparse_matrix
from vmcshard.operators.signs import SignRule
from vmcshard.planning.problem import Problem

pytestmark = pytest.mark.core


def off_diagonal(problem):
    matrix = sparse_matrix(problem.rotated, problem.space).toarray()
    return matrix - np.diag(np.diag(matrix))


@pytest.mark.parametrize(
    "hamiltonian",
    [oracles.heisenberg(6), oracles.heisenberg(4, spin=1), oracles.ising(5, h=-1.0)],
    ids=["antiferromagnet", "spin 1", "negative field"],
)
def test_auto_removes_positive_elements_and_is_a_change_of_signs(hamiltonian):
    problem = Problem.of(hamiltonian, None, "auto")
    assert problem.is_stoquastic
    assert not Problem.of(hamiltonian, None, "none").is_stoquastic
    assert off_diagonal(problem).max() <= 0
    signs = (-1.0) ** problem.sign.parity(problem.space.all_levels())
    plain, rotated = (
        sparse_matrix(h, problem.space).toarray() for h in (problem.hamiltonian, problem.rotated)
    )
    np.testing.assert_allclose(rotated, np.outer(signs, signs) * plain, atol=1e-12)


@given(
    st.sets(st.integers(0, 4)),
    st.lists(st.sets(st.integers(0, 4), min_size=1), min_size=1, max_size=8),
)
def test_auto_undoes_any_hidden_rotation(hidden, changes):
    strings = ["".join("X" if i in change else "I" for i in range(5)) for change in changes]
    weights = [-(1 + k) * (-1.0) ** len(change & hidden) for k, change in enumerate(changes)]
    operator = nk.operator.PauliStrings(nk.hilbert.Spin(0.5, 5), strings, weights)
    assert Problem.of(operator, None, "auto").is_stoquastic


@pytest.mark.parametrize("name", ["auto", "marshall"])
@pytest.mark.parametrize("with_graph", [False, True])
def test_j1_j2_gets_marshalls_rule(name, with_graph):
    graph = nk.graph.Square(4, max_neighbor_order=2)
    hamiltonian = nk.operator.Heisenberg(nk.hilbert.Spin(0.5, 16, total_sz=0), graph, J=[1, 0.5])
    problem = Problem.of(hamiltonian, graph if with_graph else None, name)
    assert problem.sign.sites == tuple(i for i in range(16) if (i // 4 + i) % 2)
    assert not problem.is_stoquastic


def test_a_rotated_hamiltonian_needs_no_rule_and_is_recognised():
    rotated = Problem.of(oracles.heisenberg(6, sign_rule=True), None, "auto")
    assert rotated.sign == SignRule()
    assert rotated.looks_rotated
    for other in (oracles.heisenberg(6), oracles.heisenberg(6, J=-1.0), oracles.ising(4, j=1.0)):
        assert not Problem.of(other, None, "auto").looks_rotated


def test_the_fingerprint_ignores_how_an_operator_was_written():
    def mark(operator):
        return Problem.of(operator, None, "auto").fingerprint

    assert mark(oracles.ising(4)) == mark(oracles.ising(4).to_local_operator())
    others = [oracles.ising(4), oracles.ising(4, h=1 + 1e-7), oracles.ising(4, h=2.0, j=-2.0)]
    others += [oracles.heisenberg(4), oracles.heisenberg(4, total_sz=1)]
    assert len(set(map(mark, others))) == 5


@pytest.mark.parametrize(
    ("graph", "couplings", "words"),
    [
        (nk.graph.Triangular([6, 6]), [1], "0°, 120°, 240°"),
        (nk.graph.Kagome([3, 3]), [1], "(0, 0)π, with spins at 0°, 120°, 240°"),
        (nk.graph.Square(4, max_neighbor_order=2), [1, 0.4], "(1, 1)π"),
        (nk.graph.Square(4, max_neighbor_order=2), [1, 0.8], "(0, 1)π"),
        (nk.graph.Chain(12, max_neighbor_order=2), [1, 0.5], "0°, 120°, 240°"),
    ],
)
def test_classical_orders(graph, couplings, words):
    hilbert = nk.hilbert.Spin(0.5, graph.n_nodes)
    hamiltonian = nk.operator.Heisenberg(hilbert, graph, couplings, [False] * len(couplings))
    assert words in Problem.of(hamiltonian, graph, "classical").sign.order
