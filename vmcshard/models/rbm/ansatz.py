"""The ansatz that gives an RBM its fast updates, be it ours or NetKet's."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np

from vmcshard.axes import Images, Levels
from vmcshard.batching import materialized
from vmcshard.config.types import Model
from vmcshard.models.ansatz import Derivatives, Parameters, Ratios
from vmcshard.models.autodiff import RecomputedDerivatives
from vmcshard.models.compiled import CompiledModel, CompiledRatios, WithKernels
from vmcshard.models.coordinates import Coordinates
from vmcshard.models.flax_adapter import FlaxAnsatz
from vmcshard.models.layers import real_dot, single, tanh
from vmcshard.models.on_card import CardRatios
from vmcshard.models.projected import Projected
from vmcshard.models.rbm import compiled
from vmcshard.models.rbm.derivatives import RBMDerivatives
from vmcshard.models.rbm.module import RBM
from vmcshard.models.rbm.projected import ProjectedRBM
from vmcshard.models.rbm.ratios import RBMRatios, Weights
from vmcshard.models.rbm.shells import Shells
from vmcshard.operators.space import Space
from vmcshard.symmetry.projector import Projector


class RBMAnsatz(WithKernels, FlaxAnsatz):
    """An RBM with fast updates and a Jacobian in closed form.

    Each filter f has a copy t for each symmetry that shares its weights, and a plain RBM has one
    copy. Together they make the hidden unit θ_tf = Σ_i σ[copies[t, i]] W_if + b_f.
    """

    def __init__(self, module: Model, space: Space, *given: Any) -> None:
        super().__init__(module, space, *given)
        self.copies = np.arange(space.sites)[None]
        if type(module) is RBM:
            self.copies = self.module.translations(space.sites)
        elif type(module) is nk.models.RBMSymm:
            self.copies = np.argsort(np.asarray(self.module.symmetries), axis=1)
        self.modulus = type(module) is RBM and self.module.is_modulus()
        has_jastrow = type(module) is RBM and self.module.jastrow
        self.shells = Shells.of(self.module.graph) if has_jastrow else None
        is_plain = not (type(module) is nk.models.RBMSymm or self.modulus or has_jastrow)
        self.factored = is_plain and len(self.copies) == 1
        self.path = f"cached ratios, {'factored' if self.factored else 'closed-form'} Jacobian"

    @staticmethod
    def serves(module: Model) -> bool:
        # Exact types: a subclass may compute something else.
        netket = type(module) in (nk.models.RBM, nk.models.RBMSymm)
        usual = getattr(module, "activation", None) is nk.nn.activation.log_cosh
        return type(module) is RBM or (netket and usual)

    @staticmethod
    def needs_no_probing(module: Model) -> bool:
        # NetKet's symmetric RBM lies in a sector of its group, which `BuiltIn` knows nothing of.
        return type(module) is not nk.models.RBMSymm

    def projected(self, projector: Projector) -> Projected:
        if self.shells and not self.shells.are_kept(projector, self.space):
            return FlaxAnsatz(self.module, self.space).projected(projector)
        return ProjectedRBM(self, projector)

    @property
    def _as_sum(self) -> ProjectedRBM | None:
        """This RBM as a projection with one term, or None if it does not need that form.

        Only the fast updates of a projection handle the modulus and the Jastrow factor.
        """
        is_due = self.modulus or self.shells
        return ProjectedRBM(self, Projector.identity(self.space.sites)) if is_due else None

    def init(self, seed: int, most_bytes: float = math.inf) -> Parameters:
        parameters = super().init(seed, most_bytes)
        filters = parameters["Dense"]["kernel"].size // self.space.sites
        self.cache_size = self.ratio_size = filters * len(self.copies)
        return parameters

    def filters(self, parameters: Parameters) -> Weights:
        """Return a for every site, and b and W for every filter, with zeros for absent biases.

        The result is a linear function of the parameters.
        """
        kernel, sites = parameters["Dense"]["kernel"], self.space.sites
        if kernel.ndim == 3:  # NetKet's (filters, 1, sites)
            kernel = kernel[:, 0].T
        visible = parameters.get("visible_bias", jnp.zeros(sites, kernel.dtype))
        if len(visible) < sites:
            shared = np.ones((1, sites)) if len(visible) == 1 else self.module.orbits(sites)
            visible = real_dot(shared.T, visible)
        hidden = parameters["Dense"].get("bias", jnp.zeros(kernel.shape[1], kernel.dtype))
        return Weights(visible, hidden, kernel)

    def weights(self, parameters: Parameters) -> Weights:
        """Return the weights of the equivalent plain RBM, with all copies of the filters."""
        visible, hidden, kernel = self.filters(parameters)
        if len(self.copies) > 1:
            kernel = jnp.asarray(kernel)[np.argsort(self.copies, axis=1).T].reshape(len(kernel), -1)
        return Weights(visible, jnp.tile(hidden, len(self.copies)), kernel)

    def coordinates(self, parameters: Parameters) -> Coordinates:
        is_complex = jnp.iscomplexobj(parameters["Dense"]["kernel"])
        return Coordinates.of(parameters, is_complex and not self.modulus)

    def for_kernels(self, parameters: Parameters, dtype: Any) -> CompiledModel:
        """Return the unprojected RBM as the compiled kernels take it, with weights in `dtype`."""
        assert self.kernels
        return compiled.plain(self.kernels, self.space, self.weights(parameters), dtype)

    def in_jax(self, parameters: Parameters) -> RBMRatios:
        """Return the fast updates that run in JAX, without the compiled kernels."""
        return RBMRatios(self.weights(parameters), self.space, self.single, self.modulus, self.card)

    def working_dtype(self, parameters: Parameters) -> np.dtype:
        """Return the dtype of the hidden units in a fast update."""
        wide = jnp.promote_types(parameters["Dense"]["kernel"].dtype, "float64")
        return np.dtype(single(wide) if self.single else wide)

    def ratios(self, parameters: Parameters) -> Ratios:
        if alone := self._as_sum:
            return alone.ratios(parameters)
        if self.card:
            one_term = ProjectedRBM(self, Projector.identity(self.space.sites))
            return CardRatios(self.card, self.in_jax(parameters), one_term.in_jax(parameters))
        if not self.kernels:
            return self.in_jax(parameters)
        dtype = self.working_dtype(parameters)
        model, in_jax = self.for_kernels(parameters, dtype), lambda: self.in_jax(parameters)
        return CompiledRatios(model, compiled.screened(model), dtype.kind == "c", in_jax)

    def derivatives(self, parameters: Parameters, coordinates: Coordinates) -> Derivatives:
        if alone := self._as_sum:
            return dataclasses.replace(alone.derivatives(parameters, coordinates), ansatz=self)
        given = self.filters, parameters, coordinates, self.space
        if self.factored and self.kernels:
            return compiled.CompiledRBMDerivatives(self.kernels, *given)
        if self.factored:
            return RBMDerivatives(*given)

        def jacobian(levels: Levels) -> jax.Array:
            if self.kernels:
                dtype = parameters["Dense"]["kernel"].dtype
                model = compiled.projected(self.for_kernels(parameters, dtype), None)
                found, _ = compiled.gradients(model, self.weights, parameters, levels, dtype)
                return coordinates.rows(found)
            spins, filters = self.inputs(levels[:, None]), self.filters(parameters)
            slopes = tanh(real_dot(spins, filters.kernel) + filters.hidden)
            ones = jnp.ones((len(levels), 1), slopes.dtype)
            return coordinates.rows(self.gradients(parameters, spins, slopes, ones))

        return RecomputedDerivatives(self, parameters, coordinates, jacobian)

    def inputs(self, levels: Images) -> jax.Array:
        """Return the spins that each copy of a filter sees, shape (n, terms, copies, sites).

        `levels` has the shape (n, terms, sites).
        """
        spins = self.space.to_values(levels)
        return spins[:, :, None] if self.factored else spins[:, :, self.copies]

    def gradients(
        self, parameters: Parameters, spins: jax.Array, slopes: jax.Array, shares: jax.Array
    ) -> Parameters:
        """Return Σ_k shares_k ∂ log φ_k/∂θ over the terms k, as a tree with leaves (n, ...).

        `spins` come from `inputs`, and `slopes` are the tanh θ of their hidden units.
        """
        count, sites = len(spins), self.space.sites
        slopes = (slopes * shares[:, :, None, None]).reshape(count, -1, slopes.shape[-1])
        # If XLA sees the gather behind the spins, it takes a loop of its own in place of cuBLAS.
        kernel = real_dot(materialized(spins.reshape(count, -1, sites).mT), slopes)
        if parameters["Dense"]["kernel"].ndim == 3:
            kernel = kernel.transpose(0, 2, 1)[:, :, None]
        found: dict[str, Any] = {"Dense": {"kernel": kernel}}
        if "bias" in parameters["Dense"]:
            found["Dense"]["bias"] = slopes.sum(axis=1)
        if (size := len(parameters.get("visible_bias", ()))) > 0:
            # Sums over an orbit are the same for every copy.
            visible = real_dot(spins[:, :, 0].transpose(0, 2, 1), shares[:, :, None])[..., 0]
            if size < sites:
                shared = np.ones((1, sites)) if size == 1 else self.module.orbits(sites)
                visible = real_dot(shared, visible.T).T
            found["visible_bias"] = visible
        return found
