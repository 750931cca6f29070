"""Times vmcshard and NetKet side by side, each in its own process, on whatever device JAX finds.

NetKet runs with its packed kernel, and with the SR variant and chunk size in netket.json.
--tune searches for these again, which is needed on other hardware and for other run files.
"""

import argparse
import json
import math
import re
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import harness

TUNED = harness.HERE / "netket.json"
CHUNKS = (None, 512, 2048, 8192)
OURS_ALONE = ("pair-10x10", "projected-6x6")
"""The workloads that NetKet has no counterpart of."""


def run_netket(
    file: Path, steps: int, variant: str, chunk: int | None, patience: float = 3600, *options: str
) -> harness.Timing:
    with tempfile.TemporaryDirectory() as folder:
        history = Path(folder) / "history.jsonl"
        command = [sys.executable, harness.HERE / "netket_peer.py", file, history]
        command += [f"--steps={steps}", f"--variant={variant}", *options]
        return harness.measure(command + [f"--chunk={chunk}"] * bool(chunk), history, patience)


def tune(file: Path) -> dict[str, Any]:
    """The fastest variant at a middling chunk size, then the fastest chunk size for it."""
    samples = tomllib.loads(file.read_text())["sampler"]["samples"]
    tried: dict[tuple[str, int | None], float] = {}

    def trial(variant: str, chunk: int | None) -> float:
        if (variant, chunk) not in tried:
            best = min(tried.values(), default=math.inf)
            steps = 40 if best < 0.2 else 5
            try:
                patience = min(40 + 3 * steps * best, 600)
                tried[variant, chunk] = run_netket(file, steps, variant, chunk, patience).seconds
            except RuntimeError:  # too slow, out of memory, or a chunk that does not divide
                tried[variant, chunk] = math.inf
            print(
                f"{file.stem}: {variant}, chunk {chunk}: {tried[variant, chunk]:.4f} s", flush=True
            )
        return tried[variant, chunk]

    def dividing(chunk: int | None) -> int | None:
        """NetKet wants a chunk below the number of samples to divide it."""
        if chunk is None or chunk >= samples:
            return chunk
        return max(size for size in range(1, chunk + 1) if samples % size == 0)

    # With very many samples, the Gram matrix or a stored Jacobian would not fit in memory.
    variants = ["sample", "sample-on-the-fly", "cg", "cg-stored"] if samples <= 16384 else ["cg"]
    variants += ["parameter"] * (run_size(file) <= 40)
    ranked = sorted(variants, key=lambda name: trial(name, dividing(2048)))
    if ranked[0].startswith("cg") and ranked[1:]:
        # CG needs more iterations as the state develops, so five steps flatter it.
        direct = next(name for name in ranked if not name.startswith("cg"))
        longer = run_netket(file, 40, ranked[0], dividing(2048)).seconds
        print(f"{file.stem}: {ranked[0]} over 40 steps: {longer:.4f} s", flush=True)
        ranked[0] = ranked[0] if longer < trial(direct, dividing(2048)) else direct
    chunk = min(map(dividing, CHUNKS), key=lambda size: trial(ranked[0], size))
    return {"variant": ranked[0], "chunk": chunk}


def run_size(file: Path) -> float:
    """The sites of an RBM workload; infinite for a model of unknown size."""
    run = tomllib.loads(file.read_text())
    return math.inf if "factory" in run["model"] else math.prod(run["lattice"]["extent"])


def time_to(energy: float, timing: harness.Timing) -> float:
    """Seconds from the start of the process until a step's energy is that low."""
    elapsed = timing.first_step - timing.rows[0]["seconds"]
    for row in timing.rows:
        elapsed += row["seconds"]
        if row["energy"] <= energy:
            return elapsed
    return math.nan


def pairs(theirs: harness.Timing, ours: harness.Timing) -> list[str]:
    goal = max(min(row["energy"] for row in timing.rows) for timing in (theirs, ours))
    return [
        f"{theirs.seconds:.3g} / {ours.seconds:.3g}",
        f"{theirs.seconds / ours.seconds:.1f}×",
        f"{theirs.first_step:.1f} / {ours.first_step:.1f}",
        f"{goal:.2f} in {time_to(goal, theirs):.0f} / {time_to(goal, ours):.0f}",
        f"{theirs.peak_bytes >> 20} / {ours.peak_bytes >> 20}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    shipped = sorted({path.stem for path in harness.WORKLOADS.glob("*.toml")} - set(OURS_ALONE))
    parser.add_argument("workloads", nargs="*", default=shipped, help="names, or run files")
    parser.add_argument("--seconds", type=float, default=60, help="NetKet's time on each")
    parser.add_argument("--tune", action="store_true", help="search NetKet's settings; save them")
    parser.add_argument("--phases", action="store_true", help="also time our step by phase")
    parser.add_argument("--set", action="append", default=[], help="passed to vmcshard run")
    parser.add_argument("--jax", action="store_true", help="also time it without the kernels")
    options = parser.parse_args()
    tuned = json.loads(TUNED.read_text()) if TUNED.exists() else {}
    phases = []
    print("Pairs are NetKet / vmcshard.\n")
    columns = ["Workload", "Steps", "Seconds a step", "Ratio", "First step (s)"]
    harness.print_table([*columns, "Time to energy (s)", "Peak MiB"], [])
    for name in options.workloads:
        file = harness.workload(name)
        if options.tune or file.stem not in tuned:
            tuned[file.stem] = tune(file)
            tuned[file.stem]["seconds"] = round(run_netket(file, 4, **tuned[file.stem]).seconds, 3)
            if options.tune:
                TUNED.write_text(json.dumps(tuned, indent=2) + "\n")
        best = tuned[file.stem]
        steps = min(max(round(options.seconds / best["seconds"]), 6), 300)
        theirs = run_netket(file, steps, best["variant"], best["chunk"])
        own_network = "factory" in tomllib.loads(file.read_text())["model"]
        variants = {"": []}
        variants |= {", mixed": ["compute.precision=mixed"]} if own_network else {}
        variants |= {", JAX path": ["compute.kernels=false"]} if options.jax else {}
        for suffix, changed in variants.items():
            label, settings = file.stem + suffix, harness.sets([*changed, *options.set])
            harness.print_row(
                [label, steps, *pairs(theirs, harness.run_vmcshard(file, steps, *settings))]
            )
            if options.phases and "JAX" not in suffix:
                profiled = harness.run_vmcshard(file, 10, *settings, "--set=compute.profile=true")
                phases.append(
                    f"{label}: {re.search('milliseconds by phase.*', profiled.output)[0]}"
                )
    print("", *phases, sep="\n")


if __name__ == "__main__":
    main()
