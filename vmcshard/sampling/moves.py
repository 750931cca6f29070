"""Metropolis moves. Each proposes one change of every chain from 32 random bits a chain."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from vmcshard.axes import Levels, PerSample
from vmcshard.batching import ceil_div, take
from vmcshard.operators.algebra import LONGEST_FLIP
from vmcshard.operators.space import Space
from vmcshard.operators.tables import Array


class Proposal(NamedTuple):
    """A proposed change σ → σ' of each chain."""

    sites: jax.Array
    """The sites that change, shape (chains, k). Unused slots hold the number of sites."""
    steps: jax.Array
    """The amount that is added to the level of each of these sites."""
    hastings: jax.Array | float
    """The Hastings factor q(σ'→σ) / q(σ→σ'), or 0 where there is nothing to propose."""
    memory: Any
    """The move's memory after the change."""


class Move(Protocol):
    """A rule that proposes changes, and may keep a memory of each chain to do so quickly."""

    def start(self, levels: Levels) -> Any:
        """Return the move's memory of the levels (chains, sites), as arrays (chains, k).

        By default a move has none.
        """
        return ()

    def propose(self, memory: Any, levels: Levels, bits: PerSample) -> Proposal:
        """Return a change of each chain, chosen by that chain's 32 random `bits`."""


def changed(levels: Levels, proposal: Proposal) -> Levels:
    """Return the configurations after the proposed change."""
    if proposal.sites.shape[1] > LONGEST_FLIP:
        rows = jnp.arange(len(levels))[:, None]
        return levels.at[rows, proposal.sites].add(proposal.steps.astype(levels.dtype), mode="drop")
    hit = proposal.sites[:, :, None] == jnp.arange(levels.shape[1])
    return levels + jnp.sum(hit * proposal.steps[:, :, None], axis=1, dtype=levels.dtype)


def _below(bits: jax.Array, count: Any) -> jax.Array:
    """Return a uniform integer in [0, count), made from 32 random bits."""
    return (bits.astype(jnp.uint64) * jnp.uint64(count) >> 32).astype(jnp.int32)


def _levels_at(levels: Levels, sites: jax.Array) -> jax.Array:
    return jnp.take_along_axis(levels, sites, axis=1, mode="clip")


@struct.dataclass
class Flip(Move):
    """A move that shifts the levels of a few sites, modulo the number of levels.

    It draws a change uniformly from the table of `sites` and `shifts`, shape (changes, k). The
    table holds the inverse of every change, so the Hastings factor is 1.
    """

    sites: Array
    shifts: Array
    local_size: int = struct.field(pytree_node=False)

    def for_kernels(self) -> tuple[int, tuple]:
        """Return the number of the move's `Kind` in kernels/cpp/moves.h, and its tables."""
        return 0, (self.sites.astype(np.int32), self.shifts.astype(np.int8))

    def propose(self, memory: tuple, levels: Levels, bits: PerSample) -> Proposal:
        choice = _below(bits, len(self.sites))
        sites, shifts = take(self.sites, choice), take(self.shifts, choice)
        wraps = _levels_at(levels, sites) + shifts >= self.local_size
        return Proposal(sites, jnp.where(wraps, shifts - self.local_size, shifts), 1.0, ())


@struct.dataclass
class Ladder(Move):
    """A move that takes (m_i, m_j) on a bond to (m_i + 1, m_j − 1), for any spin.

    Above spin 1/2, swaps alone would not reach every state.
    """

    bonds: Array
    """The sites of each bond in both directions, shape (2 · bonds, 2)."""
    local_size: int = struct.field(pytree_node=False)

    def for_kernels(self) -> tuple[int, tuple]:
        return 1, (self.bonds.astype(np.int32),)

    def propose(self, memory: tuple, levels: Levels, bits: PerSample) -> Proposal:
        sites = take(self.bonds, _below(bits, len(self.bonds)))
        old = _levels_at(levels, sites)
        possible = (old[:, 0] > 0) & (old[:, 1] < self.local_size - 1)
        steps = possible[:, None] * np.array([-1, 1], np.int8)
        return Proposal(sites, steps, possible.astype(float), ())


