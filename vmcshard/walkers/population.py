"""The walkers on their devices: intervals of imaginary time, each followed by a resampling.

    each device's walkers follow one interval     no communication
      -> all-gather: the weights
      -> every device draws the same parents, with one random number
      -> walkers whose parent lies elsewhere fetch it from a neighbour

Random streams belong to places in the population, so the result does not depend on the devices.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import Levels
from vmcshard.engine.programs import Program, Programs
from vmcshard.models.ansatz import Guiding, Walkers
from vmcshard.operators.tables import Tables
from vmcshard.parallel import collectives
from vmcshard.parallel.mesh import REPLICATED, SHARDED, Layout, to_host
from vmcshard.sampling.streams import Purpose, chain_keys
from vmcshard.walkers import interval

MOST_INTERVALS = 64
"""The most intervals of one block, which is what the devices do between two looks of the host."""


class Guide(NamedTuple):
    """A wave function that guides walkers."""

    arrays: Any
    """The guide's parameters, placed on the devices."""
    hamiltonian: Tables
    """The `undivided` tables in its basis, on the devices."""
    ratios: tuple[Callable[[Any], Guiding], ...]
    """Ways to its ratios from these. Each later one serves where the one before overflows."""
    by_moduli: bool
    """Whether the guide is its modulus, which is exact without a sign problem."""
    batch: int
    """The most walkers whose ratios JAX may compute at once."""


class GuideFailure(Exception):
    """The guide has given NaN, or a zero that would bias the walkers."""


class Block(NamedTuple):
    """What a few intervals leave."""

    levels: Any
    growth: Any
    """The logarithm of the mean weight in each interval."""
    ancestors: Any
    """The place at the block's start from which each walker descends."""
    spread: Any
    """The relative variance of the weights, averaged over the intervals."""
    counts: Any
    """The number of hops that each device made, and of walkers that it received from others."""


def parents_of(weights: jax.Array, uniform: jax.Array) -> jax.Array:
    """Return as many parents as there are weights, in rising order, from one number in [0, 1).

    Each is taken as often as its share of the weights says, rounded up or down.
    """
    sums, count = weights.cumsum(), len(weights)
    ends = jnp.ceil(sums / sums[-1] * count - uniform).astype(jnp.int32)
    return jnp.zeros(count, jnp.int32).at[ends[:-1]].add(1, mode="drop").cumsum(dtype=jnp.int32)


def _fetched(levels: Levels, parents: jax.Array, layout: Layout) -> Levels:
    """Return the configurations of this device's parents. `parents` holds those of all places.

    The parents keep their order, so they lie on this device or close to it. The configurations
    pass along the row of devices as far as any is needed.
    """
    if layout.devices == 1:
        return levels[parents]
    places = jnp.minimum(jnp.arange(layout.padded), layout.chains - 1)
    owners, rows = jnp.divmod(parents[places], layout.per_device)
    offsets = jnp.where(
        places == jnp.arange(layout.padded), owners - places // layout.per_device, 0
    )
    own_offsets, own_rows = collectives.own_rows(offsets)[:, None], collectives.own_rows(rows)
    found = levels[own_rows]
    for direction in (-1, 1):

        def further(step: jax.Array, carry: tuple, direction: int = direction) -> tuple:
            passing = collectives.from_neighbour(carry[1], direction)
            is_there = own_offsets == direction * (step + 1)
            return jnp.where(is_there, passing[own_rows], carry[0]), passing

        found, _ = collectives.repeat((direction * offsets).max(), further, (found, levels))
    return found


class Population:
    """A fixed number of walkers, sharded like chains, and the program that advances them."""

    def __init__(self, programs: Programs, guide: Guide, walkers: int, seed: int) -> None:
        self.layout = Layout(programs.engine.layout.mesh, walkers)
        self._programs, self._guide, self._seed = programs, guide, np.uint32(seed)
        inputs = REPLICATED, REPLICATED, SHARDED, REPLICATED
        outputs = Block(SHARDED, REPLICATED, REPLICATED, REPLICATED, REPLICATED)
        self._blocks = [
            Program(programs.engine, self._block(ratios), inputs, outputs, True)
            for ratios in guide.ratios
        ]

    def _block(self, ratios_of: Callable[[Any], Guiding]) -> Callable[..., Block]:
        """Return one device's work on a block, as a function for `shard_map`."""
        layout, guide = self.layout, self._guide

        def block(arrays: Any, tables: Tables, levels: Levels, numbers: jax.Array) -> Block:
            seed, first, count = numbers[:3].astype(jnp.uint32)
            ratios, places, zero = ratios_of(arrays), layout.own_chains(), jnp.zeros(1, jnp.uint32)
            keys, is_real = chain_keys(seed, Purpose.WALK, zero[0], places), places < layout.chains

            def one(step: jax.Array, before: Block) -> Block:
                walkers = Walkers(
                    before.levels, keys, first + step.astype(jnp.uint32), *numbers[3:]
                )
                walked = interval.walk(ratios, tables, walkers, guide.by_moduli, guide.batch)
                logs = collectives.all_gather(walked.log_weights)[: layout.chains]
                weights = jnp.exp(logs - logs.max())
                key = chain_keys(seed, Purpose.RESAMPLE, walkers.number, zero)[0]
                parents = parents_of(weights, jax.random.uniform(key, dtype=float))
                moved = parents[places] // layout.per_device != collectives.device_index()
                return Block(
                    _fetched(walked.levels, parents, layout),
                    before.growth.at[step].set(logs.max() + jnp.log(weights.mean())),
                    before.ancestors[parents],
                    before.spread + weights.var() / weights.mean() ** 2 / count,
                    before.counts + jnp.stack([walked.hops, moved]).sum(axis=1, where=is_real),
                )

            everyone = jnp.arange(layout.chains, dtype=jnp.int32)
            start = Block(levels, jnp.zeros(MOST_INTERVALS), everyone, 0.0, jnp.zeros(2, int))
            found = collectives.repeat(count.astype(jnp.int32), one, start)
            return found._replace(counts=collectives.all_gather(found.counts[None]))

        return block

    def advance(
        self, levels: jax.Array, first: int, count: int, length: float, reference: float
    ) -> Block:
        """Follow `count` intervals of that length, numbered from `first`.

        `reference` is as in `Walkers`. All but the result's `levels` is on the host. All ranks
        must call this.
        """
        numbers = self._programs.replicate(
            np.array([self._seed, first, count, length, reference], float)
        )
        for program in self._blocks:
            found = program(*self._guide[:2], levels, numbers)
            growth, *rest = map(to_host, found[1:])
            if np.isfinite(growth).all():
                return Block(found.levels, growth[:count], *rest)
        raise GuideFailure
