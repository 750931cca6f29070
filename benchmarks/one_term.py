"""Times how soon the steps of a trained state reach a given error bar, for several samplers.

Each variant starts from the run in DIRECTORY, and makes whole steps at a rate too small to change
the state. A step's error bar comes from the scatter between its chains, so it includes their
weights and their autocorrelation. The gain is that in 1/(error² · time), over the first variant.
"""

import argparse
import statistics
from pathlib import Path

import harness

_SETTLING = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", help="a name, or the run file of that run")
    parser.add_argument("directory", type=Path)
    parser.add_argument(
        "variants",
        nargs="*",
        default=["one_term=false", "one_term=true"],
        help="settings of [sampler], joined by commas",
    )
    parser.add_argument("--steps", type=int, default=60)
    options = parser.parse_args()
    frozen = [f"init_from={options.directory.resolve()}", "optimizer.learning_rate=1e-9"]
    frozen += ["optimizer.kind=whitened", "max_time=1h"]
    columns = ["Sampler", "ms a step", "Error of a step", "Mean energy", "Efficiency", "Gain"]
    harness.print_table(columns, [])
    first = None
    for variant in options.variants:
        settings = harness.sets([*frozen, *(f"sampler.{one}" for one in variant.split(","))])
        file = harness.workload(options.workload)
        rows = harness.run_vmcshard(file, _SETTLING + options.steps, *settings).rows[_SETTLING:]
        seconds = statistics.median(row["seconds"] for row in rows)
        square = statistics.mean(row["error"] ** 2 for row in rows)
        energy = statistics.mean(row["energy"] for row in rows)
        efficiency = statistics.median(
            [row["efficiency"] for row in rows if "efficiency" in row] or [1]
        )
        first = first or square * seconds
        figures = f"{1e3 * seconds:.0f}", f"{square**0.5:.3g}", f"{energy:.4f}", f"{efficiency:.0%}"
        harness.print_row([variant, *figures, f"{first / (square * seconds):.2f}"])


if __name__ == "__main__":
    main()
