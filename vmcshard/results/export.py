"""Exports a wave function as a NetKet variational state."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np

from vmcshard.engine.simulation import Simulation
from vmcshard.models.ansatz import Ansatz, Parameters
from vmcshard.models.flax_adapter import FlaxAnsatz
from vmcshard.operators.algebra import Operator, basis_matrix
from vmcshard.operators.axis import Axis, along, in_words
from vmcshard.operators.convert import convert
from vmcshard.operators.signs import SignRule
from vmcshard.operators.space import Space
from vmcshard.planning.plan import Plan
from vmcshard.results.stored import Stored
from vmcshard.sampling import choice
from vmcshard.sampling.moves import Exchange, Flip, changed


def _sampler(plan: Plan, chains: int) -> nk.sampler.Sampler:
    """Return a NetKet sampler with the run's move, as one of NetKet's own rules if possible."""
    space, sweep = plan.problem.space, plan.last.sampling.sweep
    move = choice.move_for(plan.last.sampler.move, plan.problem.rotated, space)
    sweep = sweep if plan.last.sampler.move else space.sites
    if isinstance(move, Exchange):
        rule = nk.sampler.rules.ExchangeRule(clusters=move.bonds.tolist())
    elif isinstance(move, Flip) and move.sites.shape[1] == 1:
        rule = nk.sampler.rules.LocalRule()
    else:
        rule = _Rule(jax.tree.map(jnp.asarray, move), space)
    return nk.sampler.MetropolisSampler(space.hilbert, rule, n_chains=chains, sweep_size=sweep)


class _Rule(nk.sampler.rules.MetropolisRule):
    """A NetKet Metropolis rule that makes any of vmcshard's moves.

    NetKet's own rules do not always serve: its exchanges miss states above spin 1/2, and its single
    flips are all rejected in a state of fixed parity.
    """

    move: Any
    space: Space = nk.utils.struct.field(pytree_node=False)

    def __init__(self, move: Any, space: Space) -> None:
        self.move, self.space = move, space

    def random_state(
        self, sampler: Any, machine: Any, parameters: Any, state: Any, key: Any
    ) -> jax.Array:
        """Return starting configurations that lie within the space.

        NetKet's own method would try random configurations until one satisfies the constraint.
        """
        return jnp.asarray(
            self.space.to_values(self.space.probes(sampler.n_batches)), sampler.dtype
        )

    def transition(
        self, sampler: Any, machine: Any, parameters: Any, state: Any, key: Any, spins: Any
    ) -> tuple[jax.Array, jax.Array]:
        """Return the proposed spins of each chain, and the logarithm of its Hastings factor."""
        bits = jax.random.bits(key, (len(spins),), jnp.uint32)
        levels = self.space.to_levels(spins)
        proposal = self.move.propose(self.move.start(levels), levels, bits)
        logs = jnp.log(jnp.broadcast_to(proposal.hastings, bits.shape))
        moved = jnp.where(logs[:, None] > -jnp.inf, changed(levels, proposal), levels)
        return self.space.to_values(moved).astype(spins.dtype), logs


@dataclass(frozen=True, eq=False)
class WaveFunction:
    """A NetKet `apply_fun` that gives log ψ, with the projection and the sign rule included."""

    ansatz: Ansatz
    sign: SignRule
    run: Callable[[], Stored]
    """A function that returns the exported run, so that `init_from` can start from it."""

    def __call__(self, variables: Any, spins: jax.Array) -> jax.Array:
        ansatz, sign = self.ansatz, self.sign
        levels = ansatz.space.to_levels(jnp.reshape(spins, (-1, ansatz.space.sites)))
        values = ansatz.log_psi(variables["params"], levels)
        if sign.sites:
            values += 1j * jnp.pi * sign.parity(levels)
        return values.reshape(spins.shape[:-1])


def _local_operator(operator: Operator, space: Space) -> nk.operator.LocalOperator:
    """Return the operator as NetKet's, with one matrix for each set of sites."""
    order = np.argsort(space.to_levels(np.asarray(space.hilbert.local_states)))
    matrices: dict[tuple[int, ...], Any] = {}
    for string, weight in operator.terms.items():
        sites, codes = zip(*string or [(0, 0)], strict=True)
        factors = (basis_matrix(space.local_size, code)[order][:, order] for code in codes)
        matrices[sites] = matrices.get(sites, 0) + weight * functools.reduce(np.kron, factors)
    places = list(map(list, matrices))
    return nk.operator.LocalOperator(space.hilbert, [*matrices.values()], places, dtype=complex)


class AxialState(nk.vqs.MCState):
    """A state whose spins are quantised along another axis than z.

    It takes operators in the user's axes. Its samples and amplitudes are along its own.
    """

    axis: Axis

    def along_axis(self, operator: Any) -> nk.operator.LocalOperator:
        """Return an operator in the user's axes as one on this state's configurations."""
        return _local_operator(along(self.axis, convert(operator)), Space.of(self.hilbert))

    def expect(self, operator: Any) -> Any:
        return super().expect(self.along_axis(operator))

    def expect_and_grad(self, operator: Any, **options: Any) -> Any:
        return super().expect_and_grad(self.along_axis(operator), **options)

    def expect_and_forces(self, operator: Any, **options: Any) -> Any:
        return super().expect_and_forces(self.along_axis(operator), **options)

    def local_estimators(self, operator: Any, **options: Any) -> Any:
        return super().local_estimators(self.along_axis(operator), **options)


def to_netket(
    simulation: Simulation, parameters: Parameters, run: Callable[[], Stored]
) -> nk.vqs.MCState:
    """Return the wave function with these parameters as a NetKet `MCState`.

    An unprojected Linen module without a sign rule becomes the state's model as it is. Any other is
    wrapped in a `WaveFunction`.
    """
    plan, engine = simulation.plan, simulation.programs.engine
    ansatz, sign = simulation.ansatz, plan.problem.sign
    chains = engine.layout.padded  # NetKet needs a multiple of the devices
    sampler = _sampler(plan, chains)
    options: dict[str, Any] = {"n_samples": chains * engine.sampling.samples}
    options["seed"] = plan.config.seed
    options["n_discard_per_chain"] = max(engine.sampling.warmup, 5)
    options["sampler_seed"] = plan.config.seed
    is_linen = isinstance(ansatz, FlaxAnsatz) and isinstance(ansatz.module, nn.Module)
    if isinstance(ansatz, FlaxAnsatz) and is_linen and not (sign.sites or sign.axis):
        variables = {"params": parameters, **ansatz.fixed}
        return nk.vqs.MCState(sampler, ansatz.module, variables=variables, **options)
    options |= {"apply_fun": WaveFunction(ansatz, sign, run), "variables": {"params": parameters}}
    if not sign.axis:
        return nk.vqs.MCState(sampler, **options)
    warnings.warn(
        f"This state's spins are quantised along {in_words(sign.axis)}. Its expect and gradients "
        "take operators as you write them, but its samples and amplitudes are along that axis.",
        stacklevel=3,
    )
    state = AxialState(sampler, **options)
    state.axis = sign.axis
    return state
