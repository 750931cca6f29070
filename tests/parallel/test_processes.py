"""Real jobs of several processes, on loopback."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import commands
from tests.commands import ROOT, VMCSHARD, call, energies, history, vmcshard
from vmcshard.kernels import library

JOB = Path(__file__).with_name("job.py")
UNEQUAL = """
import os, sys
import netket as nk
import vmcshard

hamiltonian = nk.operator.Ising(nk.hilbert.Spin(0.5, 9), nk.graph.Chain(9), h=1.0, J=-1.0)
for name in ("generic", "off"):
    if vmcshard.rank_info().rank:
        os.environ["VMCSHARD_KERNELS"] = name
    model, sampler = vmcshard.models.RBM(2, complex), vmcshard.Metropolis(chains=20, samples=100)
    vmc = vmcshard.VMC(hamiltonian, model, sampler=sampler, optimizer=vmcshard.SR(0.02, 0.01))
    result = vmc.run(5, output=f"{sys.argv[1]}/{name}", measure={"samples": 100})
    os.write(1, f"{name} {result.energy.mean!r}\\n".encode())
"""

EXCITED = """
import netket as nk
import vmcshard

hamiltonian = nk.operator.Heisenberg(nk.hilbert.Spin(0.5, 6, total_sz=0), nk.graph.Chain(6))
model = vmcshard.models.RBM(1, complex)
sampler = vmcshard.Tempering(chains=15, samples=60, replicas=2)
options = {"sampler": sampler, "optimizer": vmcshard.SR(0.02, 0.01, solver="parameter")}
ground = vmcshard.VMC(hamiltonian, model, **options).run(2, measure={"samples": 300})
vmc = vmcshard.VMC(hamiltonian, model, orthogonal_to=[ground], seed=1, **options)
excited = vmc.run(2, measure={"samples": 300})
found = excited.overlaps[0], excited.renyi2([0, 1]), excited.expect(lambda s: s[:, 0] * s[:, 1])
numbers = [estimate.mean for estimate in (excited.energy, *found)]
if vmcshard.rank_info().rank == 0:
    print(*numbers)
"""


@pytest.mark.slow
def test_two_ranks_give_the_excited_state_and_entropy_of_one(tmp_path):
    (tmp_path / "job.py").write_text(EXCITED)
    out = vmcshard("launch", "--processes", 2, tmp_path / "job.py").stdout
    exec(EXCITED, alone := {})
    np.testing.assert_allclose(np.array(out.split()[-4:], float), alone["numbers"], rtol=1e-8)


def test_signals_callbacks_and_disagreements_on_one_rank_reach_all(tmp_path, capsys):
    out = vmcshard("launch", "--processes", 2, JOB, "harmless", tmp_path / "run").stdout
    for rank in (0, 1):
        for subject in ("the seed", "the Hamiltonian", "steps"):
            assert f"{rank}: The ranks disagree on {subject}\n" in out
        assert f"{rank}: stopped after 5" in out
        for name in ("SIGTERM", "SIGUSR1", "SIGINT"):
            assert f"{rank}: {name} 75" in out
            assert len(history(tmp_path / f"run-{name}")) == 4
            assert (tmp_path / f"run-{name}/checkpoints/step-000004.h5").exists()
    report = json.loads(call(capsys, "shards", tmp_path / "run", "--json")[1])
    assert report["straggler"] == 1
    assert report["audit"]["ok"]
    assert [shard["fully_addressable"] for shard in report["shards"]] == [False, False]
    (tmp_path / "run/logs/rank-0001.log").unlink()
    assert "rank 1 has logged no shard" in call(capsys, "shards", tmp_path / "run")[1]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            "exception",
            "Rank 1 failed with ValueError: a bug on one rank; its last finished step was 3",
        ),
        ("SIGKILL", "Rank 1 died"),
        ("SIGSTOP", "Rank 1 has not answered"),
        ("stuck", "Rank 1 is stuck in Python code"),
        ("exit", "Rank 1 has ended while other ranks wait for it; its last finished step was 3"),
    ],
)
def test_a_fault_on_one_rank_ends_the_job_and_is_named(fault, message, tmp_path):
    done = vmcshard(
        "launch", "--processes", 2, JOB, fault, tmp_path, status=1, env={"VMCSHARD_TIMEOUT": "8"}
    )
    assert message in done.stderr
    assert message in (tmp_path / "logs/rank-0000.log").read_text()


def test_repeated_term_exits_75_and_the_run_resumes_on_another_layout(tmp_path, capsys):
    file, folder = commands.small_file(tmp_path), tmp_path / "run"
    line = ["run", file, "--output", folder]
    command = [*VMCSHARD, *line, "--set=steps=100000", "--processes=2", "--devices=2"]
    with subprocess.Popen(command, env=None) as job:
        commands.wait_for(lambda: len(history(folder)) > 2 or job.poll() is not None)
        commands.wait_for(lambda: job.send_signal(signal.SIGTERM) or job.poll() is not None)
    assert job.returncode == 75
    steps = f"--set=steps={len(history(folder)) + 3}"
    assert call(capsys, *line, steps)[0] == 0
    assert call(capsys, "run", file, "--output", tmp_path / "alone", steps)[0] == 0
    np.testing.assert_allclose(energies(folder), energies(tmp_path / "alone"), atol=1e-8)


@pytest.mark.skipif(not library.builds(), reason="no compiled kernels are installed")
@pytest.mark.slow
def test_ranks_on_different_processors_agree(tmp_path, capsys):
    """Rank 1 has the narrowest vectors, and then no kernels."""
    script = tmp_path / "unequal.py"
    script.write_text(UNEQUAL)
    out = vmcshard("launch", "--processes", 2, script, tmp_path).stdout
    unequal, without = (energies(tmp_path / name) for name in ("generic", "off"))
    np.testing.assert_allclose(unequal, without, rtol=1e-9)
    assert len(set(out.splitlines())) == 2, "each run ends with one energy on both ranks"
    assert call(capsys, "shards", tmp_path / "generic")[0] == 0
    assert "another rank has no compiled" in (tmp_path / "off/logs/rank-0000.log").read_text()


def test_killed_jobs_end_with_the_undisturbed_history(tmp_path):
    line = [
        ROOT / "benchmarks/kill_test.py",
        "--kills=2",
        "--workload",
        commands.small_file(tmp_path),
    ]
    assert "identical" in commands.run(sys.executable, *line).stdout


def test_doctor_ignores_a_proxy_and_prints_only_json():
    proxy = {"http_proxy": "http://127.0.0.1:9", "no_proxy": ""}
    report = json.loads(
        vmcshard("doctor", "--processes", 2, "--devices", 2, "--json", env=proxy).stdout
    )
    assert [len(rank["devices"]) for rank in report["ranks"]] == [2, 2]
    step = report["step"]
    assert (step["devices"], step["energy"]) == (4, pytest.approx(step["exact"], abs=0.3))
