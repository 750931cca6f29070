"""Metropolis chains that run in a GPU's kernels, for every model whose terms are products."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import Levels, PerSample
from vmcshard.batching import ceil_div, even_size
from vmcshard.models.ansatz import Amplitudes, Change, Ratios
from vmcshard.operators.tables import Connections
from vmcshard.shapes import PROPOSALS_A_LAUNCH

if TYPE_CHECKING:
    from vmcshard.kernels.gpu.card import Card


class Products(Ratios, Protocol):
    """Fast updates in JAX whose tables and cache `kernels/gpu/metropolis.py` can work on."""

    def for_card(self, levels: Levels) -> tuple[dict, dict, dict]:
        """Return the kernel's shared arrays, its arrays for each chain, and its constants."""


def _words(bit_sets: jax.Array) -> jax.Array:
    """Return rows of 64-bit words as rows of twice as many 32-bit words."""
    return jax.lax.bitcast_convert_type(bit_sets, jnp.int32).reshape(len(bit_sets), -1)


@dataclass(frozen=True)
class CardRatios(Ratios):
    """Amplitude ratios whose whole chains run in a GPU's kernel. `in_jax` gives the rest."""

    card: "Card"
    in_jax: Ratios
    products: Products
    """The same ratios in the form that the kernels take, which may be slower in JAX."""

    def sweeps(
        self, move: Any, sampling: Any, power: Any, levels: Levels, keys: jax.Array
    ) -> tuple[jax.Array, jax.Array] | None:
        if not hasattr(move, "for_kernels"):
            return None
        each = even_size(sampling.sweeps, max(PROPOSALS_A_LAUNCH // sampling.sweep, 1))

        def launch(levels: Levels, first: jax.Array) -> tuple[Levels, tuple]:
            def bits(key: jax.Array, index: jax.Array) -> jax.Array:
                return jax.random.bits(jax.random.fold_in(key, index), (sampling.sweep,), "uint64")

            drawn = jax.vmap(jax.vmap(bits, (None, 0)), (0, None))(keys, first + np.arange(each))
            count = jnp.minimum(each, sampling.sweeps - first)
            found = self._launch(move, power, levels, drawn, count)
            return found["levels"].astype(levels.dtype), (found["samples"], found["accepted"])

        firsts = each * jnp.arange(ceil_div(sampling.sweeps, each))
        _, (samples, accepted) = jax.lax.scan(launch, levels, firsts)
        samples = (
            samples.astype(levels.dtype).swapaxes(0, 1).reshape(len(levels), -1, levels.shape[1])
        )
        return samples[:, sampling.discard : sampling.sweeps], accepted.sum(axis=0)

    def _launch(
        self, move: Any, power: Any, levels: Levels, bits: jax.Array, count: jax.Array
    ) -> dict[str, jax.Array]:
        """Make `count` sweeps in one launch, from random bits of shape (chains, sweeps, sweep)."""
        (shared, own, constants), (chains, sites) = self.products.for_card(levels), levels.shape
        (kind, (choices, *rest)), memory = move.for_kernels(), move.start(levels)
        effects = rest[0] if rest else None
        if isinstance(memory, jax.Array):  # the bit sets of an exchange
            effects, memory = _words(rest[0]), _words(memory)
        else:
            memory = jnp.zeros((chains, 1), int)
        shared |= {"choices": choices, "effects": effects}
        shared |= {"power": jnp.asarray(power, float), "sweeps": count}
        own |= {
            "proposed": own["values"],
            "levels": levels,
            "memory": memory,
            "move_bits": bits >> 32,
            "accept_bits": bits,
            "samples": jnp.zeros((chains, bits.shape[1], sites), int),
            "ratio": jnp.zeros(chains),
            "accepted": jnp.zeros(chains),
        }
        return self.card.sweeps(shared, own, constants | {"move": kind})

    def by_proposal(self) -> Ratios:
        return self.in_jax

    def cache(self, levels: Levels) -> Any:
        return self.in_jax.cache(levels)

    def propose(self, cache: Any, change: Change, proposed: Levels) -> tuple[PerSample, Any]:
        return self.in_jax.propose(cache, change, proposed)

    def commit(self, cache: Any, pending: Any, accept: PerSample) -> Any:
        return self.in_jax.commit(cache, pending, accept)

    def connected(
        self, levels: Levels, connections: Sequence[Connections], power: Any = None
    ) -> Amplitudes:
        return self.in_jax.connected(levels, connections, power)
