"""Short optimisations of one unprojected model, from several starts."""

import dataclasses
import functools
import io
from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import numpy as np

from vmcshard import trees
from vmcshard.config.config import Config
from vmcshard.config.sampler import Metropolis
from vmcshard.contest.entrants import Entrant
from vmcshard.engine import positions
from vmcshard.engine.notes import Notes
from vmcshard.engine.step import State
from vmcshard.models.built_in import traits
from vmcshard.parallel import exchange
from vmcshard.parallel.mesh import to_host
from vmcshard.planning import defaults
from vmcshard.planning.build import simulation_of
from vmcshard.planning.earlier import Earlier
from vmcshard.planning.simulation import Simulation
from vmcshard.trees import Arrays

SAMPLES = 256


def from_first_rank(make: Callable[[], Arrays]) -> Arrays:
    """Ranks may round differently, and must still agree."""
    file = io.BytesIO()
    exchange.on_first_rank(lambda: np.savez(file, allow_pickle=False, **make()))
    return dict(np.load(io.BytesIO(exchange.broadcast(file.getvalue()))))


def simulation_for(entrant: Entrant, config: Config) -> Simulation:
    rate = defaults.learning_rate(entrant.problem, entrant.model)
    # A start lies far from its end, and without a projection no long step can upset it.
    reach = 1.0 if traits(entrant.model).has_signs else None
    move = config.sampler.move if config.sampler else None
    own = Config(
        model=entrant.model,
        symmetry="none",
        sampler=Metropolis(samples=SAMPLES, chains=SAMPLES // 8, move=move),
        optimizer=defaults.optimizer_kind(entrant.model)(rate, momentum=0.8, norm_limit=reach),
        seed=config.seed,
        compute=dataclasses.replace(config.compute, profile=False),
    )
    # An excited state starts as a projection of the best unprojected one.
    problem = dataclasses.replace(entrant.problem, others=())
    return simulation_of(own, problem, Earlier(compute={"precision": "mixed"}))


def part(arrays: Arrays, name: str) -> Arrays:
    return {k.removeprefix(f"{name}/"): a for k, a in arrays.items() if k.startswith(f"{name}/")}


@dataclass
class Trial:
    simulation: Simulation
    name: str
    """Unique in the contest."""
    kind: str
    """How its start was made."""
    start: Arrays
    notes: Notes
    energies: list[float] = field(default_factory=list)
    """Of each step. The last is infinite if the trial has failed."""

    def __post_init__(self) -> None:
        self._kept = self.notes.recall(self.name) or {}
        self.energies = self._kept.get("energies", np.zeros(0)).tolist()

    @functools.cached_property
    def state(self) -> State:
        simulation, kept = self.simulation, self._kept
        parameters = trees.restore(part(kept, "parameters") or self.start, simulation.parameters)
        carried = trees.restore(part(kept, "carried"), simulation.optimizers(parameters))
        simulation.compile()
        return simulation.state(len(self.energies), parameters, carried, part(kept, "chains"))

    def energy(self, steps: int | None = None) -> float:
        """Over the last quarter of so many steps, so that going on does not change a verdict."""
        energies = self.energies[:steps]
        if not energies or energies[-1] == np.inf:
            return np.inf
        return float(np.median(energies[3 * len(energies) // 4 :]))

    def _progress(self) -> Arrays:
        state = self.state
        chains = positions.collect(self.simulation.layout, state.spins, state.memory)
        carried = {"parameters": state.parameters, "carried": {"optimizer": state.optimizer}}
        rest = {"chains": chains, "energies": np.array(self.energies)}
        return trees.named(jax.tree.map(to_host, carried) | rest)

    def advance(self, steps: int, is_late: Callable[[], bool]) -> None:
        """Up to so many steps in all. Ratios that overflow mark a state not worth going on with."""
        programs, before = self.simulation.programs, len(self.energies)
        while len(self.energies) < steps and np.inf not in self.energies[-1:]:
            if len(self.energies) >= steps // 8 + 1 and is_late():
                break
            half = programs.local_half(self.state, lambda _: False)
            self.state, info = programs.update(self.state, *half)
            self.energies.append(float(to_host(info.energy)) if to_host(info.applied) else np.inf)
            self.notes.note(self.name, self._progress)
        if len(self.energies) > before:
            self.notes.keep(self.name, self._progress())
