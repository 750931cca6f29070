"""One step of variational Monte Carlo, as a pure function on a mesh of devices.

    parameters (replicated)
      -> Metropolis on this device's chains       no communication
      -> local energies of this device's samples  no communication
      -> all-reduce: energy, variance, gradient
      -> stochastic reconfiguration
      -> the same update on every device

The methods of `Engine` describe what one device does, and run inside `shard_map`.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from vmcshard.axes import ChainSpins, Levels, PerChainSample
from vmcshard.batching import in_batches, split, total
from vmcshard.engine import steered
from vmcshard.engine.penalty import Penalty
from vmcshard.estimators.local import Row, rows_of
from vmcshard.estimators.observables import Values
from vmcshard.estimators.reduce import moments
from vmcshard.kernels.library import Kernels
from vmcshard.models.ansatz import Amplitudes, Ansatz, Derivatives, Parameters, Ratios
from vmcshard.models.autodiff import DenseDerivatives, RecomputedDerivatives
from vmcshard.models.compiled import CompiledRatios
from vmcshard.models.coordinates import Coordinates
from vmcshard.models.forward import ratios_for
from vmcshard.operators.tables import Tables
from vmcshard.optimizers import steering
from vmcshard.optimizers.jacobian import Jacobian
from vmcshard.optimizers.rules import Rule
from vmcshard.parallel.collectives import all_gather, all_sum
from vmcshard.parallel.mesh import Layout
from vmcshard.sampling.blur import BORN, Distribution, blurred, log_weights
from vmcshard.sampling.sampler import Memory, Sampler, Sampling
from vmcshard.sampling.streams import Purpose, blur_numbers, chain_keys


class State(NamedTuple):
    """Everything that a step changes. Only `spins` and `memory` are sharded."""

    step: jax.Array
    parameters: Parameters
    optimizer: optax.OptState
    spins: jax.Array
    """Where each chain stands, shape (chains padded to a multiple of the devices, sites)."""
    seed: jax.Array
    progress: jax.Array
    """The share of the run that is done, which `run` sets for schedules that have no `steps`."""
    memory: Memory
    stages: tuple
    """Of each stage but the last: the parameters of its projection, and its optimiser's state."""

    def after(self, samples: "Samples") -> "State":
        return self._replace(step=self.step + 1, spins=samples.spins[:, -1], memory=samples.memory)


class Info(NamedTuple):
    """What one step found, at the parameters from before its update."""

    energy: jax.Array
    error: jax.Array
    variance: jax.Array
    acceptance: jax.Array
    applied: jax.Array
    """False if the solve failed or a number was not finite: the parameters are then unchanged."""
    iterations: jax.Array
    fallback_shift: jax.Array
    """The larger diagonal shift with which a failed solve was repeated, or NaN."""
    frequency: jax.Array
    """The mean excitation energy by which a steered step was scaled, or NaN."""


class ChainStats(NamedTuple):
    """What a device reports of each chain that it ran, for the rank logs and their audit."""

    chain: jax.Array
    stream: jax.Array
    drawn: jax.Array
    accepted: jax.Array


class Samples(NamedTuple):
    spins: jax.Array
    """Shape (chains, samples per chain, sites)."""
    stats: ChainStats
    memory: Memory


class Local(NamedTuple):
    """The samples after the blur, each array with the axes (chains, samples per chain) first."""

    spins: jax.Array
    values: tuple[jax.Array, ...]
    """The local values of each operator."""
    log_weights: jax.Array
    vanishes: jax.Array
    diagonal: jax.Array | None = None
    """The first operator's diagonal elements, which an optimiser that steers itself needs."""
    probed: jax.Array | None = None
    """The local energies at that optimiser's probe."""


@dataclass(frozen=True)
class Batches:
    """The most rows that each phase works on at once."""

    chains: int
    samples: int
    """Samples whose connections are laid out together."""
    forward: int
    """Connected configurations in one forward pass."""
    jacobian: int


