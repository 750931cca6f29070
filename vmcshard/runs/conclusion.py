"""The end of a run: its final estimate, its observables and the reasons to doubt them."""

import functools
import json
import time
import warnings

from vmcshard.config.run import Measuring
from vmcshard.engine.notes import NoNotes
from vmcshard.parallel import exchange
from vmcshard.runs import doubts, excited, resume, stored_samples
from vmcshard.runs.ledger import Ledger
from vmcshard.runs.loop import Loop
from vmcshard.runs.outcome import Doubt, Outcome
from vmcshard.runs.result import Result
from vmcshard.runs.resume import Stored
from vmcshard.runs.start import Start

# The final estimate of a timed run gets this share of its time, but never too little to compile.
_SHARE, _LEAST_SECONDS = 0.2, 10.0


def _with_energy(start: Start, loop: Loop, started: float) -> tuple[Outcome, Ledger]:
    """Estimate the energy of the loop's state, going on from any earlier attempt."""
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
    samples = outcome.energy.samples
    if asked.store_samples and outcome.directory:
        ledger.show("storing the samples")
        about = outcome.problem.sign, outcome.identity, ledger.key, samples
        chains = outcome.measurement.born
        if number := stored_samples.store(outcome.directory.samples, chains, *about):
            ledger.stop(number)
    outcome.observables = outcome.measure_fresh(asked, samples)
    outcome.warnings += excited.measure(outcome)


def of(start: Start, loop: Loop) -> Result:
    """Measure the state that the loop has reached, or a better one before it, and store that."""
    journal, recovery = loop.journal, loop.recovery
    with warnings.catch_warnings(action="ignore", category=Doubt):  # the journal shows them
        outcome, ledger = _with_energy(start, loop, time.perf_counter())
        # A run that a callback has stopped must go on from its own last state.
        has_ended = loop.out_of_time or start.limits.fraction(loop.step, 0) >= 1
        energy = outcome.energy.mean.real, outcome.energy.error
        if recovery and has_ended and loop.timetable.is_last and recovery.has_better(*energy):
            loop.end_at_best()
            outcome, ledger = _with_energy(start, loop, time.perf_counter())
        _measure_the_rest(outcome, start.measuring, ledger)
        found = doubts.of(outcome, loop, start.measuring) + outcome.warnings
    outcome.measurement.notes = NoNotes()
    outcome.warnings = start.warnings + found
    for warning in found:
        journal.warn(warning)
    journal.log.write("result", energy=str(outcome.energy))
    ledger.close()
    if journal.directory:
        journal.finish(outcome.summary(), outcome.observables)
    return Result(outcome)
