"""Term tables: an operator as arrays, from which a device finds all its matrix elements."""

from collections import defaultdict
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from vmcshard.axes import Levels, PerSample
from vmcshard.batching import take
from vmcshard.operators.algebra import ROUNDING, Operator, String, Terms, polynomials
from vmcshard.operators.space import Space

Array = Any
"""A NumPy array where it is built, and a JAX array inside a program."""


@struct.dataclass
class Bucket:
    """A group of off-diagonal changes, or the diagonal, stored as arrays of one shape.

    The changes of a bucket touch the same number of sites, and their matrix elements have similar
    numbers of terms, so little padding is needed. A diagonal bucket touches no site.

    Change g takes the level of ``sites[g, k]`` up by ``shifts[g, k]``, modulo the number of
    levels. Its matrix element is Σ_p weights[g, p] Π_f features[rows[g, p, f]], where the
    features are the one-site polynomials that `Tables.features` computes for a configuration.
    """

    sites: Array
    shifts: Array
    rows: Array
    weights: Array
    floor: Array
    """The size below which each change's matrix element is a rounding error, and counts as zero."""


class Connections(NamedTuple):
    """The configurations σ' that one bucket connects to each of n configurations σ."""

    bucket: Bucket
    elements: jax.Array
    """The matrix elements ⟨σ|O|σ'⟩, shape (n, changes); zero where σ' is outside the space."""
    wraps: tuple[jax.Array, ...]
    """One boolean array (n, changes) for each changed site. It is true where the level wraps round,
    and so steps down by levels − shift instead of up by shift."""

    def full_shifts(self, sites: int) -> jax.Array:
        """Return the shift of every site under each change, shape (changes, sites)."""
        hit = self.bucket.sites[:, :, None] == jnp.arange(sites)
        return jnp.sum(hit * self.bucket.shifts[:, :, None], axis=1, dtype=jnp.int8)


@struct.dataclass
class Tables:
    """An operator on a space, as arrays that a compiled program takes as an argument."""

    diagonal: tuple[Bucket, ...]
    buckets: tuple[Bucket, ...]
    """The off-diagonal part of the operator."""
    space: Space = struct.field(pytree_node=False)
    is_real: bool = struct.field(pytree_node=False)

    @classmethod
    def of(cls, operator: Operator, space: Space, undivided: bool = False) -> "Tables":
        """Build the tables of an operator, by sorting its terms into buckets of similar shape.

        A change's terms may then lie in several buckets, unless they are to stay `undivided`.
        """
        real = operator.is_real
        shelves: dict[tuple[int, int, int], list[tuple[String, Terms]]] = defaultdict(list)
        for change, element in operator.by_change.items():
            by_length: dict[int, Terms] = defaultdict(dict)
            # Blurring needs each part of a Hermitian operator to be Hermitian. Above spin 1/2 a
            # string and its conjugate differ in length, so a change stays in one part.
            stays = change and (undivided or space.local_size > 2)
            whole = max(map(len, element)) if stays else 0
            for string, weight in element.items():
                by_length[_size_class(whole or len(string))][string] = weight
            for length, part in by_length.items():
                shelves[len(change), length, _size_class(len(part))].append((change, part))
        buckets = [_bucket(shelves[key], space, real) for key in sorted(shelves)]
        diagonal = tuple(bucket for bucket in buckets if not bucket.sites.shape[1])
        return cls(diagonal, tuple(buckets[len(diagonal) :]), space, real)

    @property
    def changes(self) -> int:
        """Return the number of off-diagonal changes. A local value takes one ratio for each."""
        return sum(len(bucket.sites) for bucket in self.buckets)

    @property
    def pieces(self) -> int:
        """Return the number of weights in all buckets, padding included."""
        return sum(bucket.weights.size for bucket in self.diagonal + self.buckets)

    def connect(self, levels: Levels) -> tuple[PerSample, list[Connections]]:
        """Return each configuration's diagonal element, and each bucket's off-diagonal ones."""
        parts, connections = self.elements(levels)
        zeros = jnp.zeros_like(levels[:, 0], dtype=float if self.is_real else complex)
        return sum((part.sum(axis=1) for part in parts), zeros), connections

    def elements(self, levels: Levels) -> tuple[list[jax.Array], list[Connections]]:
        """Return the same as `connect`, but with the diagonal as one unsummed array a bucket."""
        features = self.features(levels)
        parts = [_elements(bucket, features) for bucket in self.diagonal]
        return parts, [self._connections(bucket, levels, features) for bucket in self.buckets]

    def features(self, levels: Levels) -> jax.Array:
        """Return the one-site factors of which all matrix elements are made, shape (rows, n).

        Row (degree − 1) · sites + site holds the polynomial φ_degree of that site's level. The last
        row holds ones, and serves as padding.
        """
        if self.space.local_size == 2:
            rows = 1 - 2 * levels.T  # stays int8, which is an eighth of the memory traffic
        else:
            rows = jnp.asarray(polynomials(self.space.local_size))[1:, levels.T]
            rows = rows.reshape(-1, len(levels))
        return jnp.pad(rows, ((0, 1), (0, 0)), constant_values=1)

    def _connections(self, bucket: Bucket, levels: Levels, features: jax.Array) -> Connections:
        """Return a bucket's matrix elements, with zeros for changes that leave the space."""
        count = self.space.local_size
        wraps = tuple(
            take(levels.T, sites).T + shifts >= count
            for sites, shifts in zip(bucket.sites.T, bucket.shifts.T, strict=True)
        )
        elements = _elements(bucket, features)
        present = jnp.abs(elements.real) + jnp.abs(elements.imag) > bucket.floor
        if self.space.total is not None:
            wrapped = sum(wrap.astype(jnp.int32) for wrap in wraps)
            present &= count * wrapped == bucket.shifts.sum(axis=1, dtype=np.int32)
        found = Connections(bucket, elements, wraps)
        if self.space.constraint:
            moved = (levels[:, None] + found.full_shifts(self.space.sites)) % count
            present &= self.space.constraint(moved)
        return found._replace(elements=jnp.where(present, elements, 0))


