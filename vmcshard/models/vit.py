"""A vision transformer with factored attention, for chains and square lattices."""

import dataclasses
import itertools
from typing import Annotated, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.config.types import Graph
from vmcshard.errors import InputError
from vmcshard.models import enlarging
from vmcshard.models.built_in import DType, OnLattice, named
from vmcshard.models.layers import cells_of, log_cosh, log_mean_exp, parse_dtype
from vmcshard.quantities import Count, Flag, whole
from vmcshard.symmetry.cells import Cells
from vmcshard.trees import Arrays


def _relative(patches: Cells) -> np.ndarray:
    """Return a label for the displacement between any two patches, shape (patches, patches)."""
    steps = patches.coordinates[:, None] - patches.coordinates
    steps = np.where(patches.periodic, steps % patches.extent, steps)
    labels = np.unique(steps.reshape(-1, steps.shape[2]), axis=0, return_inverse=True)[1]
    return labels.reshape(steps.shape[:2])


@named("vit")
class ViT(OnLattice):
    """A vision transformer whose attention depends only on the displacement between patches.

    That makes the network invariant under translations by whole patches. Averaging ψ over the
    shifts within a patch makes it invariant under all. All weights are real.

    Viteritti, Rende and Becca, Phys. Rev. Lett. 130, 236401 (2023).

    Args:
        features: the number of channels of each patch; a multiple of `heads`.
        depth: the number of layers, each with attention and a two-layer perceptron.
        heads: the number of attention heads.
        patch: the side of a patch, in cells. By default it is 2 along directions of even length.
        dtype: the type of log ψ; a complex one gives ψ a phase. By default it follows the
            Hamiltonian.
        invariant: whether ψ is invariant under translations. By default it is, if the Hamiltonian
            and the sector are.
        graph: the lattice. `VMC` fills it in.
    """

    features: Annotated[int, whole(1, 4096)] = 24
    depth: Annotated[int, whole(1, 200)] = 2
    heads: Count = 4
    patch: Count | None = None
    dtype: DType = None
    invariant: Flag | None = None
    graph: Graph = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.features % self.heads:
            raise InputError(f"features must be a multiple of the {self.heads} heads.")

    @nn.nowrap
    def _patches(self) -> tuple[Cells, np.ndarray]:
        """Return the grid of patches, and the sites of each patch under each shift of the grid.

        The sites have the shape (shifts, patches, sites of a patch).
        """
        cells = cells_of(self)
        sides = [int(self.patch or 2 - n % 2) if n > 1 else 1 for n in cells.extent]
        if any(n % side for n, side in zip(cells.extent, sides, strict=True)):
            raise InputError(f"patch = {self.patch} must divide the extent {list(cells.extent)}.")
        extent = tuple(n // side for n, side in zip(cells.extent, sides, strict=True))
        grid = np.ravel_multi_index(tuple((cells.coordinates // sides).T), extent)
        sites = np.argsort(np.repeat(grid, cells.basis), kind="stable").reshape(grid.max() + 1, -1)
        shifting = np.array(cells.periodic) & (self.invariant is not False)
        shifts = list(itertools.product(*map(range, np.where(shifting, sides, 1))))
        return Cells(extent, cells.periodic, sites.shape[1]), cells.shifted(shifts)[:, sites]

    @nn.nowrap
    def transfer_weights(self, other: Self, weights: Arrays, own: Arrays) -> Arrays:
        """Return the weights of a smaller lattice, with the attention extended by zeros.

        They stay as they are if that lattice is not periodic, or has patches of another size.
        """
        grids = [model._patches()[0] for model in (other, self)]
        if not all(grids[0].periodic) or grids[0].basis != grids[1].basis:
            return weights
        small, large = (dataclasses.replace(grid, basis=1) for grid in grids)
        centres = np.zeros((other.heads, len(small.extent)), int)
        attention = (name for name in weights if name.startswith("attention"))
        return weights | {k: enlarging.around(centres, weights[k], small, large) for k in attention}

    @nn.compact
    def __call__(self, spins: jax.Array) -> jax.Array:
        dtype = parse_dtype(self.dtype)
        real, features, heads = np.finfo(dtype).dtype, self.features, self.heads
        patches, sites = self._patches()
        relative = _relative(patches)

        def dense(x: jax.Array, size: int = features) -> jax.Array:
            return nn.Dense(size, param_dtype=real)(x)

        def norm(x: jax.Array, scale: float = 1.0) -> jax.Array:
            return nn.LayerNorm(param_dtype=real, scale_init=nn.initializers.constant(scale))(x)

        x = dense(spins[..., sites].reshape(-1, *sites.shape[1:]).astype(real))
        if self.invariant is False:
            x += self.param("places", nn.initializers.normal(0.1), x.shape[1:], real)
        start = nn.initializers.normal(patches.count**-0.5)
        for layer in range(self.depth):
            weights = self.param(f"attention_{layer}", start, (heads, relative.max() + 1), real)
            values = dense(norm(x)).reshape(*x.shape[:2], heads, -1)
            mixed = jnp.einsum("hij,njhc->nihc", jnp.asarray(weights)[:, relative], values)
            x += dense(mixed.reshape(x.shape))
            x += dense(nn.gelu(dense(norm(x), 2 * features)))
        pooled = norm(x.sum(axis=1))
        z = norm(dense(pooled), 0.5)
        if dtype.kind == "c":
            z = jax.lax.complex(z, norm(dense(pooled), 0.2))
        logs = log_cosh(z).sum(axis=1).reshape(*spins.shape[:-1], len(sites))
        return log_mean_exp(logs) if len(sites) > 1 else logs[..., 0]
