"""Steering, by which an optimiser measures how long its step may be.

A step of SR follows imaginary time for a while τ, and is stable as long as τω is small for the
excitations ω that it makes. These rules keep it so, whatever the Hamiltonian and its units.

- Every few steps, the local energies are also taken a little further along the last direction.
  Their change gives the mean ω of that direction, and the rate is scaled by 1/ω.
- A configuration whose diagonal energy D lies far above the mean, as one that breaks a Rydberg
  blockade, has the ω of D. It gets a step of its own, m = 1 + D/ω times shorter: its weight in
  the metric is multiplied by m and its local energy divided by m, so the gradient stays.
- No step moves the state further than `REACH`, in the metric of the samples.
- A step assumes that ψ is linear in the parameters. Where that is checked, the step is shortened
  until ψ changes on the samples nearly as predicted.
"""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from vmcshard.axes import ParameterVector, PerChainSample, PerSample, RowVector
from vmcshard.models.ansatz import Parameters
from vmcshard.models.layers import abs2
from vmcshard.optimizers.jacobian import Jacobian
from vmcshard.parallel.collectives import all_gather, all_sum

KEY = "steering"
"""The entry of an optimiser's state that holds the measurements."""
REACH = 0.5
"""The largest angle ‖X δ‖ by which one step δ may turn the state."""
# The probe moves the state this far: enough for single precision, and still a straight line.
_PROBE = 0.01
# A sample's weight is capped at `_HEAVIEST` times the weight at this quantile.
_HEAVIEST, _QUANTILE = 30, 7 / 8
# The measured ω never falls below this share of the first guess. However soft the last direction
# is, flipping one spin costs about this much, and a longer step would let such excitations grow
# faster than the next measurement comes.
_LOWEST = 0.5
# A rate that "caution" has cut doubles again in so many steps.
_RECOVERY = 100
# The part of a step's change of ψ that its linear prediction may miss.
_NONLINEAR = 0.3

SteeringState = dict[str, Any]
"""The state of the steering, which is part of the optimiser's.

"frequency" is the measured ω, "steps" counts the steps, and "probe" holds the parameters a little
further along the last direction. "caution" divides the rate. It doubles when the run goes back to
its best state, and then decays to 1.
"""


def is_due(state: SteeringState) -> Any:
    """Return whether this step measures ω, which costs a second pass over the local energies."""
    steps = state["steps"]
    return (steps > 0) & (steps % 4 == 0) & ((steps <= 32) | (steps % 16 == 0))


def _mean(values: jax.Array, weights: jax.Array) -> jax.Array:
    """Return the weighted mean over all devices. A value without weight may be NaN."""
    sums = all_sum(jnp.stack([jnp.where(weights > 0, weights * values, 0).sum(), weights.sum()]))
    return sums[0] / sums[1]


def length(x: Jacobian, vector: ParameterVector) -> jax.Array:
    """Return ‖X v‖, the angle by which that change of the parameters turns the state."""
    return jnp.sqrt(all_sum(abs2(x.apply(vector)).sum()))


def linear_share(x: Jacobian, step: ParameterVector, change: PerSample) -> jax.Array:
    """Return the share of a step, at most 1, within which ψ changes as X predicts.

    `change` is the true change of log ψ under the whole step. The error of the prediction grows as
    the square of the step. Near a node ψ itself is linear, and elsewhere its logarithm may be more
    so. The smaller of the two errors counts.
    """

    def norm(rows: RowVector) -> jax.Array:
        return jnp.sqrt(all_sum(abs2(rows).sum()))

    mean = functools.partial(_mean, weights=x.weights)
    ratios = jnp.exp(change - mean(change.real))
    ratios /= mean(ratios)
    predicted, logs = x.apply(step), jnp.log(ratios)
    misses = (norm(x.residual(found) / 2 - predicted) for found in (ratios - 1, logs - mean(logs)))
    miss, rounding = jnp.fmin(*misses), 1000 * jnp.finfo(x.coordinates.dtype).eps
    return jnp.where(miss > rounding, jnp.fmin(_NONLINEAR * norm(predicted) / miss, 1), 1)


