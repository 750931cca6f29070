import json
import shutil

import h5py
import numpy as np
import pytest

import vmcshard
from tests import commands, oracles
from tests.commands import call


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """By two ranks, with ten chains on four devices, so that the last holds padding."""
    folder = tmp_path_factory.mktemp("stored")
    options = ["measure.store_samples=true", "measure.samples=200", "hamiltonian.h=-1"]
    line = ["run", commands.small_file(folder), "--output", folder / "run", "--processes=2"]
    commands.vmcshard(*line, "--devices=2", *(f"--set={option}" for option in options))
    return folder / "run"


def test_stored_samples_give_the_same_energy_on_other_devices(written, devices, capsys, tmp_path):
    devices(3)
    line = ["measure", written, "energy", "--stored", "--json", "--output", tmp_path / "found.h5"]
    found = json.loads(call(capsys, *line)[1])["observables"]["energy"]

    result, hamiltonian = vmcshard.load(written), oracles.ising(6, h=-1.0)
    hilbert = hamiltonian.hilbert
    with h5py.File(written / "samples/rank-0001.h5") as file:
        assert file.attrs["chains"].tolist() == [6, 10]
        spins, logs = file["spins"][()], file["log_psi"][()]
    assert spins.shape == (4, 20, 6)
    psi = np.asarray(result.to_netket().to_array(normalize=False))
    ratios = np.exp(logs) / psi[oracles.numbers(hilbert, spins)]
    np.testing.assert_allclose(ratios, abs(ratios[0, 0]))
    with h5py.File(written / "samples/rank-0000.h5") as file:
        spins = np.concatenate([file["spins"][()], spins]).reshape(200, 6)
    assert found["mean"] == pytest.approx(oracles.local_values(hamiltonian, psi, spins).real.mean())


@pytest.mark.parametrize("fault", ["missing", "duplicate", "damaged", "duplicated in", "lists no"])
def test_a_bad_shard_is_named(written, fault, tmp_path, capsys):
    folder = shutil.copytree(written, tmp_path / "run") / "samples"
    path, manifest = folder / "rank-0001.h5", json.loads((folder / "manifest.json").read_text())
    if fault == "missing":
        path.unlink()
    elif fault == "duplicate":
        shutil.copy(folder / "rank-0000.h5", path)
    elif fault == "damaged":
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    else:
        shards = manifest["shards"]
        manifest["shards"] = shards[:1] if fault == "lists no" else shards + shards[1:]
        (folder / "manifest.json").write_text(json.dumps(manifest))
    status, _, err = call(capsys, "measure", tmp_path / "run", "energy", "--stored")
    assert status == 2
    assert fault in err
    assert "rank-0001.h5" in err or "chains from 6 on" in err
