"""Random streams. Each belongs to a chain, never to a device, so layouts do not change a run."""

import enum

import jax
import numpy as np

from vmcshard.operators.space import Space


class Purpose(enum.IntEnum):
    """The use of a random stream. It enters the key, so that different uses are independent."""

    START = 0
    WARM_UP = 1
    OPTIMISE = 2
    MEASURE = 3
    WALK = 5
    RESAMPLE = 6


# The distance between the purpose numbers of consecutive steps. Stored runs depend on it, so it
# must not change. The two functions below take the numbers that are 0 or 3 modulo 4, which leaves
# 5, 6, 9, 10, ... for other purposes.
_STRIDE = 4


def born_purpose(step: int) -> int:
    """Return the purpose number for samples of |ψ|² that are drawn after `step` steps.

    Each step has its own number, so that each measurement has streams of its own.
    """
    return (Purpose.MEASURE + _STRIDE * step) % 2**32


def wide_purpose(step: int) -> int:
    """Return the purpose number for samples from a wider distribution than |ψ|² at that step.

    It differs from step to step, and from every number of `born_purpose`.
    """
    return _STRIDE * (step + 1) % 2**32


def chain_keys(
    seed: jax.Array, purpose: jax.Array | int, step: jax.Array, chains: jax.Array
) -> jax.Array:
    """Return one key for each global chain number, made from (seed, purpose, step, chain)."""
    words = jax.numpy.stack([seed, purpose]).astype(np.uint32)
    key = jax.random.fold_in(jax.random.wrap_key_data(words, impl="threefry2x32"), step)
    return jax.vmap(lambda chain: jax.random.fold_in(key, chain))(chains)


def blur_numbers(streams: jax.Array, samples: int) -> jax.Array:
    """Return two uniform numbers for the blur of each sample, shape (chains · samples, 2).

    `streams` holds the data of the chains' keys. The index that is folded into them is one that no
    sweep has, so these numbers are independent of the chains' own.
    """

    def one(stream: jax.Array) -> jax.Array:
        key = jax.random.wrap_key_data(stream, impl="threefry2x32")
        return jax.random.uniform(
            jax.random.fold_in(key, np.uint32(2**32 - 1)), (samples, 2), float
        )

    return jax.vmap(one)(streams).reshape(-1, 2)


def term_numbers(keys: jax.Array, count: int) -> jax.Array:
    """Return so many uniform numbers for each chain, with which it chooses a projection's terms."""

    def one(key: jax.Array) -> jax.Array:
        return jax.random.uniform(jax.random.fold_in(key, np.uint32(2**31)), (count,), float)

    return jax.vmap(one)(keys)


def starting_levels(space: Space, seed: int, chains: range) -> np.ndarray:
    """Return a random configuration for each of these chains, shape (chains, sites)."""
    streams = (np.random.default_rng([seed, Purpose.START, chain]) for chain in chains)
    return np.stack([space.random_levels(rng) for rng in streams])
