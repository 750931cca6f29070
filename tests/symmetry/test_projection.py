import functools

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest

import vmcshard
from tests import building, commands, networks, oracles
from tests.building import local_values, rows_of
from tests.commands import with_core
from vmcshard.engine import report
from vmcshard.models import CNN, RBM
from vmcshard.models.autodiff import RecomputedDerivatives
from vmcshard.models.projected import LEARNED
from vmcshard.planning import wavefunction
from vmcshard.planning.problem import Problem
from vmcshard.results.result import final_state_of
from vmcshard.sampling.blur import BORN
from vmcshard.sampling.moves import Proposal
from vmcshard.symmetry import elements, search
from vmcshard.symmetry.projector import Projector

RING, SQUARE = nk.graph.Chain(6), nk.graph.Square(3)
WIDE = RBM(alpha=1.5, scale=0.3)
COMPLEX = WIDE.clone(dtype=complex)
CHIRAL = nk.operator.PauliStrings(nk.hilbert.Spin(0.5, 3), ["XYZ", "ZZI", "XII", "IXX"])


def j1j2(sites, j2, **space):
    graph = nk.graph.Chain(sites, max_neighbor_order=2)
    hilbert = nk.hilbert.Spin(0.5, sites, **{"total_sz": 0} | space)
    return nk.operator.Heisenberg(hilbert, graph, J=[1, j2], sign_rule=[False, False]), graph


def simulation_of(hamiltonian, model, graph, symmetry, **options):
    return building.simulation(hamiltonian, model, graph=graph, symmetry=symmetry, **options)


def as_written(simulation, spins):
    levels = simulation.problem.space.to_levels(np.asarray(spins))
    signs = 1 - 2.0 * simulation.problem.sign.parity(levels)
    return signs * np.exp(simulation.log_psi(simulation.parameters, levels))


def assert_parallel(a, b):
    assert abs(np.vdot(a, b)) == pytest.approx(np.linalg.norm(a) * np.linalg.norm(b), rel=1e-10)


@pytest.mark.parametrize(
    ("sector", "characters"),
    [
        ({"momentum": [2 / 3, 0], "irrep": 1}, lambda g: g.one_arm_irreps(2 * np.pi / 3, 0)[1]),
        ({"momentum": 0, "irrep": 4}, lambda g: g.space_group_irreps(0, 0)[4]),
        ({"group": SQUARE.space_group(), "irrep": 2}, lambda g: g.character_table()[2]),
    ],
    ids=["momentum", "two-dimensional irrep", "group"],
)
def test_it_is_netkets_projection(sector, characters):
    hamiltonian = nk.operator.Ising(nk.hilbert.Spin(0.5, 9), SQUARE, h=1.0)
    model, group = networks.Net("holomorphic"), SQUARE.space_group()
    simulation, states = (
        simulation_of(hamiltonian, model, SQUARE, sector),
        oracles.states(hamiltonian.hilbert),
    )
    theirs = nk.nn.blocks.SymmExpSum(
        model, group, characters=nk.utils.HashableArray(characters(group))
    )
    logs = jax.jit(theirs.apply)({"params": {"module": simulation.parameters}}, states)
    assert_parallel(as_written(simulation, states), np.nan_to_num(np.exp(np.asarray(logs))))


@pytest.mark.parametrize("total_sz", [0, None], ids=["sector", "no sector"])
def test_quantum_numbers_are_those_of_the_hamiltonian_as_written(total_sz):
    hamiltonian = oracles.heisenberg(6, total_sz=total_sz)
    simulation = simulation_of(hamiltonian, WIDE, RING, {"momentum": 0.333, "spin_flip": -1})
    states = oracles.states(hamiltonian.hilbert)
    psi = as_written(simulation, states)
    close = functools.partial(np.testing.assert_allclose, atol=1e-12 * abs(psi).max())
    assert simulation.problem.sign.sites
    close(as_written(simulation, np.roll(states, 1, axis=1)), np.exp(1j * np.pi / 3) * psi)
    close(as_written(simulation, -states), -psi)
    again = Projector.from_record(simulation.plan.last.projector.record())
    assert again.fingerprint == simulation.plan.last.projector.fingerprint


