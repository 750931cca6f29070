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
from vmcshard.estimators.observables import Context, Recipe, copies, product
from vmcshard.geometry import distances
from vmcshard.models.ansatz import Ratios


def magnetization(context: Context) -> Recipe:
    space, sites = context.space, context.space.sites
    # In a sector of total Sz, ⟨σˣ⟩ = ⟨σʸ⟩ = 0.
    axes = "XYZ" if space.total is None else "Z"
    parts = [(product(space.local_size, a), np.arange(sites)[:, None]) for a in axes]
    patterns = {"magnetization_squared": np.ones(sites)}
    if (sides := _sublattices(context.graph)) is not None:
        patterns["staggered_magnetization_squared"] = sides

    def values(ratios: Ratios, rows: list[Row], levels: Levels, slots: jax.Array) -> jax.Array:
        local = by_site_only.values(ratios, rows, levels, slots)
        means = local[:, -sites:] @ np.stack(list(patterns.values()), axis=1) / sites
        return jnp.concatenate([means**2, local], axis=1)

    def finish(means: np.ndarray) -> dict[str, Any]:
        by_site = np.zeros((sites, 3))
        by_site[:, -len(axes) :] = context.unit * means[len(patterns) :].reshape(-1, sites).T
        by_site[:, :2] *= context.signs[:, None]
        squares = dict(zip(patterns, context.unit**2 * means, strict=False))
        return {"magnetization": by_site, "mean_magnetization": by_site.mean(axis=0), **squares}

    by_site_only = copies(parts, space, finish)
    return replace(by_site_only, values=values)


def _sublattices(graph: Graph) -> np.ndarray | None:
    if graph is None or not graph.n_edges:
        return None
    nearest = nk.graph.Graph(distances.nearest_bonds(graph), graph.n_nodes).to_igraph()
    bipartite, sides = nearest.is_bipartite(return_types=True)
    return 1.0 - 2 * np.array(sides) if bipartite and nearest.is_connected() else None


def binder(context: Context) -> Recipe:
    """1 − ⟨m⁴⟩ / 3⟨m²⟩² of the magnetisation along z: 2/3 in an ordered phase, and else 0."""
    space, patterns = context.space, {"binder": np.ones(context.space.sites)}
    if (sides := _sublattices(context.graph)) is not None:
        patterns["staggered_binder"] = sides

    def values(ratios: Ratios, rows: list[Row], levels: Levels, slots: jax.Array) -> jax.Array:
        means = (space.spin - levels) @ np.stack(list(patterns.values()), axis=1) / space.sites
        return jnp.hstack([means**2, means**4])

    def finish(means: np.ndarray) -> dict[str, Any]:
        second, fourth = means.reshape(2, -1)
        with np.errstate(invalid="ignore"):  # it is undefined at total_sz = 0
            return dict(zip(patterns, 1 - fourth / (3 * second**2), strict=True))

    return Recipe(values, (), 0, 16 * space.sites, finish)
