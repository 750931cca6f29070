"""The form of a named observable: the local values to average, and a function of their means."""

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
from vmcshard.operators.algebra import Operator, spin_product
from vmcshard.operators.axis import Axis, along
from vmcshard.operators.space import Space
from vmcshard.operators.tables import Tables


class Context(NamedTuple):
    """The facts about a run from which an observable's estimator is built."""

    space: Space
    graph: nk.graph.AbstractGraph
    signs: np.ndarray
    """The factor of σˣ and σʸ on each site: −1 on the sites of the sign rule, and 1 elsewhere."""
    unit: float
    """The factor of each spin operator: 1 for results in terms of σ, and 1/2 in terms of S."""
    hamiltonian: Tables
    energy: float
    """An estimate of the state's energy, about which moments of the Hamiltonian are taken."""
    scale: float
    """The size of the Hamiltonian's off-diagonal terms."""
    batch: int
    """The most configurations whose local values are computed at once."""
    averaging: Averaging = Averaging()
    axis: Axis = ()
    """The axis along which the model's spins are quantised, if that is not z."""

    def product(self, *letters: str) -> Operator:
        """Return a product of spin matrices on the sites 0, 1, ..., along the user's axes.

        So ``product("X", "X")`` is σˣ₀σˣ₁, and ``product("XX")`` is (σˣ₀)².
        """
        size = self.space.local_size
        return along(
            self.axis, Operator.collect(size, spin_product(size, dict(enumerate(letters))))
        )


Values = Callable[[Ratios, list[Row], jax.Array, jax.Array], jax.Array]
"""A function from (ratios, rows, levels, slots) to real local values, shape (n, columns).

In `rows`, the Hamiltonian's row comes first, and those of the estimator's own operators last.
`slots` numbers the samples of a draw, in the same way on every layout of devices.
"""


@dataclass(frozen=True)
class Estimator:
    """The way to measure an observable: average the columns of `values`, then call `finish`."""

    values: Values
    operators: tuple[Tables, ...]
    """The operators whose rows `values` needs. Each must be Hermitian, since the samples are also
    blurred by their changes."""
    ratios: int
    """The number of amplitude ratios that one sample takes."""
    sample_bytes: int
    """The memory that one sample takes while its values are computed."""
    finish: Callable[[np.ndarray], dict[str, Any]]
    """The function that turns the columns' means into the results, by name."""
    labels: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The fields of `Average` that say what a result's entries are, by the result's name."""
    quadratic: bool = False
    """Whether it multiplies local values together. Configurations on which ψ is zero then still
    contribute to its means."""
    unit: float = 1
    """The natural size of its results, which sets the rounding error of one that is zero."""


def averaged(estimator: Estimator, words: dict[str, str | None]) -> Estimator:
    """Return the estimator, with labels that say what each of these results is averaged over."""
    labels = {name: estimator.labels.get(name, {}) | {"averaged": words[name]} for name in words}
    return replace(estimator, labels=estimator.labels | labels)


def estimator_for(name: str, context: Context) -> Estimator:
    """Return the estimator of the observable that is registered under `name`."""
    return registry.load(registry.OBSERVABLES[name])(context)


def copies(parts: list[tuple[Operator, np.ndarray]], space: Space, finish: Any) -> Estimator:
    """Return an estimator that measures small operators on many tuples of sites.

    Each part is an operator and its places, as `tiled` takes them. The values have a column for
    each place of each operator, in that order.
    """
    operators = tuple(tiled(operator, places, space) for operator, places in parts)

    def values(ratios: Ratios, rows: list[Row], levels: Levels, slots: jax.Array) -> jax.Array:
        pairs = zip(rows[-len(parts) :], parts, strict=True)
        return jnp.hstack([by_copy(row, len(places)) for row, (_, places) in pairs]).real

    changes = sum(tables.changes for tables in operators)
    size = 64 * changes + 24 * sum(tables.pieces for tables in operators)
    return Estimator(values, operators, changes, size, finish)
