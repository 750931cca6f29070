"""Running the command line as a user does."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
VMCSHARD = [sys.executable, "-m", "vmcshard"]
OPTIMISED = {"XLA_FLAGS": ""}

SMALL = """\
steps = 6
[lattice]
kind = "chain"
extent = [6]
[hamiltonian]
kind = "ising"
j = -1
[model]
kind = "rbm"
[sampler]
chains = 10
samples = 60
[optimizer]
kind = "sr"
learning_rate = 0.02
diag_shift = 0.01
[measure]
samples = 120
"""


def with_core(cases, *chosen):
    """The cases, of which CI also runs the chosen ones on the newest jax."""
    return [pytest.param(case, marks=[pytest.mark.core] * (case in chosen)) for case in cases]


def with_slow(cases, *chosen):
    """The cases, of which only `make test-slow` runs the chosen ones."""
    return [pytest.param(case, marks=[pytest.mark.slow] * (case in chosen)) for case in cases]


def small_file(folder, name="small.toml"):
    path = Path(folder) / name
    path.write_text(SMALL)
    return path


def run(*words, status=0, cwd=None, env=None, timeout=300):
    done = subprocess.run(
        list(map(str, words)),
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | (env or {}),
        timeout=timeout,
        stdin=subprocess.DEVNULL,
        check=False,
    )
    assert status is None or done.returncode == status, done.stdout + done.stderr
    return done


def vmcshard(*words, **options):
    return run(*VMCSHARD, *words, **options)


def call(capsys, *words):
    """A command inside the tests' process, which spares the imports. Returns status, out, err."""
    from vmcshard.cli import main

    handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["vmcshard", *map(str, words)])
        try:
            main()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return (stop.value.code or 0, *capsys.readouterr())


def history(folder):
    path = Path(folder) / "history.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line, parse_constant=pytest.fail) for line in lines]


def settings(folder):
    return json.loads((Path(folder) / "settings.json").read_text())


def timeless(rows):
    return [{key: value for key, value in row.items() if key != "seconds"} for row in rows]


def energies(folder):
    return [row["energy"] for row in history(folder)]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value
