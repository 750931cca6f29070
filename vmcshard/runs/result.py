"""What a run found."""

import dataclasses
import functools
import warnings
from typing import Any

import jax
import numpy as np

from vmcshard import quantities
from vmcshard.estimators.statistics import Estimate
from vmcshard.parallel.mesh import to_host
from vmcshard.planning.setup import Setup
from vmcshard.runs import export
from vmcshard.runs.history import Row
from vmcshard.runs.measurement import Measurement, default_samples
from vmcshard.runs.options import MOST_SAMPLES
from vmcshard.vmc import State

ROTATED = (
    "The Hamiltonian looks Marshall-rotated, as nk.operator.Heisenberg is unless "
    "sign_rule=False. Transverse observables are measured in that rotated basis, so σˣσˣ and "
    "σʸσʸ between the sublattices have the opposite sign from the antiferromagnet's."
)


class Result:
    """In a job of several ranks, all must make the same calls on it.

    Attributes:
        parameters: the final parameters, replicated on the devices.
        history: one row a step, as in history.jsonl.
        steps: how many steps have been made, over all starts of the run.
        warnings: reasons to doubt the result, in plain words.
    """

    def __init__(
        self, setup: Setup, state: State, history: list[Row], energy: Estimate | None = None
    ) -> None:
        self._setup = setup
        self._state = state
        self._energy = energy
        self.parameters = state.parameters
        self.history = history
        self.steps = int(to_host(state.step))
        self.warnings: list[str] = []

    def __repr__(self) -> str:
        return f"Result(steps={self.steps}, energy={self._energy or 'not measured yet'})"

    @functools.cached_property
    def _measurement(self) -> Measurement:
        return Measurement(self._setup, self._state)

    @property
    def energy(self) -> Estimate:
        """From fresh samples at the final parameters."""
        if self._energy is None:
            samples = default_samples(self._setup, self.steps)
            self._energy = self._measurement.expect(self._setup.problem.hamiltonian, samples)
        return self._energy

    @property
    def v_score(self) -> float | None:
        """N · variance / (E − E∞)², where E∞ is the Hamiltonian's trace per state."""
        problem = self._setup.problem
        gap = abs(self.energy.mean - problem.hamiltonian.constant)
        return problem.space.sites * self.energy.variance / gap**2 if gap else None

    @functools.cached_property
    def samples(self) -> jax.Array:
        """One step's worth at the final parameters, shape (chains, samples per chain, sites)."""
        layout, spins = self._setup.engine.layout, self._measurement.first.spins
        if layout.padded == layout.chains:
            return spins
        return self._setup.programs.replicate(layout.collect(spins))

    def expect(self, operator: Any, samples: int | None = None) -> Estimate:
        """The mean of a NetKet spin operator, by default from as many samples as the energy's."""
        problem = self._setup.problem
        observable = problem.observable(operator)
        samples = self.energy.samples if samples is None else samples
        samples = quantities.count("samples", samples, most=MOST_SAMPLES)
        transverse = any(observable.by_change) and observable.differences(problem.hamiltonian)
        if transverse and problem.looks_rotated:
            warnings.warn(ROTATED, stacklevel=2)
        return self._measurement.expect(observable, samples)

    def to_netket(self) -> Any:
        """The same wave function, sign rule included, as a NetKet `MCState`."""
        host = jax.tree.map(lambda leaf: np.array(to_host(leaf)), self.parameters)
        return export.to_netket(self._setup, host)

    def _summary(self) -> dict[str, Any]:
        """The content of result.json."""
        source = self._setup.request.source or {}
        return {
            "energy": dataclasses.asdict(self.energy),
            "sites": self._setup.problem.space.sites,
            "steps": self.steps,
            "units": source.get("hamiltonian", {}).get("units", "pauli"),
            "v_score": self.v_score,
            "warnings": self.warnings,
            "observables": {},
        }
