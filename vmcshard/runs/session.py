"""One start of a run, from claiming its directory to writing its result."""

import contextlib
import dataclasses
import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vmcshard.errors import InputError
from vmcshard.estimators.statistics import Estimate
from vmcshard.parallel import exchange, launchers, watchdog
from vmcshard.planning import defaults, report
from vmcshard.planning.request import Request
from vmcshard.planning.setup import Setup
from vmcshard.runs import diagnostics, placement, resume, sample_store, signals
from vmcshard.runs.directory import RunDirectory
from vmcshard.runs.journal import Journal
from vmcshard.runs.loop import Callback, Loop, vote
from vmcshard.runs.measurement import default_samples
from vmcshard.runs.options import Checkpointing, Limits, Measuring
from vmcshard.runs.result import ROTATED, Result, check_observables
from vmcshard.runs.resume import Stored


@dataclasses.dataclass(frozen=True)
class Order:
    """The arguments of `VMC.run`."""

    limits: Limits
    output: Path | None
    init_from: Path | None
    checkpoint: Any
    measure: Any
    callback: Callback | None


def require_same_setup(setup: Setup) -> None:
    settings = report.settings(setup)
    exchange.require_same(
        {
            "the Hamiltonian": settings["hamiltonian"],
            "the seed": settings["seed"],
            "the symmetry": settings["symmetry"]["fingerprint"],
            **{f"the {name}": settings[name] for name in ("model", "sampler", "optimizer")},
            "the compute settings": {**settings["compute"], "profile": setup.compute.profile},
            "the model's starting parameters": placement.digest(setup.parameters),
        }
    )


def run(request: Request, order: Order, build: Callable[[Request], Setup]) -> Result:
    started = time.perf_counter()
    paths = {"output": order.output, "init_from": order.init_from}
    exchange.require_same({name: path and path.name for name, path in paths.items()})
    journal = Journal(order.output)
    with contextlib.ExitStack() as stack:
        if order.output:
            stack.enter_context(signals.listening())
        stack.callback(journal.close)
        try:
            loop, measuring, warned = _open(request, order, build, journal, started)
            loop.run()
            return _conclude(loop, measuring, warned)
        except Exception as error:
            watchdog.await_cause(error)
            journal.error(f"{type(error).__name__}: {error}")
            raise


def _open(
    request: Request,
    order: Order,
    build: Callable[[Request], Setup],
    journal: Journal,
    started: float,
) -> tuple[Loop, Measuring, list[str]]:
    stored = (
        Stored.read(journal.directory, journal.say)
        if journal.claim() and journal.directory
        else None
    )
    saved = stored.checkpoint if stored else None
    before = stored.settings["run"] if stored else {}
    checkpointing = Checkpointing.of(order.checkpoint, before.get("checkpoint", {}))
    measuring = Measuring.of(order.measure, before.get("measure", {}))
    limits = order.limits
    if limits == Limits(None, None):
        limits = (
            Limits(before["steps"], before["max_time"]) if before else Limits(defaults.STEPS, None)
        )

    source = None
    if stored:
        request = request.keeping(stored.settings)
    if order.init_from and not saved:
        try:
            source = Stored.read(RunDirectory(order.init_from), journal.say)
        except InputError as error:
            raise InputError(f"init_from: {error}") from None
        request = resume.request_like(request, source)
    if measuring.store_samples and not order.output:
        raise InputError("store_samples needs a directory to write to. Pass output=.")
    setup = build(request)
    check_observables(setup, measuring)
    run_settings = {
        **dataclasses.asdict(limits),
        "checkpoint": dataclasses.asdict(checkpointing),
        "measure": measuring.record(),
    }
    require_same_setup(setup)
    exchange.require_same(run_settings)
    if stored:
        stored.check_problem(setup)
    parameters = (
        resume.with_parameters_of(setup, source, journal.say) if source else setup.parameters
    )

    if limits.fraction(saved.step if saved else 0, 0) < 1:
        setup.compile()  # refuses a step that does not fit, before anything is written
    rows = stored.history if stored else []
    init_from = before.get("init_from") if saved else order.init_from and str(order.init_from)
    settings = {**report.settings(setup), "run": {**run_settings, "init_from": init_from}}
    warned = report.warnings(setup)
    if stored and saved and limits.fraction(saved.step, saved.facts["seconds"]) >= 1:
        warned += _keep_optimizer(settings, stored.settings)
    journal.begin(setup, {**settings, "source": request.source}, saved.step if saved else 0, rows)
    for warning in warned + launchers.idle_resources(os.environ):
        journal.warn(warning)
    if saved:
        journal.say(f"resuming from the checkpoint at step {saved.step}")
        if len(rows) < saved.step:
            journal.warn(f"history.jsonl has lost {saved.step - len(rows)} of its rows")
        state = resume.resumed_state(setup, saved, journal.say)
    else:
        state = setup.state(0, parameters)
    origin = started - (saved.facts["seconds"] if saved else 0)
    saved_step = saved.step if saved and len(saved.spins) == setup.engine.layout.chains else None
    loop = Loop(
        setup, journal, limits, checkpointing, order.callback, state, rows, origin, saved_step
    )
    return loop, measuring, warned


