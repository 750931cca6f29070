import jax
import netket as nk
import numpy as np
import pytest
import scipy.stats

import vmcshard
from tests import building, networks, oracles
from vmcshard.models import RBM

STRINGS = nk.operator.PauliStrings(
    nk.hilbert.Spin(0.5, 5), ["XXIII", "YYIII", "IZXXX", "IIIYY", "ZIIIZ"], [1, 1, 0.5, 0.3, 1]
)


@pytest.mark.parametrize(
    ("hamiltonian", "model", "count"),
    [
        pytest.param(oracles.heisenberg(6), RBM(scale=0.4), 3, marks=pytest.mark.core),
        (oracles.heisenberg(4, spin=1), RBM(scale=0.2, dtype=complex), 1),
        (STRINGS, networks.Net("real to complex"), 3),
    ],
    ids=["exchange", "spin 1", "strings"],
)
def test_frequencies_times_weights_are_the_squared_amplitude(hamiltonian, model, count, devices):
    devices(count)
    total, hilbert = 9000, hamiltonian.hilbert
    sampler = vmcshard.Metropolis(chains=total, samples=total, warmup=20, power=1.2, blur=0.6)
    simulation = building.simulation(hamiltonian, model, sampler=sampler, sign="none", seed=1)
    state = building.warmed_up(simulation)
    local = jax.device_get(simulation.programs.local_half(state)[1])
    rows = oracles.numbers(hilbert, local.spins).ravel()
    psi = oracles.amplitudes(model, state.parameters, hilbert)
    np.testing.assert_allclose(
        local.values[0].ravel(), (oracles.dense(hamiltonian) @ psi / psi)[rows], atol=1e-9
    )
    weights = np.zeros(hilbert.n_states)
    weights[rows] = np.exp(local.log_weights.ravel())
    expected, observed = abs(psi) ** 2 / weights, np.bincount(rows)
    assert scipy.stats.chisquare(observed, total * expected / expected.sum()).pvalue > 1e-3
    assert scipy.stats.chisquare(observed, total * abs(psi) ** 2).pvalue < 1e-9


@pytest.mark.parametrize("blur", [-0.1, 1, "half"])
def test_a_bad_blur_is_refused(blur):
    with pytest.raises(vmcshard.InputError, match="blur"):
        vmcshard.Metropolis(blur=blur)
