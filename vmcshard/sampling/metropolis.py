"""The Metropolis-Hastings sampler. It works on one device's chains and communicates nothing."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from vmcshard.axes import Levels
from vmcshard.config.sampler import Metropolis
from vmcshard.models.ansatz import Ratios
from vmcshard.operators.algebra import Operator
from vmcshard.operators.space import Space
from vmcshard.sampling import choice
from vmcshard.sampling.moves import Move, changed
from vmcshard.sampling.sampler import Draw, Memory, Sampler, Sampling


@struct.dataclass
class MetropolisSampler(Sampler):
    """The Metropolis-Hastings sampler with one move."""

    move: Move

    @classmethod
    def of(cls, settings: Metropolis, hamiltonian: Operator, space: Space) -> "MetropolisSampler":
        return cls(choice.move_for(settings.move, hamiltonian, space))

    def sample(
        self,
        ratios: Ratios,
        sampling: Sampling,
        power: jax.Array | float,
        levels: Levels,
        memory: Memory,
        keys: jax.Array,
    ) -> Draw:
        return Draw(*sample(ratios, self.move, sampling, power, levels, keys), memory)


def sample(
    ratios: Ratios, move: Move, sampling: Sampling, power: Any, levels: Levels, keys: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Run the chains from `levels` (chains, sites), and return their samples and acceptances.

    A proposal is accepted with probability min(1, |ψ'/ψ|^power q'/q). The samples have the shape
    (chains, samples, sites). A chain's count of accepted proposals is NaN if one of its ratios was.
    """
    if whole := ratios.sweeps(move, sampling, power, levels, keys):
        return whole
    ratios = ratios.by_proposal()

    def attempt(chain: tuple, bits: jax.Array) -> tuple[tuple, None]:
        levels, cache, memory, accepted = chain
        proposal = move.propose(memory, levels, (bits >> 32).astype(jnp.uint32))
        proposed = changed(levels, proposal)
        ratio, pending = ratios.propose(cache, proposal, proposed)
        uniform = (bits.astype(jnp.uint32).astype(float) + 0.5) / 2**32
        accept = uniform < ratio.astype(float) ** (power / 2) * proposal.hastings
        levels, memory = jax.tree.map(
            lambda new, old: jnp.where(accept[:, None], new, old),
            (proposed, proposal.memory),
            (levels, memory),
        )
        accepted = jnp.where(jnp.isnan(ratio), jnp.nan, accepted + accept)
        return (levels, ratios.commit(cache, pending, accept), memory, accepted), None

    def sweep(index: jax.Array, carry: tuple) -> tuple:
        levels, memory, accepted, samples = carry

        def draw_bits(key: jax.Array) -> jax.Array:
            return jax.random.bits(jax.random.fold_in(key, index), (sampling.sweep,), jnp.uint64)

        # A fresh cache every sweep keeps rounding errors from piling up.
        start: Any = (levels, ratios.cache(levels), memory, accepted)
        bits = jax.vmap(draw_bits, out_axes=1)(keys)
        (levels, _, memory, accepted), _ = jax.lax.scan(attempt, start, bits)
        slot = jnp.maximum(index - sampling.discard, 0)
        samples = jax.lax.dynamic_update_index_in_dim(samples, levels, slot, axis=1)
        return levels, memory, accepted, samples

    empty = jnp.zeros((len(levels), sampling.samples, levels.shape[1]), levels.dtype)
    start = (levels, move.start(levels), jnp.zeros(len(levels)), empty)
    _, _, accepted, samples = jax.lax.fori_loop(0, sampling.sweeps, sweep, start)
    return samples, accepted