def _keep_optimizer(settings: dict[str, Any], before: dict[str, Any]) -> list[str]:
    """Where no step is left, the result must not be credited to another optimiser."""
    old, new = before["optimizer"], settings["optimizer"]
    if all(old.get(key) == new[key] for key in new.keys() - {"solver"}):
        return []
    settings["optimizer"] = old
    return [
        "No step is left, so the changed optimizer was not used and the state is the earlier one. "
        "Raise steps or max_time, or use another output directory."
    ]


def _final_energy(result: Result, measuring: Measuring, directory: RunDirectory | None) -> Estimate:
    setup, measurement = result._setup, result._measurement
    default = None if measuring.error else default_samples(setup, result.steps)
    batches = measurement.draws(measuring.samples or default)
    if not (measuring.store_samples and directory):
        return measurement.expect(setup.problem.hamiltonian, batches, measuring.error)
    writer = sample_store.Writer(directory.samples, setup, result.parameters, result.steps)
    with contextlib.closing(writer):
        batches = writer.passing(batches)
        energy = measurement.expect(setup.problem.hamiltonian, batches, measuring.error)
        writer.finish()
    return energy


def _doubts(result: Result, loop: Loop, measuring: Measuring) -> list[str]:
    setup, energy = loop.setup, result.energy
    accepted = setup.layout.collect(result._measurement.first.held.accepted)
    proposals, constant = setup.walk.sweeps * setup.walk.sweep, setup.problem.hamiltonian.constant
    found = diagnostics.examine(energy, loop.history, accepted, proposals, constant.real)
    if loop.out_of_time and loop.step < setup.opening_steps + diagnostics.FEW_STEPS:
        found.append(
            f"max_time ran out at step {loop.step}, too early for the energy to have settled. It "
            "includes compiling. Rerun with a longer max_time."
        )
    if measuring.error and not energy.error <= measuring.error:
        found.append(
            f"The error bar is {energy.error:.2g}, not the {measuring.error:g} asked for, because "
            "the samples of [measure] ran out. Raise them, or leave them out."
        )
    if loop.diverged_copies:
        found.append(
            "The devices' copies of the parameters differed, which points to faulty hardware. "
            "See `vmcshard shards`, and repeat the run on other nodes."
        )
    if set(measuring.observables) - {"lanczos"} and setup.problem.looks_rotated:
        found.append(ROTATED)
    return found


def _conclude(loop: Loop, measuring: Measuring, warned: list[str]) -> Result:
    setup, journal = loop.setup, loop.journal

    def between_draws() -> None:
        if journal.directory and (number := vote().signal):
            loop.interrupt(number)

    result = Result(setup, loop.state, loop.history, journal.directory)
    measurement = result._measurement
    loop.log_shards(measurement.first)
    measurement.between = between_draws
    result._energy = _final_energy(result, measuring, journal.directory)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ROTATED[:30])  # it is among the doubts
        result.observables = result._measure(
            measuring, measurement.draws, result.energy.samples, not measuring.samples
        )
    measurement.between = lambda: None
    found = _doubts(result, loop, measuring)
    result.warnings = warned + found
    for warning in found:
        journal.warn(warning)
    journal.log.write("result", energy=str(result.energy))
    journal.finish(result._summary(), result.observables)
    vote()  # no rank returns before result.json is there
    return result
