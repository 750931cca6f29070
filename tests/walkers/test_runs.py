"""Green's function Monte Carlo and the refined energy as users get them, against dense matrices."""

import contextlib
import csv
import json

import flax.linen as nn
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest

import vmcshard
from tests import commands, oracles
from tests.commands import call
from vmcshard.models import RBM
from vmcshard.planning.problem import Problem

RING, GRAPH = oracles.heisenberg(10), nk.graph.Chain(10)
FEW = vmcshard.Metropolis(chains=128, samples=1024)
spin = nk.operator.spin


@pytest.fixture(autouse=True)
def short_walks(monkeypatch, request):
    if "two_ranks" not in request.node.name:
        monkeypatch.setattr(
            "vmcshard.results.itinerary._FEWEST_OPERATIONS",
            3e8 * ("interruptions" not in request.node.name),
        )


def vmc(hamiltonian=RING, model=None, **options):
    options = {"sampler": FEW, "optimizer": vmcshard.SR(0.01, 0.01)} | options
    return vmcshard.VMC(hamiltonian, model or RBM(), **options)


def ground_state(hamiltonian):
    values, vectors = np.linalg.eigh(oracles.dense(hamiltonian))
    return values[0], vectors[:, 0]


def assert_near(found, expected, error):
    assert np.max(found.error) < error
    assert (np.abs(found.mean - expected) <= 4 * found.error + 1e-10).all()


@pytest.mark.core
def test_walkers_reach_the_ground_state_and_its_observables_from_a_poor_one(devices):
    devices(3)
    energy, psi = ground_state(RING)
    spins, sides = oracles.states(RING.hilbert), (-1) ** np.arange(10)
    across = spin.sigmay(RING.hilbert, 0) @ spin.sigmay(RING.hilbert, 3)
    own = {
        "across": across,
        "size": lambda s: abs(s @ sides),
        "three": across @ spin.sigmaz(RING.hilbert, 1),
    }
    names = ["gfmc", "magnetization", "binder", "structure_factor", own]
    result = vmc(graph=GRAPH).run(8, measure={"observables": names, "refine": True})
    found, zz, m = result.observables, spins.T * psi**2 @ spins, spins @ sides / 10
    assert result.energy.mean > energy + 0.5
    assert (result.refined.method, result.refined.exact) == ("gfmc", True)
    assert_near(result.refined, energy, 0.01)
    assert found["gfmc"].mean == result.refined.mean
    assert_near(found["gfmc_correlations"], 3 * zz, 0.03)
    assert_near(found["gfmc_staggered_magnetization_squared"], psi**2 @ m**2, 0.006)
    assert_near(found["gfmc_staggered_binder"], 1 - psi**2 @ m**4 / 3 / (psi**2 @ m**2) ** 2, 0.02)
    assert found["gfmc_structure_factor"].mean.max() == pytest.approx(30 * psi**2 @ m**2, rel=0.04)
    assert_near(found["gfmc_across"], zz[0, 3], 0.03)
    assert_near(found["gfmc_size"], 10 * psi**2 @ abs(m), 0.08)
    assert "gfmc_three" not in found


def xy_in_a_field():
    """Its ground state has an odd number of down spins, and those with an even one lie close."""
    hilbert = nk.hilbert.Spin(0.5, 8)
    x, y, z = ([op(hilbert, i) for i in range(8)] for op in (spin.sigmax, spin.sigmay, spin.sigmaz))
    return sum(-x[i] @ x[i - 1] - 0.8 * y[i] @ y[i - 1] - 1.4 * z[i] for i in range(8))


