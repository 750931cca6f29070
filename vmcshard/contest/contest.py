"""Holds trials of several models and starts, and returns the recipe that follows from the best."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from vmcshard import trees
from vmcshard.config.config import Config
from vmcshard.config.recipe import Projection, Recipe, as_asked
from vmcshard.config.stage import Stage
from vmcshard.config.types import Model
from vmcshard.contest import sector, trials
from vmcshard.contest.sector import Sector
from vmcshard.contest.trials import Trial
from vmcshard.engine.progress_store import ProgressStore
from vmcshard.errors import RunError
from vmcshard.models.built_in import kind_of, traits
from vmcshard.parallel import exchange
from vmcshard.parallel.mesh import to_host
from vmcshard.planning import own_signs, records, wavefunction
from vmcshard.planning.plan import Plan
from vmcshard.planning.problem import Problem
from vmcshard.planning.records import Record
from vmcshard.recipes import numbers, rbm, stages
from vmcshard.recipes.budget import Budget
from vmcshard.recipes.candidates import Candidate
from vmcshard.recipes.choice import MIXED, Choice
from vmcshard.recipes.when_to_search import offered
from vmcshard.symmetry.projector import Projector
from vmcshard.symmetry.sectors import is_word
from vmcshard.trees import Arrays


class Winner(NamedTuple):
    """The trial that a run goes on from."""

    recipe: Recipe
    """The model, signs, sector and stages that follow from it."""
    model: Model
    """The model of the trial, which may be smaller than the recipe's."""
    weights: Arrays
    spins: np.ndarray
    """Where its chains stand. Random ones might fall into a peak of ψ that it never saw."""
    record: Record
    """What settings.json says of the contest."""

    def weights_for(self, model: Model, own: Arrays, seed: int) -> Arrays:
        """Return the trial's weights as those of the run's model, whose random ones are `own`."""
        taken, rng = self.weights, np.random.default_rng(seed)
        # A named model also differs, since it fits itself to a sector that the trial did not have.
        if records.describe_model(model) != records.describe_model(self.model):
            taken = traits(model).transfer_weights(traits(self.model), taken, own)
            taken = {
                k: a + numbers.NUDGE * a * rng.uniform(-1, 1, a.shape) for k, a in taken.items()
            }
        free = traits(model).scale_free
        return taken | {k: taken[k] * (numbers.FREE_NORM / np.linalg.norm(taken[k])) for k in free}


