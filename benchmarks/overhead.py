"""The share of a run that goes to logs and checkpoints at their defaults.

It is timed inside one run, as all that the loop does outside the compiled step, because two runs
differ by more than that.
"""

import argparse
import tempfile
import time
from pathlib import Path

import harness

import vmcshard


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="j1j2-6x6")
    file = harness.workload(parser.parse_args().workload)
    vmcshard.initialize()
    from vmcshard.runfile import build, reader
    from vmcshard.runs.loop import Loop

    seconds = {"run": 0.0, "_advance": 0.0}

    def timed(name: str) -> None:
        method = getattr(Loop, name)

        def wrapper(*arguments: object) -> object:
            start = time.perf_counter()
            value = method(*arguments)
            seconds[name] += time.perf_counter() - start
            return value

        setattr(Loop, name, wrapper)

    for name in seconds:
        timed(name)
    with tempfile.TemporaryDirectory() as folder:
        steps = build.execute(reader.read(file, ["measure.samples=1"]), Path(folder)).steps
    share = 1 - seconds["_advance"] / seconds["run"]
    print(f"{steps} steps in {seconds['run']:.1f} s, of which {share:.1%} outside the step")


if __name__ == "__main__":
    main()
