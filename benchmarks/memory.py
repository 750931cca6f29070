"""Peak memory against what `vmcshard check` predicts, and the time a step, on large runs."""

import argparse
import json

import harness

CASES = {
    "heisenberg-10x10": ("heisenberg-10x10", []),
    "deep-6x6": ("deep-6x6", []),
    "ising-80k": ("ising-80k", []),
    "ising, 800,000 samples": ("ising-80k", ["sampler.samples=8e5", "sampler.warmup=0"]),
    "Heisenberg 32×32": (
        "heisenberg-10x10",
        ["lattice.extent=[32,32]", "sampler.sweep=1024", "sampler.warmup=0"],
    ),
    "4,096 samples, large network": (
        "deep-6x6",
        [
            'model={kind="vit", features=60, depth=7, heads=10, invariant=false, dtype="float64"}',
            "hamiltonian.j=1",
            "sampler.samples=4096",
            "sampler.warmup=0",
            "compute.memory=7GiB",
        ],
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=int, default=range(len(CASES)), help="by number")
    parser.add_argument("--steps", type=int, default=2)
    options = parser.parse_args()
    harness.print_table(["Run", "Parameters", "Predicted MiB", "Peak MiB", "Seconds a step"], [])
    for name in (list(CASES)[number] for number in options.cases):
        file, settings = harness.workload(CASES[name][0]), harness.sets(CASES[name][1])
        plan = json.loads(harness.check([*harness.VMCSHARD, "check", file, "--json", *settings]))
        timing = harness.run_vmcshard(file, options.steps, *settings)
        sizes = [plan["memory"]["process"] >> 20, timing.peak_bytes >> 20]
        harness.print_row(
            [name, f"{plan['parameters']:,}", *sizes, f"{timing.rows[-1]['seconds']:.3g}"]
        )


if __name__ == "__main__":
    main()
