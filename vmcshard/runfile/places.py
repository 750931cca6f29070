"""A run file's lattice, which tells the sites that each value of a term's `on` selects."""

import collections
import dataclasses
import itertools
import json
from dataclasses import dataclass
from typing import NamedTuple

import netket as nk
import numpy as np

from vmcshard.errors import InputError
from vmcshard.geometry import motifs
from vmcshard.geometry.cluster import Cluster
from vmcshard.geometry.motifs import CellSite, Motif
from vmcshard.geometry.unit_cell import CellBond
from vmcshard.runfile.bonds import Bond
from vmcshard.runfile.term_table import LOOPS, Place
from vmcshard.runfile.twist import Twist

Name = int | str
"""The number of a neighbour shell, or the name of other bonds or of a group of sites."""


class Copy(NamedTuple):
    """One copy of a term on the lattice: the sites that it acts on, and a factor on its weight."""

    sites: tuple[int, ...]
    spans: np.ndarray | None = None
    """The displacement of each site from the first. By default it is the shortest."""
    coupling: float = 1
    """The factor of the term's weight at this place."""


def in_words(on: Place) -> str:
    """Return the value of `on` for a message, much as a run file has it."""
    if not isinstance(on, tuple):
        return json.dumps(on)
    return "[" + ", ".join(f"{site} at {list(offset)}" for site, offset in on) + "]"


def copies_of(cluster: Cluster, name: Name, in_cell: list[Motif], twice: bool) -> list[Copy]:
    """Return the copies of a cell's motifs over the whole cluster.

    Of those that have the same sites only the first is kept, unless `twice` is set.
    """
    found = []
    for motif in in_cell:
        spans = motifs.spans(cluster.cell, motif)
        found += [Copy(sites, spans) for sites in cluster.copies(motif)]
    are_bonds = all(len(motif) == 2 for motif in in_cell)
    what = f"bonds named {name!r}" if are_bonds else name
    what = f"neighbour shell {name}" if isinstance(name, int) else what
    if any(len(set(copy.sites)) < len(copy.sites) for copy in found):
        raise InputError(
            f"The lattice is too small for its {what}: round it, a site would be bonded to itself. "
            "Use more cells."
        )
    if not found and (isinstance(name, int) or not are_bonds):
        raise InputError(
            f"The lattice has no {what}. Use more cells{', or a nearer shell' * are_bonds}."
        )
    once: dict[frozenset, Copy] = {}
    for copy in found:
        once.setdefault(frozenset(copy.sites), copy)
    return found if twice else list(once.values())


