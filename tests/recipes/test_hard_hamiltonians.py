"""The defaults on large diagonal terms, odd units and hidden conservation laws.

The expected values come from independent diagonalisations.
"""

import json

import pytest

from tests.commands import ROOT, call

HARD = ROOT / "tests/data/hard"


def result_of(name, folder, capsys, *options):
    status, _, err = call(capsys, "run", HARD / f"{name}.toml", "--output", folder, *options)
    assert status == 0, err
    return json.loads((folder / "result.json").read_text())


@pytest.mark.parametrize(
    ("name", "energy", "tolerance"),
    [
        ("rydberg-ring", -4.18712, 1e-3),
        ("pinning", -1022.6256, 5e-3),
        ("joules", -24.2821 * 1.38e-23, 2e-26),
        pytest.param("spectators", -3.62012818, 1e-3, marks=pytest.mark.slow),
        pytest.param("twisted-ring", -21.17345489, 2e-3, marks=pytest.mark.slow),
    ],
)
def test_the_defaults_reach_the_ground_state(name, energy, tolerance, tmp_path, capsys, optimised):
    found = result_of(name, tmp_path, capsys, "--set=measure.samples=8192")
    assert found["energy"]["mean"] == pytest.approx(energy, abs=tolerance)
    assert not found["warnings"]


def test_exact_works_in_joules(capsys):
    assert "-3.3509" in call(capsys, "exact", HARD / "joules.toml")[1]


def test_the_peak_of_a_large_cell_lies_beyond_two_zones(tmp_path, capsys, optimised):
    found = result_of("four-site-cell", tmp_path, capsys, "--set=steps=150")
    peak = found["observables"]["structure_factor"]["peak"]
    assert peak["momentum"] == pytest.approx([3.14159265])
    assert peak["mean"] == pytest.approx(11.33322, abs=4 * peak["error"] + 0.01)
