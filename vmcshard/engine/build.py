"""Builds the programs of a plan on its devices, with a solver and batch sizes that fit."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import jax
import numpy as np

from vmcshard.batching import ceil_div
from vmcshard.cluster import gpus, startup
from vmcshard.config import registry
from vmcshard.config.optimizer import MARCH, SR, Whitened
from vmcshard.config.sampler import Direct
from vmcshard.config.settings import values_of
from vmcshard.engine import card_trial, cores, footprint, kernel_choice, resources, update_rule
from vmcshard.engine.penalty import Penalty
from vmcshard.engine.programs import Programs
from vmcshard.engine.resources import Resources
from vmcshard.engine.simulation import Simulation
from vmcshard.engine.stage import LeadingStage
from vmcshard.engine.step import Engine
from vmcshard.errors import InputError
from vmcshard.models.ansatz import Ansatz, Parameters
from vmcshard.models.built_in import traits
from vmcshard.models.flax_adapter import FlaxAnsatz
from vmcshard.operators.tables import Tables
from vmcshard.optimizers.scaling import block_shape
from vmcshard.optimizers.solvers import Method
from vmcshard.parallel import activity, memory, mesh
from vmcshard.parallel.compiler import RUN_ONCE
from vmcshard.parallel.mesh import Layout
from vmcshard.planning.plan import Plan, StagePlan
from vmcshard.planning.records import Record
from vmcshard.recipes import training
from vmcshard.sampling import direct
from vmcshard.sampling.choice import other_changes
from vmcshard.shapes import Shapes

# If the terms of one amplitude hold more numbers than this, log ψ is compiled with optimisation.
# Unoptimised code would add seconds to each checkpoint.
_WORTH_OPTIMISING = 100_000


def simulation_of(plan: Plan, before: Record | None = None) -> Simulation:
    """Build the plan on all devices of the job. `before` is as for `build`."""
    if (devices := mesh.all_devices())[0].platform == "cpu":
        memory.keep_freed_memory()
    return build(plan, devices, before)


def build(plan: Plan, devices: Sequence[jax.Device], before: Record | None = None) -> Simulation:
    """Return the simulation of a plan on these devices.

    A lone process that has offered its cores as devices uses only as many as make it faster.

    `before` holds the settings of an earlier start, whose solver and batch sizes are kept if they
    suit.
    """
    problem, space = plan.problem, plan.problem.space
    are_optional = startup.devices_are_optional() and devices[0].platform == "cpu"
    layout, budget = _on(devices[:1] if are_optional else devices, plan)
    compiled = kernel_choice.build_for(plan.compute, devices)
    other = other_changes(problem.rotated, space)
    blurring = [Tables.of(other, space)] if other.terms else []
    operators = (problem.tables(problem.hamiltonian), *blurring)
    with activity.doing("compiling"), mesh.on_this_process():
        kind = FlaxAnsatz.fastest_for(plan.model) if plan.compute.shortcuts else FlaxAnsatz
        model = kind(plan.model, space, plan.recipe.variables, plan.recipe.fixed)
        weights = model.init(plan.config.seed, most_bytes=budget // 16)
        shared = operators, model, weights, compiled
        *stages, last = (_Stage(plan, stage, *shared) for stage in plan.stages)
        if layout.devices < len(devices):
            layout, budget = _on(devices[: last.devices_worth_using(layout, len(devices))], plan)
        found = (before and last.resources_as_before(layout, budget, before)) or last.resources(
            layout, budget
        )
        engine = last.engine(layout, found)
        engines = [stage.engine(layout, stage.resources(layout, budget)) for stage in stages]
    programs = last.programs(engine)
    leading = tuple(
        LeadingStage(stage.programs(engines[index]), index, stage.parameters)
        for index, stage in enumerate(stages)
    )
    is_large = last.ansatz.terms * last.ansatz.cache_size > _WORTH_OPTIMISING
    log_psi = jax.jit(last.ansatz.log_psi, compiler_options=None if is_large else RUN_ONCE)
    sizes = last.shapes(layout), found, budget
    wave_function = last.parameters, last.ansatz, last.coordinates
    return Simulation(plan, *wave_function, programs, leading, log_psi, *sizes)


def _on(devices: Sequence[jax.Device], plan: Plan) -> tuple[Layout, int]:
    """Return the layout of the plan's chains on these devices, and the bytes that one may use."""
    layout = Layout(mesh.make_mesh(devices), plan.last.chains)
    return layout, int(plan.compute.memory or resources.default_budget(layout.mesh.local_devices))


