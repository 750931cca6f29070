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
from vmcshard.engine.state import State
from vmcshard.optimizers import steering
from vmcshard.parallel.mesh import to_host
from vmcshard.planning.problem import Problem
from vmcshard.recovery import peaks
from vmcshard.trees import Arrays

BLOCK = 10
"""The number of consecutive steps whose energies are judged together."""
_BETWEEN_SEARCHES = 5 * BLOCK
"""The number of steps between two searches for hidden peaks."""
# A rise of the energy by less than this, in units of `energy_scale`, is left to the optimiser.
_JUMP = 1e-3
# If this many steps in a row lie this much higher, in the same units, that is no noise, and the run
# goes back without waiting for a whole block.
_FEW, _COLLAPSE = 3, 0.1
# The most returns to one best state. If the energy leaves it every time, the energy noted for it
# was never its true one.
_MOST_RETURNS = 3
_OF_A_STATE = ("parameters", "chains", "energy", "step")
"""The entries of `Recovery.kept` that describe the best state."""


class EnergyRange(NamedTuple):
    """The range within which the energy of some steps lies."""

    low: float
    high: float

    @classmethod
    def of(cls, energies: np.ndarray, errors: np.ndarray) -> "EnergyRange":
        """Return the range for steps with these energies and error bars.

        It is centred on the median and widened by the noise, so neither an outlier nor luck counts.
        """
        noise = 2 * max(energies.std(), np.median(np.nan_to_num(errors)))
        return cls(np.median(energies) - noise, np.median(energies) + noise)


