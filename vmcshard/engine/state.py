"""The arrays that pass between the parts of a step, and from one step to the next."""

from typing import Any, NamedTuple

import jax
import optax

from vmcshard.models.ansatz import Parameters
from vmcshard.parallel.mesh import to_host
from vmcshard.sampling.sampler import Memory


class State(NamedTuple):
    """The arrays that a step reads and changes. Only `spins` and `memory` are sharded."""

    step: jax.Array
    parameters: Parameters
    optimizer: optax.OptState
    spins: jax.Array
    """The chains' configurations, shape (chains padded to a multiple of the devices, sites)."""
    seed: jax.Array
    progress: jax.Array
    """The share of the run that is done, which `run` sets for schedules that have no `steps`."""
    memory: Memory
    """The arrays that each chain carries from step to step besides its configuration."""
    stages: tuple
    """The projection's parameters and the optimiser's state, for each stage but the last."""

    def after(self, samples: "Samples") -> "State":
        """Return the state one step on, with the chains where `samples` left them."""
        return self._replace(step=self.step + 1, spins=samples.spins[:, -1], memory=samples.memory)


class Info(NamedTuple):
    """The statistics of one step, measured at the parameters from before its update."""

    energy: jax.Array
    error: jax.Array
    variance: jax.Array
    acceptance: jax.Array
    applied: jax.Array
    """Whether the update was applied. It is not if the solve failed or a number was not finite.

    The parameters are then unchanged.
    """
    iterations: jax.Array
    """The number of iterations that the solver took."""
    fallback_shift: jax.Array
    """The larger diagonal shift with which a failed solve was repeated, or NaN."""
    frequency: jax.Array
    """The mean excitation energy by which a steered step was scaled, or NaN."""
    efficiency: jax.Array
    """The `one_term.efficiency` of the samples, or NaN unless their chains followed one term."""

    def on_host(self) -> Any:
        """Return the statistics as Python numbers. A GPU copies them all before the first wait."""
        for value in self:
            value.copy_to_host_async()
        return Info(*(to_host(value).item() for value in self))


class ChainStats(NamedTuple):
    """A device's report on each chain that it ran, for the rank logs and their audit."""

    chain: jax.Array
    """The chain's global number."""
    stream: jax.Array
    """The raw data of the chain's random key in this step."""
    drawn: jax.Array
    """The number of samples that the chain drew, which is 0 for a padding chain."""
    accepted: jax.Array
    """The number of accepted proposals, or NaN if one of the chain's ratios was NaN."""


class Samples(NamedTuple):
    """The samples of one step before any blur, with the chains' reports and new memory."""

    spins: jax.Array
    """The sampled configurations, shape (chains, samples per chain, sites)."""
    stats: ChainStats
    memory: Memory


class Local(NamedTuple):
    """The samples after the blur, with their local values and weights.

    Each array has the leading axes (chains, samples per chain).
    """

    spins: jax.Array
    values: tuple[jax.Array, ...]
    """The local values of each operator."""
    log_weights: jax.Array
    """The logarithms of the unnormalised weights that turn the samples into ones of |ψ|²."""
    vanishes: jax.Array
    """Whether ψ is zero at the sample."""
    log_modulus: jax.Array | None = None
    """The value of log |ψ|, unless one kernel gave the local values of samples of |ψ|²."""
    shares: jax.Array | None = None
    """The density that chains on the whole sum would have, over that of chains on one term.

    It is NaN unless the samples come from the latter.
    """
    jacobian: jax.Array | None = None
    """The rows ∂ log ψ/∂θ, if they were found together with the local values."""
    diagonal: jax.Array | None = None
    """The first operator's diagonal elements, which only a steered optimiser needs."""
    probed: jax.Array | None = None
    """The local energies at a steered optimiser's probe, a little along its last direction."""
