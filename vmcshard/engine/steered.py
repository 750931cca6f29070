"""The least-squares problem of a steered step, which optimizers/steering.py describes.

X is the centred and weighted Jacobian of log ψ, and e the residual of the local energies. ω is the
mean excitation energy of the update's direction, by which the step is scaled.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from vmcshard.axes import PerChainSample, RowVector
from vmcshard.models.ansatz import Parameters
from vmcshard.optimizers.jacobian import Jacobian
from vmcshard.optimizers.steering import Steering, SteeringState
from vmcshard.parallel.collectives import all_sum

# The local energy of a sample on a hidden peak counts as at most this many times ω above the mean.
_PUSH = 4


class Energies(NamedTuple):
    """The energies at each sample that a steered step needs."""

    deviations: PerChainSample
    """The local energy less its mean, with any penalty."""
    diagonal: PerChainSample
    """The Hamiltonian's diagonal matrix element."""
    response: PerChainSample
    """The change of the local energy at the probe, a little further along the last direction."""
    penalty: jax.Array | None
    """The strength of an excited state's penalty, or None if the run has no penalty."""


class System(NamedTuple):
    """The least-squares problem X δ ≈ e of a steered step, and the steering's new state."""

    x: Jacobian
    residual: RowVector
    """The right-hand side e, divided by `frequency`."""
    steering_state: SteeringState
    """The steering's measurements, updated by this step."""
    frequency: jax.Array
    """The energy ω by which this step is scaled."""


def system(
    steering: Steering,
    steering_state: SteeringState,
    parameters: Parameters,
    jacobian: Callable[[PerChainSample], Jacobian],
    weights: PerChainSample,
    energies: Energies,
    samples: int,
) -> System:
    """Return X and e for the update rule, and the steering's state with this step's ω.

    Args:
        jacobian: a function that returns X for given weights of the samples.
        samples: the number of samples on all devices.
    """
    weights, deviations, on_peak = steering.capped(
        steering_state, weights, energies.deviations, samples
    )
    damping = steering.damping(steering_state, weights, energies.diagonal)
    limit = jnp.maximum(deviations.real / (_PUSH * steering_state["frequency"]), 1)
    damping = jnp.where(on_peak, 1, damping)
    weights *= damping / all_sum((weights * damping).sum())
    x, deviations = jacobian(weights), deviations / jnp.where(on_peak, limit, damping)
    response = x.residual(jnp.where(on_peak, 0, energies.response / damping).ravel())
    steering_state = steering.measured(
        steering_state, x, parameters, response, x.by_row(deviations.real.ravel())
    )
    frequency = steering_state["frequency"]
    if energies.penalty is not None:
        # The probe sees neither the penalty's strength nor its noise.
        frequency = jnp.maximum(frequency, jnp.maximum(energies.penalty / 3, steering.frequency))
    deviations -= all_sum(jnp.where(weights > 0, weights * deviations, 0).sum())
    return System(x, x.residual(deviations.ravel() / frequency), steering_state, frequency)
