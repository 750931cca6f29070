"""Fits through copies of one run whose results are set by hand."""

import json

import numpy as np
import pytest

from tests import commands
from vmcshard.estimators.jackknife import Average
from vmcshard.storage import observed
from vmcshard.storage.checkpoint import Identity


@pytest.fixture
def made(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert commands.call(capsys, "run", commands.small_file(tmp_path), "--output", "run")[0] == 0

    def copy(name, sites, energy, error, variance=1.0, seed=0, steps=6, h=None):
        settings, result = (
            commands.settings("run"),
            json.loads((tmp_path / "run/result.json").read_text()),
        )
        settings["extent"] = settings["source"]["lattice"]["extent"] = [sites]
        settings["source"] |= {"seed": seed, "steps": steps}
        settings["source"]["hamiltonian"] |= {"h": h} if h else {}
        result["energy"] |= {"mean": energy * sites, "error": error * sites, "variance": variance}
        (tmp_path / name).mkdir()
        (tmp_path / name / "settings.json").write_text(json.dumps(settings))
        (tmp_path / name / "result.json").write_text(
            json.dumps(result | {"sites": sites, "warnings": []})
        )
        return name

    return copy


def test_fits_agree_with_numpy_and_seeds_count_as_a_spread(made, capsys, tmp_path):
    def fit(*words):
        status, out, err = commands.call(capsys, "extrapolate", *words, "--json")
        assert status == 0, err
        return json.loads(out)

    sides, energies = np.array([4, 6, 8, 12]), np.array([-1.3066, -1.2881, -1.2816, -1.2769])
    sizes = [made(f"L{n}", int(n), e, 1e-4 * n) for n, e in zip(sides, energies, strict=True)]
    line, covariance = np.polyfit(sides**-2.0, energies, 1, w=1e4 / sides, cov="unscaled")
    found = fit(*sizes, "--by", "size")
    assert (found["mean"], found["error"]) == pytest.approx((line[1], covariance[1, 1] ** 0.5))
    assert (found["against"], found["warnings"]) == ("1 / L^2", [])
    assert (tmp_path / "extrapolation.png").stat().st_size
    assert "not lie on a line" in fit(*sizes, "--by=size", "--power=0.2")["warnings"][0]

    squares = 4 * (0.09 + 0.6 / sides + 0.5 / sides**2)
    for name, square in zip(sizes, squares, strict=True):
        result = json.loads((tmp_path / name / "result.json").read_text())
        order = {"order_parameter": Average(square, 1e-3, 100, momentum=np.array([np.pi]))}
        identity = Identity(result["steps"], result["state"])
        observed.update(tmp_path / name / "observables.h5", order, identity, "pauli")
    order = "--by=size", "--quantity=order_parameter"
    found = fit(*sizes, *order)
    covariance = np.polyfit(1 / sides, squares, 2, w=[1e3] * 4, cov="unscaled")[1]
    assert (found["m"]["mean"], found["error"]) == pytest.approx((0.3, covariance[2, 2] ** 0.5))
    straight = np.polyfit(1 / sides, squares, 1)[1]
    assert fit(*sizes, *order, "--linear")["mean"] == pytest.approx(straight)
    assert fit(*sizes[1:], *order, "--quadratic")["curvature"] == pytest.approx(2)

    seeds = [made(f"s{n}", 6, e, 1e-5, 0.6, seed=n) for n, e in enumerate([-0.89, -0.91])]
    found = fit(*seeds, made("short", 6, -0.8, 1e-5, 1.2, steps=3), "--by", "variance")
    assert (found["mean"], found["error"]) == pytest.approx((-1, 0.02), rel=1e-4)
    for words, message in (
        ([*seeds, "--by=variance"], "seeds alone"),
        (["L4", made("other", 8, -2, 1e-3, h=2), "--by=size"], "differ in their model"),
        ([*sizes, "--by=size", "--quantity=binder"], "no number named binder"),
        ([*sizes[:2], "--by=size", "--quadratic"], "three sizes"),
        (["nowhere", "--by=size"], "not a run directory"),
    ):
        status, _, err = commands.call(capsys, "extrapolate", *words)
        assert (status, message in err) == (2, True), err
