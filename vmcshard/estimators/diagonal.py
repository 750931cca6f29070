"""Observables that are functions of the spins along z, as forward walking needs them.

Other components are given where a symmetry tells them: they vanish at fixed total Sz, and equal
those along z in a singlet.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vmcshard.config.run import ORDER, WITH_CORRELATIONS
from vmcshard.estimators import correlations, order
from vmcshard.estimators.averaging import orbits_of_pairs
from vmcshard.estimators.magnetization import binder_cumulants, sublattices
from vmcshard.estimators.observables import Context, estimator_for
from vmcshard.operators.algebra import Operator, String, polynomials
from vmcshard.operators.tables import Tables

_Z, _X, _I_Y = 1, 2, 3
"""The codes of σᶻ, σˣ and iσʸ in an `Operator` of spins 1/2."""


@dataclass(frozen=True)
class Diagonal:
    """The way to measure an observable on weighted configurations."""

    means: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """The function from levels (n, sites), and weights that add up to 1, to some real means."""
    columns: int
    """The number of these means."""
    finish: Callable[[np.ndarray], dict[str, Any]]
    """The function that turns them into the results, by name."""
    labels: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The fields of `Average` that say what a result's entries are, by the result's name."""


def _spins(context: Context, levels: np.ndarray) -> np.ndarray:
    return 2 * context.unit * (context.space.spin - levels)


def _patterns(context: Context, name: str) -> tuple[list[str], np.ndarray]:
    """Return the names of a uniform and any staggered quantity, and each site's factors."""
    sites, sides = context.space.sites, sublattices(context.graph)
    if sides is None:
        return [name], np.ones((sites, 1)) / sites
    return [name, f"staggered_{name}"], np.column_stack([np.ones(sites), sides]) / sites


def magnetization(context: Context) -> Diagonal:
    """Return the magnetisation, whose x and y are NaN unless a conserved parity makes them 0."""
    space, (names, factors) = context.space, _patterns(context, "magnetization_squared")
    mean, buckets = context.averaging.of_sites(space.sites), context.hamiltonian.buckets
    is_even = space.local_size == 2 and not any(bucket.sites.shape[1] % 2 for bucket in buckets)
    is_singlet = context.averaging.singlet is not None
    across = 0 if is_even or is_singlet or space.total is not None else np.nan

    def means(levels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        spins = _spins(context, levels)
        return np.concatenate([weights @ (spins @ factors) ** 2, weights @ spins])

    def finish(means: np.ndarray) -> dict[str, Any]:
        along = mean(means[len(names) :]) * (not is_singlet)
        by_site = np.column_stack([np.full((space.sites, 2), across), along])
        squares = dict(zip(names, means, strict=False))
        return {"magnetization": by_site, "mean_magnetization": by_site.mean(axis=0), **squares}

    labels = {"magnetization": {"averaged": context.averaging.words()}}
    return Diagonal(means, len(names) + space.sites, finish, labels)


def binder(context: Context) -> Diagonal:
    names, factors = _patterns(context, "binder")

    def means(levels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        squares = (_spins(context, levels) @ np.sign(factors)) ** 2
        return weights @ np.hstack([squares, squares**2])

    return Diagonal(means, 2 * len(names), lambda means: binder_cumulants(names, means))


def _of_pairs(context: Context, name: str) -> Diagonal:
    """Return the correlations, and what the observable of that `name` makes of them."""
    sites, singlet = context.space.sites, context.averaging.singlet
    moves = np.array([np.arange(sites), *context.averaging.generators])
    orbits = orbits_of_pairs(moves)
    sizes = np.bincount(orbits)
    extended = dict if name == "correlations" else order.from_correlations(context, name == ORDER)

    def means(levels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        spins = _spins(context, levels) * np.sqrt(weights)[:, None]
        return np.bincount(orbits, (spins.T @ spins).ravel()) / sizes

    def finish(means: np.ndarray) -> dict[str, Any]:
        z = means[orbits].reshape(sites, sites)
        found = {"correlations_zz": z}
        if singlet is not None:
            x = np.outer(singlet, singlet) * z
            found = dict(zip(correlations.NAMES, (z + 2 * x, x, x, z), strict=True))
        return extended(found)

    return Diagonal(means, len(sizes), finish, estimator_for(name, context).labels)


def named(name: str, context: Context) -> Diagonal | None:
    """Return the built-in observable of that name, or None if it has no diagonal part."""
    if name in WITH_CORRELATIONS:
        return _of_pairs(context, name)
    makers = {"magnetization": magnetization, "binder": binder}
    return makers[name](context) if name in makers else None


def of_function(name: str, values: Callable[[np.ndarray], np.ndarray], is_real: bool) -> Diagonal:
    """Return the observable that has these values on rows of levels."""

    def means(levels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        mean = weights @ values(levels)
        return np.array([mean.real, mean.imag])

    return Diagonal(means, 2, lambda means: {name: means[0] if is_real else means @ [1, 1j]})


def _along_z(operator: Operator, frame: np.ndarray) -> Operator | None:
    """Return the diagonal operator with the same mean in a singlet, if this has pairs of spins 1/2.

    `frame` is `Averaging.singlet`.
    """
    if operator.local_size > 2 or any(len(string) > 2 for string in operator.terms):
        return None
    pairs: list[tuple[String, complex]] = [((), operator.constant)]
    for string, weight in operator.terms.items():
        if len(string) == 2 and string[0][1] == string[1][1]:
            (i, code), (j, _) = string
            factor = {_Z: 1, _X: frame[i] * frame[j], _I_Y: -frame[i] * frame[j]}[code]
            pairs.append((((i, _Z), (j, _Z)), factor * weight))
    return Operator.collect(2, pairs)


def of_operator(name: str, given: Operator, context: Context) -> Diagonal | None:
    """Return the operator as a diagonal observable, or None if neither it nor its mean is one."""
    operator: Operator | None = given
    if any(given.by_change):
        singlet = context.averaging.singlet
        operator = None if singlet is None else _along_z(given, singlet)
    if operator is None:
        return None
    buckets, table = Tables.of(operator, context.space).diagonal, polynomials(given.local_size)

    def values(levels: np.ndarray) -> np.ndarray:
        features = np.vstack([*table[1:, levels.T], np.ones(len(levels))])
        parts = (b.weights[0] @ features[b.rows[0]].prod(axis=1) for b in buckets)
        return sum(parts, np.zeros(len(levels)))

    return of_function(name, values, operator.is_real)
