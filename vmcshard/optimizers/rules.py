"""Update rules: from the Jacobian and the local energies to new parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax

from vmcshard.models.ansatz import Parameters
from vmcshard.models.coordinates import Coordinates
from vmcshard.optimizers.jacobian import Jacobian
from vmcshard.optimizers.solvers import SOLVERS, Method
from vmcshard.parallel.collectives import from_device

Schedule = Callable[[Any], Any]


class Update(NamedTuple):
    """The same on every device."""

    parameters: Parameters
    state: Any
    ok: jax.Array
    iterations: jax.Array
    fallback_shift: jax.Array
    """The larger shift with which a failed solve was repeated, or NaN."""


class Rule(Protocol):
    def init(self, parameters: Parameters, coordinates: Coordinates) -> Any: ...

    def update(
        self, x: Jacobian, residual: jax.Array, parameters: Parameters, state: Any, step: jax.Array
    ) -> Update: ...


@dataclass(frozen=True)
class Reconfiguration:
    """θ ← θ − η d, with d = (X†X + λ)⁻¹ X†e. The last d is kept as a start for the next solve."""

    learning_rate: Schedule
    diag_shift: Schedule
    method: Method

    def init(self, parameters: Parameters, coordinates: Coordinates) -> Any:
        return {"direction": np.zeros(coordinates.size, np.result_type(coordinates.dtype, float))}

    def update(
        self, x: Jacobian, residual: jax.Array, parameters: Parameters, state: Any, step: jax.Array
    ) -> Update:
        shift = jnp.asarray(self.diag_shift(step), float)
        solution = SOLVERS[self.method.solver](x, residual, shift, state["direction"], self.method)
        # Devices may round the solve differently, and parameters must not drift apart.
        direction, used = from_device(0, (solution.vector, solution.shift))
        change = x.coordinates.unflatten(-self.learning_rate(step) * direction)
        return Update(
            optax.apply_updates(parameters, change),
            {"direction": direction},
            solution.ok,
            solution.iterations,
            jnp.where(used > shift * (1 + 1e-9), used, jnp.nan),
        )


@dataclass(frozen=True)
class GradientDescent:
    """An optax transformation of the energy gradient X†e, in NetKet's convention."""

    transformation: optax.GradientTransformation

    def init(self, parameters: Parameters, coordinates: Coordinates) -> Any:
        return jax.device_get(self.transformation.init(parameters))

    def update(
        self, x: Jacobian, residual: jax.Array, parameters: Parameters, state: Any, step: jax.Array
    ) -> Update:
        gradient = x.coordinates.unflatten(from_device(0, x.adjoint(residual)))
        change, state = self.transformation.update(gradient, state, parameters)
        parameters = optax.apply_updates(parameters, change)
        return Update(parameters, state, jnp.asarray(True), jnp.int32(0), jnp.asarray(jnp.nan))
