"""What the wide samples cost: the energy's error bar for a given time, over that of |ψ|².

The arguments are directories of finished runs, such as `accuracy.py --output` keeps.
"""

import argparse
import time
from typing import Any

import harness

import vmcshard


def row(directory: str, samples: int) -> list[Any]:
    from vmcshard.results.result import final_state_of

    final = final_state_of(vmcshard.load(directory))
    measurement, hamiltonian = final.measurement, final.problem.hamiltonian
    costs = []
    for chains in (measurement.born, measurement.wide):
        measurement.expect(hamiltonian, chains.draws, 1)  # compiles
        start = time.perf_counter()
        energy, _ = measurement.expect(hamiltonian, chains.draws, samples)
        costs.append(energy.error * (time.perf_counter() - start) ** 0.5)
    figures = (f"{cost:.2g}" for cost in (*costs, costs[1] / costs[0]))
    return [directory, measurement.wide.distribution.power, *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+")
    parser.add_argument("--samples", type=int, default=50_000)
    options = parser.parse_args()
    vmcshard.initialize()
    columns = ["Run", "Power", "Error after 1 s, from the squared amplitude", "Wide", "Ratio"]
    harness.print_table(columns, [row(name, options.samples) for name in options.directories])


if __name__ == "__main__":
    main()
