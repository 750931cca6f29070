import json
import os
import pty
import subprocess

import netket as nk
import numpy as np
import pytest

import vmcshard
from tests import commands
from tests.commands import OPTIMISED, ROOT, call


def test_the_main_job_finds_the_ground_state(tmp_path):
    file = ROOT / "examples/heisenberg-ring.toml"
    done = commands.vmcshard("run", file, cwd=tmp_path, env=OPTIMISED)
    folder = tmp_path / "runs/heisenberg-ring"
    result = json.loads((folder / "result.json").read_text())
    exact, energy = -35.617546, result["energy"]
    assert exact - 4 * energy["error"] < energy["mean"] < exact * (1 - 2e-4)
    assert set(energy) == {"mean", "error", "variance", "r_hat", "tau", "samples"}
    assert (result["sites"], result["units"], result["warnings"]) == (20, "pauli", [])
    assert [row["step"] for row in commands.history(folder)] == list(range(result["steps"]))
    assert "lowest sector" in done.stderr
    assert "step     0" in done.stderr
    assert "\x1b" not in done.stderr


def test_80_000_samples_lie_evenly_on_eight_devices(tmp_path, capsys, devices):
    file = ROOT / "benchmarks/workloads/ising-80k.toml"
    commands.vmcshard(
        "run", file, "--devices", 8, "--output", tmp_path, "--set", "steps=1", env=OPTIMISED
    )
    report = json.loads(call(capsys, "shards", tmp_path, "--json")[1])
    assert [shard["samples"] for shard in report["shards"]] == [10_000] * 8
    assert [shard["chains"] for shard in report["shards"]] == [
        [125 * d, 125 * d + 125] for d in range(8)
    ]
    audit = report["audit"]
    assert (audit["assigned"], audit["drawn"], audit["ok"]) == (80_000, 80_000, True)
    assert "[875, 1000)" in call(capsys, "shards", tmp_path)[1]
    log = (tmp_path / "logs/rank-0000.log").read_text()
    assert log.count("samples=10000 shard_shape=[125,80,64]") == 8
    devices(8)
    samples = vmcshard.load(tmp_path).samples
    assert samples.sharding.shard_shape(samples.shape) == (125, 80, 64)


def test_a_terminal_gets_a_progress_bar(tmp_path):
    master, terminal = pty.openpty()
    command = [*commands.VMCSHARD, "run", commands.small_file(tmp_path), "--set=sampler.samples=55"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, stderr=terminal, stdout=terminal, cwd=tmp_path, env=environment):
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):  # the end of a terminal's output
            while True:
                shown += os.read(master, 4096)
    os.close(master)
    assert "━" in shown.decode()
    assert b"rounded up from 55 to 60" in shown


def exact(capsys, tmp_path, text, *options):
    (tmp_path / "exact.toml").write_text(text)
    status, out, err = call(capsys, "exact", tmp_path / "exact.toml", "--json", *options)
    assert status == 0, err
    return json.loads(out)["energy"], err


def problem(lattice, extent, hamiltonian):
    return f'[lattice]\nkind = "{lattice}"\nextent = {extent}\n[hamiltonian]\n{hamiltonian}\n'


J1J2 = problem("square", [4, 4], 'kind = "heisenberg"\nj = [1, 0.5]')


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (problem("chain", [10], 'kind = "ising"\nj = -1\nh = 1'), -12.784906442999322),
        (problem("triangular", [4, 4], 'kind = "heisenberg"'), -34.22205967006502),
        (problem("kagome", [3, 2], 'kind = "heisenberg"'), -32.19308309416487),
        (J1J2 + '[model]\nsign = "marshall"', -33.83169340557936),
        (J1J2 + 'units = "spin"\n[model]\nsign = "none"', -33.83169340557936 / 4),
        (problem("chain", [4], 'kind = "heisenberg"\nspin = 1\nunits = "spin"'), -6),
        (problem("chain", [4], 'kind = "heisenberg"\ndelta = 0'), -4 * 2**0.5),
        (problem("chain", [3], 'kind = "heisenberg"'), -3),
    ],
)
def test_exact_energies(text, expected, capsys, tmp_path):
    assert exact(capsys, tmp_path, text)[0] == pytest.approx(expected, abs=1e-9)


