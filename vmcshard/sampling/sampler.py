"""What the engine asks of a sampler."""

from typing import Any, NamedTuple, Protocol, Self

import jax
import numpy as np

from vmcshard.axes import Levels
from vmcshard.config.sampler import Metropolis
from vmcshard.models.ansatz import Ratios
from vmcshard.operators.algebra import Operator
from vmcshard.operators.space import Space
from vmcshard.sampling.blur import BORN, Distribution

Memory = dict[str, Any]
"""What chains carry from step to step besides their configurations, as arrays (chains, ...). It is
sharded and checkpointed with them."""


class Sampling(NamedTuple):
    """How far each chain goes in one step."""

    samples: int
    sweep: int
    discard: int
    distribution: Distribution = BORN
    """While optimising."""
    warmup: int = 0
    forward: bool = False
    """Whether the sampler needs the forward pass, since it may change any number of spins."""

    @property
    def sweeps(self) -> int:
        return self.discard + self.samples

    @property
    def proposals(self) -> int:
        return self.sweeps * self.sweep


class Draw(NamedTuple):
    levels: jax.Array
    """Shape (chains, samples, sites). The last sample is where the chain now stands."""
    accepted: jax.Array
    """Accepted proposals, shape (chains,); NaN if one of the chain's ratios was NaN."""
    memory: Memory


class Sampler(Protocol):
    """A tree of arrays, so that its tables are arguments of the compiled programs."""

    @classmethod
    def of(cls, settings: Metropolis, hamiltonian: Operator, space: Space) -> Self: ...

    def init(self, levels: np.ndarray) -> Memory:
        """For new chains at these configurations, on the host."""

    def sample(
        self,
        ratios: Ratios,
        sampling: Sampling,
        power: jax.Array | float,
        levels: Levels,
        memory: Memory,
        keys: jax.Array,
    ) -> Draw:
        """Samples of |ψ|^power. A chain uses only its own key, so layouts do not matter."""