def xyz(sites, field):
    bonds = {f"{2 * a}{'I' * (sites - 2)}": j for a, j in zip("XYZ", (1, 0.8, 0.6), strict=True)}
    terms = bonds | {"Z" + "I" * (sites - 1): field}
    strings = [text[i:] + text[:i] for text in terms for i in range(sites)]
    weights = np.repeat(list(terms.values()), sites).astype(complex)
    return nk.operator.PauliStrings(nk.hilbert.Spin(0.5, sites), strings, weights)


REAL = {"momentum": 0, "spin_flip": 1, "real": True}
FAST = {
    "positive": (oracles.heisenberg(6), WIDE, RING, "auto"),
    "real, with a phase and masks": (
        oracles.heisenberg(6, total_sz=None),
        WIDE,
        RING,
        {"momentum": 1 / 3},
    ),
    "complex, with nodes": (j1j2(6, 0.3)[0], COMPLEX, RING, {"momentum": 2 / 3, "spin_flip": 1}),
    "spin 1": (oracles.heisenberg(4, spin=1), COMPLEX, nk.graph.Chain(4), "auto"),
    "invariant": (oracles.ising(6), RBM(2, invariant=True, scale=0.3), RING, "none"),
    "invariant and projected": (oracles.ising(6), RBM(3, complex, True, scale=0.3), RING, "auto"),
    "netket": (
        oracles.ising(6),
        nk.models.RBMSymm(RING.space_group(), alpha=4, param_dtype=complex),
        RING,
        "spin_flip",
    ),
    "learned": (j1j2(6, 0.9)[0], COMPLEX, RING, "auto"),
    "parity": (xyz(6, 0.2), WIDE, RING, "auto"),
    "real part": (j1j2(6, 0.3)[0], COMPLEX, RING, {"momentum": 1, "real": True}),
    "real part alone": (j1j2(6, 0.3)[0], COMPLEX, RING, {"real": True}),
    "real part, invariant": (oracles.ising(6), RBM(3, complex, True, scale=0.3), RING, REAL),
    "real part of a real model": (oracles.ising(6), WIDE, RING, REAL),
    "learned, real part": (j1j2(6, 0.9)[0], None, RING, "auto"),
}


@pytest.mark.parametrize("case", with_core(FAST, "complex, with nodes"))
def test_the_rbm_keeps_its_fast_path(case, monkeypatch):
    if "learned" in case:
        monkeypatch.setattr(search, "is_small", lambda *_: False)
    hamiltonian = FAST[case][0]
    simulation = simulation_of(*FAST[case])
    ansatz, space, coordinates = simulation.ansatz, simulation.problem.space, simulation.coordinates
    assert ansatz.path == "cached ratios, closed-form Jacobian"
    assert ("learned" in case) == bool(
        simulation.plan.last.projector and simulation.plan.last.projector.learned
    )
    states = oracles.states(hamiltonian.hilbert)
    psi = as_written(simulation, states)
    assert "real part" not in case or abs(psi.imag).max() < 1e-12 * abs(psi).max()
    alive = abs(psi) > 1e-9 * abs(psi).max()
    levels = space.to_levels(states[alive])
    # Swap two sites, then two others, so that the second proposal uses a committed cache.
    path = [levels, levels[:, [1, 0, *range(2, space.sites)]]]
    path.append(path[1][:, [3, 1, 2, 0, *range(4, space.sites)]])

    @jax.jit
    def both(parameters):
        ratios, rows = ansatz.ratios(parameters), jnp.asarray(levels)
        cache, product = ratios.cache(rows), 1
        for old, new, pair in zip(path, path[1:], ([0, 1], [0, 3]), strict=False):
            change = Proposal(np.tile(pair, (len(old), 1)), (new - old)[:, pair], 1.0, ())
            ratio, pending = ratios.propose(cache, change, new)
            cache, product = ratios.commit(cache, pending, np.ones(len(old), bool)), product * ratio
        fast = ansatz.derivatives(parameters, coordinates).dense(rows)
        slow = RecomputedDerivatives(ansatz, parameters, coordinates).dense(rows)
        moduli = rows_of(ratios, [simulation.programs.on_host[1][0]], rows)[1].log_modulus
        return (
            local_values(ratios, simulation.programs.on_host[1][0], rows),
            product,
            fast,
            slow,
            moduli,
        )

    energies, product, fast, slow, moduli = both(simulation.parameters)
    assert np.ptp(moduli - np.log(abs(psi[alive]))) < 1e-8
    np.testing.assert_allclose(energies, (oracles.dense(hamiltonian) @ psi / psi)[alive], rtol=1e-8)
    np.testing.assert_allclose(fast, slow, atol=1e-9 * abs(slow).max())
    expected = abs(as_written(simulation, space.to_values(path[2])) / psi[alive]) ** 2
    np.testing.assert_allclose(product, expected, rtol=1e-8, atol=1e-20)


