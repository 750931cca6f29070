"""Completes a recipe with the built-in one that suits the problem and the budget."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, cast

import jax

from vmcshard.config.compute import Compute
from vmcshard.config.config import Config
from vmcshard.config.recipe import OPEN, Projection, Recipe, as_asked, stage_over
from vmcshard.config.run import Limits
from vmcshard.config.sampler import Metropolis
from vmcshard.config.stage import Stage, Table
from vmcshard.config.types import Model
from vmcshard.errors import InputError
from vmcshard.models import RBM
from vmcshard.models.built_in import kind_of, traits
from vmcshard.models.flax_adapter import unbound
from vmcshard.parallel import activity, mesh
from vmcshard.planning import own_signs, wavefunction
from vmcshard.planning.plan import Plan
from vmcshard.planning.problem import Problem
from vmcshard.planning.resolve import resolve
from vmcshard.recipes import candidates, numbers, rbm, stages, training
from vmcshard.recipes.budget import Budget, Machine
from vmcshard.symmetry.sectors import is_word

MIXED = Compute(precision="mixed")
_COMPUTE = Compute(precision="full", shortcuts=True, kernels=True)


@contextlib.contextmanager
def _on_this_rank() -> Iterator[None]:
    """Enable double precision, and evaluate models within the block on this rank alone.

    The block counts as the phase "compiling", which sets how long it may take.
    """
    jax.config.update("jax_enable_x64", True)
    with activity.doing("compiling"), mesh.on_this_process():
        yield


@dataclasses.dataclass(frozen=True)
class Choice:
    """The choices of a run that are fixed before the built-in recipes fill in the rest."""

    problem: Problem
    """The problem, with the sign rule that the model gets."""
    asked: Recipe
    """The user's recipe, merged with what an earlier run has stored or trials have found."""
    budget: Budget | None
    """The run's length and machine, or None unless the run is new and has had no contest.

    It is also None for a run that has weights to start from, or no steps to make.
    """
    named: bool
    """Whether the user has named the model. One from trials or from another run is not named."""
    notes: tuple[str, ...]
    """Remarks for the user on what the sign rule does to the model's sector."""
    machine: Machine = Machine()  # noqa: RUF009
    """The devices that the samples and chains are to fill, if the run is new and timed."""
    samples: int | None = None
    """The samples that trials have chosen or a run has stored, whatever the user asks for."""

    @classmethod
    def of(
        cls, config: Config, problem: Problem, budget: Budget | None, *known: Recipe
    ) -> "Choice":
        """Merge the user's recipe with `known` ones, and decide which sign rule the model gets.

        The known recipes are stored or were found by trials. Of two, the earlier one wins.
        """
        asked = functools.reduce(Recipe.over, known, config.recipe)
        if config.model is not None:
            model, variables = unbound(config.model)
            asked = dataclasses.replace(asked, model=model, variables=variables)
        is_custom = asked.model is not None and not kind_of(asked.model)
        named = config.model is not None or asked.variables is not None or is_custom
        problem = problem.with_sign(*asked.sign) if asked.sign else problem
        machine = budget.machine if budget else Machine()
        tables = (cast(Table, recipe.last.sampler or {}) for recipe in known)
        samples = next((table["samples"] for table in tables if "samples" in table), None)
        choice = cls(problem, asked, budget, named, (), machine, samples)
        if choice.uses_model_recipe and not traits(asked.model).has_signs:
            return dataclasses.replace(choice, problem=candidates.classical(choice.problem))
        with _on_this_rank():
            about = asked.model, asked.variables, asked.fixed
            problem, notes = own_signs.with_rule_for(choice.problem, *about, config)
        return dataclasses.replace(choice, problem=problem, notes=tuple(notes))

    @property
    def is_long(self) -> bool:
        """Whether this is a long run of the default model on a large system's positive state."""
        if not self.budget or self.asked.model is not None:
            return False
        return self.budget.is_long and self.problem.is_positive and not self.problem.is_small

    @property
    def uses_model_recipe(self) -> bool:
        """Whether a named pair product, Pfaffian, CNN or ViT gets the built-in symmetry and stages.

        It does in a new run for a ground state, unless it comes with weights or the user asks for
        an optimiser that NetKet has too.
        """
        model, has_weights = self.asked.model, self.asked.variables is not None
        if not self.budget or has_weights or self.problem.lower_states:
            return False
        kind = training.kind_in(self.asked.last.optimizer, training.tuning_of(model))
        return kind_of(model) in training.OWN_TABLES and not training.is_netket_optimizer(kind)

    def symmetry_of(self, stage: Stage) -> Any:
        """Return the stage's `symmetry` setting, or the default if it has none.

        On a large system an excited state gets "none", since only Lanczos can tell its sector.
        """
        if stage.symmetry is not None:
            return stage.symmetry
        is_default = self.asked.model is None and (
            self.problem.is_small or not self.problem.lower_states
        )
        return "auto" if is_default or self.uses_model_recipe else "none"

    @property
    def symmetry(self) -> Any:
        """The `symmetry` setting of the last stage, which may be a `Projection`."""
        return self.symmetry_of(self.asked.last)

    def takes_real_part(self, problem: Problem, symmetry: Any) -> bool:
        """Return whether ψ is the real part of the projection, where that is possible."""
        if isinstance(symmetry, Projection) and symmetry.real:
            return True
        is_free = self.asked.model is None or self.uses_model_recipe
        return is_free and rbm.takes_real_part(problem, as_asked(symmetry))

    def projection(self, symmetry: Any) -> Projection:
        """Return the setting with its projector, which is found unless it is known."""
        if isinstance(symmetry, Projection) and (
            symmetry.projector or is_word(symmetry.asked, "none")
        ):
            return symmetry
        asked, real = as_asked(symmetry), self.takes_real_part(self.problem, symmetry)
        return Projection(asked, rbm.projector_for(self.problem, asked, self.named, real))


