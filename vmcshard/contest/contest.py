"""Holds trials of several models and starts, and returns the recipe that follows from the best."""

import dataclasses
import hashlib
import itertools
import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from vmcshard import trees
from vmcshard.batching import ceil_div
from vmcshard.config.config import Config
from vmcshard.config.recipe import Projection, Recipe, as_asked
from vmcshard.config.types import Model
from vmcshard.contest import sector, teams, trials
from vmcshard.contest.sector import Sector
from vmcshard.contest.teams import Team
from vmcshard.contest.trials import Trial
from vmcshard.engine.progress_store import ProgressStore
from vmcshard.errors import RunError
from vmcshard.models.built_in import kind_of, traits
from vmcshard.parallel import exchange
from vmcshard.parallel.mesh import to_host
from vmcshard.planning import records, wavefunction
from vmcshard.planning.plan import Plan
from vmcshard.planning.problem import Problem
from vmcshard.planning.records import Record
from vmcshard.recipes import numbers
from vmcshard.recipes.after_trials import AfterTrials
from vmcshard.recipes.budget import Budget
from vmcshard.recipes.candidates import Candidate
from vmcshard.recipes.choice import Choice
from vmcshard.recipes.stages import nudged
from vmcshard.recipes.when_to_search import offered
from vmcshard.symmetry.projector import Projector
from vmcshard.trees import Arrays


class Winner(NamedTuple):
    """The trial that a run goes on from."""

    recipe: Recipe
    """The model, signs, sector and stages that follow from it."""
    model: Model
    """The model of the trial, which may be smaller than the recipe's."""
    weights: Arrays
    spins: np.ndarray
    """The configurations of its chains. Random ones might fall into a peak of ψ that it missed."""
    record: Record
    """The record of the contest, for settings.json."""
    score: float
    """The trial's N · variance / Σ², where Σ is the problem's `energy_scale`."""

    def weights_for(self, model: Model, own: Arrays, seed: int) -> Arrays:
        """Return the trial's weights as those of the run's model, whose random ones are `own`."""
        taken = self.weights
        # A named model also differs, since it fits itself to a sector that the trial did not have.
        if records.describe_model(model) != records.describe_model(self.model):
            wider, tried = cast(Any, traits(model)), cast(Any, traits(self.model))
            # Without a lattice, each plan has made a graph of its own from the same bonds.
            tried = tried.clone(graph=wider.graph) if hasattr(tried, "graph") else tried
            taken = wider.transfer_weights(tried, taken, own)
            taken = nudged(taken, seed, self.score)
        free = traits(model).scale_free
        return taken | {k: taken[k] * (numbers.FREE_NORM / np.linalg.norm(taken[k])) for k in free}


class _Finalist(NamedTuple):
    """The trial whose projection is the lowest that a team has found."""

    facts: Record
    """The facts that pass between the teams as JSON.

    They include the number of its candidate, its sector, and an entry for each of the team's
    trials.
    """
    weights: Arrays
    spins: np.ndarray

    @classmethod
    def of(cls, arrays: Arrays) -> "_Finalist":
        facts = json.loads(arrays["facts"].tobytes())
        return cls(facts, trees.part(arrays, "weights"), arrays["spins"])

    def arrays(self) -> Arrays:
        facts = np.frombuffer(json.dumps(self.facts).encode(), np.uint8)
        return trees.named(self._asdict() | {"facts": facts})


