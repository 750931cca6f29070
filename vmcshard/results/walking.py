"""Runs Green's function Monte Carlo on a final state, and gathers its energy and observables."""

import contextlib
import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from vmcshard.config.run import GFMC, Region
from vmcshard.errors import InputError, RunError
from vmcshard.estimators import diagonal, order
from vmcshard.estimators.diagonal import Diagonal
from vmcshard.estimators.jackknife import Average
from vmcshard.estimators.observables import Context
from vmcshard.estimators.refined import Refined
from vmcshard.operators.algebra import Operator
from vmcshard.parallel import exchange
from vmcshard.planning.plan import Plan
from vmcshard.results import amplitudes, following, itinerary, sectors_to_walk, sought_symmetries
from vmcshard.results.allowance import Allowance, timed
from vmcshard.results.itinerary import Itinerary
from vmcshard.results.measurement import Measurement, context_of
from vmcshard.results.sectors_to_walk import Sector
from vmcshard.symmetry import elements, sectors
from vmcshard.walkers import plateaus
from vmcshard.walkers.forward import ForwardWalking
from vmcshard.walkers.population import GuideFailure

_LOOKS = 3
"""Forward walking evaluates up to so many whole populations in each block."""
_LONGER = "Measure gfmc with more samples, or run for longer."


class Walk(NamedTuple):
    """The result of Green's function Monte Carlo, with its warnings."""

    energy: Refined
    observables: dict[str, Average]
    """The energy as "gfmc", and the results of forward walking."""
    energy_warnings: list[str]
    """The reasons to doubt the energy. With any of them, it does not count as exact."""
    observable_warnings: list[str]
    """The reasons to doubt the results of forward walking."""


def obstacle(plan: Plan, is_excited: bool = False) -> str | None:
    """Return why walkers cannot serve this run, or None if they can.

    The plan of a run that was loaded has no lower states, so its caller must say `is_excited`.
    """
    if is_excited or plan.problem.lower_states:
        return "walkers would leave an excited state for the ground state"
    if sectors.names_sector(plan.last.symmetry):
        return "walkers would leave the sector that symmetry names"
    if not any(plan.problem.hamiltonian.by_change):
        return "a Hamiltonian without off-diagonal terms moves no walker"
    return None


def check(plan: Plan, is_excited: bool = False) -> None:
    if reason := obstacle(plan, is_excited):
        raise InputError(f"gfmc cannot be measured, since {reason}. Measure lanczos instead.")


def _diagonal(name: str, given: Any, context: Context) -> Diagonal | None:
    """Return a prepared observable in the form for forward walking, or None if it has none."""
    if context.axis:
        return None
    if given is None:
        return diagonal.named(name, context)
    if isinstance(given, Operator):
        return diagonal.of_operator(name, given, context)
    if isinstance(given, Region) or hasattr(given, "get_conn_padded"):
        return None

    def values(levels: np.ndarray) -> np.ndarray:
        # A function that JAX compiles would be compiled anew for every number of rows.
        rows = np.resize(levels, (1 << len(levels).bit_length(), levels.shape[1]))
        return amplitudes.function_values(given, context.space.to_values(rows))[: len(levels)]

    return diagonal.of_function(name, values, np.isrealobj(values(context.space.probes(64))))


def _random_images(generators: Sequence[np.ndarray], context: Context) -> Callable:
    """Return the function that moves configurations by a random product of these symmetries."""
    sites, size = context.space.sites, context.space.local_size
    cycles = (itertools.islice(elements.products([(g, 1)], sites), 4 * sites) for g in generators)
    powers = [[element for element, _ in cycle] for cycle in cycles]

    def image(levels: np.ndarray, seed: int) -> np.ndarray:
        rng, element = np.random.default_rng(seed), elements.of(np.arange(sites))
        for cycle in 2 * powers:
            element = element[cycle[rng.integers(len(cycle))]]
        return elements.act(element, levels, size)

    return image


