"""Runs the files in examples/accuracy, and compares their energies with references.csv.

Runs of up to five minutes are made with three seeds, and the median is shown. With --output,
finished runs are kept and not repeated.
"""

import argparse
import csv
import json
import statistics
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import harness

from vmcshard.quantities import seconds

FILES = harness.HERE.parent / "examples/accuracy"


def reference(file: Path, run: dict[str, Any]) -> tuple[float, str, float | None]:
    """The energy, its method and the published RBM's energy; else by exact diagonalisation."""
    lattice, terms = run["lattice"], run["hamiltonian"]
    j = terms.get("j", 1)
    coupling = (
        f"h={terms['h']:g}" if "h" in terms else f"j2={j[1]:g}" if isinstance(j, list) else ""
    )
    extent = "x".join(map(str, lattice.get("extent", [])))
    extent = extent or " ".join(str(n) for row in lattice.get("supercell", []) for n in row)
    key = [terms.get("kind"), lattice["kind"], extent, str(lattice.get("periodic", True)).lower()]
    lines = (harness.HERE / "references.csv").read_text().splitlines()
    for row in csv.reader(line for line in lines if not line.startswith("#")):
        is_alike = row[:5] == [*key, coupling] and terms.keys() <= {"kind", "j", "h"}
        if is_alike or row[:2] == ["file", file.stem]:
            return float(row[5]), row[6], float(row[7]) if row[7] else None
    exact = json.loads(harness.check([*harness.VMCSHARD, "exact", file, "--json"]))
    return exact["energy"], "exact", None


def refined(result: dict[str, Any], expected: float) -> list[str]:
    """The refined energy, its method, and its relative error and error bar."""
    if not (found := result.get("refined")):
        return [""] * 3
    relative = [value / abs(expected) for value in (found["mean"] - expected, found["error"])]
    method = found["method"] + ", as a bound" * (found["method"] == "gfmc" and not found["exact"])
    return [
        f"{found['mean']:.4f} ± {found['error']:.4f}",
        method,
        "{:.1e} ± {:.0e}".format(*relative),
    ]


def row(file: Path, folder: Path, seeds: int, settings: list[str]) -> list[Any]:
    run = tomllib.loads(file.read_text())
    expected, method, baseline = reference(file, run)
    results = []
    for seed in range(seeds if seconds("max_time", run["max_time"]) <= 300 else 1):
        output = folder / f"{file.parent.name}-{file.stem}-{seed}"
        if not (output / "result.json").exists():
            changes = harness.sets([f"seed={seed}", *settings])
            harness.check([*harness.VMCSHARD, "run", file, f"--output={output}", *changes])
        results.append(json.loads((output / "result.json").read_text()))
    errors = [(result["energy"]["mean"] - expected) / abs(expected) for result in results]
    seed = errors.index(statistics.median_high(errors))
    middle = results[seed]["energy"]
    lowest = min((r["energy"]["mean"] - expected) / r["energy"]["error"] for r in results)
    if method == "exact" and lowest < -4:
        raise SystemExit(f"{file.stem} lies {-lowest:.1f} error bars below the exact energy")
    return [
        file.stem,
        run["max_time"],
        f"{middle['mean']:.5f} ± {middle['error']:.5f}",
        f"{statistics.median_high(errors):.1e}",
        ", ".join(f"{error:.1e}" for error in errors),
        f"{(baseline - expected) / abs(expected):.1e}" if baseline else "",
        *refined(results[seed], expected),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(FILES.glob("*.toml")))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path)
    parser.add_argument("--set", action="append", default=[], help="a setting of every run")
    parser.add_argument("--numbers", default="", help="a change of the defaults, as 'BLUR = 0'")
    options = parser.parse_args()
    harness.change_numbers(options.numbers)
    columns = ["Run file", "Time", "Energy", "Relative error", "By seed", "Published RBM"]
    harness.print_table([*columns, "Refined", "By", "Its relative error"], [])
    with tempfile.TemporaryDirectory() as scratch:
        for file in options.files:
            folder = options.output or Path(scratch)
            harness.print_row(row(file, folder, options.seeds, options.set))


if __name__ == "__main__":
    main()
