"""One interval against the matrix exponential, and each kernel against the JAX path."""

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from tests import oracles
from tests.kernels.test_models import case_of, with_ring_exchange
from vmcshard.models.ansatz import Walkers
from vmcshard.models.forward import ForwardRatios
from vmcshard.operators.convert import convert, space_of
from vmcshard.operators.tables import Tables
from vmcshard.parallel.mesh import on_this_process
from vmcshard.walkers import fitting, interval
from vmcshard.walkers.jastrow import JastrowGuide, RateTables, Weights
from vmcshard.walkers.population import parents_of

HAMILTONIANS = {
    "flips": oracles.ising(7),
    "exchanges": oracles.heisenberg(10),
    "spin 1": oracles.heisenberg(5, spin=1),
    "spin 3/2": oracles.heisenberg(3, spin=1.5, total_sz=None),
    "other spins decide": oracles.hindered(),
    "six spins at once": with_ring_exchange(9, None),
}


def tables_of(hamiltonian):
    return Tables.of(convert(hamiltonian), space_of(hamiltonian), undivided=True)


def random_weights(sites):
    v, a = np.random.default_rng(0).normal(0, 0.08, (2, sites, sites))
    return Weights(v + v.T, a[0])


def jastrow(weights, tables, **kernels):
    arrays = jax.tree.map(jnp.asarray, weights), RateTables.of(tables, weights.v)
    return JastrowGuide(*arrays, tables.space, **kernels)


def log_jastrow(weights, levels):
    return levels @ weights.a + np.einsum("ni,ij,nj->n", levels, weights.v, levels) / 2


def walked(guide_of, tables, levels, length, by_moduli=True, reference=None):
    def walk(tables, levels):
        keys = jax.random.split(jax.random.key(0, impl="threefry2x32"), len(levels))
        guess = jnp.quantile(interval._rates(guide_of(), tables, levels, by_moduli)[0], 0.15)
        guess = jnp.round(guess, 3) if reference is None else jnp.asarray(reference)
        walkers = Walkers(levels, keys, jnp.uint32(3), jnp.asarray(length, float), guess)
        return interval.walk(guide_of(), tables, walkers, by_moduli, 10_000)

    with on_this_process():
        return jax.device_get(jax.jit(walk)(tables, levels))


def assert_same(found, expected):
    assert expected.hops.mean() > 1
    np.testing.assert_array_equal(found.levels, expected.levels)
    np.testing.assert_array_equal(found.hops, expected.hops)
    np.testing.assert_allclose(found.log_weights, expected.log_weights, rtol=1e-8, atol=1e-8)


def assert_follows(found, hamiltonian, propagator):
    """The weights that arrive at each configuration add up to the propagator's entries."""
    hilbert, space = hamiltonian.hilbert, space_of(hamiltonian)
    places, weights = (
        oracles.numbers(hilbert, space.to_values(found.levels)),
        np.exp(found.log_weights),
    )
    sums, squares = (np.bincount(places, weights**k, len(propagator)) for k in (1, 2))
    seen = np.bincount(places, minlength=len(propagator)) > 50
    distances = (sums - len(weights) * propagator)[seen] / np.sqrt(squares[seen])
    assert seen.sum() > 8
    assert np.abs(distances).max() < 4.5
    assert weights.mean() == pytest.approx(
        propagator.sum(), abs=4 * weights.std() / len(weights) ** 0.5
    )


@pytest.mark.parametrize("name", ["flips", "spin 1"])
def test_weighted_walkers_follow_imaginary_time(name):
    hamiltonian = HAMILTONIANS[name]
    tables, matrix = tables_of(hamiltonian), oracles.dense(hamiltonian).real
    levels = tables.space.to_levels(oracles.states(hamiltonian.hilbert))
    weights, length = random_weights(tables.space.sites), 0.25 if name == "flips" else 0.06
    guide = np.exp(log_jastrow(weights, levels))
    matrix = np.where(np.eye(len(matrix), dtype=bool), matrix, -np.abs(matrix))
    propagator = scipy.linalg.expm(-length * matrix)[20] * guide / guide[20]
    own = lambda: jastrow(weights, tables)  # noqa: E731
    found = walked(
        own, tables, levels[[20] * 40_000], length, reference=np.linalg.eigvalsh(matrix)[0]
    )
    assert_follows(found, hamiltonian, propagator)


def test_a_guide_that_is_far_too_small_somewhere_leaves_the_weights_bounded():
    hilbert = nk.hilbert.Spin(0.5, 1)
    tables = tables_of(nk.operator.LocalOperator(hilbert, np.array([[0.0, -1], [-1, 30]]), [0]))
    weights = Weights(np.zeros((1, 1)), np.log([1 / 300]))
    found = walked(
        lambda: jastrow(weights, tables), tables, np.ones((2000, 1), np.int8), 1.0, reference=0.0
    )
    expected = scipy.linalg.expm([[0, 1], [1, -30]])[1] @ [300, 1]
    assert np.exp(found.log_weights).mean() == pytest.approx(expected, rel=0.05)
    assert found.log_weights.max() < np.log(1000)