@dataclass(frozen=True)
class _Walking:
    """The inputs that the walks of one measurement share, whatever their sector."""

    state: Measurement
    variance: float
    generators: Sequence[np.ndarray]
    observables: dict[str, Diagonal]
    image: Callable[[np.ndarray, int], np.ndarray]

    def _plan(self, allowance: Allowance, sector: Sector, may_be_own: bool) -> Itinerary:
        """Return the plan. A timed one leaves room for the planning and for forward walking."""
        about = self.state, self.variance, self.generators, bool(self.observables)
        plan, planning = timed(lambda: itinerary.plan(*about, allowance, sector, may_be_own))
        if not allowance.seconds:
            return plan
        weights = np.ones(len(plan.levels))
        _, each = timed(lambda: [o.means(plan.levels, weights) for o in self.observables.values()])
        whole = allowance.seconds + _LOOKS * each * plan.blocks
        return plan.shortened(max(allowance.seconds - planning, allowance.seconds / 2) / whole)

    def _followed(
        self, allowance: Allowance, sector: Sector
    ) -> tuple[Itinerary, np.ndarray, ForwardWalking]:
        """Plan a walk and follow it, with a Jastrow factor if ψ fails as a guide."""
        store, wanted = self.state.progress_store, list(self.observables.values())
        probes = self.state.simulation.problem.space.probes(16)
        probed = b"".join(each.means(probes, np.ones(16)).tobytes() for each in wanted)
        about = repr((list(self.observables), allowance, sector)).encode() + probed
        # Ranks may round differently, and must look for the same task.
        digest = exchange.share(hashlib.sha256(about).hexdigest()[:16])[0]
        for may_be_own in (True, False)[: 1 + itinerary.may_fit(self.state)]:
            task = f"walkers {digest} {may_be_own}"
            with contextlib.suppress(GuideFailure):
                kept = store.recall(f"plan of {task}")
                kept = kept or self._plan(allowance, sector, may_be_own).arrays()
                store.keep(f"plan of {task}", kept)
                plan = Itinerary.of(kept)
                forward_of = functools.partial(ForwardWalking, wanted, plan.blocks, self.image)
                return plan, *following.follow(self.state, plan, task, forward_of)
        raise RunError(
            "The walkers have met NaN, infinite or zero amplitudes of the model, so it cannot "
            "guide them. Optimise it for longer, or take another."
        )

    def walk(self, allowance: Allowance, sector: Sector) -> Walk:
        """Run the walkers in one sector, and return their result."""
        plan, growth, forward = self._followed(allowance, sector)
        problem, found = self.state.simulation.problem, plateaus.energy(growth, plan.length)
        warnings, method = [], GFMC if problem.is_sign_free else "fixed_node"
        if not found.has_settled:
            warnings.append(f"The walkers' energy was still falling, and has no plateau. {_LONGER}")
        elif not found.is_unbiased:
            warnings.append(f"The walkers are too few for their bias to reach a plateau. {_LONGER}")
        error = max(found.error, self.state.rounding * problem.hamiltonian.norm)
        about: dict[str, Any] = {"samples": len(plan.levels) * len(growth)}
        about |= {} if problem.is_sign_free else {"method": method}
        averages, unsettled = {GFMC: Average(found.mean, error, **about)}, []
        estimates = forward.estimates(found.first_bin)
        for (name, each), (values, is_reached) in zip(
            self.observables.items(), estimates, strict=True
        ):
            own = {
                key: Average(mean, spread, **about, **each.labels.get(key, {}))
                for key, (mean, spread) in values.items()
            }
            averages |= {f"{GFMC}_{key}": value for key, value in order.with_momenta(own).items()}
            if not is_reached:
                unsettled.append(f"The forward walking of {name} has reached no plateau. {_LONGER}")
        return Walk(
            Refined(found.mean, error, method, problem.is_sign_free), averages, warnings, unsettled
        )


def walk(
    state: Measurement, variance: float, allowance: Allowance, observables: Mapping[str, Any]
) -> Walk:
    """Run Green's function Monte Carlo from a state whose energy has that variance.

    `observables` are prepared ones by name, with None for those that are built in. The diagonal
    ones among them are measured by forward walking. All ranks must call this.
    """
    generators, averaging = sought_symmetries.for_walkers(state)
    context = context_of(state.simulation)._replace(averaging=averaging)
    made = {name: _diagonal(name, given, context) for name, given in observables.items()}
    wanted = {name: each for name, each in made.items() if each}
    walking = _Walking(state, variance, generators, wanted, _random_images(generators, context))
    parts, warnings = sectors_to_walk.of(state.simulation.problem)
    walks = [walking.walk(allowance.part(1 / len(parts)), sector) for sector in parts]
    best, *others = sorted(walks, key=lambda found: found.energy.mean)
    error, warnings = best.energy.error, warnings + best.energy_warnings
    for other in others:
        gap = other.energy.mean - best.energy.mean
        if gap < 3 * math.hypot(error, other.energy.error):  # the lower of two is low by chance
            error = math.hypot(error, other.energy.error / 2)
            warnings = warnings + other.energy_warnings
    energy = replace(best.energy, error=error, exact=best.energy.exact and not warnings)
    averages = best.observables | {GFMC: replace(best.observables[GFMC], error=error)}
    return Walk(energy, averages, list(dict.fromkeys(warnings)), best.observable_warnings)
