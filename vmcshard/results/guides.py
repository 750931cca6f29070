"""The guides that walkers may have: ψ itself, or a Jastrow factor that is fitted to it."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.batching import in_batches
from vmcshard.engine import card_trial
from vmcshard.engine.programs import Program
from vmcshard.estimators.local import rows_of
from vmcshard.models.ansatz import Parameters, Walkers
from vmcshard.operators.tables import Tables
from vmcshard.parallel import exchange
from vmcshard.parallel.mesh import REPLICATED, SHARDED, Layout
from vmcshard.results import sought_symmetries
from vmcshard.results.measurement import Measurement
from vmcshard.trees import Arrays
from vmcshard.walkers import fitting, interval, isotropy
from vmcshard.walkers.fitting import Neighbourhoods
from vmcshard.walkers.jastrow import JastrowGuide, RateTables, Weights
from vmcshard.walkers.population import Guide

# A sample gives about one equation a site. The fit takes so many for each of its weights, and no
# fewer samples than the second number.
_EQUATIONS, _FEWEST_SAMPLES = 30, 512
# Walkers would hardly ever pass a smaller ratio of ψ, even if the ground state's is not small.
_BARRIER = 1e-6
_MOST_ENTRIES = 2**24
"""The most samples times changes that are held at once."""


def neighbourhoods(state: Measurement, samples: int) -> Neighbourhoods:
    """Return up to so many wide samples of ψ, with its ratios there. All ranks must call this."""
    engine, tables = state.programs.engine, state.undivided
    count = min(samples, max(_MOST_ENTRIES // tables.changes, 16))

    def evaluate(parameters: Parameters, tables: Tables, levels: jax.Array) -> tuple:
        def some(levels: jax.Array) -> tuple:
            (row,), _ = rows_of(engine.ratios(parameters), [tables], levels)
            diagonal = sum((part.real.sum(axis=1) for part in row.diagonal), jnp.zeros(len(levels)))
            elements = jnp.abs(jnp.hstack([connection.elements for connection in row.connections]))
            return diagonal, elements, jnp.where(elements > 0, jnp.abs(jnp.hstack(row.ratios)), 0)

        return in_batches(some, levels, engine.batches.samples)

    drawn = zip(*map(state.weighted, state.wide.draws(count)), strict=True)
    levels, logs = (np.concatenate(np.hstack(parts).swapaxes(0, 1))[:count] for parts in drawn)
    program = Program(engine, evaluate, (REPLICATED, REPLICATED, SHARDED), SHARDED, False)
    layout = Layout(engine.layout.mesh, count)
    found = program(state.parameters, state.programs.replicate(tables), layout.scatter(levels))
    diagonal, elements, ratios = map(layout.collect, found)
    is_sound = np.isfinite(ratios).all(axis=1)  # a fast update may have overflowed
    weights, ratios = np.exp(logs - logs.max()) * is_sound, np.where(is_sound[:, None], ratios, 1)
    return Neighbourhoods(levels, weights, diagonal, elements, ratios)


def fitted(state: Measurement, generators: Sequence[np.ndarray], most: float) -> Arrays:
    """Fit a Jastrow factor with these symmetries to at most so many samples of ψ.

    The result holds its weights as "v" and "a", and the "levels", "weights" and "rate" of the
    `Neighbourhoods`. "variances" are those of the local energies of the factor and of |ψ|. The
    second is infinite if ψ is nearly zero somewhere. "kurtosis" is that of its local energy.
    """
    tables, sites = state.undivided, state.simulation.problem.space.sites
    symmetric = fitting.Symmetric(generators, sites)
    wanted = min(_EQUATIONS * symmetric.count / sites, most)
    found = neighbourhoods(state, int(max(wanted, _FEWEST_SAMPLES)))

    def fit() -> Arrays:
        signs = sought_symmetries.sublattice_signs(state.simulation.problem)
        weights, variance = fitting.fit(tables, found, symmetric, signs)
        has_barrier = (found.ratios[found.elements > 0] < _BARRIER).any()
        own = np.inf if has_barrier else found.variance(found.ratios)
        return weights._asdict() | {
            "variances": np.array([variance, own]),
            "kurtosis": np.array(found.kurtosis),
        }

    about = {"levels": found.levels, "weights": found.weights, "rate": np.array(found.rate)}
    return exchange.from_first_rank(fit) | about


def made_isotropic(
    state: Measurement, fit: Arrays, walkers: np.ndarray, signs: np.ndarray
) -> Arrays:
    """Return `fit` with the weights under which these walkers would be isotropic.

    `signs` are those of the sublattices. All ranks must call this.
    """
    space = state.simulation.problem.space

    def weights() -> Arrays:
        centred = Weights(fit["v"], fit["a"] + space.spin * fit["v"].sum(axis=0))
        v, a = isotropy.restored(centred, walkers - space.spin, None, signs, space)
        return {"v": v, "a": a - space.spin * v.sum(axis=0)}

    return fit | exchange.from_first_rank(weights)


def jastrow_operations(state: Measurement) -> float:
    """Return roughly the operations of a hop under a Jastrow factor, as `allowance` counts them."""
    tables = state.undivided
    sites, plan = tables.space.sites, state.simulation.plan
    in_jax = (
        sites * (tables.changes + sites) * bool(tables.space.constraint or not plan.compute.kernels)
    )
    return 200 + tables.pieces + 2 * sites + in_jax


def own(state: Measurement, by_moduli: bool) -> Guide:
    """Return ψ as a guide: its modulus, or with its nodes fixed."""
    engine = state.programs.engine
    ways = (True, False) if engine.ansatz.cache_size else (False,)
    ratios = tuple(functools.partial(engine.ratios, fast=fast) for fast in ways)
    return Guide(
        state.parameters,
        state.programs.replicate(state.undivided),
        ratios,
        by_moduli,
        engine.batches.samples,
    )


def _card(state: Measurement, weights: Weights, rate: float) -> Any:
    """Return the GPU's kernels, if they take some walkers the same way as JAX does, and faster."""
    tables, layout = state.undivided, state.programs.engine.layout
    if tables.space.constraint:
        return None

    # Some ten hops, at an energy that is high enough to slow many of them.
    length, energy = 10 / rate, float(state.simulation.problem.hamiltonian.constant.real) - rate

    def work(card: Any, weights: Weights, tables: Tables, levels: jax.Array) -> tuple:
        keys = jax.random.split(jax.random.key(0, impl="threefry2x32"), len(levels))
        walkers = Walkers(levels, keys, jnp.uint32(0), jnp.asarray(length), jnp.asarray(energy))
        guide = JastrowGuide(weights, None, tables.space, card=card)
        return tuple(interval.walk(guide, tables, walkers, True, len(levels)))

    arguments = weights, tables, tables.space.probes(_FEWEST_SAMPLES)
    return card_trial.card_if_it_passes(work, arguments, layout)


def jastrow(state: Measurement, fit: Arrays) -> Guide:
    """Return the guide whose weights are in the result of `fitted`. All ranks must call this."""
    programs, weights = state.programs, Weights(fit["v"], fit["a"])
    tables, card = state.undivided, None
    if state.simulation.plan.compute.kernels:
        card = _card(state, weights, float(fit["rate"]) or state.simulation.problem.energy_scale)
    kernels = programs.engine.kernels
    rates = RateTables.of(tables, weights.v) if kernels else None

    def ratios(arrays: tuple[Weights, RateTables | None]) -> JastrowGuide:
        return JastrowGuide(*arrays, tables.space, kernels, card)

    batch = max(state.simulation.budget // 8 // (128 * tables.changes + 24 * tables.pieces), 8)
    arrays, hamiltonian = programs.replicate(((weights, rates), tables))
    return Guide(arrays, hamiltonian, (ratios,), True, batch)
