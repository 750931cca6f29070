"""Which entries of a pair product's matrices are the same parameter."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.errors import InputError
from vmcshard.symmetry.cells import Cells


class Matrices(NamedTuple):
    pairs: Any
    """f, shape (sites, sites + unpaired)."""
    jastrow: Any
    """v, shape (sites, sites)."""
    kernel: Any
    """W, shape (sites, hidden units)."""


def for_each_direction(name: str, given: tuple | None, cells: Cells) -> tuple:
    given, count = given or (False,), len(cells.extent)
    if len(given) not in (1, count):
        raise InputError(f"{name} must hold one value, or one for each of the {count} directions.")
    return given * (count // len(given))


@dataclass(frozen=True)
class Shared:
    """A matrix whose entries are parameters, minus parameters, or zero."""

    names: np.ndarray
    """Each entry's parameter, counted from 1, with its sign; 0 for none."""

    @classmethod
    def of(cls, labels: np.ndarray, signs: np.ndarray) -> "Shared":
        """Entries with one label share a parameter. Those with the sign 0 have none."""
        names = np.zeros(labels.shape, np.int32)
        names[signs != 0] = 1 + np.unique(labels[signs != 0], return_inverse=True)[1]
        return cls(names * signs.astype(np.int32))

    @property
    def size(self) -> int:
        return int(np.abs(self.names).max(initial=0))

    @functools.cached_property
    def first(self) -> tuple[np.ndarray, ...]:
        """The row and the column of each parameter's first entry."""
        names, index = np.unique(np.abs(self.names), return_index=True)
        return np.unravel_index(index[names > 0], self.names.shape)

    def matrix(self, parameters: Any) -> Any:
        signs, library = np.sign(self.names).astype(np.int8), parameters.__array_namespace__()
        return library.pad(parameters, (1, 0))[np.abs(self.names)] * signs

    def parameters(self, matrix: np.ndarray) -> np.ndarray:
        """Of a matrix of this form."""
        return (matrix * np.sign(self.names))[self.first]

    def gradients(self, by_entries: jax.Array) -> jax.Array:
        """From derivatives by the entries, (n, rows, columns), to those by the parameters."""
        signed = by_entries * np.sign(self.names).astype(np.int8)
        zeros = jnp.zeros((len(signed), 1 + self.size), signed.dtype)
        return zeros.at[:, np.abs(self.names)].add(signed)[:, 1:]


@dataclass(frozen=True)
class Period:
    """The translations by whole cells of f."""

    moves: np.ndarray
    """Where each takes each site, shape (translations, sites), the identity first."""
    signs: np.ndarray
    """−1 where a site then crosses an antiperiodic boundary."""

    @classmethod
    def none(cls, sites: int) -> "Period":
        return cls(np.arange(sites)[None], np.ones((1, sites), int))

    @classmethod
    def of(cls, cells: Cells, cell: tuple[int, ...], antiperiodic: tuple[bool, ...]) -> "Period":
        cells.require_tables()
        offsets = np.indices(np.array(cells.extent) // cell).reshape(len(cell), -1).T * cell
        crossed = (cells.coordinates + offsets[:, None] >= cells.extent) & antiperiodic
        signs = np.repeat(1 - 2 * (crossed.sum(axis=2) % 2), cells.basis, axis=1)
        return cls(cells.shifted(offsets), signs)

    def pairs(self, symmetric: bool, signed: bool) -> Shared:
        """For a matrix between the sites, with an empty diagonal."""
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
        """For the weights between the sites and each translated copy of so many hidden units."""
        labels = self.moves.T[:, :, None] * count + np.arange(count)
        labels = labels.reshape(len(labels), -1)
        return Shared.of(labels, np.ones_like(labels))

    def characters(self) -> np.ndarray:
        """φ(σ[p])/φ(σ) of each translation: its parity, and the signs of the sites that cross."""
        return np.array([_parity(move) for move in self.moves]) * self.signs.prod(axis=1)


def _parity(translation: np.ndarray) -> int:
    """All cycles of a translation have one length."""
    length, site = 1, translation[0]
    while site:
        length, site = length + 1, translation[site]
    return (-1) ** (len(translation) - len(translation) // length)
