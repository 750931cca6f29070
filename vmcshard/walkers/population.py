"""The walkers on their devices: intervals of imaginary time, each followed by a resampling.

    each device's walkers follow one interval     no communication
      -> one all-gather: the weights, and the configurations at a bit a spin
      -> every device draws the same parents, with one random number, and takes its share

An interval is short, so the wait for a collective counts for more than its bytes. Random streams
belong to places in the population, so the result does not depend on the devices.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.engine.programs import Program, Programs
from vmcshard.models.ansatz import Guiding, Walked, Walkers
from vmcshard.operators.tables import Tables
from vmcshard.parallel import collectives
from vmcshard.parallel.mesh import REPLICATED, Layout, to_host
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

    walkers: Any
    """The configurations of all walkers, as `Population.placed` gives them."""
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


def _packed(levels: Any, depth: int) -> Any:
    """Return rows of levels as rows of bytes, with `depth` bits a site. NumPy or JAX may do it."""
    bits = levels[:, None] >> np.arange(depth, dtype=np.int8)[:, None] & 1
    return levels.__array_namespace__().packbits(bits.reshape(len(levels), -1), axis=1)


def _unpacked(rows: Any, depth: int, sites: int) -> Any:
    bits = rows.__array_namespace__().unpackbits(rows, axis=1, count=depth * sites)
    values = bits.reshape(len(rows), depth, sites) << np.arange(depth, dtype=np.uint8)[:, None]
    return values.sum(axis=1, dtype=np.int8)


def _of_everyone(walked: Walked, depth: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Return the fields of `walked` for all devices, from one collective. Levels come packed."""
    numbers = jnp.stack([walked.log_weights, walked.hops.astype(float)], axis=1)
    own = jax.lax.bitcast_convert_type(numbers, jnp.uint8).reshape(len(numbers), -1)
    both = collectives.all_gather(jnp.hstack([own, _packed(walked.levels, depth)]))
    numbers, rows = jnp.split(both, [own.shape[1]], axis=1)
    logs, hops = jax.lax.bitcast_convert_type(numbers.reshape(len(both), 2, -1), float).T
    return rows, logs, hops


class Population:
    """A fixed number of walkers, sharded like chains, and the program that advances them."""

    def __init__(self, programs: Programs, guide: Guide, walkers: int, seed: int) -> None:
        self.layout = Layout(programs.engine.layout.mesh, walkers)
        self._programs, self._guide, self._seed = programs, guide, np.uint32(seed)
        space = guide.hamiltonian.space
        self._depth, self._sites = (space.local_size - 1).bit_length(), space.sites
        self._blocks = [
            Program(programs.engine, self._block(ratios), REPLICATED, REPLICATED, True)
            for ratios in guide.ratios
        ]

    def placed(self, levels: np.ndarray) -> jax.Array:
        """Return the configurations of all walkers as `advance` takes them."""
        return self._programs.replicate(_packed(levels, self._depth))

    def levels(self, walkers: jax.Array) -> np.ndarray:
        """Undo `placed`."""
        return _unpacked(to_host(walkers), self._depth, self._sites)

    def _block(self, ratios_of: Callable[[Any], Guiding]) -> Callable[..., Block]:
        """Return one device's work on a block, as a function for `shard_map`."""
        layout, guide = self.layout, self._guide
        owners = np.arange(layout.chains, dtype=np.int32) // layout.per_device

        def by_device(counts: jax.Array) -> jax.Array:
            padded = jnp.pad(counts.astype(int), (0, layout.padded - layout.chains))
            return padded.reshape(layout.devices, -1).sum(axis=1)

        def block(arrays: Any, tables: Tables, everyone: jax.Array, numbers: jax.Array) -> Block:
            seed, first, count = numbers[:3].astype(jnp.uint32)
            ratios, places, zero = ratios_of(arrays), layout.own_chains(), jnp.zeros(1, jnp.uint32)
            keys = chain_keys(seed, Purpose.WALK, zero[0], places)

            def one(step: jax.Array, before: Block) -> Block:
                own = before.walkers.at[places].get(mode="clip")
                levels, number = _unpacked(own, self._depth, self._sites), first + jnp.uint32(step)
                walkers = Walkers(levels, keys, number, *numbers[3:])
                walked = interval.walk(ratios, tables, walkers, guide.by_moduli, guide.batch)
                rows, logs, hops = (a[: layout.chains] for a in _of_everyone(walked, self._depth))
                weights = jnp.exp(logs - logs.max())
                key = chain_keys(seed, Purpose.RESAMPLE, number, zero)[0]
                parents = parents_of(weights, jax.random.uniform(key, dtype=float))
                received = parents // layout.per_device != owners
                return Block(
                    rows[parents],
                    before.growth.at[step].set(logs.max() + jnp.log(weights.mean())),
                    before.ancestors[parents],
                    before.spread + weights.var() / weights.mean() ** 2 / count,
                    before.counts + jnp.stack([by_device(hops), by_device(received)], axis=1),
                )

            ancestors, counts = jnp.arange(layout.chains, dtype=jnp.int32), (layout.devices, 2)
            start = Block(
                everyone, jnp.zeros(MOST_INTERVALS), ancestors, 0.0, jnp.zeros(counts, int)
            )
            return collectives.repeat(count.astype(jnp.int32), one, start)

        return block

    def advance(
        self, walkers: jax.Array, first: int, count: int, length: float, reference: float
    ) -> Block:
        """Follow `count` intervals of that length, numbered from `first`.

        `reference` is as in `Walkers`. All but the result's `walkers` is on the host. All ranks
        must call this.
        """
        numbers = self._programs.replicate(
            np.array([self._seed, first, count, length, reference], float)
        )
        for program in self._blocks:
            found = program(*self._guide[:2], walkers, numbers)
            growth, *rest = map(to_host, found[1:])
            if np.isfinite(growth).all():
                return Block(found.walkers, growth[:count], *rest)
        raise GuideFailure
