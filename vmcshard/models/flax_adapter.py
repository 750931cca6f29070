"""Any Flax module, linen or NNX, as an ansatz."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx, traverse_util
from flax.core import unfreeze

from vmcshard import trees
from vmcshard.axes import Levels, PerSample
from vmcshard.config.types import Model
from vmcshard.errors import InputError
from vmcshard.models.ansatz import Ansatz, Parameters
from vmcshard.models.built_in import kind_of
from vmcshard.models.projected import Projected
from vmcshard.operators.space import Space
from vmcshard.parallel import compiler
from vmcshard.quantities import format_size
from vmcshard.symmetry.projector import Projector

FROZEN = "frozen_params"
"""The collection in which NetKet keeps the frozen parameters of a linen module."""


def is_freezing(module: Model) -> bool:
    """Whether this is the linen wrapper of `nk.vqs.freeze_parameters`, whose class is private."""
    return type(module).__name__ == "FreezeLinenWrapper"


def unbound(model: Model) -> tuple[Model, Mapping[str, Any] | None]:
    """With its variables, if it is a bound linen module."""
    if isinstance(model, nn.Module) and model.scope is not None:
        return model.unbind()
    return model, None


class FlaxAnsatz(Ansatz):
    """The module gets int8 spins (n, sites), as it does from NetKet.

    Only its parameters are optimised. Its other variables, `fixed`, never change.

    Args:
        variables: all of a linen module's, in place of those that it would draw.
        stored: values for `fixed`, by name.
    """

    def __init__(
        self,
        module: Model,
        space: Space,
        variables: Mapping | None = None,
        stored: trees.Arrays | None = None,
    ) -> None:
        # A NetKet state that was made from a function has variables, and a model with `apply`.
        if not isinstance(module, nn.Module | nnx.Module) and variables is None:
            raise InputError(
                f"The model must be an instance of a Flax module, linen or NNX, not {module!r}."
            )
        self.module: Any = module
        self.space = space
        self._variables, self._stored = variables, stored or {}
        self.fixed = {}

    @staticmethod
    def serves(module: Model) -> bool:
        """Whether a subclass has fast updates for this module."""
        return False

    @classmethod
    def fastest_for(cls, module: Model) -> type["FlaxAnsatz"]:
        return next((fast for fast in cls.__subclasses__() if fast.serves(module)), cls)

    @staticmethod
    def is_featureless(module: Model) -> bool:
        """Whether its class tells that it has no zeros, and no signs or sector of its own."""
        return kind_of(module) is not None

    def projected(self, projector: Projector) -> Projected:
        return Projected(self, projector)

    def init(self, seed: int, most_bytes: float = math.inf) -> Parameters:
        """The starting parameters, on the host. A model larger than `most_bytes` is refused."""
        probes = self.space.probes(3)
        variables = self._guarded(lambda: self._initial(seed, probes, most_bytes))
        self.fixed = self._with_stored(jax.device_get(variables))
        parameters = self.fixed.pop("params", {})
        if not jax.tree.leaves(parameters):
            raise InputError("The model has no parameters to optimise. Give it at least one.")
        for path, leaf in jax.tree.leaves_with_path(parameters):
            if not jnp.issubdtype(leaf.dtype, jnp.inexact) or not np.isfinite(leaf).all():
                raise InputError(
                    f"The model's parameter {jax.tree_util.keystr(path)} must start as finite "
                    "floating-point numbers. Correct its dtype or its initialiser."
                )
        # Two batch sizes, since one could match the number of sites by chance.
        for batch in (probes, probes[:1]):
            self._check_output(parameters, self.space.to_values(batch))
        return parameters

    def log_psi(self, parameters: Parameters, levels: Levels) -> PerSample:
        with jax.default_matmul_precision("highest"):  # also where no `Program` holds this
            return self._apply(parameters, self.space.to_values(levels)).reshape(len(levels))

    def conditionals(self, parameters: Parameters, levels: Levels) -> jax.Array:
        if not hasattr(self.module, "conditionals"):
            return super().conditionals(parameters, levels)
        return self._apply(parameters, self.space.to_values(levels), "conditionals")

    def site_order(self, parameters: Parameters) -> jax.Array:
        sites = super().site_order(parameters)
        return (
            self._apply(parameters, sites, "reorder") if hasattr(self.module, "reorder") else sites
        )

    def _initial(self, seed: int, probes: np.ndarray, most_bytes: float) -> dict[str, Any]:
        if isinstance(self.module, nnx.Module):
            parts = map(nnx.to_pure_dict, nnx.state(self.module, nnx.Param, ...))
            return dict(zip(("params", "model_state"), parts, strict=True))
        if self._variables is not None:
            return unfreeze(dict(self._variables))
        init, spins = self.module.init, self.space.to_values(probes)
        lowered = jax.jit(lambda seed, spins: init(jax.random.key(seed), spins)).lower(seed, spins)
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(lowered.out_info))
        if size > most_bytes:
            raise InputError(
                f"The model's parameters take {format_size(size)}, and a step needs many copies "
                "of them, which exceeds the memory budget. Use a smaller model, or raise memory "
                "in [compute]."
            )
        return unfreeze(compiler.quickly(lowered)(seed, spins))

    def _with_stored(self, variables: dict[str, Any]) -> dict[str, Any]:
        variables = trees.restore(self._stored, variables)
        frozen = {name: a for name, a in self._stored.items() if name.startswith(f"{FROZEN}/")}
        if not (frozen and is_freezing(self.module)):
            return variables
        # The wrapper's own start has every parameter free.
        flat = traverse_util.flatten_dict(variables, sep="/") | frozen
        for name in frozen:
            flat.pop(name.replace(FROZEN, "params", 1), None)
        return traverse_util.unflatten_dict(flat, sep="/")

    def _apply(self, parameters: Parameters, spins: Any, method: str | None = None) -> Any:
        # A model may index these, or update them, in ways that NumPy arrays do not allow.
        parameters, fixed, spins = jax.tree.map(jnp.asarray, (parameters, self.fixed, spins))
        if not isinstance(self.module, nnx.Module):
            return self.module.apply(
                {"params": parameters, **fixed}, spins, **({"method": method} if method else {})
            )
        parts: Any = nnx.split(self.module, nnx.Param, ...)
        definition, *states = parts
        states = jax.tree.map(lambda leaf: leaf, states)  # a copy: the user's module stays as it is
        for state, values in zip(states, (parameters, fixed["model_state"]), strict=True):
            nnx.replace_by_pure_dict(state, values)
        return getattr(nnx.merge(definition, *states, copy=True), method or "__call__")(spins)

    def _check_output(self, parameters: Parameters, spins: np.ndarray) -> None:
        output = self._guarded(lambda: jax.eval_shape(self._apply, parameters, spins))
        shape = getattr(output, "shape", type(output).__name__)
        allowed = [(len(spins),), ()] if len(spins) == 1 else [(len(spins),)]
        if shape not in allowed or not jnp.issubdtype(output.dtype, jnp.inexact):
            raise InputError(
                f"The model maps spins of shape {spins.shape} to {shape}, but it must return one "
                f"real or complex log-amplitude a configuration: shape ({len(spins)},). "
                "Sum over the other axes."
            )

    def _guarded(self, call: Callable[[], Any]) -> Any:
        try:
            return call()
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The model {type(self.module).__name__} fails on spins of shape "
                f"(batch, {self.space.sites}): {type(error).__name__}: {error}"
            ) from error
