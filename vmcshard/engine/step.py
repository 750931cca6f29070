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
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import optax

from vmcshard.axes import ChainSpins, Levels, PerChainSample
from vmcshard.batching import in_batches, split, total
from vmcshard.engine import steered
from vmcshard.engine.penalty import Penalty
from vmcshard.engine.state import ChainStats, Info, Local, Samples, State
from vmcshard.estimators.local import Row, rows_of
from vmcshard.estimators.observables import Values
from vmcshard.estimators.reduce import moments
from vmcshard.kernels.library import Kernels
from vmcshard.models.ansatz import Amplitudes, Ansatz, Derivatives, Parameters, Ratios
from vmcshard.models.autodiff import DenseDerivatives, RecomputedDerivatives
from vmcshard.models.coordinates import Coordinates
from vmcshard.models.forward import ratios_for
from vmcshard.operators.tables import Tables
from vmcshard.optimizers import steering
from vmcshard.optimizers.jacobian import Jacobian
from vmcshard.optimizers.rules import Rule
from vmcshard.parallel.collectives import all_gather, all_sum
from vmcshard.parallel.mesh import Layout
from vmcshard.sampling import one_term
from vmcshard.sampling.blur import BORN, Distribution, blurred, log_weights, whole_sum_shares
from vmcshard.sampling.sampler import Draw, Sampler, Sampling
from vmcshard.sampling.streams import Purpose, blur_numbers, chain_keys


@dataclass(frozen=True)
class Batches:
    """The most rows that each phase works on at once."""

    chains: int
    """The number of chains that are sampled together."""
    samples: int
    """The number of samples whose connected configurations are laid out together."""
    forward: int
    """The number of connected configurations in one forward pass."""
    jacobian: int
    """The number of samples that are differentiated together."""


