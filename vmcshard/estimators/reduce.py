"""The statistics of one step, all-reduced over the devices."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from vmcshard.models.layers import abs2
from vmcshard.parallel.collectives import all_sum


class Moments(NamedTuple):
    mean: jax.Array
    variance: jax.Array
    error: jax.Array
    """From the spread between chains; NaN for a single chain."""


def moments(values: jax.Array, real: jax.Array, chains: int) -> Moments:
    """Of local values (own chains, samples); `real` (own chains,) is False for padding."""

    def average(per_chain: jax.Array) -> jax.Array:
        return jnp.where(real, per_chain, 0).sum() / chains

    means = values.mean(axis=1)
    mean = all_sum(average(means))
    # A second pass about the mean: ⟨E²⟩ − ⟨E⟩² loses every digit near an eigenstate.
    variance, spread = all_sum(
        jnp.stack([average(abs2(values - mean).mean(axis=1)), average((means - mean).real ** 2)])
    )
    return Moments(mean, variance, jnp.sqrt(spread / (chains - 1 or jnp.nan)))
