import json

import numpy as np
import pytest

from tests.commands import call, energies

pytestmark = pytest.mark.cluster
COUNT = "python -c 'import vmcshard as v; v.initialize(); print(v.rank_info().process_count)'"


@pytest.mark.parametrize(
    ("line", "needs", "slurm", "hosts"),
    [
        ("srun -N2 vmcshard run small.toml --devices 2", (), True, ["node1"] * 2 + ["node2"] * 2),
        ("sbatch -Q -n2 --wrap 'vmcshard run small.toml'", (), True, ["node1"]),
        (
            "mpirun.openmpi -n 3 vmcshard run small.toml",
            ("mpirun.openmpi",),
            False,
            ["localhost"] * 3,
        ),
        (
            "salloc -N2 mpirun.mpich -n 2 vmcshard run small.toml",
            ("mpirun.mpich",),
            True,
            ["node1", "node2"],
        ),
    ],
    ids=["srun", "batch script without srun", "open mpi", "mpich in an allocation"],
)
def test_every_launcher_gives_the_energies_of_one_process(
    line, needs, slurm, hosts, shell, tmp_path, capsys
):
    drained = "\nwhile [[ $(squeue -h) ]]; do sleep 0.2; done" if slurm else ""
    shell(line + drained, *needs, slurm=slurm)
    report = json.loads(call(capsys, "shards", tmp_path / "runs/small", "--json")[1])
    assert [shard["host"] for shard in report["shards"]] == hosts
    assert report["audit"]["ok"]
    call(capsys, "run", tmp_path / "small.toml", "--output", tmp_path / "alone")
    assert len(energies(tmp_path / "alone")) == 6
    np.testing.assert_allclose(
        energies(tmp_path / "runs/small"), energies(tmp_path / "alone"), atol=1e-8
    )


@pytest.mark.slow
def test_the_example_shows_each_ranks_shards(shell):
    out = shell('srun -N2 --mpi=pmi2 python "$root/examples/shards.py"').stdout
    for rank in (0, 1):
        shapes = "samples (48, 20, 16), its own shards [(24, 20, 16)]"
        assert f"rank {rank}: {shapes}, fully addressable: False" in out
    assert out.count("over all 960 samples") == 1


def test_netket_before_initialize_never_gives_two_copies(shell):
    code = "import netket, vmcshard\ntry: vmcshard.initialize()\n"
    code += "except vmcshard.InputError as error: print(error)\nvmcshard.VMC(None)"
    done = shell(f"srun -n2 python -c '{code}'", status=1)
    for stream in (done.stdout, done.stderr):
        assert "vmcshard.initialize() before `import netket`" in stream


def test_jobs_that_share_nodes_stay_apart(shell, tmp_path):
    shell(f"srun -N2 -n3 {COUNT} > b & b=$!; srun -N2 vmcshard doctor --json > a; wait $b")
    assert len(json.loads((tmp_path / "a").read_text())["ranks"]) == 2
    assert (tmp_path / "b").read_text().split() == ["3"] * 3


def test_a_rank_that_never_comes_is_named(shell):
    script = "VMCSHARD_START_TIMEOUT=2 srun -N2 bash -c '((SLURM_PROCID)) || vmcshard doctor'"
    assert "Rank 1 of 2 did not reach rank 0" in shell(script, status=1).stderr


def test_a_really_full_disk_loses_nothing(shell):
    done = shell(
        """
        mkdir disk; mount -t tmpfs -o size=400k tmpfs disk; trap 'umount disk' EXIT
        run="vmcshard run small.toml --output disk/run --set checkpoint={every=1,keep=99}"
        $run --set steps=60 || echo "status $?"
        mount -o remount,size=10m disk
        $run --set steps=60; wc -l < disk/run/history.jsonl
        """
    )
    assert "No space left" in done.stderr
    assert "resuming from the checkpoint" in done.stderr
    assert "Traceback" not in done.stderr
    assert "damaged" not in done.stderr
    assert (done.stdout.splitlines()[0], done.stdout.splitlines()[-1]) == ("status 1", "60")


def test_a_node_whose_name_is_no_host_name_is_found_by_its_address(shell):
    script = """
        echo '127.0.0.1 localhost' > hosts; echo 'hosts: files' > nsswitch
        mount --bind hosts /etc/hosts; mount --bind nsswitch /etc/nsswitch.conf
        trap 'umount /etc/hosts /etc/nsswitch.conf' EXIT
    """
    assert shell(f"{script} srun -N2 {COUNT}").stdout.split() == ["2", "2"]


def test_a_command_typed_into_one_of_several_tasks_runs_alone(shell):
    script = """
        typed='VMCSHARD_START_TIMEOUT=2 vmcshard doctor > report; exit'
        { echo "$typed"; until [[ -s report ]] || ((SECONDS > 100)); do sleep 0.2; done; } |
            script -qec 'srun -n2 --pty bash --norc' /dev/null > /dev/null
        cat report
    """
    out = shell(script, "script").stdout
    assert "1 ranks have met" in out
    assert "--overlap" in out


def test_a_read_only_run_is_still_measured(shell, tmp_path, capsys):
    call(capsys, "run", tmp_path / "small.toml", "--output", tmp_path / "run")
    script = "unshare --mount bash -ec 'mount -o bind,ro run run; vmcshard measure run energy'"
    done = shell(script, slurm=False)
    assert " ± " in done.stdout
    assert "--output" in done.stderr
