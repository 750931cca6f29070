"""Takes a run to its end: the last step, the final estimate, the observables and the warnings."""

import dataclasses
import functools
import json
import time
import warnings

from vmcshard.config.run import Limits, Measuring
from vmcshard.engine.notes import NoNotes
from vmcshard.parallel import exchange
from vmcshard.runs import doubts, excited, resume, stored_samples
from vmcshard.runs.ledger import Ledger
from vmcshard.runs.loop import Loop
from vmcshard.runs.outcome import Doubt, Outcome
from vmcshard.runs.result import Result
from vmcshard.runs.resume import Stored
from vmcshard.runs.start import Start

# The final estimate of a timed run gets this share of `max_time`, but at least these seconds, so
# that there is time to compile.
_SHARE, _LEAST_SECONDS = 0.2, 10.0


def _with_energy(start: Start, loop: Loop, started: float) -> tuple[Outcome, Ledger]:
    """Estimate the energy of the loop's state, going on from any interrupted attempt.

    Return the outcome with that energy, and the ledger that keeps the progress of its estimates.
    """
    simulation, journal, state, rows = loop.simulation, loop.journal, loop.state, loop.history
    facts, asked = loop.facts, start.measuring
    best = loop.recovery.kept if loop.recovery else None

    def as_stored() -> Stored:
        saved = resume.snapshot(simulation, state, facts, best)
        return Stored("the result", start.settings, saved, rows, simulation.plan)

    outcome = Outcome(simulation, state, rows, journal.directory, functools.cache(as_stored))
    measurement, key = outcome.measurement, b""
    if journal.directory:
        saved = outcome.as_stored().required_checkpoint()
        settings = [start.settings[name] for name in ("sampler", "model")]
        key = json.dumps([saved.identity, settings]).encode() + saved.spins.tobytes()
    ledger = Ledger(journal, "estimate", key, loop.step, start.checkpointing, started)
    measurement.notes, unlimited = ledger, measurement.spent
    if loop.out_of_time and not (asked.samples or asked.error):
        allowed = max(_SHARE * (start.limits.max_time or 0), _LEAST_SECONDS)
        measurement.spent = lambda: max(exchange.share(ledger.seconds / allowed))
    loop.log_shards(measurement.wide.first, simulation.plan.last)
    outcome.measure_energy(asked.samples, asked.error)
    measurement.spent = unlimited
    return outcome, ledger


def _measure_the_rest(outcome: Outcome, asked: Measuring, ledger: Ledger) -> None:
    """Store the samples if asked, and add the observables, overlaps and gap to the outcome."""
    samples = outcome.energy.samples
    if asked.store_samples and outcome.directory:
        ledger.show("storing the samples")
        about = outcome.problem.sign, outcome.identity, ledger.key, samples
        chains = outcome.measurement.born
        if number := stored_samples.store(outcome.directory.samples, chains, *about):
            ledger.stop(number)
    outcome.observables = outcome.measure_fresh(asked, samples)
    outcome.warnings += excited.measure(outcome)


def _optimised(start: Start, loop: Loop) -> tuple[Outcome, Ledger]:
    """Run the loop to its end, and estimate the final energy.

    If an earlier state was clearly better, the run goes back to it and estimates that one's energy.
    """
    loop.run()
    with warnings.catch_warnings(action="ignore", category=Doubt):  # the journal shows them
        outcome, ledger = _with_energy(start, loop, time.perf_counter())
        energy, recovery = (outcome.energy.mean.real, outcome.energy.error), loop.recovery
        if recovery and loop.has_ended and loop.timetable.is_last and recovery.has_better(*energy):
            loop.end_at_best()
            return _with_energy(start, loop, time.perf_counter())
    return outcome, ledger


def _extended(start: Start, loop: Loop, limits: Limits) -> Start:
    """Give the loop these longer limits and return the new start, as if the user had rerun."""
    settings = start.settings | {"run": start.settings["run"] | dataclasses.asdict(limits)}
    loop.journal.say(f"the energy has not converged, so the run goes on to step {limits.steps}")
    loop.journal.revise(settings)
    loop.limits = loop.timetable.limits = limits
    return dataclasses.replace(start, limits=limits, settings=settings)


def of(start: Start, loop: Loop) -> Result:
    """Optimise, measure and store the run, and return its result.

    A run of the default model for which the user set no limit takes more steps if it needs them.
    """
    journal, plan = loop.journal, start.simulation.plan
    outcome, ledger = _optimised(start, loop)
    exact = doubts.exact_energy(outcome)
    # More steps would not cure a model or a rate of the user's that cannot reach the state.
    is_free = plan.config.model is None and plan.last.is_steered
    while is_free and (limits := start.limits.longer()) and loop.has_ended:
        if not doubts.needs_more_steps(outcome, exact):
            break
        ledger.close()
        start = _extended(start, loop, limits)
        outcome, ledger = _optimised(start, loop)
    with warnings.catch_warnings(action="ignore", category=Doubt):
        _measure_the_rest(outcome, start.measuring, ledger)
        found = doubts.of(outcome, loop, start.measuring, exact) + outcome.warnings
    outcome.measurement.notes = NoNotes()
    outcome.warnings = start.warnings + found
    for warning in found:
        journal.warn(warning)
    journal.log.write("result", energy=str(outcome.energy))
    ledger.close()
    if journal.directory:
        journal.finish(outcome.summary(), outcome.observables)
    return Result(outcome)
