"""Entropies, fidelities, permutations and the nonlinear observables, against whole vectors."""

import functools

import netket as nk
import numpy as np
import pytest

import vmcshard
from tests import commands, oracles
from vmcshard.results.result import final_state_of
from vmcshard.storage import observed

GRAPH, HAMILTONIAN = nk.graph.Chain(6), oracles.heisenberg(6)
STATES = oracles.states(HAMILTONIAN.hilbert)
SHIFT = nk.operator.permutation.PermutationOperator(
    HAMILTONIAN.hilbert, GRAPH.translation_group()[1]
)
BONDS = [
    oracles.dense(
        nk.operator.Heisenberg(HAMILTONIAN.hilbert, nk.graph.Graph([bond], 6), sign_rule=False)
    )
    for bond in GRAPH.edges()
]


def state(seed, hamiltonian=HAMILTONIAN, **options):
    model = vmcshard.models.RBM(dtype="complex128", scale=0.15)
    sampler = vmcshard.Metropolis(chains=64, samples=2048)
    vmc = vmcshard.VMC(hamiltonian, model, graph=GRAPH, sampler=sampler, seed=seed, **options)
    return vmc.run(0, measure={"samples": 64}, quiet=True)


def neel(spins):
    return (spins @ (-1) ** np.arange(6)) ** 2


