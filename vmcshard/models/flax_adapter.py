"""The adapter that makes an ansatz of any Flax module, linen or NNX."""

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
    """Return whether the module is the linen wrapper that `nk.vqs.freeze_parameters` makes.

    That class is private, so it is recognised by its name.
    """
    return type(module).__name__ == "FreezeLinenWrapper"


def unbound(model: Model) -> tuple[Model, Mapping[str, Any] | None]:
    """Return a bound linen module unbound, with its variables; any other model with None."""
    if isinstance(model, nn.Module) and model.scope is not None:
        return model.unbind()
    return model, None


class FlaxAnsatz(Ansatz):
    """A Flax module as an ansatz. The module gets int8 spins (n, sites), as it does from NetKet.

    Only its parameters are optimised. Its other variables, `fixed`, never change.

    Args:
        variables: all variables of a linen module, in place of those that its `init` would draw.
        stored: saved values of the variables in `fixed`, by name.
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
        """Return whether this class has fast updates for the module. Subclasses override it."""
        return False

    @classmethod
    def fastest_for(cls, module: Model) -> type["FlaxAnsatz"]:
        """Return the subclass that has fast updates for the module, or this class if none has."""
        return next((fast for fast in cls.__subclasses__() if fast.serves(module)), cls)

    @staticmethod
    def needs_no_probing(module: Model) -> bool:
        """Return whether planning may skip probing the module for zeros, signs or a sector.

        That holds for every built-in model, even one whose ψ changes sign, since `BuiltIn` declares
        its signs and symmetries.
        """
        return kind_of(module) is not None

    def projected(self, projector: Projector) -> Projected:
        """Return this ansatz under the projection. Subclasses keep their fast updates in it."""
        return Projected(self, projector)

    def init(self, seed: int, most_bytes: float = math.inf) -> Parameters:
        """Return the starting parameters, on the host, and keep the other variables in `fixed`.

        A model larger than `most_bytes` is refused, as is one with unusable parameters or output.
        """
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
        """Return all the starting variables, by collection.

        They are an NNX module's own, or the given ones, or else drawn from `seed`.
        """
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
        """Return the variables with the stored values put in, including frozen parameters."""
        variables = trees.restore(self._stored, variables)
        frozen = {name: a for name, a in self._stored.items() if name.startswith(f"{FROZEN}/")}
        if not (frozen and is_freezing(self.module)):
            return variables
        # The wrapper starts with every parameter free, so take the frozen ones out of "params".
        flat = traverse_util.flatten_dict(variables, sep="/") | frozen
        for name in frozen:
            flat.pop(name.replace(FROZEN, "params", 1), None)
        return traverse_util.unflatten_dict(flat, sep="/")

    def _apply(self, parameters: Parameters, spins: Any, method: str | None = None) -> Any:
        """Call the module, or its named method, with these parameters and the fixed variables."""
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
        """Refuse a module that does not return one real or complex number a configuration."""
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
        """Return ``call()``, and report any exception from the model's code as an `InputError`."""
        try:
            return call()
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The model {type(self.module).__name__} fails on spins of shape "
                f"(batch, {self.space.sites}): {type(error).__name__}: {error}"
            ) from error