@dataclass(frozen=True)
class Engine:
    """The fixed ingredients of a step. Its methods do one device's work, inside `shard_map`."""

    ansatz: Ansatz
    coordinates: Coordinates
    layout: Layout
    sampling: Sampling
    rule: Rule
    batches: Batches
    cached_ratios: bool = True
    """Whether to use the model's fast updates, if it has any, instead of its forward pass."""
    store_jacobian: bool = True
    """Whether the Jacobian's dense rows are computed once per step and kept in memory."""
    kernels: Kernels | None = None
    penalty: Penalty | None = None
    for_chains: Mapping[bool, Ansatz] = field(default_factory=dict)
    """The same wave function with the kernels for chains, by whether these follow one term.

    Where it is missing, they take `ansatz`.
    """
    kernel_note: str = ""
    """The outcome of trying a GPU's kernels for this model, in words for the log."""

    @property
    def shares_work(self) -> bool:
        """Whether a step finds its Jacobian together with its local energies."""
        return self.ansatz.shares_work and self.cached_ratios and self.store_jacobian

    def step(
        self, state: State, sampler: Sampler, operators: tuple[Tables, ...]
    ) -> tuple[State, Info, Samples]:
        """Make one whole step, and return the new state, its statistics and its samples.

        The Hamiltonian is the first of the `operators`. Any others only blur the samples.
        """
        distribution = self.sampling.distribution
        samples = self.sample(state, sampler, Purpose.OPTIMISE, distribution)
        wide = None if distribution == BORN else distribution
        drawn = operators, samples.spins, samples.stats.stream, wide
        local = self.local(state.parameters, *drawn, differentiate=self.shares_work)
        if self.rule.steering:
            steering_state = state.optimizer[steering.KEY]
            probed = jax.lax.cond(
                steering.is_due(steering_state),
                lambda: self.local(steering_state["probe"], *drawn).values[0],
                lambda: local.values[0],
            )
            local = local._replace(probed=probed)
        return *self.update(state, samples, local), samples

    def sample(
        self, state: State, sampler: Sampler, purpose: jax.Array | int, distribution: Distribution
    ) -> Samples:
        """Draw samples on this device's chains, without the blur and without communication.

        A chain's random stream depends only on the seed, `purpose`, the step and the chain's
        number.
        """
        space, chains = self.ansatz.space, self.layout.own_chains()
        keys = chain_keys(state.seed, purpose, state.step, chains)
        ansatz = self.for_chains.get(distribution.one_term, self.ansatz)
        advance = self.advance(ansatz, state.parameters, sampler, distribution)
        draw = in_batches(
            lambda batch: advance(*batch),
            (space.to_levels(state.spins), state.memory, keys),
            self.batches.chains,
        )
        drawn = jnp.where(chains < self.layout.chains, draw.levels.shape[1], 0)
        stats = ChainStats(chains, jax.random.key_data(keys), drawn, draw.accepted)
        return Samples(space.to_values(draw.levels), stats, draw.memory)

    def advance(
        self, ansatz: Ansatz, parameters: Parameters, sampler: Sampler, distribution: Distribution
    ) -> Callable[..., Draw]:
        """Return the function that takes chains' levels, memory and keys to their next samples."""
        about, fast = (self.sampling, distribution.power), not self.sampling.forward
        if not distribution.one_term:
            return functools.partial(sampler.sample, self.ratios(parameters, fast, ansatz), *about)
        term = ansatz.term(parameters)
        ratios = self.ratios(term.parameters, fast, term.ansatz)
        return functools.partial(one_term.sample, term, ratios, sampler, *about)

    def local(
        self,
        parameters: Parameters,
        operators: tuple[Tables, ...],
        spins: ChainSpins,
        streams: jax.Array | None,
        distribution: Distribution | None,
        differentiate: bool = False,
    ) -> Local:
        """Blur this device's samples, and return them with their local values and weights.

        `streams` holds the chains' random keys for the blur. If `distribution` is None, the samples
        are of |ψ|²: they are not blurred, and all have the same weight except where ψ is zero.
        With `differentiate`, which needs `shares_work`, the result also has their Jacobian.
        """
        if differentiate:
            ratios = self.ansatz.ratios_with_jacobian(parameters, self.coordinates)
        else:
            ratios = self.ratios(parameters)

        def evaluate(batch: tuple) -> Local:
            levels, rows, amplitudes, logs = _weigh(ratios, operators, distribution, *batch)
            values = tuple(row.local_values(len(levels)) for row in rows)
            shares = whole_sum_shares(amplitudes, [r.connections for r in rows], distribution, logs)
            about = amplitudes.vanishes, amplitudes.log_modulus, shares, amplitudes.jacobian
            found = Local(self.ansatz.space.to_values(levels), values, logs, *about)
            if not self.rule.steering:
                return found
            parts = (part.real.sum(axis=1) for part in rows[0].diagonal)
            return found._replace(diagonal=sum(parts, jnp.zeros(len(levels))))

        is_plain = not (distribution or differentiate)
        is_plain &= not (self.ansatz.space.constraint or self.rule.steering)
        levels = self._rows(spins)
        whole = [ratios.local_values(tables, levels) for tables in operators] if is_plain else []
        if whole and all(whole):
            values, nodes = zip(*filter(None, whole), strict=True)
            logs = jnp.where(nodes[0], -jnp.inf, 0.0)
            found = Local(spins.reshape(levels.shape), values, logs, nodes[0])
        else:
            found = in_batches(evaluate, self._to_blur(spins, streams), self.batches.samples)
        return jax.tree.map(lambda a: a.reshape(*spins.shape[:2], *a.shape[1:]), found)

    def log_psi(self, parameters: Parameters, spins: ChainSpins) -> PerChainSample:
        """Return log ψ at each of this device's samples, evaluated in batches."""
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
        """Return an observable's weighted sums over groups of chains, added over all devices.

        The result has one row per group, which holds Σ w, Σ w² and Σ w·v for each column v of the
        local values. A chain's group is its number modulo `groups`.

        Args:
            values: the function that gives the observable's local values.
            batch: the most samples that are evaluated at once.
            window: the index of the first sample of each chain that counts, and one past the last.
            unit: the logarithm of the weight that counts as 1.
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
        """Update the parameters from the local energies, and return the new state and statistics.

        This is the part of a step in which the devices communicate. If the solve fails or a number
        is not finite, the parameters and the optimiser stay as they were, and only the chains and
        the step advance.
        """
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
            self._efficiency(real, local, weights, energy.mean),
        )
        return state.after(samples)._replace(parameters=parameters, optimizer=optimizer), info

    def _efficiency(
        self, real: jax.Array, local: Local, weights: PerChainSample, energy: jax.Array
    ) -> jax.Array:
        """Return `Info.efficiency`. `real` tells this device's chains from its padding."""
        if not self.sampling.distribution.one_term or local.shares is None:
            return jnp.asarray(jnp.nan)
        shares, count = real[:, None] * local.shares, self.layout.chains * self.sampling.samples
        return one_term.efficiency(weights, shares, local.values[0] - energy, count, all_sum)

    def _system(
        self,
        state: State,
        local: Local,
        weights: PerChainSample,
        deviations: PerChainSample,
        penalty: jax.Array | None,
    ) -> tuple[Jacobian, jax.Array, optax.OptState, jax.Array]:
        """Return the Jacobian X, the residual e, the optimiser's state and the energy scale ω.

        A steered optimiser's state includes this step's measurement of ω. Without steering, the
        state is unchanged and ω is NaN.
        """
        jacobian = functools.partial(self.jacobian, state.parameters, local)
        if not self.rule.steering:
            x = jacobian(weights)
            return x, x.residual(deviations.ravel()), state.optimizer, jnp.asarray(jnp.nan)
        assert local.diagonal is not None and local.probed is not None
        response, count = local.probed - local.values[0], self.layout.chains * self.sampling.samples
        energies = steered.Energies(deviations, local.diagonal, response, penalty)
        about = self.rule.steering, state.optimizer[steering.KEY], state.parameters
        x, residual, steering_state, frequency = steered.system(
            *about, jacobian, weights, energies, count
        )
        return x, residual, state.optimizer | {steering.KEY: steering_state}, frequency

    def weights(self, samples: Samples, local: Local) -> PerChainSample:
        """Return the samples' weights, which sum to 1 over all devices and are 0 for padding."""
        logs = jnp.where(samples.stats.drawn[:, None] > 0, local.log_weights, -jnp.inf)
        if self.sampling.distribution != BORN:
            logs -= all_gather(logs.max()[None]).max()
        weights = jnp.exp(logs)
        return weights / all_sum(weights.sum())

    def jacobian(self, parameters: Parameters, local: Local, weights: PerChainSample) -> Jacobian:
        """Return X, the centred Jacobian of log ψ at this device's samples, for these weights."""
        device = self.kernels, self.layout.platform == "cpu"
        if local.jacobian is not None:
            rows = jax.lax.collapse(local.jacobian, 0, 2).astype(self.coordinates.dtype)
            given = DenseDerivatives(lambda found: found)
            return Jacobian(given, self.coordinates, rows, weights.ravel(), len(rows), *device)
        levels, vanishes = self._rows(local.spins), local.vanishes.ravel()
        if not self.ansatz.cache_size:
            # A zero of ψ has no weight, but its derivative is NaN. Any other sample stands in.
            first = vanishes.argmin()
            bad, rows = all_gather((vanishes[first][None].astype(jnp.int8), levels[first][None]))
            levels = jnp.where(vanishes[:, None], rows[bad.argmin()], levels)
        about = self.coordinates, levels, weights.ravel(), self.batches.jacobian
        return Jacobian(self._derivatives(parameters), *about, *device)

    def _to_blur(self, spins: jax.Array, streams: jax.Array | None) -> tuple:
        """Return the samples as rows of levels, and the blur's random numbers or None."""
        return self._rows(spins), None if streams is None else blur_numbers(streams, spins.shape[1])

    def _rows(self, spins: ChainSpins) -> Levels:
        """Convert the chains' samples to levels, with one row per sample."""
        return self.ansatz.space.to_levels(spins).reshape(-1, spins.shape[-1])

    def _derivatives(self, parameters: Parameters) -> Derivatives:
        """Return the model's own derivatives of log ψ if it has any, and otherwise autodiff's."""
        parameters = self.coordinates.cast(parameters)
        found = self.ansatz.derivatives(parameters, self.coordinates)
        on_cpu = self.layout.platform == "cpu"
        found = found or RecomputedDerivatives(
            self.ansatz, parameters, self.coordinates, None, on_cpu
        )
        return DenseDerivatives(found.dense) if self.store_jacobian else found

    def ratios(
        self, parameters: Parameters, fast: bool = True, ansatz: Ansatz | None = None
    ) -> Ratios:
        """Return the evaluator of amplitude ratios. Unless `fast`, it uses the forward pass."""
        about = fast and self.cached_ratios, self.batches.forward, self.layout.platform == "cpu"
        return ratios_for(ansatz or self.ansatz, parameters, *about)


def _weigh(
    ratios: Ratios,
    operators: tuple[Tables, ...],
    distribution: Distribution | None,
    levels: jax.Array,
    uniform: jax.Array,
) -> tuple[jax.Array, list[Row], Amplitudes, jax.Array]:
    """Blur a batch of samples, and evaluate the operators' connections and the weights there.

    Return the blurred levels, each operator's `Row`, the amplitudes and the log-weights. `uniform`
    holds the blur's random numbers.
    """
    if distribution is not None:
        levels = blurred(operators, levels, uniform, distribution.blur)
    power = distribution.power if distribution and distribution.one_term else None
    rows, amplitudes = rows_of(ratios, operators, levels, power)
    logs = log_weights(amplitudes, [row.connections for row in rows], distribution)
    return levels, rows, amplitudes, logs