@dataclass(frozen=True)
class Steering:
    """The settings of the steering, with the rules that read and update its `SteeringState`."""

    frequency: float
    """The first guess of ω, at which the optimiser's rates hold as they are given."""
    spread: float
    """The distance by which a diagonal energy may exceed the mean without being damped. Sums of
    many small terms scatter that far, and make no step unstable."""
    checks_linearity: bool = False
    """Whether each step is held to its `linear_share`, at the cost of two amplitudes a sample."""

    def init(self, parameters: Parameters) -> SteeringState:
        return {
            "frequency": np.float64(self.frequency),
            "caution": np.float64(1),
            "steps": np.int32(0),
            "probe": parameters,
        }

    def capped(
        self,
        state: SteeringState,
        weights: PerChainSample,
        deviations: PerChainSample,
        samples: int,
    ) -> tuple[PerChainSample, PerChainSample, PerChainSample]:
        """Cap the largest weights, so that a few samples cannot dominate the step.

        Return the new weights, the local energies' deviations from their new mean, and whether each
        sample lies on a hidden peak of ψ. `samples` is their number on all devices.

        A hidden peak is a rare configuration with a huge |ψ| and a high energy. A chain that finds
        one would take all the weight, and leave no gradient. So the samples there get a usual
        weight, and all get the peak's mean energy. With their own energies, the step would raise
        the peak's flanks instead of lowering it.
        """
        count = max(int(samples * (1 - _QUANTILE)), 1)
        heavy = jax.lax.top_k(weights.ravel(), min(count, weights.size))[0]
        usual = jax.lax.top_k(all_gather(heavy), count)[0][-1]
        # Samples on a zero of ψ have no weight, and may be most of them at the start.
        is_heavy = (weights > _HEAVIEST * usual) & (usual > 0)
        theirs, others = (_mean(deviations.real, weights * some) for some in (is_heavy, ~is_heavy))
        on_peak = is_heavy & (theirs - others > state["frequency"])
        weights = jnp.where(is_heavy, jnp.where(on_peak, 1, _HEAVIEST) * usual, weights)
        deviations = jnp.where(on_peak, theirs, deviations)
        return weights, deviations - _mean(deviations, weights), on_peak

    def damping(
        self, state: SteeringState, weights: PerChainSample, diagonal: PerChainSample
    ) -> PerChainSample:
        """Return the factor m by which each sample's step is shortened for its diagonal energy."""
        excess = diagonal - _mean(diagonal, weights) - self.spread
        return 1 + jnp.maximum(excess, 0) / state["frequency"]

    def measured(
        self,
        state: SteeringState,
        x: Jacobian,
        parameters: Parameters,
        response: RowVector,
        excess: RowVector,
    ) -> SteeringState:
        """Return `state` with a new ω, which is ⟨f|H − E|f⟩/⟨f|f⟩ for the probe's change f of ψ.

        The old ω moves only part of the way to that value, and only on a step that `is_due`.

        Args:
            response: the change of the residual at the probe, which gives ⟨f|H − E_loc|f⟩.
            excess: E_loc − E for each row of X.
        """
        probe = jax.tree.map(jnp.subtract, state["probe"], parameters)
        moved = x.apply(x.coordinates.flatten(probe))
        energy = jnp.vdot(moved, response).real / 2 + (excess * abs2(moved)).sum()
        sums = all_sum(jnp.stack([energy, abs2(moved).sum()]))
        change = sums[0] / sums[1] / state["frequency"]
        # One measurement is noisy, so it counts by its root, and within bounds.
        factor = jnp.where(is_due(state) & (change > 0), jnp.clip(change, 1 / 4, 4) ** 0.5, 1)
        return state | {
            "frequency": jnp.maximum(state["frequency"] * factor, _LOWEST * self.frequency)
        }

    def after(
        self, state: SteeringState, parameters: Parameters, direction: Any, size: jax.Array
    ) -> SteeringState:
        """Return the steering's state for the next step, with a probe near the new `parameters`.

        The probe lies along `direction`, a tree like the parameters whose `length` is `size`.
        """
        along = optax.tree.scale(jnp.where(size > 0, _PROBE / size, 0), direction)
        return state | {
            "caution": jnp.maximum(state["caution"] * 0.5 ** (1 / _RECOVERY), 1),
            "steps": state["steps"] + 1,
            "probe": optax.apply_updates(parameters, along),
        }