@dataclass(frozen=True)
class Lattice:
    """A run file's lattice, which gives the places for each value of a term's `on`."""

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
    twist: Twist | None = None

    def _cluster(self, on: Place) -> Cluster:
        if self.cluster is None:
            raise InputError(
                f'A bond file has no {in_words(on)}. Use on = "bonds", or list the sites.'
            )
        return self.cluster

    def in_cell(self, on: Name) -> dict[Name, list[CellBond]]:
        """Return the bonds of one unit cell that `on` selects, by their name or shell."""
        cluster = self._cluster(on)
        if isinstance(on, int):
            return {on: cluster.shell(on)}
        if on in self.named:
            return {on: self.named[on]}
        if on == "bonds":
            return dict[Name, list[CellBond]](cluster.cell.bonds.items()) or self.in_cell(1)
        if on == "triangle_bonds":
            if bonds := self.triangle_bonds:
                return {on: bonds}
            raise InputError(
                'on = "triangle_bonds" needs a plane lattice whose triangles share no bond, such '
                'as the kagome lattice. Use on = "bonds", or name the bonds of a custom cell.'
            )
        known = dict.fromkeys([*self.named, "bonds", "sites", "pairs", *LOOPS])
        raise InputError(
            f"The lattice has no bonds named {on!r}. Use {', '.join(map(repr, known))}, or the "
            "number of a neighbour shell."
        )

    @property
    def _own_bonds(self) -> list[CellBond]:
        return list(itertools.chain(*self.in_cell("bonds").values()))

    @property
    def triangle_bonds(self) -> list[CellBond]:
        """The bonds of one cell, directed anticlockwise round the triangles that they form.

        The list is empty unless the lattice is planar and has triangles that share no bond.
        """
        if self.cluster is None or len(self.cluster.extent) != 2:
            return []
        found = [
            CellBond(a.site, b.site, motifs.of_sites([a, b])[1].offset)
            for loop in motifs.triangles(self.cluster.cell, self._own_bonds)
            for a, b in itertools.pairwise([*loop, loop[0]])
        ]
        return sorted(found) if len({bond.undirected for bond in found}) == len(found) else []

    def has_loops(self, on: Place) -> bool:
        """Return whether `on` selects triangles or plaquettes, and no bonds that have that name."""
        return on in LOOPS and on not in self.named

    def _motifs(self, on: Place) -> dict[Name, list[Motif]]:
        """Return the groups of sites of one unit cell that `on` selects, by their name or shell."""
        cell = self._cluster(on).cell
        if isinstance(on, tuple):
            size, sites = len(cell.vectors), len(cell.basis)
            group = [CellSite(site, offset or (0,) * size) for site, offset in on]
            if any(site >= sites or len(offset) != size for site, offset in group):
                raise InputError(
                    f"Each entry of on needs a site of the cell, from 0 to {sites - 1}, and an "
                    f"offset of {size} numbers. Reach another cell with offset."
                )
            return {f"cluster {in_words(on)}": [motifs.of_sites(group)]}
        if not self.has_loops(on):
            return {name: list(map(motifs.of_bond, own)) for name, own in self.in_cell(on).items()}
        search = motifs.triangles if on == "triangles" else motifs.plaquettes
        if not (loops := search(cell, self._own_bonds)):
            raise InputError(
                f"The lattice's bonds form no {on}. List the sites of one instead, as in on = "
                f"[{{site = 0, offset = {[0] * len(cell.vectors)}}}, ...]."
            )
        return {on: loops}

    def doubled_sites(self, on: Place) -> tuple[int, ...] | None:
        """Return some sites that `on` joins in two ways round a short direction, if any are."""
        for in_cell in self._motifs(on).values() if self.cluster else ():
            copies = itertools.chain(*map(self._cluster(on).copies, in_cell))
            counts = collections.Counter(tuple(sorted(sites)) for sites in copies)
            if found := next((sites for sites in counts if counts[sites] > 1), None):
                return found
        return None

    def by_name(self, on: Place) -> dict[Name, list[Copy]]:
        """Return the copies that `on` selects, by their name or shell.

        Unless `doubled` says otherwise, those with the same sites count once.
        """
        cluster, twice = self._cluster(on), self.doubled == "twice"
        return {n: copies_of(cluster, n, own, twice) for n, own in self._motifs(on).items()}

    def copies(self, on: Place) -> list[Copy]:
        """Return the places of a term that has this `on`."""
        if self.listed is not None and (on == "bonds" or (on == 1 and self.cluster is None)):
            return [Copy((i, j), None, coupling) for i, j, coupling in self.listed]
        found = list(itertools.chain(*self.by_name(on).values()))
        if self.doubled is None and (sites := self.doubled_sites(on)):
            raise InputError(
                f"on = {in_words(on)} joins the sites {', '.join(map(str, sites[:-1]))} and "
                f"{sites[-1]} both ways round a short direction of the lattice, and papers count "
                'such a term in two ways. In [lattice], set doubled = "twice" for a term on each '
                'way round, or doubled = "once" for one term, as NetKet has it.'
            )
        return found

    def sites(self, on: Place) -> list[tuple[int, ...]]:
        """Return the sites of each of the `copies`."""
        return [copy.sites for copy in self.copies(on)]
