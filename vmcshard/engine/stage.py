"""The steps of a stage before the last, applied to the state of the whole run.

The run's state has the parameters and the optimiser of the last stage from the start. So it has one
shape throughout, and every checkpoint holds a wave function of the kind that the run ends with.
"""

from dataclasses import dataclass
from typing import Any

from vmcshard.engine.programs import Programs
from vmcshard.engine.state import Info, Local, Samples, State
from vmcshard.models.ansatz import Parameters
from vmcshard.models.projected import LEARNED


def _split(parameters: Parameters) -> tuple[Parameters, Parameters]:
    """Split the parameters into those of the model and those of the projection."""
    model = dict(parameters)
    return model, {LEARNED: model.pop(LEARNED)} if LEARNED in model else {}


@dataclass(frozen=True)
class LeadingStage:
    """A stage before the last, whose programs are adapted to take and return the run's state."""

    programs: Programs
    index: int
    """The stage's position in `State.stages`."""
    parameters: Parameters
    """The stage's starting parameters."""

    def init(self) -> dict:
        """Return the stage's first entry in `State.stages`: its projection and optimiser state."""
        engine = self.programs.engine
        optimizer = engine.rule.init(self.parameters, engine.coordinates)
        return {"projection": _split(self.parameters)[1], "optimizer": optimizer}

    def own(self, state: State) -> State:
        """Return the run's state with this stage's projection and optimiser, for its programs."""
        entry = state.stages[self.index]
        parameters = _split(state.parameters)[0] | entry["projection"]
        return state._replace(parameters=parameters, optimizer=entry["optimizer"], stages=())

    def whole(self, before: State, after: State) -> State:
        """Undo `own`: return the run's state `before`, updated from this stage's state `after`."""
        (model, projection), stages = _split(after.parameters), list(before.stages)
        stages[self.index] = {"projection": projection, "optimizer": after.optimizer}
        parameters, optimizer = before.parameters | model, before.optimizer
        return after._replace(parameters=parameters, optimizer=optimizer, stages=tuple(stages))

    def local_half(self, state: State, *asked: Any) -> tuple[Samples, Local]:
        """Draw this stage's samples, and return them with their local energies."""
        return self.programs.local_half(self.own(state), *asked)

    def update(self, state: State, samples: Samples, local: Local) -> tuple[State, Info]:
        """Apply this stage's update to the run's state."""
        after, info = self.programs.update(self.own(state), samples, local)
        return self.whole(state, after), info

    def traced_step(self, state: State) -> tuple[State, Info]:
        """Make one step of this stage, in a form that a user's `jit` or `scan` can hold."""
        after, info = self.programs.traced_step(self.own(state))
        return self.whole(state, after), info
