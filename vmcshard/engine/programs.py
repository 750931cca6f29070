"""The engine's methods, compiled for its mesh."""

import dataclasses
import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np

from vmcshard.engine.step import Engine, Info, Local, Samples, State
from vmcshard.estimators.observables import Values
from vmcshard.models.ansatz import Parameters
from vmcshard.operators.tables import Tables
from vmcshard.optimizers import steering
from vmcshard.parallel import activity, collectives, compiler, exchange, memory
from vmcshard.parallel.mesh import REPLICATED, SHARDED, entered, outline, place, to_host
from vmcshard.sampling.blur import BORN, Distribution
from vmcshard.sampling.sampler import Sampler
from vmcshard.sampling.streams import Purpose

_STATE = State._make(SHARDED if f in ("spins", "memory") else REPLICATED for f in State._fields)
_LOCAL = (REPLICATED, REPLICATED, SHARDED, SHARDED, REPLICATED)

Agree = Callable[[bool], bool]
"""From what holds on this rank to what all ranks act on."""


def _in_full_precision(function: Callable) -> Callable:
    """A GPU would otherwise round the factors of a float32 product to ten bits."""

    @functools.wraps(function)
    def wrapped(*arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    return wrapped


class Program:
    """One function under `shard_map`, compiled once for each shape of its arguments.

    Compiling is kept apart from running so that the watchdog can tell one from the other.
    """

    def __init__(
        self,
        engine: Engine,
        function: Callable,
        inputs: Any,
        outputs: Any,
        communicates: bool,
        algebra: bool = False,
    ) -> None:
        self.algebra = algebra
        self.mesh = engine.layout.mesh
        self.communicates = communicates
        if communicates and self.mesh.size > 1 and engine.layout.platform == "cpu":
            function = collectives.in_order(function)
        function = _in_full_precision(function)
        # The check of varying axes refuses any model whose loop or branch starts from a constant.
        sharded = jax.shard_map(
            function, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
        )
        self.jitted = jax.jit(sharded, keep_unused=True)
        self._compiled: dict[Any, Future] = {}

    def lower(self, *arguments: Any) -> Any:
        with entered(self.mesh):
            return self.jitted.lower(*arguments)

    def start_compiling(self, *arguments: Any) -> Future:
        """Traces now and compiles in the background, so that the next program can be traced."""
        leaves, structure = jax.tree.flatten(arguments)
        signature = (structure, *((leaf.shape, leaf.dtype) for leaf in leaves))
        if signature not in self._compiled:
            with activity.doing("compiling"):
                self._compiled[signature] = compiler.submit(
                    self.lower(*arguments), self.mesh, self.algebra
                )
        return self._compiled[signature]

    def compiled(self, *arguments: Any) -> Any:
        future = self.start_compiling(*arguments)
        if future.done():
            return future.result()
        with activity.doing("compiling"):
            return future.result()

    def __call__(self, *arguments: Any) -> Any:
        executable = self.compiled(*arguments)
        with activity.doing("computing", communicating=self.communicates):
            return jax.block_until_ready(executable(*arguments))


def _finite_here(*arrays: jax.Array, zero: bool = False) -> bool:
    """With `zero`, the arrays are logarithms, and may be −∞."""
    parts = (np.asarray(shard.data) for array in arrays for shard in array.addressable_shards)
    return all((part < np.inf if zero else np.isfinite(part)).all() for part in parts)


class Programs:
    """A run takes `Engine.step` in three programs, which compile side by side and also measure.

    Tables and samplers are arguments of the programs, not constants baked into them.

    Where a model's cached ratios overflow, the work is repeated in the model's own precision, and
    then with the forward pass. Few runs ever need that, so it is compiled only then, and by all
    ranks together.
    """

    def __init__(
        self,
        engine: Engine,
        sampler: Sampler,
        operators: tuple[Tables, ...],
        exact: "Programs | None" = None,
    ) -> None:
        """The Hamiltonian is the first of the `operators`. Any others only blur the samples.

        Args:
            exact: the same in the model's own precision, if these are in a lower one.
        """
        self.engine, self.exact = engine, exact
        self.on_host = (sampler, operators)
        self.sampler = self.replicate(sampler)
        self.operators = self.replicate(operators)
        self._placed = functools.cache(lambda pair: self.replicate(jax.tree.map(float, pair)))
        self._purpose = functools.lru_cache(8)(lambda number: self.replicate(np.uint32(number)))

        def draw(
            state: State, sampler: Sampler, purpose: jax.Array, power: jax.Array
        ) -> tuple[State, Samples]:
            samples = engine.sample(state, sampler, purpose, power)
            return state.after(samples), samples

        program = functools.partial(Program, engine)
        plain = (_STATE, REPLICATED, REPLICATED)
        self.step = program(engine.step, plain, (_STATE, REPLICATED, SHARDED), True)
        self.sample = program(draw, (*plain, REPLICATED), (_STATE, SHARDED), False)
        self.local = program(engine.local, _LOCAL, SHARDED, False)
        self.update = program(
            engine.update, (_STATE, SHARDED, SHARDED), (_STATE, REPLICATED), True, algebra=True
        )
        self.log_psi = program(engine.log_psi, (REPLICATED, SHARDED), SHARDED, False)

    @property
    def _may_overflow(self) -> bool:
        return self.engine.cached_ratios and bool(self.engine.ansatz.cache_size)

    @functools.cached_property
    def forward(self) -> "Programs":
        return Programs(dataclasses.replace(self.engine, cached_ratios=False), *self.on_host)

    def _repeat(self) -> "Programs":
        return self.exact or self.forward

    def replicate(self, tree: Any) -> Any:
        return place(tree, self.engine.layout.mesh, REPLICATED)

    def prepare(self, state: State) -> int:
        """Compiles the step's three parts, and returns the most bytes that a device holds."""
        mesh, distribution = self.engine.layout.mesh, self.engine.sampling.distribution
        calls: list[tuple] = [(self.sample, state, *self._to_sample(0, distribution.power))]
        with entered(mesh), activity.doing("compiling"):
            samples = outline(self.sample.jitted.eval_shape(*calls[0][1:])[1], mesh, SHARDED)
            rest = self._to_weigh(samples.spins, samples.stats.stream, distribution)
            calls.append((self.local, state.parameters, self.optimising, *rest))
            local = outline(self.local.jitted.eval_shape(*calls[1][1:]), mesh, SHARDED)
        local = local._replace(probed=local.values[0] if self.engine.rule.steering else None)
        calls.append((self.update, state, samples, local))
        for program, *arguments in reversed(calls):  # the update takes longest
            program.start_compiling(*arguments)
        sizes = [program.compiled(*arguments).memory_analysis() for program, *arguments in calls]
        memory.return_freed_memory()  # the compiler's, which is in pieces too small for a step
        return max(
            s.temp_size_in_bytes + s.argument_size_in_bytes + s.output_size_in_bytes for s in sizes
        )

    def traced_step(self, state: State) -> tuple[State, Info]:
        """The step as one program, which a user's own `jit` or `scan` can hold."""
        with entered(self.engine.layout.mesh, state):
            sampler, operators = self.on_host
            result = self.step.jitted(state, sampler, operators[: len(self.optimising)])[:2]
            if not self._may_overflow:
                return result
            with jax.ensure_compile_time_eval():
                forward = self.forward
            return jax.lax.cond(
                result[1].applied, lambda: result, lambda: forward.traced_step(state)
            )

    @property
    def optimising(self) -> tuple[Tables, ...]:
        return self.operators if self.engine.sampling.distribution.blur else self.operators[:1]

    def _to_sample(self, purpose: int, power: float) -> tuple:
        return (
            self.sampler,
            self._purpose(purpose),
            self._placed(Distribution(power)).power,
        )

    def _to_weigh(self, spins: Any, streams: Any, distribution: Distribution) -> tuple:
        if distribution == BORN:
            return spins, None, None
        return spins, streams, self._placed(distribution)

    def local_half(self, state: State, agree: Agree = exchange.anywhere) -> tuple[Samples, Local]:
        """The part of a step in which no device communicates; `update` is the rest.

        It calls `agree` once, with whether this rank's ratios overflowed.
        """
        distribution = self.engine.sampling.distribution
        _, samples = self.sample(state, *self._to_sample(Purpose.OPTIMISE, distribution.power))
        drawn = self._to_weigh(samples.spins, samples.stats.stream, distribution)
        local = self.local(state.parameters, self.optimising, *drawn)
        if agree(self._overflowed(samples) or self._overflowed(local)):
            return self._repeat().local_half(state)
        if not self.engine.rule.steering:
            return samples, local
        gauges, probed = state.optimizer[steering.KEY], local
        if steering.is_due({"steps": to_host(gauges["steps"])}):
            probed = self.local(gauges["probe"], self.optimising, *drawn)
        return samples, local._replace(probed=probed.values[0])

    def _overflowed(self, found: Samples | Local) -> bool:
        if not self._may_overflow:
            return False
        if isinstance(found, Samples):
            return not _finite_here(found.stats.accepted)
        return not (_finite_here(*found.values) and _finite_here(found.log_weights, zero=True))

    def local_energies(self, parameters: Parameters, samples: Samples) -> Local:
        drawn = samples.spins, samples.stats.stream, self.engine.sampling.distribution
        return self.local_values(parameters, self.optimising, *drawn)

    def draw(self, state: State, purpose: int, power: float) -> tuple[State, Samples]:
        """One step's worth of samples of |ψ|^power, at fixed parameters."""
        after, samples = self.sample(state, *self._to_sample(purpose, power))
        if self._may_overflow and exchange.anywhere(self._overflowed(samples)):
            return self._repeat().draw(state, purpose, power)
        return after, samples

    def local_values(
        self, parameters: Parameters, operators: tuple[Tables, ...], *drawn: Any
    ) -> Local:
        """`drawn` are the chains' spins, their streams, and the `Distribution` to weigh them by."""
        local = self.local(parameters, operators, *self._to_weigh(*drawn))
        if self._may_overflow and exchange.anywhere(self._overflowed(local)):
            return self._repeat().local_values(parameters, operators, *drawn)
        return local

    def block_sums(self, values: Values, groups: int, batch: int) -> Callable[..., np.ndarray]:
        """`Engine.block_sums` as a function of the rest of its arguments."""
        function = functools.partial(self.engine.block_sums, values, groups, batch)
        inputs = (*_LOCAL, REPLICATED, REPLICATED)
        program = Program(self.engine, function, inputs, REPLICATED, True)
        again = functools.cache(lambda: self._repeat().block_sums(values, groups, batch))

        def call(
            parameters: Parameters,
            operators: tuple[Tables, ...],
            drawn: tuple,
            *numbers: np.ndarray,
        ) -> np.ndarray:
            rest = *self._to_weigh(*drawn), *self.replicate(numbers)
            sums = to_host(program(parameters, operators, *rest))
            if self._may_overflow and not np.isfinite(sums).all():
                return again()(parameters, operators, drawn, *numbers)
            return sums

        return call