class _Stage:
    """One stage's wave function, and what it takes to optimise it."""

    def __init__(
        self,
        plan: Plan,
        stage: StagePlan,
        operators: tuple[Tables, ...],
        model: FlaxAnsatz,
        weights: Parameters,
        kernel_build: str | None,
    ) -> None:
        self.plan, self.stage, self.operators = plan, stage, operators
        self.kernel_build = kernel_build
        kind = registry.load(stage.sampler.implementation)
        self.sampler = kind.of(stage.sampler, plan.problem.rotated, model.space)
        self.model = model
        self.ansatz: Ansatz = model
        self.parameters = weights
        if stage.projector and not stage.projector.is_identity:
            self.ansatz = projected = model.projected(stage.projector)
            self.parameters = projected.extended(weights, plan.config.seed)
            if projected.vanishes(self.parameters):
                raise InputError(
                    f"Nothing of the model is left in {stage.projector.description}: the sector "
                    "is empty, or the model has that symmetry in another sector already. Choose "
                    "another sector, or a model without the symmetry."
                )
        if isinstance(stage.sampler, Direct):
            direct.check(self.ansatz, self.parameters)
        self.coordinates = self.working = self.ansatz.coordinates(self.parameters)
        self.mixed = plan.compute.precision == "mixed"
        if self.mixed:
            self.working = self.coordinates.in_single_precision()
        self.sr = stage.optimizer if isinstance(stage.optimizer, SR) else None

    @functools.cached_property
    def _activation_bytes(self) -> tuple[int, int]:
        return footprint.activation_bytes(self.ansatz, self.parameters)

    def shapes(self, layout: Layout) -> Shapes:
        """Return the sizes from which this stage's costs in time and memory follow."""
        ansatz, working, sampling = self.ansatz, self.working, self.stage.sampling
        activations, tape = self._activation_bytes
        narrowing = self.coordinates.dtype.itemsize // working.dtype.itemsize
        return Shapes(
            sites=ansatz.space.sites,
            samples=self.stage.samples,
            own=layout.per_device * sampling.samples,
            own_chains=layout.per_device,
            sweep=sampling.sweep,
            devices=layout.devices,
            on_cpu=layout.platform == "cpu",
            compiled=bool(self.kernel_build and ansatz.cache_size),
            slow_double=any(gpus.has_slow_double(d.device_kind) for d in layout.mesh.devices),
            changes=sum(tables.changes for tables in self.operators),
            pieces=sum(tables.pieces for tables in self.operators),
            size=working.size,
            parts=working.parts,
            itemsize=working.dtype.itemsize,
            double=np.finfo(working.dtype).bits == 64,
            cache=ansatz.cache_size * working.size // working.count,
            ratio=ansatz.ratio_size * working.size // working.count,
            terms=ansatz.terms,
            structured=ansatz.factored,
            factored=ansatz.factored and not isinstance(self.sr, MARCH | Whitened),
            metric=math.prod(block_shape(working.size)) * isinstance(self.sr, Whitened),
            activations=activations // narrowing,
            tape=tape // narrowing,
        )

    def devices_worth_using(self, layout: Layout, most: int) -> int:
        """Return how many CPU devices, up to `most`, make this stage's step faster."""
        shapes, solver = self.shapes(layout), None
        if self.sr:
            solver = Method(self.sr.solver or resources.rank_solvers(shapes)[0]).implementation
        return cores.worth_using(shapes, solver, min(most, layout.chains))

    def resources(self, layout: Layout, budget: int, solver: str | None = None) -> Resources:
        """Return the solver and the batch sizes that fit the budget, with `solver` if given."""
        sr = self.sr and dataclasses.replace(self.sr, solver=solver or self.sr.solver)
        shift = update_rule.least("diag_shift", sr.diag_shift) if sr else 0
        return resources.plan(self.shapes(layout), sr, shift, budget)

    def resources_as_before(
        self, layout: Layout, budget: int, settings: Record
    ) -> Resources | None:
        """Return resources with the solver of an earlier start, or None if it cannot be kept.

        On the same layout, and with the same compute settings, they also have its batch sizes,
        since these decide the rounding.
        """
        before = settings["compute"]
        if not (self.sr and before.get("method")) or self.sr.solver:
            return None
        if settings["sampler"]["samples"] != self.stage.samples:
            return None
        now = values_of(self.plan.compute) | layout.record() | {"compiled": bool(self.kernel_build)}
        with contextlib.suppress(InputError):  # what no longer fits is not kept
            found = self.resources(layout, budget, before["method"]["solver"])
            if any(before.get(key, now[key]) != now[key] for key in now):
                return found
            return resources.as_before(found, self.shapes(layout), before, budget)
        return None

    def engine(self, layout: Layout, found: Resources) -> Engine:
        """Return the stage's step, with its update rule and any penalty for lower states."""
        if compiled := kernel_choice.on(layout, self.kernel_build):
            self.ansatz = self.ansatz.compiled(compiled)
        scale_free, problem, penalty = traits(self.plan.model).scale_free, self.plan.problem, None
        if problem.lower_states:
            sizes = layout, self.stage.sampling.samples, found.batches.forward
            scale, largest = training.energy_scales(problem)
            penalty = Penalty(problem.lower_states, problem.sign, scale, largest, *sizes)
        about = self.parameters, scale_free, training.steering(problem, self.plan.recipe.start)
        rule = update_rule.rule_for(self.stage.optimizer, found.method, *about)
        return Engine(
            self.ansatz.in_single_precision() if self.mixed else self.ansatz,
            self.working,
            layout,
            self.stage.sampling,
            rule,
            found.batches,
            store_jacobian=found.store_jacobian,
            kernels=compiled,
            penalty=penalty,
        )

    def programs(self, engine: Engine) -> Programs:
        """Return the engine's programs, with a GPU's kernels if these pass their trial.

        In mixed precision, their `exact` is a second set in the model's own precision.
        """

        def built(engine: Engine, exact: Callable[[], Programs] | None = None) -> Programs:
            if self.plan.compute.kernels:
                engine = card_trial.fitted(engine, self.sampler, self.operators[0], self.parameters)
            return Programs(engine, self.sampler, self.operators, exact)

        wide = dataclasses.replace(engine, ansatz=self.ansatz, coordinates=self.coordinates)
        if engine.layout.platform != "cpu":  # double precision must fit in the same memory
            halved = dataclasses.replace(
                engine.batches, samples=ceil_div(engine.batches.samples, 2)
            )
            wide = dataclasses.replace(wide, batches=halved)
        return built(engine, functools.partial(built, wide) if self.mixed else None)
