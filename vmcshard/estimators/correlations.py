"""Observables of pairs of spins, and of pairs of bonds."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import Levels
from vmcshard.config.types import Graph
from vmcshard.errors import InputError
from vmcshard.estimators.local import Row
from vmcshard.estimators.observables import Context, Estimator, averaged, copies
from vmcshard.estimators.tiled import by_copy
from vmcshard.geometry import distances
from vmcshard.geometry.cluster import CellLattice
from vmcshard.models.ansatz import Ratios
from vmcshard.symmetry.cells import Cells

MOST_CORRELATED_SITES = 1024
MOST_CORRELATED_BONDS = 600
NAMES = ("correlations", "correlations_xx", "correlations_yy", "correlations_zz")


def _geometry(graph: Graph, bonds: Any) -> dict[str, Any]:
    """Return the labels that locate a result's entries: the bonds, and a lattice's positions."""
    found = {"bonds": np.reshape(bonds, (-1, 2)).astype(int)}
    return found | ({"positions": distances.compact_positions(graph)} if Cells.of(graph) else {})


def correlations(context: Context) -> Estimator:
    """Return the estimator for ⟨σ_i·σ_j⟩ of all pairs of sites, and for its xx, yy and zz parts."""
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
        parts.append((context.product(a, a), pairs))
        parts.append((context.product(a + a), np.arange(sites)[:, None]))

    averaging, mean = context.averaging, context.averaging.of_site_pairs(sites)

    def finish(means: np.ndarray) -> dict[str, Any]:
        found = {}
        for axis, row in zip(axes, context.unit**2 * means.reshape(len(axes), -1), strict=True):
            matrix = np.diag(row[len(pairs) :])
            matrix[pairs[:, 0], pairs[:, 1]] = matrix[pairs[:, 1], pairs[:, 0]] = row[: len(pairs)]
            found[axis] = matrix
        x, y, z = averaging.of_turned_pairs([found.get(axis, found["X"]) for axis in "XYZ"])
        signs = np.outer(context.signs, context.signs)
        x, y, z = mean(signs * x), mean(signs * y), mean(z)
        if averaging.singlet is not None:
            frame = np.outer(averaging.singlet, averaging.singlet)
            z = (z + frame * (x + y)) / 3
            x = y = frame * z
        return dict(zip(NAMES, (x + y + z, x, y, z), strict=True))

    graph, estimator = context.graph, copies(parts, space, finish)
    if Cells.of(graph):
        geometry = _geometry(graph, distances.nearest_bonds(graph))
        estimator = replace(estimator, labels={"correlations": geometry})
    return averaged(estimator, dict.fromkeys(NAMES, averaging.words()))


def total_spin(context: Context) -> Estimator:
    """Return the estimator for ⟨S²⟩ = S(S + 1), with S = σ/2 whatever the Hamiltonian's units.

    With a `singlet` in the averaging, it is the total spin in that singlet's frame: σˣ and σʸ are
    inverted on the sites that have −1 there.
    """
    estimator = correlations(context._replace(unit=0.5))

    def finish(means: np.ndarray) -> dict[str, Any]:
        found = estimator.finish(means)
        if context.averaging.singlet is None:
            return {"total_spin": found["correlations"].sum()}
        return {"total_spin": 3 * found["correlations_zz"].sum()}

    return replace(estimator, finish=finish, labels={})


def _bonds(context: Context) -> np.ndarray:
    """Return the bonds of the dimer correlations: those the unit cell lists, or the nearest."""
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


def dimer_correlations(context: Context) -> Estimator:
    """Return the estimator for ⟨B_a⟩ and ⟨B_a B_b⟩ − ⟨B_a⟩⟨B_b⟩, where B = σ_i·σ_j on a bond.

    ⟨B_a B_b⟩ is the overlap of the states B_a ψ and B_b ψ, so it needs only single bonds' local
    values.
    """
    space, bonds = context.space, _bonds(context)
    upper = np.triu_indices(len(bonds))
    parts = context.product("X", "X") + context.product("Y", "Y"), context.product("Z", "Z")
    estimator = copies([(part, bonds) for part in parts], space, None)
    of_bonds, of_pairs = context.averaging.of_bonds(bonds)

    def values(ratios: Ratios, rows: list[Row], levels: Levels, slots: jax.Array) -> jax.Array:
        transverse, along = (by_copy(row, len(bonds)) for row in rows[-2:])
        local = context.signs[bonds].prod(axis=1) * transverse + along
        return jnp.hstack([local, local.conj()[:, upper[0]] * local[:, upper[1]]]).real

    def finish(means: np.ndarray) -> dict[str, Any]:
        dimers, products = of_bonds(means[: len(bonds)]), np.zeros((len(bonds), len(bonds)))
        products[upper] = products[upper[::-1]] = means[len(bonds) :]
        connected = context.unit**4 * (of_pairs(products) - np.outer(dimers, dimers))
        return {"dimers": context.unit**2 * dimers, "dimer_correlations": connected}

    about = _geometry(context.graph, bonds) | {"averaged": context.averaging.words(rotations=False)}
    labels = dict.fromkeys(("dimers", "dimer_correlations"), about)
    room = estimator.sample_bytes + 64 * len(upper[0])
    return Estimator(
        values, estimator.operators, estimator.ratios, room, finish, labels, quadratic=True
    )
