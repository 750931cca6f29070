"""Observables of pairs of spins, and of pairs of bonds."""

import itertools
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import Levels
from vmcshard.config.types import Graph
from vmcshard.errors import InputError
from vmcshard.estimators.local import Row
from vmcshard.estimators.observables import Context, Recipe, copies, product
from vmcshard.estimators.tiled import by_copy
from vmcshard.geometry import distances
from vmcshard.geometry.cluster import CellLattice
from vmcshard.models.ansatz import Ratios
from vmcshard.operators.algebra import Operator
from vmcshard.symmetry.cells import Cells

MOST_CORRELATED_SITES = 1024
MOST_CORRELATED_BONDS = 600


def _geometry(graph: Graph, bonds: Any) -> dict[str, np.ndarray]:
    found = {"bonds": np.reshape(bonds, (-1, 2)).astype(int)}
    return found | ({"positions": distances.compact_positions(graph)} if Cells.of(graph) else {})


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
        parts.append((product(space.local_size, a, a), pairs))
        parts.append((product(space.local_size, a + a), np.arange(sites)[:, None]))

    def finish(means: np.ndarray) -> dict[str, Any]:
        found = {}
        for axis, row in zip(axes, context.unit**2 * means.reshape(len(axes), -1), strict=True):
            matrix = np.diag(row[len(pairs) :])
            matrix[pairs[:, 0], pairs[:, 1]] = matrix[pairs[:, 1], pairs[:, 0]] = row[: len(pairs)]
            found[axis] = matrix * (1 if axis == "Z" else np.outer(context.signs, context.signs))
        named = {f"correlations_{2 * a.lower()}": found.get(a, found["X"]) for a in "XYZ"}
        return {"correlations": sum(named.values()), **named}

    graph, recipe = context.graph, copies(parts, space, finish)
    if Cells.of(graph) is None:
        return recipe
    return replace(
        recipe, labels={"correlations": _geometry(graph, distances.nearest_bonds(graph))}
    )


def structure_factor(context: Context) -> Recipe:
    """S(q) = Σ_ij exp(i q·(r_i − r_j)) ⟨σ_i·σ_j⟩ / N, with the correlations that it comes from."""
    if Cells.of(context.graph) is None:
        raise InputError(
            "The structure factor needs the sites' positions. Use a lattice (graph= in a script), "
            "or measure the correlations."
        )
    momenta = distances.momenta(context.graph)
    angles = momenta @ np.asarray(context.graph.positions).T
    recipe, waves = correlations(context), np.stack([np.cos(angles), np.sin(angles)])

    def finish(means: np.ndarray) -> dict[str, Any]:
        found = recipe.finish(means)
        for part in ("", "_zz"):
            sums = np.sum(waves @ found[f"correlations{part}"] * waves, axis=(0, 2))
            found[f"structure_factor{part}"] = sums / context.space.sites
        return found

    zone = {"momenta": momenta, "vectors": distances.vectors_of(context.graph)}
    labels = recipe.labels | {"structure_factor": zone, "structure_factor_zz": zone}
    return replace(recipe, finish=finish, labels=labels)


def total_spin(context: Context) -> Recipe:
    """⟨S²⟩ = S(S + 1), with S = σ/2 whatever the Hamiltonian's units."""
    recipe = correlations(context._replace(unit=0.5))

    def finish(means: np.ndarray) -> dict[str, Any]:
        return {"total_spin": recipe.finish(means)["correlations"].sum()}

    return replace(recipe, finish=finish, labels={})


def _bonds(context: Context) -> np.ndarray:
    graph = context.graph
    if graph is None or not graph.n_edges or context.space.constraint:
        raise InputError(
            "Dimer correlations need bonds (graph= in a script) and a space with no constraint. "
            "Measure the ones that you need as operators."
        )
    named = isinstance(graph, CellLattice) and graph.cluster.cell.bonds
    bonds = np.array(graph.edges() if named else distances.nearest_bonds(graph))
    if len(bonds) > MOST_CORRELATED_BONDS:
        raise InputError(
            f"All dimer correlations are measured on up to {MOST_CORRELATED_BONDS} bonds, not "
            f"{len(bonds):,}. Measure the ones that you need as operators."
        )
    return bonds


def dimer_correlations(context: Context) -> Recipe:
    """⟨B_a B_b⟩ − ⟨B_a⟩⟨B_b⟩ for B = σ_i·σ_j, from the overlaps of the states B_a ψ."""
    space, bonds = context.space, _bonds(context)
    upper, size = np.triu_indices(len(bonds)), space.local_size
    across = (product(size, axis, axis).terms.items() for axis in "XY")
    parts = Operator.collect(size, itertools.chain(*across)), product(size, "Z", "Z")
    recipe = copies([(part, bonds) for part in parts], space, None)

    def values(ratios: Ratios, rows: list[Row], levels: Levels, slots: jax.Array) -> jax.Array:
        transverse, along = (by_copy(row, len(levels), len(bonds)) for row in rows[-2:])
        local = context.signs[bonds].prod(axis=1) * transverse + along
        return jnp.hstack([local, local.conj()[:, upper[0]] * local[:, upper[1]]]).real

    def finish(means: np.ndarray) -> dict[str, Any]:
        dimers, products = means[: len(bonds)], np.zeros((len(bonds), len(bonds)))
        products[upper] = products[upper[::-1]] = means[len(bonds) :]
        connected = context.unit**4 * (products - np.outer(dimers, dimers))
        return {"dimers": context.unit**2 * dimers, "dimer_correlations": connected}

    labels = dict.fromkeys(("dimers", "dimer_correlations"), _geometry(context.graph, bonds))
    room = recipe.sample_bytes + 64 * len(upper[0])
    return Recipe(values, recipe.operators, recipe.ratios, room, finish, labels, quadratic=True)