@struct.dataclass
class Exchange(Move):
    """A move that swaps two spins 1/2 on a bond.

    The bond is chosen among the antiparallel ones, so no proposal is wasted. A chain remembers
    these bonds as a bit set. A swap toggles the bonds that touch its two sites, and the Hastings
    factor is the ratio of the counts before and after.
    """

    bonds: Array
    touching: Array
    """The bit set of each site's bonds, shape (sites, words)."""

    @classmethod
    def on(cls, bonds: np.ndarray, sites: int) -> "Exchange":
        """Return the move on these bonds, shape (bonds, 2), between so many sites."""
        touching = np.zeros((sites, ceil_div(len(bonds), 64)), np.uint64)
        word, bit = np.divmod(np.arange(len(bonds)), 64)
        for ends in bonds.T:
            np.bitwise_or.at(touching, (ends, word), np.uint64(1) << bit.astype(np.uint64))
        return cls(bonds, touching)

    def start(self, levels: Levels) -> jax.Array:
        down = jnp.where(levels[:, :, None] == 1, self.touching, jnp.uint64(0))
        return jnp.bitwise_xor.reduce(down, axis=1)

    def for_kernels(self) -> tuple[int, tuple]:
        return 2, (self.bonds.astype(np.int32), self.touching)

    def propose(self, memory: jax.Array, levels: Levels, bits: PerSample) -> Proposal:
        counts = _count(memory)
        before = counts.sum(axis=1, dtype=jnp.int32)
        bond = _nth_set_bit(memory, counts, _below(bits, before))
        sites = take(self.bonds, jnp.where(before > 0, bond, 0))
        toggled = memory ^ take(self.touching, sites[:, 0]) ^ take(self.touching, sites[:, 1])
        after = _count(toggled).sum(axis=1, dtype=jnp.int32)
        old = _levels_at(levels, sites)
        hastings = before.astype(float) / jnp.maximum(after, 1)
        return Proposal(sites, old[:, ::-1] - old, hastings, toggled)


@struct.dataclass
class OwnMove(Move):
    """A move by a user's function, which maps a key and one chain's spins to new spins.

    The function also returns the logarithm of the Hastings factor, or None for a symmetric move. A
    proposal outside the Hilbert space is rejected.
    """

    function: Callable = struct.field(pytree_node=False)
    space: Space = struct.field(pytree_node=False)

    def propose(self, memory: tuple, levels: Levels, bits: PerSample) -> Proposal:
        space, keys = self.space, jax.vmap(jax.random.key)(bits)
        spins, logs = jax.vmap(self.function)(keys, space.to_values(levels))
        if spins.shape != levels.shape:
            raise ValueError(f"it returns spins of shape {spins.shape[1:]}")
        moved = space.to_levels(spins)
        valid = (space.to_values(moved) == spins) & (moved >= 0) & (moved < space.local_size)
        inside = valid.all(axis=1)
        if space.total is not None:
            inside &= moved.sum(axis=1, dtype=int) == space.total
        hastings = jnp.exp(jnp.reshape(logs, len(levels)).astype(float)) if logs is not None else 1
        sites = jnp.broadcast_to(jnp.arange(space.sites), levels.shape)
        steps = jnp.where(inside[:, None], moved - levels, 0)
        return Proposal(sites, steps, jnp.where(inside, hastings, 0.0), ())


@struct.dataclass
class Constrained(Move):
    """A wrapper of another move, which rejects the proposals that break the space's constraint."""

    move: Move
    space: Space = struct.field(pytree_node=False)

    def start(self, levels: Levels) -> Any:
        return self.move.start(levels)

    def propose(self, memory: Any, levels: Levels, bits: PerSample) -> Proposal:
        assert self.space.constraint
        proposal = self.move.propose(memory, levels, bits)
        allowed = self.space.constraint(changed(levels, proposal))
        return proposal._replace(hastings=jnp.where(allowed, proposal.hastings, 0.0))


def _count(words: jax.Array) -> jax.Array:
    """Return the number of set bits in each word."""
    return jax.lax.population_count(words).astype(jnp.int32)


def _nth_set_bit(words: jax.Array, counts: jax.Array, n: jax.Array) -> jax.Array:
    """Return the position of set bit number n, counted from 0, in each row of 64-bit words.

    `counts` holds the number of set bits in each word. It gives the word, and bisection the bit.
    """
    passed = jnp.cumsum(counts, axis=1, dtype=jnp.int32) <= n[:, None]
    index = jnp.minimum(passed.sum(axis=1, dtype=jnp.int32), words.shape[1] - 1)
    n -= jnp.sum(passed * counts, axis=1, dtype=jnp.int32)
    word = jnp.take_along_axis(words, index[:, None], axis=1, mode="promise_in_bounds")[:, 0]
    position = jnp.zeros_like(word)
    for width in (32, 16, 8, 4, 2, 1):
        lower = _count(word & ((jnp.uint64(1) << (position + width)) - 1))
        position = jnp.where(lower <= n, position + width, position)
    return 64 * index + position.astype(jnp.int32)
