"""The observables that have names. Each is some local values, and a function of their means."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np

from vmcshard.axes import Levels
from vmcshard.config import registry
from vmcshard.config.types import Graph
from vmcshard.errors import InputError
from vmcshard.estimators.local import Row
from vmcshard.estimators.tiled import by_copy, lanczos_moments, tiled
from vmcshard.models.ansatz import Ratios
from vmcshard.operators.algebra import Operator, factor, multiply_out, spin_matrix
from vmcshard.operators.space import Space
from vmcshard.operators.tables import Tables
from vmcshard.symmetry.cells import Cells

MOST_CORRELATED_SITES = 1024


class Context(NamedTuple):
    space: Space
    graph: nk.graph.AbstractGraph
    signs: np.ndarray
    """−1 on the sites of the sign rule, which inverts σˣ and σʸ there."""
    unit: float
    """1 for σ, and 1/2 for S."""
    hamiltonian: Tables
    energy: float
    batch: int


Values = Callable[[Ratios, list[Row], jax.Array], jax.Array]
"""(ratios, rows, levels) → real local values (n, columns). The Hamiltonian's row comes first, and
those of the recipe's own operators last."""


@dataclass(frozen=True)
class Recipe:
    values: Values
    operators: tuple[Tables, ...]
    """Each is Hermitian, since the samples are also blurred by their changes."""
    ratios: int
    """Amplitude ratios that one sample takes."""
    sample_bytes: int
    finish: Callable[[np.ndarray], dict[str, Any]]
    """From the columns' means to the named results."""


def recipe(name: str, context: Context) -> Recipe:
    return registry.load(registry.OBSERVABLES[name])(context)


def _product(local_size: int, *letters: str) -> Operator:
    """One string of letters for each site."""
    matrices = (
        np.linalg.multi_dot([np.eye(local_size), *(spin_matrix(local_size, a) for a in word)])
        for word in letters
    )
    factors = {site: factor(local_size, matrix) for site, matrix in enumerate(matrices)}
    return Operator.collect(local_size, multiply_out(factors, 1))


def _copies(parts: list[tuple[Operator, np.ndarray]], space: Space, finish: Any) -> Recipe:
    """With a column for each place of each operator."""
    operators = tuple(tiled(operator, places, space) for operator, places in parts)

    def values(ratios: Ratios, rows: list[Row], levels: Levels) -> jax.Array:
        pairs = zip(rows[-len(parts) :], parts, strict=True)
        return jnp.hstack([by_copy(row, len(levels), len(places)) for row, (_, places) in pairs])

    changes = sum(tables.changes for tables in operators)
    size = 64 * changes + 24 * sum(tables.pieces for tables in operators)
    return Recipe(values, operators, changes, size, finish)


def magnetization(context: Context) -> Recipe:
    space, sites = context.space, context.space.sites
    # In a sector of total Sz, ⟨σˣ⟩ = ⟨σʸ⟩ = 0.
    axes = "XYZ" if space.total is None else "Z"
    parts = [(_product(space.local_size, a), np.arange(sites)[:, None]) for a in axes]
    patterns = {"magnetization_squared": np.ones(sites)}
    if (sides := _sublattices(context.graph)) is not None:
        patterns["staggered_magnetization_squared"] = sides

    def values(ratios: Ratios, rows: list[Row], levels: Levels) -> jax.Array:
        local = by_site_only.values(ratios, rows, levels)
        means = local[:, -sites:] @ np.stack(list(patterns.values()), axis=1) / sites
        return jnp.concatenate([means**2, local], axis=1)

    def finish(means: np.ndarray) -> dict[str, Any]:
        by_site = np.zeros((sites, 3))
        by_site[:, -len(axes) :] = context.unit * means[len(patterns) :].reshape(-1, sites).T
        by_site[:, :2] *= context.signs[:, None]
        squares = dict(zip(patterns, context.unit**2 * means, strict=False))
        return {"magnetization": by_site, "mean_magnetization": by_site.mean(axis=0), **squares}

    by_site_only = _copies(parts, space, finish)
    return replace(by_site_only, values=values)


