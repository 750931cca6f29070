"""Times this checkout and an earlier revision in turn, on workloads that NetKet cannot run.

The earlier one runs from its source alone, so it has no compiled kernels.
"""

import argparse
import contextlib
import statistics
import subprocess
import tempfile
from pathlib import Path

import harness


def timed(file: Path, steps: int, source: Path, settings: list[str]) -> tuple[float, int]:
    """Seconds a step of the last stage, and the peak in MiB."""
    with contextlib.chdir(source):  # `python -m` imports from there
        earlier = harness.pretraining_steps(file, *settings)
        timing = harness.run_vmcshard(file, earlier + harness.SKIPPED + steps, *settings)
    return statistics.mean(row["seconds"] for row in timing.rows[-steps:]), timing.peak_bytes >> 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision", help="of this repository")
    parser.add_argument(
        "workloads", nargs="*", default=["projected-6x6"], help="names, or run files"
    )
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--set", action="append", default=[], help="passed to vmcshard run")
    options = parser.parse_args()
    root, settings = harness.HERE.parent, harness.sets(options.set)
    print(f"Pairs are {options.revision} / this checkout.\n")
    harness.print_table(["Workload", "Seconds a step", "Ratio", "Peak MiB"], [])
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", options.revision], cwd=root)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for name in options.workloads:
            file = harness.workload(name)
            (then, held), (now, holds) = (
                timed(file, options.steps, source, settings) for source in (Path(folder), root)
            )
            harness.print_row(
                [name, f"{then:.3g} / {now:.3g}", f"{then / now:.1f}×", f"{held} / {holds}"]
            )


if __name__ == "__main__":
    main()
