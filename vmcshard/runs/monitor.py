"""Implements `measure.every`, which adds observables to the history while the run optimises."""

import dataclasses

from vmcshard.config.run import Measuring
from vmcshard.engine.simulation import Simulation
from vmcshard.engine.stage import LeadingStage
from vmcshard.engine.state import Samples, State
from vmcshard.estimators.averaging import Averaging
from vmcshard.results import observing
from vmcshard.results.chains import Batch, Cursor
from vmcshard.results.measurement import Measurement
from vmcshard.sampling.blur import Distribution
from vmcshard.storage import columns, history, observed


@dataclasses.dataclass
class Monitor:
    """The observables that are measured every few steps, on the step's own samples."""

    simulation: Simulation
    asked: Measuring

    def __post_init__(self) -> None:
        given = observing.of_samples(self.asked).items() if self.asked.every else ()
        problem = self.simulation.problem
        self._observables = {
            name: None if item is None else observing.prepared(problem, item)
            for name, item in given
        }
        self._by_stage: dict[int, Measurement] = {}

    def _measurement(self, index: int, state: State) -> Measurement:
        """Return the `Measurement` of the stage `index`, set to the parameters of `state`.

        Each stage keeps one, since it holds compiled programs.
        """
        stage = self.simulation.stages[index]
        if isinstance(stage, LeadingStage):
            state, stage = stage.own(state), stage.programs
        if index not in self._by_stage:
            self._by_stage[index] = Measurement(self.simulation, state, stage.exact or stage)
        self._by_stage[index].parameters = state.parameters
        return self._by_stage[index]

    def row(
        self, step: int, stage: int, state: State, samples: Samples, distribution: Distribution
    ) -> history.Row:
        """Return the observables' columns for this step's row of the history, if they are due.

        Like the step's energy, they are taken at the parameters from before its update.
        """
        if not self.asked.every or step % self.asked.every:
            return {}
        measurement, plan = self._measurement(stage, state), self.simulation.plan.stages[stage]
        batch = Batch(samples.spins, samples.stats.stream, distribution, plan.sampling.samples, {})

        def source(samples: int | None, after: Cursor | None = None) -> list[Batch]:
            return [batch]

        found: observed.Observed = {}
        for name, observable in self._observables.items():
            if observable is None:
                # A state that is still changing does not tell which symmetries it will have.
                found |= measurement.named(name, 0.0, source, plan.samples, Averaging())[0]
            else:
                about = name, observable, source, plan.samples
                found[name] = observing.estimate(measurement, *about)[0]
        return columns.of(observed.summary(found), history.KEYS)
