"""What a run chooses for the work that its machine can do in its time."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import vmcshard
from tests import commands, oracles
from vmcshard.config.run import Limits
from vmcshard.engine import machine
from vmcshard.engine.programs import Program
from vmcshard.planning import records
from vmcshard.recipes import numbers, training
from vmcshard.recipes.budget import Budget, Machine
from vmcshard.runfile import execution, reader

PROBLEMS = {
    "frustrated": ("[6, 6]", 'kind = "heisenberg"\nj = [1, 0.5]'),
    "positive": ("[6, 6]", 'kind = "heisenberg"'),
    "small": ("[3, 3]", 'kind = "ising"\nh = 3'),
}


def file_of(folder, name):
    extent, terms = PROBLEMS[name]
    text = f'[lattice]\nkind = "square"\nextent = {extent}\n[hamiltonian]\n{terms}'
    (path := folder / "run.toml").write_text(text)
    return path


def chosen(path, job, *changes):
    plan = execution.preview(reader.read(path, changes), job).likely()
    return records.describe_model(plan.model), plan.last.sampler, plan.last.optimizer


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_recipe_follows_the_work_and_fills_the_devices(name, tmp_path):
    path, one, two = file_of(tmp_path, name), Machine.of_cores(1, 1), Machine.of_cores(2, 2)
    for minutes in (4, 600):
        alone = chosen(path, one, f"max_time={2 * minutes}m")
        assert chosen(path, two, f"max_time={minutes}m") == alone
    little = chosen(path, two, "max_time=2m")
    for count in (3, 64, 1024):
        model, sampler, optimizer = chosen(path, Machine.of_gpus(count), "max_time=1h")
        assert sampler.chains >= 256 * count and sampler.chains % count == 0
        assert sampler.samples > little[1].samples
        assert name == "small" or model["alpha"] > little[0]["alpha"]
        assert optimizer.diag_shift < little[2].diag_shift


@pytest.mark.parametrize("name", PROBLEMS)
def test_with_steps_no_choice_depends_on_the_devices(name, tmp_path):
    path, limits = file_of(tmp_path, name), ("steps=2000", "max_time=24h")
    assert chosen(path, Machine.of_gpus(64), *limits) == chosen(path, Machine(), *limits)


def test_the_users_samples_stay_and_change_no_other_key(tmp_path):
    path, job = file_of(tmp_path, "positive"), Machine.of_gpus(8)
    _, sampler, optimizer = chosen(path, job, "max_time=1h", "sampler.samples=16384")
    assert (sampler.samples, sampler.chains) == (16384, 2048)
    assert optimizer == chosen(path, job, "max_time=1h")[2]
    assert chosen(path, job, "max_time=1h", "sampler.samples=2100")[1].samples == 2104


def test_samples_grow_no_faster_than_the_time_where_an_rbm_stops_sharing_its_weights(tmp_path):
    path, changes = file_of(tmp_path, "small"), ["lattice.extent=[10, 10]"]
    short, long = (chosen(path, Machine(), *changes, f"max_time={t}") for t in ("5m", "15m"))
    assert short[0]["invariant"] and not long[0]["invariant"]
    assert long[1].samples <= 3 * short[1].samples


def test_a_model_that_has_grown_far_trains_longer_without_the_point_group(tmp_path):
    def first_share(*changes):
        file = reader.read(file_of(tmp_path, "frustrated"), ["lattice.extent=[10, 10]", *changes])
        plan = execution.preview(file, Machine()).likely()
        assert plan.model.cell is None
        return plan.stages[0].asked.share

    assert first_share("max_time=1h") == numbers.LONGEST_FIRST_SHARE
    assert first_share("max_time=10h") == numbers.FIRST_SHARE


@given(st.integers(1, 4096))
def test_more_gpus_never_get_a_smaller_model(count):
    fewer, more = (Budget(Limits(max_time="1h"), Machine.of_gpus(n)) for n in (count, count + 1))
    assert more.length >= fewer.length * (1 - 1e-12)


@given(st.integers(1, 300), st.integers(1, 9), st.sampled_from([numbers.USUAL, numbers.PAIR]))
def test_every_device_of_a_timed_run_has_as_many_chains(devices, cores, table):
    job = Machine.of_cores(devices * cores, devices)
    filled = training.with_samples(table, table["samples"], job)
    chains = training.chains(filled["samples"], filled, job)
    assert chains % devices == 0 and job.chains <= chains <= 2 * max(job.chains, table["chains"])


def test_the_measured_speed_chooses_and_a_resumed_run_keeps_its_recipe(
    tmp_path, devices, monkeypatch, capsys
):
    def run(name, speed, steps):
        monkeypatch.setattr(machine, "samples_a_second", lambda *_: speed * numbers.YARDSTICK)
        vmc = vmcshard.VMC(oracles.ising(4))
        given = {"callback": lambda row: row["step"] < steps, "measure": {"samples": 1}}
        vmc.run(max_time="5m", output=tmp_path / name, **given)
        return commands.settings(tmp_path / name)

    slow, fast = run("slow", 0.9, 1), run("fast", 9, 1)
    assert (slow["machine"]["speed"], fast["machine"]["speed"]) == (1, 8)
    assert fast["sampler"]["samples"] > slow["sampler"]["samples"]
    assert "16 standard cores (measured)" in capsys.readouterr().err
    devices(3)
    again = run("slow", 9, 3)
    assert all(again[key] == slow[key] for key in ("machine", "model", "sampler", "optimizer"))


def test_the_speed_is_that_of_the_work_without_compiling(devices, monkeypatch):
    """Each program takes a second of a fake clock, and compiling it an hour."""
    now = 0.0

    def running(program, *arguments, usual=Program.__call__, **options):
        nonlocal now
        now += 1 if program._compiled else 3601
        return usual(program, *arguments, **options)

    devices(2)
    monkeypatch.setattr(time, "perf_counter", lambda: now)
    monkeypatch.setattr(Program, "__call__", running)
    assert machine.samples_a_second.__wrapped__(Machine(2, 2), None) == machine._FULL * 2 / 2


def test_check_and_a_dry_run_show_what_a_job_of_that_size_would_choose(tmp_path, capsys):
    path = file_of(tmp_path, "frustrated")
    words = "submit", path, "--set=max_time=1h", "--nodes=16", "--tasks=4", "--gpus=4", "--dry-run"
    status, script, said = commands.call(capsys, *words)
    assert status == 0 and script.startswith("#!/bin/bash") and "recipe" not in script
    assert "samples 16384, chains 16384" in said and "(assumed)" in said

    words = "check", file_of(tmp_path, "small"), "--devices=40", "--json"
    timed = json.loads(commands.vmcshard(*words, "--set=max_time=1m").stdout)
    assert len({shard["samples"] for shard in timed["shards"]}) == 1 and not timed["warnings"]
    by_steps = json.loads(commands.vmcshard(*words, "--set=sampler.chains=32").stdout)
    assert "8 of the 40 devices. Raise chains to 320" in by_steps["warnings"][0]