@dataclass
class Contest:
    """The trials of one run. All ranks must make the same calls."""

    config: Config
    problem: Problem
    """The problem, with the sign rule that the user asked for."""
    choice: Choice
    budget: Budget
    progress: ProgressStore
    clock: Callable[[], float]
    """Gives the seconds that the run has taken."""
    began: float = 0
    """The seconds that it had taken before the contest, in finding its total Sz."""
    _trials: list[Trial] = field(default_factory=list)

    def _lateness(self) -> float:
        """Return the contest's seconds so far, divided by those that it is allowed."""
        return self.budget.lateness(self.clock() - self.began, numbers.FIRST_SHARE)

    def _best_after(self, some: list[Trial], round_: int) -> Trial:
        """Advance the trials to the end of that round, and return the best."""
        steps = self.budget.trial_steps(numbers.TRIAL_STEPS[round_])
        for trial in some:
            is_needed = not any(other.energies for other in self._trials)
            if is_needed or trial.energies or self._lateness() <= numbers.OVERDUE:
                trial.advance(steps, self._lateness)
        return min(some, key=lambda trial: trial.energy(steps))

    def _label(self, number: int, candidate: Candidate) -> str:
        """Return a name by which stored trials are known to be of this model, signs and sector."""
        about = records.describe_model(candidate.model), candidate.problem.sign.record()
        text = json.dumps([*about, candidate.problem.space.total])
        return f"({number} {hashlib.sha256(text.encode()).hexdigest()[:8]})"

    def _best_start(self, number: int, candidate: Candidate) -> Trial:
        """Try all starts of a candidate, and return the best."""
        label = self._label(number, candidate)
        self.progress.show(f"preparing the starts of model {number + 1}")
        simulation = trials.simulation_for(candidate, self.config)

        def starts() -> Arrays:
            own, space = trees.named(simulation.parameters), candidate.problem.space
            rng = np.random.default_rng([self.config.seed, number])
            model, operator = traits(simulation.plan.model), simulation.problem.rotated
            found = model.starts(own, operator, space, self.budget.starts, rng)
            asked = {k: v for k, v in found.items() if k.replace("-", "_") == self.config.start}
            return trees.named(asked or found)

        made = self.progress.recall(f"starts {label}") or exchange.from_first_rank(starts)
        self.progress.keep(f"starts {label}", made)
        kinds: dict[str, list[Trial]] = {}
        for kind, index in sorted({tuple(name.split("/")[:2]) for name in made}):
            name = f"{kind_of(candidate.model)} from {kind} start {int(index) + 1} {label}"
            trial = Trial(
                simulation, name, kind, trees.part(made, f"{kind}/{index}"), self.progress
            )
            kinds.setdefault(kind, []).append(trial)
            self._trials.append(trial)
        return self._best_after([self._best_after(some, 0) for some in kinds.values()], 1)

    def _finalists(self) -> list[Trial]:
        """Try the candidates while time allows, and return one or two trials after the last round.

        One is the best of all. The best of the first candidate's class goes on too, since that
        gains more by projection.
        """
        best: list[Trial] = []
        for number, candidate in enumerate(offered(self.choice, self.problem)):
            has_begun = self.progress.recall(f"starts {self._label(number, candidate)}")
            if number and not has_begun and self._lateness() > 1:
                break
            best.append(self._best_start(number, candidate))
        first = type(best[0].simulation.plan.model)
        alike = [trial for trial in best if type(trial.simulation.plan.model) is first]
        steps = self.budget.trial_steps(numbers.TRIAL_STEPS[1])
        found = [min(some, key=lambda trial: trial.energy(steps)) for some in (alike, best)]
        return [self._best_after([trial], 2) for trial in found[: 1 + (found[0] is not found[1])]]

    def _group(self, plan: Plan, symmetry: Any, most: float = math.inf) -> Projector | None:
        """Return the projector of a `symmetry` setting for the model of a trial's plan.

        It is `learned` if the sector is still to be found. "auto" takes at most `most` symmetries.
        """
        problem, model, named = plan.problem, traits(plan.model), self.choice.named
        # With shared weights, a large group leaves few terms.
        whole = model.has_signs or (not named and bool(model.cells()))
        whole &= not problem.is_stoquastic
        asked = as_asked(symmetry)
        if not (model.has_signs and self.problem.is_positive and is_word(asked, "auto")):
            real = self.choice.takes_real_part(problem, symmetry)
            return rbm.projector_for(problem, asked, whole or named, real, most)
        # The sector is that of Perron and Frobenius, but the model goes without the sign rule.
        known = rbm.projector_for(self.problem, "auto", True, True, most)
        assert known
        signs = math.prod(own_signs.rule_on(p, known.elements) for p in (self.problem, problem))
        known = dataclasses.replace(known, coefficients=known.coefficients * signs)
        return known.within(known.elements[signs != 0], known.description)

    def _sector(self, trial: Trial) -> Sector:
        """Return the sector in which the trial's projection has the lowest energy.

        In a timed run, the group is kept so small that a step takes at most `LONGEST_STEP` of it.
        """
        plan, most = trial.simulation.plan, math.inf
        if self.budget.is_timed and trial.seconds:
            seconds = max(exchange.share(min(trial.seconds)))
            terms = max(numbers.LONGEST_STEP * (self.budget.limits.max_time or 0) / seconds, 1)
            most = terms * len(wavefunction.invariance(plan.model, plan.problem)[0])
        self.progress.show("listing the symmetries")
        return sector.lowest_for(trial, self._group(plan, self.choice.symmetry, most))

    def _in_sector(self, plan: Plan, found: Projector | None) -> tuple[Stage, ...]:
        """Return the stages that were asked for, each in its part of the sector that was found."""
        listed, given = [], self.choice.asked.stages or ()
        for index, stage in enumerate(given[:-1]):
            symmetry = self.choice.symmetry_of(self.choice.asked.stage(index, len(given)))
            group = self._group(plan, symmetry)
            if found and group and group.learned:
                group = found.within(group.elements, "a part of the last sector")
            elif found and group and group.real and found.real:  # both take the same real part
                turned = group.coefficients * found.coefficients[0]
                group = dataclasses.replace(group, coefficients=turned)
            listed.append(
                dataclasses.replace(stage, symmetry=Projection(as_asked(symmetry), group))
            )
        return *listed, Stage()

    def _record(self, winner: Trial, found: Sector) -> Record:
        """Return what settings.json says of the contest."""

        def entry(trial: Trial) -> Record:
            plan = trial.simulation.plan
            return {
                "model": records.describe_model(plan.model),
                "sign": plan.problem.sign.order,
                "start": trial.kind,
                "steps": len(trial.energies),
                "energy": trial.energy(),
                "won": trial is winner,
            }

        return {
            "trials": [entry(trial) for trial in self._trials if trial.energies],
            "projected_energy": found.energy,
            "too_short": found.is_guessed and len(winner.energies) < numbers.TRIAL_STEPS[1],
        }

    def _recipe(self, plan: Plan, found: Sector) -> Recipe:
        """Return the model, samples and stages that the run can afford after that trial."""
        problem, model, projector = plan.problem, plan.model, found.projector
        sampler, spent = None, 0.0
        affordable = self.budget.affordable_terms(problem.space.sites, found.seconds)
        if projector and not self.choice.named and traits(model).larger_models():
            model, samples = stages.enlarged(model, projector, problem, affordable)
            sampler = {"samples": samples}
        elif projector and self.budget.is_timed:
            is_slow = affordable < stages.terms(model, projector, problem)
            sampler = {"samples": numbers.FEW_SAMPLES} if is_slow else None
        if self.budget.is_timed:
            spent = max(exchange.share(self.budget.limits.time_fraction(self.clock())))
        last = Projection(as_asked(self.choice.symmetry), projector)
        if self.choice.asked.stages:
            order = self._in_sector(plan, projector)
        else:
            order = stages.translations_first(model, problem, last, spent)
        return Recipe(
            model=model,
            start=plan.model,
            sign=(problem.sign, problem.own_signs),
            symmetry=last,
            sampler=sampler,
            stages=order,
            compute=MIXED,
        )

    def winner(self) -> Winner:
        """Hold the trials, or go on with them, and return the one whose projection is lowest."""
        sectors = ((self._sector(trial), trial) for trial in self._finalists())
        found, best = min(sectors, key=lambda pair: pair[0].energy)
        if best.energy() == math.inf:
            raise RunError(
                "Every trial of the contest gave NaN or infinite amplitudes. Try another seed, or "
                'name a model with symmetry = "none".'
            )
        plan, state = best.simulation.plan, best.state_for_measuring
        weights = trees.named(jax.tree.map(to_host, state.parameters))
        spins = best.simulation.layout.collect(state.spins)
        return Winner(
            self._recipe(plan, found), plan.model, weights, spins, self._record(best, found)
        )

    def sector_of(self, plan: Plan, weights: Arrays) -> Recipe:
        """Return the recipe with the best sector for a run that starts from these weights."""
        simulation = trials.simulation_for(Candidate(plan.model, plan.problem), self.config)
        trial = Trial(simulation, "weights", "given", weights, self.progress)
        found = sector.lowest_for(trial, self._group(plan, self.choice.symmetry)).projector
        last = Projection(as_asked(self.choice.symmetry), found)
        return Recipe(symmetry=last, stages=self._in_sector(plan, found))
