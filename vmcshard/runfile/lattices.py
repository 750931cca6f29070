"""Builds a NetKet graph and its bonds from the [lattice] table."""

import collections
import dataclasses
import itertools
import json
import warnings
from dataclasses import dataclass
from pathlib import Path

import netket as nk
import numpy as np

from vmcshard.errors import InputError
from vmcshard.geometry.cluster import CellLattice, Cluster, Pair
from vmcshard.geometry.unit_cell import CellBond, UnitCell
from vmcshard.runfile import lattice_table
from vmcshard.runfile.bonds import Bond, read_bonds

_BUILDERS = {
    "chain": nk.graph.Grid,
    "square": nk.graph.Grid,
    "cubic": nk.graph.Grid,
    "triangular": nk.graph.Triangular,
    "honeycomb": nk.graph.Honeycomb,
    "kagome": nk.graph.Kagome,
    "pyrochlore": nk.graph.Pyrochlore,
}
# The honeycomb's bonds have the same names as in NetKet's KitaevHoneycomb.
_HONEYCOMB = {
    "x": [CellBond(0, 1, (0, 0))],
    "y": [CellBond(0, 1, (-1, 0))],
    "z": [CellBond(0, 1, (0, -1))],
}
# The Shastry-Sutherland cell is 2×2 sites of a square lattice, with two diagonal dimers.
_SQUARES = UnitCell(2 * np.eye(2), np.array([[0.0, 0], [1, 0], [0, 1], [1, 1]]))
_DIMERS = [CellBond(0, 3, (0, 0)), CellBond(1, 2, (1, -1))]


@dataclass(frozen=True)
class Lattice:
    """A run file's lattice, which gives the bonds for each value of a term's `on`."""

    graph: nk.graph.AbstractGraph
    shells: list[list[Bond]]
    """The bonds to which each value of `hamiltonian.j` applies, as one list for each value."""
    notes: list[str]
    """The lines that describe the lattice to the user. The first gives its kind and size."""
    cluster: Cluster | None = None
    """The unit cell and its repetitions, or None for a lattice from a bond file."""
    named: dict[str, list[CellBond]] = dataclasses.field(default_factory=dict)
    """The bonds of one unit cell, by the names that a term's `on` may use."""
    doubled: str | None = None
    """The file's `lattice.doubled`: "once", "twice", or None if it is not set.

    It says how often a bond counts that joins two sites both ways round a short direction.
    """
    listed: list[Bond] | None = None
    """The bonds of `on = "bonds"`, where a bond file or a stored run lists them."""

    def in_cell(self, on: int | str) -> dict[int | str, list[CellBond]]:
        """Return the bonds of one unit cell that `on` selects, keyed by name or shell number."""
        if (cluster := self.cluster) is None:
            raise InputError(f'A bond file has no {on!r}. Use on = "bonds", or list the sites.')
        if isinstance(on, int):
            return {on: cluster.shell(on)}
        if on in self.named:
            return {on: self.named[on]}
        if on == "bonds":
            return dict[int | str, list[CellBond]](cluster.cell.bonds.items()) or self.in_cell(1)
        if on == "triangle_bonds":
            if bonds := self.triangle_bonds:
                return {on: bonds}
            raise InputError(
                'on = "triangle_bonds" needs a plane lattice whose triangles share no bond, such '
                'as the kagome lattice. Use on = "bonds", or name the bonds of a custom cell.'
            )
        known = ", ".join(map(repr, dict.fromkeys([*self.named, "bonds", "sites", "pairs"])))
        raise InputError(
            f"The lattice has no bonds named {on!r}. Use {known}, or the number of a "
            "neighbour shell."
        )

    @property
    def triangle_bonds(self) -> list[CellBond]:
        """The bonds of one cell, directed anticlockwise round the triangles that they form.

        The list is empty unless the lattice is planar and has triangles that share no bond.
        """
        if self.cluster is None:
            return []
        own = list(itertools.chain(*self.in_cell("bonds").values()))
        return self.cluster.cell.anticlockwise_bonds(own)

    def doubled_bond(self, on: int | str) -> Pair | None:
        """Return two sites that `on` joins both ways round a short direction, if there are any."""
        for bonds in self.in_cell(on).values() if self.cluster else ():
            assert self.cluster
            counts = collections.Counter((min(p), max(p)) for p in self.cluster.pairs(bonds))
            if found := next((pair for pair in counts if counts[pair] > 1), None):
                return found
        return None

    def bonds(self, on: int | str) -> list[Bond]:
        """Return the bonds on which a term is placed, each from its first site to its second."""
        if self.listed is not None and (on == "bonds" or (on == 1 and self.cluster is None)):
            return self.listed
        parts, twice = self.in_cell(on), self.doubled == "twice"
        assert self.cluster
        found = [bond for name in parts for bond in _bonds(self.cluster, name, parts[name], twice)]
        if self.doubled is None and (pair := self.doubled_bond(on)):
            raise InputError(
                f"on = {json.dumps(on)} joins the sites {pair[0]} and {pair[1]} both ways round a "
                "short direction of the lattice, and papers count such a bond in two ways. In "
                '[lattice], set doubled = "twice" for a term on each way round, or doubled = '
                '"once" for one term, as NetKet has it.'
            )
        return found


def _bonds(cluster: Cluster, name: int | str, in_cell: list[CellBond], twice: bool) -> list[Bond]:
    """Return the copies of a cell's bonds over the whole cluster, each with the coupling 1.

    Two sites that are joined more than once keep only their first bond, unless `twice` is set.
    """
    what = f"neighbour shell {name}" if isinstance(name, int) else f"bonds named {name!r}"
    pairs = cluster.pairs(in_cell)
    if any(i == j for i, j in pairs):
        raise InputError(
            f"The lattice is too small for its {what}: round it, a site would be bonded to itself. "
            "Use more cells."
        )
    if not pairs and isinstance(name, int):
        raise InputError(f"The lattice has no {what}. Use more cells, or a nearer shell.")
    once: dict[frozenset, Pair] = {}
    for pair in pairs:
        once.setdefault(frozenset(pair), pair)
    return [(i, j, 1.0) for i, j in (pairs if twice else once.values())]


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


def _coloured(cluster: Cluster, shells: int, twice: bool) -> dict[int | str, list[Bond]]:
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
    if table.supercell:
        return Cluster.tilted(_cell(table), table.supercell), f"{table.supercell}, periodic"
    assert table.extent and table.periodic
    # A single cell has no neighbour in its direction, and sites would be bonded to themselves.
    periodic = [flag and n > 1 for flag, n in zip(table.periodic, table.extent, strict=True)]
    if table.kind not in _BUILDERS and len(table.basis or _SQUARES.basis) > 1:
        periodic = table.periodic  # a large cell may be the whole torus
    edges = "periodic" if all(periodic) else f"periodic {periodic}" if any(periodic) else "open"
    shape = f"{'×'.join(map(str, table.extent))}, {edges}"
    return Cluster.straight(_cell(table), table.extent, periodic), shape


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
    named = _HONEYCOMB if table.kind == "honeycomb" else dict(cluster.cell.bonds)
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
    return Lattice(graph, bonds, notes, cluster, named, table.doubled)
