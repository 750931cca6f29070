"""A plan on its devices: the programs of each stage, and the states that they work on."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard import trees
from vmcshard.batching import ceil_div
from vmcshard.engine import positions, resources
from vmcshard.engine.positions import Positions
from vmcshard.engine.programs import Programs
from vmcshard.engine.stage import LeadingStage
from vmcshard.engine.state import Info, State
from vmcshard.errors import InputError
from vmcshard.models.ansatz import Ansatz, Parameters
from vmcshard.models.coordinates import Coordinates
from vmcshard.parallel import activity, exchange, mesh
from vmcshard.planning import own_signs
from vmcshard.planning.plan import Plan
from vmcshard.planning.problem import Problem
from vmcshard.recipes import numbers
from vmcshard.sampling.streams import Purpose, starting_levels
from vmcshard.sampling.support import within_support
from vmcshard.shapes import Shapes


@dataclass(frozen=True)
class Simulation:
    """The compiled programs of a run, and the means to make their states.

    Its fields describe the last stage, except for `plan` and `leading`.
    """

    plan: Plan
    parameters: Parameters
    """The parameters with which the model initialises itself, on the host."""
    ansatz: Ansatz
    coordinates: Coordinates
    programs: Programs
    """The programs that optimise, which may work in mixed precision."""
    leading: tuple[LeadingStage, ...]
    """The stages before the last one."""
    amplitudes: Callable[[Parameters, np.ndarray], jax.Array]
    """The jitted log ψ of parameters and levels, without the sign rule."""
    shapes: Shapes
    resources: resources.Resources
    budget: int
    """The bytes of memory that one device may use."""

    @property
    def problem(self) -> Problem:
        return self.plan.problem

    @property
    def layout(self) -> mesh.Layout:
        return self.programs.engine.layout

    @property
    def measuring(self) -> Programs:
        """The programs in the model's own precision, whatever the optimisation uses."""
        return self.programs.exact or self.programs

    @property
    def stages(self) -> tuple[LeadingStage | Programs, ...]:
        return *self.leading, self.programs

    @functools.cached_property
    def start(self) -> Parameters:
        """The parameters of a new run's first step. All ranks must ask for them together."""
        plan, problem, model = self.plan, self.problem, cast(Any, self.plan.model)
        own, rng = trees.named(self.parameters), np.random.default_rng(plan.config.seed)
        if plan.recipe.start == "centred" or (plan.recipe.start == "phases" and model.is_modulus()):
            own = model.centred(own, numbers.CENTRE / (problem.space.local_size - 1))
        elif plan.recipe.start == "mean_field":
            about = own, problem.rotated, problem.space, rng
            own = exchange.from_first_rank(lambda: model.at_mean_field(*about) or about[0])
        else:
            return self.parameters
        return trees.restore(own, self.parameters)

    def log_psi(self, parameters: Parameters, levels: np.ndarray) -> np.ndarray:
        """Return log ψ without the sign rule, for host arrays and on this rank alone."""
        with activity.doing("compiling"), mesh.on_this_process():
            return np.asarray(self.amplitudes(parameters, levels))

    def optimizers(self, parameters: Parameters) -> dict[str, Any]:
        """Return the starting values of a state's `optimizer` and `stages` fields."""
        engine = self.programs.engine
        with mesh.on_this_process():
            return {
                "optimizer": engine.rule.init(parameters, engine.coordinates),
                "stages": tuple(stage.init() for stage in self.leading),
            }

    def _replicated(self, step: int, parameters: Parameters, optimizers: Mapping) -> dict[str, Any]:
        """Return the fields of a state that are the same on every device, not yet placed."""
        return {
            "step": np.int32(step),
            "parameters": parameters,
            "seed": np.uint32(self.plan.config.seed),
            "progress": np.float64(0),
            **(optimizers or self.optimizers(parameters)),
        }

    def _new_chains(self, levels: np.ndarray) -> Positions:
        """Return the positions of chains that stand at `levels`, with a fresh sampler's memory."""
        sampler, penalty = self.programs.on_host[0], self.programs.engine.penalty
        memory = sampler.init(levels) | (penalty.init(len(levels)) if penalty else {})
        return {"spins": self.problem.space.to_values(levels), **memory}

    def outline(self) -> State:
        """Return a state of shapes and shardings alone, with which programs can be compiled."""
        layout, one = self.layout, self._new_chains(self.problem.space.probes(1))
        rows = {
            k: jax.ShapeDtypeStruct((layout.padded, *a.shape[1:]), a.dtype) for k, a in one.items()
        }
        memory = mesh.outline(rows, layout.mesh, mesh.SHARDED)
        rest = mesh.outline(self._replicated(0, self.parameters, {}), layout.mesh, mesh.REPLICATED)
        return State(spins=memory.pop("spins"), memory=memory, **rest)

    def compile(self, first_stage: int = 0) -> int:
        """Compile the step of each stage from `first_stage` on, without allocating a state.

        Return the most bytes that one device needs, or raise an `InputError` if that is over
        budget.
        """
        state, stages = self.outline(), self.leading[first_stage:]
        needed = self.programs.prepare(state)
        needed = max([needed, *(stage.programs.prepare(stage.own(state)) for stage in stages)])
        if needed > self.budget:
            solver = getattr(self.plan.last.optimizer, "solver", None)
            raise resources.too_large(needed, self.budget, solver)
        return needed

    def _extended(self, saved: Positions, parameters: Parameters) -> Positions:
        """Return the positions of all chains: the saved ones that fit, and then new ones."""
        space, seed, count = self.problem.space, self.plan.config.seed, self.layout.chains
        saved = {name: rows[:count] for name, rows in saved.items()}
        levels = space.to_levels(saved.get("spins", np.zeros((0, space.sites), np.int8)))
        if trees.mismatch(saved, unmoved := self._new_chains(levels)):  # of another sampler
            saved = unmoved
        if len(levels) == count:
            return saved
        fresh = starting_levels(space, seed, range(len(levels), count))
        if not own_signs.needs_no_probing(self.plan.model):
            fresh = within_support(fresh, functools.partial(self.log_psi, parameters), space, seed)
        return jax.tree.map(lambda *rows: np.concatenate(rows), saved, self._new_chains(fresh))

    def state(
        self,
        step: int,
        parameters: Parameters,
        optimizers: Mapping[str, Any] | None = None,
        saved: Positions | None = None,
        warmed: int | None = None,
        between: Callable[[State, int], None] = lambda *_: None,
    ) -> State:
        """Return a state on the devices, from host values.

        Chains beyond the `saved` ones are warmed up.

        Args:
            optimizers: the fields that the method `optimizers` returns. By default they start
                afresh.
            saved: the positions of chains to go on with.
            warmed: the number of draws that the saved chains have had, if their warm-up was cut
                short.
            between: a function that gets the state and that number after each draw of the warm-up.
        """
        layout, sampling = self.layout, self.programs.engine.sampling
        count, chains = len(saved["spins"]) if saved else 0, self._extended(saved or {}, parameters)
        replicated = self.programs.replicate(self._replicated(step, parameters, optimizers or {}))
        start = State(**replicated, **positions.placed(layout, chains))
        if warmed is None and count >= layout.chains:
            return start
        kept = count if warmed is None else 0
        warmed = warmed if warmed and count >= layout.chains else 0
        state = start._replace(step=self.programs.replicate(np.int32(step + warmed)))
        for done in range(warmed, ceil_div(sampling.warmup, sampling.sweeps)):
            state, _ = self.programs.draw(state, Purpose.WARM_UP, sampling.distribution)
            between(state._replace(step=start.step), done + 1)
        if not kept:
            return state._replace(step=start.step)
        warm = positions.collect(layout, state.spins, state.memory)
        both = jax.tree.map(lambda old, new: np.concatenate([old[:kept], new[kept:]]), chains, warm)
        return start._replace(**positions.placed(layout, both))

    def init(self) -> State:
        """Compile the step, and return the state of a new run with its chains warmed up."""
        self.compile()
        return self.state(0, self.start)

    def step(self, state: State) -> tuple[State, Info]:
        """Make one step, in the stage that the state's step number belongs to.

        It also works under a user's `jit`.
        """
        lengths = [stage.asked.steps or 0 for stage in self.plan.stages[:-1]]
        if not all(lengths):
            raise InputError(
                "A stage's share needs the length of a run. Use run, or give it steps."
            )
        ends = np.array(lengths, int).cumsum()
        if isinstance(state.step, jax.core.Tracer):
            steps = [stage.traced_step for stage in self.stages]
            return jax.lax.switch(jnp.sum(state.step >= ends), steps, state)
        stage = self.stages[np.count_nonzero(mesh.to_host(state.step) >= ends)]
        return stage.update(state, *stage.local_half(state))