def _elements(bucket: Bucket, features: jax.Array) -> jax.Array:
    """Return the matrix element of each of the bucket's changes, shape (n, changes)."""
    product = jnp.prod(take(features, bucket.rows), axis=2, dtype=features.dtype).astype(float)
    if bucket.weights.shape[1] > 4:
        return jnp.einsum("gp,gpn->ng", bucket.weights, product)
    pieces = bucket.weights[:, :, None] * product
    return sum((pieces[:, p] for p in range(1, pieces.shape[1])), pieces[:, 0]).T


def _size_class(size: int) -> int:
    """Return the class of a size, such that padding within a class costs little.

    Sizes up to 4 share a class. Each further class ends at the next power of two, so padding at
    most doubles a size.
    """
    return max(size - 1, 3).bit_length()


def _bucket(groups: list[tuple[String, Terms]], space: Space, real: bool) -> Bucket:
    """Pack pairs of a change and its matrix element into the padded arrays of one bucket."""
    pieces = max(len(element) for _, element in groups)
    factors = max(1, *(len(string) for _, element in groups for string in element))
    rows = np.full((len(groups), pieces, factors), (space.local_size - 1) * space.sites, np.int32)
    weights = np.zeros((len(groups), pieces), complex)
    for g, (_, element) in enumerate(groups):
        for p, (string, weight) in enumerate(element.items()):
            rows[g, p, : len(string)] = [(k - 1) * space.sites + site for site, k in string]
            weights[g, p] = weight
    shape = (len(groups), len(groups[0][0]), 2)
    changes = np.array([change for change, _ in groups], np.int32).reshape(shape)
    return Bucket(
        sites=changes[..., 0],
        shifts=changes[..., 1].astype(np.int8),
        rows=rows,
        weights=weights.real.copy() if real else weights,
        floor=ROUNDING * space.local_size * np.abs(weights).sum(axis=1),
    )
