"""Runs the defaults on many Hamiltonians with known answers, and counts how many come out right.

"small" has 150 generated Hamiltonians of 8 to 18 spins, which get the default 300 steps. "large"
has twenty of 24 to 64 sites, which get two minutes for each of three seeds. An error is the
distance from the exact energy, over the sum of the off-diagonal coefficients. Each run has one
core. With --output, finished runs are kept and not repeated.
"""

import argparse
import json
import math
import os
import queue
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import harness
from surveys import large, small
from surveys.hamiltonian import Hamiltonian

RIGHT, WRONG = 3e-4, 2e-3


class Case(NamedTuple):
    label: str
    """The name of its run directory."""
    family: str
    hamiltonian: Hamiltonian
    exact: float | None
    """None leaves it to Lanczos."""
    settings: list[str]


def small_cases(seed: int) -> list[Case]:
    numbered = enumerate(small.generated(seed))
    return [Case(f"{seed}-{n:03d}", family, found, None, []) for n, (family, found) in numbered]


def large_cases(seed: int) -> list[Case]:
    return [
        Case(f"{own}-{n:03d}", *solved, ["max_time=2m", f"seed={own}"])
        for own in range(seed, seed + 3)
        for n, solved in enumerate(large.solved())
    ]


def run(case: Case, folder: Path) -> dict[str, Any]:
    """Run one case as a user would. A run that stops with an error counts as wrong and warned."""
    file, output = folder / f"{case.label}.toml", folder / case.label
    if not (kept := folder / f"{case.label}.json").exists():
        file.write_text(case.hamiltonian.run_file())
        started = time.perf_counter()
        try:
            command = ["run", file, "--output", output, *harness.sets(case.settings)]
            harness.check([*harness.VMCSHARD, *command])
            result = json.loads((output / "result.json").read_text())
            found = {"energy": result["energy"]["mean"], "warnings": result["warnings"]}
        except RuntimeError as error:
            found = {"energy": math.inf, "warnings": [str(error)[-300:]], "stopped": True}
        found["seconds"] = round(time.perf_counter() - started, 1)
        found["exact"] = case.hamiltonian.ground_energy() if case.exact is None else case.exact
        kept.write_text(json.dumps(found))
    found = json.loads(kept.read_text())
    found["error"] = abs(found["energy"] - found["exact"]) / case.hamiltonian.off_diagonal
    what = f"{case.label} {case.family}, {case.hamiltonian.lattice}, {case.hamiltonian.name}"
    remarks = [f"{found['seconds']:.0f} s", *(text[:60] for text in found["warnings"])]
    print(f"{found['error']:.1e}  {what}: {'; '.join(remarks)}", file=sys.stderr, flush=True)
    return found | {"family": case.family}


def run_all(cases: list[Case], folder: Path) -> list[dict[str, Any]]:
    free: queue.Queue[int] = queue.Queue()
    for core in os.sched_getaffinity(0):
        free.put(core)

    def take_a_core() -> None:
        os.sched_setaffinity(0, {free.get()})  # of this thread, and so of the jobs that it starts

    with ThreadPoolExecutor(free.qsize(), initializer=take_a_core) as pool:
        return list(pool.map(lambda case: run(case, folder), cases))


def summary(name: str, rows: list[dict[str, Any]]) -> list[Any]:
    right = [row for row in rows if row["error"] <= RIGHT]
    return [
        name,
        len(rows),
        f"{statistics.median(row['error'] for row in rows):.0e}",
        sum(row["error"] <= 1e-5 for row in rows),
        len(right),
        sum(bool(row["warnings"]) for row in right),
        sum(row["error"] > WRONG for row in rows),
        sum(row["error"] > WRONG and not row["warnings"] for row in rows),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("survey", choices=["small", "large"])
    parser.add_argument("pattern", nargs="?", default="", help="for the labels and the families")
    parser.add_argument("--seed", type=int, default=0, help="of the generator, or the first run")
    parser.add_argument("--output", type=Path)
    parser.add_argument("--numbers", default="", help="a change of the defaults, as 'BLUR = 0'")
    options = parser.parse_args()
    harness.change_numbers(options.numbers)
    cases = (small_cases if options.survey == "small" else large_cases)(options.seed)
    cases = [case for case in cases if re.search(options.pattern, f"{case.label} {case.family}")]
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.output or Path(scratch)).mkdir(parents=True, exist_ok=True)
        rows = run_all(cases, folder.absolute())
    families = {r["family"]: [row for row in rows if row["family"] == r["family"]] for r in rows}
    columns = ["Hamiltonians", "Runs", "Median error", "Within 1e-5", "Within 3e-4"]
    columns += ["Of these, warned", "Beyond 2e-3", "Of these, silent"]
    harness.print_table(columns, [summary(*pair) for pair in (families | {"All": rows}).items()])


if __name__ == "__main__":
    main()
