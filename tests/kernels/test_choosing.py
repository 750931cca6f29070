"""Which path a run takes, and that all paths give the same run."""

import numpy as np
import pytest

import vmcshard
from tests import oracles
from vmcshard.kernels import library
from vmcshard.models import RBM


def run(solver, dtype, **compute):
    return vmcshard.VMC(
        oracles.heisenberg(8),
        RBM(alpha=2, dtype=dtype, scale=0.1),
        sampler=vmcshard.Metropolis(chains=50, samples=100),
        optimizer=vmcshard.SR(
            0.02, 0.01, solver=solver, tolerance=1e-10 if solver == "cg" else None
        ),
        compute=vmcshard.Compute(**compute),
    ).run(4, measure={"samples": 50})


@pytest.mark.parametrize(
    ("solver", "dtype"), [("sample", complex), ("parameter", complex), ("cg", float)]
)
def test_kernels_on_three_devices_give_the_run_of_the_jax_path(
    solver, dtype, devices, capsys, every_build
):
    expected = run(solver, dtype, kernels=False)
    assert "kernels: the JAX path, as compute.kernels asks" in capsys.readouterr().err
    devices(3)
    found = run(solver, dtype)
    assert f"kernels: compiled ({library.best_build()})" in capsys.readouterr().err
    np.testing.assert_allclose(
        *([row["energy"] for row in r.history] for r in (found, expected)), rtol=1e-8
    )
    np.testing.assert_array_equal(found.samples, expected.samples)


def test_kernels_of_another_source_are_not_used(monkeypatch, tmp_path, capsys, every_build):
    (tmp_path / "cpp").mkdir()
    (tmp_path / "generic.abi3.so").symlink_to(library.FOLDER / "generic.abi3.so")
    monkeypatch.setattr(library, "FOLDER", tmp_path)
    monkeypatch.setattr(library, "builds", library.builds.__wrapped__)
    assert run("sample", float).steps == 4
    assert capsys.readouterr().err.count("install again with a C++ compiler") == 1


def test_the_variable_limits_the_build(monkeypatch, every_build):
    for value, build in [("generic", "generic"), ("OFF", None), ("", library.builds()[-1])]:
        monkeypatch.setenv("VMCSHARD_KERNELS", value)
        assert library.best_build() == build
    monkeypatch.setenv("VMCSHARD_KERNELS", "sse")
    with pytest.raises(vmcshard.InputError, match="generic, avx2, avx512 and off"):
        library.best_build()
