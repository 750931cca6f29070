"""The state that a run has reached, what is measured on it, and the reasons to doubt that."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from vmcshard import version
from vmcshard.config.run import GFMC, Measuring, Region
from vmcshard.engine.simulation import Simulation
from vmcshard.engine.state import State
from vmcshard.errors import InputError
from vmcshard.estimators.averaging import Averaging
from vmcshard.estimators.refined import Refined
from vmcshard.estimators.statistics import Estimate
from vmcshard.operators.algebra import Operator
from vmcshard.parallel.mesh import to_host
from vmcshard.results import (
    amplitudes,
    diagnostics,
    itinerary,
    observing,
    sought_symmetries,
    stored_samples,
    walking,
)
from vmcshard.results.allowance import Allowance
from vmcshard.results.chains import Source
from vmcshard.results.measurement import Measurement
from vmcshard.results.stored import Stored
from vmcshard.results.walking import Walk
from vmcshard.storage import observed
from vmcshard.storage.checkpoint import Identity
from vmcshard.storage.directory import RunDirectory
from vmcshard.storage.history import History
from vmcshard.storage.samples import Reader

ROTATED = (
    "The Hamiltonian looks Marshall-rotated, as nk.operator.Heisenberg is unless "
    "sign_rule=False. Transverse observables are measured in that rotated basis, so σˣσˣ and "
    "σʸσʸ between the sublattices have the opposite sign from the antiferromagnet's."
)
_LEAST_TO_COMPARE = 4096


class ResultWarning(UserWarning):
    """A warning that is also added to `Result.warnings`."""


@dataclass(eq=False)
class FinalState:
    """The final state of a run, with what has been measured on it and the warnings so far.

    `Result` is the user's view of it.
    """

    simulation: Simulation
    state: State
    history: History
    directory: RunDirectory | None
    as_stored: Callable[[], Stored]
    """A function that returns the run as a `Stored`, with a checkpoint of this state."""
    known_energy: Estimate | None = None
    """The estimate of the energy, or None until one is made or read."""
    observables: observed.Observed = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    refined: Refined | None = None
    walk: Walk | None = None
    """The result of the walkers from the last measurement of "gfmc", if there was one."""

    def __post_init__(self) -> None:
        self.steps = int(to_host(self.state.step))
        self.problem = self.simulation.problem
        self._averaging: Averaging | None = None
        """The symmetries that named observables are averaged over, once one has needed them."""

    @functools.cached_property
    def identity(self) -> Identity:
        return self.as_stored().required_checkpoint().identity

    @functools.cached_property
    def measurement(self) -> Measurement:
        """The chains and programs that measure this state, which are made on first use."""
        staged = 0
        if self.simulation.plan.has_separate_stages:
            passed = self.as_stored().required_checkpoint().facts.get("boundaries", [])
            is_last = len(passed) >= len(self.simulation.leading)
            staged = passed[-1][0] if is_last else self.steps
        return Measurement(self.simulation, self.state, staged=staged)

    @property
    def energy(self) -> Estimate:
        """The estimate of the energy, which is made on first use if none is known."""
        return self.known_energy or self.measure_energy()

    def measure_energy(self, samples: int | None = None, error: float | None = None) -> Estimate:
        """Estimate the energy on fresh samples, and keep it as `known_energy`."""
        if not (samples or error):
            samples = self.measurement.default_samples
        self.known_energy = self.expect("the energy", self.problem.hamiltonian, samples, error)
        return self.known_energy

    def expect(
        self,
        name: str,
        observable: Any,
        samples: int | None,
        error: float | None,
        source: Source | None = None,
    ) -> Estimate:
        """Estimate a prepared observable, and warn under `name` if its error bar is unreliable.

        The samples are fresh, wide ones unless a `source` is given.
        """
        source = source or self.measurement.wide.draws
        found, support = observing.estimate(
            self.measurement, name, observable, source, samples, error
        )
        if isinstance(observable, Region):
            self._warn(diagnostics.too_entangled(name, found))
        self._warn(diagnostics.unsupported(name, support))
        return found

    def fidelity(self, other: "FinalState", samples: int) -> Estimate:
        amplitudes.require_same_spins(self.problem.space, other.problem.space, "fidelity")
        if self.problem.sign.axis != other.problem.sign.axis:
            for problem in (self.problem, other.problem):
                problem.require_z("The fidelity with a state along another axis")
        task = f"fidelity {other.identity.state}"
        found, support = amplitudes.fidelity(self.measurement, other.measurement, task, samples)
        self._warn(diagnostics.unsupported("the fidelity", support))
        return found

    def _warn(self, text: str | None) -> None:
        """Issue `text` as a `ResultWarning`, and add it to `warnings` once. None does nothing."""
        if text and text not in self.warnings:
            self.warnings.append(text)
        if text:
            warnings.warn(text, ResultWarning, stacklevel=2)

    def allowance(self, samples: int, seconds: float | None, is_asked: bool) -> Allowance:
        """Return the work that fits into `seconds`, or without these the work of `samples` samples.

        `is_asked` says that the user has asked for it. It is then at least enough for the walkers
        to give an error bar.
        """
        state = self.measurement
        found = Allowance.of_seconds(state, seconds) if seconds else Allowance(samples)
        least = itinerary.fewest_hops(state) * itinerary.counted_price(state)
        return found.part(max(least / found.energies, 1)) if is_asked else found

    @property
    def _is_excited(self) -> bool:
        return bool(self.as_stored().settings["orthogonal_to"])

    def measure_fresh(
        self, asked: Measuring, samples: int, seconds: float | None = None
    ) -> observed.Observed:
        """Measure the observables on fresh samples.

        Walkers get these `seconds`, or else the time that the samples take. Costly observables take
        fewer than `samples`, unless the user has named the number for them alone.
        """
        if has_walkers := GFMC in asked.observables:
            walking.check(self.simulation.plan, self._is_excited)
        limit_cost = has_walkers or not asked.samples
        found = self._measure(asked, self.measurement.wide.draws, samples, limit_cost)
        if not has_walkers:
            return found
        given = observing.of_samples(asked).items()
        others = {name: item if item is None else self.observable(item) for name, item in given}
        allowance = self.allowance(samples, seconds, is_asked=True)
        self.walk = walking.walk(self.measurement, self.energy.variance, allowance, others)
        for text in self.walk.energy_warnings + self.walk.observable_warnings:
            self._warn(text)
        return found | self.walk.observables

    def measure_stored(self, asked: Measuring) -> observed.Observed:
        """Measure the observables on the stored samples, and warn if those miss what matters."""
        if self.directory is None:
            raise InputError("This run has no directory. Run with output= and store_samples.")
        if GFMC in asked.observables:
            raise InputError("gfmc draws its own walkers. Measure it without the stored samples.")
        reader = Reader(self.directory.samples, self.simulation.layout, self.identity)
        samples = min(asked.samples or reader.samples, reader.samples)
        source = stored_samples.source(reader, self.simulation.plan.last.sampling.samples)
        # Samples of |ψ|² cannot show what they miss, so fresh ones must.
        compared = min(samples, max(self.measurement.default_samples, _LEAST_TO_COMPARE))
        stored, fresh = (
            self.measurement.expect(self.problem.hamiltonian, draws, compared)[0]
            for draws in (source, self.measurement.wide.draws)
        )
        self._warn(diagnostics.misleading(stored, fresh, self.problem))
        return self._measure(asked, source, samples, False)

    def _measure(
        self, asked: Measuring, source: Source, samples: int, limit_cost: bool
    ) -> observed.Observed:
        found: observed.Observed = {}
        for name, operator in observing.of_samples(asked).items():
            if operator is not None:
                found[name] = self.expect(name, self.observable(operator), samples, None, source)
            else:
                found |= self._named(name, source, samples, limit_cost)
        return found

    def _named(
        self, name: str, source: Source, samples: int, limit_cost: bool
    ) -> observed.Observed:
        """Measure a named observable, averaged over the symmetries of the state that is sought."""
        if name not in ("lanczos", "binder") and self.problem.looks_rotated:
            self._warn(ROTATED)
        origin, averaging = self.energy.mean.real if name == "lanczos" else 0.0, Averaging()
        if name not in sought_symmetries.UNCHANGED:
            averaging = self._averaging or sought_symmetries.of(
                self.measurement, source, self._is_excited
            )
            self._averaging = averaging
        found, support = self.measurement.named(
            name, origin, source, samples, averaging, limit_cost
        )
        self._warn(diagnostics.unsupported(name, support))
        if name == "total_spin" and sought_symmetries.conserves_total_spin(self.problem):
            self._warn(diagnostics.no_multiplet(found[name], self.problem))
        return dict(found)

    def observable(self, given: Any) -> Any:
        """Return a user's observable as `observing.prepared` makes it.

        Warn if it is transverse and the Hamiltonian looks Marshall-rotated.
        """
        if not isinstance(observable := observing.prepared(self.problem, given), Operator):
            return observable
        transverse = any(observable.by_change) and observable.differences(self.problem.hamiltonian)
        if transverse and self.problem.looks_rotated:
            self._warn(ROTATED)
        return observable

    def summary(self) -> dict[str, Any]:
        """Return the content of result.json."""
        return {
            "energy": dataclasses.asdict(self.energy),
            "refined": self.refined and dataclasses.asdict(self.refined),
            "sites": self.problem.space.sites,
            "steps": self.steps,
            "state": self.identity.state,
            "units": self.simulation.plan.config.units,
            "v_score": diagnostics.v_score(self.energy, self.problem),
            "version": version.version(),
            "commit": version.commit(),
            "warnings": self.warnings,
            "observables": observed.summary(self.observables),
        }