CASES = {
    "long terms": (oracles.hindered(), {}),
    "spin 1": (oracles.heisenberg(6, spin=1), {}),
    "a constraint": (oracles.blockaded(10), {}),
    "a free total Sz": (oracles.heisenberg(8, total_sz=None), {}),
    "a parity": (xy_in_a_field(), {}),
    "a model without the sign rule": (RING, {"sign": "none"}),
    "no kernels": (oracles.ising(8), {"compute": vmcshard.Compute(kernels=False)}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_energy_is_exact_without_a_sign_problem(name, devices):
    devices(3 if name == "a parity" else 1)
    hamiltonian, options = CASES[name]
    result = vmc(hamiltonian, **options).run(10, measure={"refine": True, "samples": 100_000})
    energy = ground_state(hamiltonian)[0]
    assert result.refined.exact
    assert_near(result.refined, energy, (result.energy.mean - energy) / 10)


def test_a_population_in_one_domain_shows_no_magnetisation():
    hamiltonian = oracles.ising(8, h=0.3)
    own = {"first": spin.sigmaz(hamiltonian.hilbert, 0)}
    found = vmc(hamiltonian).run(40).measure("gfmc", "magnetization", own, samples=50_000)
    assert_near(found["gfmc_first"], 0, 0.2)
    assert abs(found["gfmc_mean_magnetization"].mean[2]) < 0.4
    assert np.isnan(found["gfmc_mean_magnetization"].mean[0])
    assert found["gfmc_magnetization_squared"].mean > 0.95


class Tabulated(nn.Module):
    """The given amplitudes, by the binary number of each configuration."""

    logs: tuple

    @nn.compact
    def __call__(self, spins):
        places = ((spins < 0) @ 2 ** jnp.arange(spins.shape[-1])[::-1]).astype(int)
        return jnp.array(self.logs)[places] + 0 * self.param("unused", nn.initializers.zeros, ())


def tabulated(hamiltonian, psi):
    spins = oracles.states(hamiltonian.hilbert)
    logs = np.full(2 ** spins.shape[1], -np.inf, complex)
    with np.errstate(divide="ignore"):
        logs[(spins < 0) @ 2 ** np.arange(spins.shape[1])[::-1]] = np.log(psi + 0j)
    return vmc(hamiltonian, Tabulated(tuple(logs)), sign="none")


def guides(folder):
    return {
        line.split("guide=")[1]
        for line in (folder / "logs/rank-0000.log").read_text().splitlines()
        if " walkers " in line and "guide=" in line
    }


@pytest.mark.parametrize("has_zero", [False, True])
def test_a_nearly_exact_model_guides_the_walkers_unless_it_has_a_zero(has_zero, tmp_path, devices):
    devices(1 if has_zero else 2)
    energy, psi = ground_state(RING)
    psi = psi * np.random.default_rng(0).lognormal(0, 1e-3, len(psi))
    psi[np.argsort(abs(psi))[40]] *= not has_zero
    result = tabulated(RING, psi).run(
        0, output=tmp_path, measure={"refine": True, "samples": 40_000}
    )
    assert guides(tmp_path) == {"jastrow" if has_zero else "model"}
    assert_near(result.refined, energy, 0.03 if has_zero else 3e-4)


@pytest.fixture(scope="module")
def frustrated():
    """A Hamiltonian with signs, its matrix, and amplitudes with the right signs but poor moduli."""
    graph = nk.graph.Chain(10, max_neighbor_order=2)
    hamiltonian = nk.operator.Heisenberg(RING.hilbert, graph, J=[1, 0.4], sign_rule=[False, False])
    psi = ground_state(hamiltonian)[1]
    return (
        hamiltonian,
        oracles.dense(hamiltonian),
        psi * np.random.default_rng(0).lognormal(0, 0.15, 252),
    )


def test_fixed_nodes_give_the_ground_state_of_their_effective_hamiltonian(frustrated, devices):
    devices(2)
    hamiltonian, matrix, psi = frustrated
    terms = matrix * psi / psi[:, None]
    kept = np.where((terms < 0) & ~np.eye(252, dtype=bool), terms, 0)
    expected = np.linalg.eigvals(kept + np.diag((terms - kept).sum(axis=1))).real.min()
    found = tabulated(hamiltonian, psi).run(0).measure("gfmc", samples=300_000)["gfmc"]
    assert found.method == "fixed_node"
    assert_near(found, expected, 0.01)
    assert expected > ground_state(hamiltonian)[0] + 4 * found.error


def test_a_lanczos_step_and_its_extrapolation_are_those_of_the_matrix(
    frustrated, devices, monkeypatch
):
    monkeypatch.setattr("vmcshard.results.walking.obstacle", lambda _: "not wanted here")
    devices(3)
    hamiltonian, matrix, psi = frustrated
    basis = np.linalg.qr(np.column_stack([psi, matrix @ psi]))[0]
    after = basis @ np.linalg.eigh(basis.T @ matrix @ basis)[1][:, 0]
    (high, wide), (low, narrow) = (oracles.full_sum(hamiltonian, v) for v in (basis[:, 0], after))
    measure = {"refine": True, "samples": 80_000}
    found = tabulated(hamiltonian, psi).run(0, measure=measure).refined
    assert (found.method, found.exact) == ("lanczos", False)
    assert_near(found, low, (high - low) / 10)
    assert_near(
        found.extrapolated, low - narrow * (high - low) / (wide - narrow), (high - low) / 10
    )


def test_fixed_nodes_are_taken_where_they_are_lower():
    hamiltonian = nk.operator.Heisenberg(
        RING.hilbert,
        nk.graph.Chain(10, max_neighbor_order=2),
        J=[1, 0.02],
        sign_rule=[False, False],
    )
    found = vmc(hamiltonian).run(0, measure={"refine": True, "samples": 200_000}).refined
    assert (found.method, found.exact) == ("fixed_node", False)
    assert -3 * found.error < found.mean - ground_state(hamiltonian)[0] < 0.1


def test_sectors_that_walkers_cannot_leave_make_the_energy_a_bound():
    hilbert = nk.hilbert.Spin(0.5, 6)
    frozen = oracles.ising(6).to_local_operator() + spin.sigmax(hilbert, 0)
    result = vmc(frozen).run(2, measure={"refine": True, "samples": 5000})
    assert (result.refined.method, result.refined.exact) == ("gfmc", False)
    assert any("may conserve quantities" in text for text in result.warnings)


def test_chains_that_are_trapped_make_the_energy_a_bound(monkeypatch):
    monkeypatch.setattr("vmcshard.results.diagnostics.unmixed", lambda *_: "The chains are frozen.")
    assert not vmc().run(2, measure={"refine": True}).refined.exact


def test_a_failed_refinement_keeps_the_result(frustrated, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(
        "vmcshard.estimators.lanczos._moments", lambda *a: jnp.full((len(a[3]), 4), jnp.nan)
    )
    result = tabulated(frustrated[0], frustrated[2]).run(
        0, output=tmp_path, measure={"refine": True}
    )
    assert result.refined is None
    assert "not refined: The model gives NaN" in capsys.readouterr().err
    assert (
        json.loads((tmp_path / "result.json").read_text())["energy"]["mean"] == result.energy.mean
    )


def test_a_named_sector_gets_a_lanczos_step_and_an_excited_state_nothing(capsys, tmp_path):
    named = vmc(graph=GRAPH, symmetry={"momentum": [0]}).run(
        2, output=tmp_path / "sector", measure={"refine": True}
    )
    assert named.refined.method == "lanczos"
    with pytest.raises(vmcshard.InputError, match="would leave the sector"):
        named.measure("gfmc")
    excited = vmc(orthogonal_to=[named])
    assert excited.run(1, output=tmp_path / "excited", measure={"refine": True}).refined is None
    assert "the energy is not refined" in capsys.readouterr().err
    with pytest.raises(vmcshard.InputError, match="would leave an excited state"):
        excited.run(1, measure={"observables": ["gfmc"]})
    for name in ("sector", "excited"):
        with pytest.raises(vmcshard.InputError, match=f"would leave .* {name}"):
            vmcshard.load(tmp_path / name, hamiltonian=RING, graph=GRAPH).measure("gfmc")


def test_a_walk_is_the_same_on_any_devices_and_across_interruptions(
    signal_at, devices, tmp_path, capsys
):
    measure = {"observables": ["gfmc", "binder"], "samples": 4000}
    calm = vmc(graph=GRAPH).run(2, measure=measure).observables
    for count in (3, 1, 8, 3, 3, 3, 3):
        devices(count)
        signal_at(50)
        with contextlib.suppress(SystemExit):
            found = vmc(graph=GRAPH).run(2, output=tmp_path, measure=measure).observables
            break
    assert capsys.readouterr().err.count("within the final estimate") >= 2
    for name in ("gfmc", "gfmc_staggered_binder"):
        assert found[name].mean == pytest.approx(calm[name].mean, rel=1e-10)
        assert found[name].error == pytest.approx(calm[name].error, rel=1e-8)


SCAN = """\
steps = 60
[lattice]
kind = "chain"
extent = [6]
[hamiltonian]
kind = "ising"
j = -1
[measure]
samples = 8192
[scan]
"lattice.extent" = [[6], [8]]
"""


def test_a_default_run_ends_with_it_and_every_report_shows_it(
    tmp_path, capsys, monkeypatch, devices
):
    devices(2)
    monkeypatch.setattr(Problem, "is_small", False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scan.toml").write_text(SCAN)
    assert "(exact, by Green" in call(capsys, "run", "scan.toml", "--output=scan")[1]
    rows = list(csv.DictReader((tmp_path / "scan/summary.csv").read_text().splitlines()))
    for row in rows:
        exact = -2 / np.sin(np.pi / 2 / int(row["sites"]))
        assert float(row["refined"]) == pytest.approx(exact, abs=4 * float(row["refined_error"]))
        assert (row["refined_method"], row["refined_exact"]) == ("gfmc", "true")
    point = tmp_path / "scan" / rows[0]["point"]
    assert vmcshard.load(point).refined.mean == float(rows[0]["refined"])
    assert "(exact, by Green" in call(capsys, "status", point)[1]
    assert "(exact)" in call(capsys, "status", "scan")[1]
    assert call(capsys, "plot", point)[0] == call(capsys, "plot", "scan")[0] == 0
    fit = json.loads(call(capsys, "extrapolate", "scan", "--by=size", "--json")[1])["refined"]
    assert fit["mean"] == pytest.approx(-4 / np.pi, abs=2e-3)
    assert "(exact) at 1 / L^2" in call(capsys, "extrapolate", "scan", "--by=size")[1]
    first, second = json.loads(call(capsys, "shards", point, "--json")[1])["walkers"]
    assert [*first["walkers"], *second["walkers"]] == [
        0,
        *[first["total"] // 2] * 2,
        first["total"],
    ]
    assert min(first["hops"], second["hops"]) > 1000
    assert "received" in call(capsys, "shards", point)[1]
    assert "gfmc_binder" in call(capsys, "measure", point, "gfmc", "binder", "--samples=2000")[1]
    assert "own walkers" in call(capsys, "measure", point, "gfmc", "--stored")[2]


@pytest.mark.parametrize(
    ("model", "measure", "note"),
    [(RBM(), {}, False), (None, {"refine": False}, False), (None, {"samples": 256}, True)],
)
def test_when_a_run_is_not_refined(model, measure, note, capsys, monkeypatch):
    monkeypatch.setattr(Problem, "is_small", False)
    run = vmcshard.VMC(oracles.ising(6), model, sampler=FEW).run
    assert run(2, measure={"samples": 8192} | measure).refined is None
    assert ("too short for a useful error bar" in capsys.readouterr().err) == note


def test_walkers_cross_between_two_ranks(tmp_path, capsys):
    file = commands.small_file(tmp_path)
    words = "run", file, "--set=measure.refine=true", "--set=measure.samples=3000"
    commands.vmcshard(*words, "--processes=2", "--output", tmp_path / "two")
    call(capsys, *words, "--output", tmp_path / "one")
    one, two = (
        json.loads((tmp_path / n / "result.json").read_text())["refined"] for n in ("one", "two")
    )
    assert (two["mean"], two["error"]) == pytest.approx((one["mean"], one["error"]), rel=1e-9)
    assert " received=0 " not in (log := (tmp_path / "two/logs/rank-0001.log").read_text())
    assert " received=" in log
