"""The ansatz that gives a pair product or Pfaffian its fast updates, in JAX or in the kernels."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import JacobianRows, Levels, PerSample
from vmcshard.config.types import Model
from vmcshard.models import compiled
from vmcshard.models.ansatz import Derivatives, Parameters, Ratios
from vmcshard.models.compiled import CompiledModel, CompiledRatios, Family, Gradients, WithKernels
from vmcshard.models.coordinates import Coordinates
from vmcshard.models.flax_adapter import FlaxAnsatz
from vmcshard.models.layers import single
from vmcshard.models.on_card import CardRatios
from vmcshard.models.pair.module import PairProduct
from vmcshard.models.pair.ratios import Fermions, PairRatios
from vmcshard.models.pair.sharing import Matrices, Shared
from vmcshard.models.pair.updates import Determinants
from vmcshard.models.pfaffian.module import Pfaffian
from vmcshard.models.pfaffian.updates import Pfaffians
from vmcshard.models.projected import LEARNED, ClosedForm
from vmcshard.models.rbm import compiled as rbm
from vmcshard.models.rbm.ratios import Weights
from vmcshard.symmetry.projector import Projector

_PATH = "updated inverses, closed-form Jacobian"


class PairAnsatz(WithKernels, FlaxAnsatz):
    """A pair product or Pfaffian with fast updates, which treat it as a projection of one term."""

    module: PairProduct | Pfaffian
    path = _PATH
    shares_work = True

    @staticmethod
    def serves(module: Model) -> bool:
        return type(module) in (PairProduct, Pfaffian)

    def projected(self, projector: Projector) -> "ProjectedPair":
        kind = ProjectedPfaffian if isinstance(self.module, Pfaffian) else ProjectedPair
        return kind(self, projector)

    def init(self, seed: int, most_bytes: float = math.inf) -> Parameters:
        shared = self.module.shared(self.space.sites)
        self.ratio_size = 8 + shared.kernel.names.shape[1]
        self.cache_size = ((shared.pairs.names.shape[1] + 1) // 2) ** 2 + self.ratio_size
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

    def ratios_with_jacobian(self, parameters: Parameters, coordinates: Coordinates) -> Ratios:
        return self._alone.ratios_with_jacobian(parameters, coordinates)

    def derivatives(self, parameters: Parameters, coordinates: Coordinates) -> Derivatives:
        return dataclasses.replace(self._alone.derivatives(parameters, coordinates), ansatz=self)


class ProjectedPair(ClosedForm):
    """A projected pair product, with fast updates and a Jacobian in closed form."""

    inner: PairAnsatz
    path = _PATH
    shares_work = True
    # A determinant loses as many digits as its matrix is ill-conditioned.
    rounding = 1e5
    family = Family.PAIR_PRODUCT

    @property
    def _up(self) -> int:
        """The value, +1 or −1, of the spins in the list U, which are never the minority."""
        return -1 if cast(PairProduct, self.inner.module).magnetisation < 0 else 1

    def _fermions(self, f: jax.Array) -> Fermions:
        return Determinants(f, self._up, self.card)

    def _names(self, pairs: Shared) -> np.ndarray:
        """Return the parameter to whose gradient each entry of the inverses adds."""
        return pairs.names.T

    def _matrices(self, parameters: Parameters) -> Matrices:
        return self.inner.module.matrices(parameters, self.space.sites)

    def _in_jax(self, parameters: Parameters, rows: Callable | None = None) -> PairRatios:
        matrices = self._matrices(parameters)
        return PairRatios(self, parameters, matrices, self._fermions, self.inner.single, rows)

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
        return CompiledModel(self.inner.kernels, self.space, arrays, integers, self.family)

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
        return self._ratios(parameters, None)

    def ratios_with_jacobian(self, parameters: Parameters, coordinates: Coordinates) -> Ratios:
        return self._ratios(parameters, coordinates)

    def _ratios(self, parameters: Parameters, coordinates: Coordinates | None) -> Ratios:
        """Return the fast updates. With `coordinates`, their inverses also give the Jacobian."""

        def rows(by_entries: Matrices, shares: jax.Array) -> JacobianRows:
            assert coordinates
            return self._rows(coordinates, self._by_parameters(parameters, by_entries), shares)

        def compiled_rows(*found: jax.Array) -> JacobianRows:
            assert coordinates
            return self._rows(coordinates, *self._from_kernel(parameters, *found))

        if not self.inner.kernels:
            products = self._in_jax(parameters, rows if coordinates else None)
            return CardRatios(self.card, products, products) if self.card else products
        model = self._for_kernels(parameters, self._working_dtype)
        is_complex = self._is_complex(parameters) and not self.projector.real
        gradients = self._in_kernel(self._working_dtype, compiled_rows) if coordinates else None
        in_jax = functools.partial(self._in_jax, parameters)
        return CompiledRatios(model, model, is_complex, in_jax, gradients)

    def _in_kernel(self, dtype: Any, rows: Callable) -> Gradients:
        """Return how the kernels give the gradients by f and v, and each term's share of ψ."""
        shared = self.inner.module.shared(self.space.sites)
        first, couplings = shared.pairs.size, np.triu(shared.jastrow.names)
        names = self._names(shared.pairs), np.where(couplings, couplings + first, 0)
        return Gradients(names, (first + shared.jastrow.size, self.terms), dtype, rows)

    def _from_kernel(
        self, parameters: Parameters, levels: Levels, flat: jax.Array, shares: jax.Array
    ) -> tuple[dict, jax.Array]:
        """Return `_gradients` from the results of `_in_kernel`, by adding the hidden units'."""
        shared = self.inner.module.shared(self.space.sites)
        found = {"pairs": flat[:, : shared.pairs.size], "jastrow": flat[:, shared.pairs.size :]}
        if "kernel" in parameters:
            slots = np.pad(shared.kernel.names, (0, 1)) - 1
            results = jax.ShapeDtypeStruct((len(levels), shared.kernel.size), flat.dtype), shares
            found["kernel"], _ = self._hidden(parameters, flat.dtype).call(
                "gradients", results, levels, slots, shares
            )
        return found, shares

    def _by_parameters(self, parameters: Parameters, by_entries: Matrices) -> dict:
        """Return the gradients by the parameters, from those by each entry of f, v and W."""
        shared, own = self.inner.module.shared(self.space.sites), self.own(parameters)
        return {k: getattr(shared, k).gradients(getattr(by_entries, k)) for k in own}

    def _gradients(self, parameters: Parameters, levels: Levels) -> tuple[dict, jax.Array]:
        if not self.inner.kernels:
            ratios = self._in_jax(parameters)
            by_entries, shares = ratios.gradients(ratios.cache(levels))
            return self._by_parameters(parameters, by_entries), shares
        dtype = jnp.promote_types(parameters["pairs"].dtype, "complex64")
        wanted = self._in_kernel(dtype, functools.partial(self._from_kernel, parameters))
        model, results = self._for_kernels(parameters, dtype), wanted.results(len(levels))
        return wanted.rows(levels, *model.call("gradients", results, *wanted.tables, levels))


class ProjectedPfaffian(ProjectedPair):
    """A projected Pfaffian, which differs from a pair product only in its matrices."""

    family = Family.PFAFFIAN
    _up = 1

    def _fermions(self, f: jax.Array) -> Fermions:
        return Pfaffians(f, self.card)

    def _names(self, pairs: Shared) -> np.ndarray:
        return np.triu(pairs.names).T  # an inverse holds each derivative twice
