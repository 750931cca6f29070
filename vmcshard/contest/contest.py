"""The contest as a whole: trials, the winner's sector, and the settings that follow."""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from vmcshard import trees
from vmcshard.config.stage import Stage
from vmcshard.config.types import Model, Symmetry
from vmcshard.contest import entrants, positive, recipe, sector, trials
from vmcshard.contest.entrants import Entrant
from vmcshard.contest.recipe import Length
from vmcshard.contest.sector import Sector
from vmcshard.contest.trials import Trial
from vmcshard.engine.notes import Notes
from vmcshard.errors import RunError
from vmcshard.models.built_in import kind_of, traits
from vmcshard.models.projected import LEARNED
from vmcshard.parallel import exchange
from vmcshard.parallel.mesh import to_host
from vmcshard.planning import defaults, own_signs, records, wavefunction
from vmcshard.planning.earlier import Earlier, StoredStage
from vmcshard.planning.plan import Plan
from vmcshard.planning.problem import Problem
from vmcshard.planning.records import Record
from vmcshard.symmetry.projector import Projector
from vmcshard.symmetry.sectors import is_word
from vmcshard.trees import Arrays

# The steps after which all starts are compared, then the best of each kind; and the winner's.
_ROUNDS = 40, 120, 240
# Of max_time. After it no further model is tried, and trials are cut short.
_SHARE = 0.12
_LONGEST_FIRST_STAGE = 0.4
# A symmetric start is a stationary point of a projected state, so a richer model leaves it by this.
_NUDGE = 0.1
# Of parameters that have no scale. It drifts in a trial, and gives the norm limit its meaning.
_NORM = 10


class Verdict(NamedTuple):
    earlier: Earlier
    weights: Callable[[Model, Arrays], Arrays] | None = None
    """From the run's model and its own start."""
    record: Record | None = None


def _is_unguided(plan: Plan) -> bool:
    """Whether a model was named with nothing about how to train it, and has defaults for that."""
    config = plan.config
    asked = config.symmetry, config.optimizer, config.stages, plan.problem.others or None
    return bool(traits(config.model).training.first_stage) and all(given is None for given in asked)


def _lacks_sector(plan: Plan) -> bool:
    return bool(plan.last.projector and plan.last.projector.learned)


def is_due(plan: Plan, weights: Arrays | None, length: Length) -> bool:
    """From the plan without a contest, and the weights of `init_from`."""
    problem = plan.problem
    if not kind_of(plan.model) or plan.variables is not None:
        return False
    if weights is not None:
        return _lacks_sector(plan) and LEARNED not in weights
    if problem.is_stoquastic:
        is_open = plan.config.model is None and length.effort > 1 and problem.is_positive
    else:
        is_open = plan.config.model is None or traits(plan.model).has_signs
    if is_open and not problem.is_small:
        return True
    return _is_unguided(plan) or _lacks_sector(plan)


