"""Improves on the energy of ψ, by Green's function Monte Carlo or by one Lanczos step."""

import contextlib
import math

import numpy as np

from vmcshard.config.run import Measuring
from vmcshard.errors import RunError
from vmcshard.estimators.averaging import Averaging
from vmcshard.estimators.jackknife import Average
from vmcshard.estimators.lanczos import NEIGHBOURS
from vmcshard.estimators.refined import Extrapolated, Refined
from vmcshard.planning.plan import Plan
from vmcshard.results import itinerary, walking
from vmcshard.results.allowance import Allowance, timed
from vmcshard.results.final_state import FinalState
from vmcshard.results.walking import Walk

_FEWEST_SAMPLES = 4096
"""The fewest samples that the final estimate needs for a run to refine its energy unasked.

A Lanczos step that the user asks for gets the work for at least as many.
"""
# With a sign problem, a Lanczos step and fixed nodes first get these shares of the work.
_FIRST_LANCZOS, _FIRST_WALKERS = 1 / 16, 1 / 8
_TOO_SHORT = "the run is too short for a useful error bar"


class Skipped(Exception):
    """The exception for an energy that is not refined. Its message gives the reason."""


def is_due(plan: Plan, asked: bool | None) -> bool:
    """Return whether a run ends with a refined energy. `asked` is its `measure.refine`."""
    if asked is not None:
        return asked
    return plan.config.model is None and not plan.problem.lower_states and not plan.problem.is_small


def _gains(final: FinalState, samples: float) -> dict[str, Average]:
    """Return the results of a Lanczos step from about so many samples."""
    state, origin = final.measurement, final.energy.mean.real
    count = max(int(samples), state.simulation.plan.last.samples)
    return state.named("lanczos", origin, state.wide.draws, count, Averaging())[0]


def _after_lanczos(final: FinalState, gains: dict[str, Average]) -> Refined:
    """Return the energy after the step. Its gain needs fewer samples than the energy of ψ has."""
    energy = final.energy

    def lowered(gain: Average) -> tuple[float, float]:
        return float(energy.mean.real - gain.mean), math.hypot(energy.error, gain.error)

    further = gains["lanczos_extrapolated_gain"]
    line = Extrapolated(*lowered(further)) if further.error < further.mean else None
    return Refined(*lowered(gains["lanczos_gain"]), "lanczos", False, line)


def _can_walk(final: FinalState, allowance: Allowance) -> bool:
    hops = allowance.energies / itinerary.counted_price(final.measurement)
    is_enough = hops >= 0.999 * itinerary.fewest_hops(final.measurement)
    return is_enough and not walking.obstacle(final.simulation.plan)


def _walk(final: FinalState, allowance: Allowance) -> Walk:
    """Return what the walkers of the observable "gfmc" have found, or else run some."""
    return final.walk or walking.walk(final.measurement, final.energy.variance, allowance, {})


def _with_signs(final: FinalState, allowance: Allowance) -> tuple[Refined, list[str]]:
    """Return the bound of a Lanczos step, or that of fixed nodes if a trial finds it lower."""
    samples, store = allowance.energies / (2 + NEIGHBOURS), final.measurement.progress_store
    if samples < _FEWEST_SAMPLES / 4:
        raise Skipped(_TOO_SHORT)
    gains, seconds = timed(lambda: _gains(final, _FIRST_LANCZOS * samples))
    if allowance.seconds:
        speed = store.recall("lanczos") or {"speed": np.array(gains["lanczos"].samples / seconds)}
        store.keep("lanczos", speed)
        # A resumed trial has had only part of its time, and seems too fast.
        samples = min(allowance.seconds * float(speed["speed"]), 2 * samples)
    left, trial = 1 - _FIRST_LANCZOS, allowance.part(_FIRST_WALKERS)
    if final.walk or _can_walk(final, trial):
        left -= 0 if final.walk else _FIRST_WALKERS
        with contextlib.suppress(RunError):  # the Lanczos step needs no guide
            step, nodes = _after_lanczos(final, gains), _walk(final, trial).energy
            if nodes.mean < step.mean - 2 * math.hypot(nodes.error, step.error):
                found = _walk(final, allowance.part(left))
                return found.energy, found.energy_warnings
    gains = _gains(final, left * samples)
    if not gains["lanczos_gain"].error <= max(gains["lanczos_gain"].mean, final.energy.error):
        raise Skipped(_TOO_SHORT)
    return _after_lanczos(final, gains), []


def refined(
    final: FinalState, asked: Measuring, seconds: float | None
) -> tuple[Refined, list[str]]:
    """Return the best estimate of the ground state's energy and its warnings, or raise `Skipped`.

    It takes these `seconds`, or else about as long as the energy's samples did. If the user has
    asked for it, a short run gives it some more. All ranks must call this.
    """
    problem, is_asked = final.problem, bool(asked.refine)
    if problem.lower_states:
        raise Skipped("neither walkers nor a Lanczos step keep ψ orthogonal to the lower states")
    if final.energy.samples < _FEWEST_SAMPLES and not (is_asked or final.walk):
        raise Skipped(_TOO_SHORT)
    try:
        allowance = final.allowance(final.energy.samples, seconds, is_asked)
        if problem.is_sign_free and (final.walk or _can_walk(final, allowance)):
            found = _walk(final, allowance)
            return found.energy, found.energy_warnings
        least = is_asked * _FEWEST_SAMPLES * (2 + NEIGHBOURS) / allowance.energies
        return _with_signs(final, allowance.part(max(least, 1)))
    except RunError as error:  # the energy of ψ is still worth having
        raise Skipped(str(error)) from error
