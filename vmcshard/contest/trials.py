"""A trial: a short optimisation of one unprojected model from one start."""

import dataclasses
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import scipy.special

from vmcshard import trees
from vmcshard.batching import ceil_div
from vmcshard.config.config import Config
from vmcshard.config.recipe import Recipe
from vmcshard.engine import positions
from vmcshard.engine.build import simulation_of
from vmcshard.engine.progress_store import ProgressStore
from vmcshard.engine.simulation import Simulation
from vmcshard.engine.state import State
from vmcshard.parallel import exchange, mesh
from vmcshard.parallel.mesh import to_host
from vmcshard.planning.plan import Plan
from vmcshard.quantities import format_measured
from vmcshard.recipes import numbers, training
from vmcshard.recipes.budget import Budget
from vmcshard.recipes.candidates import Candidate
from vmcshard.recipes.choice import MIXED, plan_for
from vmcshard.recovery.best_state import BLOCK, Recovery
from vmcshard.sampling.streams import Purpose
from vmcshard.trees import Arrays, part

_BY_STEP = ("energies", "errors", "excesses", "seconds")


def plan_of(candidate: Candidate, config: Config, budget: Budget) -> Plan:
    """Return the plan of a trial: no projection, few samples and a constant rate.

    In a timed run, its chains spread evenly over the devices, as far as its samples go.
    """
    table = training.tuning_of(candidate.model)
    optimizer = {"kind": table["optimizer"], "steered": True}
    optimizer["learning_rate"] = training.rate(candidate.problem, table)
    optimizer["norm_limit"] = table["trial_norm_limit"]
    devices = len(mesh.all_devices()) if budget.is_timed else 1
    filling = min(budget.machine.chains * devices // budget.machine.devices, numbers.FEW_SAMPLES)
    chains = ceil_div(max(numbers.FEW_CHAINS, filling), devices) * devices
    sampler = {"samples": max(numbers.FEW_SAMPLES, chains), "chains": chains}
    own = Config(
        model=candidate.model,
        symmetry="none",
        sampler=sampler | {"move": (config.sampler or {}).get("move")},
        optimizer=optimizer,
        seed=config.seed,
        compute=dataclasses.replace(config.compute, profile=False),
    )
    # An excited state starts as a projection of the best unprojected one.
    problem = dataclasses.replace(candidate.problem, lower_states=())
    return plan_for(own, problem, found=Recipe(compute=MIXED))


def simulation_for(candidate: Candidate, config: Config, budget: Budget) -> Simulation:
    """Build the candidate's trial on the devices of the job, or of this rank's team."""
    return simulation_of(plan_of(candidate, config, budget))


def screened(simulation: Simulation, starts: Arrays, count: int) -> Arrays:
    """Return the `count` starts of each kind that have the lowest energy, the best first.

    The names of the arrays begin with the kind and the number of their start. All ranks must call
    this.
    """
    kinds: dict[str, list[Arrays]] = {}
    for kind, index in sorted({tuple(name.split("/")[:2]) for name in starts}):
        kinds.setdefault(kind, []).append(part(starts, f"{kind}/{index}"))
    if max(map(len, kinds.values())) <= count:
        return starts
    simulation.compile()
    programs, layout = simulation.programs, simulation.layout
    state = simulation.state(0, simulation.parameters)

    def bound(weights: Arrays) -> float:
        """Return the energy plus its error bar. The chains go on from the start before."""
        nonlocal state
        parameters = programs.replicate(trees.restore(weights, simulation.parameters))
        state = state._replace(parameters=parameters)
        state, _ = programs.draw(state, Purpose.WARM_UP, programs.engine.sampling.distribution)
        _, local = programs.local_half(state, lambda _: False)
        values, logs = (layout.collect(a).ravel() for a in (local.values[0], local.log_weights))
        with np.errstate(all="ignore"):
            shares = scipy.special.softmax(logs)
            mean = shares @ values.real
            found = mean + np.linalg.norm(shares * (values - mean))
        return exchange.share(float(np.nan_to_num(found, nan=np.inf)))[0]

    return trees.named({kind: sorted(some, key=bound)[:count] for kind, some in kinds.items()})


@dataclass
class Trial:
    """A trial that can be stopped and saved after any step."""

    simulation: Simulation
    name: str
    """The trial's progress is saved under this name, which no other trial of the contest has."""
    kind: str
    """The way in which its start was made, such as "random" or "mean-field"."""
    start: Arrays
    """The weights that it starts from."""
    progress: ProgressStore
    energies: list[float] = field(default_factory=list)
    """The energy of each step. The last is infinite if the trial has failed."""
    errors: list[float] = field(default_factory=list)
    excesses: list[float] = field(default_factory=list)
    """Each step's variance over the measured ω, which estimates how much too high its energy is."""
    seconds: list[float] = field(default_factory=list)
    compiling: float = 0
    """The seconds that it has waited for the compiler."""

    def __post_init__(self) -> None:
        self._kept = self.progress.recall(self.name) or {}
        for name in _BY_STEP:
            setattr(self, name, self._kept.get(name, np.zeros(0)).tolist())
        programs, problem = self.simulation.programs, self.simulation.problem
        self._recovery = Recovery(programs, problem, part(self._kept, "best"))

    @functools.cached_property
    def state(self) -> State:
        """The current state. The first use compiles the step, and restores any saved progress."""
        simulation, kept = self.simulation, self._kept
        parameters = trees.restore(part(kept, "parameters") or self.start, simulation.parameters)
        carried = trees.restore(part(kept, "carried"), simulation.optimizers(parameters))
        started = time.perf_counter()
        simulation.compile()
        self.compiling += time.perf_counter() - started
        return simulation.state(len(self.energies), parameters, carried, part(kept, "chains"))

    @property
    def state_for_measuring(self) -> State:
        """The state, without any chains that were moved onto a hidden peak that has since gone."""
        return self._recovery.for_measuring(self.state)

    def energy(self, steps: int | None = None) -> float:
        """Return the median energy in the last quarter of the first `steps` steps, or of all.

        Later steps do not change it, so a resumed contest decides alike. It is infinite if the
        trial has failed or made no step.
        """
        energies = self.energies[:steps]
        if not energies or energies[-1] == np.inf:
            return np.inf
        return float(np.median(energies[3 * len(energies) // 4 :]))

    def lowest(self, steps: int | None = None) -> float:
        """Return the lowest `energy` at half, three quarters and all of so many steps.

        Each bounds its sector's energy from above, so a late jump does not count against that.
        """
        count = len(self.energies[:steps])
        return min(self.energy(count - count * part // 4) for part in range(3))

    @property
    def score(self) -> float:
        """The value of N · variance / Σ² in the last quarter of the steps, or infinity before any.

        Σ is the problem's `energy_scale`.
        """
        errors, problem = self.errors[3 * len(self.errors) // 4 :], self.simulation.problem
        variance = self.simulation.plan.last.samples * np.median(errors or [np.inf]) ** 2
        return (
            float(np.nan_to_num(problem.space.sites * variance, nan=np.inf))
            / problem.energy_scale**2
        )

    @property
    def uncertainty(self) -> float:
        """The error of the energy, in a comparison with a like trial in another sector."""
        last = self.energies[3 * len(self.energies) // 4 :]
        if not last or last[-1] == np.inf:
            return 0
        # Most of the excess is common to both.
        return float(
            3 * np.std(last) / len(last) ** 0.5 + 0.2 * np.median(self.excesses[-len(last) :])
        )

    def _saved(self) -> Arrays:
        """Return the arrays from which the trial can go on. All ranks must call this."""
        state = self.state
        chains = positions.collect(self.simulation.layout, state.spins, state.memory)
        carried = {"parameters": state.parameters, "carried": {"optimizer": state.optimizer}}
        rest: dict[str, Any] = {"chains": chains, "best": self._recovery.kept}
        rest |= {name: np.array(getattr(self, name)) for name in _BY_STEP}
        return trees.named(jax.tree.map(to_host, carried) | rest)

    def _keep_on_course(self, before: State) -> None:
        """Go back if the step from that state has derailed the trial, and look for hidden peaks."""
        recovery, steps = self._recovery, len(self.energies)
        energies, errors = (np.array(values[-BLOCK:]) for values in (self.energies, self.errors))
        if recovery.observe(before, energies, errors, steps):
            self.state = recovery.go_back(self.state)
        else:
            self.state = recovery.searched(self.state, steps)

    def advance(self, steps: int, lateness: Callable[[], float]) -> None:
        """Make up to so many steps in all, and fewer once `lateness` has passed 1.

        Ratios that overflow in the first steps mark a start not worth going on with.
        """
        programs, before = self.simulation.programs, len(self.energies)
        while len(self.energies) < steps and np.inf not in self.energies[-1:]:
            if self.energies and lateness() > (
                1 if len(self.energies) > steps // 8 else numbers.OVERDUE
            ):
                break
            state, started = self.state, time.perf_counter()
            agree = exchange.anywhere if len(self.energies) > BLOCK else lambda _: False
            self.state, info = programs.update(state, *programs.local_half(state, agree))
            info = info.on_host()
            if not info.applied and self._recovery.can_go_back:
                self.state = self._recovery.go_back(state)
                continue
            self.energies.append(info.energy if info.applied else np.inf)
            self.errors.append(info.error)
            self.excesses.append(info.variance / info.frequency)
            self.seconds.append(time.perf_counter() - started)
            if info.applied:
                self._keep_on_course(state)
            energy = format_measured(info.energy, None)
            self.progress.show(
                f"{self.name.partition(' (')[0]}, step {len(self.energies)}, energy {energy}"
            )
            self.progress.note(self.name, self._saved)
        if len(self.energies) > before:
            self.progress.keep(self.name, self._saved())
