"""An earlier run, read from its directory or held in memory, and whether a new one matches it."""

import dataclasses
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vmcshard import trees
from vmcshard.config.config import Config
from vmcshard.config.recipe import Recipe
from vmcshard.engine import report
from vmcshard.engine.simulation import Simulation
from vmcshard.errors import InputError
from vmcshard.models.flax_adapter import FlaxAnsatz, unbound
from vmcshard.operators.signs import SignRule
from vmcshard.parallel import exchange, mesh
from vmcshard.planning import records
from vmcshard.planning.plan import Plan
from vmcshard.planning.problem import Problem
from vmcshard.storage import checkpoint, history, migrations
from vmcshard.storage.checkpoint import Checkpoint
from vmcshard.storage.directory import RunDirectory
from vmcshard.storage.history import History
from vmcshard.symmetry import sectors

Say = Callable[[str], None]


def read_once(read: Callable[[], bytes]) -> bytes:
    """Call `read` on rank 0 alone, and return its bytes on every rank. All ranks must call this."""
    found: list[bytes] = []
    exchange.on_first_rank(lambda: found.append(read()))
    return exchange.broadcast(b"".join(found))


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
        settings = exchange.on_first_rank(directory.read_settings)
        data = read_once(lambda: checkpoint.newest(directory, warn))
        rows = read_once(lambda: bytes(history.read(directory.history)))
        saved = Checkpoint.decode(data) if data else None
        kept = History(rows).before(saved.step if saved else 0)
        return cls(str(directory.path), settings, saved, kept)

    @property
    def has_lost_its_start(self) -> bool:
        """Whether trials chose the settings, and no checkpoint holds the winner's weights.

        The trials are then held again, so only the run's Hamiltonian binds the next start.
        """
        return self.checkpoint is None and "contest" in self.settings

    def required_checkpoint(self) -> Checkpoint:
        if self.checkpoint is None:
            raise InputError(f"{self.name} holds no checkpoint yet. Wait for the run to write one.")
        return self.checkpoint

    def recipe(self, config: Config, problem: Problem) -> Recipe:
        """Return this run's choices, for a new plan to keep.

        A user's model cannot be rebuilt from the settings. A result in memory then supplies the
        model, if `config` has none. Its variables outside `params` come from the checkpoint, or are
        drawn again from the run's seed if the checkpoint does not record them.
        """
        norm = problem.hamiltonian.norm - abs(problem.hamiltonian.constant)
        settings = migrations.with_pretraining_rate(self.settings, norm)
        recipe, model = records.recipe_of(settings, problem), config.model
        if recipe.model is not None:
            return recipe
        if model is None and self.plan:
            model = self.plan.model
            recipe = dataclasses.replace(recipe, model=model, variables=self.plan.recipe.variables)
        if model is None or self.checkpoint is None:
            return recipe
        if self.checkpoint.fixed is not None:
            return dataclasses.replace(recipe, fixed=self.checkpoint.fixed)
        drawn = FlaxAnsatz(unbound(model)[0], problem.space)
        with mesh.on_this_process():
            drawn.init(self.settings["seed"])
        return dataclasses.replace(recipe, fixed=trees.named(drawn.fixed))

    def check_hamiltonian(self, problem: Problem, fix: str) -> None:
        """Refuse a problem with another Hamiltonian or space, with `fix` as the advice."""
        if self.settings["hamiltonian"]["fingerprint"] != problem.fingerprint:
            raise InputError(f"{self.name} holds a run of another Hamiltonian or sector. {fix}")

    def check_sector_is_named(self, config: Config, fix: str) -> None:
        """Refuse to stay in a sector that this run was given, and that is no longer asked for."""
        asked, origins = self.settings["symmetry"]["asked"], self.settings["origins"]
        is_open = config.recipe.last.symmetry is None
        if is_open and origins["model.symmetry"] == "given" and sectors.names_sector(asked):
            raise InputError(
                f"{self.name} holds a run in the sector symmetry = {json.dumps(asked)}, which is "
                "no longer named. Name it again to go on with that state. For the ground state: "
                + fix
            )

    def check_seed_and_model(self, simulation: Simulation, fix: str) -> None:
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
