"""Makes checkpoints of a state, and restores them on whatever devices there are now."""

import dataclasses
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from vmcshard import trees
from vmcshard.config.config import Config
from vmcshard.engine import positions
from vmcshard.engine.step import State
from vmcshard.errors import InputError
from vmcshard.models.flax_adapter import FlaxAnsatz, unbound
from vmcshard.operators.signs import SignRule
from vmcshard.parallel import exchange, mesh
from vmcshard.parallel.mesh import to_host
from vmcshard.planning import records, report
from vmcshard.planning.earlier import Earlier
from vmcshard.planning.plan import Plan
from vmcshard.planning.problem import Problem
from vmcshard.planning.simulation import Simulation
from vmcshard.sampling.support import PROBES
from vmcshard.storage import checkpoint, history
from vmcshard.storage.checkpoint import Checkpoint
from vmcshard.storage.directory import RunDirectory
from vmcshard.storage.history import History
from vmcshard.symmetry import sectors

Say = Callable[[str], None]


def same_amplitudes(old: np.ndarray, new: np.ndarray, dtype: np.dtype) -> bool:
    """Return whether two arrays of log ψ give the same amplitudes, to the precision of `dtype`.

    It compares their ratio with 1, since the phase of a logarithm has branches. Entries at which
    the old ψ is zero, or nearly so, are left out.
    """
    tolerance = 1e-6 if np.finfo(dtype).bits == 64 else 1e-2
    size = np.nan_to_num(old.real, nan=-np.inf, neginf=-np.inf)
    large = size > size.max() - 15
    change = np.abs(np.exp(np.clip(new[large] - old[large] + 0j, None, 50)) - 1)
    return bool((change < tolerance * (1 + np.abs(size[large]))).all())


@dataclass
class Stored:
    """An earlier run, which was read from its directory or is a result in memory."""

    name: str
    """The run's name in messages, such as the path of its directory."""
    settings: dict[str, Any]
    checkpoint: Checkpoint | None
    history: History = field(default_factory=History)
    plan: Plan | None = None
    """The plan of a result in memory, which still has its model's code. A directory has none."""

    @classmethod
    def read(cls, directory: RunDirectory, warn: Say) -> "Stored":
        """Read the settings, the newest checkpoint, and the history up to that checkpoint.

        Rank 0 reads the files and sends them to the others, so all ranks must call this.
        """
        found = [b"", b""]

        def read() -> dict[str, Any]:
            settings = directory.read_settings()
            found[:] = checkpoint.newest(directory, warn), bytes(history.read(directory.history))
            return settings

        settings = exchange.on_first_rank(read)
        data, rows = map(exchange.broadcast, found)
        saved = Checkpoint.decode(data) if data else None
        kept = History(rows).before(saved.step if saved else 0)
        return cls(str(directory.path), settings, saved, kept)

    def required_checkpoint(self) -> Checkpoint:
        if self.checkpoint is None:
            raise InputError(f"{self.name} holds no checkpoint yet. Wait for the run to write one.")
        return self.checkpoint

    def earlier(self, config: Config, problem: Problem) -> Earlier:
        """Return this run's choices, for a new plan to keep.

        A user's model cannot be rebuilt from the settings. A result in memory then supplies the
        model, if `config` has none. Its variables outside `params` come from the checkpoint, or are
        drawn again from the run's seed if the checkpoint does not record them.
        """
        earlier, model = Earlier.of(self.settings, problem), config.model
        if earlier.model is not None:
            return earlier
        if model is None and self.plan:
            model = self.plan.model
            earlier = dataclasses.replace(earlier, model=model, variables=self.plan.variables)
        if model is None or self.checkpoint is None:
            return earlier
        if self.checkpoint.fixed is not None:
            return dataclasses.replace(earlier, fixed=self.checkpoint.fixed)
        drawn = FlaxAnsatz(unbound(model)[0], problem.space)
        with mesh.on_this_process():
            drawn.init(self.settings["seed"])
        return dataclasses.replace(earlier, fixed=trees.named(drawn.fixed))

    def check_hamiltonian(self, problem: Problem, fix: str) -> None:
        """Refuse a problem with another Hamiltonian or space, with `fix` as the advice."""
        if self.settings["hamiltonian"]["fingerprint"] != problem.fingerprint:
            raise InputError(f"{self.name} holds a run of another Hamiltonian or sector. {fix}")

    def check_sector_is_named(self, config: Config, fix: str) -> None:
        """Refuse to stay in a sector that this run was given, and that is no longer asked for."""
        asked, stages = self.settings["symmetry"]["asked"], config.stages or ()
        is_open = config.symmetry is None and all(last.symmetry is None for last in stages[-1:])
        was_given = self.settings.get("origins", {}).get("model.symmetry", "given") == "given"
        if is_open and was_given and sectors.names_sector(asked):
            raise InputError(
                f"{self.name} holds a run in the sector symmetry = {json.dumps(asked)}, which is "
                "no longer named. Name it again to go on with that state. For the ground state: "
                + fix
            )

    def check_problem(self, simulation: Simulation, fix: str) -> None:
        """Refuse a simulation with another seed or wave function, lest two runs be mixed."""
        path, old, new = self.name, self.settings, report.settings(simulation)
        if old["seed"] != new["seed"]:
            raise InputError(
                f"{path} holds a run with seed {old['seed']}, not {new['seed']}. Go on with that "
                "seed, or use another output directory."
            )
        if difference := self._model_difference(simulation, new):
            raise InputError(f"{path} holds a run of another model: {difference}. {fix}")

    def _model_difference(self, simulation: Simulation, settings: dict[str, Any]) -> str | None:
        """Return in words how the simulation's wave function differs from this run's, or None."""
        old, new = self.settings["model"], settings["model"]
        if SignRule.from_record(old) != SignRule.from_record(new):
            return "its sign rule differs"
        if self.settings["symmetry"]["fingerprint"] != settings["symmetry"]["fingerprint"]:
            return "its symmetry sector differs"
        if self.checkpoint is None:
            known = (key for key in new if key in old and old[key] != new[key])
            changed = (f"{key} was {old[key]} and is now {new[key]}" for key in known)
            return next(changed, None)
        if difference := trees.mismatch(self.checkpoint.parameters, simulation.parameters):
            return difference
        parameters = trees.restore(self.checkpoint.parameters, simulation.parameters)
        probes = self.checkpoint.probes
        now = simulation.log_psi(parameters, simulation.problem.space.to_levels(probes["spins"]))
        if not same_amplitudes(probes["log_psi"], now, simulation.coordinates.dtype):
            return "the same parameters give other amplitudes"
        return None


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
