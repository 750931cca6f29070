"""Each build of the kernels against the JAX path, automatic differentiation and dense matrices."""

import functools
import os

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import oracles
from tests.building import local_values
from tests.commands import with_core, with_slow
from vmcshard.config.sampler import Metropolis
from vmcshard.models import RBM, PairProduct, Pfaffian
from vmcshard.models.autodiff import RecomputedDerivatives
from vmcshard.models.flax_adapter import FlaxAnsatz
from vmcshard.models.forward import ForwardRatios
from vmcshard.models.rbm.ansatz import RBMAnsatz
from vmcshard.operators.convert import convert, space_of
from vmcshard.operators.tables import Tables
from vmcshard.sampling import choice
from vmcshard.sampling.metropolis import MetropolisSampler
from vmcshard.sampling.sampler import Sampling
from vmcshard.symmetry import elements
from vmcshard.symmetry.projector import Projector

SANITIZED = os.environ.get("TESTED_BUILDS") == "sanitized"
STRINGS = nk.operator.PauliStrings(
    nk.hilbert.Qubit(7), ["XYZIXXI", "IIYIIII", "ZZIIXXI", "IZIIIIZ"], [0.3, 1, 2 + 0j, -1]
)
ALL_PAIRS = nk.operator.Heisenberg(
    nk.hilbert.Spin(0.5, 13, total_sz=0.5),
    nk.graph.Graph([(i, j) for i in range(13) for j in range(i)]),
)


def terms(space, count, unit=0, learned=False, real=False, graph=None):
    """A sum over random permutations, which no symmetry makes forgiving, or over a graph's."""
    rng = np.random.default_rng(count)
    group = elements.of(np.array([rng.permutation(space.sites) for _ in range(count)]))
    if graph:
        group = elements.of(rng.permutation(np.asarray(graph.automorphisms()))[:count])
    if not space.total_sz:
        group[1::3, -2:] = group[1::3, :-3:-1]  # with a flip of all spins
    coefficients = rng.uniform(0.5, 1, count) + unit * rng.normal(size=count)
    masks = (rng.random((count, space.sites)) < 0.3 * bool(unit)).astype(np.int8)
    angles = rng.normal(size=space.sites) if unit and count % 3 else None
    return Projector(group, coefficients, masks, "random", learned, real, angles)


def with_ring_exchange(sites, total_sz):
    """It changes up to six spins at once, and some of its terms leave the sector."""
    hamiltonian = oracles.heisenberg(sites, total_sz=total_sz)
    x = [nk.operator.spin.sigmax(hamiltonian.hilbert, i) for i in range(sites)]
    three = x[0] @ x[2] @ x[3]
    return hamiltonian + three + three @ x[5] + 0.7 * three @ x[1] @ x[4] @ x[6]


