"""The engine's methods, compiled for its mesh."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from vmcshard.operators.tables import Tables
from vmcshard.parallel import activity
from vmcshard.parallel.mesh import REPLICATED, SHARDED, entered, place
from vmcshard.sampling.moves import Move
from vmcshard.sampling.streams import Purpose
from vmcshard.vmc import Engine, Info, Samples, State

_STATE = State(REPLICATED, REPLICATED, REPLICATED, SHARDED, REPLICATED)  # type: ignore[arg-type]


class Program:
    """One function under `shard_map`, compiled once for each shape of its arguments.

    Compiling is kept apart from running so that the watchdog can tell one from the other.
    """

    def __init__(
        self, engine: Engine, function: Callable, inputs: Any, outputs: Any, communicates: bool
    ) -> None:
        self.mesh = engine.layout.mesh
        self.communicates = communicates
        self.jitted = jax.jit(
            jax.shard_map(function, mesh=self.mesh, in_specs=inputs, out_specs=outputs)
        )
        self._compiled: dict[Any, Any] = {}

    def lower(self, *arguments: Any) -> Any:
        with entered(self.mesh):
            return self.jitted.lower(*arguments)

    def compiled(self, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        signature = (structure, *((leaf.shape, leaf.dtype) for leaf in leaves))
        if signature not in self._compiled:
            with activity.doing("compiling"):
                self._compiled[signature] = self.lower(*arguments).compile()
        return self._compiled[signature]

    def __call__(self, *arguments: Any) -> Any:
        executable = self.compiled(*arguments)
        with activity.doing("computing", communicating=self.communicates):
            return jax.block_until_ready(executable(*arguments))

    def traceable(self, *arguments: Any) -> Any:
        """The same call in a form that a user's own `jit` or `scan` can hold."""
        with entered(self.mesh, arguments):
            return self.jitted(*arguments)


class Programs:
    """Tables and moves are arguments of the programs, not constants baked into them."""

    def __init__(self, engine: Engine, move: Move, hamiltonian: Tables) -> None:
        self.engine = engine
        self.move = self.replicate(move)
        self.hamiltonian = self.replicate(hamiltonian)

        def draw(state: State, move: Move, purpose: jax.Array) -> tuple[State, Samples]:
            samples = engine.sample(state, move, purpose)
            return state._replace(step=state.step + 1, spins=samples.spins[:, -1]), samples

        program = functools.partial(Program, engine)
        plain = (_STATE, REPLICATED, REPLICATED)
        self.step = program(engine.step, plain, (_STATE, REPLICATED, SHARDED), True)
        self.sample = program(draw, plain, (_STATE, SHARDED), False)
        self.local_values = program(
            engine.local_values, (REPLICATED, REPLICATED, SHARDED), SHARDED, False
        )
        self.update = program(engine.update, (_STATE, SHARDED, SHARDED), (_STATE, REPLICATED), True)

    def replicate(self, tree: Any) -> Any:
        return place(tree, self.engine.layout.mesh, REPLICATED)

    def whole_step(self, state: State) -> tuple[State, Info, Samples]:
        return self.step(state, self.move, self.hamiltonian)

    def local_half(self, state: State) -> tuple[Samples, jax.Array]:
        """The part of a step that communicates nothing; `update` is the rest."""
        _, samples = self.draw(state, Purpose.OPTIMISE)
        return samples, self.local_values(state.parameters, self.hamiltonian, samples.spins)

    def draw(self, state: State, purpose: int) -> tuple[State, Samples]:
        """One step's worth of samples at fixed parameters."""
        return self.sample(state, self.move, self.replicate(np.uint32(purpose)))
