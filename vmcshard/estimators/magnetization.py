"""Observables of single spins, and of their sums."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np

from vmcshard.axes import Levels
from vmcshard.config.types import Graph
from vmcshard.estimators.local import Row
from vmcshard.estimators.observables import Context, Estimator, averaged, copies
from vmcshard.estimators.tiled import by_copy
from vmcshard.geometry import distances
from vmcshard.models.ansatz import Ratios
from vmcshard.models.layers import abs2
from vmcshard.operators.algebra import Operator


def magnetization(context: Context) -> Estimator:
    """Return the estimator for each site's ⟨σ⟩, their mean, and the squared magnetisation along z.

    The square is ⟨m²⟩ for m = Σ σᶻ / N. A bipartite graph also gets that of the staggered
    magnetisation.
    """
    space, sites, averaging = context.space, context.space.sites, context.averaging
    # In a sector of total Sz, ⟨σˣ⟩ = ⟨σʸ⟩ = 0.
    axes = "XYZ" if space.total is None else "Z"
    parts = [(context.product(a), np.arange(sites)[:, None]) for a in axes]
    patterns = {"magnetization_squared": np.ones(sites)}
    if (sides := sublattices(context.graph)) is not None:
        patterns["staggered_magnetization_squared"] = sides
    if averaging.singlet is not None:
        return _of_singlet(context, sides)
    mean = averaging.of_sites(sites)

    factors, count = np.stack(list(patterns.values()), axis=1) / sites, len(parts)
    parts = _pairs_along_z(context) * bool(context.axis) + parts

    def values(ratios: Ratios, rows: list[Row], levels: Levels, slots: jax.Array) -> jax.Array:
        local = jnp.hstack([by_copy(row, sites) for row in rows[-count:]]).real
        squares = (
            _squares(rows[:-count], factors) if context.axis else (local[:, -sites:] @ factors) ** 2
        )
        return jnp.concatenate([squares.real, local], axis=1)

    def finish(means: np.ndarray) -> dict[str, Any]:
        by_site = np.zeros((sites, 3))
        by_site[:, -len(axes) :] = context.unit * means[len(patterns) :].reshape(-1, sites).T
        by_site = averaging.of_turned_spins(by_site)
        by_site[:, :2] *= context.signs[:, None]
        by_site = np.column_stack(list(map(mean, by_site.T)))
        squares = dict(zip(patterns, context.unit**2 * means, strict=False))
        return {"magnetization": by_site, "mean_magnetization": by_site.mean(axis=0), **squares}

    estimator = replace(copies(parts, space, finish), values=values)
    return averaged(estimator, {"magnetization": averaging.words()})


def _pairs_along_z(context: Context) -> list[tuple[Operator, np.ndarray]]:
    """Return the parts of a squared sum of σᶻ, for a model in which that is not diagonal."""
    sites = context.space.sites
    pairs = np.stack(np.triu_indices(sites, 1), axis=1)
    return [(context.product("ZZ"), np.arange(sites)[:, None]), (context.product("Z", "Z"), pairs)]


def _squares(rows: list[Row], factors: np.ndarray) -> jax.Array:
    """Return the local value of each (Σ factors · σᶻ)². The rows end with `_pairs_along_z`."""
    products = factors[np.stack(np.triu_indices(len(factors), 1))].prod(axis=0)
    on_sites = by_copy(rows[-2], len(factors)) @ factors**2
    return on_sites + 2 * by_copy(rows[-1], len(products)) @ products


def _whole_vector(context: Context, sides: np.ndarray | None, finish: Any) -> Estimator:
    """Return an estimator for ⟨M²⟩/N² and ⟨M⁴⟩/N⁴ in a singlet, for the vector M = Σ sides · σ.

    `sides` holds each site's sublattice as ±1. Without it, both columns are zero. `finish` is the
    estimator's own.
    """
    space, sites, size = context.space, context.space.sites, context.space.local_size
    if sides is None:
        return Estimator(lambda _, __, levels, ___: jnp.zeros((len(levels), 2)), (), 0, 16, finish)
    pairs = np.stack(np.triu_indices(sites, 1), axis=1)
    across = context.product("X", "X") + context.product("Y", "Y")
    estimator = copies([(across, pairs)], space, finish)
    factors = 2 * (sides * context.signs * context.averaging.singlet)[pairs].prod(axis=1)

    def values(ratios: Ratios, rows: list[Row], levels: Levels, slots: jax.Array) -> jax.Array:
        z = 2 * (space.spin - levels)
        on_sites = (size**2 - 1 - z**2).sum(axis=1)
        square = by_copy(rows[-1], len(pairs)) @ factors + on_sites + (z @ sides) ** 2
        return jnp.stack([square.real / sites**2, abs2(square) / sites**4], axis=1)

    return replace(estimator, values=values)


def _of_singlet(context: Context, sides: np.ndarray | None) -> Estimator:
    """Return the estimator of `magnetization` for a singlet.

    A singlet has no magnetic moment, and each axis has a third of its staggered order.
    """

    def finish(means: np.ndarray) -> dict[str, Any]:
        found = {"magnetization": np.zeros((context.space.sites, 3))}
        found |= {"mean_magnetization": np.zeros(3), "magnetization_squared": np.zeros(())[()]}
        order = {"staggered_magnetization_squared": context.unit**2 * means[0] / 3}
        return found if sides is None else found | order

    words = context.averaging.words(spatial=False)
    return averaged(
        _whole_vector(context, sides, finish), dict.fromkeys(finish(np.zeros(2)), words)
    )


def _binder_of_singlet(context: Context, sides: np.ndarray) -> Estimator:
    """Return the estimator of `binder` for a singlet, from the moments of the whole vector M.

    Averaged over all axes, ⟨M_z⁴⟩ is (3⟨M⁴⟩ − 16⟨M²⟩)/15, since M's components do not commute.
    """

    def finish(means: np.ndarray) -> dict[str, Any]:
        second, fourth = means[0] / 3, (3 * means[1] - 16 * means[0] / context.space.sites**2) / 15
        return {"binder": np.float64(np.nan), "staggered_binder": 1 - fourth / (3 * second**2)}

    estimator = replace(_whole_vector(context, sides, finish), quadratic=True)
    return averaged(estimator, {"staggered_binder": context.averaging.words(spatial=False)})


def sublattices(graph: Graph) -> np.ndarray | None:
    """Return each site's sublattice as ±1, or None unless the nearest bonds define just two."""
    if graph is None or not graph.n_edges:
        return None
    nearest = nk.graph.Graph(distances.nearest_bonds(graph), graph.n_nodes).to_igraph()
    bipartite, sides = nearest.is_bipartite(return_types=True)
    return 1.0 - 2 * np.array(sides) if bipartite and nearest.is_connected() else None


