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


def test_each_level_in_turn(ground, optimised):
    found = [ground]
    for level in LEVELS[1:3]:
        result = vmcshard.VMC(HAMILTONIAN, sampler=FEW, orthogonal_to=found).run(300)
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


def test_it_resumes_on_another_layout_and_a_positive_model_is_warned_of(ground, tmp_path, devices):
    def vmc(**options):
        sampler = vmcshard.Metropolis(chains=20, samples=200)
        return vmcshard.VMC(HAMILTONIAN, vmcshard.models.RBM(), sampler=sampler, **options)

    first = vmc(orthogonal_to=[ground])
    whole = first.run(4, measure=2000)
    first.run(4, output=tmp_path, callback=lambda row: row["step"] < 1, measure=2000)
    with pytest.raises(vmcshard.InputError, match="other states in orthogonal_to"):
        vmc().run(4, output=tmp_path)
    devices(3)
    resumed = vmc(orthogonal_to=[ground]).run(4, output=tmp_path)
    assert resumed.energy.mean == pytest.approx(whole.energy.mean, rel=1e-9)
    assert "is not orthogonal" in " ".join(resumed.warnings)
    assert vmcshard.load(tmp_path, hamiltonian=HAMILTONIAN).overlaps == resumed.overlaps
    with pytest.raises(vmcshard.InputError, match="same lattice"):
        vmcshard.VMC(oracles.ising(4), orthogonal_to=[ground])