@dataclass
class Contest:
    """The trials of one run, or a team's part of them. All its ranks must make the same calls."""

    config: Config
    problem: Problem
    """The problem, with the sign rule that the user asked for."""
    choice: Choice
    budget: Budget
    progress: ProgressStore
    clock: Callable[[], float]
    """A function that returns the seconds that the run has taken."""
    began: float = 0
    """The seconds that it had taken before the contest, in finding its total Sz."""
    team: Team = Team()  # noqa: RUF009
    _trials: dict[int, list[Trial]] = field(default_factory=dict)
    """The trials of each candidate, by its number."""

    @property
    def _after(self) -> AfterTrials:
        return AfterTrials(self.problem, self.choice, self.budget)

    @property
    def _all_trials(self) -> list[Trial]:
        return [trial for some in self._trials.values() for trial in some]

    def _lateness(self) -> float:
        """Return the contest's seconds so far, divided by those that it is allowed."""
        compiling = sum(trial.compiling for trial in self._all_trials)
        return self.budget.lateness(self.clock() - self.began, compiling)

    def _best_after(self, some: list[Trial], round_: int) -> Trial:
        """Advance the trials to the end of that round, and return the best."""
        steps = self.budget.trial_steps(numbers.TRIAL_STEPS[round_])
        for trial in some:
            is_needed = not any(other.energies for other in self._all_trials)
            if is_needed or trial.energies or self._lateness() <= numbers.OVERDUE:
                trial.advance(steps, self._lateness)
        return min(some, key=lambda trial: trial.energy(steps))

    def _label(self, number: int, candidate: Candidate) -> str:
        """Return a name by which stored trials are known to be of this model, signs and sector."""
        about = records.describe_model(candidate.model), candidate.problem.sign.record()
        team = list(self.team) * (self.team.teams > 1)
        text = json.dumps([*about, candidate.problem.space.total, *team])
        return f"({number} {hashlib.sha256(text.encode()).hexdigest()[:8]})"

    def _best_start(self, number: int, candidate: Candidate, place: int, parts: int) -> Trial:
        """Try the starts of a candidate, and return the best.

        The candidate's starts are divided among `parts` teams, of which this one has the position
        `place`.
        """
        label = self._label(number, candidate)
        self.progress.show(f"preparing the starts of model {number + 1}")
        simulation = trials.simulation_for(candidate, self.config, self.budget)

        def starts() -> Arrays:
            own, space = trees.named(simulation.parameters), candidate.problem.space
            rng = np.random.default_rng([self.config.seed, number, *[place] * (parts > 1)])
            problem, count = simulation.problem, ceil_div(self.budget.starts, parts)
            operator = problem.sign.turn(problem.hamiltonian)
            found = traits(simulation.plan.model).starts(own, operator, space, count, rng)
            wanted = str(self.config.start).replace("_", "-")
            found = {"random": [own]} | found if wanted == "random" else found
            return trees.named({k: v for k, v in found.items() if k.endswith(wanted)} or found)

        if not (made := self.progress.recall(f"starts {label}")):
            made = exchange.from_first_rank(starts)
            made = trials.screened(simulation, made, ceil_div(self.budget.starts, parts))
        self.progress.keep(f"starts {label}", made)
        kinds: dict[str, list[Trial]] = {}
        for kind, index in sorted({tuple(name.split("/")[:2]) for name in made}):
            name = f"{kind_of(candidate.model)} from {kind} start {int(index) + 1} {label}"
            trial = Trial(
                simulation, name, kind, trees.part(made, f"{kind}/{index}"), self.progress
            )
            kinds.setdefault(kind, []).append(trial)
            self._trials.setdefault(number, []).append(trial)
        return self._best_after([self._best_after(some, 0) for some in kinds.values()], 1)

    def _finalists(self) -> list[Trial]:
        """Try the candidates while time allows, and return one or two trials after the last round.

        One is the best of all. The best of the first candidate's class goes on too, since that
        gains more by projection.
        """
        best: list[Trial] = []
        candidates = offered(self.choice, self.problem)
        # Listing them all takes a search for symmetries, which a lone team may never need.
        count = len(candidates := list(candidates)) if self.team.teams > 1 else 1
        for number, candidate in enumerate(candidates):
            if not (part := self.team.part_of(number, count)):
                continue
            has_begun = self.progress.recall(f"starts {self._label(number, candidate)}")
            if best and not has_begun and self._lateness() > 1:
                break
            best.append(self._best_start(number, candidate, *part))
        first = type(best[0].simulation.plan.model)
        alike = [trial for trial in best if type(trial.simulation.plan.model) is first]
        steps = self.budget.trial_steps(numbers.TRIAL_STEPS[1])
        found = [min(some, key=lambda trial: trial.energy(steps)) for some in (alike, best)]
        return [self._best_after([trial], 2) for trial in found[: 1 + (found[0] is not found[1])]]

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
        return sector.lowest_for(trial, self._after.group(plan, self.choice.symmetry, most))

    def _finalist(self) -> _Finalist:
        """Hold this team's trials, and return the one whose projection is lowest."""
        sectors = ((self._sector(trial), trial) for trial in self._finalists())
        found, best = min(sectors, key=lambda pair: pair[0].energy)

        def entry(trial: Trial) -> Record:
            plan = trial.simulation.plan
            return {
                "model": records.describe_model(plan.model),
                "sign": plan.problem.sign.order,
                "start": trial.kind,
                "steps": len(trial.energies),
                "energy": trial.energy(),
                "won": trial is best,
            }

        facts = {
            "candidate": next(
                n for n, some in self._trials.items() if any(t is best for t in some)
            ),
            "projector": found.projector and found.projector.record(),
            "seconds": found.seconds / self.team.teams,
            "failed": best.energy() == math.inf,
            "trials": [entry(trial) for trial in self._all_trials if trial.energies],
            "projected_energy": found.energy,
            "score": best.score,
            "too_short": found.is_guessed and len(best.energies) < numbers.TRIAL_STEPS[1],
        }
        state = best.state_for_measuring
        weights = trees.named(jax.tree.map(to_host, state.parameters))
        return _Finalist(facts, weights, best.simulation.layout.collect(state.spins))

    def _of_each_team(self) -> list[_Finalist]:
        """Return the finalist of every team. Where no devices are spare, all ranks form one."""
        if (count := teams.count(self.budget.machine)) == 1:
            return [self._finalist()]

        def work(team: Team, progress: ProgressStore) -> Arrays:
            own = dataclasses.replace(self, team=team, progress=progress, _trials={})
            return own._finalist().arrays()

        labels = itertools.starmap(self._label, enumerate(offered(self.choice, self.problem)))
        task = f"finalists of {' '.join(labels)}"
        if not (kept := self.progress.recall(task)):
            kept = trees.named(teams.side_by_side(count, self.progress, work))
            self.progress.keep(task, kept)
        return [_Finalist.of(trees.part(kept, str(number))) for number in range(count)]

    def winner(self) -> Winner:
        """Hold the trials, or go on with them, and return the one whose projection is lowest."""
        finalists = self._of_each_team()
        best = min(finalists, key=lambda f: (f.facts["failed"], f.facts["projected_energy"]))
        if (facts := best.facts)["failed"]:
            raise RunError(
                "Every trial of the contest gave NaN or infinite amplitudes. Try another seed, or "
                'name a model with symmetry = "none".'
            )
        if self._trials:
            plan = self._trials[facts["candidate"]][0].simulation.plan
        else:
            candidate = list(offered(self.choice, self.problem))[facts["candidate"]]
            plan = trials.plan_of(candidate, self.config, self.budget)
        record = {key: facts[key] for key in ("projected_energy", "too_short")}
        record["trials"] = [
            entry | {"won": entry["won"] and finalist is best}
            for finalist in finalists
            for entry in finalist.facts["trials"]
        ]
        record |= {"teams": len(finalists)} if len(finalists) > 1 else {}
        spent = 0.0
        if self.budget.is_timed:
            spent = max(exchange.share(self.budget.limits.time_fraction(self.clock())))
        projector = facts["projector"] and Projector.from_record(facts["projector"])
        recipe = self._after.recipe(plan, projector, facts["seconds"], spent)
        return Winner(recipe, plan.model, best.weights, best.spins, record, facts["score"])

    def sector_of(self, plan: Plan, weights: Arrays) -> Recipe:
        """Return the recipe with the best sector for a run that starts from these weights."""
        candidate = Candidate(plan.model, plan.problem)
        simulation = trials.simulation_for(candidate, self.config, self.budget)
        trial = Trial(simulation, "weights", "given", weights, self.progress)
        found = sector.lowest_for(trial, self._after.group(plan, self.choice.symmetry)).projector
        last = Projection(as_asked(self.choice.symmetry), found)
        return Recipe(symmetry=last, stages=self._after.in_sector(plan, found))
