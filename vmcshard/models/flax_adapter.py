"""Any Flax module, linen or NNX, as an ansatz."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from vmcshard.errors import InputError
from vmcshard.models.ansatz import Ansatz, Parameters
from vmcshard.operators.space import Space
from vmcshard.quantities import format_size


class FlaxAnsatz(Ansatz):
    """The module gets int8 spins (n, sites), as it does from NetKet.

    Only its parameters are optimised. Other variables keep the values that `init` gave them.
    """

    def __init__(self, module: Any, space: Space) -> None:
        if not isinstance(module, nn.Module | nnx.Module):
            raise InputError(
                f"The model must be an instance of a Flax module, linen or NNX, not {module!r}."
            )
        self.module: Any = module
        self.space = space
        self.fixed: dict[str, Any] = {}

    def init(self, seed: int, most_bytes: float = math.inf) -> Parameters:
        """The starting parameters, on the host. A model larger than `most_bytes` is refused."""
        probes = self.space.probes(3)
        spins = self.space.to_values(probes)
        parameters = self._guarded(lambda: self._initial(seed, spins, most_bytes))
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

    def log_psi(self, parameters: Parameters, levels: jax.Array) -> jax.Array:
        return self._apply(parameters, self.space.to_values(levels)).reshape(len(levels))

    def _initial(self, seed: int, spins: np.ndarray, most_bytes: float) -> Parameters:
        if isinstance(self.module, nnx.Module):
            return jax.device_get(nnx.to_pure_dict(nnx.state(self.module, nnx.Param)))
        init = self.module.init
        lowered = jax.jit(lambda seed: init(jax.random.key(seed), spins)).lower(seed)
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(lowered.out_info))
        if size > most_bytes:
            raise InputError(
                f"The model's parameters take {format_size(size)}, and a step needs many copies "
                "of them, which exceeds the memory budget. Use a smaller model, or raise memory "
                "in [compute]."
            )
        # It runs once, so optimising it would take longer than running it.
        options: Any = {"xla_backend_optimization_level": 0}
        variables = lowered.compile(options)(seed)
        self.fixed = dict(jax.device_get(variables))
        return self.fixed.pop("params", {})

    def _apply(self, parameters: Parameters, spins: Any) -> Any:
        if isinstance(self.module, nn.Module):
            return self.module.apply({"params": parameters, **self.fixed}, spins)
        parts: Any = nnx.split(self.module, nnx.Param, ...)
        definition, state, rest = parts
        state = jax.tree.map(lambda leaf: leaf, state)  # a copy: the user's module stays as it is
        nnx.replace_by_pure_dict(state, parameters)
        return nnx.merge(definition, state, jax.device_get(rest), copy=True)(spins)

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
