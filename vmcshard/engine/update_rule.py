"""Turns the user's optimiser into an update rule, and checks its schedules."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from vmcshard.config.optimizer import SGD, SR
from vmcshard.config.schedule import Schedule
from vmcshard.config.settings import values_of
from vmcshard.config.types import AnyOptimizer
from vmcshard.errors import InputError
from vmcshard.models.ansatz import Parameters
from vmcshard.optimizers.rules import GradientDescent, March, Reconfiguration, Rule, Whitened
from vmcshard.optimizers.solvers import Method
from vmcshard.optimizers.steering import Steering

_RULES: dict[str, type[Reconfiguration]] = {"march": March, "whitened": Whitened}
_STEPS = np.array([0, *(2**k for k in range(21))], np.int32)


def least(name: str, rate: Any) -> float:
    """Return the smallest value of a number or a schedule, over a wide range of steps.

    Raise an `InputError` about the setting `name` if a user's function is no valid schedule.
    """
    if isinstance(rate, Schedule):
        return min(rate.start, rate.end)
    if not callable(rate):
        return rate
    try:
        values = np.asarray(jax.jit(jax.vmap(lambda step: jnp.asarray(rate(step), float)))(_STEPS))
    except Exception as error:
        raise InputError(
            f"The schedule for {name} must work on the step as a traced integer, as optax "
            f"schedules do; use jax.numpy.where in place of `if`. It gave {type(error).__name__}."
        ) from error
    if values.shape != _STEPS.shape or not 0 <= values[0] < np.inf:
        raise InputError(f"The schedule for {name} must give one finite number, 0 or more.")
    return float(np.nanmin(values))


def rule_for(
    optimizer: AnyOptimizer,
    method: Method | None,
    parameters: Parameters,
    scale_free: tuple[str, ...],
    steering: Steering,
) -> Rule:
    """Return the optimiser's update rule, which gets the `steering` if it asks for that."""
    if isinstance(optimizer, SR | SGD):
        least("learning_rate", optimizer.learning_rate)
        values = {k: v for k, v in values_of(optimizer).items() if k not in ("solver", "tolerance")}
        if isinstance(optimizer, SGD):
            return GradientDescent(getattr(optax, optimizer.kind)(1.0), values["learning_rate"])
        assert method
        kind = _RULES.get(optimizer.kind, Reconfiguration)
        own = steering if values.pop("steered") else None
        return kind(method=method, scale_free=scale_free, steering=own, **values)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise InputError(
            "optimizer must be vmcshard.SR(...) or an optax transformation such as "
            f"optax.adam(1e-2), not {optimizer!r}."
        )
    try:
        jax.eval_shape(lambda p: optimizer.update(p, optimizer.init(p), p), parameters)
    except Exception as error:
        raise InputError(
            "This optax transformation does not work from the gradient and parameters alone "
            f"({type(error).__name__}: {error}). Choose one that needs no further arguments."
        ) from error
    return GradientDescent(optimizer)
