"""`vmcshard exact`."""

import contextlib
import sys
from typing import Any

from vmcshard.cli import common


def _solve(run: Any) -> dict[str, Any]:
    from vmcshard.operators.exact import dimension, ground_state
    from vmcshard.runfile import build

    with contextlib.redirect_stdout(sys.stderr):  # a factory may print
        problem, notes = build.problem_of(run, build.lattice_of(run))
        print(*notes, sep="\n")
    space = problem.space
    return {
        "energy": ground_state(problem.hamiltonian, space)[0],
        "units": run.hamiltonian.units,
        "sites": space.sites,
        "total_sz": space.total_sz,
        "states": int(dimension(space)),
    }


def exact(
    file: common.RunFile, overrides: common.Overrides = None, as_json: common.Json = False
) -> None:
    """The exact ground-state energy of a small system, or of each point of a scan."""
    from vmcshard.runfile import scan

    runs = scan.runs_of(scan.read(file, overrides or []))
    found = {point: _solve(run) for point, run in runs.items()}
    if as_json:
        common.print_json(found.get(None) or {"points": found})
        return
    for point, facts in found.items():
        energy, name = facts["energy"], f"{point}  " if point else ""
        print(
            f"{name}energy {energy:.10f}  ({energy / facts['sites']:.10f} a site, "
            f"{facts['units']} units)"
        )