class RealPart:
    """Re Σ_t (−1)^t ψ(Tᵗσ), written out."""

    def __init__(self, module):
        self.module = module

    def apply(self, variables, spins):
        logs = (self.module.apply(variables, jnp.roll(spins, t, axis=1)) for t in range(6))
        return jnp.log(sum((-1) ** t * jnp.exp(log) for t, log in enumerate(logs)).real + 0j)


@pytest.mark.parametrize(
    "model", [COMPLEX, networks.Net("real to complex")], ids=["rbm", "forward pass"]
)
def test_a_step_and_a_complex_observable_of_the_real_part(model, devices):
    devices(3)
    hamiltonian, graph = j1j2(6, 0.3)
    simulation = building.simulation(
        hamiltonian,
        model,
        stages=[],
        graph=graph,
        sign="none",
        symmetry={"momentum": 1, "real": True},
        sampler=vmcshard.Metropolis(samples=32, chains=16, power=1),
        optimizer=vmcshard.SR(0.01, 1e-3),
    )
    before, hilbert = simulation.init(), hamiltonian.hilbert
    samples, _ = simulation.programs.local_half(before)
    spins = np.asarray(samples.spins)[:16].reshape(32, 6)
    oracle, parameters = RealPart(model), oracles.host(before.parameters)
    psi = oracles.amplitudes(oracle, parameters, hilbert)
    weights = abs(psi)[oracles.numbers(hilbert, spins)]
    x, e, _ = oracles.sr_system(oracle, parameters, hamiltonian, spins, weights / weights.sum())
    step = (
        oracles.as_reals(parameters)[0] - oracles.as_reals(simulation.step(before)[0].parameters)[0]
    )
    assert oracles.relative(step / 0.01, oracles.sr_direction(x, e, 1e-3)) < 1e-8

    hop = nk.operator.PauliStrings(hilbert, ["XYIIII", "YXIIII"], [0.5, -0.5])
    tables = simulation.problem.tables(simulation.problem.observable(hop))
    operators = simulation.programs.replicate((tables,))
    local = simulation.programs.local_values(
        before.parameters, operators, samples.spins, None, BORN
    )
    (found,) = local.values
    expected = oracles.local_values(hop, psi, spins)
    np.testing.assert_allclose(np.asarray(found)[:16].ravel(), expected, atol=1e-9)


@pytest.mark.parametrize("model", [COMPLEX, networks.Net()], ids=["rbm", "forward pass"])
def test_an_excited_sector_with_nodes_is_optimised_on_several_devices(model, devices):
    devices(3)
    hamiltonian, graph = j1j2(6, 0.3)
    vmc = vmcshard.VMC(
        hamiltonian,
        model,
        graph=graph,
        symmetry={"momentum": 2 / 3, "spin_flip": 1},
        sampler=vmcshard.Metropolis(samples=120, chains=60),
        optimizer=vmcshard.SR(0.02, 1e-3, norm_limit=0.2),
    )
    result = vmc.run(60)
    states, unit = oracles.states(hamiltonian.hilbert), np.eye(20)
    shift, flip = (
        unit[oracles.numbers(hamiltonian.hilbert, s)] for s in (np.roll(states, 1, 1), -states)
    )
    powers = (np.linalg.matrix_power(np.exp(-2j * np.pi / 3) * shift, n) for n in range(6))
    projector = sum(powers) @ (unit + flip) / 12
    lowest = np.linalg.eigvalsh(projector @ oracles.dense(hamiltonian) @ projector)[0]
    assert lowest - 4 * result.energy.error - 1e-9 < result.energy.mean < lowest * (1 - 2e-3)
    assert result.samples.sharding.shard_shape(result.samples.shape) == (20, 2, 6)


