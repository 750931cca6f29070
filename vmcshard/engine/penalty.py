"""The penalty that makes a run find an excited state.

The optimisation sees H + λ Σ |φ⟩⟨φ|, with a sum over the normalised lower states φ. The local value
of |φ⟩⟨φ| is φ(σ)/ψ(σ) · ⟨ψ/φ⟩, with the mean over fresh samples of |φ|². The chains that draw these
are a part of the run's `memory`, so they are sharded and checkpointed with its own.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import Levels, PerChainSample, PerSample
from vmcshard.batching import in_batches
from vmcshard.models.ansatz import Ansatz, Parameters
from vmcshard.models.forward import ratios_for
from vmcshard.operators.signs import SignRule
from vmcshard.operators.space import Space
from vmcshard.parallel.collectives import all_gather, all_sum
from vmcshard.parallel.mesh import Layout
from vmcshard.planning.lower_state import LowerState
from vmcshard.sampling.sampler import Memory

# The bounds of λ: the lower in units of `Penalty.scale`, the upper in units of `Penalty.largest`.
_STRENGTHS = 2.0, 12.0

LogPsi = Callable[[Levels], PerSample]


def _as_written(ansatz: Ansatz, parameters: Parameters, sign: SignRule, source: Space) -> LogPsi:
    """Return a function that gives log ψ, with its sign rule, at configurations of `source`.

    It gives −∞ for a configuration outside the ansatz's own space.
    """
    space, stand_in = ansatz.space, ansatz.space.probes(1)

    def log_psi(levels: Levels) -> PerSample:
        inside = jnp.full(len(levels), True)
        if space.total not in (None, source.total):
            inside &= levels.sum(axis=1, dtype=int) == space.total
        if space.constraint:
            inside &= space.constraint(levels)
        logs = ansatz.log_values(parameters, jnp.where(inside[:, None], levels, stand_in))
        return jnp.where(inside, logs.astype(complex) + 1j * np.pi * sign.parity(levels), -jnp.inf)

    return log_psi


@dataclass(frozen=True)
class Penalty:
    """The term λ Σ |φ⟩⟨φ| that is added to the Hamiltonian, and the sampling that it needs."""

    lower_states: tuple[LowerState, ...]
    """The lower states φ."""
    sign: SignRule
    """The sign rule of the state ψ that is being optimised."""
    scale: float
    """The size of the Hamiltonian's off-diagonal terms, per site."""
    largest: float
    """The size of all the Hamiltonian's terms per site, which bounds a gap."""
    layout: Layout
    samples: int
    """The number of samples that each chain of a lower state draws in a step."""
    batch: int
    """The most configurations in one forward pass."""

    def init(self, chains: int) -> Memory:
        """Return the entries of the run's `memory` that hold the lower states' chains.

        Each state's own chains are repeated or cut to give `chains` of them.
        """
        return {
            f"lower {number} {name}": np.resize(rows, (chains, *rows.shape[1:]))
            for number, other in enumerate(self.lower_states)
            for name, rows in other.positions.items()
        }

    def _draw(self, number: int, memory: Memory, keys: jax.Array) -> tuple[Levels, Memory]:
        """Return this device's samples of |φ|² for lower state `number`, and its moved chains."""
        other, prefix = self.lower_states[number], f"lower {number} "
        space, own = other.ansatz.space, {name: memory[prefix + name] for name in other.positions}
        sampling = other.sampling._replace(samples=self.samples)
        parameters = jax.tree.map(jnp.asarray, other.parameters)
        on_cpu = self.layout.platform == "cpu"
        ratios = ratios_for(other.ansatz, parameters, not sampling.forward, self.batch, on_cpu)
        # No sweep folds in so high an index, so these streams are independent of the run's own.
        keys = jax.vmap(lambda key: jax.random.fold_in(key, np.uint32(2**32 - 2 - number)))(keys)
        draw = other.sampler.sample(
            ratios, sampling, 2.0, space.to_levels(own.pop("spins")), own, keys
        )
        standing = {"spins": space.to_values(draw.levels[:, -1]), **draw.memory}
        return draw.levels.reshape(-1, space.sites), {prefix + k: a for k, a in standing.items()}

    def _log_ratios(self, above: LogPsi, below: LogPsi, levels: Levels) -> PerSample:
        """Return the logarithm of the ratio of two wave functions, `above` over `below`.

        It is −∞ where the numerator is zero, and also where the denominator is, since such a sample
        has no weight.
        """
        upper, lower = in_batches(lambda rows: (above(rows), below(rows)), levels, self.batch)
        return jnp.where((lower.real > -jnp.inf) & (upper.real > -jnp.inf), upper - lower, -jnp.inf)

    def local_values(
        self,
        ansatz: Ansatz,
        parameters: Parameters,
        levels: Levels,
        weights: PerChainSample,
        energy: jax.Array,
        memory: Memory,
        keys: jax.Array,
    ) -> tuple[PerChainSample, jax.Array, Memory]:
        """Return the penalty's local values less their mean, its strength λ, and the new memory.

        `levels` and `weights` are this device's samples of ψ, and `energy` is the mean energy of ψ.
        The lower states' chains in `memory` are advanced to draw fresh samples.
        """
        real = jnp.repeat(self.layout.own_chains() < self.layout.chains, self.samples)
        values = jnp.zeros(len(levels), complex)
        for number, other in enumerate(self.lower_states):
            psi = _as_written(ansatz, parameters, self.sign, other.ansatz.space)
            fixed = jax.tree.map(jnp.asarray, other.parameters)
            phi = _as_written(other.ansatz, fixed, other.sign, ansatz.space)
            theirs, moved = self._draw(number, memory, keys)
            memory = memory | moved
            logs = jnp.where(real, self._log_ratios(psi, phi, theirs), -jnp.inf)
            top = jnp.maximum(all_gather(logs.real.max()[None]).max(), -1e300)
            mean = all_sum(jnp.exp(logs - top).sum()) / (self.layout.chains * self.samples)
            values += mean * jnp.exp(self._log_ratios(phi, psi, levels) + top)
        values = jnp.where(weights > 0, values.reshape(weights.shape), 0)
        overlap = all_sum((weights * values).sum())
        strength = self._strength(energy, overlap.real)
        return strength * (values - overlap), strength, memory

    def _strength(self, energy: jax.Array, overlap: jax.Array) -> jax.Array:
        """Return λ, given the energy of ψ and the sum `overlap` of its fidelities with the φ.

        Within its bounds, λ exceeds twice the mean excitation energy of the part of ψ that is
        orthogonal to the lower states, and so lies above the gap.
        """
        lowest = min((o.energy for o in self.lower_states if o.energy is not None), default=-np.inf)
        strength = (self.scale + 2 * (energy - lowest)) / jnp.clip(1 - overlap, 0.01, 1)
        return jnp.clip(strength, _STRENGTHS[0] * self.scale, _STRENGTHS[1] * self.largest)
