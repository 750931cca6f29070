"""Parallel tempering. Replica r of R follows |ψ|^(power β), with β = (1 − r/R)²."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from vmcshard.axes import Levels
from vmcshard.config.sampler import Metropolis, Tempering
from vmcshard.models.ansatz import Ratios
from vmcshard.operators.algebra import Operator
from vmcshard.operators.space import Space
from vmcshard.operators.tables import Array
from vmcshard.sampling import choice, metropolis
from vmcshard.sampling.moves import Move
from vmcshard.sampling.sampler import Draw, Memory, Sampler, Sampling


def _swapped(
    levels: jax.Array, logs: jax.Array, powers: jax.Array, uniform: jax.Array, parity: int
) -> tuple[jax.Array, jax.Array]:
    """Return `levels` and `logs` after every second pair of neighbouring replicas tried a swap.

    The first axis is the replica, and `logs` holds log |ψ|. `parity` selects the pairs that begin
    at even replicas, or those that begin at odd ones.
    """
    own = np.arange(len(levels))
    other = np.clip(own + 1 - 2 * ((own + parity) % 2), 0, len(own) - 1)
    gain = (powers - powers[other])[:, None] * (logs[other] - logs)
    accept = jnp.log(uniform[np.minimum(own, other)]) < gain
    return jnp.where(accept[..., None], levels[other], levels), jnp.where(accept, logs[other], logs)


@struct.dataclass
class TemperingSampler(Sampler):
    """The parallel-tempering sampler, which takes its samples from the first replica of a chain.

    A chain's other replicas are its memory, so they stay on its device.
    """

    move: Move
    betas: Array
    """The factor β on the power of each replica, falling from 1."""

    @classmethod
    def of(cls, settings: Metropolis, hamiltonian: Operator, space: Space) -> "TemperingSampler":
        assert isinstance(settings, Tempering) and settings.replicas
        betas = (1 - np.arange(settings.replicas) / settings.replicas) ** 2
        return cls(choice.move_for(settings.move, hamiltonian, space), betas)

    def init(self, levels: np.ndarray) -> Memory:
        return {"replicas": np.repeat(levels[:, None], len(self.betas) - 1, axis=1)}

    def sample(
        self,
        ratios: Ratios,
        sampling: Sampling,
        power: jax.Array | float,
        levels: Levels,
        memory: Memory,
        keys: jax.Array,
    ) -> Draw:
        count, powers = len(self.betas), power * jnp.asarray(self.betas)
        once = sampling._replace(samples=1, discard=0)

        def walk(replica: tuple) -> tuple:
            drawn, accepted = metropolis.sample(ratios, self.move, once, *replica)
            return drawn[:, 0], accepted, ratios.connected(drawn[:, 0], []).log_modulus

        def sweep(
            before: jax.Array, index: jax.Array
        ) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
            def numbers(key: jax.Array) -> tuple:
                own = jax.random.split(jax.random.fold_in(key, index), count + 1)
                return own[1:], jax.random.uniform(own[0], (count, 2), float)

            own_keys, uniform = jax.vmap(numbers, out_axes=1)(keys)
            walked, accepted, logs = jax.lax.map(walk, (powers, before, own_keys))
            after = walked
            for parity in (0, 1):
                after, logs = _swapped(after, logs, powers, uniform[..., parity], parity)
            moves = jnp.minimum(accepted[0] + (after[0] != walked[0]).any(axis=1), sampling.sweep)
            # An overflow in any replica must reach the engine, and 0 times its NaN is NaN.
            return after, (after[0], moves + 0 * accepted.sum(axis=0))

        start = jnp.concatenate([levels[None], memory["replicas"].swapaxes(0, 1)])
        end, by_sweep = jax.lax.scan(sweep, start, jnp.arange(sampling.sweeps))
        drawn, accepted = by_sweep
        kept = memory | {"replicas": end[1:].swapaxes(0, 1)}
        return Draw(drawn[sampling.discard :].swapaxes(0, 1), accepted.sum(axis=0), kept)
