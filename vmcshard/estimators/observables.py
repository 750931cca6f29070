"""What an observable with a name is: some local values, and a function of their means."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np

from vmcshard.axes import Levels
from vmcshard.config import registry
from vmcshard.estimators.averaging import Averaging
from vmcshard.estimators.local import Row
from vmcshard.estimators.tiled import by_copy, tiled
from vmcshard.models.ansatz import Ratios
from vmcshard.operators.algebra import Operator, factor, multiply_out, spin_matrix
from vmcshard.operators.space import Space
from vmcshard.operators.tables import Tables


class Context(NamedTuple):
    space: Space
    graph: nk.graph.AbstractGraph
    signs: np.ndarray
    """−1 on the sites of the sign rule, which inverts σˣ and σʸ there."""
    unit: float
    """1 for σ, and 1/2 for S."""
    hamiltonian: Tables
    energy: float
    scale: float
    """The size of the Hamiltonian's off-diagonal terms."""
    batch: int
    averaging: Averaging = Averaging()


Values = Callable[[Ratios, list[Row], jax.Array, jax.Array], jax.Array]
"""(ratios, rows, levels, slots) → real local values (n, columns). The Hamiltonian's row comes
first, and those of the recipe's own operators last. Slots number the samples of a draw, alike on
every layout."""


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
    labels: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Of a result: the fields of `Average` that say what its entries are."""
    quadratic: bool = False
    """Whether it squares local values, so that a node of ψ counts."""
    unit: float = 1
    """The natural size of its results, which sets the rounding error of one that is zero."""


def averaged(recipe: Recipe, words: dict[str, str | None]) -> Recipe:
    """Return the recipe, with labels that say what each of these results is averaged over."""
    labels = {name: recipe.labels.get(name, {}) | {"averaged": words[name]} for name in words}
    return replace(recipe, labels=recipe.labels | labels)


def recipe(name: str, context: Context) -> Recipe:
    return registry.load(registry.OBSERVABLES[name])(context)


def product(local_size: int, *letters: str) -> Operator:
    """One string of letters for each site."""
    matrices = (
        np.linalg.multi_dot([np.eye(local_size), *(spin_matrix(local_size, a) for a in word)])
        for word in letters
    )
    factors = {site: factor(local_size, matrix) for site, matrix in enumerate(matrices)}
    return Operator.collect(local_size, multiply_out(factors, 1))


def copies(parts: list[tuple[Operator, np.ndarray]], space: Space, finish: Any) -> Recipe:
    """With a column for each place of each operator."""
    operators = tuple(tiled(operator, places, space) for operator, places in parts)

    def values(ratios: Ratios, rows: list[Row], levels: Levels, slots: jax.Array) -> jax.Array:
        pairs = zip(rows[-len(parts) :], parts, strict=True)
        return jnp.hstack(
            [by_copy(row, len(levels), len(places)) for row, (_, places) in pairs]
        ).real

    changes = sum(tables.changes for tables in operators)
    size = 64 * changes + 24 * sum(tables.pieces for tables in operators)
    return Recipe(values, operators, changes, size, finish)
