"""The protocol through which the engine uses a sampler."""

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
"""The arrays (chains, ...) that chains carry from step to step besides their configurations.

They are sharded and checkpointed with the configurations.
"""


class Sampling(NamedTuple):
    """The settings that say how each chain is sampled in one step."""

    samples: int
    """The number of samples that one chain keeps in a step, one after each sweep."""
    sweep: int
    """The number of proposals in a sweep."""
    discard: int
    """The number of sweeps that are dropped at the start of each step."""
    distribution: Distribution = BORN
    """The distribution that samples are drawn from while optimising."""
    warmup: int = 0
    """The number of sweeps that a new chain makes before its first step."""
    forward: bool = False
    """Whether the sampler needs the forward pass, since it may change any number of spins."""

    @property
    def sweeps(self) -> int:
        return self.discard + self.samples

    @property
    def proposals(self) -> int:
        return self.sweeps * self.sweep


class Draw(NamedTuple):
    """The result of sampling some chains for one step."""

    levels: jax.Array
    """The samples, shape (chains, samples, sites). The last is where the chain now stands."""
    accepted: jax.Array
    """The number of accepted proposals, shape (chains,); NaN if one of a chain's ratios was NaN."""
    memory: Memory


class Sampler(Protocol):
    """A way to draw configurations from a power of |ψ|.

    A sampler is a tree of arrays, so that its tables are arguments of the compiled programs.
    """

    @classmethod
    def of(cls, settings: Metropolis, hamiltonian: Operator, space: Space) -> Self:
        """Build the sampler for this problem. All samplers' settings derive from `Metropolis`."""

    def init(self, levels: np.ndarray) -> Memory:
        """Return the memory of new chains that start at these configurations, on the host.

        By default a chain's configuration is its whole state, so it has no memory.
        """
        return {}

    def sample(
        self,
        ratios: Ratios,
        sampling: Sampling,
        power: jax.Array | float,
        levels: Levels,
        memory: Memory,
        keys: jax.Array,
    ) -> Draw:
        """Advance the chains from `levels`, and return their samples of |ψ|^power.

        A chain uses only its own key, so its samples do not depend on the layout of the devices.
        """
