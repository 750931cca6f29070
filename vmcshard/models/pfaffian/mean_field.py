"""The spin liquids of any Hamiltonian of spins 1/2, from the mean-field theory of Majoranas.

Each σ is written as a bilinear, and Wick's theorem gives the energy of a state Γ. Its parts within
a site are left out, since they would always win and give the classical order. Left to itself,
self-consistency ends in dimers. So the bonds first keep one size, and only their fluxes relax.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vmcshard.models.pair.sharing import Period, Shared
from vmcshard.models.pfaffian import majoranas
from vmcshard.models.pfaffian.majoranas import CHARGES, SPINS, WITH_C
from vmcshard.operators.algebra import Operator
from vmcshard.operators.mean_field import pauli_terms

_LONGEST_TERM = 3
_ROUNDS = 25, 15
"""The rounds of self-consistency for the fluxes, and then for the sizes too."""
# A temperature, in units of the strongest field, that fills a level at zero energy by half.
_SMEARING = 0.1


class Channel(NamedTuple):
    """A way to write the spins as bilinears, and to let their mean fields relax."""

    spins: np.ndarray
    """The fields of σˣ, σʸ and σᶻ."""
    only_pairs: bool
    """Whether the fermions may only pair, which keeps time reversal. Mean fields overrate the
    chiral states."""
    freedom: float
    """The power of a bond's mean to which its field is proportional in the end."""
    cooling: float
    """The factor on the temperature in each of the last rounds. Kitaev's state is exact at 0."""


KITAEV, ABRIKOSOV = Channel(WITH_C, False, 1, 0.7), Channel(SPINS / 2, True, 0.5, 1)


def _matchings(places: tuple[int, ...]) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Yield each way to pair the places up, with its sign in Wick's theorem."""
    if not places:
        yield 1, []
    for k in range(1, len(places)):
        for sign, rest in _matchings(places[1:k] + places[k + 1 :]):
            yield sign * (-1) ** (k - 1), [(places[0], places[k]), *rest]


@dataclass(frozen=True)
class MeanField:
    """The mean-field theory of a Hamiltonian in one channel."""

    hamiltonian: Operator
    sites: int
    magnetisation: float | None
    """The mean of σᶻ, if the total Sz is fixed."""
    channel: Channel

    @functools.cached_property
    def _products(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The energy as products of entries of Γ: their weights and places, for each length."""
        _, *pairs = where = np.nonzero(np.triu(self.channel.spins))
        ends, factors = np.transpose(pairs).reshape(3, -1, 2), self.channel.spins[where]
        factors, found = factors.reshape(3, -1), []
        for length, (weights, sites, axes) in pauli_terms(self.hamiltonian).items():
            if length > _LONGEST_TERM:
                continue
            ways = _matchings(tuple(range(2 * length)))
            ways = (w for w in ways if length == 1 or all(a // 2 != b // 2 for a, b in w[1]))
            signs, matchings = map(np.array, zip(*ways, strict=True))
            for picks in itertools.product(range(ends.shape[1]), repeat=length):
                named = (4 * sites[..., None] + ends[axes, picks]).reshape(len(sites), -1)
                places = named[:, matchings] @ [4 * self.sites, 1]
                signed = np.outer(weights * factors[axes, picks].prod(axis=1), signs)
                found.append((signed.ravel(), places.reshape(-1, length)))
        return found

    def energy(self, state: np.ndarray) -> float:
        return sum(weights @ state.flat[places].prod(axis=1) for weights, places in self._products)

    def _fields(self, state: np.ndarray, freedom: float) -> np.ndarray:
        """Return the energy's gradient, after the size of each bond is raised to that power."""
        blocks = state.reshape(self.sites, 4, self.sites, 4)
        sizes = np.sqrt(np.einsum("imjn,imjn->ij", blocks, blocks)) + 1e-9
        scaled = (blocks * sizes[:, None, :, None] ** (freedom - 1)).ravel()
        slopes = np.zeros(state.size)
        for weights, places in self._products:
            for k in range(places.shape[1]):
                others = scaled[np.delete(places, k, axis=1)].prod(axis=1)
                np.add.at(slopes, places[:, k], weights * others)
        fields = slopes.reshape(state.shape) - slopes.reshape(state.shape).T
        return fields / (np.abs(fields).max() or 1)

    def relaxed(
        self, state: np.ndarray, pattern: Shared, period: Period, keeps_pattern: bool
    ) -> np.ndarray:
        """Return the fields that self-consistency reaches from a state.

        The bonds have that `pattern` while their fluxes relax, and with `keeps_pattern` to the end.
        The Hamiltonian must repeat with the `period`.
        """
        # The b follow the c. Bonds of their own would contradict these, or end in dimers.
        if not self.channel.only_pairs:
            is_c = np.arange(len(state)) % 4 == 0
            state = state * np.outer(is_c, is_c)
        charges, zeeman = np.zeros((2, self.sites, 3))  # they hold the constraints on average
        for number in range(sum(_ROUNDS)):
            is_early = number < _ROUNDS[0]
            bonds = pattern.nearest(state) if is_early or keeps_pattern else state
            if self.channel.only_pairs:
                by_site = bonds.reshape(self.sites, 4, self.sites, 4)
                turned = (CHARGES[2] @ by_site.swapaxes(1, 2) @ CHARGES[2]).swapaxes(1, 2)
                bonds = (bonds + turned.reshape(bonds.shape)) / 2
            fields = self._fields(bonds, 0 if is_early else self.channel.freedom)
            fields += majoranas.on_sites(charges, CHARGES) + majoranas.on_sites(zeeman, SPINS)
            cooled = self.channel.cooling ** max(number - _ROUNDS[0], 0)
            found = majoranas.ground_state(fields, period, _SMEARING * cooled)
            charges += majoranas.means(found, CHARGES)
            if self.magnetisation:
                zeeman[:, 2] += majoranas.means(found, SPINS)[:, 2].mean() - self.magnetisation
            state = (state + 2 * found) / 3  # without some memory, two states might take turns
        return fields
