"""A Jastrow factor as the walkers' guide, which is far cheaper than any model.

A change by the steps d has the ratio Π_i exp(d_i h_i) · exp(½ d v d), with the fields h = a + v l.
The last factor and the matrix element depend only on the levels of a few sites. So a CPU's kernel
gets their product for each combination of these levels, from `RateTables`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import Levels
from vmcshard.kernels.library import Kernels
from vmcshard.models.ansatz import Amplitudes, Guiding, Walked, Walkers
from vmcshard.models.compiled import CompiledModel, walked
from vmcshard.operators.algebra import polynomials
from vmcshard.operators.space import Space
from vmcshard.operators.tables import Bucket, Connections, Tables

if TYPE_CHECKING:
    from vmcshard.kernels.gpu.card import Card

_WIDEST_VECTOR = 8
_MOST_COMBINATIONS = 4096
"""If a matrix element depends on more combinations of levels, JAX serves better than a table."""


class Weights(NamedTuple):
    """The weights of log g = a·l + ½ l v l, for the levels l and a symmetric matrix v."""

    v: Any
    a: Any


class RateTables(NamedTuple):
    """The rate of each change c, as Σ_p weights[c, p] Π_f factors[rows[c, p, f]].

    Factor k · sites + i is exp(step · h_i) if site i has the level of kind k, and otherwise 0. A
    last factor is 1.
    """

    kinds: Any
    """The level and the step of each kind, shape (kinds, 2)."""
    buckets: list[tuple[Any, Any]]
    """The rows and the weights for each of the Hamiltonian's buckets."""

    @classmethod
    def of(cls, tables: Tables, v: np.ndarray) -> "RateTables | None":
        """Return the rates for a Hamiltonian's tables on the host, or None if too many."""
        space, kinds, buckets = tables.space, dict[tuple[int, int], int](), []
        for bucket in tables.buckets:
            found = [_combinations(bucket, number, space) for number in range(len(bucket.sites))]
            if not all(found):
                return None
            own = list(filter(None, found))
            shape = len(own), *np.max([levels.shape for _, levels, _, _ in own], axis=0).clip(1)
            rows, weights = np.full(shape, -1, np.int32), np.zeros(shape[:2])
            for c, (sites, levels, steps, sizes) in enumerate(own):
                pairs = zip(levels.ravel().tolist(), steps.ravel().tolist(), strict=True)
                numbers = np.reshape([kinds.setdefault(p, len(kinds)) for p in pairs], levels.shape)
                rows[c, : len(sizes), : len(sites)] = numbers * space.sites + sites
                among = (steps @ v[np.ix_(sites, sites)] * steps).sum(axis=1)
                weights[c, : len(sizes)] = sizes * np.exp(among / 2)
            buckets.append((rows, weights))
        for rows, _ in buckets:
            rows[rows < 0] = len(kinds) * space.sites
        return cls(np.array(list(kinds), np.int32).reshape(-1, 2), buckets)


def _combinations(bucket: Bucket, number: int, space: Space) -> tuple | None:
    """Return the sites on which a change's element depends, and the combinations that have one.

    For these follow the levels and the steps, of shape (combinations, sites), and the moduli of the
    elements. The result is None if there are too many to list.
    """
    size, (degrees, places) = space.local_size, np.divmod(bucket.rows[number], space.sites)
    is_used = degrees < size - 1
    sites = np.union1d(bucket.sites[number], places[is_used])
    if size ** len(sites) > _MOST_COMBINATIONS:
        return None
    levels, shifts = np.indices((size,) * len(sites)).reshape(len(sites), -1).T, 0 * sites
    shifts[np.searchsorted(sites, bucket.sites[number])] = bucket.shifts[number]
    own = levels[:, np.searchsorted(sites, places) * is_used]
    sizes = np.abs(
        polynomials(size)[(degrees + 1) * is_used, own].prod(axis=2) @ bucket.weights[number]
    )
    steps = (levels + shifts) % size - levels
    kept = (sizes > bucket.floor[number]) & ((steps.sum(axis=1) == 0) | (space.total is None))
    return sites, levels[kept], steps[kept], sizes[kept]


