"""Amplitude ratios from the plain forward pass, which works for every ansatz."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from vmcshard.axes import Levels, PerSample
from vmcshard.batching import ceil_div, materialized
from vmcshard.models import vectorised
from vmcshard.models.ansatz import Amplitudes, Ansatz, Change, Parameters, Ratios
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

    def _log_psi(self, levels: Levels) -> jax.Array:
        function = functools.partial(self.ansatz.log_psi, self.parameters)
        return vectorised.call(function, levels) if self.on_cpu else function(levels)

    def cache(self, levels: Levels) -> jax.Array:
        return self._log_psi(levels).real.astype(float)

    def propose(
        self, cache: jax.Array, change: Change, proposed: Levels
    ) -> tuple[PerSample, jax.Array]:
        new = self.cache(proposed)
        # A chain that starts where ψ is zero must be free to walk out.
        return jnp.where(cache == -jnp.inf, jnp.inf, jnp.exp(2 * (new - cache))), new

    def commit(self, cache: jax.Array, pending: jax.Array, accept: PerSample) -> jax.Array:
        return jnp.where(accept, pending, cache)

    def connected(self, levels: Levels, connections: Sequence[Connections]) -> Amplitudes:
        """Return log |ψ| at `levels`, and the ratios of ψ for every change in `connections`.

        The configurations with a non-zero matrix element are packed into batches, and only those
        are evaluated.
        """
        count, sites = levels.shape
        # Column 0 is σ itself, so that the network is compiled once.
        wanted = jnp.concatenate(
            [jnp.ones((count, 1), bool), *(c.elements != 0 for c in connections)], axis=1
        )
        shifts = jnp.concatenate(
            [jnp.zeros((1, sites), jnp.int8), *(c.full_shifts(sites) for c in connections)]
        )
        batch = min(self.batch, wanted.size)
        room = ceil_div(wanted.size, batch) * batch
        position = jnp.cumsum(wanted.ravel(), dtype=jnp.int32) - 1
        packed = (
            jnp.zeros(room, jnp.int32)
            .at[jnp.where(wanted.ravel(), position, room)]
            .set(jnp.arange(wanted.size, dtype=jnp.int32), mode="drop")
        )

        def evaluate(index: jax.Array, results: jax.Array) -> jax.Array:
            chosen = jax.lax.dynamic_slice_in_dim(packed, index * batch, batch)
            sample, change = jnp.divmod(chosen, len(shifts))
            moved = levels[sample] + shifts[change]
            top = self.ansatz.space.local_size
            values = self._log_psi(jnp.where(moved < top, moved, moved - top))
            # Fused into the update, the model's last layer would run on one thread.
            values = materialized(values)
            return jax.lax.dynamic_update_slice_in_dim(
                results, values.astype(results.dtype), index * batch, axis=0
            )

        output = jax.eval_shape(self.ansatz.log_psi, self.parameters, levels)
        empty = jnp.zeros(room, jnp.promote_types(output.dtype, "float64"))
        results = jax.lax.fori_loop(0, position[-1] // batch + 1, evaluate, empty)
        logs = results[position].reshape(wanted.shape)
        least = logs.real.max(axis=1) - _NEGLIGIBLE
        vanishes = logs[:, 0].real <= least
        own = jnp.where(vanishes, least, logs[:, 0])
        ratios, start = [], 1
        for connection in connections:
            theirs = logs[:, start : (start := start + connection.elements.shape[1])]
            # exp(−∞ + iφ) must be 0 whatever φ is.
            ratios.append(jnp.where(theirs.real == -jnp.inf, 0, jnp.exp(theirs - own[:, None])))
        return Amplitudes(ratios, own.real, vanishes)


def ratios_for(
    ansatz: Ansatz, parameters: Parameters, fast: bool, batch: int, on_cpu: bool
) -> Ratios:
    """Return the model's fast updates if `fast` is set and it has them, else the forward pass."""
    found = ansatz.ratios(parameters) if fast else None
    return found or ForwardRatios(ansatz, parameters, batch, on_cpu)
