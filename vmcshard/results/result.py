"""The result of a run, as users see it."""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import netket as nk
import numpy as np

from vmcshard.config.run import RENYI, Measuring
from vmcshard.config.types import NetKetOperator
from vmcshard.errors import InputError
from vmcshard.estimators.refined import Refined
from vmcshard.estimators.statistics import Estimate
from vmcshard.parallel.mesh import to_host
from vmcshard.results import diagnostics, export, observing
from vmcshard.results.final_state import FinalState
from vmcshard.storage import observed
from vmcshard.storage.history import Row


class Result:
    """The optimised state of a run, with its energy and the means to measure more on it.

    In a job of several ranks, all must make the same calls on it.

    Attributes:
        parameters: the final parameters, replicated on the devices.
        steps: the number of steps made, over all starts of the run.
        observables: the observables that the run's `measure` asked for, by name.
        warnings: reasons to doubt the result, or anything measured on it since, in plain words.
    """

    def __init__(self, final: FinalState) -> None:
        self._final = final
        self.parameters = final.state.parameters
        self.steps = final.steps
        self.observables = final.observables
        self.warnings = final.warnings

    def __repr__(self) -> str:
        energy = self._final.known_energy or "not measured yet"
        return f"Result(steps={self.steps}, energy={energy})"

    @functools.cached_property
    def history(self) -> list[Row]:
        """The history of the optimisation, with one row for each step, as in history.jsonl."""
        return list(self._final.history)

    @property
    def energy(self) -> Estimate:
        """The energy, estimated from fresh samples at the final parameters."""
        return self._final.energy

    @property
    def refined(self) -> Refined | None:
        """The best estimate of the ground state's energy, or None if the run has made none."""
        return self._final.refined

    @property
    def v_score(self) -> float | None:
        """The V-score N · variance / (E − E∞)², where E∞ is the Hamiltonian's trace per state.

        |E − E∞| counts as at most four times the sum of the off-diagonal coefficients, so that a
        large diagonal term does not make a poor state seem good. It is None where E = E∞.
        """
        return diagnostics.v_score(self.energy, self._final.problem)

    @functools.cached_property
    def samples(self) -> jax.Array:
        """One step's worth of samples of |ψ|², shape (chains, samples per chain, sites)."""
        self._final.problem.require_z("samples")
        simulation, spins = self._final.simulation, self._final.measurement.born.first.spins
        if simulation.layout.padded == simulation.layout.chains:
            return spins
        return simulation.programs.replicate(simulation.layout.collect(spins))

    def expect(
        self,
        operator: NetKetOperator | Callable,
        samples: int | None = None,
        *,
        error: float | None = None,
    ) -> Estimate:
        """Estimate the mean of a NetKet spin operator, or of a function of the spins.

        Args:
            operator: the operator, or a function that maps spins of shape (batch, sites) to one
                number for each configuration.
            samples: the number of samples. By default it is the energy's, unless `error` is given.
            error: go on sampling until the error bar is this small, or until `samples` are drawn.
        """
        asked = Measuring.of({"samples": samples, "error": error}, {})
        samples = asked.samples if error else asked.samples or self.energy.samples
        observable = self._final.observable(operator)
        return self._final.expect("this operator", observable, samples, asked.error)

    def fidelity(self, other: "Result", samples: int | None = None) -> Estimate:
        """Estimate the fidelity |⟨ψ|φ⟩|² between this normalised state and that of `other`.

        Each state gives `samples` samples, by default as many as this one's energy had.
        """
        if not isinstance(other, Result):
            raise InputError(
                f"fidelity needs another result, not {other!r}. vmcshard.load makes one of a run "
                "directory."
            )
        samples = Measuring.of({"samples": samples}, {}).samples or self.energy.samples
        return self._final.fidelity(other._final, samples)

    def renyi2(self, sites: Iterable[int], samples: int | None = None) -> Estimate:
        """Estimate the second Rényi entanglement entropy −ln Tr ρ² of these sites."""
        (found,) = self.measure({"name": RENYI, "sites": sites}, samples=samples).values()
        assert isinstance(found, Estimate)
        return found

    @property
    def overlaps(self) -> list[Estimate]:
        """The fidelity with each state of `orthogonal_to`."""
        names = (f"{observed.OVERLAP}{number}" for number in itertools.count())
        found = (
            self.observables[n] for n in itertools.takewhile(self.observables.__contains__, names)
        )
        return [estimate for estimate in found if isinstance(estimate, Estimate)]

    def measure(
        self, *observables: Any, samples: int | None = None, stored: bool = False
    ) -> observed.Observed:
        """Measure observables in the basis of the Hamiltonian as written, and return them by name.

        Args:
            observables: names such as "structure_factor", ``{"name": "renyi2", "sites": [...]}``,
                or dicts from names to NetKet operators or functions of the spins.
            samples: the number of samples. By default it is the energy's, and fewer for costly
                observables. The walkers of "gfmc" get the time that they take.
            stored: read the samples that `store_samples` wrote, in place of drawing new ones.
        """
        asked = Measuring.of({"samples": samples, "observables": observables}, {})
        observing.check(self._final.simulation.plan, asked)
        if stored:
            return self._final.measure_stored(asked)
        return self._final.measure_fresh(asked, asked.samples or self.energy.samples)

    def to_netket(self) -> "nk.vqs.MCState":
        """Return the same wave function, sign rule included, as a NetKet `MCState`.

        If its spins are quantised along another axis than z, so are its samples and amplitudes. It
        still takes operators as the user writes them.
        """
        host = jax.tree.map(lambda leaf: np.array(to_host(leaf)), self.parameters)
        simulation, as_stored = self._final.simulation, self._final.as_stored
        return export.to_netket(simulation, host, as_stored)


def final_state_of(result: Result) -> FinalState:
    """Return the `FinalState` behind a result, for the package's own use.

    This is a function because any public attribute of `Result` would have to stay for ever.
    """
    return result._final
