"""The contest as a whole: trials, the winner's sector, and the settings that follow."""

import dataclasses
import functools
import hashlib
import json
import math
from collections.abc import Callable, Iterable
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
# Of max_time. The final estimate, too, needs a few steps' worth of samples within its fifth.
_LONGEST_STEP = 0.05
# A symmetric start is a stationary point of a projected state, so a richer model leaves it by this.
_NUDGE = 0.1
# Of parameters that have no scale. It drifts in a trial, and gives the norm limit its meaning.
_NORM = 10


class Verdict(NamedTuple):
    earlier: Earlier
    weights: Callable[[Model, Arrays], Arrays] | None = None
    """From the run's model and its own start."""
    record: Record | None = None
    spins: np.ndarray | None = None
    """Where the winner's chains stand. Random ones might fall into a peak that it never saw."""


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
    began: float = 0
    """The seconds that it had taken before the contest, in finding its total Sz."""
    _trials: list[Trial] = field(default_factory=list)

    def _lateness(self) -> float:
        return self.length.lateness(self.clock() - self.began, _SHARE)

    def _advance(self, some: list[Trial], steps: int) -> Trial:
        """Returns the best."""
        for trial in some:
            is_needed = not any(other.energies for other in self._trials)
            if is_needed or trial.energies or self._lateness() <= trials.OVERDUE:
                trial.advance(self.length.trial_steps(steps), self._lateness)
        return min(some, key=lambda trial: trial.energy(self.length.trial_steps(steps)))

    def _label(self, number: int, entrant: Entrant) -> str:
        """Return a name by which stored trials are known to be of this model, signs and sector."""
        about = records.describe_model(entrant.model), entrant.problem.sign.record()
        text = json.dumps([*about, entrant.problem.space.total])
        return f"({number} {hashlib.sha256(text.encode()).hexdigest()[:8]})"

    def _enter(self, number: int, entrant: Entrant) -> Trial:
        """The model's best start."""
        config, label = self.plan.config, self._label(number, entrant)
        self.notes.show(f"preparing the starts of model {number + 1}")
        simulation = trials.simulation_for(entrant, config)

        def starts() -> Arrays:
            own = trees.named(simulation.parameters)
            rng = np.random.default_rng([config.seed, number])
            model, operator = traits(simulation.plan.model), simulation.problem.rotated
            return trees.named(
                model.starts(own, operator, entrant.problem.space, self.length.starts, rng)
            )

        made = self.notes.recall(f"starts {label}") or exchange.from_first_rank(starts)
        self.notes.keep(f"starts {label}", made)
        kinds: dict[str, list[Trial]] = {}
        for kind, index in sorted({tuple(name.split("/")[:2]) for name in made}):
            name = f"{kind_of(entrant.model)} from {kind} start {int(index) + 1} {label}"
            trial = Trial(simulation, name, kind, trees.part(made, f"{kind}/{index}"), self.notes)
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

    def offered(self) -> Iterable[Entrant]:
        """Return the models that get trials, the most promising first."""
        if self.plan.config.model is None:
            return entrants.of(self.problem, self.length.effort)
        return [self._named]

    def _finalists(self) -> list[Trial]:
        """The best trial; and before it the first model's best, which gains more by projection."""
        best: list[Trial] = []
        for number, entrant in enumerate(self.offered()):
            has_begun = self.notes.recall(f"starts {self._label(number, entrant)}")
            if number and not has_begun and self._lateness() > 1:
                break
            best.append(self._enter(number, entrant))
        first = type(best[0].simulation.plan.model)
        alike = [trial for trial in best if type(trial.simulation.plan.model) is first]
        steps = self.length.trial_steps(_ROUNDS[1])
        found = [min(some, key=lambda trial: trial.energy(steps)) for some in (alike, best)]
        return [
            self._advance([trial], _ROUNDS[2]) for trial in found[: 1 + (found[0] is not found[1])]
        ]

    def _positive_sector(self, problem: Problem, whole: bool, most: float) -> Projector | None:
        """That of Perron and Frobenius, for a model that goes without the sign rule."""
        known = wavefunction.projector_for(self.problem, "auto", True, True, whole, most)
        if known is None:
            return None
        signs = math.prod(own_signs.rule_on(p, known.elements) for p in (self.problem, problem))
        known = dataclasses.replace(known, coefficients=known.coefficients * signs)
        return known.within(known.elements[signs != 0], known.description)

    def _group(
        self, problem: Problem, model: Model, symmetry: Symmetry, most: float = math.inf
    ) -> Projector | None:
        last, is_default = self.plan.last.projector, self.plan.config.model is None
        real = bool(last and last.real) or (
            _is_unguided(self.plan) and defaults.takes_real_part(problem, symmetry)
        )
        # With shared weights, a large group leaves few terms.
        whole = traits(model).has_signs or (is_default and bool(traits(model).cells()))
        whole &= not problem.is_stoquastic
        if traits(model).has_signs and self.problem.is_positive and is_word(symmetry, "auto"):
            return self._positive_sector(problem, whole, most)
        is_own = whole or not is_default
        return wavefunction.projector_for(problem, symmetry, is_own, real, whole, most)

    @property
    def _symmetry(self) -> Symmetry:
        return "auto" if _is_unguided(self.plan) else self.plan.last.symmetry

    def _most_symmetries(self, trial: Trial) -> float:
        """Return the order of the largest group whose step fits into `max_time` often enough."""
        if not (self.length.is_timed and trial.seconds):
            return math.inf
        seconds = max(exchange.share(min(trial.seconds)))
        terms = max(_LONGEST_STEP * (self.length.limits.max_time or 0) / seconds, 1)
        simulation = trial.simulation
        return terms * len(wavefunction.invariance(simulation.plan.model, simulation.problem)[0])

    def _sector(self, trial: Trial) -> Sector:
        simulation, most = trial.simulation, self._most_symmetries(trial)
        self.notes.show("listing the symmetries")
        group = self._group(simulation.problem, simulation.plan.model, self._symmetry, most)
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
            "trials": [entry(trial) for trial in self._trials if trial.energies],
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

    def without_trials(self) -> Verdict | None:
        """Return the verdict, if it needs no trials because the ground state is positive."""
        config = self.plan.config
        if config.model is None:
            return self._for_positive_state() if self.plan.problem.is_stoquastic else None
        is_plain = _is_unguided(self.plan) and not traits(config.model).has_signs
        if not (is_plain and (problem := self._named.problem).is_stoquastic):
            return None
        group = self._group(problem, self.plan.model, "auto")
        return Verdict(self._earlier(self.plan.model, problem, StoredStage("auto", group)))

    def held(self) -> Verdict:
        config = self.plan.config
        if verdict := self.without_trials():
            return verdict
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
            # A named model fits itself to its sector, which the trial's did not have.
            if records.describe_model(final) != records.describe_model(tried):
                taken = traits(final).taken_over(traits(tried), reached, own)
                taken = {k: a + _NUDGE * a * rng.uniform(-1, 1, a.shape) for k, a in taken.items()}
            free = traits(final).scale_free
            return taken | {k: taken[k] * (_NORM / np.linalg.norm(taken[k])) for k in free}

        last = StoredStage(self._symmetry, projector, sampler=sampler)
        earlier = self._earlier(model, problem, last, excess)
        spins = winner.simulation.layout.collect(winner.unexposed.spins)
        return Verdict(earlier, weights, self._record(winner, found), spins)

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
