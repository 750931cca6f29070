"""A wave function as a NetKet variational state."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk

from vmcshard.models.flax_adapter import FlaxAnsatz
from vmcshard.planning.setup import Setup
from vmcshard.sampling.moves import Exchange


def _sampler(setup: Setup, chains: int) -> Any:
    space, sweep = setup.problem.space, setup.engine.walk.sweep
    if space.total is None:
        return nk.sampler.MetropolisLocal(space.hilbert, n_chains=chains, sweep_size=sweep)
    move: Any = setup.move
    bonds = move.bonds.tolist()
    if isinstance(move, Exchange):
        rule = nk.sampler.rules.ExchangeRule(clusters=bonds)
    else:
        rule = _LadderRule(jnp.asarray(bonds), space.spacing, space.levels)
    return nk.sampler.MetropolisSampler(space.hilbert, rule, n_chains=chains, sweep_size=sweep)


class _LadderRule(nk.sampler.rules.MetropolisRule):
    """(m_i + 1, m_j − 1) for NetKet, whose exchange rule misses states above spin 1/2."""

    bonds: jax.Array
    spacing: int = nk.utils.struct.field(pytree_node=False)
    levels: int = nk.utils.struct.field(pytree_node=False)

    def __init__(self, bonds: jax.Array, spacing: int, levels: int) -> None:
        self.bonds, self.spacing, self.levels = bonds, spacing, levels

    def transition(
        self, sampler: Any, machine: Any, parameters: Any, state: Any, key: Any, spins: Any
    ) -> tuple[jax.Array, None]:
        ends = self.bonds[jax.random.randint(key, (len(spins),), 0, len(self.bonds))]
        hit = (ends[:, :, None] == jnp.arange(spins.shape[1])).astype(spins.dtype)
        moved = spins + self.spacing * (hit[:, 0] - hit[:, 1])
        possible = (jnp.abs(moved) < self.levels).all(axis=1, keepdims=True)
        return jnp.where(possible, moved, spins), None


def to_netket(setup: Setup, parameters: Any) -> Any:
    ansatz, sign, engine = setup.ansatz, setup.problem.sign, setup.engine
    chains = engine.layout.padded  # NetKet needs a multiple of the devices
    sampler = _sampler(setup, chains)
    options = {"n_samples": chains * engine.walk.samples, "seed": setup.request.seed}
    options["n_discard_per_chain"] = max(setup.sampler.warmup or 0, 5)
    options["sampler_seed"] = setup.request.seed
    if isinstance(ansatz, FlaxAnsatz) and isinstance(ansatz.module, nn.Module) and not sign.sites:
        variables = {"params": parameters, **ansatz.fixed}
        return nk.vqs.MCState(sampler, ansatz.module, variables=variables, **options)

    def log_psi(variables: Any, spins: jax.Array) -> jax.Array:
        levels = ansatz.space.to_levels(jnp.reshape(spins, (-1, ansatz.space.sites)))
        values = ansatz.log_psi(variables["params"], levels)
        if sign.sites:
            values += 1j * jnp.pi * sign.parity(levels)
        return values.reshape(spins.shape[:-1])

    return nk.vqs.MCState(sampler, apply_fun=log_psi, variables={"params": parameters}, **options)