def binder_cumulants(names: list[str], means: np.ndarray) -> dict[str, Any]:
    """Return 1 − ⟨m⁴⟩ / 3⟨m²⟩² under each name. `means` holds every ⟨m²⟩, and then every ⟨m⁴⟩."""
    second, fourth = means.reshape(2, -1)
    with np.errstate(invalid="ignore"):  # it is undefined at total_sz = 0
        return dict(zip(names, 1 - fourth / (3 * second**2), strict=True))


def binder(context: Context) -> Estimator:
    """Return the estimator for the Binder cumulant 1 − ⟨m⁴⟩ / 3⟨m²⟩² of the magnetisation along z.

    It tends to 2/3 in a phase with Ising order, and to 0 in a disordered one. It is NaN where m is
    always 0. A bipartite graph also gets the cumulant of the staggered magnetisation.
    """
    space, patterns = context.space, {"binder": np.ones(context.space.sites)}
    if (sides := sublattices(context.graph)) is not None:
        patterns["staggered_binder"] = sides
        if context.averaging.singlet is not None:
            return _binder_of_singlet(context, sides)

    factors = np.stack(list(patterns.values()), axis=1) / space.sites

    def values(ratios: Ratios, rows: list[Row], levels: Levels, slots: jax.Array) -> jax.Array:
        means = (space.spin - levels) @ factors
        return jnp.hstack([means**2, means**4])

    def finish(means: np.ndarray) -> dict[str, Any]:
        return binder_cumulants(list(patterns), means)

    def off_the_axis(
        ratios: Ratios, rows: list[Row], levels: Levels, slots: jax.Array
    ) -> jax.Array:
        squares = _squares(rows, factors)
        return jnp.hstack([squares.real, abs2(squares)])

    if context.axis:
        return replace(
            copies(_pairs_along_z(context), space, finish), values=off_the_axis, quadratic=True
        )
    return Estimator(values, (), 0, 16 * space.sites, finish)
