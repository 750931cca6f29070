import json

import jax
import netket as nk
import numpy as np
import pytest

import vmcshard
from tests import oracles
from vmcshard.runs import diagnostics


def examine(energies, mean=-10.0, r_hat=1.0):
    rows = [{"energy": energy} for energy in energies]
    estimate = vmcshard.Estimate(mean, 1e-3, 0.1, r_hat, 60.0, 16_000)
    return " ".join(diagnostics.examine(estimate, rows, np.full(32, 100.0), 400, 0.0))


@pytest.mark.parametrize("seed", range(5))
def test_a_trend_is_told_from_noise(seed):
    flat = -10 + 0.01 * np.random.default_rng(seed).normal(size=300)
    assert examine(flat) == ""
    assert "still falling" in examine(flat + np.linspace(0.5, 0, 300))
    assert "well above" in examine(flat, mean=-9.0)
    assert "not mixed" in examine(flat, r_hat=1.2)


def test_frozen_chains_are_a_warning_in_the_result(tmp_path):
    model = nk.models.RBM(kernel_init=jax.nn.initializers.constant(3.0))
    vmc = vmcshard.VMC(oracles.ising(6), model, sampler=vmcshard.Metropolis(samples=64, chains=16))
    vmc.run(0, output=tmp_path)
    assert "frozen" in json.loads((tmp_path / "result.json").read_text())["warnings"][0]


def test_a_collapse_is_told_from_a_classical_ground_state():
    def rows(energy, acceptance, count):
        return [{"energy": energy, "error": 0.1, "acceptance": acceptance}] * count

    assert diagnostics.has_collapsed(rows(-90, 0.3, 5) + rows(-70, 0, 25))
    assert not diagnostics.has_collapsed(rows(-50, 0.3, 5) + rows(-70, 0, 25))
    assert not diagnostics.has_collapsed(rows(-70, 0, 50))
