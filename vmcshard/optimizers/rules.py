"""Update rules: from the Jacobian and the local energies to new parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from vmcshard.axes import ParameterVector, PerSample, RowVector
from vmcshard.batching import total
from vmcshard.config.schedule import Rate
from vmcshard.models.ansatz import Parameters
from vmcshard.models.coordinates import Coordinates
from vmcshard.models.layers import abs2
from vmcshard.optimizers import scaling, steering
from vmcshard.optimizers.jacobian import Jacobian
from vmcshard.optimizers.schedules import value_of
from vmcshard.optimizers.solvers import Method
from vmcshard.optimizers.steering import Steering
from vmcshard.parallel.collectives import all_sum, from_device

# The diagonal shift of the solve in whitened coordinates, where X†X is near the identity.
_WHITE_SHIFT = 0.1

Clock = tuple[jax.Array, jax.Array]
"""The step, and the share of the run that is done."""
LogPsi = Callable[[Parameters], PerSample]
"""A function that gives log ψ at this device's samples, for any parameters."""


class Update(NamedTuple):
    """The result of one step of an update rule, which is the same on every device."""

    parameters: Parameters
    state: Any
    ok: jax.Array
    """Whether the solve converged."""
    iterations: jax.Array
    fallback_shift: jax.Array
    """The larger shift with which a failed solve was repeated, or NaN."""


@dataclass(frozen=True)
class Reconfiguration:
    """Stochastic reconfiguration (SR), with momentum and weight decay if they are given.

    The update is θ ← θ − d · min(η, c/‖d‖), with d = p + D X†(X D X† + λ)⁻¹ (e − X p), for the
    `learning_rate` η, the `norm_limit` c and the `diag_shift` λ. X is the `Jacobian` and e its
    `residual`. A `norm_limit` of 0 sets no limit.

    Plain SR has p = 0 and D = 1. SPRING has p = μ d_last + κθ, for the `momentum` μ and the
    `weight_decay` κ. Subclasses have other D = W W†.
    """

    learning_rate: Rate
    diag_shift: Rate
    method: Method
    norm_limit: float = 0
    momentum: float = 0
    weight_decay: float = 0
    scale_free: tuple[str, ...] = ()
    """The names of the parameters that do not decay."""
    steering: Steering | None = None
    """The steering, if any. A steered rule gets its residual, and so its direction, in units of the
    measured ω."""

    def init(self, parameters: Parameters, coordinates: Coordinates) -> Any:
        state = {"direction": np.zeros(coordinates.size, np.result_type(coordinates.dtype, float))}
        return state | ({steering.KEY: self.steering.init(parameters)} if self.steering else {})

    def scaled(self, x: Jacobian, shift: jax.Array, state: Any) -> tuple[Jacobian, jax.Array, Any]:
        """Return the scaled Jacobian X W, the shift for its solve, and the state updated with X."""
        return x, shift, state

    def after(self, state: Any, direction: ParameterVector) -> Any:
        """Return the state for the next step, given the direction that this one took."""
        return state | {"direction": direction}

    def trust(self, state: Any) -> jax.Array | float:
        """Return the share of the step that is taken."""
        return 1

    def update(
        self,
        x: Jacobian,
        residual: RowVector,
        parameters: Parameters,
        state: Any,
        clock: Clock,
        log_psi: LogPsi | None = None,
    ) -> Update:
        """Solve for the direction, limit the step's length, and return the new parameters.

        `log_psi` is needed only by a steering that checks the step's linearity.
        """
        shift, last = jnp.asarray(value_of(self.diag_shift, *clock), float), state["direction"]
        carried, guess = self.momentum * last, last
        unit = self.steering.frequency if self.steering else 1
        if self.weight_decay:
            kept = {name: 0 * parameters[name] for name in self.scale_free}
            decaying = parameters | kept if kept else parameters
            carried += self.weight_decay / unit * x.coordinates.flatten(decaying)
        plain, (x, shift, state) = x, self.scaled(x, shift, state)
        if self.momentum or self.weight_decay:
            residual, guess = residual - plain.apply(carried), 0 * last
        solution = self.method.implementation.solve(x, residual, shift, guess, self.method)
        # Devices may round the solve differently, and parameters must not drift apart.
        used, direction = from_device(0, (solution.shift, carried + x.unscaled(solution.vector)))
        correction = direction - carried
        rate = unit * value_of(self.learning_rate, *clock)
        if self.steering:
            rate /= state[steering.KEY]["caution"]
        if self.norm_limit:
            # A GPU's compiler tunes this sum on each rank, so its last bits may differ too.
            rate = jnp.minimum(rate, self.norm_limit / from_device(0, jnp.linalg.norm(direction)))
        rate *= self.trust(state)
        if self.steering:
            # The direction itself is shortened, so that momentum does not repeat an outlier.
            direction *= jnp.minimum(steering.REACH / (rate * steering.length(plain, direction)), 1)

        def after_step(direction: ParameterVector) -> Parameters:
            return optax.apply_updates(parameters, x.coordinates.unflatten(-rate * direction))

        if self.steering and self.steering.checks_linearity and log_psi:
            change = log_psi(after_step(direction)) - log_psi(parameters)
            direction *= steering.linear_share(plain, -rate * direction, change)
        moved = after_step(direction)
        if self.steering:
            along, size = x.coordinates.unflatten(correction), steering.length(plain, correction)
            steered = self.steering.after(state[steering.KEY], moved, along, size)
            state = state | {steering.KEY: steered}
        return Update(
            moved,
            self.after(state, direction),
            solution.ok,
            solution.iterations,
            jnp.where(used > shift * (1 + 1e-9), used, jnp.nan),
        )


