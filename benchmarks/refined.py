"""Holds the refined energies of small problems against exact diagonalisation.

Without a sign problem, each problem is run in two ways: with a trained RBM, and with an untrained
one and few walkers. The command fails unless two error bars cover nine runs in ten of each. With
signs, it fails if a bound lies more than three error bars below the exact energy.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import harness
import numpy as np
from surveys import positive, small
from surveys.hamiltonian import Hamiltonian

_RBM = "model={kind='rbm', symmetry='none'}"
_WALKERS = "measure.observables=['gfmc', 'correlations']"
WAYS = {
    "positive": {
        "Trained guide": [_RBM, "steps=100", _WALKERS],
        "Poor guide, few walkers": [_RBM, "steps=1", _WALKERS, "measure.samples=100000"],
    },
    "signs": {"With signs": ["steps=150"]},
}


def problems(kind: str, seed: int) -> list[tuple[str, Hamiltonian]]:
    if kind == "positive":
        return list(positive.generated(seed))
    plain = ("Rydberg arrays", "Fields", "Impurities")
    found = (pair for pair in small.generated(seed) if pair[0] not in plain)
    return [pair for pair in found if (2 * pair[1].spin + 1) ** pair[1].lattice.sites <= 2**14]


def correlation(hamiltonian: Hamiltonian, vector: np.ndarray) -> float:
    """⟨Z Z⟩ of the first and the middle site."""
    levels, sites = round(2 * hamiltonian.spin + 1), hamiltonian.lattice.sites
    digits = np.array(np.unravel_index(np.arange(len(vector)), (levels,) * sites))
    z = (hamiltonian.spin - digits) * (2 if levels == 2 else 1)
    return float(np.average(z[0] * z[sites // 2], weights=np.abs(vector) ** 2))


def run(kind: str, seed: int, number: int) -> list[dict[str, Any]]:
    from vmcshard.results import itinerary
    from vmcshard.runfile import execution, scan

    family, hamiltonian = problems(kind, seed)[number]
    (exact, vector), rows = hamiltonian.ground_state(), []
    for way, settings in WAYS[kind].items():
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder) / "run.toml").write_text(hamiltonian.run_file())
            content = scan.read(file, [*settings, "measure.refine=true", f"seed={number}"])
            # No user can ask for so few walkers.
            with mock.patch.object(
                itinerary, "_FEWEST_OPERATIONS", itinerary._FEWEST_OPERATIONS * ("few" not in way)
            ):
                result = execution.execute(content, Path(folder) / "run", quiet=True)
        row = {"way": way, "number": number, "name": f"{family}: {hamiltonian.name}"}
        row["psi"] = (result.energy.mean - exact) / hamiltonian.off_diagonal
        if found := result.refined:
            row |= {"distance": (found.mean - exact) / found.error, "method": found.method}
            row |= {"error": found.error / hamiltonian.off_diagonal, "exact": found.exact}
        if found := result.observables.get("gfmc_correlations_zz"):
            place = 0, hamiltonian.lattice.sites // 2
            row["zz"] = (found.mean[place] - correlation(hamiltonian, vector)) / found.error[place]
            row["zz_warned"] = any("forward walking" in text for text in result.warnings)
        rows.append(row)
    return rows


def in_a_process(kind: str, seed: int, numbers: range) -> list[dict[str, Any]]:
    """A process frees what it has compiled when it ends."""
    command = [sys.executable, __file__, kind, f"--seed={seed}", "--these", *numbers]
    rows = json.loads(harness.check(command))
    print(*map(json.dumps, rows), sep="\n", file=sys.stderr, flush=True)
    return rows


def covered(rows: list[dict[str, Any]], key: str) -> float:
    return sum(abs(row.get(key, np.inf)) <= 2 for row in rows) / len(rows)


def judge_positive(rows: list[dict[str, Any]]) -> bool:
    columns = ["Guide", "Runs", "Median error bar", "Within 2σ", "Called exact"]
    harness.print_table([*columns, "Farthest of these, in σ", "⟨ZZ⟩ within 2σ"], [])
    groups = {way: [row for row in rows if row["way"] == way] for way in WAYS["positive"]}
    for way, own in groups.items():
        exact = [abs(row["distance"]) for row in own if row.get("exact")]
        error = np.median([row["error"] for row in own if "error" in row])
        counts = [len(own), f"{error:.0e}", f"{covered(own, 'distance'):.0%}", len(exact)]
        harness.print_row([way, *counts, f"{max(exact):.1f}", f"{covered(own, 'zz'):.0%}"])
    return all(covered(own, "distance") >= 0.9 for own in groups.values())


def judge_signs(rows: list[dict[str, Any]]) -> bool:
    columns = ["Method", "Runs", "Median share of the error that is left", "Lowest, in σ"]
    harness.print_table(columns, [])
    for method in ("lanczos", "fixed_node"):
        if own := [row for row in rows if row.get("method") == method]:
            left = [r["distance"] * r["error"] / r["psi"] for r in own if r["psi"] > 5 * r["error"]]
            lowest = min(row["distance"] for row in own)
            harness.print_row([method, len(own), f"{np.median(left):.0%}", f"{lowest:.1f}"])
    return all(row.get("distance", 0) > -3 for row in rows if not row.get("exact"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=WAYS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=1000, help="take only so many problems")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--these", type=int, nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    kind, seed = options.kind, options.seed
    if options.these:
        print(json.dumps([row for number in options.these for row in run(kind, seed, number)]))
        return
    numbers = range(min(len(problems(kind, seed)), options.first))
    with ThreadPoolExecutor(options.jobs) as pool:
        found = pool.map(lambda n: in_a_process(kind, seed, numbers[n : n + 7]), numbers[::7])
        rows = [row for some in found for row in some]
    if not (judge_positive if kind == "positive" else judge_signs)(rows):
        raise SystemExit("The error bars do not hold.")


if __name__ == "__main__":
    main()
