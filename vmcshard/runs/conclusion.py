"""Takes a run to its end: the last step, the final estimate, the observables and the warnings."""

import dataclasses
import functools
import json
import time
import warnings

from vmcshard.config.run import Measuring
from vmcshard.engine.progress_store import NoProgressStore
from vmcshard.parallel import activity, exchange
from vmcshard.results import excited, refinement, stored_samples
from vmcshard.results.final_state import FinalState, ResultWarning
from vmcshard.results.result import Result
from vmcshard.results.stored import Stored
from vmcshard.runs import final_checks, resume
from vmcshard.runs.loop import Loop
from vmcshard.runs.progress_file import ProgressFile
from vmcshard.runs.start import Start
from vmcshard.storage.ranklog import RankLog

# The final estimate of a timed run gets this share of `max_time`, and so does the refinement. The
# former gets at least these seconds, so that there is time to compile.
_SHARE, _LEAST_SECONDS = 0.2, 10.0


def _seconds(loop: Loop, asked: Measuring) -> float | None:
    """Return the time for each estimate at the end, or None if no clock has a say in them."""
    is_timed = loop.out_of_time and not (asked.samples or asked.error)
    return _SHARE * (loop.limits.max_time or 0) if is_timed else None


def _with_energy(start: Start, loop: Loop, started: float) -> tuple[FinalState, ProgressFile]:
    """Estimate the energy of the loop's state, going on from any interrupted attempt.

    Return the state with that energy, and the file that keeps the progress of its estimates.
    """
    simulation, journal, state, rows = loop.simulation, loop.journal, loop.state, loop.history
    facts, asked = loop.facts, start.request.measuring
    best = loop.recovery.kept if loop.recovery else None

    def as_stored() -> Stored:
        saved = resume.snapshot(simulation, state, facts, best)
        return Stored("the result", start.settings, saved, rows, simulation.plan)

    final = FinalState(simulation, state, rows, journal.directory, functools.cache(as_stored))
    compiled = activity.seconds_in["compiling"]
    measurement, key = final.measurement, b""
    if journal.directory:
        saved = final.as_stored().required_checkpoint()
        settings = [start.settings[name] for name in ("sampler", "model")]
        key = json.dumps([saved.identity, settings]).encode() + saved.spins.tobytes()
    progress_file = ProgressFile(journal, "estimate", key, loop.step, loop.checkpointing, started)
    measurement.progress_store, measurement.log = progress_file, journal.log
    unlimited = measurement.spent
    if seconds := _seconds(loop, asked):
        allowed = max(seconds, _LEAST_SECONDS)

        def spent() -> float:
            # On a GPU, compiling could take all of that time, and leave the chains unsettled.
            compiling = activity.seconds_in["compiling"] - compiled
            return max(exchange.share((progress_file.seconds - compiling) / allowed))

        measurement.spent = spent
    loop.log_shards(measurement.wide.first, simulation.plan.last)
    final.measure_energy(asked.samples, asked.error)
    measurement.spent = unlimited
    return final, progress_file


def _measure_the_rest(
    final: FinalState, loop: Loop, asked: Measuring, progress_file: ProgressFile
) -> None:
    """Store the samples if asked, and add the observables and the refined energy to `final`."""
    samples, seconds = final.energy.samples, _seconds(loop, asked)
    if asked.store_samples and final.directory:
        progress_file.show("storing the samples")
        about = final.problem.sign, final.identity, progress_file.key, samples
        chains = final.measurement.born
        if number := stored_samples.store(final.directory.samples, chains, *about):
            progress_file.stop(number)
    final.observables = final.measure_fresh(asked, samples, seconds)
    final.warnings += excited.measure(final)
    if refinement.is_due(final.simulation.plan, asked.refine) and (final.steps or asked.refine):
        progress_file.phase = "refinement"
        loop.journal.show(progress_file.phase)
        try:
            final.refined, doubts = refinement.refined(final, asked, seconds)
        except refinement.Skipped as reason:
            loop.journal.say(f"the energy is not refined: {reason}")
        else:
            final.warnings += [text for text in doubts if text not in final.warnings]


def _optimised(start: Start, loop: Loop) -> tuple[FinalState, ProgressFile]:
    """Run the loop to its end, and estimate the final energy.

    If an earlier state was clearly better, the run goes back to it and estimates that one's energy.
    """
    loop.run()
    with warnings.catch_warnings(action="ignore", category=ResultWarning):  # the journal shows them
        final, progress_file = _with_energy(start, loop, time.perf_counter())
        energy, recovery = (final.energy.mean.real, final.energy.error), loop.recovery
        if recovery and loop.has_ended and loop.timetable.is_last and recovery.has_better(*energy):
            loop.end_at_best()
            return _with_energy(start, loop, time.perf_counter())
    return final, progress_file


def run_to_end(start: Start, loop: Loop) -> Result:
    """Optimise, measure and store the run, and return its result.

    A run of the default model for which the user set no limit takes more steps if it needs them.
    """
    journal, plan, asked = loop.journal, start.simulation.plan, start.request.measuring
    final, progress_file = _optimised(start, loop)
    exact = final_checks.exact_energy(final)
    # More steps would not cure a model or a rate of the user's that cannot reach the state.
    is_free = plan.config.model is None and plan.last.is_steered
    while is_free and (limits := loop.limits.longer()) and loop.has_ended:
        if not final_checks.needs_more_steps(final, exact):
            break
        progress_file.close()
        journal.say(f"the energy has not converged, so the run goes on to step {limits.steps}")
        start.settings["run"] |= dataclasses.asdict(limits)
        journal.revise(start.settings)
        loop.limits = loop.timetable.limits = limits
        final, progress_file = _optimised(start, loop)
    with warnings.catch_warnings(action="ignore", category=ResultWarning):
        _measure_the_rest(final, loop, asked, progress_file)
        traps = final_checks.traps(final, exact)
        found = traps + final_checks.of(final, loop, asked, exact) + final.warnings
    # Walkers start where the chains stand, and keep their total Sz and their phase.
    searches = (start.settings.get(key, {}) for key in ("sz_search", "phases"))
    if final.refined and (traps or any(search.get("rivals") for search in searches)):
        final.refined = dataclasses.replace(final.refined, exact=False)
    final.measurement.progress_store, final.measurement.log = NoProgressStore(), RankLog(None)
    final.warnings = start.warnings + found
    for warning in found:
        journal.warn(warning)
    journal.log.write("result", energy=str(final.energy))
    if final.refined:
        journal.log.write("refined", energy=str(final.refined))
    progress_file.close()
    if journal.directory:
        journal.finish(final.summary(), final.observables)
    return Result(final)
