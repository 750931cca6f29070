"""Turns the terms of a run file into operators, and places these on the lattice."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse

from vmcshard.errors import InputError
from vmcshard.geometry import distances
from vmcshard.operators.algebra import MOST_TERMS, Operator, String, expand, spin_product
from vmcshard.runfile import schema
from vmcshard.runfile.places import Copy, Lattice
from vmcshard.runfile.term_table import Term, value_of

_MOST_PERMUTED = 1024
"""A ring exchange may permute so many states. Its terms grow as their square."""


def _products(term: Term, couplings: Mapping[str, float]) -> list[tuple[Sequence[str], complex]]:
    """Return the operator as a sum of products, each with its letters for each site."""
    if term.matrix is not None:
        entries = (value_of(entry, couplings) for row in term.matrix for entry in row)
        return list(zip(itertools.product("XYZ", repeat=2), entries, strict=True))
    if term.op == "DOT":
        return [(2 * a, 1) for a in "XYZ"]
    if term.op == "BIQUADRATIC":
        return [([a + b] * 2, 1) for a, b in itertools.product("XYZ", repeat=2)]
    if term.op == "CHIRALITY":
        return [(w, 1 if "".join(w) in "XYZXY" else -1) for w in itertools.permutations("XYZ")]
    return [(str(term.op), 1)]


def _ring(local_size: int, size: int) -> Operator:
    """Return the cyclic permutation of so many spins, plus its inverse."""
    if (count := local_size**size) > _MOST_PERMUTED:
        raise InputError(
            f"A ring of {size} such spins has {count:,} states, and the limit is "
            f"{_MOST_PERMUTED:,}. Use a shorter ring."
        )
    states = np.arange(count)
    images = np.moveaxis(states.reshape((local_size,) * size), 0, -1).ravel()
    forth = scipy.sparse.coo_array((np.ones(count), (images, states)))
    strings = (
        (tuple((site, code) for site, code in enumerate(codes) if code), weight)
        for codes, weight in expand(local_size, size, forth + forth.T)
    )
    return Operator.collect(local_size, strings)


@dataclass(frozen=True)
class Notation:
    """The spin, the units and the couplings, which give a run file's terms their meaning."""

    local_size: int
    units: str
    couplings: Mapping[str, float]

    @classmethod
    def of(cls, table: schema.Hamiltonian, spin: float | None = None) -> "Notation":
        """Return the notation of a [hamiltonian] table. `spin` is that of a factory's operator."""
        return cls(round(2 * (spin or table.spin or 0.5) + 1), table.units, table.couplings or {})

    def operator(self, term: Term, sites: Sequence[int]) -> Operator:
        """Return one copy of the term, with its weight. Letters on the same site multiply.

        Spin units halve X, Y and Z. S⁺, S⁻ and a ring are the same in both units.
        """
        size, weight = self.local_size, value_of(term.weight, self.couplings)
        if term.op == "RING":
            return Operator.collect(size, _ring(size, len(sites)).on_sites(sites, weight))

        def strings() -> Iterator[tuple[String, complex]]:
            for letters, factor in _products(term, self.couplings):
                words: dict[int, str] = {}
                for site, own in zip(sites, letters, strict=True):
                    words[site] = words.get(site, "") + own
                halved = sum(map("".join(letters).count, "XYZ")) * (self.units == "spin")
                yield from spin_product(size, words, weight * factor / 2**halved)

        return Operator.collect(size, strings())


def places_of(term: Term, lattice: Lattice) -> list[Copy]:
    """Return the places of the term's copies."""
    sites = lattice.graph.n_nodes
    if term.place is None:
        if max(term.sites or [0]) >= sites:
            raise InputError(
                f"It acts on site {max(term.sites or [0])}, but the lattice has the sites 0 to "
                f"{sites - 1}."
            )
        return [Copy(tuple(term.sites or ()))]
    if term.on == "sites":
        return [Copy((site,) * (term.size or 1)) for site in range(sites)]
    if term.on != "pairs":
        copies = lattice.copies(term.place)
        if copies and (why := term.misfit(len(copies[0].sites))):
            raise InputError(why)
        return copies
    if sites * (sites - 1) > 2 * MOST_TERMS:
        raise InputError(f"{sites:,} sites have over {MOST_TERMS:,} pairs. Use neighbour shells.")
    if term.decay and lattice.cluster is None:
        raise InputError("A bond file has no distances. Remove decay, or use a lattice.")
    lengths = distances.between_sites(lattice.graph) if term.decay else np.ones((sites, sites))
    pairs = itertools.combinations(range(sites), 2)
    return [Copy(pair, None, lengths[pair] ** -(term.decay or 0)) for pair in pairs]


@dataclass(frozen=True)
class Placed:
    """A term with its places on a lattice."""

    term: Term
    copies: list[Copy]
    notation: Notation
    lattice: Lattice
    _operators: dict[tuple, Operator] = field(default_factory=dict)

    def _shared(self, pattern: tuple[int, ...], angles: tuple[float, ...]) -> Operator:
        """Return the operator that copies share if their sites repeat and turn alike."""
        if (key := (pattern, angles)) not in self._operators:
            self._operators[key] = self.notation.operator(self.term, pattern).turned(angles)
        return self._operators[key]

    def strings(self, copy: Copy) -> Iterator[tuple[String, complex]]:
        """Yield the terms of one copy, with any twist at the boundary."""
        sites, twist = copy.sites, self.lattice.twist
        ways = twist.turns(sites, copy.spans) if twist and len(set(sites)) > 1 else [()]
        for angles in ways:
            operator = self._shared(tuple(map(sites.index, sites)), angles)
            yield from operator.on_sites(sites, copy.coupling / len(ways))


def placed(terms: Sequence[Term], notation: Notation, lattice: Lattice, key: str) -> list[Placed]:
    """Place the terms on the lattice. `key` names the table that they come from, for messages."""
    found = []
    for index, term in enumerate(terms):
        try:
            if term.on == "sites" and term.size != 1 and notation.local_size == 2:
                raise InputError(f"{term.label} needs two sites. Put it on bonds, such as on = 1.")
            found.append(Placed(term, places_of(term, lattice), notation, lattice))
        except InputError as error:
            raise InputError(f"{key}.terms[{index}]: {error}") from None
    return found


def total(terms: Sequence[Placed], local_size: int) -> Operator:
    """Return the sum of all copies of the terms."""
    strings = (term.strings(copy) for term in terms for copy in term.copies)
    return Operator.collect(local_size, itertools.chain.from_iterable(strings))
