"""The ansatz that gives a pair product its fast updates, in JAX or in the compiled kernels."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import Levels, PerSample
from vmcshard.config.types import Model
from vmcshard.models import compiled
from vmcshard.models.ansatz import Derivatives, Parameters, Ratios
from vmcshard.models.compiled import CompiledModel, CompiledRatios, WithKernels
from vmcshard.models.coordinates import Coordinates
from vmcshard.models.flax_adapter import FlaxAnsatz
from vmcshard.models.layers import single
from vmcshard.models.on_card import CardRatios
from vmcshard.models.pair.module import PairProduct
from vmcshard.models.pair.ratios import PairRatios
from vmcshard.models.pair.sharing import Matrices
from vmcshard.models.projected import LEARNED, ClosedForm
from vmcshard.models.rbm import compiled as rbm
from vmcshard.models.rbm.ratios import Weights
from vmcshard.symmetry.projector import Projector

_PATH = "updated inverses, closed-form Jacobian"


class PairAnsatz(WithKernels, FlaxAnsatz):
    """A pair product with fast updates, which treat it as a projection with one term."""

    module: PairProduct
    path = _PATH

    @staticmethod
    def serves(module: Model) -> bool:
        return type(module) is PairProduct

    def projected(self, projector: Projector) -> "ProjectedPair":
        return ProjectedPair(self, projector)

    def init(self, seed: int, most_bytes: float = math.inf) -> Parameters:
        shared = self.module.shared(self.space.sites)
        self.ratio_size = 8 + shared.kernel.names.shape[1]
        self.cache_size = (shared.pairs.names.shape[1] // 2) ** 2 + self.ratio_size
        return super().init(seed, most_bytes)

    def coordinates(self, parameters: Parameters) -> Coordinates:
        return Coordinates.of(parameters, jnp.iscomplexobj(parameters["pairs"]))

    @property
    def _alone(self) -> "ProjectedPair":
        """This model as a projection whose only term is the identity."""
        return self.projected(Projector.identity(self.space.sites))

    def log_values(self, parameters: Parameters, levels: Levels) -> PerSample:
        return self._alone.log_values(parameters, levels)

    def ratios(self, parameters: Parameters) -> Ratios:
        return self._alone.ratios(parameters)

    def derivatives(self, parameters: Parameters, coordinates: Coordinates) -> Derivatives:
        return dataclasses.replace(self._alone.derivatives(parameters, coordinates), ansatz=self)


class ProjectedPair(ClosedForm):
    """A projected pair product, with fast updates and a Jacobian in closed form."""

    inner: PairAnsatz
    path = _PATH
    # A determinant loses as many digits as its matrix is ill-conditioned.
    rounding = 1e5

    @property
    def _up(self) -> int:
        """The value, +1 or −1, of the spins in the list U, which are never the minority."""
        return -1 if self.inner.module.magnetisation < 0 else 1

    def _matrices(self, parameters: Parameters) -> Matrices:
        return self.inner.module.matrices(parameters, self.space.sites)

    def _in_jax(self, parameters: Parameters) -> PairRatios:
        return PairRatios(self, parameters, self._matrices(parameters), self._up, self.inner.single)

    def _hidden(self, parameters: Parameters, dtype: Any) -> CompiledModel:
        """Return the hidden units alone, as a projected RBM without biases for the kernels."""
        assert self.inner.kernels
        kernel = self._matrices(parameters).kernel
        weights = Weights(jnp.zeros(len(kernel)), jnp.zeros(kernel.shape[1]), kernel)
        return rbm.projected(
            rbm.plain(self.inner.kernels, self.space, weights, dtype), self.projector
        )

    def _for_kernels(self, parameters: Parameters, dtype: Any) -> CompiledModel:
        """Return the whole model as the compiled kernels take it, with matrices in `dtype`."""
        assert self.inner.kernels
        matrices, hidden = self._matrices(parameters), "kernel" in parameters
        arrays = (
            matrices.pairs.astype(dtype),
            matrices.jastrow.astype(dtype),
            *compiled.projection(self.projector, self.space, parameters.get(LEARNED)),
            *(self._hidden(parameters, dtype).arrays if hidden else ()),
        )
        level = (self._up - self.space.first) // self.space.spacing
        integers = {"row_level": level, "hidden": hidden, "real": self.projector.real}
        integers |= {"pairs": 0, "modulus": False}
        return CompiledModel(self.inner.kernels, self.space, arrays, integers)

    def _is_complex(self, parameters: Parameters) -> bool:
        """Return whether the terms of the projection are complex."""
        return jnp.iscomplexobj(parameters["pairs"]) or self.projector.is_complex

    @property
    def _working_dtype(self) -> Any:
        return single(complex) if self.inner.single else complex

    def log_values(self, parameters: Parameters, levels: Levels) -> PerSample:
        if self.card:
            return self._in_jax(parameters).log_values(levels)
        if not self.inner.kernels:
            return self.log_psi(parameters, levels)
        return self._for_kernels(parameters, self._working_dtype).log_amplitudes(levels)

    def ratios(self, parameters: Parameters) -> Ratios:
        if not self.inner.kernels:
            products = self._in_jax(parameters)
            return CardRatios(self.card, products, products) if self.card else products
        model = self._for_kernels(parameters, self._working_dtype)
        is_complex = self._is_complex(parameters) and not self.projector.real
        return CompiledRatios(model, model, is_complex, functools.partial(self._in_jax, parameters))

    def _compiled_gradients(self, parameters: Parameters, levels: Levels) -> tuple[dict, jax.Array]:
        """Return ∂ log ψ/∂θ and each term's share of ψ, computed by the kernels."""
        shared = self.inner.module.shared(self.space.sites)
        dtype = jnp.promote_types(parameters["pairs"].dtype, "complex64")

        def results(size: int) -> list[jax.ShapeDtypeStruct]:
            return [jax.ShapeDtypeStruct((len(levels), n), dtype) for n in (size, self.terms)]

        first, couplings = shared.pairs.size, np.triu(shared.jastrow.names)
        names = shared.pairs.names.T, np.where(couplings, couplings + first, 0)
        flat, shares = self._for_kernels(parameters, dtype).call(
            "gradients", results(first + shared.jastrow.size), levels, *names
        )
        found = {"pairs": flat[:, :first], "jastrow": flat[:, first:]}
        if "kernel" in parameters:
            slots = np.pad(shared.kernel.names, (0, 1)) - 1
            found["kernel"], _ = self._hidden(parameters, dtype).call(
                "gradients", results(shared.kernel.size), levels, slots, shares
            )
        return found, shares

    def _gradients(self, parameters: Parameters, levels: Levels) -> tuple[dict, jax.Array]:
        if self.inner.kernels:
            return self._compiled_gradients(parameters, levels)
        by_entries, shares = self._in_jax(parameters).gradients(levels)
        shared = self.inner.module.shared(self.space.sites)
        own = self.own(parameters)
        return {k: getattr(shared, k).gradients(getattr(by_entries, k)) for k in own}, shares
