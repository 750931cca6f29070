"""From what is asked and what is stored to a plan. Nothing else decides a setting."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from vmcshard.batching import ceil_div
from vmcshard.config import settings
from vmcshard.config.compute import Compute
from vmcshard.config.config import Config
from vmcshard.config.merge import Merge
from vmcshard.config.optimizer import OPTIMIZERS, SR, Optimizer
from vmcshard.config.sampler import SAMPLERS, Metropolis
from vmcshard.config.stage import Stage
from vmcshard.config.types import AnyOptimizer, Model, Symmetry
from vmcshard.errors import InputError
from vmcshard.models.built_in import kind_of, traits
from vmcshard.models.flax_adapter import unbound
from vmcshard.planning import defaults, own_signs, wavefunction
from vmcshard.planning.earlier import NOTHING, Earlier, StoredStage
from vmcshard.planning.plan import Plan, StagePlan
from vmcshard.planning.problem import Problem
from vmcshard.symmetry.projector import Projector


def resolve(config: Config, problem: Problem, earlier: Earlier = NOTHING) -> Plan:
    merge = Merge()
    model, variables = (None, earlier.variables) if config.model is None else unbound(config.model)
    # A built-in model that only comes along with another run's weights is still the default one.
    is_own = model is not None or variables is not None
    model = merge.value("model", model, earlier.model, None)
    is_own |= model is not None and kind_of(model) is None
    computing = settings.values_of(config.compute), earlier.compute
    compute = Compute(**merge.table("compute", *computing, defaults.COMPUTE))

    named = None if problem.sign_is_open else (problem.sign, None)
    if sign := merge.value("model.sign", named, earlier.sign, None):
        problem = problem.with_sign(*sign)
    problem, notes = own_signs.settled(problem, model, variables, earlier.fixed, config)

    asked = merge.value("stage", config.stages, earlier.asked_stages, ()) or (Stage(),)
    stages = _Stages(config, problem, merge, is_own, asked, earlier)
    symmetry, projector = stages.symmetry(len(asked) - 1, model)
    chosen = defaults.model(problem, projector) if model is None else model
    chosen = wavefunction.fitted(chosen, problem, projector)
    plans = [stages.plan(i, chosen, *stages.symmetry(i, model)) for i in range(len(asked) - 1)]
    plans.append(last := stages.plan(len(asked) - 1, chosen, symmetry, projector))
    if last.projector:
        notes = []
    elif problem.sign_is_open and own_signs.is_featureless(chosen):
        notes = own_signs.sector_note(
            problem, *traits(chosen).invariance(problem.space, generators=True)
        )

    unguided = model is None and config.optimizer is None
    unguided &= defaults.takes_real_part(problem, symmetry)
    # The real part of a random state has nodes everywhere, whoever chose the model.
    needed = variables is None and (unguided or (last.projector and last.projector.real))
    steps = merge.value(
        "pretraining_steps",
        None if merge.origins["stage"] == "chosen" else 0,
        earlier.pretraining_steps,
        defaults.pretraining_steps(last.projector) if needed else 0,
    )
    plans[:0] = [_pretraining(steps, problem, chosen, last)] if steps else []
    found = chosen, variables, tuple(plans), steps, compute, merge.origins, tuple(notes)
    return Plan(config, earlier, problem, *found)


def _pretraining(steps: int, problem: Problem, model: Model, last: StagePlan) -> StagePlan:
    """A first stage without a projection whose terms can cancel.

    Projecting a featureless model leaves a polynomial with nodes in arbitrary places, and these
    trap the optimisation. The model alone soon finds a state of broken symmetry, whose projection
    has nearly the right signs. Conserved products are kept, since it would end in other values.
    """
    projector = wavefunction.reduced(last.projector and last.projector.unpermuted, model, problem)
    optimizer = defaults.pretraining_optimizer(problem, last.is_steered)
    return StagePlan(Stage(steps=steps), "none", projector, last.sampler, optimizer)


@dataclasses.dataclass
class _Stages:
    """What a stage gives comes before what the run gives."""

    config: Config
    problem: Problem
    merge: Merge
    own_model: bool
    asked: Sequence[Stage]
    earlier: Earlier

    def _of(self, index: int) -> tuple[Stage, StoredStage, str]:
        """With the start of its keys."""
        prefix = f"stage.{index}." if index < len(self.asked) - 1 else ""
        return self.asked[index], self.earlier.stage(index, len(self.asked)), prefix

    def symmetry(self, index: int, model: Model | None) -> tuple[Symmetry, Projector | None]:
        stage, stored, prefix = self._of(index)
        given = self.config.symmetry if stage.symmetry is None else stage.symmetry
        default = defaults.symmetry(self.problem) if model is None else "none"
        symmetry = self.merge.value(f"{prefix}model.symmetry", given, stored.symmetry, default)
        stored = stored if stored.has(given) else StoredStage()
        real = stored.real or (model is None and defaults.takes_real_part(self.problem, symmetry))
        found = stored.projector or wavefunction.projector_for(
            self.problem, symmetry, self.own_model, real
        )
        return symmetry, found

    def plan(
        self, index: int, model: Model, symmetry: Symmetry, projector: Projector | None
    ) -> StagePlan:
        optimizer = self._optimizer(index, model)
        projector = wavefunction.reduced(projector, model, self.problem)
        sampler = self._sampler(index, model, optimizer)
        return StagePlan(self.asked[index], symmetry, projector, sampler, optimizer)

    def _optimizer(self, index: int, model: Model) -> AnyOptimizer:
        stage, stored, prefix = self._of(index)
        kind, own = OPTIMIZERS.get(stored.optimizer.get("kind", "")), stage.optimizer
        given = self.config.optimizer if isinstance(own, Mapping | None) else own
        usual = defaults.optimizer_kind(model)()
        asked: Any = self.merge.value(f"{prefix}optimizer.kind", given, kind and kind(), usual)
        if not isinstance(asked, Optimizer):
            if own and isinstance(own, Mapping):
                raise InputError(
                    "A stage cannot change the settings of an optax transformation. Give the "
                    "stage an optimizer of its own."
                )
            return asked
        run = self.config.optimizer
        values = settings.given(run) if type(run) is type(asked) else {}
        values |= dict(own) if isinstance(own, Mapping) else settings.given(asked)
        if "learning_rate" in values and isinstance(asked, SR):
            values.setdefault("steered", False)
        asked = settings.of_kind("stage.optimizer", OPTIMIZERS, values, asked.kind)
        merged = self.merge.table(
            f"{prefix}optimizer",
            settings.values_of(asked),
            stored.optimizer if type(asked) is kind else {},
            defaults.optimizer(asked, self.problem, model, self.own_model),
        )
        return type(asked)(**merged)

    def _asked_sampler(self, index: int) -> Metropolis:
        stored = SAMPLERS.get(self.earlier.stages[-1].sampler.get("kind", ""), Metropolis)
        run, own = self.config.sampler or stored(), self.asked[index].sampler
        if not own:
            return run
        if not isinstance(run, type(own)) or getattr(own, "replicas", None):
            raise InputError(
                "The same chains pass through all stages, so these share the sampler's kind and "
                "replicas. Set them in the run's sampler."
            )
        return dataclasses.replace(run, **settings.given(own))

    def _chains(self, model: Model) -> int:
        """They pass from stage to stage, so all have the same."""
        samplers = [self._asked_sampler(index) for index in range(len(self.asked))]
        if len(named := {sampler.chains for sampler in samplers if sampler.chains}) > 1:
            raise InputError(
                f"The stages ask for {' and '.join(map(str, sorted(named)))} chains, but the same "
                "chains pass through all. Set chains once, and let samples differ."
            )
        fewest = min(sampler.samples or traits(model).training.samples for sampler in samplers)
        stored = self.earlier.stages[-1].sampler.get("chains")
        return max(named, default=0) or stored or defaults.chains(fewest, model)

    def _sampler(self, index: int, model: Model, optimizer: AnyOptimizer) -> Metropolis:
        _, stored, prefix = self._of(index)
        asked, chains = self._asked_sampler(index), self._chains(model)
        merged = self.merge.table(
            f"{prefix}sampler",
            settings.values_of(asked),
            stored.sampler if stored.sampler.get("kind", asked.kind) == asked.kind else {},
            defaults.sampler(asked, self.problem, model, chains, self.own_model, optimizer),
        )
        samples = ceil_div(merged["samples"], chains) * chains
        return dataclasses.replace(type(asked)(**merged), chains=chains, samples=samples)