def entropy(psi, sites):
    whole = np.zeros((2,) * 6, complex)
    whole[tuple((STATES.T + 1) // 2)] = psi
    matrix = np.moveaxis(whole, sites, range(len(sites))).reshape(2 ** len(sites), -1)
    return -np.log(np.sum(np.linalg.svd(matrix, compute_uv=False) ** 4))


def dimers(psi):
    images = np.array([bond @ psi for bond in BONDS])
    means = (images @ psi.conj()).real
    return (images.conj() @ images.T).real - np.outer(means, means)


def test_error_bars_on_one_term_cover_the_full_sums(devices, monkeypatch):
    """In this sector the terms cancel in part, and exactly on some configurations."""
    monkeypatch.setattr("vmcshard.planning.resolve.break_even", lambda *_: 0)
    devices(3)
    result = vmcshard.VMC(
        HAMILTONIAN,
        vmcshard.models.RBM(dtype="complex128", scale=0.3),
        graph=GRAPH,
        symmetry={"momentum": [1 / 3]},
        sampler=vmcshard.Metropolis(chains=64, samples=2048, one_term=True),
    ).run(0, measure={"samples": 64}, quiet=True)
    psi, wide = oracles.state_of(result), final_state_of(result).measurement.wide
    assert wide.distribution.one_term
    exact = {
        "energy": oracles.full_sum(HAMILTONIAN, psi)[0],
        "function": abs(psi) ** 2 @ (STATES[:, 0] * (1 + STATES[:, 2])),
        "renyi2": entropy(psi, [0, 1, 3]),
    }
    asked = {"energy": HAMILTONIAN, "function": lambda spins: spins[:, 0] * (1 + spins[:, 2])}
    pulls = []
    for _ in range(60):
        wide.__dict__.pop("_start")  # the next samples come from other streams
        wide._purpose += 4
        found = {name: result.expect(given, samples=4096) for name, given in asked.items()}
        found["renyi2"] = result.renyi2([0, 1, 3], samples=4096)
        pulls.append([(found[name].mean.real - exact[name]) / found[name].error for name in exact])
    assert (abs(np.mean(pulls, axis=0)) < 0.45).all()
    assert np.std(pulls, axis=0) == pytest.approx(1, abs=0.3)


def test_error_bars_cover_the_full_sums(tmp_path, devices):
    devices(3)
    # Unequal fields leave no symmetry to average over.
    fields = sum(i**2 / 50 * nk.operator.spin.sigmaz(HAMILTONIAN.hilbert, i) for i in range(6))
    one, other = state(1, HAMILTONIAN + fields), state(2, sign="none")
    psi, phi = oracles.state_of(one), oracles.state_of(other)
    pairs = nk.graph.Graph([(i, j) for i in range(6) for j in range(i)])
    every_pair = nk.operator.Heisenberg(HAMILTONIAN.hilbert, pairs, sign_rule=False)
    weights = abs(psi) ** 2
    exact = {
        "function": weights @ neel(STATES),
        "shift": np.vdot(psi, SHIFT.to_dense() @ psi),
        "renyi2": entropy(psi, [0, 1, 3]),
        "staggered_binder": 1 - weights @ neel(STATES) ** 2 / (3 * (weights @ neel(STATES)) ** 2),
        "total_spin": 4.5 + oracles.full_sum(every_pair, psi)[0] / 2,
        "dimer_correlations": dimers(psi),
        "fidelity": abs(np.vdot(psi, phi)) ** 2,
    }
    asked = {"function": neel, "shift": SHIFT}, {"name": "renyi2", "sites": [0, 1, 3]}
    asked += "binder", "total_spin", "dimer_correlations"
    pulls = {name: [] for name in exact}
    for _ in range(60):
        for result in (one, other):  # the next samples come from other streams
            final_state_of(result).measurement.wide.__dict__.pop("_start")
            final_state_of(result).measurement.wide._purpose += 4
        found = one.measure(*asked, samples=2048) | {"fidelity": one.fidelity(other, 2048)}
        for name, value in exact.items():
            pulls[name].append((found[name].mean - value) / found[name].error)
    for name, values in pulls.items():
        assert np.mean(np.abs(values) < 2) > 0.86, name
        assert 0.75 < np.sqrt(np.mean(np.abs(values) ** 2)) < 1.3, name
        assert np.abs(np.mean(values, axis=0)).max() < 0.5, name
    observed.update(tmp_path / "file", found, final_state_of(one).identity, "pauli")
    assert (
        observed.read(tmp_path / "file", final_state_of(one).identity)["renyi2"] == found["renyi2"]
    )
    assert found["renyi2"].sites == (0, 1, 3)
    assert one.fidelity(one).mean == pytest.approx(1)
    assert one.renyi2(range(6)).mean == pytest.approx(0, abs=1e-9)


def test_dimer_correlations_count_the_nodes_of_a_projection():
    result = state(1, symmetry={"momentum": [2 / 3]})
    psi = oracles.state_of(result)
    assert (abs(psi) < 1e-9).any()
    found = result.measure("dimer_correlations", samples=40_000)["dimer_correlations"]
    assert (abs(found.mean - dimers(psi)) < 4 * found.error).all()
    assert found.error.max() < 0.06


def test_fidelity_between_a_sector_and_the_whole_space():
    free = oracles.heisenberg(6, total_sz=None)
    one, other = state(1), state(2, free)
    phi = oracles.state_of(other)[oracles.numbers(free.hilbert, STATES)]
    found = other.fidelity(one, 20_000)
    assert (
        abs(found.mean - abs(np.vdot(oracles.state_of(one), phi)) ** 2) < 3.5 * found.error < 0.02
    )


def test_measuring_during_the_run_reaches_the_callback_and_survives_a_resume(tmp_path, capsys):
    stages = [vmcshard.Stage(steps=2, symmetry="none"), vmcshard.Stage(symmetry="translations")]
    vmc = vmcshard.VMC(HAMILTONIAN, vmcshard.models.RBM(), graph=GRAPH, stages=stages)
    measure = {"every": 2, "observables": ["binder", {"energy": HAMILTONIAN, "neel": neel}]}
    rows = []
    run = functools.partial(vmc.run, output=tmp_path, measure=measure, callback=rows.append)
    run(3)
    assert run(6).history == rows == commands.history(tmp_path)
    assert [row["step"] for row in rows if "staggered_binder_error" in row] == [0, 2, 4]
    for row in rows[::2]:
        assert row["measure.energy"] == pytest.approx(row["energy"], abs=3 * row["error"])
    assert commands.call(capsys, "plot", tmp_path, "--output", tmp_path / "a.svg")[0] == 0
    assert "staggered binder" in (tmp_path / "a.svg").read_text()


def test_functions_that_are_mostly_zero_keep_their_own_values(tmp_path):
    vmc = vmcshard.VMC(oracles.ising(12, h=0.1), vmcshard.models.RBM())
    rare = {"all": lambda s: abs(s.sum(axis=1)) == 12, "none": lambda s: s.sum(axis=1) > 12}
    found = vmc.run(60, output=tmp_path, measure={"observables": rare}).observables
    assert found["all"].mean > 0.1 > found["none"].mean == 0


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("renyi2", "takes sites"),
        ({"name": "renyi2", "sites": [0, 6]}, "sites 0 to 5"),
        ({"name": "renyi2", "sites": [1, 1]}, "each once"),
        ({"m": lambda spins: spins.sum()}, "one number for each"),
        ({"m": lambda spins: spins[:, 9]}, "IndexError"),
    ],
)
def test_a_bad_observable_is_refused_before_the_run(asked, message):
    with pytest.raises(vmcshard.InputError, match=message):
        vmcshard.VMC(HAMILTONIAN, vmcshard.models.RBM()).run(1, measure={"observables": [asked]})
