"""The GPU's kernels against the JAX path and NumPy. Without a GPU they run in an interpreter."""

import functools
import itertools
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vmcshard
from tests import building, oracles
from tests.building import local_values
from tests.kernels.test_models import CASES, case_of
from vmcshard.engine import card_trial
from vmcshard.models import RBM, PairProduct
from vmcshard.models.autodiff import RecomputedDerivatives
from vmcshard.models.pair.determinant import by_elimination, by_factors, pivot_limits
from vmcshard.parallel.mesh import on_this_process
from vmcshard.sampling.sampler import Sampling

pytest.importorskip("triton")
from tests.kernels.interpreter import Interpreter, any_card

CARD = any_card()
# The interpreter takes a tenth of a second for a proposal, so it gets one case of each kind.
IS_SLOW = isinstance(CARD, Interpreter)
CHAINS, SWEEP = (2, 5) if IS_SLOW else (21, 150)
LARGE = [(32, complex), (50, "complex64"), (50, complex), (72, "complex64"), (128, "complex64")]
KINDS = [
    "exchange, two words of bonds",
    "real part, spin 3/2",
    "Jastrow, outside a sum",
    "real part of a singlet with a cell",
    "Pfaffian pairs of qubits",
]


def on_host(function, *arguments):
    with on_this_process():
        return jax.device_get(jax.jit(function)(*arguments))


def chains(case, ansatz, parameters, power=1.5, sweep=SWEEP):
    def sample(parameters, levels):
        keys = jax.random.split(jax.random.key(0), CHAINS)
        sampling = Sampling(samples=2, sweep=sweep, discard=1)
        return case.sampler.sample(ansatz.ratios(parameters), sampling, power, levels, {}, keys)

    return on_host(sample, parameters, case.space.probes(CHAINS))


def assert_same_chains(case, parameters, **given):
    expected = chains(case, case.ansatz, parameters, **given)
    found = chains(case, case.ansatz.on_card(CARD), parameters, **given)
    assert expected.accepted.sum() > 0
    np.testing.assert_array_equal(found.levels, expected.levels)
    np.testing.assert_array_equal(found.accepted, expected.accepted)


@pytest.mark.parametrize("name", KINDS if IS_SLOW else CASES)
def test_chains_make_the_moves_of_the_jax_path(name):
    sweep = 2 if IS_SLOW and "Pfaffian" in name else SWEEP
    assert_same_chains(case_of(name), case_of(name).parameters, sweep=sweep)


@pytest.mark.parametrize("name", ["real, with phases", "real pairs, mostly down"])
def test_chains_in_several_launches_and_tiles(name, monkeypatch):
    monkeypatch.setattr("vmcshard.models.on_card.PROPOSALS_A_LAUNCH", 2 * SWEEP)
    monkeypatch.setattr("vmcshard.kernels.gpu.card._DEPTH", 2)
    assert_same_chains(case_of(name), case_of(name).parameters)


@pytest.mark.slow
def test_chains_pass_through_determinants_that_almost_vanish():
    """Each site of the first half pairs with one of the second, and hardly with any other."""
    case = case_of("pairs, two words of bonds")
    shared = case.ansatz.module.shared(13).pairs
    f = shared.matrix(np.asarray(case.parameters["pairs"]))
    f[:, :13] *= np.where(np.roll(np.eye(13), 6, axis=1) + np.roll(np.eye(13), -6, axis=1), 1, 1e-6)
    assert_same_chains(case, case.parameters | {"pairs": shared.parameters(f)}, power=0.1)


def test_chains_on_one_term_make_the_moves_of_the_jax_path_on_three_devices(lent, devices):
    def samples(**compute):
        simulation = building.simulation(
            oracles.heisenberg(6),
            PairProduct(alpha=0.5),
            symmetry={"spin_flip": -1},
            sampler=vmcshard.Metropolis(chains=3, samples=3, sweep=3, warmup=0, one_term=True),
            compute=vmcshard.Compute(precision="full", **compute),
        )
        return jax.device_get(simulation.programs.local_half(building.warmed_up(simulation))[1])

    expected = samples(kernels=False)
    lent(CARD)
    devices(3)
    found = samples()
    assert all("results in" in verdict for verdict in card_trial._verdicts.values())
    for name in ("spins", "values", "log_weights", "jacobian"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-9)