# The Hamiltonian, the model, and the arguments of `terms`. Most sizes fill no whole vector.
CASES = {
    "flips": (oracles.ising(7), RBM(alpha=5.3, scale=0.2), None),
    "whole vectors": (oracles.ising(8), RBM(alpha=4, dtype=complex, scale=0.1), None),
    "exchange, two words of bonds": (ALL_PAIRS, RBM(dtype=complex, scale=0.2), None),
    "strings": (STRINGS, RBM(alpha=0.3, bias=False, scale=0.5), None),
    "spin 1": (oracles.heisenberg(5, spin=1), RBM(alpha=2, dtype=complex, scale=0.1), None),
    "spin 2": (oracles.heisenberg(3, spin=2, total_sz=None), RBM(alpha=3, scale=0.05), None),
    "invariant": (
        oracles.ising(6),
        RBM(3, invariant=True, scale=0.2, graph=nk.graph.Chain(6)),
        None,
    ),
    "2 terms": (oracles.heisenberg(6, total_sz=None), RBM(alpha=3, scale=0.2), (2,)),
    "real, with phases": (STRINGS, RBM(alpha=1.5, scale=0.2), (10, 1j)),
    "37 terms": (oracles.heisenberg(8), RBM(alpha=2.2, dtype=complex, scale=0.2), (37, 1j, True)),
    "real part, spin 3/2": (
        oracles.heisenberg(4, spin=1.5),
        RBM(alpha=1.3, dtype=complex, scale=0.1),
        (16, 1j, False, True),
    ),
    "modulus": (oracles.ising(7), RBM(2, complex, scale=0.3, positive=True), None),
    "moduli, invariant": (
        oracles.heisenberg(8),
        RBM(3, complex, True, False, 0.2, positive=True, graph=nk.graph.Chain(8)),
        (11, 0, True),
    ),
    "moduli, with phases": (STRINGS, RBM(1.5, complex, scale=0.3, positive=True), (10, 1j)),
    "Jastrow, spin 1": (
        oracles.heisenberg(5, spin=1, total_sz=None),
        RBM(scale=0.1, graph=nk.graph.Chain(5, pbc=False), jastrow=True),
        None,
    ),
    "Jastrow, outside a sum": (
        with_ring_exchange(8, 0),
        RBM(2, complex, scale=0.2, graph=nk.graph.Chain(8), positive=True, jastrow=True),
        (9, 0, False, False, nk.graph.Chain(8)),
    ),
    "pairs, two words of bonds": (ALL_PAIRS, PairProduct(magnetisation=1), None),
    "pairs with hidden units": (with_ring_exchange(10, 0), PairProduct(alpha=1.3), (19, 1j, True)),
    "real pairs, mostly down": (
        with_ring_exchange(9, -1.5),
        PairProduct(dtype=float, magnetisation=-3),
        (3,),
    ),
    "real part of a singlet with a cell": (
        oracles.heisenberg(12),
        PairProduct(3, True, True, 0.4, graph=nk.graph.Chain(12)),
        (2, 1j, False, True),
    ),
    "Pfaffian pairs of qubits": (STRINGS, Pfaffian(alpha=0.7), (3, 1j)),
    "real Pfaffian pairs": (with_ring_exchange(10, None), Pfaffian(dtype=float), None),
    "Pfaffian pairs with a cell": (
        oracles.heisenberg(12),
        Pfaffian(3, True, graph=nk.graph.Chain(12)),
        (17, 1j, True, True),
    ),
}


class Case:
    def __init__(self, hamiltonian, module, projection):
        self.hamiltonian, self.space = hamiltonian, space_of(hamiltonian)
        self.ansatz = FlaxAnsatz.fastest_for(module)(module, self.space)
        self.parameters = self.ansatz.init(1)
        if "jastrow" in self.parameters and isinstance(module, RBM):
            shape = self.parameters["jastrow"].shape
            self.parameters["jastrow"] = np.random.default_rng(0).normal(0, 0.1, shape)
        if projection:
            self.ansatz = self.ansatz.projected(terms(self.space, *projection))
            self.parameters = self.ansatz.extended(self.parameters, 1)
        self.tables = Tables.of(convert(hamiltonian), self.space)
        self.sampler = MetropolisSampler.of(
            Metropolis(move=choice.default_move(self.space)), convert(hamiltonian), self.space
        )
        self.levels = jnp.asarray(self.space.probes(21))
        self.log_psi = jax.jit(self.ansatz.log_psi)

    def exact_local_values(self, parameters):
        states, matrix = oracles.states(self.hamiltonian.hilbert), oracles.sparse(self.hamiltonian)
        logs = np.asarray(self.log_psi(parameters, self.space.to_levels(states)))
        rows = oracles.numbers(self.hamiltonian.hilbert, self.space.to_values(self.levels))
        part = matrix[rows].toarray()
        with np.errstate(all="ignore"):
            return (part * np.exp(np.where(part != 0, logs - logs[rows, None], 0))).sum(axis=1)

    def envelope(self, parameters, levels, power):
        """Σ |c_k φ(σ[p_k])|^power, from the unprojected model's forward pass."""
        projector, levels = self.ansatz.projector, np.asarray(levels)
        sizes = abs(projector.coefficients * np.exp(parameters.get("symmetry_coefficients", 0)))
        flips = projector.elements[:, -2] > projector.elements[:, -1]
        images = levels[:, projector.elements[:, :-2]]
        images = np.where(flips[:, None], self.space.local_size - 1 - images, images)
        rows, own = images.reshape(-1, self.space.sites), self.ansatz.own(parameters)
        logs = np.asarray(jax.jit(self.ansatz.inner.log_psi)(own, rows)).real
        return ((sizes * np.exp(logs.reshape(len(levels), -1))) ** power).sum(axis=1)

    def chains(self, ansatz, power=1.5, count=21):
        keys = jax.random.split(jax.random.key(0), 21)[:count]
        sampling = Sampling(samples=3, sweep=150, discard=1, warmup=0)
        given = sampling, power, self.levels[:count], {}, keys
        return jax.jit(lambda p: self.sampler.sample(ansatz.ratios(p), *given))


