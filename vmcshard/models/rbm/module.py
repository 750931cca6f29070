"""The restricted Boltzmann machine."""

from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.config.types import Graph
from vmcshard.errors import InputError
from vmcshard.models import enlarging
from vmcshard.models.built_in import DType, OnLattice, named
from vmcshard.models.layers import cells_of, log_cosh, parse_dtype, real_dot
from vmcshard.models.rbm.shells import Shells
from vmcshard.operators import mean_field
from vmcshard.operators.algebra import Operator
from vmcshard.operators.space import Space
from vmcshard.quantities import Flag, Positive
from vmcshard.trees import Arrays


@named("rbm")
class RBM(OnLattice):
    """A restricted Boltzmann machine: log ψ = Σ_i a_i σ_i + Σ_j log cosh θ_j, with θ = σW + b.

    A plain one has the parameter names and shapes of ``nk.models.RBM``.

    Carleo and Troyer, Science 355, 602 (2017).

    Args:
        alpha: the number of hidden units for each site.
        dtype: the type of the weights; a complex one gives ψ a phase.
        invariant: share the weights between all translations of the lattice.
        bias: False drops a and b, which makes ψ even under a flip of all spins.
        scale: the size of the starting weights.
        graph: the lattice. `VMC` fills it in.
        positive: keep only |ψ|, so that complex weights spend nothing on cancelling a phase.
        jastrow: add ½ Σ_ij v(r_ij) σ_i σ_j, with a real weight for each distance.
    """

    alpha: Positive = 1
    dtype: DType = "float64"
    invariant: Flag = False
    bias: Flag = True
    scale: Positive = 0.01
    positive: Flag = False
    jastrow: Flag = False
    graph: Graph = None

    @nn.nowrap
    def is_modulus(self) -> bool:
        """Return whether ψ is the modulus of a complex RBM, so that `positive` drops a phase."""
        return self.positive and parse_dtype(self.dtype).kind == "c"

    @nn.nowrap
    def translations(self, sites: int) -> np.ndarray:
        """Return the translations that share the weights, shape (translations, sites).

        An RBM that is not invariant has only the identity.
        """
        return cells_of(self).translations if self.invariant else np.arange(sites)[None]

    @nn.nowrap
    def orbits(self, sites: int) -> np.ndarray:
        """Return a mask of the sites that share each visible bias, shape (biases, sites)."""
        first = self.translations(sites).min(axis=0)
        return np.unique(first)[:, None] == first

    @nn.nowrap
    def needs_graph(self) -> bool:
        return self.invariant or self.jastrow

    @nn.nowrap
    def copies(self) -> int:
        return len(cells_of(self).translations) if self.invariant else 1

    @nn.nowrap
    def is_flip_even(self, space: Space) -> bool:
        return not self.bias and space.is_centred

    @nn.nowrap
    def without_flip_symmetry(self) -> Self:
        return self.clone(bias=True)

    @nn.nowrap
    def completed(self, weights: Arrays, template: Arrays) -> Arrays:
        absent = (key for key in template if key.endswith("bias") and not self.bias)
        return {key: np.zeros_like(template[key]) for key in absent} | weights

    @nn.nowrap
    def at_mean_field(
        self, own: Arrays, hamiltonian: Operator, space: Space, rng: np.random.Generator
    ) -> Arrays | None:
        """Return the weights `own`, moved to the best product state; None if not applicable.

        The state goes into the visible biases. Without biases, one hidden unit holds the sum of
        that state and its flipped image.
        """
        # At a fixed total Sz, a bias that all sites share is only a constant.
        is_idle = self.invariant and (space.total is not None or not self.bias)
        if is_idle or not (space.is_centred and hamiltonian.off_diagonal):
            return None
        orbits = self.orbits(space.sites)
        found = mean_field.biases(hamiltonian, orbits, space.total is not None, rng)
        found *= -2 / space.spacing
        found = found if np.iscomplexobj(kernel := own["Dense/kernel"].copy()) else found.real
        if self.bias:
            return own | {"visible_bias": own["visible_bias"] + found}
        kernel[:, 0] += found
        return own | {"Dense/kernel": kernel}

    @nn.nowrap
    def in_phase(self, own: Arrays, biases: np.ndarray, space: Space) -> Arrays:
        """Return the weights `own`, moved to the phase of the product state exp(Σ biases σᶻ).

        What the visible biases cannot hold goes into the first filter. Its copies then stand for
        the images of that state under the translations.
        """
        fields, own = -2 / space.spacing * biases, dict(own)
        if self.bias:
            orbits = self.orbits(space.sites)
            shared = orbits @ fields / orbits.sum(axis=1)
            own["visible_bias"], fields = own["visible_bias"] + shared, fields - shared @ orbits
        if np.abs(fields).max() < self.scale:
            return own
        # The copies share the work, so that together they give the slope of log ψ in that state.
        half = space.spacing * space.spin
        means, translations = -half * np.tanh(2 * biases), self.translations(space.sites)
        angles, slopes = (values[translations] @ fields for values in (means, fields))
        sizes = np.geomspace(1 / space.sites / 4, 1, 100)
        reached = sizes * (np.tanh(np.outer(sizes, angles)) @ slopes)
        weights = sizes[np.abs(reached - fields @ fields).argmin()] * fields
        own["Dense/kernel"] = np.column_stack([weights, own["Dense/kernel"][:, 1:]])
        if self.bias:
            own["Dense/bias"] = np.r_[-(space.first + half) * weights.sum(), own["Dense/bias"][1:]]
        return own

    @nn.nowrap
    def centred(self, own: Arrays, size: float) -> Arrays:
        """Return the weights `own`, with a complex number of modulus `size` added in each filter.

        Filter f gets it on site f, which becomes its centre. From small weights alone, some filters
        stay idle and others run away. The weights must be complex.
        """
        kernel = own["Dense/kernel"].copy()
        each = np.arange(kernel.shape[1])
        # Signs and conjugates change nothing, so a quarter of the circle has all phases.
        kernel[each % len(kernel), each] += size * np.exp(0.5j * np.pi * (each + 0.5) / len(each))
        return own | {"Dense/kernel": kernel}

    @nn.nowrap
    def starts(
        self, own: Arrays, hamiltonian: Operator, space: Space, count: int, rng: np.random.Generator
    ) -> dict[str, list[Arrays]]:
        """Return `count` shuffles of the weights `own`, and any starts from the mean field."""

        def shuffled() -> Arrays:
            return {name: rng.permuted(array) for name, array in own.items()}

        found = {"random": [shuffled() for _ in range(count)]}
        if not (ordered := self.at_mean_field(own, hamiltonian, space, rng)):
            return found
        found["mean-field"] = [ordered]
        if self.bias and space.total is None and np.iscomplexobj(ordered["visible_bias"]):
            # Mean fields overrate order, so one start takes only their phases.
            phases = ordered["visible_bias"] - ordered["visible_bias"].real
            found["mean-field"].append(ordered | {"visible_bias": phases})
        return found

    @nn.nowrap
    def is_wider_than(self, other: Self) -> bool:
        is_alike = (self.invariant, self.positive) == (other.invariant, other.positive)
        return is_alike and (self.alpha, self.jastrow) > (other.alpha, other.jastrow)

    @nn.nowrap
    def transfer_weights(self, other: Self, weights: Arrays, own: Arrays) -> Arrays:
        """Return the weights on a larger lattice, or beside further hidden units.

        These start small, at a quarter of their values in `own`.
        """
        if self.invariant and other.invariant and other.graph is not self.graph:
            weights = self._on_larger_lattice(other, weights)
        if not self.is_wider_than(other) or len(weights["Dense/kernel"]) != len(
            own["Dense/kernel"]
        ):
            return weights
        units = weights.keys() & own.keys() & {"Dense/kernel", "Dense/bias"}
        added = {name: own[name][..., weights[name].shape[-1] :] / 4 for name in units}
        joined = {name: np.concatenate([weights[name], added[name]], axis=-1) for name in units}
        return {name: own[name] for name in own.keys() & {"jastrow"}} | weights | joined

    @nn.nowrap
    def _on_larger_lattice(self, other: Self, weights: Arrays) -> Arrays:
        kernel = enlarging.filters(weights["Dense/kernel"], cells_of(other), cells_of(self))
        if self.jastrow and other.jastrow:
            grown = Shells.of(self.graph).transfer_weights(
                weights["jastrow"], cells_of(other), self.graph
            )
            weights = weights | {"jastrow": grown}
        return weights | {"Dense/kernel": kernel}

    @nn.compact
    def __call__(self, spins: jax.Array) -> jax.Array:
        sites, dtype = spins.shape[-1], parse_dtype(self.dtype)
        translations = self.translations(sites)
        filters = int(self.alpha * sites / len(translations) + 1e-9)
        if not filters:
            raise InputError(
                f"alpha = {self.alpha} gives no hidden unit on {sites} sites. Raise it."
            )
        small = nn.initializers.normal(self.scale)
        dense = nn.Dense(
            filters, self.bias, param_dtype=dtype, kernel_init=small, bias_init=small, name="Dense"
        )
        copies = spins[..., translations] if self.invariant else spins[..., None, :]
        logs = jnp.sum(log_cosh(dense(copies)), axis=(-2, -1))
        if self.bias:
            sums = real_dot(spins, self.orbits(sites).T.astype(float)) if self.invariant else spins
            logs += real_dot(sums, self.param("visible_bias", small, sums.shape[-1:], dtype))
        if self.jastrow:
            logs += self._jastrow(spins, dtype)
        return logs.real if self.positive else logs

    @nn.nowrap
    def _jastrow(self, spins: jax.Array, dtype: np.dtype) -> jax.Array:
        """Declare the Jastrow factor's weights, and return its logarithm."""
        if dtype.kind == "c" and not self.positive:
            raise InputError(
                "An RBM with a Jastrow factor can have no phase. Give it a real dtype, or set "
                "positive to true."
            )
        if self.graph is None:
            raise InputError("An RBM with a Jastrow factor needs the lattice. Give it a graph.")
        shells, real = Shells.of(self.graph), np.finfo(dtype).dtype
        weights = self.param("jastrow", nn.initializers.zeros, shells.radii.shape, real)
        return shells.log_factor(weights, spins)
