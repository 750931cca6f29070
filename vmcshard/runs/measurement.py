"""Fresh samples at frozen parameters, and averages over them."""

from collections.abc import Callable, Iterator

import numpy as np

from vmcshard.batching import ceil_div
from vmcshard.errors import RunError
from vmcshard.estimators.statistics import Accumulator, Estimate
from vmcshard.operators.algebra import Operator
from vmcshard.operators.properties import is_hermitian
from vmcshard.parallel.mesh import to_host
from vmcshard.planning.setup import Setup
from vmcshard.sampling.streams import Purpose
from vmcshard.vmc import Samples, State

_MOST_BY_DEFAULT = 2**22


def default_samples(setup: Setup, steps: int) -> int:
    """A draw costs less than a step, so this takes under a fifth of the optimisation's time."""
    each = setup.engine.layout.chains * setup.engine.walk.samples
    return each * max(min(steps // 6, _MOST_BY_DEFAULT // each), 1)


class Measurement:
    """Every pass draws the same samples, and leaves the state as it was."""

    def __init__(self, setup: Setup, state: State) -> None:
        self.setup = setup
        self.state = state
        self._purpose = (Purpose.MEASURE + len(Purpose) * int(to_host(state.step))) % 2**32
        # The chains were last in equilibrium with the parameters before the last update.
        self._settled = setup.settle(setup.measuring, state, self._purpose)
        self._after_first, self.first = setup.measuring.draw(self._settled, self._purpose)

    def draws(self, samples: int) -> Iterator[tuple[Samples, int]]:
        """Batches of samples, each with how many of every chain's belong to the first `samples`."""
        engine = self.setup.engine
        left = ceil_div(samples, engine.layout.chains)
        state, batch = self._after_first, self.first
        while True:
            yield batch, min(left, engine.walk.samples)
            if (left := left - engine.walk.samples) <= 0:
                return
            state, batch = self.setup.measuring.draw(state, self._purpose)

    def expect(
        self, operator: Operator, samples: int, between: Callable[[], None] = lambda: None
    ) -> Estimate:
        programs, layout = self.setup.measuring, self.setup.engine.layout
        tables = programs.hamiltonian
        if operator is not self.setup.problem.hamiltonian:
            tables = programs.replicate(self.setup.problem.tables(operator))
        accumulator = Accumulator(layout.chains, is_hermitian(operator))
        for batch, used in self.draws(samples):
            values = layout.collect(
                programs.local_values(self.state.parameters, tables, batch.spins)
            )
            if not np.isfinite(values).all():
                raise RunError(
                    "The model gives NaN or infinite amplitudes at the final parameters. Start "
                    "again with a lower learning_rate, a larger diag_shift or smaller weights."
                )
            accumulator.add(values[:, :used])
            between()
        return accumulator.estimate()
