"""Times the phases of a step. Each phase runs alone, and leaves the state as it was."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax

from vmcshard.engine.programs import Program, Programs
from vmcshard.engine.state import Local, Samples, State
from vmcshard.parallel import census, exchange
from vmcshard.parallel.mesh import REPLICATED, SHARDED, entered, to_host
from vmcshard.sampling.streams import Purpose

_REPEATS = 3


def _seconds(work: Callable[[], Any]) -> float:
    """Return the median time of `work` over a few calls. All ranks must call this."""
    work()  # compiles
    times = []
    for _ in range(_REPEATS):
        exchange.share(None)  # start together, so that waiting is not taken for work
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def collectives_of(programs: Programs, state: State) -> list[census.Collective]:
    """Return the collective operations of one step, found by tracing it."""
    with entered(programs.engine.layout.mesh):
        traced = programs.step.jitted.trace(state, programs.sampler, programs.operators)
    return list(census.census(traced.jaxpr.jaxpr))


def measure(programs: Programs, state: State) -> dict[str, float]:
    """Return the seconds that each phase of a step takes. All ranks must call this.

    The solve cannot run alone, so its time is the update's less the Jacobian's and the
    communication's.
    """
    engine = programs.engine
    samples, local = programs.local_half(state)
    iterations = int(to_host(programs.update(state, samples, local)[1].iterations))

    def differentiate(parameters: Any, samples: Samples, local: Local) -> jax.Array:
        return engine.jacobian(parameters, local, engine.weights(samples, local)).mean

    jacobian = Program(engine, differentiate, (REPLICATED, SHARDED, SHARDED), SHARDED, True)
    distribution = engine.sampling.distribution
    drawn = samples.spins, samples.stats.stream, distribution
    times = {
        "sampling": _seconds(lambda: programs.draw(state, Purpose.OPTIMISE, distribution)),
        "local_energy": _seconds(lambda: programs.local_energies(state.parameters, *drawn)),
        "jacobian": _seconds(lambda: jacobian(state.parameters, samples, local)),
        "solve": _seconds(lambda: programs.update(state, samples, local)),
        "communication": 0.0,
    }
    if engine.layout.devices > 1:
        repeat = functools.partial(census.replay, collectives_of(programs, state), iterations)
        replay = Program(engine, repeat, REPLICATED, SHARDED, True)
        times["communication"] = _seconds(lambda: replay(state.step))
    times["solve"] = max(times["solve"] - times["jacobian"] - times["communication"], 0)
    return times
