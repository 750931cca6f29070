"""Makes checkpoints of a state, and restores them on whatever devices there are now."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from vmcshard import trees
from vmcshard.engine import positions
from vmcshard.engine.simulation import Simulation
from vmcshard.engine.state import State
from vmcshard.errors import InputError
from vmcshard.parallel.mesh import to_host
from vmcshard.planning import records
from vmcshard.results.stored import Stored
from vmcshard.sampling.support import PROBES
from vmcshard.storage.checkpoint import Checkpoint

Say = Callable[[str], None]


def snapshot(
    simulation: Simulation, state: State, facts: dict[str, Any], best: trees.Arrays | None = None
) -> Checkpoint:
    """Return a checkpoint of the state, on the host.

    `facts` are added to the checkpoint's own, and `best` is `Recovery.kept`. All ranks must call
    this, since it gathers the chains.
    """
    carried = state.parameters, state.optimizer, state.stages
    parameters, optimizer, stages = jax.tree.map(to_host, carried)
    memory = positions.collect(simulation.layout, state.spins, state.memory)
    spins = memory.pop("spins")
    probes = spins[np.arange(PROBES) % len(spins)]
    return Checkpoint(
        step=int(to_host(state.step)),
        parameters=trees.named(parameters),
        fixed=trees.named(simulation.ansatz.fixed),
        optimizer=trees.named(optimizer),
        spins=spins,
        memory=memory,
        stages=trees.named(stages),
        best=best or {},
        probes={
            "spins": probes,
            "log_psi": simulation.log_psi(parameters, simulation.problem.space.to_levels(probes)),
        },
        facts={
            "seed": simulation.plan.config.seed,
            "hamiltonian": simulation.problem.fingerprint,
            "optimizer": records.describe(simulation.plan.last.optimizer)["kind"],
            **facts,
        },
    )


def resumed_state(simulation: Simulation, saved: Checkpoint, say: Say, between: Callable) -> State:
    """Return the checkpoint's state on the simulation's devices.

    An optimiser that has changed starts afresh, and chains are dropped or added to match the new
    number; `say` tells the user of both. `between` is called after each draw of a warm-up.
    """
    parameters = trees.restore(saved.parameters, simulation.parameters)
    carried = simulation.optimizers(parameters)
    same_kind = saved.facts["optimizer"] == records.describe(simulation.plan.last.optimizer)["kind"]
    if same_kind and not trees.mismatch(saved.optimizer, carried["optimizer"]):
        carried["optimizer"] = trees.restore(saved.optimizer, carried["optimizer"])
    else:
        say("the optimizer has changed, so its state starts afresh")
    if not trees.mismatch(saved.stages, carried["stages"]):
        carried["stages"] = trees.restore(saved.stages, carried["stages"])
    elif saved.stages and carried["stages"]:
        say("the stages have changed, so their optimizers start afresh")
    old, new = len(saved.spins), simulation.layout.chains
    if new > old:
        say(f"the {old} saved chains are kept, and {new - old} new ones are warmed up")
    elif new < old:
        say(f"the first {new} of the {old} saved chains are kept")
    return simulation.state(
        saved.step, parameters, carried, saved.positions, saved.facts.get("warmed"), between
    )


def further(stored: Stored, result: Stored) -> Stored:
    """Return whichever has come further: the run in a directory, or a result in memory.

    Raise an `InputError` if their histories show that they are different runs.
    """
    common = min(len(stored.history), len(result.history))
    one, other = (run.history.column("energy", 0, common) for run in (stored, result))
    if not np.array_equal(one, other):
        raise InputError(
            f"{stored.name} holds another run than the result to resume. Leave resume out to go "
            "on with that one, or use another output directory."
        )
    reached = stored.checkpoint.step if stored.checkpoint else -1
    return stored if reached >= result.required_checkpoint().step else result
