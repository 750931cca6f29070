"""The statistics of one step, all-reduced over the devices."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from vmcshard.axes import PerChainSample
from vmcshard.models.layers import abs2
from vmcshard.parallel.collectives import all_sum


class Moments(NamedTuple):
    """The mean and variance of one step's local values, and the error of that mean."""

    mean: jax.Array
    variance: jax.Array
    error: jax.Array
    """The standard error, from the spread between the chains. It is NaN for a single chain."""


def moments(values: PerChainSample, weights: PerChainSample, chains: int) -> Moments:
    """Return the weighted mean, variance and error of the local values of all devices.

    `values` and `weights` have the shape (own chains, samples), and the weights sum to 1 over all
    devices. `chains` counts the chains of all devices.
    """

    def by_chain(array: jax.Array) -> jax.Array:
        return jnp.where(weights == 0, 0, weights * array).sum(axis=1)

    mean = all_sum(by_chain(values).sum())
    # A second pass about the mean: ⟨E²⟩ − ⟨E⟩² loses every digit near an eigenstate.
    rest = values - mean
    variance, spread = all_sum(
        jnp.stack([by_chain(abs2(rest)).sum(), (by_chain(rest.real) ** 2).sum()])
    )
    return Moments(mean, variance, jnp.sqrt(spread * chains / (chains - 1 or jnp.nan)))
