"""The steps of an earlier stage, on the state of the run.

That state has the parameters and the optimiser of the last stage from the start. So it has one
shape throughout, and every checkpoint holds a wave function of the kind that the run ends with.
"""

from dataclasses import dataclass

from vmcshard.engine.programs import Agree, Programs
from vmcshard.engine.step import Info, Local, Samples, State
from vmcshard.models.ansatz import Parameters
from vmcshard.models.projected import LEARNED


def _split(parameters: Parameters) -> tuple[Parameters, Parameters]:
    """Into those of the model and those of the projection."""
    model = dict(parameters)
    return model, {LEARNED: model.pop(LEARNED)} if LEARNED in model else {}


@dataclass(frozen=True)
class EarlierStage:
    programs: Programs
    index: int
    parameters: Parameters
    """Its starting ones."""

    def init(self) -> dict:
        """Its entry in `State.stages`."""
        engine = self.programs.engine
        optimizer = engine.rule.init(self.parameters, engine.coordinates)
        return {"projection": _split(self.parameters)[1], "optimizer": optimizer}

    def own(self, state: State) -> State:
        """The state as this stage's programs take it."""
        entry = state.stages[self.index]
        parameters = _split(state.parameters)[0] | entry["projection"]
        return state._replace(parameters=parameters, optimizer=entry["optimizer"], stages=())

    def whole(self, before: State, after: State) -> State:
        """Return the run's state `before`, with the changes that this stage made to its own."""
        (model, projection), stages = _split(after.parameters), list(before.stages)
        stages[self.index] = {"projection": projection, "optimizer": after.optimizer}
        parameters, optimizer = before.parameters | model, before.optimizer
        return after._replace(parameters=parameters, optimizer=optimizer, stages=tuple(stages))

    def local_half(self, state: State, *agree: Agree) -> tuple[Samples, Local]:
        return self.programs.local_half(self.own(state), *agree)

    def update(self, state: State, samples: Samples, local: Local) -> tuple[State, Info]:
        after, info = self.programs.update(self.own(state), samples, local)
        return self.whole(state, after), info

    def traced_step(self, state: State) -> tuple[State, Info]:
        after, info = self.programs.traced_step(self.own(state))
        return self.whole(state, after), info
