"""Shows what more time and more ranks buy, and how much of a large run goes into its steps.

With --output, finished runs are kept and not repeated.
"""

import argparse
import json
import os
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import harness
from accuracy import FILES, reference
from scaling import pinned

SHARED = ["large/j1j2-6x6", "large/heisenberg-10x10", "other/kagome-36"]
LARGE = ["j1j2-16x16", "kagome-192", "cube-8x8x8"]


def run(file: Path, folder: Path, seconds: int, seed: int, ranks: int = 0) -> dict[str, Any]:
    """Without `ranks`, one process has all cores."""
    output = folder / f"{file.stem}-{seconds}s-{ranks}-{seed}"
    if not (output / "result.json").exists():
        settings = harness.sets([f"max_time={seconds}", f"seed={seed}", "measure.refine=false"])
        command = [*harness.VMCSHARD, "run", file, f"--output={output}", *settings]
        with tempfile.TemporaryDirectory() as os.environ["VMCSHARD_CACHE"]:
            harness.check(pinned(command, ranks) if ranks else command)
    found = json.loads((output / "result.json").read_text())
    found["settings"] = json.loads((output / "settings.json").read_text())
    found["stepping"] = sum(r["seconds"] for r in harness.read_history(output / "history.jsonl"))
    return found


def recipe(found: dict[str, Any]) -> list[Any]:
    settings = found["settings"]
    model = settings["model"]
    return [model["kind"], model["parameters"], settings["sampler"]["samples"], found["steps"]]


def errors(file: Path, results: list[dict[str, Any]]) -> str:
    expected = reference(file, tomllib.loads(file.read_text()))[0]
    return ", ".join(f"{(r['energy']['mean'] - expected) / abs(expected):.1e}" for r in results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["ranks", "times", "large"])
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--output", type=Path)
    options = parser.parse_args()
    cases = {
        "ranks": [(FILES / f"{n}.toml", 480 // r, r) for n in SHARED for r in options.ranks],
        "times": [(FILES / "other/j1j2-8x8.toml", 15 * 4**k, 0) for k in range(4)],
        "large": [(harness.WORKLOADS / f"large/{name}.toml", 600, 0) for name in LARGE],
    }[options.part]
    columns = ["Run file", "Ranks", "Seconds", "Model", "Parameters", "Samples", "Steps"]
    harness.print_table([*columns, "On steps", "Relative error by seed"], [])
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.output or Path(scratch)
        for file, seconds, ranks in cases:
            results = [run(file, folder, seconds, seed, ranks) for seed in range(options.seeds)]
            share = f"{results[0]['stepping'] / seconds:.0%}"
            error = "" if options.part == "large" else errors(file, results)
            harness.print_row([file.stem, ranks or 1, seconds, *recipe(results[0]), share, error])


if __name__ == "__main__":
    main()
