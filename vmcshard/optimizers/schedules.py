"""The value of a rate at a step."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from vmcshard.config.schedule import Rate, Schedule

_SHAPES: dict[str, Callable[[float, float, Any], Any]] = {
    "linear": lambda start, end, x: start + (end - start) * x,
    "cosine": lambda start, end, x: end + (start - end) * (1 + jnp.cos(jnp.pi * x)) / 2,
    "exponential": lambda start, end, x: start * (end / start) ** x,
}


def value_of(rate: Rate, step: Any, progress: Any) -> Any:
    """Return the value at this step of a rate: a `Schedule`, a function of the step or a number.

    `progress` is the share of the run that is done. A schedule without `steps` follows it.
    """
    if isinstance(rate, Schedule):
        done = progress if rate.steps is None else step.astype(float) / rate.steps
        return _SHAPES[rate.kind](rate.start, rate.end, jnp.minimum(done, 1))
    return rate(step) if callable(rate) else rate
