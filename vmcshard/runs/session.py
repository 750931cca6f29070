"""One start of a run, from claiming its directory to writing its result."""

import contextlib
import functools
import json
import os
import time
import warnings
from pathlib import Path

from vmcshard.cluster import launchers, signals, startup, watchdog
from vmcshard.config.config import Config
from vmcshard.config.run import Measuring
from vmcshard.contest import contest
from vmcshard.contest.recipe import Length
from vmcshard.engine.notes import NoNotes, Notes
from vmcshard.engine.step import State
from vmcshard.parallel import exchange
from vmcshard.planning import report
from vmcshard.planning.build import simulation_of
from vmcshard.planning.problem import Problem
from vmcshard.runs import doubts, excited, resume, stored_samples
from vmcshard.runs.journal import Journal
from vmcshard.runs.ledger import Ledger
from vmcshard.runs.loop import Loop
from vmcshard.runs.monitor import Monitor
from vmcshard.runs.outcome import Doubt, Outcome
from vmcshard.runs.result import Result
from vmcshard.runs.resume import Stored
from vmcshard.runs.start import Build, RunArguments, Start, checked
from vmcshard.runs.timetable import Timetable
from vmcshard.runs.voting import vote
from vmcshard.storage.history import History

# A shorter warm-up is finished in spite of a signal, so that a step follows.
SHORT_WARM_UP = 2.0


def run(
    config: Config, problem: Problem, arguments: RunArguments, build: Build = simulation_of
) -> Result:
    started = time.perf_counter()
    places = {
        "output": arguments.output,
        "init_from": arguments.init_from,
        "resume": arguments.resume,
    }
    exchange.require_same(
        {key: v.name if isinstance(v, Path) else type(v).__name__ for key, v in places.items()}
    )
    journal = Journal(arguments.output, arguments.quiet)
    for note in arguments.notes:
        journal.say(note)
    for warning in startup.check_gpus() + launchers.idle_resources(os.environ):
        journal.warn(warning)
    with contextlib.ExitStack() as stack:
        lasting = stack.enter_context(signals.listening()) if arguments.output else signals.STOPPING
        stack.callback(journal.close)
        try:
            on_disk = None
            if journal.claim() and journal.directory:
                on_disk = Stored.read(journal.directory, journal.warn)
            check = functools.partial(checked, config, problem, arguments, build, journal, on_disk)
            start = check()
            if _needs_contest(start):
                verdict, started = _hold_contest(start, problem, journal, started)
                start = check(verdict)
            loop = _begin(start, arguments, journal, started, on_disk)
            loop.run()
            result = _conclude(start, loop)
            # No rank returns before result.json is there.
            if (number := vote().signal) and number not in lasting:
                journal.interrupt(number, result.steps, ", and with its result")
            return result
        except Exception as error:
            watchdog.await_cause(error)
            journal.error(f"{type(error).__name__}: {error}")
            raise


def _needs_contest(start: Start) -> bool:
    is_new = not start.stored or (start.weights is not None and not start.stored.checkpoint)
    asked = start.simulation.plan, start.weights, Length(start.limits)
    return is_new and start.limits.steps != 0 and contest.is_due(*asked)


def _hold_contest(
    start: Start, problem: Problem, journal: Journal, started: float
) -> tuple[contest.Verdict, float]:
    """With the clock's reading had the earlier starts of the contest led straight up to this."""
    plan = start.simulation.plan
    notes: Notes = NoNotes()
    if journal.directory:
        asked = [start.settings[name] for name in ("seed", "hamiltonian", "model", "symmetry")]
        key = json.dumps([asked, start.limits.steps, start.settings["run"]["init_from"]])
        notes = Ledger(journal, "contest", key.encode(), 0, start.checkpointing, started)
        started = notes.origin
    if not plan.problem.is_stoquastic:
        journal.display.say("short trials now choose the start and the sector")
    held = contest.Contest(
        plan, problem, Length(start.limits), notes, lambda: time.perf_counter() - started
    )
    verdict = held.held() if start.weights is None else held.for_weights(start.weights)
    if isinstance(notes, Ledger):
        notes.write()
    return verdict, started


def _asks_the_same(settings: dict, before: dict) -> bool:
    old, new = ([s["run"]["measure"], s["sampler"], s.get("source")] for s in (before, settings))
    return bool(old == json.loads(json.dumps(new)))