@dataclass(frozen=True)
class Engine:
    ansatz: Ansatz
    coordinates: Coordinates
    layout: Layout
    sampling: Sampling
    rule: Rule
    batches: Batches
    cached_ratios: bool = True
    store_jacobian: bool = True
    kernels: Kernels | None = None
    penalty: Penalty | None = None

    def step(
        self, state: State, sampler: Sampler, operators: tuple[Tables, ...]
    ) -> tuple[State, Info, Samples]:
        """The Hamiltonian is the first of the `operators`. Any others only blur the samples."""
        distribution = self.sampling.distribution
        samples = self.sample(state, sampler, Purpose.OPTIMISE, distribution.power)
        wide = None if distribution == BORN else distribution
        drawn = operators, samples.spins, samples.stats.stream, wide
        local = self.local(state.parameters, *drawn)
        if self.rule.steering:
            gauges = state.optimizer[steering.KEY]
            probed = jax.lax.cond(
                steering.is_due(gauges),
                lambda: self.local(gauges["probe"], *drawn).values[0],
                lambda: local.values[0],
            )
            local = local._replace(probed=probed)
        return *self.update(state, samples, local), samples

    def sample(
        self, state: State, sampler: Sampler, purpose: jax.Array | int, power: jax.Array | float
    ) -> Samples:
        space, chains = self.ansatz.space, self.layout.own_chains()
        keys = chain_keys(state.seed, purpose, state.step, chains)
        ratios = self.ratios(state.parameters, not self.sampling.forward)
        draw = in_batches(
            lambda batch: sampler.sample(ratios, self.sampling, power, *batch),
            (space.to_levels(state.spins), state.memory, keys),
            self.batches.chains,
        )
        drawn = jnp.where(chains < self.layout.chains, draw.levels.shape[1], 0)
        stats = ChainStats(chains, jax.random.key_data(keys), drawn, draw.accepted)
        return Samples(space.to_values(draw.levels), stats, draw.memory)

    def local(
        self,
        parameters: Parameters,
        operators: tuple[Tables, ...],
        spins: ChainSpins,
        streams: jax.Array | None,
        distribution: Distribution | None,
    ) -> Local:
        """Without a `distribution` the samples are of |ψ|², and no weight is computed."""
        ratios = self.ratios(parameters)

        def evaluate(batch: tuple) -> Local:
            levels, rows, amplitudes, logs = _weigh(ratios, operators, distribution, *batch)
            values = tuple(row.local_values(len(levels)) for row in rows)
            found = Local(self.ansatz.space.to_values(levels), values, logs, amplitudes.vanishes)
            if not self.rule.steering:
                return found
            parts = (part.real.sum(axis=1) for part in rows[0].diagonal)
            return found._replace(diagonal=sum(parts, jnp.zeros(len(levels))))

        is_plain = distribution is None and not (self.ansatz.space.constraint or self.rule.steering)
        if is_plain and isinstance(ratios, CompiledRatios):
            levels = self._rows(spins)
            values, nodes = zip(*(ratios.local_values(t, levels) for t in operators), strict=True)
            logs = jnp.where(nodes[0], -jnp.inf, 0.0)
            found = Local(spins.reshape(levels.shape), values, logs, nodes[0])
        else:
            found = in_batches(evaluate, self._to_blur(spins, streams), self.batches.samples)
        return jax.tree.map(lambda a: a.reshape(*spins.shape[:2], *a.shape[1:]), found)

    def log_psi(self, parameters: Parameters, spins: ChainSpins) -> PerChainSample:
        evaluate = functools.partial(self.ansatz.log_values, parameters)
        return in_batches(evaluate, self._rows(spins), self.batches.forward).reshape(
            spins.shape[:2]
        )

    def block_sums(
        self,
        values: Values,
        groups: int,
        batch: int,
        parameters: Parameters,
        operators: tuple[Tables, ...],
        spins: ChainSpins,
        streams: jax.Array | None,
        distribution: Distribution | None,
        window: jax.Array,
        unit: jax.Array,
    ) -> jax.Array:
        """Σ w (1, w, values) over a window of each chain's samples, by chain modulo `groups`.

        `unit` is the logarithm of the weight that counts as 1.
        """
        chains, time = self.layout.own_chains()[:, None], jnp.arange(spins.shape[1])
        counted = (chains < self.layout.chains) & (window[0] <= time) & (time < window[1])
        member = jax.nn.one_hot(jnp.where(counted, chains % groups, -1).ravel(), groups)
        ratios = self.ratios(parameters)

        def sums(parts: tuple) -> jax.Array:
            members, (slots, drawn) = parts
            levels, rows, _, logs = _weigh(ratios, operators, distribution, *drawn)
            w = jnp.exp(logs - unit)[:, None]
            columns = jnp.hstack([jnp.ones_like(w), w, values(ratios, rows, levels, slots)])
            return members.T @ jnp.where(w == 0, 0, w * columns)

        numbered = (chains * len(time) + time).ravel(), self._to_blur(spins, streams)
        return all_sum(total(sums, (split(member, batch, "constant"), split(numbered, batch))))

    def update(self, state: State, samples: Samples, local: Local) -> tuple[State, Info]:
        real, energies = samples.stats.drawn > 0, local.values[0]
        weights = self.weights(samples, local)
        energy = moments(energies, weights, self.layout.chains)
        proposals = self.layout.chains * self.sampling.proposals
        acceptance = all_sum(jnp.where(real, samples.stats.accepted, 0).sum()) / proposals

        deviations, penalty = energies - energy.mean, None
        if self.penalty:
            keys = jax.random.wrap_key_data(samples.stats.stream, impl="threefry2x32")
            drawn = self._rows(local.spins), jnp.where(local.vanishes, 0, weights)
            penalties, penalty, memory = self.penalty.local_values(
                self.ansatz, state.parameters, *drawn, energy.mean.real, samples.memory, keys
            )
            deviations += penalties if jnp.iscomplexobj(deviations) else penalties.real
            samples = samples._replace(memory=memory)
        x, residual, optimizer, frequency = self._system(state, local, weights, deviations, penalty)
        clock, log_psi = (
            (state.step, state.progress),
            lambda p: self.log_psi(p, local.spins).ravel(),
        )
        new = self.rule.update(x, residual, state.parameters, optimizer, clock, log_psi)

        numbers = (energy.variance, acceptance, new.parameters)
        applied = (
            new.ok & jnp.stack([jnp.isfinite(a).all() for a in jax.tree.leaves(numbers)]).all()
        )
        parameters, optimizer = jax.tree.map(
            lambda after, before: jnp.where(applied, after, before).astype(before.dtype),
            (new.parameters, new.state),
            (state.parameters, state.optimizer),
        )
        info = Info(
            energy.mean.real,
            energy.error,
            energy.variance,
            acceptance,
            applied,
            new.iterations,
            new.fallback_shift,
            frequency,
        )
        return state.after(samples)._replace(parameters=parameters, optimizer=optimizer), info

    def _system(
        self,
        state: State,
        local: Local,
        weights: PerChainSample,
        deviations: PerChainSample,
        penalty: jax.Array | None,
    ) -> tuple[Jacobian, jax.Array, optax.OptState, jax.Array]:
        """Return X and e for the update rule, its state after this step's measurement, and ω."""
        jacobian = functools.partial(self.jacobian, state.parameters, local)
        if not self.rule.steering:
            x = jacobian(weights)
            return x, x.residual(deviations.ravel()), state.optimizer, jnp.asarray(jnp.nan)
        assert local.diagonal is not None and local.probed is not None
        response, count = local.probed - local.values[0], self.layout.chains * self.sampling.samples
        energies = steered.Energies(deviations, local.diagonal, response, penalty)
        about = self.rule.steering, state.optimizer[steering.KEY], state.parameters
        x, residual, gauges, frequency = steered.system(*about, jacobian, weights, energies, count)
        return x, residual, state.optimizer | {steering.KEY: gauges}, frequency

    def weights(self, samples: Samples, local: Local) -> PerChainSample:
        """They sum to 1 over all devices, and padding has 0."""
        logs = jnp.where(samples.stats.drawn[:, None] > 0, local.log_weights, -jnp.inf)
        if self.sampling.distribution != BORN:
            logs -= all_gather(logs.max()[None]).max()
        weights = jnp.exp(logs)
        return weights / all_sum(weights.sum())

    def jacobian(self, parameters: Parameters, local: Local, weights: PerChainSample) -> Jacobian:
        levels, vanishes = self._rows(local.spins), local.vanishes.ravel()
        if not self.ansatz.cache_size:
            # A zero of ψ has no weight, but its derivative is NaN. Any other sample stands in.
            first = vanishes.argmin()
            bad, rows = all_gather((vanishes[first][None].astype(jnp.int8), levels[first][None]))
            levels = jnp.where(vanishes[:, None], rows[bad.argmin()], levels)
        derivatives = self._derivatives(parameters)
        return Jacobian(
            derivatives,
            self.coordinates,
            levels,
            weights.ravel(),
            self.batches.jacobian,
            self.kernels,
        )

    def _to_blur(self, spins: jax.Array, streams: jax.Array | None) -> tuple:
        return self._rows(spins), None if streams is None else blur_numbers(streams, spins.shape[1])

    def _rows(self, spins: ChainSpins) -> Levels:
        return self.ansatz.space.to_levels(spins).reshape(-1, spins.shape[-1])

    def _derivatives(self, parameters: Parameters) -> Derivatives:
        parameters = self.coordinates.cast(parameters)
        found = self.ansatz.derivatives(parameters, self.coordinates)
        on_cpu = self.layout.platform == "cpu"
        found = found or RecomputedDerivatives(
            self.ansatz, parameters, self.coordinates, None, on_cpu
        )
        return DenseDerivatives(found) if self.store_jacobian else found

    def ratios(self, parameters: Parameters, fast: bool = True) -> Ratios:
        batch, on_cpu = self.batches.forward, self.layout.platform == "cpu"
        return ratios_for(self.ansatz, parameters, fast and self.cached_ratios, batch, on_cpu)


def _weigh(
    ratios: Ratios,
    operators: tuple[Tables, ...],
    distribution: Distribution | None,
    levels: jax.Array,
    uniform: jax.Array,
) -> tuple[jax.Array, list[Row], Amplitudes, jax.Array]:
    """The blurred levels, what the operators make of them, and their log-weights."""
    if distribution is not None:
        levels = blurred(operators, levels, uniform, distribution.blur)
    rows, amplitudes = rows_of(ratios, operators, levels)
    logs = log_weights(amplitudes, [row.connections for row in rows], distribution)
    return levels, rows, amplitudes, logs