@dataclass(frozen=True, kw_only=True)
class March(Reconfiguration):
    """The MARCH rule, which moves less along parameters whose direction keeps changing.

    It has D = diag(v)^−½, with v ← β v + |d − d_last|² from v = 1.
    """

    beta: float

    def init(self, parameters: Parameters, coordinates: Coordinates) -> Any:
        return super().init(parameters, coordinates) | {"spread": np.ones(coordinates.size)}

    def scaled(self, x: Jacobian, shift: jax.Array, state: Any) -> tuple[Jacobian, jax.Array, Any]:
        # A parameter that ψ does not depend on has v → 0, and must not swamp the solve.
        return x.scaled(scaling.Diagonal(jnp.maximum(state["spread"], 1e-8) ** -0.25)), shift, state

    def after(self, state: Any, direction: ParameterVector) -> Any:
        spread = self.beta * state["spread"] + abs2(direction - state["direction"])
        return state | {"direction": direction, "spread": spread}


@dataclass(frozen=True, kw_only=True)
class Whitened(Reconfiguration):
    """The rule that measures a step's length by the X†X of earlier steps.

    It has D = (M + λ/w²)⁻¹, where M is the mean of the diagonal blocks of X†X over the steps, with
    the weights β^age. w = 1 − β^steps rises to 1. It also multiplies the step, since the first few
    samples make a poor metric.

    So `diag_shift` enters only through D. The λ beside X D X† in the base class's formula is the
    constant `_WHITE_SHIFT` here.
    """

    beta: float

    def init(self, parameters: Parameters, coordinates: Coordinates) -> Any:
        metric = np.zeros(scaling.block_shape(coordinates.size), coordinates.dtype)
        return super().init(parameters, coordinates) | {"metric": metric, "weight": np.float64(0)}

    def scaled(self, x: Jacobian, shift: jax.Array, state: Any) -> tuple[Jacobian, jax.Array, Any]:
        blocks = all_sum(total(lambda b: scaling.metric_blocks(x.dense(b), x.kernels), x.batches))
        weight = self.beta * state["weight"] + 1 - self.beta
        share = ((1 - self.beta) / weight).astype(blocks.real.dtype)
        metric = (1 - share) * state["metric"] + share * blocks
        whitened = x.scaled(scaling.whitening(metric, shift / weight**2, x.kernels))
        return whitened, jnp.asarray(_WHITE_SHIFT), state | {"metric": metric, "weight": weight}

    def trust(self, state: Any) -> jax.Array:
        return state["weight"]


@dataclass(frozen=True)
class GradientDescent:
    """An optax transformation of the energy gradient X†e, in NetKet's convention."""

    transformation: optax.GradientTransformation
    factor: Rate = 1.0
    """The rate by which the transformation's update is multiplied."""
    steering = None

    def init(self, parameters: Parameters, coordinates: Coordinates) -> Any:
        return jax.device_get(self.transformation.init(parameters))

    def update(
        self,
        x: Jacobian,
        residual: RowVector,
        parameters: Parameters,
        state: Any,
        clock: Clock,
        log_psi: LogPsi | None = None,
    ) -> Update:
        gradient = x.coordinates.unflatten(from_device(0, x.adjoint(residual)))
        change, state = self.transformation.update(gradient, state, parameters)
        change = from_device(0, optax.tree.scale(value_of(self.factor, *clock), change))
        parameters = optax.apply_updates(parameters, change)
        return Update(parameters, state, jnp.asarray(True), jnp.int32(0), jnp.asarray(jnp.nan))


Rule = Reconfiguration | GradientDescent
"""An update rule. `init` makes its state, and all devices call `update` to take a step."""