def _begin(
    start: Start, arguments: RunArguments, journal: Journal, started: float, on_disk: Stored | None
) -> Loop:
    simulation, stored = start.simulation, start.stored
    saved = stored.checkpoint if stored else None
    step, rows = saved.step if saved else 0, History(bytes(stored.history) if stored else b"")
    boundaries = saved.facts.get("boundaries", []) if saved else []
    timetable = Timetable(
        [stage.asked for stage in simulation.plan.stages], start.limits, boundaries
    )
    timetable.advance(step, 0)  # format 1 stores no boundaries
    if start.limits.fraction(step, 0) < 1:
        # It refuses a step that does not fit, before anything is written.
        simulation.compile(timetable.index)
    if not (
        on_disk and saved and stored is on_disk and _asks_the_same(start.settings, on_disk.settings)
    ):
        journal.discard_result()
    journal.begin(
        simulation.layout,
        start.settings,
        report.notes(simulation, start.settings.get("contest")),
        step,
        rows,
    )
    for warning in start.warnings + report.idle_gpus(
        simulation.layout, simulation.plan.last.samples
    ):
        journal.warn(warning)
    origin = started - (saved.facts["seconds"] if saved else 0)
    unwarmed = not saved or "warmed" in saved.facts
    since: dict[str, float] = {}

    def warming(state: State, draws: int) -> None:
        now = time.perf_counter()
        decision = vote(done=now - since.setdefault("first draw", now) > SHORT_WARM_UP)
        if decision.signal and decision.done:
            if unwarmed:  # further chains of a resumed run start again
                facts = {"seconds": now - origin, "warmed": draws}
                journal.save(resume.snapshot(simulation, state, facts), start.checkpointing.keep)
                exchange.share(None)
            journal.interrupt(decision.signal, step, ", within the warm-up")

    if saved:
        what = "checkpoint" if stored is on_disk else "result"
        journal.say(f"resuming from the {what} at step {step}")
        if len(rows) < step:
            journal.warn(f"history.jsonl has lost {step - len(rows)} of its rows")
        state = resume.resumed_state(simulation, saved, journal.say, warming)
    else:
        state = simulation.state(0, start.parameters, between=warming)
    is_saved = (
        saved
        and not unwarmed
        and stored is on_disk
        and len(saved.spins) == simulation.layout.chains
    )
    options = (
        timetable,
        start.checkpointing,
        Monitor(simulation, start.measuring),
        arguments.callback,
    )
    return Loop(simulation, journal, *options, state, rows, origin, step if is_saved else None)


def _measure(outcome: Outcome, measuring: Measuring, ledger: Ledger | None) -> None:
    samples = outcome.measure_energy(measuring.samples, measuring.error).samples
    if measuring.store_samples and ledger and outcome.directory:
        about = outcome.problem.sign, outcome.identity, ledger.key, samples
        chains = outcome.measurement.born
        if number := stored_samples.store(outcome.directory.samples, chains, *about):
            ledger.stop(number)
    outcome.observables = outcome.measure_fresh(measuring, samples)
    outcome.warnings += excited.measure(outcome)


def _conclude(start: Start, loop: Loop) -> Result:
    simulation, journal, state, rows = loop.simulation, loop.journal, loop.state, loop.history
    facts = loop.facts

    def as_stored() -> Stored:
        saved = resume.snapshot(simulation, state, facts)
        return Stored("the result", start.settings, saved, rows, simulation.plan)

    outcome = Outcome(simulation, state, rows, journal.directory, functools.cache(as_stored))
    measurement, ledger = outcome.measurement, None
    if journal.directory:
        saved = outcome.as_stored().required_checkpoint()
        settings = [start.settings[name] for name in ("sampler", "model")]
        key = json.dumps([saved.identity, settings]).encode() + saved.spins.tobytes()
        measurement.notes = ledger = Ledger(
            journal, "estimate", key, saved.step, start.checkpointing
        )
    loop.log_shards(measurement.wide.first, simulation.plan.last)
    with warnings.catch_warnings(action="ignore", category=Doubt):  # the journal shows them
        _measure(outcome, start.measuring, ledger)
    measurement.notes = NoNotes()
    found = doubts.of(outcome, loop, start.measuring) + outcome.warnings
    outcome.warnings = start.warnings + found
    for warning in found:
        journal.warn(warning)
    journal.log.write("result", energy=str(outcome.energy))
    if ledger:
        ledger.close()
        journal.finish(outcome.summary(), outcome.observables)
    return Result(outcome)