def test_chains_beyond_the_range_of_floats_say_nan():
    case = case_of("flips")
    single = case.ansatz.on_card(CARD).in_single_precision()
    usual, large = (jax.tree.map(lambda a, k=k: k * a, case.parameters) for k in (1, 30))
    np.testing.assert_array_equal(
        chains(case, single, usual, sweep=5).levels,
        chains(case, case.ansatz, usual, sweep=5).levels,
    )
    assert np.isnan(chains(case, single, large, sweep=5).accepted).all()


@pytest.mark.parametrize("name", KINDS if IS_SLOW else CASES)
def test_local_values_and_logarithms_equal_the_dense_matrix(name):
    case = case_of(name)
    levels, ansatz = case.space.probes(21)[:CHAINS], case.ansatz.on_card(CARD)
    expected = case.exact_local_values(case.parameters)[:CHAINS]
    for version, precision in [(ansatz, 1e-10), (ansatz.in_single_precision(), 2e-3)]:

        def both(p, levels, a=version):
            return local_values(a.ratios(p), case.tables, levels), a.log_values(p, levels)

        values, logs = on_host(both, case.parameters, levels)
        assert oracles.relative(values, expected) < precision
        ratios = np.exp(logs - case.log_psi(case.parameters, levels) + 0j)
        np.testing.assert_allclose(ratios, 1, atol=precision)


@pytest.mark.parametrize("name", ["real pairs, mostly down", "real part of a singlet with a cell"])
def test_the_jacobian_of_a_pair_product_equals_automatic_differentiation(name):
    case = case_of(name)
    coordinates, levels = case.ansatz.coordinates(case.parameters), case.space.probes(CHAINS)

    def both(p, levels):
        found = case.ansatz.on_card(CARD).derivatives(p, coordinates).dense(levels)
        return found, RecomputedDerivatives(case.ansatz, p, coordinates).dense(levels)

    assert oracles.relative(*on_host(both, case.parameters, levels)) < 1e-10


@functools.cache
def inverter(dtype):
    return lambda *given: CARD.invert(*given, pivot_limits(np.dtype(dtype)))


@pytest.mark.parametrize(
    ("side", "dtype"), [(1, float), (5, "complex64"), (11, float)] + LARGE * (not IS_SLOW)
)
@settings(max_examples=3)
@given(seed=st.integers(0, 100), exponent=st.integers(-6, 6))
def test_inverses_and_determinants_equal_those_of_numpy(side, dtype, seed, exponent):
    rng = np.random.default_rng(seed)
    f = rng.normal(size=(2 * side, 2 * side, 2)) @ [1, 1j * (dtype is not float)] * 10.0**exponent
    f = (f.real if dtype is float else f).astype(dtype)
    ups, downs = np.split(np.argsort(rng.random((2, 2 * side))), 2, axis=1)
    matrices = f[ups[:, :, None], downs[:, None]]
    inverses, logs = on_host(inverter(dtype), f, ups, downs)
    signs, moduli = np.linalg.slogdet(matrices.astype(complex))
    precision = 100 * np.finfo(dtype).eps * np.linalg.cond(matrices).max()
    assert oracles.relative(inverses, np.linalg.inv(matrices)) < precision
    np.testing.assert_allclose(np.exp(logs - moduli), signs, atol=10 * precision)


@given(seed=st.integers(0, 100))
def test_the_library_route_of_a_gpu_gives_the_inverse_of_numpy(seed):
    matrix = np.random.default_rng(seed).normal(size=(7, 7, 2)) @ [1, 1j]
    inverse, log = on_host(by_factors, matrix)
    assert oracles.relative(inverse, np.linalg.inv(matrix)) < 1e-10
    assert np.exp(log) == pytest.approx(np.linalg.det(matrix), rel=1e-10)


def in_triton(f):
    lists = np.arange(len(f))[None]
    return jax.tree.map(lambda a: a[0], inverter(float)(f, lists, lists))