def disordered():
    graph, rng = nk.graph.Chain(8), np.random.default_rng(0)
    terms = {
        f"{'I' * i}{2 * a}{'I' * (6 - i)}": w
        for i, w in enumerate(rng.normal(size=7))
        for a in "XYZ"
    }
    hilbert = nk.hilbert.Spin(0.5, 8, total_sz=0)
    return nk.operator.PauliStrings(
        hilbert, list(terms), np.array(list(terms.values()), complex)
    ), graph


@pytest.mark.parametrize(
    ("hamiltonian", "graph"),
    [
        (oracles.heisenberg(6), RING),
        j1j2(10, 0.2),
        j1j2(10, 0.7),
        j1j2(8, 0.7),
        (j1j2(8, 0.6)[0], None),
        j1j2(7, 0.3, total_sz=0.5),
        (oracles.ising(7, h=-1.0), nk.graph.Chain(7)),
        (oracles.ising(7, h=0.4, j=1.0), nk.graph.Chain(7)),
        (oracles.heisenberg(5, spin=1), nk.graph.Chain(5)),
        disordered(),
        (CHIRAL, None),
    ],
)
def test_the_default_sector_and_model_hold_a_ground_state(hamiltonian, graph):
    simulation = simulation_of(hamiltonian, None, graph, None)
    values, vectors = np.linalg.eigh(oracles.dense(hamiltonian))
    psi = as_written(simulation, oracles.states(hamiltonian.hilbert))
    overlaps = vectors[:, values < values[0] + 1e-9].conj().T @ psi
    assert np.linalg.norm(overlaps) > 1e-3 * np.linalg.norm(psi)
    assert not report.warnings(simulation)


@pytest.mark.parametrize(
    ("hamiltonian", "model", "graph", "symmetry", "message"),
    [
        (disordered()[0], WIDE, nk.graph.Chain(8), "translations", "lacks the symmetry"),
        (disordered()[0], RBM(invariant=True), nk.graph.Chain(8), None, "lack them"),
        (oracles.heisenberg(6, total_sz=1), WIDE, RING, {"spin_flip": 1}, "lacks the symmetry"),
        (oracles.ising(6), WIDE, RING, {"momentum": 0.5}, "multiple of 2/6"),
        (oracles.ising(6), WIDE, RING, {"momentum": 0, "irrep": 2}, "from 0 to 1"),
        (oracles.ising(6), WIDE, RING, {"momentun": 0}, "Did you mean"),
        (oracles.ising(6), COMPLEX, RING, {"momentum": 1 / 3, "real": True}, "real characters"),
        (oracles.ising(6), COMPLEX, RING, {"real": 2}, "true or false"),
        (CHIRAL, COMPLEX, None, {"real": True}, "real matrix elements"),
        (oracles.ising(6), WIDE, None, "point_group", "needs a lattice"),
        (oracles.ising(6), CNN(invariant=True), RING, {"momentum": 1}, "another sector"),
        (oracles.ising(6), nk.models.Jastrow(), RING, {"spin_flip": -1}, "Nothing of the model"),
    ],
)
def test_refusals(hamiltonian, model, graph, symmetry, message):
    with pytest.raises(vmcshard.InputError, match=message):
        simulation_of(hamiltonian, model, graph, symmetry)


@pytest.mark.parametrize(("sites", "field"), [(6, 0), (8, 0), (6, 1.2), (5, 0), (7, -0.5)])
def test_a_conserved_parity_is_that_of_a_ground_state(sites, field):
    hamiltonian = xyz(sites, field)
    simulation = simulation_of(hamiltonian, None, nk.graph.Chain(sites), None)
    states = oracles.states(hamiltonian.hilbert)
    psi = as_written(simulation, states)
    (parity,) = set(states.prod(axis=1)[abs(psi) > 1e-9 * abs(psi).max()])
    assert f"Πσᶻ = {parity:+d}" in simulation.plan.last.projector.description
    values, vectors = np.linalg.eigh(oracles.dense(hamiltonian))
    overlaps = vectors[:, values < values[0] + 1e-9].conj().T @ psi
    assert np.linalg.norm(overlaps) > 1e-3 * np.linalg.norm(psi)


