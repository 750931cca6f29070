"""Turns a request into an engine, and records every choice that was made on the way."""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import optax

from vmcshard.batching import ceil_div
from vmcshard.errors import InputError
from vmcshard.models.flax_adapter import FlaxAnsatz
from vmcshard.models.rbm import RBMAnsatz
from vmcshard.optimizers.rules import GradientDescent, Reconfiguration, Rule, Schedule
from vmcshard.optimizers.settings import OPTIMIZERS, SGD, SR, Optimizer
from vmcshard.parallel import activity, mesh
from vmcshard.planning import defaults, records, resources
from vmcshard.planning.problem import Problem
from vmcshard.programs import Programs
from vmcshard.sampling.choice import MOVES
from vmcshard.sampling.metropolis import Metropolis, Walk
from vmcshard.sampling.streams import Purpose, starting_levels
from vmcshard.vmc import Engine, State


@dataclass(frozen=True)
class Request:
    """What the user asked for; None leaves a choice open."""

    problem: Problem
    model: Any = None
    sampler: Metropolis = field(default_factory=Metropolis)
    optimizer: Any = None
    seed: int = 0
    source: dict[str, Any] | None = None
    """The run file's content, if the problem came from one."""
    notes: tuple[str, ...] = ()
    optimises: bool = True
    """False for a loaded state, which is only measured and needs no room for a solver."""

    def keeping(self, stored: dict[str, Any]) -> "Request":
        """With the choices of an earlier start of the run in the places that are open."""
        model, optimizer = self.model, self.optimizer
        if model is None and stored["model"]["kind"] != records.CUSTOM:
            model = records.build_model(stored["model"])
        kept = {k: v for k, v in stored["optimizer"].items() if v != records.CUSTOM}
        if optimizer is None and kept["kind"] in OPTIMIZERS:
            optimizer = OPTIMIZERS[kept["kind"]]()
        sampler = defaults.fill(self.sampler, stored["sampler"])
        if isinstance(optimizer, Optimizer) and optimizer.kind == kept["kind"]:
            if defaults.sampler(sampler, self.problem).samples != stored["sampler"]["samples"]:
                kept.pop("solver", None)  # it was chosen for other shapes
            optimizer = defaults.fill(optimizer, kept)
        return dataclasses.replace(self, model=model, sampler=sampler, optimizer=optimizer)


def _schedule(name: str, rate: Any) -> Schedule:
    if not callable(rate):
        return lambda _: rate
    try:
        shape = jax.eval_shape(lambda step: jax.numpy.asarray(rate(step), float), np.int32(0)).shape
    except Exception as error:
        shape = f"{type(error).__name__}: {str(error).splitlines()[0]}"
    if shape != ():
        raise InputError(
            f"The schedule for {name} must map the step, a traced integer, to one number, as "
            f"optax schedules do. Use jax.numpy.where in place of `if`. It gave {shape}"
        )
    return rate


def _least(name: str, schedule: Schedule) -> float:
    """The smallest value over a wide range of steps."""
    values = [float(schedule(np.int32(step))) for step in (0, *(4**k for k in range(11)))]
    if not all(0 <= value < np.inf for value in values):
        raise InputError(f"The schedule for {name} must stay finite and 0 or more.")
    return min(values)


