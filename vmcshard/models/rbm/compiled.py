"""An RBM in the form that the compiled kernels take, and the Jacobians that they compute."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import ShapeDtypeStruct

from vmcshard.axes import ByParts, Levels, ParameterVector, PerSample
from vmcshard.batching import ceil_div
from vmcshard.kernels.hermitian import TiledHermitian
from vmcshard.kernels.library import Kernels
from vmcshard.models.compiled import CompiledModel, attributes_of, projection
from vmcshard.models.layers import in_single_precision
from vmcshard.models.rbm.derivatives import Factors, RBMDerivatives
from vmcshard.models.rbm.ratios import Weights
from vmcshard.operators.space import Space
from vmcshard.symmetry.projector import Projector

# Each thread sums into a table of its own, which pays only if it has about this many samples.
_SAMPLES_A_PART = 512


def plain(kernels: Kernels, space: Space, weights: Weights, dtype: Any) -> CompiledModel:
    """Return an unprojected RBM for the kernels, with its weights cast to `dtype`."""
    arrays = tuple(part.astype(dtype) for part in (weights.kernel, weights.hidden, weights.visible))
    return CompiledModel(kernels, space, arrays, {"projected": False, "screened": False})


def screened(model: CompiledModel) -> CompiledModel:
    """Return a `plain` model with a copy of its weights in single precision, for the chains.

    The copy is faster, and decides every proposal but those that its rounding could turn. A model
    that is already in single precision is returned as it is.
    """
    if jnp.finfo(model.arrays[0].dtype).bits == 32:
        return model
    arrays = model.arrays + in_single_precision(model.arrays)
    return CompiledModel(model.kernels, model.space, arrays, model.integers | {"screened": True})


def projected(
    model: CompiledModel,
    projector: Projector | None,
    learned: jax.Array | None = None,
    modulus: bool = False,
    jastrow: jax.Array | None = None,
) -> CompiledModel:
    """Return the model with the arrays of a projection added. None stands for the identity.

    `learned` holds the logarithms of learned coefficients, and `jastrow` the matrix v of a Jastrow
    factor. With `modulus`, each term counts by its modulus.
    """
    projector = projector or Projector.identity(model.space.sites)
    arrays = projection(projector, model.space, learned, jastrow)
    integers = model.integers | {"projected": True, "real": projector.real, "modulus": modulus}
    return CompiledModel(model.kernels, model.space, model.arrays + arrays, integers)


def gradients(
    model: CompiledModel, expand: Any, parameters: Any, levels: Levels, dtype: Any
) -> tuple[Any, jax.Array]:
    """Return ∂ log ψ/∂θ of a `projected` model, as leaves (n, ...), and the terms' shares of ψ.

    `expand` maps the parameters to the weights, each of which is one parameter or zero.
    """
    leaves, structure = jax.tree.flatten(parameters)
    ends = np.cumsum([leaf.size for leaf in leaves])
    numbers = np.split(np.arange(1.0, ends[-1] + 1), ends[:-1])
    shaped = [part.reshape(leaf.shape) for part, leaf in zip(numbers, leaves, strict=True)]
    named = expand(jax.tree.unflatten(structure, shaped))
    slots = named.as_matrix().astype(np.int32) - 1
    shapes = [ShapeDtypeStruct((len(levels), n), dtype) for n in (ends[-1], len(model.arrays[-1]))]
    flat, shares = model.call("gradients", shapes, levels, slots)
    return jax.tree.unflatten(structure, jnp.split(flat, ends[:-1], axis=1)), shares


def _widened(rows: Factors) -> np.dtype:
    """Return the double-precision dtype in which products with these rows are summed."""
    return jnp.promote_types(rows.tanh.dtype, "float64")


class CompiledRBMDerivatives(RBMDerivatives):
    """The factored Jacobian of a plain RBM, with its products computed by the compiled kernels."""

    def __init__(self, kernels: Kernels, *given: Any) -> None:
        super().__init__(*given)
        self.kernels = kernels

    def _with(self, weights: Weights, dtype: Any) -> CompiledModel:
        """Return a model for the kernels that holds these weights."""
        return plain(self.kernels, self.space, weights, dtype)

    def prepare(self, levels: Levels) -> Factors:
        weights = self.expand(self.parameters)
        slopes = ShapeDtypeStruct((len(levels), len(weights.hidden)), weights.kernel.dtype)
        return Factors(levels, self._with(weights, slopes.dtype).call("slopes", slopes, levels))

    def apply(self, rows: Factors, vector: ParameterVector) -> ByParts:
        result = ShapeDtypeStruct((len(rows.levels), 1), _widened(rows))
        return self._with(self.to_weights(vector), rows.tanh.dtype).call("apply", result, *rows)

    def _summed(self, kernel: str, weights: Weights, rows: Factors, *arrays: Any) -> jax.Array:
        """Run a kernel that sums over the samples, and add up the partial sums of its threads.

        The result is laid out as `Weights.as_matrix`.
        """
        parts = min(ceil_div(len(rows.levels), _SAMPLES_A_PART), self.kernels.threads)
        shape = (parts, self.space.sites + 1, rows.tanh.shape[1] + 1)
        result = ShapeDtypeStruct(shape, _widened(rows))
        return self._with(weights, rows.tanh.dtype).call(kernel, result, *rows, *arrays).sum(axis=0)

    def adjoint(self, rows: Factors, weights: ByParts) -> ParameterVector:
        shaped = self.expand(self.parameters)
        total = self._summed("adjoint", shaped, rows, weights.astype(_widened(rows)))
        return self.from_weights(Weights.of_matrix(total))

    def normal(
        self, rows: Factors, weights: PerSample, vector: ParameterVector, offset: jax.Array
    ) -> tuple[ParameterVector, jax.Array]:
        total = self._summed("normal", self.to_weights(vector), rows, weights, offset)
        return self.from_weights(Weights.of_matrix(total)), total[-1, -1]

    def gram(self, rows: Factors, root: jax.Array, offset: jax.Array) -> TiledHermitian:
        arrays = rows.tanh.astype(offset.dtype), rows.levels, root, offset
        return TiledHermitian.by(
            self.kernels, "rbm_gram", len(root), *arrays, **self.biases, **attributes_of(self.space)
        )
