"""Amplitude ratios from the plain forward pass, which works for every ansatz."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import Levels, PerSample
from vmcshard.batching import ceil_div, materialized
from vmcshard.models import vectorised
from vmcshard.models.ansatz import Amplitudes, Ansatz, Change, Envelope, Parameters, Ratios
from vmcshard.operators.tables import Connections

# An amplitude whose logarithm is this far below a neighbour's counts as zero. The square of their
# ratio is still a float.
_NEGLIGIBLE = 200.0


@dataclass(frozen=True)
class ForwardRatios(Ratios):
    """Amplitude ratios that evaluate the whole model at every configuration.

    The cache of a configuration is its log |ψ|.
    """

    ansatz: Ansatz
    parameters: Parameters
    batch: int
    """The largest number of configurations that `connected` evaluates in one pass."""
    on_cpu: bool = True
    """Whether the model runs with the rewrites of `vectorised`, which only a CPU gains from."""

    def _logs(self, levels: Levels, power: Any = None) -> jax.Array:
        """Return log ψ, or with a `power` the two columns of `Ansatz.with_envelope`."""
        function = functools.partial(self.ansatz.log_psi, self.parameters)
        if power is not None:
            function = functools.partial(self.ansatz.with_envelope, self.parameters, power=power)
        return vectorised.call(function, levels) if self.on_cpu else function(levels)

    def cache(self, levels: Levels) -> jax.Array:
        return self._logs(levels).real.astype(float)

    def propose(
        self, cache: jax.Array, change: Change, proposed: Levels
    ) -> tuple[PerSample, jax.Array]:
        new = self.cache(proposed)
        # A chain that starts where ψ is zero must be free to walk out.
        return jnp.where(cache == -jnp.inf, jnp.inf, jnp.exp(2 * (new - cache))), new

    def commit(self, cache: jax.Array, pending: jax.Array, accept: PerSample) -> jax.Array:
        return jnp.where(accept, pending, cache)

    def connected(
        self, levels: Levels, connections: Sequence[Connections], power: Any = None
    ) -> Amplitudes:
        (count, sites), size = levels.shape, self.ansatz.space.local_size
        # Column 0 is σ itself, so that the network is compiled once.
        wanted = jnp.concatenate(
            [jnp.ones((count, 1), bool), *(c.elements != 0 for c in connections)], axis=1
        )
        shifts = jnp.concatenate(
            [jnp.zeros((1, sites), jnp.int8), *(c.full_shifts(sites) for c in connections)]
        )

        def evaluate(entries: jax.Array) -> jax.Array:
            sample, change = jnp.divmod(entries, len(shifts))
            moved = levels[sample] + shifts[change]
            values = self._logs(jnp.where(moved < size, moved, moved - size), power)
            # Fused into the update, the model's last layer would run on one thread.
            return materialized(values).reshape(len(entries), -1)

        output = jax.eval_shape(self.ansatz.log_psi, self.parameters, levels)
        columns, dtype = 1 + (power is not None), jnp.promote_types(output.dtype, "float64")
        found = _where_wanted(evaluate, wanted.ravel(), self.batch, jnp.zeros(columns, dtype))
        logs, envelope = (found[:, column].reshape(wanted.shape) for column in (0, -1))
        ends = np.cumsum([1, *(c.elements.shape[1] for c in connections)])

        def against(every: jax.Array, own: jax.Array) -> list[jax.Array]:
            # exp(−∞ + iφ) must be 0 whatever φ is.
            ratios = jnp.where(every.real == -jnp.inf, 0, jnp.exp(every - own[:, None]))
            return jnp.split(ratios, ends, axis=1)[1:-1]

        least = logs.real.max(axis=1) - _NEGLIGIBLE
        vanishes = logs[:, 0].real <= least
        own = jnp.where(vanishes, least, logs[:, 0])
        amplitudes = Amplitudes(against(logs, own), own.real, vanishes)
        if power is None:
            return amplitudes
        own = jnp.maximum(envelope[:, 0].real, envelope.real.max(axis=1) - power * _NEGLIGIBLE)
        return amplitudes._replace(envelope=Envelope(own, against(envelope.real, own)))


def _where_wanted(
    evaluate: Callable[[jax.Array], jax.Array], wanted: jax.Array, batch: int, like: jax.Array
) -> jax.Array:
    """Return a row from `evaluate` for each index at which `wanted` holds, and copies elsewhere.

    The wanted indices are packed into batches, and `like` is a row of the result. Only several
    batches need a loop. Its length is open, so the host waits for a GPU after each, but that costs
    far less than evaluating the unwanted half.
    """
    batch = min(batch, len(wanted))
    room = ceil_div(len(wanted), batch) * batch
    position = jnp.cumsum(wanted, dtype=jnp.int32) - 1
    packed = (
        jnp.zeros(room, jnp.int32)
        .at[jnp.where(wanted, position, room)]
        .set(jnp.arange(len(wanted), dtype=jnp.int32), mode="drop")
    )

    def fill(index: jax.Array | int, results: jax.Array) -> jax.Array:
        values = evaluate(jax.lax.dynamic_slice_in_dim(packed, index * batch, batch))
        return jax.lax.dynamic_update_slice_in_dim(
            results, values.astype(like.dtype), index * batch, axis=0
        )

    empty = jnp.zeros((room, len(like)), like.dtype)
    if room == batch:
        return fill(0, empty)[position]
    return jax.lax.fori_loop(0, position[-1] // batch + 1, fill, empty)[position]


def ratios_for(
    ansatz: Ansatz, parameters: Parameters, fast: bool, batch: int, on_cpu: bool
) -> Ratios:
    """Return the model's fast updates if `fast` is set and it has them, else the forward pass."""
    found = ansatz.ratios(parameters) if fast else None
    return found or ForwardRatios(ansatz, parameters, batch, on_cpu)