def _units(model: RBM, problem: Problem, last: Projection) -> float:
    """Return an RBM's hidden units a site in all terms of the projection, as its cost."""
    if not last.projector:
        return model.alpha
    fitted = wavefunction.fitted(model, problem, last.projector)
    return model.alpha * wavefunction.term_count(fitted, last.projector, problem)


def built_in(choice: Choice, last: Projection) -> tuple[Recipe, Table]:
    """Return the built-in recipe for the last stage's projection, and the numbers to train by."""
    problem, asked, budget = choice.problem, choice.asked, choice.budget
    model, table = asked.model, training.tuning_of(asked.model)
    spare = budget.room if budget and model is None else 1
    if budget and choice.is_long:
        model = rbm.for_long_run(problem, last.projector, budget)
        if spare > 1:  # a larger model has taken some of it
            unit = Budget(Limits(max_time=numbers.UNIT_SECONDS))
            smaller = rbm.for_long_run(problem, last.projector, unit)
            spare *= _units(smaller, problem, last) / _units(model, problem, last)
        table = {**table, **numbers.LONG}
        if problem.space.total is not None:
            table |= numbers.SHARED if model.invariant else {}
            table |= numbers.MODULI if model.positive else {}
    elif model is None:
        model = rbm.sized(problem, last.projector)
    if kind_of(model) not in training.OWN_TABLES:
        if choice.named:
            table = {**table, "sweep": 1}  # as NetKet's
        elif problem.is_small and not problem.lower_states:
            # The penalty of an excited state would be too noisy for these longer steps.
            table = {**table, **numbers.SMALL}
    model = wavefunction.fitted(model, problem, last.projector)
    samples = budget.samples(table["samples"], spare) if budget else table["samples"]
    table = training.with_samples(table, choice.samples or samples, choice.machine)

    if choice.is_long or choice.uses_model_recipe:
        start = "centred" if choice.is_long and cast(RBM, model).positive else "random"
        order = stages.translations_first(model, problem, last)
        return Recipe(model=model, start=start, stages=order, compute=MIXED), table
    # With small weights all spins point along x. Where signs matter, that may be an eigenstate.
    signs_matter = asked.model is None and not (problem.is_stoquastic or problem.lower_states)
    start = "mean_field" if signs_matter and problem.is_small else "random"
    order = (Stage(),)
    # The real part of a random state has nodes everywhere, whoever chose the model.
    is_real = last.projector and last.projector.real and asked.variables is None
    if is_real or (signs_matter and is_word(last.asked, "auto")):
        order = stages.pretrained(model, problem, last, _is_steered(choice, model, table))
    return Recipe(model=model, start=start, stages=order), table


