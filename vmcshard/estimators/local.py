"""Local values of operators. They need only one device's samples."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from vmcshard.axes import Levels, PerSample
from vmcshard.models.ansatz import Amplitudes, Guiding
from vmcshard.operators.tables import Connections, Tables


class Row(NamedTuple):
    """The matrix elements ⟨σ|O|σ'⟩ of an operator at n configurations σ, with ψ(σ')/ψ(σ)."""

    tables: Tables
    diagonal: list[jax.Array]
    connections: list[Connections]
    ratios: list[jax.Array]
    log_modulus: PerSample
    """The log |ψ(σ)| that the ratios refer to. On a zero of ψ it is that of a tiny stand-in."""

    @property
    def terms(self) -> list[jax.Array]:
        """Return arrays (n, k) whose entries add up to the local values, diagonal ones first."""
        pairs = zip(self.connections, self.ratios, strict=True)
        return self.diagonal + [jnp.where(c.elements != 0, c.elements * r, 0) for c, r in pairs]

    def local_values(self, count: int) -> PerSample:
        """Return O_loc(σ) = Σ_σ' ⟨σ|O|σ'⟩ ψ(σ')/ψ(σ) at each of the `count` configurations."""
        zeros = jnp.zeros(count, float if self.tables.is_real else complex)
        return sum((part.sum(axis=1) for part in self.terms), zeros)


def rows_of(
    ratios: Guiding, operators: Sequence[Tables], levels: Levels, power: Any = None
) -> tuple[list[Row], Amplitudes]:
    """Return each operator's `Row` at these configurations, and the amplitudes behind them.

    The operators share one pass of the model. `power` is as for `Guiding.connected`.
    """
    elements = [tables.elements(levels) for tables in operators]
    amplitudes = ratios.connected(levels, [c for _, buckets in elements for c in buckets], power)
    found, rows = iter(amplitudes.ratios), []
    for tables, (diagonal, buckets) in zip(operators, elements, strict=True):
        own = [next(found) for _ in buckets]
        rows.append(Row(tables, diagonal, buckets, own, amplitudes.log_modulus))
    return rows, amplitudes
