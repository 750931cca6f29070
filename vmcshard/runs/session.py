"""One start of a run, from claiming its directory to writing its result."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vmcshard.errors import InputError
from vmcshard.parallel import exchange, launchers
from vmcshard.planning import defaults
from vmcshard.planning.request import Request
from vmcshard.planning.setup import Setup
from vmcshard.runs import diagnostics, placement, resume, signals
from vmcshard.runs.directory import RunDirectory
from vmcshard.runs.journal import Journal
from vmcshard.runs.loop import Callback, Loop, vote
from vmcshard.runs.measurement import default_samples
from vmcshard.runs.options import Checkpointing, Limits, Measuring
from vmcshard.runs.result import Result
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
    settings = setup.settings
    exchange.require_same(
        {
            "the Hamiltonian": settings["hamiltonian"],
            "the seed": settings["seed"],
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
            loop, measuring = _open(request, order, build, journal, started)
            loop.run()
            return _conclude(loop, measuring)
        except Exception as error:
            journal.error(f"{type(error).__name__}: {error}")
            raise


def _open(
    request: Request,
    order: Order,
    build: Callable[[Request], Setup],
    journal: Journal,
    started: float,
) -> tuple[Loop, Measuring]:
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
    setup = build(request)
    run_settings = {
        **dataclasses.asdict(limits),
        "checkpoint": dataclasses.asdict(checkpointing),
        "measure": dataclasses.asdict(measuring),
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
    settings = {**setup.settings, "run": {**run_settings, "init_from": init_from}}
    journal.begin(setup, {**settings, "source": request.source}, saved.step if saved else 0, rows)
    for warning in setup.warnings + launchers.idle_resources(os.environ):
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
    return loop, measuring


def _conclude(loop: Loop, measuring: Measuring) -> Result:
    setup, journal = loop.setup, loop.journal

    def between_draws() -> None:
        if journal.directory and (number := vote().signal):
            loop.interrupt(number)

    result = Result(setup, loop.state, loop.history)
    loop.log_shards(result._measurement.first)
    samples = measuring.samples or default_samples(setup, loop.step)
    result._energy = result._measurement.expect(setup.problem.hamiltonian, samples, between_draws)
    found = diagnostics.examine(result.energy, loop.history, loop.diverged_copies)
    result.warnings = setup.warnings + found
    for warning in found:
        journal.warn(warning)
    journal.finish(result._summary())
    journal.log.write("result", energy=str(result.energy))
    vote()  # no rank returns before result.json is there
    return result
