"""Decides whether trials must come before a run, and which models get them."""

from collections.abc import Iterable

from vmcshard.config.config import Config
from vmcshard.config.recipe import OPEN, Recipe, as_asked
from vmcshard.config.run import Limits
from vmcshard.config.stage import Stage
from vmcshard.errors import InputError
from vmcshard.models.built_in import kind_of, traits
from vmcshard.planning.plan import Plan
from vmcshard.planning.problem import Problem
from vmcshard.recipes import candidates, numbers, rbm
from vmcshard.recipes.budget import Budget
from vmcshard.recipes.candidates import Candidate
from vmcshard.recipes.choice import MIXED, Choice, completed_plan, plan_for
from vmcshard.symmetry.sectors import is_word


def _lacks_sector(choice: Choice) -> bool:
    """Return whether the model is to be projected onto a sector that nothing else can tell."""
    problem, symmetry = choice.problem, as_asked(choice.symmetry)
    is_named = is_word(symmetry, "none") or isinstance(symmetry, dict)
    return not (is_named or problem.is_stoquastic or problem.is_small)


def needs_trials(choice: Choice) -> bool:
    """Return whether trials must choose the model, its start or its sector."""
    problem, asked = choice.problem, choice.asked
    if not choice.budget or asked.variables is not None:
        return False
    is_hard = not (problem.is_stoquastic or problem.is_small)
    if asked.model is None:
        is_shared = is_word(choice.symmetry, "auto") and rbm.can_share_weights(problem)
        prefers_pairs = problem.space.sites >= numbers.PAIRS_FROM and not is_shared
        return is_hard or (
            choice.is_long and prefers_pairs and candidates.has_valence_bonds(problem)
        )
    if not kind_of(asked.model):
        return False
    if not isinstance(asked.start, str | None) or _lacks_sector(choice):
        return True
    if traits(asked.model).has_signs:
        return is_hard or choice.uses_model_recipe
    is_projected = choice.uses_model_recipe and not is_word(choice.symmetry, "none")
    return is_projected and not problem.is_stoquastic


def offered(choice: Choice, problem: Problem) -> Iterable[Candidate]:
    """Return the models that get trials, the most promising first.

    `problem` has the sign rule that the user asked for.
    """
    model, start = choice.asked.model, choice.asked.start
    if model is None:
        if is_word(choice.symmetry, "auto"):
            problem = candidates.along_axis(problem)
        return candidates.for_problem(problem, choice.budget or Budget(Limits(0)))
    tried = model if isinstance(start, str | None) else start
    if is_word(choice.symmetry, "auto") and (turned := candidates.along_axis(problem)).sign.axis:
        return [Candidate(tried, turned)]
    return [Candidate(tried, problem if traits(model).has_signs else choice.problem)]


def first_guess(config: Config, problem: Problem, budget: Budget | None) -> tuple[Plan, bool]:
    """Return the plan of a new run, and whether trials will come first and change it.

    If so, the plan has the first of their models that suits the settings, and serves only to
    refuse bad settings before they begin.
    """
    if not needs_trials(choice := Choice.of(config, problem, budget)):
        return completed_plan(config, choice), False
    refusals = []
    for model, signed in offered(choice, problem):
        guess = Recipe(model=model, symmetry="none", stages=(Stage(),), compute=MIXED)
        try:
            return plan_for(config, signed, OPEN, guess, choice.machine), True
        except InputError as error:  # a later model may have the sector that this one lacks
            refusals.append(error)
    raise refusals[0]
