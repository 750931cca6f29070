"""The Metropolis-Hastings sampler. It works on one device's chains and communicates nothing."""

from typing import Any, NamedTuple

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


class _Walk(NamedTuple):
    """The arrays (chains, ...) that change as the chains go."""

    levels: Levels
    memory: Any
    """The move's memory of each configuration."""
    accepted: jax.Array
    made: jax.Array
    """The number of proposals so far. Chains that cannot pause share one count, of whole sweeps."""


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

    def attempt(carry: tuple[_Walk, Any], drawn: tuple) -> tuple[tuple, None]:
        (walk, cache), (bits, number) = carry, drawn
        proposal = move.propose(walk.memory, walk.levels, (bits >> 32).astype(jnp.uint32))
        proposed = changed(walk.levels, proposal)
        ratio, pending = ratios.propose(cache, proposal, proposed)
        # A chain with a stale cache pauses until the next pass, so that a sweep needs no branch.
        made = walk.made
        if ratios.goes_stale:
            is_due = (walk.made == number) & (number < sampling.proposals) & ~cache.stale
            ratio, made = jnp.where(is_due, ratio, 0), made + is_due
        uniform = (bits.astype(jnp.uint32).astype(float) + 0.5) / 2**32
        accept = uniform < ratio.astype(float) ** (power / 2) * proposal.hastings
        levels, memory = jax.tree.map(
            lambda new, old: jnp.where(accept[:, None], new, old),
            (proposed, proposal.memory),
            (walk.levels, walk.memory),
        )
        accepted = jnp.where(jnp.isnan(ratio), jnp.nan, walk.accepted + accept)
        return (_Walk(levels, memory, accepted, made), ratios.commit(cache, pending, accept)), None

    def draw_bits(key: jax.Array, index: jax.Array) -> jax.Array:
        return jax.random.bits(jax.random.fold_in(key, index), (sampling.sweep,), jnp.uint64)

    @jax.jit
    def one_pass(carry: tuple[_Walk, jax.Array]) -> tuple[_Walk, jax.Array]:
        """Take each chain to the end of its present sweep, unless it pauses before."""
        (walk, samples), length = carry, sampling.sweep
        index = walk.made // length
        bits = jax.vmap(draw_bits, (0, 0 if index.ndim else None), 1)(keys, index)
        numbers = index * length + jnp.arange(length)[:, None]
        # A fresh cache every sweep keeps rounding errors from piling up.
        (walk, _), _ = jax.lax.scan(attempt, (walk, ratios.cache(walk.levels)), (bits, numbers))
        slot = jnp.maximum(index - sampling.discard, 0)
        if not ratios.goes_stale:
            samples = jax.lax.dynamic_update_index_in_dim(samples, walk.levels, slot, 1)
            return walk._replace(made=walk.made + length), samples
        slots = jnp.arange(len(levels)), slot
        return walk, samples.at[slots].set(walk.levels, mode="drop", unique_indices=True)

    made = jnp.zeros(len(levels) if ratios.goes_stale else (), int)
    walk = _Walk(levels, move.start(levels), jnp.zeros(len(levels)), made)
    empty = jnp.zeros((len(levels), sampling.samples, levels.shape[1]), levels.dtype)
    found = jax.lax.fori_loop(0, sampling.sweeps, lambda _, carry: one_pass(carry), (walk, empty))
    if ratios.goes_stale:
        found = jax.lax.while_loop(lambda c: c[0].made.min() < sampling.proposals, one_pass, found)
    return found[1], found[0].accepted
