"""Running one program in its own process, and reading its times and memory."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
WORKLOADS = HERE / "workloads"
VMCSHARD = [sys.executable, "-m", "vmcshard"]
# The first step compiles, and NetKet's second may compile again.
SKIPPED = 2


@dataclass(frozen=True)
class Timing:
    rows: list[dict[str, Any]]
    first_step: float
    """Seconds from starting the process to its first row of history."""
    whole: float
    """Seconds until the process had ended."""
    peak_bytes: int
    output: str

    @property
    def seconds(self) -> float:
        """The mean, not the median, so that occasional work such as logging counts."""
        return statistics.mean(row["seconds"] for row in self.rows[SKIPPED:])


def read_history(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def measure(
    command: Sequence[Any], history: Path, patience: float = 3600, **variables: str
) -> Timing:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryDirectory() as cache:
        start, first = time.perf_counter(), None
        # An empty compilation cache, as on a user's first run.
        environment = os.environ | {"VMCSHARD_CACHE": cache} | variables
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, env=environment
        )
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if first is None and history.exists() and history.stat().st_size:
                first = time.perf_counter() - start
            if time.perf_counter() - start > patience:
                process.kill()
            time.sleep(0.05)
        process.returncode = os.waitstatus_to_exitcode(ended[1])
        output.seek(0)
        text = output.read()
    whole = time.perf_counter() - start
    if process.returncode:
        cause = "out of time" if whole > patience else f"exit status {process.returncode}"
        raise RuntimeError(f"{cause}: {text[-2000:]}")
    rows = read_history(history) if history.exists() else []
    return Timing(rows, first or whole, whole, ended[2].ru_maxrss * 1024, text)


def run_vmcshard(file: Path, steps: int, *options: str, patience: float = 3600) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        settings = [f"--set=steps={steps}", "--set=measure.samples=1", *options]
        command = [*VMCSHARD, "run", file, "--output", folder, *settings]
        return measure(command, Path(folder) / "history.jsonl", patience)


def change_numbers(statements: str) -> None:
    """Make every later run execute these statements in recipes/numbers.py before it starts."""
    change = f"from vmcshard.recipes import numbers; exec({statements!r}, vars(numbers))"
    VMCSHARD[1:] = ["-c", f"{change}; from vmcshard.cli import main; main()"]


def workload(name: str) -> Path:
    """A shipped workload by name, or any run file by path."""
    return Path(name).resolve() if name.endswith(".toml") else WORKLOADS / f"{name}.toml"


def sets(settings: Sequence[str]) -> list[str]:
    return [f"--set={setting}" for setting in settings]


def check(command: Sequence[Any]) -> str:
    """The standard output of a command that must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"exit status {done.returncode}: {done.stderr[-2000:]}")
    return done.stdout


def pretraining_steps(file: Path, *options: str) -> int:
    """They are of another wave function than the one to be timed."""
    plan = json.loads(check([*VMCSHARD, "check", file, "--json", *options]))
    return sum(stage["asked"]["steps"] or 0 for stage in plan["settings"]["stages"])


def print_row(row: Sequence[Any]) -> None:
    print("| " + " | ".join(map(str, row)) + " |", flush=True)


def print_table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    for row in (columns, ["---"] * len(columns), *rows):
        print_row(row)
