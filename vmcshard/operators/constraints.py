"""The constraints that a NetKet Hilbert space puts on configurations, besides a fixed total Sz."""

import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np

from vmcshard.batching import ceil_div
from vmcshard.errors import InputError
from vmcshard.parallel import mesh

_kinds = nk.hilbert.constraint
_BATCH = 1024


class _OfFunction(nk.hilbert.constraint.DiscreteHilbertConstraint):
    """A NetKet constraint that wraps a plain function from spins (batch, sites) to booleans."""

    function: Callable = nk.utils.struct.field(pytree_node=False)

    def __init__(self, function: Callable) -> None:
        self.function = function

    def __call__(self, spins: jax.Array) -> jax.Array:
        return self.function(spins.reshape(-1, spins.shape[-1])).reshape(spins.shape[:-1])

    def __hash__(self) -> int:
        return hash(self.function)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _OfFunction) and other.function is self.function


def added(hilbert: nk.hilbert.HomogeneousHilbert, given: Any) -> nk.hilbert.Spin:
    """Return a spin space like `hilbert` whose configurations must also satisfy `given`.

    `given` is a NetKet constraint, or a function from spins (batch, sites) to booleans.
    """
    if not callable(given):
        raise InputError(
            "constraint must return a NetKet constraint, or a function from spins (batch, sites) "
            f"to whether each is allowed, not {type(given).__name__}."
        )
    own = given if isinstance(given, _kinds.DiscreteHilbertConstraint) else _OfFunction(given)
    both = _kinds.ExtraConstraint(hilbert.constraint, own) if hilbert.constrained else own
    return nk.hilbert.Spin((hilbert.local_size - 1) / 2, hilbert.size, constraint=both)


def split(constraint: Any) -> tuple[float | None, list[Callable]]:
    """Split a NetKet constraint into a fixed sum of the spins' values and a list of conditions.

    The sum is None if the constraint is not known to fix one. Constraints that NetKet has
    combined stay a single condition.
    """
    if type(constraint) is _kinds.SumConstraint:
        return constraint.sum_value, []
    if type(constraint) is _kinds.SumOnPartitionConstraint:
        return sum(constraint.sum_values), [constraint]
    return None, [constraint] * (constraint is not None)


@dataclass(frozen=True)
class Constraint:
    """The conditions that a configuration must satisfy, wrapped so that they take levels.

    The conditions themselves take the Hilbert space's spin values, shape (batch, sites).
    """

    conditions: tuple[Callable, ...]
    values: tuple[int, ...]
    """The spin value that the Hilbert space gives each level."""
    sites: int

    def __hash__(self) -> int:
        return id(self.conditions[0])  # a user's class need have no hash

    def __call__(self, levels: jax.Array) -> jax.Array:
        """Return whether each configuration (..., sites) is allowed. JAX can trace this."""
        first, second = self.values[:2]
        spins = (first + (second - first) * levels).astype(np.int8).reshape(-1, self.sites)
        answers = [jnp.asarray(condition(spins)) for condition in self.conditions]
        if any(answer.shape != (len(spins),) or answer.dtype != bool for answer in answers):
            raise InputError(
                "A constraint must map spins (batch, sites) to one True or False for each. Reduce "
                "over the last axis, as with jnp.all(..., axis=-1)."
            )
        return functools.reduce(jnp.logical_and, answers).reshape(levels.shape[:-1])

    @functools.cached_property
    def _compiled(self) -> Callable:
        return jax.jit(lambda levels: self(levels))

    def holds(self, levels: np.ndarray) -> np.ndarray:
        """Return whether each configuration (..., sites) is allowed, on the host."""
        rows = levels.reshape(-1, self.sites)
        batches = np.resize(rows, (ceil_div(len(rows), _BATCH), _BATCH, self.sites))
        try:
            with mesh.on_this_process():
                found = np.concatenate([np.asarray(self._compiled(batch)) for batch in batches])
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                "The constraint must be written with jax.numpy, for spins of shape (batch, "
                f"{self.sites}). It fails with {type(error).__name__}: {str(error)[:300]}"
            ) from error
        return found[: len(rows)].reshape(levels.shape[:-1])

    def digest(self, allowed: np.ndarray) -> str:
        """Return a hash of the `allowed` configurations, and of which nearby ones are allowed.

        This identifies a constraint by its behaviour. Stored runs hold the hash.
        """
        rng, moved = np.random.default_rng(0), np.resize(allowed, (8 * _BATCH, self.sites))
        for _ in range(2):
            places = np.arange(len(moved)), rng.integers(self.sites, size=len(moved))
            moved[places] = rng.integers(len(self.values), size=len(moved))
        return hashlib.sha256(allowed.tobytes() + self.holds(moved).tobytes()).hexdigest()