def _optimizer(choice: Choice, model: Model, table: Table, asked: Any) -> Table | None:
    """Return the defaults for a stage's optimiser, or None for an optax transformation."""
    if (kind := training.kind_in(asked, table)) is None:
        return None
    table = table if kind == table["optimizer"] else training.tuning_of(model)
    return training.optimizer(choice.problem, model, table, kind, choice.named)


def _is_steered(choice: Choice, model: Model, table: Table) -> bool:
    """Return whether the last stage's optimiser will be steered, as asked or by default."""
    asked = choice.asked.last.optimizer
    usual = _optimizer(choice, model, table, asked)
    return bool(usual and {**usual, **(asked or {})}.get("steered"))


def _chains(listed: Sequence[Stage], table: Table, machine: Machine) -> int:
    """Return the number of chains, which pass from stage to stage."""
    samplers: list[Any] = [stage.sampler or {} for stage in listed]
    if len(named := {sampler["chains"] for sampler in samplers if "chains" in sampler}) > 1:
        raise InputError(
            f"The stages ask for {' and '.join(map(str, sorted(named)))} chains, but the same "
            "chains pass through all. Set chains once, and let samples differ."
        )
    fewest = min(sampler.get("samples", table["samples"]) for sampler in samplers)
    return max(named, default=0) or training.chains(fewest, table, machine)


def choose(choice: Choice) -> Recipe:
    """Return the recipe with nothing left open, and with every stage written out."""
    last = choice.projection(choice.symmetry)
    usual, table = built_in(choice, last)
    # Stages merge by position, so a first stage would otherwise take the pre-training's settings.
    if choice.asked.stages:
        usual = dataclasses.replace(usual, stages=None)
    is_default = choice.budget and choice.asked.model is None
    if (
        is_default
        and _is_steered(choice, cast(Model, usual.model), table)
        and len(choice.problem.competing_phases)
    ):
        usual = dataclasses.replace(usual, start="phases")
    recipe = dataclasses.replace(choice.asked, model=usual.model).over(usual)
    recipe, model = recipe.over(Recipe(compute=_COMPUTE)), cast(Model, usual.model)
    listed = recipe.stages or ()
    chains = _chains(listed, table, choice.machine)

    def completed(stage: Stage) -> Stage:
        # A built-in pre-training samples as the stage that it prepares.
        leading = (stage if choice.asked.stages else listed[-1]).optimizer
        plain = choice.named and training.is_netket_optimizer(training.kind_in(leading, table))
        asked: Any = stage.sampler or {}
        # The last stage's projector serves only a stage that asks for the same.
        stage = dataclasses.replace(stage, symmetry=choice.symmetry_of(stage))
        symmetry = choice.projection(stage_over(stage, Stage(symmetry=last)).symmetry)
        one_term = asked.get("one_term")
        if one_term is None:
            about = choice.problem, model, symmetry.projector, asked.get("sweep")
            one_term = not plain and training.follows_one_term(*about)
        kind = asked.get("kind", Metropolis.kind)
        defaults = Stage(
            own_schedules=False,
            sampler=training.sampler(choice.problem, table, kind, chains, plain, one_term),
            optimizer=_optimizer(choice, model, table, stage.optimizer),
        )
        return dataclasses.replace(stage_over(stage, defaults), symmetry=symmetry)

    return dataclasses.replace(recipe, stages=tuple(map(completed, listed)))


def completed_plan(config: Config, choice: Choice, stored: Recipe = OPEN) -> Plan:
    """Return the plan that completes the choice. `stored` is what an earlier run gave to it."""
    with _on_this_rank():
        return resolve(config, choice.problem, choose(choice), stored, choice.notes)


def plan_for(
    config: Config,
    problem: Problem,
    stored: Recipe = OPEN,
    found: Recipe = OPEN,
    machine: Machine = Machine(),  # noqa: B008
) -> Plan:
    """Return a plan whose choices do not depend on the run's length, and that needs no trials.

    `stored` comes from an earlier run and `found` from trials. Without either, this is the plan
    of `VMC.init` and `VMC.step`.
    """
    choice = dataclasses.replace(Choice.of(config, problem, None, stored, found), machine=machine)
    return completed_plan(config, choice, stored)
