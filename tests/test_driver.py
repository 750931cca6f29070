"""The Python API."""

import logging
import sys

import flax.linen as nn
import jax
import netket as nk
import numpy as np
import optax
import pytest

import vmcshard
from tests import building, commands, networks, oracles
from vmcshard.engine import report
from vmcshard.models import RBM, Jastrow
from vmcshard.parallel import compiler

spin = nk.operator.spin


def small(hamiltonian=None, model=None, chains=32, samples=256, **options):
    return vmcshard.VMC(
        oracles.heisenberg(8) if hamiltonian is None else hamiltonian,
        model or RBM(),
        sampler=vmcshard.Metropolis(samples=samples, chains=chains),
        **{"optimizer": vmcshard.SR(0.01, 1e-2)} | options,
    )


@pytest.mark.parametrize(
    ("model", "chains", "counts"),
    [
        pytest.param(RBM(), 250, (1, 3), marks=pytest.mark.core),
        (networks.Net("real to complex"), 2, (1, 8)),
    ],
    ids=["250 chains", "2 chains"],
)
def test_every_layout_gives_the_same_run(model, chains, counts, devices):
    results = []
    for count in counts:
        devices(count)
        results.append(small(model=model, chains=chains, samples=250).run(5))
    for count, result in zip(counts, results, strict=True):
        assert result.samples.shape == (chains, 250 // chains, 8)
        assert len(result.samples.sharding.device_set) == min(count, jax.device_count())
        np.testing.assert_array_equal(vmcshard.gather(result.samples), results[0].samples)
        for ours, theirs in zip(result.history, results[0].history, strict=True):
            for key in ("energy", "error", "variance", "acceptance"):
                assert ours[key] == pytest.approx(theirs[key], abs=1e-8)
        assert result.energy.mean == pytest.approx(results[0].energy.mean, abs=1e-8)


def test_the_result_describes_the_ground_state_of_the_hamiltonian_as_written(
    devices, tmp_path, monkeypatch
):
    devices(8)
    monkeypatch.chdir(tmp_path)
    hamiltonian = oracles.heisenberg(8)
    hilbert, exact = hamiltonian.hilbert, oracles.lowest(hamiltonian)
    result = small(hamiltonian, RBM(alpha=2), samples=256).run(100, measure={"samples": 10_000})
    assert not list(tmp_path.iterdir())
    assert result.samples.sharding.shard_shape(result.samples.shape) == (4, 8, 8)
    assert (vmcshard.gather(result.samples).sum(axis=-1) == 0).all()
    assert result.energy.mean == pytest.approx(exact, rel=2e-3)
    assert result.v_score == pytest.approx(8 * result.energy.variance / result.energy.mean**2)

    state = result.to_netket()
    psi = np.asarray(state.to_array())
    assert (
        abs(result.energy.mean - psi.conj() @ oracles.dense(hamiltonian) @ psi)
        < 4 * result.energy.error
    )
    hop = spin.sigmap(hilbert, 0) @ spin.sigmam(hilbert, 1)
    for operator, hermitian in ((hop + hop.H.collect(), True), ((1 + 1j) * hop, False)):
        found, expected = result.expect(operator), psi.conj() @ oracles.dense(operator) @ psi
        assert abs(found.mean - expected) < 4 * found.error < 0.1
        assert found.mean.real < -0.2
        assert isinstance(found.mean, float if hermitian else complex)
    assert result.expect(spin.sigmax(hilbert, 0), samples=100).mean == 0


def test_to_netket_samples_a_spin_1_sector_correctly():
    hamiltonian = oracles.heisenberg(4, spin=1)
    result = small(hamiltonian, Jastrow(), samples=4096, optimizer=vmcshard.SR(0.008, 0.01)).run(5)
    theirs = result.to_netket().expect(hamiltonian)
    assert abs(theirs.mean - result.energy.mean) < 4 * np.hypot(
        theirs.error_of_mean, result.energy.error
    )


@pytest.mark.parametrize(
    ("model", "optimizer"),
    [
        (networks.Modern(6), vmcshard.SR(optax.linear_schedule(0.05, 0.02, 50), lambda step: 0.01)),
        (nk.models.RBMSymm(nk.graph.Chain(6).translation_group(), alpha=2), optax.adam(0.02)),
    ],
    ids=["nnx", "netket"],
)
def test_other_models_and_optimisers_converge(model, optimizer, devices):
    devices(3)
    result = small(oracles.ising(6), model, optimizer=optimizer).run(80)
    assert result.energy.mean == pytest.approx(oracles.lowest(oracles.ising(6)), rel=1e-2)
    psi = np.asarray(result.to_netket().to_array())
    assert (
        abs(psi @ oracles.dense(oracles.ising(6)) @ psi - result.energy.mean)
        < 4 * result.energy.error
    )


@pytest.mark.core
def test_step_is_pure_compiles_once_and_can_be_scanned(devices, caplog, monkeypatch):
    devices(3)
    vmc = small()
    start = vmc.init()
    state, first = vmc.step(start)
    compiled, submit = [], compiler.submit
    monkeypatch.setattr(compiler, "submit", lambda *a: compiled.append(a) or submit(*a))
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        assert float(vmc.step(start)[1].energy) == float(first.energy)
        energies = [float(first.energy)]
        for _ in range(3):
            state, info = vmc.step(state)
            energies.append(float(info.energy))
    assert not [name for name in ("draw", "local_values", "update") if name in caplog.text]
    assert not compiled
    assert energies == [row["energy"] for row in vmc.run(4).history]
    with jax.set_mesh(start.spins.sharding.mesh):
        scanned = jax.lax.scan(lambda state, _: vmc.step(state), start, length=4)[1]
    np.testing.assert_allclose(scanned.energy, energies, atol=1e-9)


def test_a_callback_or_the_clock_ends_the_run():
    vmc, rows = small(), []
    result = vmc.run(50, callback=lambda row: rows.append(row) or row["step"] < 2)
    assert rows == result.history
    assert [row["step"] for row in rows] == [0, 1, 2]
    assert {type(value) for value in rows[0].values()} <= {int, float, type(None)}
    assert vmc.run(10**9, max_time="0.3s").steps < 10**9


def test_a_rotated_hamiltonian_is_pointed_out_for_transverse_observables():
    hamiltonian = oracles.heisenberg(8, sign_rule=True)
    result, hilbert = small(hamiltonian).run(0), hamiltonian.hilbert
    with pytest.warns(UserWarning, match="Marshall"):
        result.expect(spin.sigmax(hilbert, 0) @ spin.sigmax(hilbert, 1))


def test_a_positive_model_is_told_that_it_cannot_reach_the_ground_state():
    with pytest.warns(UserWarning, match="cannot reach the ground state"):
        small(oracles.heisenberg(5, total_sz=0.5)).init()

    def warns(hamiltonian, model=None, **options):
        return report.warnings(building.simulation(hamiltonian, model or RBM(), **options))

    even, odd = oracles.heisenberg(6), oracles.heisenberg(5, total_sz=0.5)
    assert warns(even, sign="none")
    assert not warns(even)
    assert not warns(odd, RBM(dtype=complex))
    assert not warns(odd, RBM(dtype=complex), symmetry={"real": True})
    assert warns(odd, RBM(), symmetry={"real": True})


class Unsummed(nn.Module):
    @nn.compact
    def __call__(self, spins):
        return nn.Dense(1)(spins)


SECTOR = nk.hilbert.Spin(0.5, 8, total_sz=0)


@pytest.mark.parametrize(
    ("hamiltonian", "options", "message"),
    [
        (oracles.heisenberg(8), {"sampler": vmcshard.Metropolis(move="flip")}, "leaves the sector"),
        (oracles.ising(8), {"sampler": vmcshard.Metropolis(move="exchange")}, "cannot reach all"),
        (nk.operator.Ising(SECTOR, nk.graph.Chain(8), h=1.0), {}, "does not conserve"),
        (oracles.heisenberg(5, total_sz=0.5), {"sign": "marshall"}, "not bipartite"),
        (spin.sigmap(nk.hilbert.Spin(0.5, 3), 2), {}, "not Hermitian: the term on site 2"),
        (oracles.ising(4), {"model": Unsummed()}, r"shape \(3,\)"),
        (oracles.ising(4), {"model": RBM}, "instance of a Flax module"),
        (oracles.ising(4), {"model": networks.Modern(5)}, "fails on spins"),
        (oracles.ising(4), {"optimizer": "adam"}, "optax"),
        (oracles.ising(4), {"optimizer": optax.lbfgs()}, "further arguments"),
        (oracles.ising(4), {"optimizer": vmcshard.SR(lambda n: 1 if n else 2)}, "schedule"),
        (oracles.ising(4), {"graph": nk.graph.Chain(5)}, "5 sites"),
        (oracles.ising(4), {"seed": -1}, "seed"),
    ],
)
def test_refusals(hamiltonian, options, message):
    with pytest.raises(vmcshard.InputError, match=message):
        vmcshard.VMC(hamiltonian, **options)


def test_importing_the_package_starts_nothing():
    code = "import sys, vmcshard.cli, vmcshard.runfile.scan; vmcshard.initialize()"
    code += "; print({'jax', 'netket'} & set(sys.modules))"
    assert commands.run(sys.executable, "-c", code).stdout == "set()\n"
