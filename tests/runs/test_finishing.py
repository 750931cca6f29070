"""A job that is stopped in any phase goes on, and ends with the result of its own state."""

import contextlib
import json
import shutil
import signal
import subprocess
import time

import h5py
import netket as nk
import numpy as np
import pytest

import vmcshard
from tests import commands, oracles
from tests.commands import call, history, timeless
from vmcshard.models import RBM
from vmcshard.parallel import compiler
from vmcshard.runs import session
from vmcshard.runs.journal import Journal


def make(rate=0.02, **sampling):
    sampler = vmcshard.Metropolis(samples=64, chains=16, **sampling)
    return vmcshard.VMC(oracles.ising(6), RBM(), sampler=sampler, optimizer=vmcshard.SR(rate, 0.01))


def result_of(folder):
    return json.loads((folder / "result.json").read_text())


def stored_spins(folder):
    with h5py.File(folder / "samples/rank-0000.h5") as file:
        return file["spins"][()]


@pytest.mark.parametrize("amount", [{"samples": 640}, {"error": 1e-9, "samples": 900}])
def test_short_allocations_add_up_to_the_undisturbed_result(
    amount, signal_at, tmp_path, devices, monkeypatch, capsys
):
    devices(3)
    monkeypatch.setattr(session, "SHORT_WARM_UP", -1)
    vmc = make(warmup=90)
    field = {"field": nk.operator.spin.sigmax(oracles.ising(6).hilbert, 0)}
    measure = {**amount, "observables": ["correlations", field], "store_samples": True}
    calm = vmc.run(3, output=tmp_path / "calm", measure=measure)
    for _ in range(20):
        signal_at(18)
        with contextlib.suppress(SystemExit):
            found = vmc.run(3, output=tmp_path / "hit", measure=measure)
            break
    told = capsys.readouterr().err
    assert told.count("within the warm-up") == 1
    assert told.count("within the final estimate") >= 3
    assert timeless(history(tmp_path / "hit")) == timeless(calm.history)
    assert result_of(tmp_path / "hit") == result_of(tmp_path / "calm")
    for name, value in calm.observables.items():
        np.testing.assert_array_equal(found.observables[name].mean, value.mean)
    np.testing.assert_array_equal(stored_spins(tmp_path / "hit"), stored_spins(tmp_path / "calm"))


def test_an_estimate_goes_on_on_other_devices(signal_at, tmp_path, devices, capsys):
    calm = make().run(2, measure={"samples": 3200})
    signal_at(40)
    with pytest.raises(SystemExit):
        make().run(2, output=tmp_path, measure={"samples": 3200})
    devices(3)
    signal_at(40)  # too few votes to start again
    found = make().run(2, output=tmp_path, measure={"samples": 3200})
    assert "goes on from its checkpoint" in capsys.readouterr().err
    assert found.energy.mean == pytest.approx(calm.energy.mean, abs=1e-10)
    assert found.energy.error == pytest.approx(calm.energy.error, abs=1e-10)


def test_what_was_measured_is_never_credited_to_another_state_at_the_same_step(tmp_path):
    make().run(3, output=tmp_path, measure={"observables": "magnetization", "store_samples": True})
    first = result_of(tmp_path)["state"]
    shutil.rmtree(tmp_path / "checkpoints")
    make(0.1).run(3, output=tmp_path, measure={"observables": [], "store_samples": False})
    assert result_of(tmp_path)["state"] != first
    loaded = vmcshard.load(tmp_path, hamiltonian=oracles.ising(6))
    assert loaded.observables == {}
    with pytest.raises(vmcshard.InputError, match="of another state"):
        loaded.measure("magnetization", stored=True)


@pytest.fixture
def scan(tmp_path):
    file = tmp_path / "scan.toml"
    file.write_text(f"{commands.SMALL}[scan]\nseed = [0, 1]")
    return ["run", file, "--output", tmp_path / "scan"]


def test_a_stopped_estimate_never_leaves_the_earlier_result(scan, signal_at, tmp_path, capsys):
    line, more = [*scan, "--part=0/2"], "--set=measure.samples=3000"
    assert call(capsys, *line)[0] == 0
    signal_at(10)
    assert call(capsys, *line, more)[0] == 75
    status, _, err = call(capsys, *line, more)
    assert (status, "finished already" in err) == (0, False)
    assert result_of(tmp_path / "scan/seed=0")["energy"]["samples"] == 3000


def test_a_signal_after_a_points_last_batch_stops_the_scan(scan, tmp_path, capsys, monkeypatch):
    def finish(*arguments, finish=Journal.finish):
        signal.raise_signal(signal.SIGUSR1)
        finish(*arguments)

    monkeypatch.setattr(Journal, "finish", finish)
    assert call(capsys, *scan)[0] == 75
    assert [path.parent.name for path in tmp_path.glob("scan/*/result.json")] == ["seed=0"]


def test_a_key_that_is_left_out_has_its_default_again(tmp_path, capsys):
    file = commands.small_file(tmp_path)
    line = ["run", file, "--output", tmp_path / "run"]
    call(capsys, *line)
    assert result_of(tmp_path / "run")["energy"]["samples"] == 120
    file.write_text(commands.SMALL.partition("[measure]")[0])
    call(capsys, *line)
    assert result_of(tmp_path / "run")["energy"]["samples"] == 60


def test_a_default_model_stays_one_in_a_warm_start(tmp_path):
    vmc = vmcshard.VMC(oracles.heisenberg(8), graph=nk.graph.Chain(8))
    vmc.run(0, output=tmp_path / "warm", init_from=vmc.run(0, output=tmp_path / "cold"))
    cold, warm = (
        json.loads((tmp_path / name / "settings.json").read_text()) for name in ("cold", "warm")
    )
    assert cold["sampler"]["sweep"] == 4
    assert (warm["sampler"], warm["symmetry"]) == (cold["sampler"], cold["symmetry"])


@pytest.mark.parametrize("redirection", ["2>&-", ">/dev/full 2>&1"])
def test_a_broken_standard_error_costs_nothing(redirection, tmp_path):
    line = [*commands.VMCSHARD, "run", commands.small_file(tmp_path), "--output", tmp_path / "run"]
    subprocess.run(["bash", "-c", f'"$@" {redirection}', "-", *line], check=True)
    assert result_of(tmp_path / "run")["steps"] == len(history(tmp_path / "run")) == 6


def test_slow_compiling_does_not_use_up_the_time_of_the_final_estimate(monkeypatch):
    now, submit = 0.0, compiler.submit

    def slow(*arguments):
        nonlocal now
        now += 1000 * has_ended
        return submit(*arguments)

    def callback(row):
        nonlocal now, has_ended
        now, has_ended = now + 1, row["step"] > 55
        return True

    has_ended = False
    monkeypatch.setattr(compiler, "submit", slow)
    for clock in ("perf_counter", "monotonic"):
        monkeypatch.setattr(time, clock, lambda: now)
    vmc = vmcshard.VMC(oracles.heisenberg(6), RBM(), compute=vmcshard.Compute(precision="mixed"))
    result = vmc.run(max_time=60, callback=callback)
    assert now > 1000
    assert result.energy.samples > 4 * 512
