"""Two hosts with their own networks, whose names resolve to loopback as Debian's do."""

import json
import re

import numpy as np
import pytest

from tests import commands
from tests.cluster.conftest import ENVIRONMENT, require
from tests.commands import ROOT, call, energies, history

pytestmark = pytest.mark.cluster

RUNNING = (
    "until [[ -s runs/small/checkpoints/step-000002.h5 ]] || ((SECONDS > 150)); do sleep 0.1; done"
)
ENDLESS = "vmcshard run small.toml --set steps=1e6 --set 'checkpoint={every=2,keep=1000}'"


@pytest.fixture
def on_hosts(tmp_path):
    def run(ranks, script, env=(), **options):
        require()
        line = [ROOT / "slurm/with-hosts", ranks, "bash", "-ec", script]
        return commands.run(*line, cwd=tmp_path, env=ENVIRONMENT | dict(env), **options)

    commands.small_file(tmp_path)
    return run


def alone(capsys, folder, steps):
    call(capsys, "run", folder / "small.toml", "--output", folder / "alone", f"--set=steps={steps}")
    return energies(folder / "alone")


@pytest.mark.slow
def test_two_ranks_a_host_give_the_energies_of_one_process(on_hosts, tmp_path, capsys):
    on_hosts(2, "vmcshard run small.toml")
    report = json.loads(call(capsys, "shards", tmp_path / "runs/small", "--json")[1])
    assert [shard["host"] for shard in report["shards"]] == ["node1", "node1", "node2", "node2"]
    np.testing.assert_allclose(
        energies(tmp_path / "runs/small"), alone(capsys, tmp_path, 6), atol=1e-8
    )


def test_all_traffic_takes_the_chosen_network_and_a_cut_ends_both_hosts(on_hosts, tmp_path, capsys):
    script = f"""
        ip address add 10.88.0.$((SLURM_PROCID + 1))/24 dev eth0
        if ((SLURM_PROCID)); then
            {{ {RUNNING}; ss -Htn state established > connections; ip link set eth0 down; }} &
        fi
        timeout -s KILL 150 {ENDLESS} 2> told$SLURM_PROCID || echo "status $?"
    """
    done = on_hosts(1, script, {"VMCSHARD_ADDRESS": "10.88.0.1", "VMCSHARD_TIMEOUT": "8"})
    connections = (tmp_path / "connections").read_text()
    assert len(connections.splitlines()) >= 3  # the watchdog, JAX's coordinator, and Gloo
    assert set(re.findall(r"\d+\.\d+\.\d+\.\d+", connections)) == {"10.88.0.1", "10.88.0.2"}
    assert done.stdout.splitlines() == ["status 1"] * 2
    for rank in (0, 1):
        assert f"Rank {1 - rank} has not answered" in (tmp_path / f"told{rank}").read_text()

    folder = tmp_path / "runs/small"
    steps = len(history(folder)) + 2
    (folder / "lock.json").unlink(missing_ok=True)  # spares the wait for a dead job on another host
    err = call(capsys, "run", tmp_path / "small.toml", "--output", folder, f"--set=steps={steps}")[
        2
    ]
    assert "resuming from the checkpoint" in err
    assert "damaged" not in err
    np.testing.assert_allclose(energies(folder), alone(capsys, tmp_path, steps), atol=1e-8)