def test_terms_and_factories_give_the_operator_that_netket_builds(capsys, tmp_path):
    operator = nk.operator.PauliStrings(["XYI", "IZZ", "YII"], np.array([0.3, 1, -0.7], complex))
    expected = pytest.approx(np.linalg.eigvalsh(operator.to_dense())[0])
    terms = (
        'kind = "terms"\nterms = [{op = "YX", sites = [1, 0], weight = 0.3},'
        '{op = "zz", sites = [1, 2]},'
        '{op = "+", sites = [0], weight = "0.7j"}, {op = "-", sites = [0], weight = [0, -0.7]}]'
    )
    assert exact(capsys, tmp_path, problem("chain", [3], terms))[0] == expected
    (tmp_path / "h.py").write_text(
        "import netket as nk\n"
        "def both(hilbert, graph): return nk.operator.Heisenberg(hilbert, graph)\n"
        "def one(g): return both(nk.hilbert.Spin(0.5, g.n_nodes), g)\n"
    )
    for name in ("both", "one"):
        text = problem("chain", [4], f'factory = "h.py:{name}"\ntotal_sz = 1')
        assert exact(capsys, tmp_path, text)[0] == pytest.approx(-4)


def test_a_short_periodic_direction_states_its_bonds(capsys, tmp_path):
    _, notes = exact(capsys, tmp_path, problem("square", [2, 3], 'kind = "heisenberg"'))
    assert "9 bonds" in notes
    assert "counts once" in notes


HEISENBERG = 'kind = "heisenberg"'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (problem("chain", [8], HEISENBERG) + '[sampler]\nmove = "flip"', "leaves the sector"),
        (
            problem("chain", [8], 'kind = "ising"') + '[sampler]\nmove = "exchange"',
            "cannot reach all",
        ),
        (problem("chain", [8], 'kind = "ising"\ntotal_sz = 0'), "does not conserve"),
        (problem("chain", [9], HEISENBERG + "\ntotal_sz = 0"), "-0.5, 0.5"),
        (problem("triangular", [4, 4], HEISENBERG) + '[model]\nsign = "marshall"', "not bipartite"),
        (
            problem(
                "chain",
                [3],
                'kind = "terms"\nterms = [{op = "Z", sites = [0]}, {op = "+", sites = [1]}]',
            ),
            "terms[1]",
        ),
        (
            problem("chain", [3], 'kind = "terms"\nterms = [{op = "Z", sites = [3]}]'),
            "sites 0 to 2",
        ),
        (problem("chain", [4], HEISENBERG) + '[model]\nkind = "jastrow"\nalpha = 2', "model.alpha"),
        (problem("chain", [4], HEISENBERG) + '[model]\nfactory = "none.py:f"', "does not exist"),
        (
            problem("chain", [4], HEISENBERG) + '[optimizer]\nkind = "adam"\ndiag_shift = 1',
            "diag_shift",
        ),
        ('init_from = "nowhere"\n' + problem("chain", [4], HEISENBERG), "init_from"),
    ],
)
def test_wrong_physics_is_refused_and_leaves_nothing(text, message, capsys, tmp_path):
    (tmp_path / "bad.toml").write_text(text)
    status, _, err = call(capsys, "run", tmp_path / "bad.toml", "--output", tmp_path / "runs/bad")
    assert status == 2
    assert message in err
    assert not (tmp_path / "runs").exists()


def test_exact_refuses_a_large_system(capsys):
    status, _, err = call(capsys, "exact", ROOT / "benchmarks/workloads/heisenberg-10x10.toml")
    assert status == 2
    assert "too many" in err
