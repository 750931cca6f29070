"""The structure factor of a lattice, and the order parameter that its peak gives."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from vmcshard.config.run import ORDER
from vmcshard.errors import InputError
from vmcshard.estimators.correlations import correlations
from vmcshard.estimators.jackknife import Average, highest
from vmcshard.estimators.observables import Context, Estimator
from vmcshard.geometry import distances, zones
from vmcshard.symmetry.cells import Cells

Results = dict[str, Any]
# The suffixes of the results for the whole product σ·σ, and for its zz part.
_PARTS = "", "_zz"


def from_correlations(context: Context, has_order: bool) -> Callable[[Results], Results]:
    """Return the function that adds the structure factor to results that hold correlations.

    With `has_order` it also adds m² = S(Q)/N at the peak Q, and the correlation ratio
    1 − S(Q + δq)/S(Q), averaged over the lattice's shortest steps δq in momentum.
    """
    mesh, steps = zones.Zones(context.graph), zones.shortest_steps(context.graph)

    def extended(found: Results) -> Results:
        for part in (part for part in _PARTS if f"correlations{part}" in found):
            matrix = found[f"correlations{part}"]
            found[f"structure_factor{part}"] = values = mesh.transform(matrix)
            if not has_order:
                continue
            top = highest(values, mesh.momenta)
            waves = np.exp(1j * (mesh.momenta[top] + steps) @ context.graph.positions.T)
            beside = (waves @ matrix * waves.conj()).real.sum() / len(matrix)
            found[f"{ORDER}{part}"] = values[top] / len(matrix)
            with np.errstate(all="ignore"):  # a single cell has no step
                found[f"correlation_ratio{part}"] = 1 - beside / (len(steps) * values[top])
        return found

    return extended


def structure_factor(context: Context, has_order: bool = False) -> Estimator:
    """Return the estimator for S(q) = Σ_ij exp(i q·(r_i − r_j)) ⟨σ_i·σ_j⟩ / N.

    Its results also hold the zz part of S(q), and the correlations that both come from.
    """
    if Cells.of(context.graph) is None:
        raise InputError(
            "The structure factor needs the sites' positions. Use a lattice (graph= in a script), "
            "or measure the correlations."
        )
    estimator, extended = correlations(context), from_correlations(context, has_order)
    words: Results = {"averaged": context.averaging.words()}
    zone = {
        "momenta": zones.Zones(context.graph).momenta,
        "vectors": distances.vectors_of(context.graph),
    }
    labels = {f"structure_factor{part}": zone | words for part in _PARTS}
    labels |= {f"{ORDER}{part}": words for part in _PARTS if has_order}
    return replace(
        estimator,
        finish=lambda means: extended(estimator.finish(means)),
        labels=estimator.labels | labels,
    )


def order_parameter(context: Context) -> Estimator:
    """Return the estimator for the order parameter and the correlation ratio, and for S(q)."""
    return structure_factor(context, has_order=True)


def with_momenta(found: dict[str, Average]) -> dict[str, Average]:
    """Return one observable's results, with the momentum of its peak in each order parameter."""
    for part in _PARTS:
        order, factor = found.get(f"{ORDER}{part}"), found.get(f"structure_factor{part}")
        if order and factor and factor.momenta is not None:
            momentum = factor.momenta[highest(factor.mean, factor.momenta)]
            found = found | {f"{ORDER}{part}": replace(order, momentum=momentum)}
    return found
