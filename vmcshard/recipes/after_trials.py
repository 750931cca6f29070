"""Turns the model and the sector that trials have found into the recipe that the run can afford."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from vmcshard.config.recipe import Projection, Recipe, as_asked
from vmcshard.config.stage import Stage
from vmcshard.models.built_in import traits
from vmcshard.planning import own_signs, wavefunction
from vmcshard.planning.plan import Plan
from vmcshard.planning.problem import Problem
from vmcshard.recipes import numbers, rbm, stages, training
from vmcshard.recipes.budget import Budget
from vmcshard.recipes.choice import MIXED, Choice
from vmcshard.symmetry import characters
from vmcshard.symmetry.projector import Projector
from vmcshard.symmetry.sectors import is_word


@dataclass(frozen=True)
class AfterTrials:
    """The choices that follow from a trial. Each method takes the plan of that trial."""

    problem: Problem
    """The problem, with the sign rule that the user asked for."""
    choice: Choice
    budget: Budget

    def group(self, plan: Plan, symmetry: Any, most: float = math.inf) -> Projector | None:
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

    def in_sector(self, plan: Plan, found: Projector | None) -> tuple[Stage, ...]:
        """Return the stages that were asked for, each in its part of the sector that was found."""
        listed, given = [], self.choice.asked.stages or ()
        for index, stage in enumerate(given[:-1]):
            symmetry = self.choice.symmetry_of(self.choice.asked.stage(index, len(given)))
            group = self.group(plan, symmetry)
            if found and group and group.learned:
                group = found.within(group.elements, "a part of the last sector")
            elif found and group and group.real and found.real:  # both take the same real part
                turned = group.coefficients * found.coefficients[0]
                group = dataclasses.replace(group, coefficients=turned)
            listed.append(
                dataclasses.replace(stage, symmetry=Projection(as_asked(symmetry), group))
            )
        return *listed, Stage()

    def _samples(self, plan: Plan, projector: Projector, seconds: float | None) -> int | None:
        """Return the samples of a step for a model that keeps its size, or None for the usual ones.

        `seconds` is the time of one term's local energy. It has a say only in a timed run.
        """
        if not (seconds and self.budget.is_timed):
            return None
        affordable = self.budget.affordable_terms(plan.problem.space.sites, seconds)
        spare = affordable / max(wavefunction.term_count(plan.model, projector, plan.problem), 1)
        if spare < 1:
            return numbers.FEW_SAMPLES
        usual = training.tuning_of(plan.model)["samples"]
        return self.budget.samples(usual, min(spare, self.budget.room))

    def _lesson(self, trial: Any, model: Any) -> float:
        """Return the share of the run that trains what `model` adds to `trial`, for a unit cost."""
        added = model.count_parameters() - trial.count_parameters()
        return numbers.SAMPLES_A_PARAMETER * added / self.budget.all_terms(self.problem.space.sites)

    def recipe(
        self, plan: Plan, projector: Projector | None, seconds: float | None, spent: float
    ) -> Recipe:
        """Return the model, samples and stages that the run can afford.

        Args:
            projector: the sector that was found.
            seconds: the time of one local energy of the trial on all devices, if it is known.
            spent: the share of `max_time` that has passed.
        """
        problem, model, samples, lesson = plan.problem, plan.model, None, 0.0
        if projector and not self.choice.named and traits(model).larger_models():
            affordable = self.budget.affordable_terms(problem.space.sites)
            model, spare = stages.enlarged(model, projector, problem, affordable)
            samples = self.budget.samples(numbers.FEW_SAMPLES, spare)
            lesson = self._lesson(plan.model, model)
        elif projector:
            samples = self._samples(plan, projector, seconds)
        last = Projection(as_asked(self.choice.symmetry), projector)
        if self.choice.asked.stages:
            order = self.in_sector(plan, projector)
        else:
            order = stages.translations_first(model, problem, last, spent, lesson)
        return Recipe(
            model=model,
            start=plan.model,
            sign=(problem.sign, problem.own_signs),
            symmetry=last,
            sampler={"samples": max(samples, self.budget.machine.chains)} if samples else None,
            stages=order,
            compute=MIXED,
        )

    def likely(self, plan: Plan) -> Recipe:
        """Return the recipe if that trial won, in the most symmetric sector that its model has.

        Another sector would have as many terms, so this tells the size of a run before any trial.
        """
        group = self.group(plan, self.choice.symmetry)
        if not (group and group.learned):
            return self.recipe(plan, group, None, 0)
        firsts, multiples = group.cosets(*wavefunction.invariance(plan.model, plan.problem))

        def cost(sector: np.ndarray) -> float:
            is_empty = abs((sector * multiples)[firsts == firsts[0]].sum()) < 1e-6
            return math.inf if is_empty else -np.count_nonzero(sector) - sector.real.mean()

        sector = min(characters.best(group.elements, plan.problem.translations, cost, 2), key=cost)
        words = f"a sector of {np.count_nonzero(sector)} symmetries"
        found = group.in_sector(sector, words)
        is_real = group.real and plan.problem.rotated.is_real and np.isrealobj(found.coefficients)
        return self.recipe(plan, found.real_part() if is_real else found, None, 0)
