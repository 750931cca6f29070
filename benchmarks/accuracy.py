"""Runs the files in examples/accuracy, and compares their energies with references.csv.

Runs of up to five minutes are made with three seeds, and the median is shown. With --output,
finished runs are kept and not repeated. With --lanczos, the median run also gets a Lanczos step.
"""

import argparse
import csv
import json
import math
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
        if row[:5] == [*key, coupling] and terms.keys() <= {"kind", "j", "h"}:
            return float(row[5]), row[6], float(row[7]) if row[7] else None
    exact = json.loads(harness.check([*harness.VMCSHARD, "exact", file, "--json"]))
    return exact["energy"], "exact", None


def after_lanczos(output: Path, result: dict[str, Any], expected: float, samples: int) -> list[str]:
    """The step's gain needs fewer samples than the energy from which it is taken."""
    if not (kept := output / "lanczos.json").exists():
        command = ["measure", output, "lanczos", f"--samples={samples}", "--json"]
        kept.write_text(harness.check([*harness.VMCSHARD, *command]))
    gain = json.loads(kept.read_text())["observables"]["lanczos_gain"]
    energy = result["energy"]["mean"] - gain["mean"]
    error = math.hypot(result["energy"]["error"], gain["error"])
    return [f"{energy:.3f} ± {error:.3f}", f"{(energy - expected) / abs(expected):.1e}"]


def row(file: Path, folder: Path, seeds: int, lanczos: int) -> list[Any]:
    run = tomllib.loads(file.read_text())
    expected, method, baseline = reference(file, run)
    results = []
    for seed in range(seeds if seconds("max_time", run["max_time"]) <= 300 else 1):
        output = folder / f"{file.parent.name}-{file.stem}-{seed}"
        if not (output / "result.json").exists():
            harness.check(
                [*harness.VMCSHARD, "run", file, f"--output={output}", f"--set=seed={seed}"]
            )
        results.append(json.loads((output / "result.json").read_text()))
    errors = [(result["energy"]["mean"] - expected) / abs(expected) for result in results]
    seed = errors.index(statistics.median_high(errors))
    middle = results[seed]["energy"]
    lowest = min((r["energy"]["mean"] - expected) / r["energy"]["error"] for r in results)
    if method == "exact" and lowest < -4:
        raise SystemExit(f"{file.stem} lies {-lowest:.1f} error bars below the exact energy")
    median = folder / f"{file.parent.name}-{file.stem}-{seed}"
    return [
        file.stem,
        run["max_time"],
        f"{middle['mean']:.5f} ± {middle['error']:.5f}",
        f"{statistics.median_high(errors):.1e}",
        ", ".join(f"{error:.1e}" for error in errors),
        f"{(baseline - expected) / abs(expected):.1e}" if baseline else "",
        *(after_lanczos(median, results[seed], expected, lanczos) if lanczos else ()),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(FILES.glob("*.toml")))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path)
    parser.add_argument("--lanczos", type=int, nargs="?", const=8192, default=0, metavar="SAMPLES")
    parser.add_argument("--numbers", default="", help="a change of the defaults, as 'BLUR = 0'")
    options = parser.parse_args()
    harness.change_numbers(options.numbers)
    columns = ["Run file", "Time", "Energy", "Relative error", "By seed", "Published RBM"]
    lanczos = ["After a Lanczos step", "Its error"] if options.lanczos else []
    harness.print_table(columns + lanczos, [])
    with tempfile.TemporaryDirectory() as scratch:
        for file in options.files:
            folder = options.output or Path(scratch)
            harness.print_row(row(file, folder, options.seeds, options.lanczos))


if __name__ == "__main__":
    main()
