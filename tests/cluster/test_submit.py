import json
import re

import pytest

from tests.commands import history, timeless

pytestmark = pytest.mark.cluster

TOOLS = """
rows() { cat "$1/history.jsonl" 2>/dev/null | wc -l; }
until_rows() { until (($(rows "$1") > $2)); do [[ $(squeue -h) ]]; sleep 0.2; done; }
until_restart() { until state $job | grep -q "=$1"; do [[ $(squeue -h) ]]; sleep 0.2; done; }
drain() { while [[ $(squeue -h) ]]; do sleep 0.2; done; }
state() { scontrol show job "$1" | grep -oE 'JobState=[A-Z]+|Restarts=[0-9]+' | xargs; }
newest() { scontrol -o show job | grep -oP '^JobId=\\K\\d+' | sort -n | tail -1; }
trap 'cat slurm-*.out >&2' EXIT
"""


def test_a_job_that_is_pre_empted_and_then_runs_out_of_time_ends_as_if_undisturbed(shell, tmp_path):
    done = shell(
        TOOLS
        + """
        touch slow
        vmcshard submit "$root/tests/cluster/paced.py" --nodes 2 --cpus-per-task 4 --time 1m -- hit
        job=$(newest); until_rows hit 1
        srun -p urgent -N2 -c4 true
        until_restart 1
        until_restart 2
        rm slow; drain; state $job
        srun -N2 vmcshard launch "$root/tests/cluster/paced.py" calm
        """
    )
    assert "JobState=COMPLETED" in done.stdout
    assert "stopped by SIGTERM" in done.stderr
    assert "stopped by SIGUSR1" in done.stderr
    assert len(history(tmp_path / "hit")) == 200
    assert timeless(history(tmp_path / "hit")) == timeless(history(tmp_path / "calm"))


def test_no_requeue_after_scancel_or_failure_and_odd_names_stay_text(shell, tmp_path):
    odd = "a b'c\"d $HOME `touch oops` \\ #%j"
    (tmp_path / "odd").write_text(odd)
    done = shell(
        TOOLS
        + """
        odd=$(<odd); cp small.toml "$odd.toml"
        vmcshard submit "$odd.toml" --nodes 2 --output "$odd" --set steps=1e6 \\
            --sbatch "--comment=$odd" --setup 'echo "set up on $SLURM_NNODES"'
        until_rows "$odd" 1
        squeue -h -o '%j|%k'
        scancel $(newest); drain; state $(newest)
        echo 'raise ValueError' > bad.py
        vmcshard submit bad.py --nodes 2; drain; state $(newest)
        """
    )
    assert f"{odd}|{odd}\n" in done.stdout
    assert "JobState=CANCELLED Restarts=0" in done.stdout
    assert "JobState=FAILED Restarts=0" in done.stdout
    assert "set up on 2" in done.stderr
    assert (tmp_path / odd / f"checkpoints/step-{len(history(tmp_path / odd)):06d}.h5").exists()
    assert not (tmp_path / "oops").exists()


def test_a_scan_runs_as_an_array_whose_tasks_requeue_alone(shell, tmp_path):
    done = shell(
        TOOLS
        + """
        printf '[scan]\\nseed = [0, 1]\\n' >> small.toml
        vmcshard submit small.toml --set steps=100 --set checkpoint.every=1
        until_rows runs/small/seed=1 0
        scancel -s USR1 $(squeue -h -o %F | sort -u)_1; drain; vmcshard status runs/small
        """
    )
    assert "scan finished: 2 finished" in done.stdout
    assert (
        len(re.findall(r"requeueing job \d+_1", done.stderr))
        == done.stderr.count("stopped by")
        == 1
    )
    assert (tmp_path / "runs/small/summary.csv").read_text().count(",finished,") == 2


@pytest.mark.slow
def test_a_job_goes_on_where_squeue_fails_once_and_nothing_is_requeued(shell, tmp_path):
    done = shell(
        TOOLS
        + """
        touch slow
        flaky='squeue() { [[ -e asked ]] || { touch asked; return 1; }; command squeue "$@"; }'
        vmcshard submit "$root/tests/cluster/paced.py" --sbatch=--no-requeue --setup "$flaky" -- hit
        until_rows hit 0
        job=$(newest); scancel -s USR1 $job
        until [[ -e asked ]]; do sleep 0.2; done
        rm slow; drain; state $job; state $((job + 1))
        """
    )
    assert done.stdout.count("JobState=COMPLETED") == 2
    assert "a new job follows it" in done.stderr
    assert len(history(tmp_path / "hit")) == 200


@pytest.mark.slow
def test_a_submission_from_inside_a_job_and_under_sbatch_variables(shell, tmp_path):
    done = shell(
        TOOLS
        + """
        export SBATCH_TIMELIMIT=7 SBATCH_JOB_NAME=other SBATCH_SIGNAL=USR2@1 SBATCH_PARTITION=urgent
        srun -N1 -n1 --mem-per-cpu=1M --cpu-bind=mask_cpu:1 \\
            vmcshard submit small.toml --nodes 2 --time 9m --sbatch=--mem=0 \\
            --sbatch '--comment a b' \\
            --setup 'echo "inherited: ${SLURM_MEM_PER_CPU:-}${SLURM_CPU_BIND:-}."'
        job=$(newest); drain; state $job; scontrol show job $job
        """
    )
    for fact in ("JobState=COMPLETED", "TimeLimit=00:09:00", "JobName=small", "Comment=a b"):
        assert fact in done.stdout
    assert "Partition=urgent" in done.stdout  # the command named none
    assert "inherited: ." in done.stderr
    assert len(history(tmp_path / "runs/small")) == 6


def test_ranks_meet_although_their_nodes_have_different_ports_of_srun(shell):
    done = shell(
        "srun -N2 bash -c 'SLURM_SRUN_COMM_PORT=4000$SLURM_PROCID exec vmcshard doctor --json'"
    )
    assert len(json.loads(done.stdout)["ranks"]) == 2


def test_the_cpu_template(shell, tmp_path):
    shell(TOOLS + 'sbatch -c2 "$root/slurm/cpu.sbatch" small.toml; drain')
    assert len(history(tmp_path / "runs/small")) == 6