def test_both_samplers_move_within_a_parity(devices):
    devices(3)
    hamiltonian = xyz(6, 0.2)
    sampler = vmcshard.Metropolis(samples=4096, chains=8)
    result = vmcshard.VMC(hamiltonian, WIDE, symmetry="auto", sampler=sampler).run(0)
    psi = as_written(final_state_of(result).simulation, oracles.states(hamiltonian.hilbert))
    exact = (psi.conj() @ oracles.dense(hamiltonian) @ psi / (psi.conj() @ psi)).real
    theirs = result.to_netket().expect(hamiltonian)
    assert abs(result.energy.mean - exact) < 4 * result.energy.error < 1
    assert abs(theirs.mean - exact) < 4 * theirs.error_of_mean < 1


def test_a_named_group_that_the_sign_rule_breaks_says_so():
    graph = nk.graph.Square(4, max_neighbor_order=2)
    hilbert = nk.hilbert.Spin(0.5, 16, total_sz=0)
    for j2, broken in ((0, False), (1.2, True)):
        hamiltonian = nk.operator.Heisenberg(hilbert, graph, J=[1, j2], sign_rule=[False, False])
        problem = Problem.of(hamiltonian, graph, "auto")
        projector = wavefunction.projector_for(problem, "point_group", True, False, 100)
        assert (len(projector) < 8) == ("sign rule breaks" in projector.description) == broken


def test_a_projection_too_large_to_compile_is_refused():
    sites = 4100
    hamiltonian, cycle = oracles.ising(sites), np.arange(sites)
    projector = Projector.plain(elements.of((cycle + cycle[:, None]) % sites), np.ones(sites), "")
    with pytest.raises(vmcshard.InputError, match="Use an invariant model"):
        wavefunction.reduced(projector, RBM(), Problem.of(hamiltonian, None, "none"))


def test_a_network_gives_up_invariance_where_the_problem_lacks_it():
    assert simulation_of(oracles.ising(6), CNN(2, 1), RING, None).plan.model.invariant
    assert not simulation_of(
        oracles.ising(6), CNN(2, 1), RING, {"momentum": 1}
    ).plan.model.invariant
    assert not simulation_of(
        disordered()[0], CNN(2, 1), nk.graph.Chain(8), None
    ).plan.model.invariant


def test_a_warm_start_keeps_the_real_part_and_never_a_model_without_signs(tmp_path):
    def start(j2, **options):
        hamiltonian, graph = j1j2(6, j2)
        vmc = vmcshard.VMC(hamiltonian, graph=graph, sampler=vmcshard.Metropolis(samples=32))
        return vmc.run(0, measure={"samples": 32}, **options)

    start(0.2, output=tmp_path / "signs")
    start(0.3, init_from=tmp_path / "signs", output=tmp_path / "warm")
    first, second = (commands.settings(tmp_path / name) for name in ("signs", "warm"))
    assert first["symmetry"]["projector"]["real"] and second["symmetry"]["projector"]["real"]
    assert second["sampler"]["power"] == first["sampler"]["power"] < 2
    assert (len(first["stages"]), second["stages"]) == (2, [])
    before = oracles.host(start(0, output=tmp_path / "positive").parameters)
    after = oracles.host(start(0.3, init_from=tmp_path / "positive").parameters)
    for old, new in zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True):
        np.testing.assert_array_equal(new.real, old)
        assert new.imag.all()


def test_a_default_run_opens_without_a_projection_that_cancels(monkeypatch, tmp_path, devices):
    devices(2)
    monkeypatch.setattr(search, "is_small", lambda *_: False)
    monkeypatch.setattr("vmcshard.recipes.numbers.PRETRAINING_STEPS", 2)
    monkeypatch.setattr(
        "vmcshard.recipes.when_to_search.needs_trials", lambda *_: False
    )  # as in `step`
    hamiltonian, graph = j1j2(6, 0.9)
    vmc = vmcshard.VMC(hamiltonian, graph=graph, sampler=vmcshard.Metropolis(samples=32))
    start = state = vmc.init()
    learned, energies = [], []
    for _ in range(3):
        state, info = vmc.step(state)
        energies.append(float(info.energy))
        learned.append(not np.array_equal(state.parameters[LEARNED], start.parameters[LEARNED]))
    assert learned == [False, False, True]
    with jax.set_mesh(start.spins.sharding.mesh):
        assert jax.eval_shape(vmc.step, start)[0].parameters.keys() == start.parameters.keys()
    vmc.run(1, output=tmp_path)
    resumed = vmc.run(3, output=tmp_path)
    np.testing.assert_allclose([row["energy"] for row in resumed.history], energies, rtol=1e-12)
