"""Builds a NetKet graph and its bonds from the [lattice] table."""

import dataclasses
import itertools
import warnings
from pathlib import Path

import netket as nk
import numpy as np

from vmcshard.errors import InputError
from vmcshard.geometry import motifs
from vmcshard.geometry.cluster import CellLattice, Cluster
from vmcshard.geometry.unit_cell import CellBond, UnitCell
from vmcshard.runfile import lattice_table
from vmcshard.runfile.bonds import Bond, read_bonds
from vmcshard.runfile.places import Lattice, Name, copies_of
from vmcshard.runfile.twist import Twist

_BUILDERS = {
    "chain": nk.graph.Grid,
    "square": nk.graph.Grid,
    "cubic": nk.graph.Grid,
    "triangular": nk.graph.Triangular,
    "honeycomb": nk.graph.Honeycomb,
    "kagome": nk.graph.Kagome,
    "pyrochlore": nk.graph.Pyrochlore,
}
# The offsets of the bonds with names. The honeycomb's are those of NetKet's KitaevHoneycomb.
_DIRECTIONS: dict[str, dict[str, tuple[int, ...]]] = {
    "square": {"x": (1, 0), "y": (0, 1)},
    "cubic": {"x": (1, 0, 0), "y": (0, 1, 0), "z": (0, 0, 1)},
    "triangular": {"a": (1, 0), "b": (0, 1), "c": (1, -1)},
    "honeycomb": {"x": (0, 0), "y": (-1, 0), "z": (0, -1)},
}
# The Shastry-Sutherland cell is 2×2 sites of a square lattice, with two diagonal dimers.
_SQUARES = UnitCell(2 * np.eye(2), np.array([[0.0, 0], [1, 0], [0, 1], [1, 1]]))
_DIMERS = [CellBond(0, 3, (0, 0)), CellBond(1, 2, (1, -1))]


def _bonds(cluster: Cluster, name: Name, in_cell: list[CellBond], twice: bool) -> list[Bond]:
    """Return the copies of a cell's bonds over the whole cluster, each with the coupling 1."""
    copies = copies_of(cluster, name, list(map(motifs.of_bond, in_cell)), twice)
    return [(copy.sites[0], copy.sites[1], 1.0) for copy in copies]


def from_bonds(bonds: list[Bond], columns: str = "") -> Lattice:
    """Return the lattice of a bond file. `columns` says in words how its columns were read."""
    used = {site for i, j, _ in bonds for site in (i, j)}
    sites = max(used) + 1
    graph = nk.graph.Graph([(i, j) for i, j, _ in bonds], n_nodes=sites)
    notes = [f"lattice: {sites} sites and {len(bonds)} bonds from a file"]
    notes += [f"bond file: {columns}"] * bool(columns)
    if free := sorted(set(range(sites)) - used):
        notes.append(f"{len(free)} of the sites have no bond, the first being site {free[0]}")
    return Lattice(graph, [bonds], notes, listed=bonds)


def _cell(table: lattice_table.Lattice) -> UnitCell:
    """Return the unit cell of a built-in or custom lattice."""
    if table.kind == "shastry-sutherland":
        bonds = {"square": _SQUARES.shell(1, np.ones(2, int)), "dimer": _DIMERS}
        return dataclasses.replace(_SQUARES, bonds=bonds)
    if table.kind != "custom":
        small = _BUILDERS[table.kind]([3] * len(table.periodic or ()))
        return UnitCell(small.basis_vectors, small.site_offsets)
    named: dict[str, list[CellBond]] = {}
    for bond in table.bonds or ():
        offset = tuple(bond.offset or ())
        named.setdefault(bond.name, []).append(CellBond(bond.sites[0], bond.sites[1], offset))
    return UnitCell(np.array(table.vectors), np.array(table.basis), named).symmetrised()


def _from_netket(
    kind: str, cluster: Cluster, shells: int, name: str
) -> tuple[nk.graph.Lattice, list]:
    """Return NetKet's graph of a built-in lattice, and its bonds in each neighbour shell."""
    try:
        # NetKet warns of short periodic directions, which the run's own notes cover.
        with warnings.catch_warnings(action="ignore"):
            graph = _BUILDERS[kind](
                cluster.extent.tolist(), pbc=cluster.periodic.tolist(), max_neighbor_order=shells
            )
    except Exception as error:
        raise InputError(
            f"NetKet cannot build the {name} lattice with {shells} neighbour shells "
            f"({str(error).strip().splitlines()[0]}). Use a larger extent or fewer values of j."
        ) from None
    bonds = [[(i, j, 1.0) for i, j in graph.edges(filter_color=shell)] for shell in range(shells)]
    if shells > 1 and not all(bonds):
        raise InputError(
            f"The {name} lattice has no neighbour shell {bonds.index([]) + 1}. "
            "Use a larger extent or fewer values of j."
        )
    return graph, bonds