@pytest.mark.parametrize("invert", [in_triton, by_factors, by_elimination])
def test_a_singular_matrix_has_its_cofactors(invert):
    f = np.random.default_rng(0).normal(size=(5, 5))
    f[3] = 2 * f[1]
    lists = np.arange(5)[None]
    inverse, log = on_host(invert, f)
    minors = [
        [np.linalg.det(np.delete(np.delete(f, i, 0), j, 1)) for i in range(5)] for j in range(5)
    ]
    cofactors = np.array(minors) * (-1) ** (lists + lists.T)
    assert oracles.relative(inverse * np.exp(log), cofactors) < 1e-6


@pytest.fixture
def lent(monkeypatch, tmp_path):
    """A run takes this card for the fastest, and finds no verdict from earlier."""
    seconds = itertools.cycle([2, 1])
    monkeypatch.setattr(card_trial, "_timed", lambda f, a: (next(seconds), jax.device_get(f(*a))))
    monkeypatch.setattr(card_trial, "_verdicts", {})
    monkeypatch.setenv("VMCSHARD_CACHE", str(tmp_path))
    return lambda card: monkeypatch.setattr(card_trial, "card_of", lambda device: card)


def energies(**compute):
    result = vmcshard.VMC(
        oracles.heisenberg(6),
        RBM(scale=0.3),
        sampler=vmcshard.Metropolis(chains=5, samples=10, sweep=2, warmup=0),
        optimizer=vmcshard.SR(0.02, 0.1),
        compute=vmcshard.Compute(**compute),
    ).run(2, measure={"samples": 10})
    return [row["energy"] for row in result.history]


def test_a_run_on_three_devices_takes_the_steps_of_the_jax_path(lent, devices, capsys):
    expected = energies(kernels=False)
    lent(CARD)
    devices(3)
    np.testing.assert_allclose(energies(), expected, rtol=1e-9)
    assert capsys.readouterr().err.count("in Triton, which gave the JAX path's results") == 2


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.slow
def test_an_optimisation_through_the_kernels_reaches_the_exact_energy(count, lent, devices):
    lent(CARD)
    devices(count)
    hamiltonian, model = oracles.heisenberg(4), RBM(alpha=2, scale=0.3)
    sampler = vmcshard.Metropolis(chains=3, samples=6, sweep=1, warmup=0, power=1, blur=0.5)
    vmc = vmcshard.VMC(hamiltonian, model, sampler=sampler, optimizer=vmcshard.SR(0.04, 1e-3))
    state = vmc.init()
    for _ in range(25):
        state, _ = vmc.step(state)
    psi = oracles.amplitudes(model, state.parameters, hamiltonian.hilbert)
    # The model stands beside Marshall's signs.
    matrix = oracles.dense(oracles.heisenberg(4, sign_rule=True))
    assert psi @ matrix @ psi == pytest.approx(oracles.lowest(hamiltonian), rel=1e-4)
    assert set(card_trial._verdicts) and all(
        "results in" in v for v in card_trial._verdicts.values()
    )


class Stuck(type(CARD)):
    def launch(self, buffers, warps, **constants):
        return buffers[3:]


class Broken(type(CARD)):
    def launch(self, buffers, warps, **constants):
        raise RuntimeError("no such instruction")


@pytest.mark.parametrize(
    ("kind", "reason"), [(Stuck, "gave other results"), (Broken, "no such instruction")]
)
def test_a_run_does_without_kernels_that_are_wrong(kind, reason, lent, capsys):
    expected = energies(kernels=False)
    lent(kind(90))
    np.testing.assert_allclose(energies(), expected, rtol=1e-9)
    assert reason in capsys.readouterr().err


def test_the_verdict_on_a_card_is_kept_for_later_runs(lent, monkeypatch, capsys):
    lent(Stuck(90))
    energies()
    monkeypatch.setattr(card_trial, "_verdicts", {})
    monkeypatch.delattr(card_trial, "_timed")
    energies()
    assert capsys.readouterr().err.count("gave other results") == 4


def test_the_refusal_of_another_rank_holds_for_later_runs_too(lent, monkeypatch, capsys):
    lent(Stuck(90))
    monkeypatch.setattr(card_trial, "_agree", lambda *_: True)
    with monkeypatch.context() as other_rank:
        shared = SimpleNamespace(share=lambda own: [own, "Triton gave other results"])
        other_rank.setattr(card_trial, "exchange", shared)
        energies()
    monkeypatch.setattr(card_trial, "_verdicts", {})
    energies()
    assert capsys.readouterr().err.count("gave other results") == 4