def _sublattices(graph: Graph) -> np.ndarray | None:
    if graph is None or not graph.n_edges:
        return None
    nearest = graph.to_igraph().subgraph_edges(
        np.flatnonzero(np.array(graph.edge_colors) == min(graph.edge_colors)), False
    )
    bipartite, sides = nearest.is_bipartite(return_types=True)
    return 1.0 - 2 * np.array(sides) if bipartite and nearest.is_connected() else None


def correlations(context: Context) -> Recipe:
    space, sites = context.space, context.space.sites
    if not 2 <= sites <= MOST_CORRELATED_SITES:
        raise InputError(
            f"All correlations are measured on 2 to {MOST_CORRELATED_SITES:,} sites, not {sites}. "
            "Measure the ones that you need as operators."
        )
    pairs = np.stack(np.triu_indices(sites, 1), axis=1)
    # In a sector of total Sz, ⟨σʸσʸ⟩ = ⟨σˣσˣ⟩.
    axes = "XYZ" if space.total is None else "XZ"
    parts = []
    for a in axes:
        parts.append((_product(space.local_size, a, a), pairs))
        parts.append((_product(space.local_size, a + a), np.arange(sites)[:, None]))

    def finish(means: np.ndarray) -> dict[str, Any]:
        found = {}
        for axis, row in zip(axes, context.unit**2 * means.reshape(len(axes), -1), strict=True):
            matrix = np.diag(row[len(pairs) :])
            matrix[pairs[:, 0], pairs[:, 1]] = matrix[pairs[:, 1], pairs[:, 0]] = row[: len(pairs)]
            found[axis] = matrix * (1 if axis == "Z" else np.outer(context.signs, context.signs))
        named = {f"correlations_{2 * a.lower()}": found.get(a, found["X"]) for a in "XYZ"}
        return {"correlations": sum(named.values()), **named}

    return _copies(parts, space, finish)


def momenta(graph: nk.graph.AbstractGraph) -> np.ndarray:
    """Those of the cluster, in Cartesian axes; with a basis, over two zones each way."""
    if (cells := Cells.of(graph)) is None:
        raise InputError(
            "The structure factor needs the sites' positions. Use a lattice (graph= in a script), "
            "or measure the correlations."
        )
    zones = 1 if cells.basis == 1 else 2
    steps = np.indices([zones * n for n in cells.extent]).reshape(len(cells.extent), -1)
    return np.linalg.solve(graph.basis_vectors, 2 * np.pi * steps / np.c_[cells.extent].T).T


def structure_factor(context: Context) -> Recipe:
    """S(q) = Σ_ij exp(i q·(r_i − r_j)) ⟨σ_i·σ_j⟩ / N, with the correlations that it comes from."""
    angles = momenta(context.graph) @ np.asarray(context.graph.positions).T
    recipe, waves = correlations(context), np.stack([np.cos(angles), np.sin(angles)])

    def finish(means: np.ndarray) -> dict[str, Any]:
        found = recipe.finish(means)
        for part in ("", "_zz"):
            sums = np.sum(waves @ found[f"correlations{part}"] * waves, axis=(0, 2))
            found[f"structure_factor{part}"] = sums / context.space.sites
        return found

    return replace(recipe, finish=finish)


def lanczos(context: Context) -> Recipe:
    """The lowest energy of (1 + αH)ψ, and how far it lies below that of ψ."""

    def values(ratios: Ratios, rows: list[Row], levels: Levels) -> jax.Array:
        return lanczos_moments(ratios, rows[0], context.energy, levels, context.batch)

    def finish(means: np.ndarray) -> dict[str, Any]:
        first, second, third = means
        variance, skew = second - first**2, third - 3 * first * second + 2 * first**3
        gain = 0.0
        if variance > 1e-24 * context.energy**2:
            half = skew / (2 * variance)
            root = math.sqrt(half**2 + variance)
            gain = variance / (half + root) if half > 0 else root - half
        return {"lanczos": context.energy + first - gain, "lanczos_gain": gain}

    changes = context.hamiltonian.changes
    size = changes * (3 * context.space.sites + 128) + 24 * context.hamiltonian.pieces
    return Recipe(values, (), changes * changes, size, finish)