@dataclass
class Contest:
    plan: Plan
    """Without the contest."""
    problem: Problem
    """With the sign rule that the user asked for."""
    length: Length
    notes: Notes
    clock: Callable[[], float]
    """The seconds that the run has taken."""
    _trials: list[Trial] = field(default_factory=list)

    def _is_late(self) -> bool:
        allowed = self.length.limits.max_time or 0
        return self.length.is_timed and exchange.anywhere(self.clock() > _SHARE * allowed)

    def _advance(self, some: list[Trial], steps: int) -> Trial:
        """Returns the best."""
        for trial in some:
            trial.advance(self.length.trial_steps(steps), self._is_late)
        return min(some, key=lambda trial: trial.energy(self.length.trial_steps(steps)))

    def _enter(self, number: int, entrant: Entrant) -> Trial:
        """The model's best start."""
        config = self.plan.config
        simulation = trials.simulation_for(entrant, config)

        def starts() -> Arrays:
            own = trees.named(simulation.parameters)
            rng = np.random.default_rng([config.seed, number])
            model, operator = traits(simulation.plan.model), simulation.problem.rotated
            return trees.named(model.starts(own, operator, self.length.starts, rng))

        made = self.notes.recall(f"starts {number}") or trials.from_first_rank(starts)
        self.notes.keep(f"starts {number}", made)
        kinds: dict[str, list[Trial]] = {}
        for kind, index in sorted({tuple(name.split("/")[:2]) for name in made}):
            start = trials.part(made, f"{kind}/{index}")
            trial = Trial(simulation, f"trial {number} {kind} {index}", kind, start, self.notes)
            kinds.setdefault(kind, []).append(trial)
            self._trials.append(trial)
        return self._advance(
            [self._advance(some, _ROUNDS[0]) for some in kinds.values()], _ROUNDS[1]
        )

    @functools.cached_property
    def _named(self) -> Entrant:
        ordered = _is_unguided(self.plan) and not traits(self.plan.model).has_signs
        problem = entrants.classical(self.problem) if ordered else self.problem
        return Entrant(self.plan.config.model or self.plan.model, problem)

    def _finalists(self) -> list[Trial]:
        """The best trial; and before it the first model's best, which gains more by projection."""
        config, best = self.plan.config, []
        offered = (
            entrants.of(self.problem, self.length.effort) if config.model is None else [self._named]
        )
        for number, entrant in enumerate(offered):
            if number and not self.notes.recall(f"starts {number}") and self._is_late():
                break
            best.append(self._enter(number, entrant))
        first = type(best[0].simulation.plan.model)
        alike = [trial for trial in best if type(trial.simulation.plan.model) is first]
        steps = self.length.trial_steps(_ROUNDS[1])
        found = [min(some, key=lambda trial: trial.energy(steps)) for some in (alike, best)]
        return [
            self._advance([trial], _ROUNDS[2]) for trial in found[: 1 + (found[0] is not found[1])]
        ]

    def _positive_sector(self, problem: Problem, whole: bool) -> Projector | None:
        """That of Perron and Frobenius, for a model that goes without the sign rule."""
        known = wavefunction.projector_for(self.problem, "auto", True, True, whole)
        if known is None:
            return None
        signs = math.prod(own_signs.rule_on(p, known.elements) for p in (self.problem, problem))
        known = dataclasses.replace(known, coefficients=known.coefficients * signs)
        return known.within(known.elements[signs != 0], known.description)

    def _group(self, problem: Problem, model: Model, symmetry: Symmetry) -> Projector | None:
        last, is_default = self.plan.last.projector, self.plan.config.model is None
        real = bool(last and last.real) or (
            _is_unguided(self.plan) and defaults.takes_real_part(problem, symmetry)
        )
        # With shared weights, a large group leaves few terms.
        whole = traits(model).has_signs or (is_default and bool(traits(model).cells()))
        whole &= not problem.is_stoquastic
        if traits(model).has_signs and self.problem.is_positive and is_word(symmetry, "auto"):
            return self._positive_sector(problem, whole)
        return wavefunction.projector_for(problem, symmetry, whole or not is_default, real, whole)

    @property
    def _symmetry(self) -> Symmetry:
        return "auto" if _is_unguided(self.plan) else self.plan.last.symmetry

    def _sector(self, trial: Trial) -> Sector:
        simulation = trial.simulation
        group = self._group(simulation.problem, simulation.plan.model, self._symmetry)
        return sector.of(trial, group)

    def _stages(
        self, model: Model, problem: Problem, last: StoredStage, excess: float = 1
    ) -> dict[str, Any]:
        """The fields of `Earlier` for them. A model in excess learns longer in the first."""
        found, asked = last.projector, self.plan.config.stages
        if asked:
            stages = []
            for stage in self.plan.asked_stages[:-1]:
                group = self._group(problem, model, stage.symmetry)
                known = (
                    found
                    and group
                    and group.learned
                    and found.within(group.elements, "a part of the last sector")
                )
                stages.append(StoredStage(stage.symmetry, known or None, sampler=last.sampler))
            return {"stages": (*stages, last)}
        first = found and recipe.translations(found, problem)
        if not (found and first) or recipe.terms(model, found, problem) < 4 * recipe.terms(
            model, first, problem
        ):
            return {"stages": (last,)}
        share = traits(model).training.first_stage or _SHARE
        if self.length.is_timed:
            share = max(share, min(excess * share, _LONGEST_FIRST_STAGE))
            spent = max(exchange.share(self.length.limits.time_fraction(self.clock())))
            share = math.ceil(100 * min(spent + share * (1 - spent), 0.9)) / 100
        return {
            "asked_stages": (Stage(share=share), Stage()),
            "stages": (dataclasses.replace(last, projector=first), last),
        }

    def _earlier(
        self, model: Model, problem: Problem, last: StoredStage, excess: float = 1
    ) -> Earlier:
        return Earlier(
            model=model,
            sign=(problem.sign, problem.own_signs),
            pretraining_steps=0,
            compute={"precision": "mixed"},
            **self._stages(model, problem, last, excess),
        )

    def _record(self, winner: Trial, found: Sector) -> Record:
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

        is_guessed = _lacks_sector(self.plan) and not self.problem.is_positive
        return {
            "trials": list(map(entry, self._trials)),
            "projected_energy": found.energy,
            "too_short": is_guessed and len(winner.energies) < _ROUNDS[1],
        }

    def _for_positive_state(self) -> Verdict | None:
        """None if the RBM is too thin to beat a pair product."""
        problem, symmetry = self.plan.problem, self.plan.last.symmetry
        group = self._group(problem, self.plan.model, symmetry)
        found = positive.recipe_for(problem, group, self.length.effort)
        if found.is_thin and entrants.has_valence_bonds(self.problem):
            return None
        last = StoredStage(symmetry, group, sampler=found.sampler, optimizer=found.optimizer)
        return Verdict(self._earlier(found.model, problem, last), found.weights)

    def held(self) -> Verdict:
        config = self.plan.config
        is_positive = config.model is None and self.plan.problem.is_stoquastic
        if is_positive and (verdict := self._for_positive_state()):
            return verdict
        if (
            _is_unguided(self.plan)
            and self._named.problem.is_stoquastic
            and not traits(config.model).has_signs
        ):
            problem = self._named.problem
            group = self._group(problem, self.plan.model, "auto")
            return Verdict(self._earlier(self.plan.model, problem, StoredStage("auto", group)))
        sectors = ((self._sector(trial), trial) for trial in self._finalists())
        found, winner = min(sectors, key=lambda pair: pair[0].energy)
        tried, problem = winner.simulation.plan.model, winner.simulation.problem
        if winner.energy() == math.inf:
            raise RunError(
                "Every trial of the contest gave NaN or infinite amplitudes. Try another seed, or "
                'name a model with symmetry = "none".'
            )
        model, projector, sampler, excess = tried, found.projector, {}, 1.0
        most = self.length.terms(problem.space.sites, found.seconds)
        if config.model is None and projector and traits(tried).richer():
            model, sampler["samples"], excess = recipe.enlarged(tried, projector, problem, most)
        elif self.length.is_timed and projector and most < recipe.terms(model, projector, problem):
            sampler["samples"] = trials.SAMPLES
        reached = trees.named(jax.tree.map(to_host, winner.state.parameters))

        def weights(final: Model, own: Arrays) -> Arrays:
            taken, rng = reached, np.random.default_rng(config.seed)
            if model is not tried:
                taken = traits(final).taken_over(traits(tried), reached, own)
                taken = {k: a + _NUDGE * a * rng.uniform(-1, 1, a.shape) for k, a in taken.items()}
            free = traits(final).scale_free
            return taken | {k: taken[k] * (_NORM / np.linalg.norm(taken[k])) for k in free}

        last = StoredStage(self._symmetry, projector, sampler=sampler)
        earlier = self._earlier(model, problem, last, excess)
        return Verdict(earlier, weights, self._record(winner, found))

    def for_weights(self, weights: Arrays) -> Verdict:
        """Of a run that starts from these, only the sector is open."""
        plan = self.plan
        simulation = trials.simulation_for(Entrant(plan.model, plan.problem), plan.config)
        trial = Trial(simulation, "weights", "given", weights, self.notes)
        found = sector.of(trial, self._group(plan.problem, plan.model, plan.last.symmetry))
        last = dataclasses.replace(
            plan.earlier.stages[-1], symmetry=plan.last.symmetry, projector=found.projector
        )
        stages = (
            self._stages(plan.model, plan.problem, last)
            if plan.config.stages
            else {"stages": (last,)}
        )
        return Verdict(dataclasses.replace(plan.earlier, **stages))