def test_fixed_phases_follow_the_effective_hamiltonian():
    case = case_of("spin 1")
    hamiltonian = -1 * case.hamiltonian
    levels = case.space.to_levels(oracles.states(case.hamiltonian.hilbert))
    parameters = jax.tree.map(lambda a: 2 * a, case.parameters)
    psi = np.exp(np.asarray(case.log_psi(parameters, levels)))
    terms = (oracles.dense(hamiltonian) * psi / psi[:, None]).real
    hops = np.minimum(terms - np.diag(np.diag(terms)), 0)
    effective = hops + np.diag((terms - hops).sum(axis=1))
    propagator, lowest = (
        scipy.linalg.expm(-0.04 * effective),
        np.linalg.eigvals(effective).real.min(),
    )
    assert ((terms > 0) & ~np.eye(len(terms), dtype=bool)).any()
    start = np.argsort((propagator > 2e-3).sum(axis=1))[-1]
    guide = lambda: ForwardRatios(case.ansatz, parameters, 2**15)  # noqa: E731
    found = walked(guide, tables_of(hamiltonian), levels[[start] * 40_000], 0.04, False, lowest)
    assert_follows(found, case.hamiltonian, propagator[start])


@pytest.mark.parametrize("name", HAMILTONIANS)
def test_the_jastrow_kernels_take_the_paths_of_jax(name, every_build):
    tables = tables_of(HAMILTONIANS[name])
    weights, levels = random_weights(tables.space.sites), tables.space.probes(109)

    def along(**kernels):
        guide = lambda: jastrow(weights, tables, **kernels)  # noqa: E731
        return walked(guide, tables, levels, 1.5)

    expected = along()
    for kernels in every_build:
        assert_same(along(kernels=kernels), expected)


@pytest.mark.parametrize("name", ["exchanges", "spin 3/2", "six spins at once"])
def test_the_gpus_kernel_takes_the_paths_of_jax(name):
    pytest.importorskip("triton")
    from tests.kernels.interpreter import any_card

    tables = tables_of(HAMILTONIANS[name])
    weights, levels = random_weights(tables.space.sites), tables.space.probes(2)

    def along(card):
        guide = lambda: jastrow(weights, tables, card=card)  # noqa: E731
        return walked(guide, tables, levels, 2 if "six" in name else 0.3)

    assert_same(along(any_card()), along(None))


@pytest.mark.parametrize(
    ("name", "by_moduli"),
    [
        ("flips", True),
        ("37 terms", False),
        ("moduli, invariant", True),
        ("pairs with hidden units", False),
    ],
)
def test_the_models_kernels_take_the_paths_of_jax(name, by_moduli, every_build):
    case = case_of(name)
    about = case.tables, case.space.probes(109), 1.0, by_moduli
    expected = walked(lambda: ForwardRatios(case.ansatz, case.parameters, 2**12), *about)
    for kernels in every_build:
        ansatz = case.ansatz.compiled(kernels)
        assert_same(walked(lambda: ansatz.ratios(case.parameters), *about), expected)  # noqa: B023


@given(
    st.lists(st.sampled_from([0, 1e-300, 0.3, 1, 2.5, 40]), min_size=9, max_size=9),
    st.floats(0, 1, exclude_max=True),
)
def test_each_walker_has_its_share_of_offspring(weights, uniform):
    weights = np.array([*weights, 1.0])[np.random.default_rng(0).permutation(10)]
    with on_this_process():
        parents = np.asarray(jax.jit(parents_of)(weights, uniform))
    counts = np.bincount(parents, minlength=10)
    assert (np.diff(parents) >= 0).all()
    assert (np.abs(counts - 10 * weights / weights.sum()) <= 1 + 1e-9).all()
    assert not counts[weights == 0].any()


@pytest.mark.parametrize("name", HAMILTONIANS)
def test_the_fit_finds_a_state_that_is_a_jastrow_factor(name):
    tables = tables_of(HAMILTONIANS[name])
    space, rng = tables.space, np.random.default_rng(0)
    weights, levels = random_weights(space.sites), space.probes(400)
    with on_this_process():
        diagonal, connections = jax.device_get(jax.jit(Tables.connect)(tables, levels))
        shifts = np.vstack([c.full_shifts(space.sites) for c in connections])
    elements = np.abs(np.hstack([c.elements for c in connections]))
    moved = ((levels[:, None] + shifts) % space.local_size).reshape(-1, space.sites)

    def ratios(weights):
        logs = log_jastrow(weights, moved).reshape(400, -1) - log_jastrow(weights, levels)[:, None]
        return np.exp(logs) * (elements > 0)

    found = fitting.Neighbourhoods(
        levels, rng.random(400), np.real(diagonal), elements, ratios(weights)
    )
    fitted, variance = fitting.fit(tables, found, fitting.Symmetric([], space.sites))
    np.testing.assert_allclose(ratios(fitted), found.ratios, rtol=0.02)
    assert variance == pytest.approx(found.variance(found.ratios), rel=0.01)
