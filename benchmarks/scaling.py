"""Two ranks, pinned to a core each, against one rank on one core."""

import argparse
import os
import re
import statistics
import tempfile
from pathlib import Path
from typing import Any

import harness

# Open MPI's own binding would differ between its versions.
PIN = 'exec taskset -c "$(echo "$0" | cut -d, -f$((OMPI_COMM_WORLD_RANK + 1)))" "$@"'
_TIMED = 10


def pinned(command: list[Any], ranks: int) -> list[Any]:
    """The command that runs `command` on so many ranks, with a core each."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:ranks]))
    launcher = ["mpirun.openmpi", "--allow-run-as-root", "--bind-to", "none", "--oversubscribe"]
    return [*launcher, "-n", ranks, "sh", "-c", PIN, cores, *command]


def measure(file: Path, steps: int, ranks: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        settings = [f"steps={steps}", "measure.samples=1", "compute.profile=true"]
        command = [*harness.VMCSHARD, "run", file, f"--output={folder}", *harness.sets(settings)]
        harness.check(pinned(command, ranks))
        rows = harness.read_history(Path(folder) / "history.jsonl")[-_TIMED:]
        line = re.search(r" phases .*", (Path(folder) / "logs/rank-0000.log").read_text())[0]
    phases = {name: float(value) for name, value in re.findall(r"(\w+)=(\S+)", line)}
    return {
        "whole step": statistics.mean(row["seconds"] for row in rows),
        "sampling and local energies": phases["sampling"] + phases["local_energy"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="ising-80k")
    parser.add_argument(
        "--steps", type=int, default=12, help=f"of which the last {_TIMED} are timed"
    )
    parser.add_argument("--rounds", type=int, default=3, help="of which the fastest counts")
    options = parser.parse_args()
    file = harness.workload(options.workload)
    steps = harness.pretraining_steps(file) + options.steps
    rounds = [[measure(file, steps, n) for n in (1, 2)] for _ in range(options.rounds)]
    one, two = (
        {k: min(run[k] for run in runs) for k in runs[0]} for runs in zip(*rounds, strict=True)
    )
    rows = [[k, f"{one[k]:.3f}", f"{two[k]:.3f}", f"{one[k] / two[k] / 2:.0%}"] for k in one]
    harness.print_table(["Seconds of", "One rank", "Two ranks", "Efficiency"], rows)


if __name__ == "__main__":
    main()
