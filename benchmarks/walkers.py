"""The hops a second of Green's function Monte Carlo, on two ranks against one, with a core each.

Both walk for the same time, on the state in a run's directory, so two ranks have more walkers.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

import harness
from scaling import pinned


def walk(directory: Path, seconds: float) -> None:
    import vmcshard

    vmcshard.initialize()
    from vmcshard.results import following, walking
    from vmcshard.results.allowance import Allowance
    from vmcshard.results.result import final_state_of

    final, stamps = final_state_of(vmcshard.load(directory)), []
    state, advance = final.measurement, following.Population.advance

    def stamped(population: Any, levels: Any, first: int, *rest: Any) -> Any:
        block = advance(population, levels, first, *rest)
        if first == 0:  # the trials before the walk, and its compiling, do not count
            stamps.clear()
        stamps.append((time.perf_counter(), int(block.counts[:, 0].sum()), len(block.ancestors)))
        return block

    with mock.patch.object(following.Population, "advance", stamped):
        walking.walk(state, final.energy.variance, Allowance.of_seconds(state, seconds), {})
    speed = sum(stamp[1] for stamp in stamps[1:]) / (stamps[-1][0] - stamps[0][0])
    if vmcshard.rank_info().rank == 0:
        print(json.dumps([stamps[-1][2], speed]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank:
        return walk(options.directory, options.seconds)
    command = [
        sys.executable,
        __file__,
        options.directory,
        f"--seconds={options.seconds}",
        "--rank",
    ]
    found = {n: json.loads(harness.check(pinned(command, n)).splitlines()[-1]) for n in (1, 2)}
    rows = [[n, count, f"{v:.3g}", f"{v / n / found[1][1]:.0%}"] for n, (count, v) in found.items()]
    return harness.print_table(["Ranks", "Walkers", "Hops a second", "Efficiency"], rows)


if __name__ == "__main__":
    main()
