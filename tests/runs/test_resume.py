import errno
import json
import os
import shutil

import h5py
import jax
import netket as nk
import numpy as np
import optax
import pytest

import vmcshard
from tests import commands, networks, oracles
from tests.commands import history, timeless
from vmcshard.models import RBM, Jastrow


def make(chains=16, hamiltonian=None, model=RBM(), **options):  # noqa: B008
    return vmcshard.VMC(
        oracles.ising(6) if hamiltonian is None else hamiltonian,
        model,
        sampler=vmcshard.Metropolis(samples=64, chains=chains),
        **{"optimizer": vmcshard.SR(0.02, 0.01)} | options,
    )


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """An engine on two devices, a directory at step 6, and the undisturbed run to step 9."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("vmcshard.parallel.mesh.all_devices", lambda: jax.devices()[:2])
        vmc, folder = make(), tmp_path_factory.mktemp("reference")
    vmc.run(6, output=folder, checkpoint={"every": 3})
    return vmc, folder, vmc.run(9)


@pytest.fixture
def folder(reference, tmp_path, devices):
    devices(2)
    return shutil.copytree(reference[1], tmp_path / "run")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def log(folder):
    return (folder / "logs/rank-0000.log").read_text()


def test_more_steps_extend_a_finished_run_bit_for_bit(reference, folder):
    vmc, _, undisturbed = reference
    result = vmc.run(9, output=folder, checkpoint={"keep": 2})
    assert timeless(history(folder)) == timeless(result.history) == timeless(undisturbed.history)
    assert result.energy == undisturbed.energy
    assert sorted(path.name for path in folder.glob("checkpoints/step-*")) == [
        "step-000006.h5",
        "step-000009.h5",
    ]
    assert vmc.run(output=folder).history == result.history


@pytest.mark.parametrize("count", [1, 3])
def test_the_same_chains_go_on_on_other_devices_with_the_stored_settings(
    reference, folder, devices, count
):
    devices(count)
    result = vmcshard.VMC(oracles.ising(6)).run(9, output=folder)
    np.testing.assert_allclose(
        commands.energies(folder), [r["energy"] for r in reference[2].history], atol=1e-8
    )
    np.testing.assert_array_equal(result.samples, reference[2].samples)


def test_more_chains_keep_the_saved_ones(folder):
    with h5py.File(folder / "checkpoints/step-000006.h5") as file:
        before = file["spins"][()]
    make(chains=32).run(6, output=folder)
    with h5py.File(folder / "checkpoints/step-000006.h5") as file:
        assert file["spins"].shape == (32, 6)
        np.testing.assert_array_equal(file["spins"][:16], before)
    assert "16 saved chains are kept, and 16 new ones are warmed up" in log(folder)


@pytest.mark.parametrize("damage", ["missing", "torn", "one bit", "empty"])
def test_a_bad_checkpoint_falls_back_and_each_step_stays_once(reference, folder, damage):
    path = folder / "checkpoints/step-000006.h5"
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    path.unlink()
    if damage != "missing":
        path.write_bytes({"torn": data[:3000], "one bit": data, "empty": b""}[damage])
    with (folder / "history.jsonl").open("a") as file:
        file.write('{"step": 6, "ener')
    reference[0].run(9, output=folder)
    assert timeless(history(folder)) == timeless(reference[2].history)
    assert "checkpoint at step 3" in log(folder)
    assert ("is damaged" in log(folder)) == (damage != "missing")


def test_nothing_is_overwritten_when_every_checkpoint_is_damaged(reference, folder):
    for path in folder.glob("checkpoints/*"):
        path.write_bytes(b"junk")
    before = contents(folder)
    with pytest.raises(vmcshard.InputError, match="Every checkpoint"):
        reference[0].run(9, output=folder)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hamiltonian": oracles.ising(6, h=1.001)}, "another Hamiltonian"),
        ({"model": RBM(alpha=2)}, "another model"),
        ({"model": Jastrow()}, "another model"),
        ({"model": nk.models.RBM(activation=jax.nn.gelu)}, "other amplitudes"),
        ({"seed": 1}, "seed 0"),
    ],
)
def test_another_run_is_refused_and_changes_nothing(folder, options, message):
    before = contents(folder)
    with pytest.raises(vmcshard.InputError, match=message):
        make(**options).run(9, output=folder)
    assert contents(folder) == before


def test_a_second_live_job_is_refused(reference, folder):
    def intrude(row):
        with pytest.raises(vmcshard.InputError, match="Another job is running"):
            reference[0].run(9, output=folder)

    assert reference[0].run(7, output=folder, callback=intrude).steps == 7


def test_a_full_disk_loses_no_checkpoint(reference, folder, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_disk(row):
        monkeypatch.setattr("vmcshard.storage.history.Writer.sync", lambda _: None)
        monkeypatch.setattr(os, "fsync", fail)

    before = contents(folder / "checkpoints")
    with pytest.raises(vmcshard.RunError, match="No space left"):
        reference[0].run(9, output=folder, checkpoint={"keep": 1}, callback=fill_disk)
    assert contents(folder / "checkpoints") == before


def test_max_time_adds_up_over_resumes(reference, folder):
    steps = reference[0].run(10**6, max_time=reference_seconds(folder) + 2, output=folder).steps
    assert reference[0].run(output=folder).steps == steps


def reference_seconds(folder):
    with h5py.File(folder / "checkpoints/step-000006.h5") as file:
        return json.loads(file.attrs["facts"])["seconds"]


def test_an_nnx_model_and_optax_state_resume_and_load(tmp_path):
    vmc = make(model=networks.Modern(6), optimizer=optax.adam(0.01))
    vmc.run(3, output=tmp_path)
    result = vmc.run(6, output=tmp_path)
    assert timeless(result.history) == timeless(vmc.run(6).history)
    with pytest.raises(vmcshard.InputError, match="hamiltonian="):
        vmcshard.load(tmp_path)
    with pytest.raises(vmcshard.InputError, match="model="):
        vmcshard.load(tmp_path, hamiltonian=oracles.ising(6))
    loaded = vmcshard.load(tmp_path, hamiltonian=oracles.ising(6), model=networks.Modern(6, seed=5))
    assert loaded.energy == result.energy == loaded.expect(oracles.ising(6))
    assert loaded.history == result.history


def test_init_from_starts_a_new_run_from_the_parameters(folder, tmp_path):
    old = vmcshard.load(folder, hamiltonian=oracles.ising(6))
    other = oracles.ising(6, h=1.2)
    new = make(hamiltonian=other, model=None).run(0, init_from=folder, output=tmp_path / "new")
    jax.tree.map(np.testing.assert_array_equal, new.parameters, old.parameters)
    with pytest.raises(vmcshard.InputError, match="do not fit"):
        make(model=RBM(alpha=0.5)).run(1, init_from=folder)


def test_init_from_takes_a_model_that_has_no_lattice():
    jastrow = vmcshard.models.Jastrow()
    old = make(model=jastrow).run(1)
    new = make(model=jastrow).run(0, init_from=old)
    jax.tree.map(np.testing.assert_array_equal, new.parameters, old.parameters)


def test_a_model_without_biases_gains_them_where_a_field_breaks_the_spin_flip(tmp_path):
    plain = oracles.ising(6)
    tilted = plain + sum(0.5 * nk.operator.spin.sigmaz(plain.hilbert, i) for i in range(6))
    old = make(model=RBM(bias=False)).run(0, output=tmp_path)
    heir = make(hamiltonian=tilted, model=None)
    start = heir.run(0, init_from=tmp_path)
    np.testing.assert_allclose(start.to_netket().to_array(), old.to_netket().to_array())
    exact = np.linalg.eigvalsh(oracles.dense(tilted))[0]
    assert heir.run(100, init_from=tmp_path).energy.mean == pytest.approx(exact, rel=2e-3)
    assert not any("without biases" in warning for warning in old.warnings + start.warnings)
    assert "without biases" in make(hamiltonian=tilted, model=RBM(bias=False)).run(0).warnings[0]


def test_a_finished_run_is_not_credited_to_another_optimizer(reference, folder):
    before = json.loads((folder / "settings.json").read_text())["optimizer"]
    assert (
        "was not used" in make(optimizer=vmcshard.SR(0.5, 0.01)).run(6, output=folder).warnings[0]
    )
    assert json.loads((folder / "settings.json").read_text())["optimizer"] == before
    assert not any("not used" in text for text in reference[0].run(6, output=folder).warnings)


def test_loading_runs_a_factory_only_when_trusted(tmp_path, capsys):
    (tmp_path / "net.py").write_text(
        "import netket, pathlib\n"
        "pathlib.Path(__file__).with_name('ran').touch()\n"
        "def build(graph): return netket.models.RBM()\n"
    )
    file = commands.small_file(tmp_path)
    model = 'model={factory = "net.py:build"}'
    assert commands.call(capsys, "run", file, "--output", tmp_path / "run", "--set", model)[0] == 0
    (tmp_path / "ran").unlink()
    with pytest.raises(vmcshard.InputError, match="trust=True"):
        vmcshard.load(tmp_path / "run")
    assert commands.call(capsys, "shards", tmp_path / "run")[0] == 0
    assert not (tmp_path / "ran").exists()
    assert vmcshard.load(tmp_path / "run", trust=True).steps == 6