@functools.cache
def case_of(name):
    return Case(*CASES[name])


def versions(case, every_build):
    """Each with the precision that it should have."""
    paths = [case.ansatz.compiled(kernels) for kernels in every_build]
    paths += [] if SANITIZED else [case.ansatz]
    return [(a, 1e-10) for a in paths] + [(a.in_single_precision(), 2e-3) for a in paths]


VARIANTS = (
    "spin 2",
    "invariant",
    "2 terms",
    "modulus",
    "Jastrow, spin 1",
    "Pfaffian pairs with a cell",
)
every_case = pytest.mark.parametrize(
    "name",
    with_core(
        [name for name in CASES if name not in VARIANTS], "37 terms", "pairs with hidden units"
    )
    + with_slow(VARIANTS, *VARIANTS),
)


@every_case
def test_chains_make_the_moves_of_the_jax_path(name, every_build):
    case = case_of(name)
    expected = case.chains(case.ansatz)(case.parameters)
    assert 20 < expected.accepted.mean() < 590
    # Only a plain RBM moves its chains in step. For the rest, more of them reach no other code.
    count = 3 if SANITIZED and (CASES[name][2] or "pairs" in name) else 21
    for ansatz, precision in versions(case, every_build):
        if not ansatz.kernels:
            continue
        found = case.chains(ansatz, count=count)(case.parameters)
        differs = (found.levels != expected.levels[:count]).any(axis=(1, 2))
        differs |= found.accepted != expected.accepted[:count]
        # Real pairs and Pfaffians often lie near a node, where single precision loses digits.
        is_touchy = "real pairs" in name or "Pfaffian" in name
        assert differs.sum() <= (0 if precision < 1e-9 else 7 if is_touchy else 2)


@every_case
def test_local_values_equal_the_dense_matrix(name, every_build):
    case = case_of(name)
    expected, log_psi = (
        case.exact_local_values(case.parameters),
        case.log_psi(case.parameters, case.levels),
    )

    def three_ways(ansatz, parameters):
        ratios = ansatz.ratios(parameters)
        by_ratios = local_values(ratios, case.tables, case.levels)
        whole = ratios.local_values(case.tables, case.levels)[0] if ansatz.kernels else by_ratios
        logs = ansatz.log_values(parameters, case.levels)
        return whole, by_ratios, ratios.connected(case.levels, []), logs

    for ansatz, precision in versions(case, every_build):
        whole, by_ratios, alone, logs = jax.jit(three_ways, static_argnums=0)(
            ansatz, case.parameters
        )
        assert oracles.relative(whole, expected) < precision
        assert oracles.relative(by_ratios, expected) < precision
        np.testing.assert_allclose(alone.log_modulus, log_psi.real, atol=precision)
        np.testing.assert_allclose(np.exp(logs - log_psi + 0j), 1, atol=precision)


