import pytest

from tests import commands
from tests.commands import call
from vmcshard.runs.slurm import minutes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("30", 30),
        ("1:30", 2),
        ("02:00:00", 120),
        ("1-2", 1560),
        ("1-0:30", 1470),
        ("90s", 2),
        ("12h", 720),
    ],
)
def test_time_limits(text, expected):
    assert minutes(text) == expected


def test_dry_run_prints_a_valid_script(capsys, tmp_path):
    options = [
        "--nodes=2",
        "--gpus=a100:4",
        "--time=12h",
        "--partition=gpu",
        "--account=qm",
        "--sbatch=--mem=8G",
    ]
    status, script, _ = call(capsys, "submit", commands.small_file(tmp_path), *options, "--dry-run")
    assert status == 0
    for line in (
        "nodes=2",
        "gpus-per-node=a100:4",
        "time=12:00:00",
        "partition=gpu",
        "account=qm",
        "mem=8G",
        "signal=USR1@300",
    ):
        assert f"#SBATCH --{line}\n" in script
    commands.run("bash", "-n", "-c", script)


@pytest.mark.parametrize(
    "option",
    [
        "--time=soon",
        "--margin=2h",
        "--name=a\nrm x",
        "--sbatch=mem",
        "--set=hamiltonian.total_sz=0",
    ],
)
def test_mistakes_show_before_the_queue(capsys, tmp_path, option):
    status, script, err = call(capsys, "submit", commands.small_file(tmp_path), option, "--dry-run")
    assert (status, script) == (2, "")
    assert err.startswith("error: ")
