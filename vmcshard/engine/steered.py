"""Builds the least-squares problem of a steered step, as optimizers/steering.py describes it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from vmcshard.axes import PerChainSample, RowVector
from vmcshard.models.ansatz import Parameters
from vmcshard.optimizers.jacobian import Jacobian
from vmcshard.optimizers.steering import Gauges, Steering
from vmcshard.parallel.collectives import all_sum

# A sample on a hidden peak counts as lying at most so many times ω too high.
_PUSH = 4


class Energies(NamedTuple):
    """What a steered step needs of the Hamiltonian at each sample."""

    deviations: PerChainSample
    """The local energy less its mean, with any penalty."""
    diagonal: PerChainSample
    response: PerChainSample
    """The change of the local energy at the probe."""
    penalty: jax.Array | None
    """The strength of an excited state's penalty."""


class System(NamedTuple):
    x: Jacobian
    residual: RowVector
    """It is in units of `frequency`."""
    gauges: Gauges
    frequency: jax.Array


def system(
    steering: Steering,
    gauges: Gauges,
    parameters: Parameters,
    jacobian: Callable[[PerChainSample], Jacobian],
    weights: PerChainSample,
    energies: Energies,
    samples: int,
) -> System:
    """Return X and e for the update rule, and the gauges after this step's measurement of ω.

    Args:
        jacobian: gives X for any weights of the samples.
        samples: their number on all devices.
    """
    weights, deviations, on_peak = steering.capped(gauges, weights, energies.deviations, samples)
    damping = steering.damping(gauges, weights, energies.diagonal)
    limit = jnp.maximum(deviations.real / (_PUSH * gauges["frequency"]), 1)
    damping = jnp.where(on_peak, 1, damping)
    weights *= damping / all_sum((weights * damping).sum())
    x, deviations = jacobian(weights), deviations / jnp.where(on_peak, limit, damping)
    response = x.residual(jnp.where(on_peak, 0, energies.response / damping).ravel())
    gauges = steering.measured(gauges, x, parameters, response, x.by_row(deviations.real.ravel()))
    frequency = gauges["frequency"]
    if energies.penalty is not None:
        # The probe sees neither the penalty's strength nor its noise.
        frequency = jnp.maximum(frequency, jnp.maximum(energies.penalty / 3, steering.frequency))
    deviations -= all_sum(jnp.where(weights > 0, weights * deviations, 0).sum())
    return System(x, x.residual(deviations.ravel() / frequency), gauges, frequency)
