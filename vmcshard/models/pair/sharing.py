"""The sharing of parameters between the entries of the matrices of a pair product or Pfaffian."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.errors import InputError
from vmcshard.symmetry.cells import Cells


class Matrices(NamedTuple):
    """The three matrices of a pair product or Pfaffian, or one value that describes each."""

    pairs: Any
    """The pair amplitudes f. A pair product's have the shape (sites, sites + unpaired)."""
    jastrow: Any
    """The Jastrow couplings v, shape (sites, sites)."""
    kernel: Any
    """The weights W of the hidden units, shape (sites, hidden units)."""


def for_each_direction(name: str, given: tuple | None, cells: Cells) -> tuple:
    """Return the setting `name` with one value for each direction of the lattice.

    A single value is repeated, and None stands for False.
    """
    given, count = given or (False,), len(cells.extent)
    if len(given) not in (1, count):
        raise InputError(f"{name} must hold one value, or one for each of the {count} directions.")
    return given * (count // len(given))


@dataclass(frozen=True)
class Shared:
    """The pattern of a matrix in which each entry is a parameter, its negative, or zero."""

    names: np.ndarray
    """The number of each entry's parameter, counted from 1 and with its sign; 0 for none."""

    @classmethod
    def of(cls, labels: np.ndarray, signs: np.ndarray) -> "Shared":
        """Return the pattern in which entries of equal label share a parameter, times `signs`.

        An entry with the sign 0 has no parameter.
        """
        names = np.zeros(labels.shape, np.int32)
        names[signs != 0] = 1 + np.unique(labels[signs != 0], return_inverse=True)[1]
        return cls(names * signs.astype(np.int32))

    @property
    def size(self) -> int:
        """The number of parameters."""
        return int(np.abs(self.names).max(initial=0))

    @functools.cached_property
    def first(self) -> tuple[np.ndarray, ...]:
        """The row and the column of each parameter's first entry."""
        names, index = np.unique(np.abs(self.names), return_index=True)
        return np.unravel_index(index[names > 0], self.names.shape)

    def matrix(self, parameters: Any) -> Any:
        """Return the matrix that these parameters fill, as a NumPy or JAX array like them."""
        signs, library = np.sign(self.names).astype(np.int8), parameters.__array_namespace__()
        return library.pad(parameters, (1, 0))[np.abs(self.names)] * signs

    def parameters(self, matrix: np.ndarray) -> np.ndarray:
        """Return the parameters of a matrix with this pattern, each read from its first entry."""
        return (matrix * np.sign(self.names))[self.first]

    def nearest(self, matrix: np.ndarray) -> np.ndarray:
        """Return the matrix with this pattern that is closest to the given one."""
        names, sums = np.abs(self.names), np.zeros(1 + self.size, matrix.dtype)
        np.add.at(sums, names, matrix * np.sign(self.names))
        return self.matrix(sums[1:] / np.bincount(names.ravel())[1:])

    def gradients(self, by_entries: jax.Array) -> jax.Array:
        """Turn derivatives by the entries, (n, rows, columns), into those by the parameters."""
        signed = by_entries * np.sign(self.names).astype(np.int8)
        zeros = jnp.zeros((len(signed), 1 + self.size), signed.dtype)
        return zeros.at[:, np.abs(self.names)].add(signed)[:, 1:]


@dataclass(frozen=True)
class Period:
    """The translations by whole cells, under which the weights of a `Paired` model repeat."""

    moves: np.ndarray
    """The image of each site, shape (translations, sites). The identity comes first."""
    signs: np.ndarray
    """The sign of each of these moves: −1 where the site crosses an antiperiodic boundary."""
    counts: tuple[int, ...] = (1,)
    """The number of moves in each direction."""
    antiperiodic: tuple[bool, ...] = (False,)
    bulk: tuple[Cells, tuple[int, ...]] | None = None
    """The lattice and the cell, if the weights also repeat along open directions."""

    @classmethod
    def none(cls, sites: int) -> "Period":
        """Return the period of a model without a cell, whose only translation is the identity."""
        return cls(np.arange(sites)[None], np.ones((1, sites), int))

    @classmethod
    def of(
        cls, cells: Cells, cell: tuple[int, ...], antiperiodic: tuple[bool, ...], bulk: bool
    ) -> "Period":
        """Return the translations of the lattice `cells` by multiples of the sides `cell`."""
        cells.require_tables()
        counts = np.where(cells.periodic, np.array(cells.extent) // cell, 1)
        offsets = np.indices(tuple(counts)).reshape(len(cell), -1).T * cell
        crossed = (cells.coordinates + offsets[:, None] >= cells.extent) & antiperiodic
        signs = np.repeat(1 - 2 * (crossed.sum(axis=2) % 2), cells.basis, axis=1)
        twists = tuple(np.logical_and(antiperiodic, cells.periodic))
        inner = (cells, cell) if bulk else None
        return cls(cells.shifted(offsets), signs, tuple(counts), twists, inner)

    def waves(self) -> np.ndarray:
        """Return the Bloch factor of each momentum under each move, shape (momenta, moves)."""
        steps = np.indices(self.counts).reshape(len(self.counts), -1).T
        momenta = (steps + np.array(self.antiperiodic) / 2) / self.counts
        return np.real_if_close(np.exp(2j * np.pi * momenta @ steps.T))

    def classes(self) -> np.ndarray:
        """Return the first of the sites that each site shares its weights with."""
        first = self.moves.min(axis=0)
        return _towards_the_edge(*self.bulk)[0].diagonal()[first] if self.bulk else first

    def pairs(self, symmetry: int, signed: bool, orbitals: int = 1) -> Shared:
        """Return the pattern of a matrix between the sites' orbitals that repeats with the cell.

        It has no entries within a site. With `signed`, an entry changes sign across an antiperiodic
        boundary. A transposition multiplies it by the `symmetry`, unless that is 0.
        """
        sites = np.arange(self.moves.shape[1])
        home = self.moves.argmin(axis=0)  # the translation that takes each site to the first cell
        labels = self.moves[home, sites][:, None] * len(sites) + self.moves[home]
        signs = self.signs[home, sites][:, None] * self.signs[home] if signed else 1 + 0 * labels
        if self.bulk:
            pair = _towards_the_edge(*self.bulk)
            labels, signs = labels[pair], signs[pair]
        within = np.arange(orbitals**2).reshape(orbitals, -1)
        signs = np.kron(signs * (sites[:, None] != sites), 1 + 0 * within)
        labels = np.kron(labels, within.size + 0 * within) + np.tile(within, labels.shape)
        if symmetry:
            odd = (labels == labels.T) & (signs != symmetry * signs.T)
            signs = np.where(labels <= labels.T, signs, symmetry * signs.T) * ~odd
            labels = np.minimum(labels, labels.T)
        return Shared.of(labels, signs)

    def filters(self, count: int) -> Shared:
        """Return the pattern of W for `count` filters, with a copy of each for each translation."""
        labels = self.moves.T[:, :, None] * count + np.arange(count)
        labels = labels.reshape(len(labels), -1)
        return Shared.of(labels, np.ones_like(labels))

    def characters(self) -> np.ndarray:
        """Return φ(σ[p])/φ(σ) for each translation p.

        That is the parity of p, times the signs of the sites that cross an antiperiodic boundary.
        """
        return np.array([_parity(move) for move in self.moves]) * self.signs.prod(axis=1)


def _towards_the_edge(cells: Cells, cell: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair of sites, moved back by whole cells as far as the open directions allow."""
    sites = np.arange(cells.sites)
    places = cells.coordinates[sites // cells.basis]
    back = np.minimum(places[:, None], places) // cell * cell * ~np.array(cells.periodic)
    steps = np.ravel_multi_index(tuple(np.moveaxis(back, 2, 0)), cells.extent) * cells.basis
    return sites[:, None] - steps, sites - steps


def _parity(translation: np.ndarray) -> int:
    """Return the sign of a translation as a permutation, using that its cycles have one length."""
    length, site = 1, translation[0]
    while site:
        length, site = length + 1, translation[site]
    return (-1) ** (len(translation) - len(translation) // length)