class Recovery:
    """The keeper of one stage's best state, which tells when to go back to it.

    The states that its methods take and return are in the form of that stage's own programs.
    """

    def __init__(self, programs: Programs, problem: Problem, kept: Arrays) -> None:
        self.programs, self.problem = programs, problem
        self.kept = dict(kept)
        """The arrays that a checkpoint must hold for the recovery to go on.

        They are the best state with its step and energy, the number of returns to it, and where the
        chains stood after a jump. Under "searched/" is the best state from before the last search
        that found no peak.
        """

    def _is_above(self, energy: float, margin: float) -> bool:
        """Return whether `energy` exceeds the best by more than `margin` times `energy_scale`."""
        return bool(energy > self.kept.get("energy", np.inf) + margin * self.problem.energy_scale)

    def has_better(self, energy: float, error: float) -> bool:
        """Return whether the best state lies clearly below a final energy with this error bar."""
        return self._is_above(energy - 3 * error, _JUMP / 100) or self._is_above(energy, _JUMP)

    @property
    def best_step(self) -> int:
        return int(self.kept["step"])

    @property
    def can_go_back(self) -> bool:
        """Whether there is a best state, and the run has not yet returned to it too often."""
        return "energy" in self.kept and int(self.kept["returns"]) < _MOST_RETURNS

    def observe(self, before: State, energies: np.ndarray, errors: np.ndarray, steps: int) -> bool:
        """Take note of a step, and return whether the run should go back to its best state.

        It should if the energy has shot up, or has jumped and stayed up for a block of steps.

        Args:
            before: the state at which the step began.
            energies: the energies of the last `BLOCK` steps.
            errors: their error bars.
            steps: the number of steps that this stage has made.
        """
        has_jumped = self._is_above(energies[-_FEW:].min(), _COLLAPSE)
        if steps == 1:  # a state to go back to, until the first block gives a better one
            noise = 3 * np.nan_to_num(errors[-1]) + _COLLAPSE * self.problem.energy_scale
            self._keep(before, energies[-1] + noise)
        if steps % BLOCK == 0 and len(energies) >= BLOCK:
            block = EnergyRange.of(energies, errors)
            if block.high < self.kept.get("energy", np.inf):
                self._keep(before, block.high)
            is_high = self._is_above(block.low, _JUMP)
            has_jumped |= is_high and bool(self.kept.get("high", False))
            self.kept["high"] = np.array(is_high)
        if not (has_jumped and self.can_go_back):
            return False
        # A few chains on a peak rule the energy while the steps lower it, which must not be undone.
        if self._is_on_a_peak(before):
            self.kept |= {"high": np.array(False), "lowering": to_host(before.step)}
        return bool(to_host(before.step) > self.kept.get("lowering", -np.inf) + BLOCK)

    def handed_on(self, state: State, energy: float, error: float) -> State:
        """Return the state for the next stage: the best one, if the last energy lies above it."""
        is_astray = self.has_better(energy, error) or self.kept.get("high", False)
        return self.at_best(state) if is_astray else state

    def _keep(self, state: State, energy: float) -> None:
        """Copy the state to the host as the new best one."""
        chains = positions.collect(self.programs.engine.layout, state.spins, state.memory)
        best = {"parameters": jax.tree.map(to_host, state.parameters), "chains": chains}
        self.kept |= trees.named(
            best | {"energy": energy, "step": to_host(state.step), "returns": 0}
        )

    def _is_on_a_peak(self, state: State) -> bool:
        """Return whether a few chains stand on a peak, while the others are as good as ever."""
        typical, occupied = peaks.occupied(self.programs, self.problem, state)
        return occupied and not self._is_above(typical, _COLLAPSE)

    def at_best(self, state: State) -> State:
        """Return the state with the best parameters, and the chains that they had.

        The optimiser starts afresh, at half the rate. It keeps only the measured frequency.
        """
        programs, layout = self.programs, self.programs.engine.layout
        own = jax.tree.map(to_host, state.parameters)
        parameters = trees.restore(trees.part(self.kept, "parameters"), own)
        now = positions.collect(layout, state.spins, state.memory)
        then = trees.part(self.kept, "chains")
        # A resumed run may have other chains.
        chains = now if trees.mismatch(then, now) else then
        fresh = programs.engine.rule.init(parameters, programs.engine.coordinates)
        steering_state = jax.tree.map(to_host, state.optimizer[steering.KEY])
        fresh[steering.KEY] |= {
            "frequency": steering_state["frequency"],
            "caution": 2 * steering_state["caution"],
        }
        replicated = programs.replicate({"parameters": parameters, "optimizer": fresh})
        return state._replace(**replicated, **positions.placed(layout, chains))

    def go_back(self, state: State) -> State:
        """Return the best state at half the rate, with some chains on any peak that derailed it."""
        derailed = self.programs.engine.layout.collect(state.spins)
        returns = self.kept["returns"] + 1
        self.kept |= {"derailed": derailed, "returns": returns, "high": np.array(False)}
        return self._exposed(self.at_best(state))

    def searched(self, state: State, steps: int) -> State:
        """Search for a hidden peak if that is due after so many steps, and return the state.

        If there is a peak, some chains are moved onto it, and the states since the last search no
        longer count as best.
        """
        if steps % _BETWEEN_SEARCHES:
            return state
        if (found := self._exposed(state)) is state:
            best = (name for name in self.kept if name.partition("/")[0] in _OF_A_STATE)
            self.kept |= {f"searched/{name}": self.kept[name] for name in best}
        else:  # the states since the last search may have had the peak already
            self.kept |= trees.part(self.kept, "searched")
        return found

    def _exposed(self, state: State) -> State:
        """Return the state from `peaks.exposed`, and remember if that has moved any chains."""
        found = peaks.exposed(self.programs, self.problem, state, self.kept.get("derailed"))
        if found is not state:
            self.kept["exposed"] = np.array(True)
        return found

    def for_measuring(self, state: State) -> State:
        """Return the state with other chains in place of those that were moved onto a peak.

        These might be stuck there. They stay if the peak is still high, since an estimate must not
        miss it.
        """
        if "exposed" not in self.kept or peaks.occupied(self.programs, self.problem, state)[1]:
            return state
        return peaks.withdrawn(self.programs.engine.layout, state)
