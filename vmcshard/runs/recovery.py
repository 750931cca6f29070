"""Takes a steered optimisation back to its best state when its energy jumps.

Every decision follows from the step's number, the history and what the checkpoint holds, so a run
makes the same ones on any layout and across a resume.
"""

from typing import NamedTuple

import jax
import numpy as np

from vmcshard import trees
from vmcshard.engine import positions
from vmcshard.engine.programs import Programs
from vmcshard.engine.step import State
from vmcshard.optimizers import steering
from vmcshard.parallel.mesh import to_host
from vmcshard.planning.problem import Problem
from vmcshard.runs import peaks
from vmcshard.storage.history import History
from vmcshard.trees import Arrays

BLOCK = 10
_BETWEEN_SEARCHES = 5 * BLOCK
# A smaller rise of the energy, over the problem's scale, is left to the optimiser.
_JUMP = 1e-3
# If the energy always leaves the best state again, that state's was never its true energy.
_MOST_RETURNS = 3


class Level(NamedTuple):
    """The range within which the energy of some steps lies."""

    low: float
    high: float

    @classmethod
    def of(cls, history: History, end: int | None = None) -> "Level":
        """Return that of the block of rows before `end`. Neither an outlier nor luck counts."""
        start = (end or 0) - BLOCK
        energies, errors = (history.column(key, start, end) for key in ("energy", "error"))
        noise = 2 * max(energies.std(), np.median(np.nan_to_num(errors)))
        return cls(np.median(energies) - noise, np.median(energies) + noise)


class Recovery:
    """Watches one stage. Its states are those that the stage's own programs take."""

    def __init__(self, programs: Programs, problem: Problem, kept: Arrays) -> None:
        self.programs, self.problem = programs, problem
        self.kept = dict(kept)
        """The best state with its step and energy, and where the chains stood after a jump."""

    def _is_above(self, energy: float, margin: float) -> bool:
        return bool(energy > self.kept.get("energy", np.inf) + margin * self.problem.energy_scale)

    def has_better(self, energy: float, error: float) -> bool:
        """Return whether an earlier state is clearly below that final estimate."""
        return self._is_above(energy - 3 * error, _JUMP / 100)

    @property
    def best_step(self) -> int:
        return int(self.kept["step"])

    @property
    def can_go_back(self) -> bool:
        return "energy" in self.kept and int(self.kept["returns"]) < _MOST_RETURNS

    def observe(self, before: State, history: History, steps: int) -> bool:
        """Note the stage's step number `steps`, which began at `before`.

        Return whether the energy has jumped, and has not come down again for a block of steps.
        """
        if steps % BLOCK or len(history) < BLOCK:
            return False
        step, level = int(to_host(before.step)), Level.of(history)
        if level.high < self.kept.get("energy", np.inf):
            chains = positions.collect(self.programs.engine.layout, before.spins, before.memory)
            best = {"parameters": jax.tree.map(to_host, before.parameters), "chains": chains}
            self.kept |= trees.named(best | {"energy": level.high, "step": step, "returns": 0})
        was_high, is_high = self.kept.get("high", False), self._is_above(level.low, _JUMP)
        self.kept["high"] = np.array(is_high)
        return bool(was_high and is_high and self.can_go_back)

    def at_best(self, state: State) -> State:
        """Return the state with the best parameters, and the chains that they had."""
        programs, layout = self.programs, self.programs.engine.layout
        own = jax.tree.map(to_host, state.parameters)
        parameters = trees.restore(trees.part(self.kept, "parameters"), own)
        now = positions.collect(layout, state.spins, state.memory)
        then = trees.part(self.kept, "chains")
        # A resumed run may have other chains.
        chains = now if trees.mismatch(then, now) else then
        fresh = programs.engine.rule.init(parameters, programs.engine.coordinates)
        gauges = jax.tree.map(to_host, state.optimizer[steering.KEY])
        fresh[steering.KEY] |= {"frequency": gauges["frequency"], "caution": 2 * gauges["caution"]}
        replicated = programs.replicate({"parameters": parameters, "optimizer": fresh})
        return state._replace(**replicated, **positions.placed(layout, chains))

    def go_back(self, state: State) -> State:
        """Return the best state at half the rate, with some chains on any peak that derailed it."""
        derailed = self.programs.engine.layout.collect(state.spins)
        returns = self.kept["returns"] + 1
        self.kept |= {"derailed": derailed, "returns": returns, "high": np.array(False)}
        return peaks.exposed(self.programs, self.problem, self.at_best(state), derailed)

    def searched(self, state: State, steps: int) -> State:
        """Return the state, from time to time with some chains moved onto a hidden peak."""
        if steps % _BETWEEN_SEARCHES:
            return state
        return peaks.exposed(self.programs, self.problem, state, self.kept.get("derailed"))
