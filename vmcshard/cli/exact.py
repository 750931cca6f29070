"""The `vmcshard exact` command, which diagonalises a small system exactly."""

import contextlib
import sys
from typing import Any

from vmcshard.cli import common
from vmcshard.quantities import format_energy


def _solve(run: Any) -> dict[str, Any]:
    """Return the exact lowest energy of one run's Hamiltonian, with its sector, units and sizes."""
    from vmcshard.runfile import build, directions
    from vmcshard.symmetry import sectors
    from vmcshard.symmetry.exact import lowest_state

    with contextlib.redirect_stdout(sys.stderr):  # a factory may print
        problem, notes = build.problem_of(run, lattice := build.lattice_of(run))
        notes += [f"warning: {text}" for text in directions.warnings(run, lattice)]
        notes += ["this is the lowest state; orthogonal_to is not used"] * bool(run.orthogonal_to)
        print(*notes, sep="\n")
    space, hamiltonian, named = problem.space, problem.hamiltonian, None
    last = run.stage[-1].symmetry if run.stage else None
    if isinstance(sector := run.model.symmetry if last is None else last, dict):
        named = sectors.explicit(sector, hamiltonian, space, problem.graph)
    return {
        "energy": lowest_state(hamiltonian, space, named)[0],
        "sector": named[2] or None if named else None,
        "units": run.hamiltonian.units,
        "sites": space.sites,
        "total_sz": space.total_sz,
        "states": len(space.all_levels()) if space.constraint else int(space.dimension),
    }


def exact(
    file: common.RunFile, overrides: common.Overrides = None, as_json: common.Json = False
) -> None:
    """Print the exact ground-state energy of a small system, or of each point of a scan.

    If [model] names a symmetry sector, it is the lowest energy in that sector.
    """
    from vmcshard.runfile import scan

    runs = scan.runs_of(scan.read(file, overrides or []))
    found = {point: _solve(run) for point, run in runs.items()}
    if as_json:
        common.print_json(found.get(None) or {"points": found})
        return
    for point, facts in found.items():
        energy, name = facts["energy"], f"{point}  " if point else ""
        print(
            f"{name}energy {format_energy(energy, 10)}  "
            f"({format_energy(energy / facts['sites'], 10)} a site, "
            f"{facts['units']} units)" + (f" with {facts['sector']}" if facts["sector"] else "")
        )
