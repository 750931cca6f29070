"""`vmcshard exact`."""

import contextlib
import sys

from vmcshard.cli import common


def exact(
    file: common.RunFile, overrides: common.Overrides = None, as_json: common.Json = False
) -> None:
    """The exact ground-state energy of a small system."""
    from vmcshard.runfile import reader

    table = reader.read(file, overrides or [])

    from vmcshard.operators.exact import dimension, ground_energy
    from vmcshard.runfile import build

    with contextlib.redirect_stdout(sys.stderr):  # a factory may print
        problem, notes = build.problem_of(table, build.lattice_of(table))
        print(*notes, sep="\n")
    space = problem.space
    energy = ground_energy(problem.hamiltonian, space)
    if as_json:
        facts = {"sites": space.sites, "total_sz": space.total_sz, "states": int(dimension(space))}
        common.print_json({"energy": energy, "units": table.hamiltonian.units, **facts})
    else:
        print(
            f"energy {energy:.10f}  ({energy / space.sites:.10f} a site, "
            f"{table.hamiltonian.units} units)"
        )