PROJECTED = [name for name, case in CASES.items() if case[2]][1::2]


@pytest.mark.parametrize(
    "name", with_slow(PROJECTED, "Pfaffian pairs with a cell", "pairs with hidden units")
)
def test_envelopes_equal_the_sum_over_the_terms(name, every_build):
    case = case_of(name)
    connections, size = case.tables.connect(case.levels)[1], case.space.local_size
    shifts = np.vstack([c.full_shifts(case.space.sites) for c in connections])
    present = np.hstack([c.elements != 0 for c in connections])
    moved = ((case.levels[:, None] + shifts) % size)[present]

    def envelope(ansatz, parameters, power):
        ratios = ansatz.ratios(parameters) if ansatz else ForwardRatios(case.ansatz, parameters, 50)
        return ratios.connected(case.levels, connections, power).envelope

    for ansatz, precision in [*versions(case, every_build), (None, 1e-10)]:
        function = jax.jit(functools.partial(envelope, ansatz))
        for power in (2.0, 0.7):
            found = function(case.parameters, power)
            own = case.envelope(case.parameters, case.levels, power)
            np.testing.assert_allclose(found.log, np.log(own), atol=precision)
            theirs = (np.hstack(found.ratios) * own[:, None])[present]
            np.testing.assert_allclose(
                theirs, case.envelope(case.parameters, moved, power), precision
            )


@every_case
def test_jacobians_equal_automatic_differentiation(name, every_build):
    case = case_of(name)
    coordinates = case.ansatz.coordinates(case.parameters)
    slow = jax.jit(lambda p: RecomputedDerivatives(case.ansatz, p, coordinates).dense(case.levels))
    expected = slow(case.parameters)

    def dense(ansatz, working):
        derivatives = ansatz.derivatives(working.cast(case.parameters), working)
        found = [derivatives.dense(derivatives.prepare(case.levels))]
        if ansatz.shares_work:
            both = ansatz.ratios_with_jacobian(jax.tree.map(jnp.asarray, case.parameters), working)
            found.append(both.connected(case.levels, case.tables.connect(case.levels)[1]).jacobian)
        return found

    for ansatz, precision in versions(case, every_build):
        working = coordinates if precision < 1e-9 else coordinates.in_single_precision()
        for found in jax.jit(functools.partial(dense, ansatz, working))():
            assert oracles.relative(found, expected) < precision


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize(("sites", "spin", "samples"), [(70, 0.5, 150), (5, 1, 9000)])
def test_products_with_the_factors_equal_those_with_the_rows(
    dtype, sites, spin, samples, every_build
):
    space = space_of(nk.operator.LocalOperator(nk.hilbert.Spin(spin, sites)))
    ansatz = RBMAnsatz(RBM(alpha=17 / sites, dtype=dtype, scale=0.1), space)
    parameters, rng = ansatz.init(0), np.random.default_rng(0)
    coordinates, levels = ansatz.coordinates(parameters), space.probes(samples)
    slow = jax.jit(lambda p: RecomputedDerivatives(ansatz, p, coordinates).dense(levels))
    jacobian = np.asarray(slow(parameters))[:, 0]
    unit, count = 1j if "complex" in dtype else 0, min(samples, 101)
    u, v = (rng.normal(size=n) + unit * rng.normal(size=n) for n in jacobian.shape)
    weights, offset = rng.random(samples), np.asarray(0.3 + unit)

    def products(kernels):
        derivatives = ansatz.compiled(kernels).derivatives(parameters, coordinates)
        rows, typed = derivatives.prepare(levels), u[:count, None].astype(dtype)
        some = jax.tree.map(lambda a: a[:count], rows)
        gram = derivatives.gram(some, weights[:count, None].astype(typed.real.dtype), 0.01 * typed)
        return (
            derivatives.apply(rows, v)[:, 0],
            derivatives.adjoint(rows, u[:, None]),
            *derivatives.normal(rows, weights, v, offset),
            gram.inverse(jnp.asarray(30.0))(typed[:, 0]),
        )

    image, top = weights * (jacobian @ v - offset), jacobian[:count]
    gram = top @ top.conj().T - 0.01 * (u[:count, None] + u[:count].conj())
    gram = gram * np.outer(weights[:count], weights[:count]) + 30 * np.eye(count)
    adjoint = jacobian.conj().T
    expected = (
        jacobian @ v,
        adjoint @ u,
        adjoint @ image,
        image.sum(),
        np.linalg.solve(gram, u[:count]),
    )
    for kernels in every_build:
        for found, wanted in zip(
            jax.jit(functools.partial(products, kernels))(), expected, strict=True
        ):
            assert oracles.relative(found, wanted) < 2000 * np.finfo(dtype).eps


