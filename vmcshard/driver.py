"""The class `VMC`, which is the entry point for scripts."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from vmcshard import quantities
from vmcshard.cluster import startup
from vmcshard.config.compute import Compute
from vmcshard.config.config import Config
from vmcshard.config.run import Limits
from vmcshard.config.sampler import Metropolis
from vmcshard.config.stage import Stage
from vmcshard.config.types import AnyOptimizer, Graph, Model, NetKetOperator, Symmetry
from vmcshard.engine import report
from vmcshard.engine.build import simulation_of
from vmcshard.engine.simulation import Simulation
from vmcshard.engine.state import Info, State
from vmcshard.errors import InputError
from vmcshard.parallel import activity
from vmcshard.parallel.mesh import to_host
from vmcshard.planning.plan import Plan
from vmcshard.planning.problem import Problem
from vmcshard.planning.records import Record
from vmcshard.recipes.choice import plan_for
from vmcshard.results import excited
from vmcshard.results.result import Result
from vmcshard.runs import loop, session, warm_start
from vmcshard.runs.request import RunArguments
from vmcshard.runs.start import require_same_simulation

PathLike = str | os.PathLike[str]


def as_path(name: str, value: object) -> Path:
    """Return the argument `name` as an absolute path, or raise InputError if it is no path."""
    if not isinstance(value, str | os.PathLike) or not str(value) or "\0" in str(value):
        raise InputError(f"{name} must be the path of a directory, not {value!r}.")
    return Path(value).expanduser().absolute()


class VMC:
    """Variational Monte Carlo for a NetKet spin Hamiltonian, on all the devices of the job.

    Whatever is left out is chosen from the problem.

    Args:
        hamiltonian: a Hermitian NetKet operator, taken exactly as given.
        model: a Flax module, linen or NNX, from spins (batch, sites) to log ψ (batch,).
        graph: the NetKet lattice.
        sign: the sign rule of the wave function: "auto", "marshall", "classical" or "none".
            "axial" instead quantises the spins along the axis of a symmetry that turns them.
        symmetry: projects the model: "auto", "none", the names of groups, or a sector such as
            ``{"momentum": [1, 0], "spin_flip": -1}``. The default model has "auto".
        start: how a built-in model gets its first weights: "random", "mean_field", "centred" or
            "phases".
            It may also be a smaller model of the same kind, which is optimised in short trials
            and then hands on its weights.
        sampler: a `Metropolis`, `Tempering` or `Direct`.
        optimizer: an `SR`, `SPRING`, `MARCH` or `Whitened`, or any optax transformation.
        seed: fixes the starting parameters and every chain's random stream.
        compute: a `Compute`, for the memory budget and the precision.
        stages: `Stage`s, each with its own symmetry, sampler and optimiser.
        orthogonal_to: results of lower states. The run finds the lowest state orthogonal to these.
    """

    def __init__(
        self,
        hamiltonian: NetKetOperator,
        model: Model | None = None,
        *,
        graph: Graph = None,
        sign: str = "auto",
        symmetry: Symmetry | None = None,
        start: str | Model | None = None,
        sampler: Metropolis | None = None,
        optimizer: AnyOptimizer | None = None,
        seed: int = 0,
        compute: Compute | None = None,
        stages: Sequence[Stage] | None = None,
        orthogonal_to: Sequence[Result] | None = None,
    ) -> None:
        startup.require_joined()
        self._config = Config(
            model=model,
            symmetry=symmetry,
            start=start,
            sampler=sampler,
            optimizer=optimizer,
            stages=stages,
            seed=seed,
            compute=Compute() if compute is None else compute,
        )
        with activity.doing("compiling"):
            problem = Problem.of(hamiltonian, graph, sign)
        self._problem = excited.orthogonal_to(problem, orthogonal_to)
        self._has_run = False
        # Mistakes in a model should show at once. The default one waits for the run's length.
        if model is not None or problem.is_small:
            _ = self._simulation

    @functools.cached_property
    def _simulation(self) -> Simulation:
        """The simulation of `init` and `step`, which have no run around them."""
        return simulation_of(plan_for(self._config, self._problem))

    def _build(self, plan: Plan, before: Record | None) -> Simulation:
        """Return the simulation of a run's plan, reusing any compiled programs that suit it.

        `before` holds the settings of an earlier start of the run, if there was one.
        """
        own = vars(self).get("_simulation")
        is_plain = before is None and plan.recipe.fixed is None and plan.recipe.variables is None
        if own and is_plain and plan.record() == own.plan.record():
            return dataclasses.replace(own, plan=plan)
        other = simulation_of(plan, before)
        is_same = own and report.settings(other) == report.settings(own)
        return dataclasses.replace(own, plan=plan) if own and is_same else other

    def run(
        self,
        steps: int | None = None,
        *,
        max_time: float | str | None = None,
        output: PathLike | None = None,
        init_from: Any = None,
        checkpoint: Mapping[str, Any] | None = None,
        measure: Mapping[str, Any] | None = None,
        callback: loop.Callback | None = None,
        resume: Result | None = None,
        quiet: bool = False,
    ) -> Result:
        """Optimise until `steps` steps are done in total, or `max_time` is spent.

        A run without either limit makes 300 steps, and more if the default model has not converged
        by then.

        Args:
            output: the run directory. A run that it holds is resumed. Without a directory, nothing
                is written.
            init_from: the weights that start this run: a run directory or `Result`, a NetKet
                state or .mpack file, or a tree of parameters.
            checkpoint: ``{"every": steps or a duration, "keep": count}``.
            measure: a dict with `samples` or `error` for the final estimate, `observables` as
                for `Result.measure`, `every` to measure these during the run, `store_samples`,
                and `refine` for whether the run ends with `Result.refined`.
            callback: is called on every rank with each step's history row. If it returns False on
                any rank, all ranks stop.
            resume: a result to go on from, with its chains, optimiser and history.
            quiet: print only warnings.
        """
        if callback is not None and not callable(callback):
            raise InputError(f"callback must be a function of the history row, not {callback!r}.")
        if not isinstance(resume, Result | None):
            raise InputError(
                f"resume must be a Result, not {type(resume).__name__}. A run directory is "
                "resumed by passing it as output."
            )
        if isinstance(init_from, str | os.PathLike):
            init_from = as_path("init_from", init_from)
        elif not isinstance(init_from, warm_start.KINDS | None):
            raise InputError(
                "init_from must be a run directory, a Result, a NetKet state or .mpack file, or a "
                f"dict of parameters, not {type(init_from).__name__}."
            )
        quantities.flag("quiet", quiet)
        afresh = self._has_run and all(given is None for given in (output, init_from, resume))
        arguments = RunArguments(
            Limits(steps, max_time),  # type: ignore[arg-type]
            None if output is None else as_path("output", output),
            init_from,
            checkpoint,
            measure,
            callback,
            resume,
            quiet,
            ("this run starts afresh; pass resume=result to go on from the last",) * afresh,
        )
        result = session.run(self._config, self._problem, arguments, self._build)
        self._has_run = True
        return result

    def init(self) -> State:
        """Return the state before the first step, with warmed-up chains."""
        require_same_simulation(self._simulation)
        for warning in startup.check_gpus() + report.warnings(self._simulation):
            warnings.warn(warning, stacklevel=2)
        return self._simulation.init()

    def step(self, state: State) -> tuple[State, Info]:
        """Make one optimisation step, and return the new state and the step's statistics.

        This is a pure function, so it may be called under `jax.jit` or `jax.lax.scan`. Outside
        these, it also warns if the update was not applied or the solve needed a fallback.
        """
        traced = isinstance(state.step, jax.core.Tracer)
        state, info = self._simulation.step(state)
        if traced:
            return state, info
        host = jax.tree.map(to_host, info)
        if not host.applied:
            text = f"The update was not applied: {loop.failure(host)}. {loop.ADVICE}"
            warnings.warn(text, stacklevel=2)
        elif host.fallback_shift > 0:
            warnings.warn(
                "The solve failed, and a fallback used a larger diag_shift.", stacklevel=2
            )
        return state, info
