"""Rebuilds the lattice on which a stored run was trained, where its run file now means another.

Up to format 2, a doubled bond always counted once, `on = "bonds"` pointed from the lower site to
the higher on NetKet's lattices, and a bond file's first site was the one further left.
"""

import contextlib
import dataclasses
import json
from typing import Any

from vmcshard.errors import InputError
from vmcshard.geometry.cluster import CellLattice
from vmcshard.runfile import directions, lattices
from vmcshard.runfile.bonds import Bond
from vmcshard.runfile.places import Lattice
from vmcshard.runfile.schema import RunFile
from vmcshard.storage.migrations import BEGUN_IN

Settings = dict[str, Any]


def has_old_bonds(settings: Settings | None) -> bool:
    """Return whether the stored run came from a run file and was begun in format 2 or earlier."""
    # Reading the settings of such a run adds this key, and later starts store it again.
    return BEGUN_IN in ((settings or {}).get("source") or ())


def _built(run: RunFile, doubled: str | None, bonds: list[Bond] | None = None) -> Lattice:
    """Build the run file's lattice, with `doubled` as the default for `lattice.doubled`.

    If `bonds` are given, they replace the bond file.
    """
    table = run.lattice.model_copy(update={"doubled": run.lattice.doubled or doubled})
    return lattices.build(table, len(run.hamiltonian.j or [1]), bonds)


def as_trained(run: RunFile, settings: Settings | None, reads_file: bool) -> Lattice:
    """Return the run file's lattice, with the conventions of the stored run that it continues.

    Without `reads_file`, the stored bonds stand in for the bond file.
    """
    stored = [tuple(bond) for bond in ((settings or {}).get("source") or {}).get("bonds", ())]
    is_old = has_old_bonds(settings)
    lattice = _built(run, "once" if is_old else None, None if reads_file else stored)
    if not is_old:
        return lattice
    if lattice.cluster is None:
        is_reversed = [(j, i, coupling) for i, j, coupling in lattice.shells[0]] == stored
        return _built(run, None, stored) if is_reversed else lattice
    if isinstance(lattice.graph, CellLattice) or lattice.doubled == "twice":
        return dataclasses.replace(lattice, listed=lattice.shells[0])
    edges = [(i, j, 1.0) for i, j in lattice.graph.edges(filter_color=0)]
    return dataclasses.replace(lattice, listed=edges)


def warnings(run: RunFile, trained: Lattice, settings: Settings | None) -> list[str]:
    """Return warnings where an older run's Hamiltonian differs, or may differ, from its file's."""
    if not has_old_bonds(settings):
        return []
    found, places = [], [term.place for term in directions.terms_of(run)]
    for on in directions.directed(run):
        with contextlib.suppress(InputError):  # a finished run no longer needs its bond file
            if on != "pairs" and set(_built(run, "once").sites(on)) != set(trained.sites(on)):
                found.append(
                    f"This run was begun by a release that reversed some bonds of on = "
                    f"{json.dumps(on)}, and its terms depend on their direction. It keeps the "
                    "Hamiltonian that it was trained on, which is not that of its run file. For "
                    "that one, run the file into a new directory."
                )
    bonds = (on for on in places if on is not None and on not in ("sites", "pairs"))
    if run.lattice.doubled is None and (
        pair := next(filter(None, map(trained.doubled_sites, bonds)), None)
    ):
        found.append(
            f"This run counts a bond once where it joins two sites, such as {pair[0]} and "
            f"{pair[1]}, both ways round a short direction. If that is meant, set lattice.doubled "
            '= "once". For "twice", run the file into a new directory.'
        )
    return found