@functools.cache
def guarded(name, kernels, single):
    case = case_of(name)
    ansatz = case.ansatz.compiled(kernels)
    ansatz = ansatz.in_single_precision() if single else ansatz
    return jax.jit(lambda p: ansatz.ratios(p).local_values(case.tables, case.levels))


@pytest.mark.parametrize("name", ["flips", "spin 1", "2 terms", "37 terms", "modulus"])
@given(scale=st.floats(0, 3.5), seed=st.integers(0, 100), single=st.booleans())
def test_large_weights_give_the_right_value_or_nan(name, every_build, scale, seed, single):
    case, rng = case_of(name), np.random.default_rng(seed)
    # Phases that grew would be as wrong in any program.
    parameters = jax.tree.map(lambda a: a + a.real * 10 ** (scale * rng.random()), case.parameters)
    expected = case.exact_local_values(parameters)
    for kernels in every_build:
        found, _ = guarded(name, kernels, single)(parameters)
        kept = np.isfinite(found)
        assert scale > 0.3 or kept.all()
        np.testing.assert_allclose(
            found[kept], expected[kept], 1e-2 if single else 1e-9, 1e-3 if single else 1e-9
        )


def test_chains_beyond_single_precision_go_on_in_double_and_then_say_nan(every_build):
    case = case_of("flips")
    large, huge = (jax.tree.map(lambda a, k=k: k * a, case.parameters) for k in (15, 300))
    expected = case.chains(case.ansatz, 0.2)(large)
    for kernels in every_build:
        ansatz = case.ansatz.compiled(kernels)
        assert np.isnan(case.chains(ansatz.in_single_precision(), 0.2)(large).accepted).any()
        chains = case.chains(ansatz, 0.2)
        np.testing.assert_array_equal(chains(large).levels, expected.levels)
        assert np.isnan(chains(huge).accepted).all()


def test_a_term_that_has_faded_from_single_precision_comes_back(every_build):
    """ψ = e^(a Σσ) + e^(−a Σσ), sampled so broadly that chains cross from one term to the other."""
    space = space_of(oracles.ising(12))
    flip = Projector.plain(elements.of(np.tile(np.arange(12), (2, 1)), [0, 1]), [1, 1], "flip")
    ansatz = RBMAnsatz(RBM(), space).projected(flip)
    parameters = ansatz.inner.init(0) | {"visible_bias": np.full(12, 6.0)}
    sampler = MetropolisSampler(choice.flip(convert(oracles.ising(12)), space))
    levels, keys = np.zeros((21, 12), np.int8), jax.random.split(jax.random.key(0), 21)

    def chains(ansatz):
        given = Sampling(20, 10, 0), 0.02, levels, {}, keys
        return jax.jit(lambda p: sampler.sample(ansatz.ratios(p), *given))(parameters).levels

    expected = chains(ansatz)
    assert (expected.sum(axis=2) > 8).any(axis=1).sum() > 10
    for kernels in every_build:
        np.testing.assert_array_equal(
            chains(ansatz.compiled(kernels).in_single_precision()), expected
        )
