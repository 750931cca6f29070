import jax
import netket as nk
import numpy as np
import pytest

import vmcshard
from tests import oracles

GRAPH = nk.graph.Chain(6, pbc=False)
HAMILTONIAN = nk.operator.Ising(nk.hilbert.Spin(0.5, 6), GRAPH, h=1.3, J=-1.0)
FEW = vmcshard.Metropolis(samples=256, chains=64)
LEVELS = np.linalg.eigvalsh(oracles.dense(HAMILTONIAN))


@pytest.fixture(scope="module")
def ground():
    return vmcshard.VMC(HAMILTONIAN, graph=GRAPH).run(150)


def test_each_level_in_turn(ground, optimised, devices):
    """Their sectors are found."""
    found = [ground]
    for level, count in zip(LEVELS[1:3], (3, 1), strict=True):
        devices(count)
        result = vmcshard.VMC(HAMILTONIAN, sampler=FEW, orthogonal_to=found).run(120)
        psi = oracles.state_of(result)
        energy = oracles.full_sum(HAMILTONIAN, psi)[0]
        assert energy == pytest.approx(level, rel=2e-3)
        assert abs(result.energy.mean - energy) < 4 * result.energy.error
        for lower, overlap in zip(found, result.overlaps, strict=True):
            exact = abs(np.vdot(psi, oracles.state_of(lower))) ** 2
            assert abs(overlap.mean - exact) < 4 * overlap.error + 1e-4 < 0.01
        assert result.observables["gap"].mean == result.energy.mean - ground.energy.mean
        assert not any("orthogonal" in text for text in result.warnings)
        found.append(result)


def test_a_second_state_in_the_ground_states_sector(ground, optimised):
    sector, matrix = {"spin_flip": 1}, oracles.dense(HAMILTONIAN)
    result = vmcshard.VMC(HAMILTONIAN, symmetry=sector, sampler=FEW, orthogonal_to=ground).run(150)
    even = np.linalg.eigvalsh(matrix - 50 * np.eye(64)[::-1])[1] + 50
    assert oracles.full_sum(HAMILTONIAN, oracles.state_of(result))[0] == pytest.approx(even, 2e-3)
    assert result.overlaps[0].mean < 0.01


def test_an_eigenstate_that_is_not_the_lowest_is_warned_of():
    """Zero weights give the ferromagnet, which has no variance and no gradient."""
    graph, hilbert = nk.graph.Chain(6, max_neighbor_order=2), nk.hilbert.Spin(0.5, 6, total_sz=0)
    frustrated = nk.operator.Heisenberg(hilbert, graph, J=[1, 0.7], sign_rule=[False, False])
    flat = nk.models.Jastrow(kernel_init=jax.nn.initializers.zeros)
    top = vmcshard.VMC(frustrated, flat, sign="none", sampler=FEW).run(1, measure={"samples": 256})
    assert f"Lanczos gives the energy {oracles.lowest(frustrated):.6g}" in " ".join(top.warnings)
    below = vmcshard.VMC(frustrated, vmcshard.models.RBM(), sampler=FEW, orthogonal_to=top).run(0)
    assert "none of them is the ground state" in " ".join(below.warnings)


def test_the_partner_of_a_degenerate_state_gets_the_opposite_momentum():
    ring, graph = oracles.heisenberg(5, total_sz=0.5), nk.graph.Chain(5)
    options = {"graph": graph, "sampler": FEW}
    first = vmcshard.VMC(ring, **options).run(40, measure={"samples": 256})
    second = vmcshard.VMC(ring, orthogonal_to=first, **options).run(40, measure={"samples": 256})
    psi, phi = oracles.state_of(first), oracles.state_of(second)
    assert abs(np.vdot(psi, phi)) < 1e-9
    assert oracles.full_sum(ring, phi)[0] == pytest.approx(oracles.lowest(ring), rel=2e-3)


def test_it_resumes_on_another_layout_and_a_positive_model_is_warned_of(ground, tmp_path, devices):
    def vmc(**options):
        sampler = vmcshard.Metropolis(chains=20, samples=200)
        return vmcshard.VMC(HAMILTONIAN, vmcshard.models.RBM(), sampler=sampler, **options)

    first = vmc(orthogonal_to=[ground])
    whole = first.run(4, measure={"samples": 2000})
    first.run(4, output=tmp_path, callback=lambda row: row["step"] < 1, measure={"samples": 2000})
    with pytest.raises(vmcshard.InputError, match="other states in orthogonal_to"):
        vmc().run(4, output=tmp_path)
    devices(3)
    resumed = vmc(orthogonal_to=[ground]).run(4, output=tmp_path)
    assert resumed.energy.mean == pytest.approx(whole.energy.mean, rel=1e-9)
    assert "is not orthogonal" in " ".join(resumed.warnings)
    assert vmcshard.load(tmp_path, hamiltonian=HAMILTONIAN).overlaps == resumed.overlaps
    with pytest.raises(vmcshard.InputError, match="same lattice"):
        vmcshard.VMC(oracles.ising(4), orthogonal_to=[ground])
