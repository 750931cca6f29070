"""Lets an optimiser measure how long its step may be.

A step of SR follows imaginary time for a while τ, and is stable as long as τω is small for the
excitations ω that it makes. Three things keep it so, whatever the Hamiltonian and its units.

- Every few steps, the local energies are also taken a little further along the last direction.
  Their change gives the mean ω of that direction, and the rate is scaled by 1/ω.
- A configuration whose diagonal energy D lies far above the mean, as one that breaks a Rydberg
  blockade, has the ω of D. It gets a step of its own, m = 1 + D/ω times shorter: its weight in
  the metric is multiplied by m and its local energy divided by m, so the gradient stays.
- No step moves the state further than `REACH`, in the metric of the samples.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from vmcshard.axes import ParameterVector, PerChainSample, RowVector
from vmcshard.models.ansatz import Parameters
from vmcshard.models.layers import abs2
from vmcshard.optimizers.jacobian import Jacobian
from vmcshard.parallel.collectives import all_gather, all_sum

KEY = "steering"
"""The entry of an optimiser's state that holds the measurements."""
REACH = 0.5
# The probe moves the state this far: enough for single precision, and still a straight line.
_PROBE = 0.01
# No sample counts for more than so many times the one at this quantile of the weights.
_HEAVIEST, _QUANTILE = 30, 7 / 8
# Of the first guess. However soft the last direction is, flipping one spin costs about this, and
# a longer step would let such excitations grow faster than the next measurement comes.
_LOWEST = 0.5
# A rate that was cut after a jump doubles again in so many steps.
_RECOVERY = 100

Gauges = dict[str, Any]


def is_due(gauges: Gauges) -> Any:
    """Return whether this step measures ω, which costs a second pass over the local energies."""
    steps = gauges["steps"]
    return (steps > 0) & (steps % 4 == 0) & ((steps <= 32) | (steps % 16 == 0))


def length(x: Jacobian, vector: ParameterVector) -> jax.Array:
    """Return ‖X v‖, the angle by which that change of the parameters turns the state."""
    return jnp.sqrt(all_sum(abs2(x.apply(vector)).sum()))


@dataclass(frozen=True)
class Steering:
    frequency: float
    """The first guess of ω, at which the optimiser's rates hold as they are given."""
    spread: float
    """How far D lies from its mean by the sum of many small terms, which make no step unstable."""

    def init(self, parameters: Parameters) -> Gauges:
        return {
            "frequency": np.float64(self.frequency),
            "caution": np.float64(1),
            "steps": np.int32(0),
            "probe": parameters,
        }

    def reweighed(
        self, gauges: Gauges, weights: PerChainSample, diagonal: PerChainSample, samples: int
    ) -> tuple[PerChainSample, PerChainSample]:
        """Return the weights for the metric, and each sample's m.

        A chain that finds a hidden peak of ψ would take all the weight, and leave no gradient.
        With its weight capped it stays one sample among others, and the step lowers the peak.
        """
        count = max(int(samples * (1 - _QUANTILE)), 1)
        heavy = jax.lax.top_k(weights.ravel(), min(count, weights.size))[0]
        usual = jax.lax.top_k(all_gather(heavy), count)[0][-1]
        # Samples on a zero of ψ have no weight, and may be most of them at the start.
        weights = jnp.where(usual > 0, jnp.minimum(weights, _HEAVIEST * usual), weights)
        sums = all_sum(jnp.stack([weights.sum(), (weights * diagonal).sum()]))
        excess = diagonal - sums[1] / sums[0] - self.spread
        damping = 1 + jnp.maximum(excess, 0) / gauges["frequency"]
        weights *= damping
        return weights / all_sum(weights.sum()), damping

    def measured(
        self,
        gauges: Gauges,
        x: Jacobian,
        parameters: Parameters,
        response: RowVector,
        excess: RowVector,
    ) -> Gauges:
        """Return the gauges with a new ω, which is ⟨f|H − E|f⟩/⟨f|f⟩ for the probe's change f of ψ.

        Args:
            response: the change of the residual at the probe, which gives ⟨f|H − E_loc|f⟩.
            excess: E_loc − E for each row of X.
        """
        probe = jax.tree.map(jnp.subtract, gauges["probe"], parameters)
        moved = x.apply(x.coordinates.flatten(probe))
        energy = jnp.vdot(moved, response).real / 2 + (excess * abs2(moved)).sum()
        sums = all_sum(jnp.stack([energy, abs2(moved).sum()]))
        change = sums[0] / sums[1] / gauges["frequency"]
        # One measurement is noisy, so it counts by its root, and within bounds.
        factor = jnp.where(is_due(gauges) & (change > 0), jnp.clip(change, 1 / 4, 4) ** 0.5, 1)
        return gauges | {
            "frequency": jnp.maximum(gauges["frequency"] * factor, _LOWEST * self.frequency)
        }

    def after(
        self, gauges: Gauges, parameters: Parameters, direction: Any, size: jax.Array
    ) -> Gauges:
        """Return the gauges for the next step. `size` is the `length` of the direction."""
        along = optax.tree.scale(jnp.where(size > 0, _PROBE / size, 0), direction)
        return gauges | {
            "caution": jnp.maximum(gauges["caution"] * 0.5 ** (1 / _RECOVERY), 1),
            "steps": gauges["steps"] + 1,
            "probe": optax.apply_updates(parameters, along),
        }
