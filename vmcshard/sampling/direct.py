"""Independent samples of an autoregressive model, drawn site by site."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from vmcshard.axes import Levels
from vmcshard.config.sampler import Metropolis
from vmcshard.errors import InputError
from vmcshard.models.ansatz import Ansatz, Parameters, Ratios
from vmcshard.models.forward import ForwardRatios
from vmcshard.operators.algebra import Operator
from vmcshard.operators.space import Space
from vmcshard.sampling.sampler import Draw, Memory, Sampler, Sampling


def _drawn(ansatz: Ansatz, parameters: Parameters, uniform: jax.Array) -> tuple[Levels, jax.Array]:
    """Return configurations drawn site by site, and the logarithm of each one's probability.

    `uniform` holds a uniform number for each site, shape (n, sites).
    """

    def draw(carry: tuple, site: jax.Array) -> tuple[tuple, None]:
        levels, logs = carry
        shares = ansatz.conditionals(parameters, levels)[:, site].astype(float)
        sums = shares.cumsum(axis=1)
        level = (uniform[:, site, None] * sums[:, -1:] >= sums[:, :-1]).sum(axis=1)
        share = jnp.take_along_axis(shares, level[:, None], axis=1)[:, 0] / sums[:, -1]
        return (levels.at[:, site].set(level.astype(np.int8)), logs + jnp.log(share)), None

    start = jnp.zeros(uniform.shape, np.int8), jnp.zeros(len(uniform))
    return jax.lax.scan(draw, start, ansatz.site_order(parameters))[0]


def check(ansatz: Ansatz, parameters: Parameters) -> None:
    """Refuse a model whose direct samples would not follow |ψ|² in the Hamiltonian's space."""

    def trial(parameters: Parameters, uniform: jax.Array) -> Any:
        levels, logs = _drawn(ansatz, parameters, uniform)
        return levels, logs - 2 * ansatz.log_psi(parameters, levels).real

    space, rng = ansatz.space, np.random.default_rng(0)
    # A start that is nearly uniform would hide a mismatch.
    moved = jax.tree.map(lambda a: (a + rng.normal(0, 0.1, a.shape)).astype(a.dtype), parameters)
    with jax.default_matmul_precision("highest"):  # as in a step, and not a GPU's TF32
        levels, excess = jax.device_get(jax.jit(trial)(moved, rng.random((256, space.sites))))
    if not space.contains(levels).all():
        raise InputError(
            "The model's own samples leave the Hilbert space, since it knows nothing of total_sz "
            "or the constraint. Remove that, or sample by Metropolis."
        )
    if not np.ptp(excess) < 1e-3:
        raise InputError(
            "The model's conditionals do not multiply to |ψ|², so direct samples would be biased. "
            "It needs machine_pow = 2 and the Hamiltonian's spins; else sample by Metropolis."
        )


@struct.dataclass
class DirectSampler(Sampler):
    """The sampler that draws independent samples from an autoregressive model.

    A chain is only a random stream here. The samples always follow |ψ|², whatever `power` is, and
    every proposal counts as accepted.
    """

    @classmethod
    def of(cls, settings: Metropolis, hamiltonian: Operator, space: Space) -> "DirectSampler":
        return cls()

    def sample(
        self,
        ratios: Ratios,
        sampling: Sampling,
        power: jax.Array | float,
        levels: Levels,
        memory: Memory,
        keys: jax.Array,
    ) -> Draw:
        assert isinstance(ratios, ForwardRatios)
        shape = sampling.samples, levels.shape[1]
        uniform = jax.vmap(lambda key: jax.random.uniform(key, shape, float), out_axes=1)(keys)
        drawn, logs = jax.lax.map(lambda u: _drawn(ratios.ansatz, ratios.parameters, u), uniform)
        accepted = jnp.where(jnp.isnan(logs).any(axis=0), jnp.nan, float(sampling.proposals))
        return Draw(drawn.swapaxes(0, 1), accepted, memory)