class Setup:
    def __init__(self, request: Request) -> None:
        jax.config.update("jax_enable_x64", True)
        self.request = request
        self.problem = problem = request.problem
        self.sampler = defaults.sampler(request.sampler, problem)
        samples, chains = self.sampler.samples, self.sampler.chains
        assert samples and chains and self.sampler.sweep and self.sampler.move
        self.move = MOVES[self.sampler.move](problem.hamiltonian, problem.space)
        self.tables = problem.tables(problem.hamiltonian)
        self.model = defaults.model(problem) if request.model is None else request.model
        layout = mesh.Layout(mesh.make_mesh(mesh.all_devices()), chains)

        with activity.doing("compiling"), mesh.on_this_process():
            kind = RBMAnsatz if RBMAnsatz.serves(self.model) else FlaxAnsatz
            ansatz = kind(self.model, problem.space)
            self.parameters = ansatz.init(request.seed)
            coordinates = ansatz.coordinates(self.parameters)
            self.optimizer = request.optimizer
            if self.optimizer is None:
                self.optimizer = SR() if request.optimises else SGD()
            plan = functools.partial(
                resources.plan, ansatz, coordinates, self.tables, layout, samples
            )
            rule: Rule
            if isinstance(self.optimizer, SR):
                sr = defaults.optimizer(self.optimizer, problem)
                solver = resources.choose_solver(samples, coordinates, bool(ansatz.hidden_units))
                self.optimizer = sr = defaults.fill(sr, {"solver": solver})
                rate = _schedule("learning_rate", sr.learning_rate)
                shift = _schedule("diag_shift", sr.diag_shift)
                _least("learning_rate", rate)
                self.resources = plan(sr.solver, sr.tolerance, _least("diag_shift", shift))
                assert self.resources.method
                rule = Reconfiguration(rate, shift, self.resources.method)
            else:
                self.resources = plan(None, 0, 0)
                transformation = self.optimizer
                if isinstance(self.optimizer, SGD):
                    self.optimizer = named = defaults.optimizer(self.optimizer, problem)
                    transformation = named.transformation(
                        _schedule("learning_rate", named.learning_rate)
                    )
                rule = GradientDescent(_checked(transformation, self.parameters))

        walk = Walk(samples // chains, self.sampler.sweep, self.sampler.discard or 0)
        self.engine = Engine(
            ansatz,
            coordinates,
            layout,
            walk,
            rule,
            self.resources.batches,
            store_jacobian=self.resources.store_jacobian,
        )

    @functools.cached_property
    def programs(self) -> Programs:
        return Programs(self.engine, self.move, self.tables)

    @functools.cached_property
    def _log_psi(self) -> Any:
        return jax.jit(self.engine.ansatz.log_psi)

    def log_psi(self, parameters: Any, levels: np.ndarray) -> np.ndarray:
        """For host arrays, on this rank alone."""
        with activity.doing("compiling"), mesh.on_this_process():
            return np.asarray(self._log_psi(parameters, levels))

    @property
    def settings(self) -> dict[str, Any]:
        space, engine, method = self.problem.space, self.engine, self.resources.method
        return {
            "seed": self.request.seed,
            "hamiltonian": {
                "fingerprint": self.problem.fingerprint,
                "sites": space.sites,
                "spin": space.spin,
                "total_sz": space.total_sz,
                "terms": len(self.problem.hamiltonian.terms),
            },
            "model": {
                **records.describe_model(self.model),
                "parameters": engine.coordinates.count,
                "sign_sites": list(self.problem.sign.sites),
            },
            "sampler": dataclasses.asdict(self.sampler),
            "optimizer": records.describe_optimizer(self.optimizer),
            "compute": {
                "devices": engine.layout.devices,
                "path": engine.ansatz.path,
                "batches": dataclasses.asdict(engine.batches),
                "store_jacobian": engine.store_jacobian,
                "method": method and dataclasses.asdict(method),
            },
        }

    @property
    def notes(self) -> list[str]:
        """The choices in words, for the terminal and the logs."""
        space, engine, sampler = self.problem.space, self.engine, self.sampler
        sector = "" if space.total is None else f", total_sz = {space.total_sz:g}"
        signed = len(self.problem.sign.sites)
        notes = [
            *self.request.notes,
            f"problem: {space.sites} sites of spin {space.spin:g}{sector}, "
            f"{len(self.problem.hamiltonian.terms):,} terms",
            f"sign rule: {f'(−1)^level on {signed} sites' if signed else 'none'}",
            f"model: {_words(records.describe_model(self.model))}; {engine.coordinates.count:,} "
            f"parameters, {engine.coordinates.kind}; {engine.ansatz.path}",
            f"sampler: {_words(dataclasses.asdict(sampler))}",
            f"optimizer: {_words(records.describe_optimizer(self.optimizer))}",
        ]
        if (asked := self.request.sampler.samples) not in (None, sampler.samples):
            notes.append(
                f"samples rounded up from {asked} to {sampler.samples}, a multiple of the "
                f"{sampler.chains} chains"
            )
        return notes

    @property
    def warnings(self) -> list[str]:
        if self.problem.is_stoquastic or self.engine.coordinates.has_phase:
            return []
        return [
            "This model is positive, so it cannot reach the ground state: with this sign rule the "
            "Hamiltonian still has positive or complex off-diagonal elements. Use a model with a "
            'phase, such as dtype = "complex128", and sign = "auto".'
        ]

    def state(
        self, step: int, parameters: Any, optimizer: Any = None, spins: np.ndarray | None = None
    ) -> State:
        """Places host values on the devices. Chains beyond those in `spins` are warmed up."""
        engine, space = self.engine, self.problem.space
        if optimizer is None:
            with mesh.on_this_process():
                optimizer = engine.rule.init(parameters, engine.coordinates)
        chains = engine.layout.chains
        kept = np.zeros((0, space.sites), np.int8) if spins is None else spins[:chains]
        replicated = self.programs.replicate(
            {
                "step": np.int32(step),
                "parameters": parameters,
                "optimizer": optimizer,
                "seed": np.uint32(self.request.seed),
            }
        )

        def with_spins(rows: np.ndarray) -> State:
            return State(spins=engine.layout.scatter(rows), **replicated)

        if len(kept) == chains:
            return with_spins(kept)
        fresh = space.to_values(starting_levels(space, self.request.seed, range(len(kept), chains)))
        state = with_spins(np.concatenate([kept, fresh]))
        warm = self.settle(state, Purpose.WARM_UP).spins
        if not len(kept):
            return state._replace(spins=warm)
        return with_spins(np.concatenate([kept, engine.layout.collect(warm)[len(kept) :]]))

    def settle(self, state: State, purpose: int) -> State:
        """After at least `warmup` sweeps at fixed parameters."""
        for _ in range(ceil_div(self.sampler.warmup or 0, self.engine.walk.sweeps)):
            state, _ = self.programs.draw(state, purpose)
        return state


def _words(record: dict[str, Any]) -> str:
    def word(value: Any) -> str:
        if isinstance(value, dict):
            return f"({_words(value)})"
        return f"{value:g}" if isinstance(value, float) else str(value)

    shown = {name: value for name, value in record.items() if value is not None}
    return ", ".join(word(v) if k == "kind" else f"{k} {word(v)}" for k, v in shown.items())


def _checked(optimizer: Any, parameters: Any) -> optax.GradientTransformation:
    if not isinstance(optimizer, optax.GradientTransformation):
        raise InputError(
            f"optimizer must be vmcshard.SR(...) or an optax transformation such as "
            f"optax.adam(1e-2), not {optimizer!r}."
        )
    try:
        jax.eval_shape(lambda p: optimizer.update(p, optimizer.init(p), p), parameters)
    except Exception as error:
        raise InputError(
            "This optax transformation does not work from the gradient and parameters alone "
            f"({type(error).__name__}: {error}). Choose one that needs no further arguments."
        ) from error
    return optimizer
