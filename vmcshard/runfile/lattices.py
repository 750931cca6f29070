"""The [lattice] table as a NetKet graph and its bonds."""

import dataclasses
import warnings
from dataclasses import dataclass
from pathlib import Path

import netket as nk
import numpy as np

from vmcshard.errors import InputError
from vmcshard.geometry.cluster import CellLattice, Cluster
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
# Those of NetKet's KitaevHoneycomb.
_HONEYCOMB = {
    "x": [CellBond(0, 1, (0, 0))],
    "y": [CellBond(0, 1, (-1, 0))],
    "z": [CellBond(0, 1, (0, -1))],
}
_SQUARES = UnitCell(2 * np.eye(2), np.array([[0.0, 0], [1, 0], [0, 1], [1, 1]]))
_DIMERS = [CellBond(0, 3, (0, 0)), CellBond(1, 2, (1, -1))]
_ONCE = (
    "a pair of sites that are neighbours both ways round a short periodic direction "
    "counts once, as in NetKet, and a direction of one cell is open"
)


@dataclass(frozen=True)
class Lattice:
    graph: nk.graph.AbstractGraph
    shells: list[list[Bond]]
    """The bonds that each value of j is for."""
    notes: list[str]
    cluster: Cluster | None = None
    named: dict[str, list[CellBond]] = dataclasses.field(default_factory=dict)

    def bonds(self, on: int | str) -> list[Bond]:
        """Of a neighbour shell, or of a name."""
        if self.cluster is None and on in (1, "bonds"):
            return self.shells[0]
        if self.cluster is None:
            raise InputError(f'A bond file has no {on!r}. Use on = "bonds", or list the sites.')
        if isinstance(on, str) and on not in self.named:
            if on == "bonds":
                return self.shells[0]
            known = ", ".join(map(repr, dict.fromkeys([*self.named, "bonds", "sites", "pairs"])))
            raise InputError(
                f"The lattice has no bonds named {on!r}. Use {known}, or the number of a "
                "neighbour shell."
            )
        return _bonds(self.cluster, on, self.named)


def _bonds(cluster: Cluster, on: int | str, named: dict[str, list[CellBond]]) -> list[Bond]:
    what = f"neighbour shell {on}" if isinstance(on, int) else f"bonds named {on!r}"
    pairs = cluster.pairs(cluster.shell(on) if isinstance(on, int) else named[on])
    if any(i == j for i, j in pairs):
        raise InputError(
            f"The lattice is too small for its {what}: round it, a site would be bonded to itself. "
            "Use more cells."
        )
    if not pairs and isinstance(on, int):
        raise InputError(f"The lattice has no {what}. Use more cells, or a nearer shell.")
    once: dict[frozenset, Bond] = {}
    for i, j in pairs:
        once.setdefault(frozenset((i, j)), (i, j, 1.0))
    return list(once.values())


def from_bonds(bonds: list[Bond], columns: str = "") -> Lattice:
    used = {site for i, j, _ in bonds for site in (i, j)}
    sites = max(used) + 1
    graph = nk.graph.Graph([(i, j) for i, j, _ in bonds], n_nodes=sites)
    notes = [f"lattice: {sites} sites and {len(bonds)} bonds from a file"]
    notes += [f"bond file: {columns}"] * bool(columns)
    if free := sorted(set(range(sites)) - used):
        notes.append(f"{len(free)} of the sites have no bond, the first being site {free[0]}")
    return Lattice(graph, [bonds], notes)


def _cell(table: lattice_table.Lattice) -> UnitCell:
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
    try:
        with warnings.catch_warnings(action="ignore"):  # that of short directions is in the notes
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


def _coloured(cluster: Cluster, shells: int) -> dict[int | str, list[Bond]]:
    """The graph's bonds: the cell's own if it has any, and else the shells."""
    named = dict(cluster.cell.bonds)
    if named and shells > 1:
        first, *others = ({bond.undirected for bond in bonds} for bonds in named.values())
        if others or first != {bond.undirected for bond in cluster.shell(1)}:
            raise InputError(
                f"On a lattice with the bonds {', '.join(named)}, a list in j could mean these or "
                'the neighbour shells. Use terms, such as {op = "dot", on = '
                f'"{next(iter(named))}", weight = 0.5}}.'
            )
    places = named if named and shells == 1 else range(1, shells + 1)
    return {on: _bonds(cluster, on, named) for on in places}


def _cluster(table: lattice_table.Lattice) -> tuple[Cluster, str]:
    """With its shape in words."""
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
    """`stored` stands in for the bond file, which a finished run no longer needs."""
    if table.file is not None:
        if shells > 1:
            raise InputError(
                "A bond file has no neighbour shells, so j must be one number. "
                "Put the couplings in the file's third column."
            )
        return from_bonds(stored) if stored else from_bonds(*read_bonds(Path(table.file)))
    cluster, shape = _cluster(table)
    named = _HONEYCOMB if table.kind == "honeycomb" else dict(cluster.cell.bonds)
    if table.kind in _BUILDERS and not table.supercell:
        name = f"{table.kind} {shape.partition(',')[0]}"
        graph, bonds = _from_netket(table.kind, cluster, shells, name)
        counts = [str(len(shell)) for shell in bonds]
        short = bool((cluster.extent[table.periodic] <= 2 * shells).any())
    else:
        coloured = _coloured(cluster, shells)
        graph = CellLattice(cluster, ([b[:2] for b in some] for some in coloured.values()))
        counts = [
            f"{len(some)}" + f" {on}" * (on in named and on != "unnamed")
            for on, some in coloured.items()
        ]
        of_cell = (named[on] if isinstance(on, str) else cluster.shell(on) for on in coloured)
        short = sum(len(cluster.pairs(some)) for some in of_cell) > graph.n_edges
        short |= cluster.periodic.tolist() != table.periodic
        bonds = list(coloured.values())
        bonds = bonds if shells > 1 else [[bond for some in bonds for bond in some]]
    notes = [f"lattice: {table.kind} {shape}, {graph.n_nodes} sites, {' + '.join(counts)} bonds"]
    return Lattice(graph, bonds, notes + [_ONCE] * short, cluster, named)