def _coloured(cluster: Cluster, shells: int, twice: bool) -> dict[Name, list[Bond]]:
    """Return the graph's bonds in groups, one for each of its edge colours.

    The groups are the cell's named bonds if it has any and `shells` is 1. Otherwise they are the
    first `shells` neighbour shells.
    """
    named = dict(cluster.cell.bonds)
    if named and shells > 1:
        first, *others = ({bond.undirected for bond in bonds} for bonds in named.values())
        if others or first != {bond.undirected for bond in cluster.shell(1)}:
            raise InputError(
                f"On a lattice with the bonds {', '.join(named)}, a list in j could mean these or "
                'the neighbour shells. Use terms, such as {op = "dot", on = '
                f'"{next(iter(named))}", weight = 0.5}}.'
            )
    if named and shells == 1:
        return {name: _bonds(cluster, name, named[name], twice) for name in named}
    return {n: _bonds(cluster, n, cluster.shell(n), twice) for n in range(1, shells + 1)}


def _cluster(table: lattice_table.Lattice) -> tuple[Cluster, str]:
    """Return the table's finite cluster of unit cells, and its shape and boundaries in words."""
    assert table.periodic
    if table.supercell and all(table.periodic):
        return Cluster.tilted(_cell(table), table.supercell), f"{table.supercell}, periodic"
    if table.supercell:
        cylinder = Cluster.cylinder(_cell(table), table.supercell, table.periodic.index(False))
        return cylinder, f"{table.supercell}, periodic {table.periodic}"
    assert table.extent
    # A single cell has no neighbour in its direction, and sites would be bonded to themselves.
    periodic = [flag and n > 1 for flag, n in zip(table.periodic, table.extent, strict=True)]
    if table.kind not in _BUILDERS and len(table.basis or _SQUARES.basis) > 1:
        periodic = table.periodic  # a large cell may be the whole torus
    edges = "periodic" if all(periodic) else f"periodic {periodic}" if any(periodic) else "open"
    shape = f"{'×'.join(map(str, table.extent))}, {edges}"
    return Cluster.straight(_cell(table), table.extent, periodic), shape


def _twist(table: lattice_table.Lattice, cluster: Cluster, graph: nk.graph.Lattice) -> Twist | None:
    """Return the table's twist, with angles above −π and at most π, or None if all are 0."""
    angles = np.pi * (1 - (1 - np.array(table.twist or [0.0])) % 2)
    if not angles.any():
        return None
    if angles[~cluster.periodic].any():
        raise InputError("A direction of one cell is open, and has no twist. Use more cells.")
    periods = (table.supercell or np.diag(cluster.extent)) @ cluster.cell.vectors
    return Twist(graph, periods[cluster.periodic], angles[cluster.periodic])


def build(table: lattice_table.Lattice, shells: int, stored: list[Bond] | None = None) -> Lattice:
    """Build the lattice that the table describes, with this many neighbour shells.

    If the bonds of a stored run are passed as `stored`, they replace the bond file, so that a
    finished run no longer needs that file.
    """
    if table.file is not None:
        if shells > 1:
            raise InputError(
                "A bond file has no neighbour shells, so j must be one number. "
                "Put the couplings in the file's third column."
            )
        return from_bonds(stored) if stored else from_bonds(*read_bonds(Path(table.file)))
    cluster, shape = _cluster(table)
    last, directions = len(cluster.cell.basis) - 1, _DIRECTIONS.get(table.kind, {})
    named = {name: [CellBond(0, last, offset)] for name, offset in directions.items()}
    named |= cluster.cell.bonds
    twice = table.doubled == "twice"
    if table.kind in _BUILDERS and not table.supercell:
        name = f"{table.kind} {shape.partition(',')[0]}"
        graph, edges = _from_netket(table.kind, cluster, shells, name)
        coloured = _coloured(cluster, shells, twice) if twice else dict(enumerate(edges, 1))
    else:
        once = _coloured(cluster, shells, twice=False)
        graph = CellLattice(cluster, ([b[:2] for b in some] for some in once.values()))
        coloured = _coloured(cluster, shells, twice) if twice else once
    counts = (
        f"{len(some)}" + f" {on}" * (on in named and on != "unnamed")
        for on, some in coloured.items()
    )
    notes = [f"lattice: {table.kind} {shape}, {graph.n_nodes} sites, {' + '.join(counts)} bonds"]
    notes += ["a direction of one cell is open"] * (cluster.periodic.tolist() != table.periodic)
    bonds = list(coloured.values()) if shells > 1 else [list(itertools.chain(*coloured.values()))]
    return Lattice(
        graph, bonds, notes, cluster, named, table.doubled, twist=_twist(table, cluster, graph)
    )