def _joined(arrays: list[jax.Array], fill: int) -> jax.Array:
    """Return the arrays' rows in one array, whose other axes are padded with `fill`."""
    shape = np.max([array.shape[1:] for array in arrays], axis=0)
    widths = ([(0, 0), *((0, n) for n in shape - array.shape[1:])] for array in arrays)
    padded = (jnp.pad(a, w, constant_values=fill) for a, w in zip(arrays, widths, strict=True))
    return jnp.concatenate(list(padded))


@dataclass(frozen=True)
class JastrowGuide(Guiding):
    """The ratios of a Jastrow factor, in JAX or in the kernels that are given."""

    weights: Weights
    rates: RateTables | None
    """The tables that the compiled kernels need."""
    space: Space
    kernels: Kernels | None = None
    card: "Card | None" = None

    def connected(
        self, levels: Levels, connections: Sequence[Connections], power: Any = None
    ) -> Amplitudes:
        v, a = self.weights
        fields, ratios = a + levels @ v, []
        for bucket, _, wraps in connections:
            steps = bucket.shifts - self.space.local_size * jnp.stack(wraps, axis=-1).astype(float)
            among = v[bucket.sites[:, :, None], bucket.sites[:, None]]
            felt = fields[:, bucket.sites] + (among * steps[:, :, None]).sum(axis=-1) / 2
            ratios.append(jnp.exp((steps * felt).sum(axis=-1)))
        logs = ((a + fields) * levels).sum(axis=1) / 2
        return Amplitudes(ratios, logs, jnp.zeros(len(levels), bool))

    def walk(self, tables: Tables, walkers: Walkers, by_moduli: bool) -> Walked | None:
        if self.card:
            return self._on_card(self.card, tables, walkers)
        if not (self.kernels and self.rates):
            return None
        spare = 0, -self.space.sites % _WIDEST_VECTOR
        v, a = jnp.pad(self.weights.v, ((0, 0), spare)), jnp.pad(self.weights.a, spare)
        powers = jnp.exp(jnp.vstack([v, -v, 0 * a]))
        arrays = v, a, powers, *jax.tree.leaves(self.rates)
        model = CompiledModel(self.kernels, self.space, arrays, {"buckets": len(tables.buckets)})
        return walked(model, "jastrow_interval", tables, walkers)

    def _on_card(self, card: "Card", tables: Tables, walkers: Walkers) -> Walked:
        """Follow the interval in the kernel of `kernels/gpu/walkers.py`."""
        (count, sites), (v, a), buckets = walkers.levels.shape, self.weights, tables.buckets
        one = (self.space.local_size - 1) * sites  # the row of the features that is always 1
        terms = [(b.rows[0], b.weights[0].real) for b in tables.diagonal]
        rows, weights = zip((jnp.full((1, 1), one), jnp.zeros(1)), *terms, strict=True)
        shared = {
            "v": v,
            "polynomials": polynomials(self.space.local_size),
            "length": walkers.length,
            "reference": walkers.reference,
            "diagonal_rows": _joined(list(rows), one).T,
            "diagonal_weights": jnp.concatenate(weights),
            "rows": _joined([b.rows for b in buckets], one).transpose(1, 2, 0),
            "weights": _joined([b.weights.real for b in buckets], 0).T,
            "floors": jnp.concatenate([b.floor for b in buckets]),
            "sites": _joined([b.sites for b in buckets], sites).T,
            "shifts": _joined([b.shifts for b in buckets], 0).T,
        }
        keys = jax.vmap(jax.random.fold_in, (0, None))(walkers.keys, walkers.number)
        own = {
            "levels": walkers.levels,
            "features": tables.features(walkers.levels).T.astype(float),
            "fields": a + walkers.levels @ v,
            "key": jax.lax.bitcast_convert_type(jax.random.key_data(keys), jnp.int32),
        }
        found = card.interval(shared, own)
        levels = found["levels"].astype(walkers.levels.dtype)
        return Walked(levels, found["log_weight"].reshape(count), found["hops"].reshape(count))
