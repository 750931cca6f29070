"""M(h) and order parameters of scans, against dense matrices."""

import csv
import json

import netket as nk
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vmcshard
from tests import commands, oracles
from vmcshard.reports import curve

SCAN = """\
steps = 80
[lattice]
kind = "chain"
extent = [6]
[hamiltonian]
kind = "heisenberg"
[measure]
observables = ["order_parameter"]
[scan]
"hamiltonian.total_sz" = [0, 2, 3]
"""


@given(st.lists(st.floats(-5, 5), min_size=2, max_size=9), st.floats(-6, 6))
def test_the_plateau_at_a_field_is_that_of_the_lowest_sector(energies, field):
    sectors = [curve.Sector(sz, energy, 0.1, "", "") for sz, energy in enumerate(energies)]
    inside = [
        plateau.sector
        for plateau in curve.plateaus(sectors, 8, "pauli")
        if not plateau.is_skipped
        if (plateau.lower or [-np.inf])[0] <= field < (plateau.upper or [np.inf])[0]
    ]
    sums = [energy - 2 * field * sz for sz, energy in enumerate(energies)]
    assert [sums[sector.total_sz] for sector in inside] == pytest.approx([min(sums)])


def test_a_scan_gives_the_steps_and_the_peaks_of_a_ring(tmp_path, capsys):
    (file := tmp_path / "ring.toml").write_text(SCAN)
    scan = tmp_path / "scan"
    assert commands.call(capsys, "run", file, "--output", scan)[0] == 0
    found = json.loads(commands.call(capsys, "curve", scan, "--json")[1])
    lowest, middle, full = found["curves"][0]["plateaus"]
    e0, e2 = (oracles.lowest(oracles.heisenberg(6, total_sz=sz)) for sz in (0, 2))
    for edge, exact in ((lowest["upper"], (e2 - e0) / 4), (full["lower"], (6 - e2) / 2)):
        assert abs(edge["field"] - exact) < 3 * edge["error"] + 1e-9 < 1e-2
    assert (lowest["lower"], full["upper"], middle["magnetization"]) == (None, None, 2 / 3)
    assert "between total_sz 0 and 2" in found["warnings"][-1]
    assert (scan / "curve.png").stat().st_size
    assert "0.6667" in commands.call(capsys, "curve", scan, "--output", tmp_path / "m.svg")[1]
    rows = list(csv.DictReader((scan / "summary.csv").open()))
    for name in ("order_parameter_qx", "structure_factor_qx"):
        assert [float(rows[k][name]) for k in (0, 2)] == pytest.approx([np.pi, 0])
    status, _, err = commands.call(capsys, "curve", scan / rows[0]["point"])
    assert (status, "no scan over the total Sz" in err) == (2, True)


def test_the_order_parameter_of_psi_and_of_the_walkers(devices):
    devices(2)
    graph, hamiltonian = nk.graph.Chain(8), oracles.heisenberg(8)
    result = vmcshard.VMC(hamiltonian, vmcshard.models.RBM(), graph=graph).run(60)
    found = result.measure("order_parameter", "correlations", "gfmc", samples=40_000)
    exact = np.linalg.eigh(oracles.dense(hamiltonian))[1][:, 0]
    spins = oracles.states(hamiltonian.hilbert)

    def factor(psi, q):
        return np.abs(psi) ** 2 @ np.abs(spins @ np.exp(1j * q * np.arange(8))) ** 2 / 8

    expected = {"order_parameter": 3 * factor(exact, np.pi) / 8}
    expected["order_parameter_zz"] = expected["order_parameter"] / 3
    expected["correlation_ratio"] = 1 - factor(exact, 3 * np.pi / 4) / factor(exact, np.pi)
    for name, value in expected.items():
        walked = found[f"gfmc_{name}"]
        assert abs(walked.mean - value) < 4 * walked.error < 0.2 * value
        assert found[name].mean == pytest.approx(value, rel=0.05)
    for name in ("order_parameter", "gfmc_order_parameter"):
        assert found[name].momentum == pytest.approx([np.pi])
    with pytest.raises(vmcshard.InputError, match="has a result named correlation_ratio"):
        result.measure("order_parameter", {"correlation_ratio": hamiltonian})
