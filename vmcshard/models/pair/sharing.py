"""The sharing of parameters between the entries of a pair product's matrices."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.errors import InputError
from vmcshard.symmetry.cells import Cells


class Matrices(NamedTuple):
    """The three matrices of a pair product, or one value that describes each of them."""

    pairs: Any
    """The pair amplitudes f, shape (sites, sites + unpaired)."""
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

    def gradients(self, by_entries: jax.Array) -> jax.Array:
        """Turn derivatives by the entries, (n, rows, columns), into those by the parameters."""
        signed = by_entries * np.sign(self.names).astype(np.int8)
        zeros = jnp.zeros((len(signed), 1 + self.size), signed.dtype)
        return zeros.at[:, np.abs(self.names)].add(signed)[:, 1:]


@dataclass(frozen=True)
class Period:
    """The translations by whole cells, under which a pair product's weights repeat."""

    moves: np.ndarray
    """The image of each site, shape (translations, sites). The identity comes first."""
    signs: np.ndarray
    """The sign of each of these moves: −1 where the site crosses an antiperiodic boundary."""

    @classmethod
    def none(cls, sites: int) -> "Period":
        """Return the period of a model without a cell, whose only translation is the identity."""
        return cls(np.arange(sites)[None], np.ones((1, sites), int))

    @classmethod
    def of(cls, cells: Cells, cell: tuple[int, ...], antiperiodic: tuple[bool, ...]) -> "Period":
        """Return the translations of the lattice `cells` by multiples of the sides `cell`."""
        cells.require_tables()
        offsets = np.indices(np.array(cells.extent) // cell).reshape(len(cell), -1).T * cell
        crossed = (cells.coordinates + offsets[:, None] >= cells.extent) & antiperiodic
        signs = np.repeat(1 - 2 * (crossed.sum(axis=2) % 2), cells.basis, axis=1)
        return cls(cells.shifted(offsets), signs)

    def pairs(self, symmetric: bool, signed: bool) -> Shared:
        """Return the pattern of a matrix between sites that repeats with the cell.

        Its diagonal is empty. With `signed`, an entry changes sign across an antiperiodic boundary.
        """
        sites = np.arange(self.moves.shape[1])
        home = self.moves.argmin(axis=0)  # the translation that takes each site to the first cell
        labels = self.moves[home, sites][:, None] * len(sites) + self.moves[home]
        signs = self.signs[home, sites][:, None] * self.signs[home] if signed else 1 + 0 * labels
        if symmetric:
            odd = (labels == labels.T) & (signs != signs.T)
            signs = np.where(labels <= labels.T, signs, signs.T) * ~odd
            labels = np.minimum(labels, labels.T)
        return Shared.of(labels, signs * (sites[:, None] != sites))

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


def _parity(translation: np.ndarray) -> int:
    """Return the sign of a translation as a permutation, using that its cycles have one length."""
    length, site = 1, translation[0]
    while site:
        length, site = length + 1, translation[site]
    return (-1) ** (len(translation) - len(translation) // length)
