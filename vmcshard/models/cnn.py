"""A residual convolutional network on any lattice."""

import itertools
import math
from collections.abc import Callable
from typing import Annotated, Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.config.types import Graph
from vmcshard.errors import InputError
from vmcshard.models.built_in import DType, OnLattice, named
from vmcshard.models.layers import cells_of, log_mean_exp, parse_dtype
from vmcshard.quantities import Flag, whole
from vmcshard.symmetry.cells import Cells
from vmcshard.trees import Arrays

_HEADS = 4


class _Convolution(nn.Module):
    """A convolution, with the parameters of a `Dense` layer on all cells that a filter covers."""

    taps: int
    """The number of positions that a filter covers."""
    collect: Callable[[jax.Array], jax.Array]
    """The function that sums, for each cell, each tap's product from the cell under that tap."""
    features: int
    gain: float
    """The variance of the starting weights, times their fan-in."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """Convolve x, shape (n, cells, channels).

        Multiplying first makes the gather part of one sum, which is three times as fast.
        """
        start = nn.initializers.variance_scaling(self.gain, "fan_in", "normal")
        kernel = self.param("kernel", start, (self.taps * x.shape[2], self.features), x.dtype)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), x.dtype)
        by_channel = kernel.reshape(self.taps, x.shape[2], -1).swapaxes(0, 1)
        products = x @ by_channel.reshape(x.shape[2], -1)
        return self.collect(products.reshape(*x.shape[:2], self.taps, -1)) + bias


@named("cnn")
class CNN(OnLattice):
    """A residual convolutional network on the unit cells of a lattice.

    Blocks x → x + conv(gelu(conv(gelu(x)))) are followed by linear read-outs y and z, and
    log ψ = Σ_cells y / √cells + log mean exp z. The sum is extensive. The mean runs over the cells
    and over four read-outs z of each. It is a superposition, which can change sign if `dtype` is
    complex. All weights are real.

    The blocks follow Chen and Heyl, arXiv:2302.01941.

    Args:
        features: the number of channels of each cell.
        depth: the number of residual blocks.
        kernel: the width of a filter, in cells. Without a lattice, a filter has one weight for
            each distance along the bonds from 0 to `kernel` − 1.
        dtype: the type of log ψ; a complex one gives ψ a phase. By default it follows the
            Hamiltonian.
        invariant: whether ψ is invariant under translations. By default it is, if the Hamiltonian
            and the sector are.
        graph: the lattice. `VMC` fills it in.
    """

    features: Annotated[int, whole(1, 4096)] = 16
    depth: Annotated[int, whole(1, 200)] = 2
    kernel: Annotated[int, whole(1, 31)] = 3
    dtype: DType = None
    invariant: Flag | None = None
    graph: Graph = None

    @nn.nowrap
    def _surroundings(self) -> tuple[int, Callable[[jax.Array], jax.Array]]:
        """Return the number of a filter's taps, and the function that sums over them.

        That function maps (n, cells, taps, channels) to (n, cells, channels). XLA's own convolution
        is slower on a CPU, above all for per-sample gradients in float64.
        """
        if cells := Cells.of(self.graph):
            widths = [self.kernel if cells.tilt else min(self.kernel, n) for n in cells.extent]
            offsets = itertools.product(*(np.arange(w) - (w - 1) // 2 for w in widths))
            table = cells.neighbours(list(offsets) @ cells.axes)

            def collect(x: jax.Array) -> Any:
                if not all(cells.periodic):
                    x = jnp.pad(x, ((0, 0), (0, 1), (0, 0), (0, 0)))
                return sum(x[:, others, tap] for tap, others in enumerate(table.T))

            return table.shape[1], collect
        if self.graph is None:
            raise InputError("A CNN needs its lattice. Pass a NetKet graph as graph=.")
        shells = np.asarray(self.graph.distances()) == np.arange(self.kernel)[:, None, None]
        shells = shells / np.sqrt(np.maximum(shells.sum(axis=2, keepdims=True), 1))
        return self.kernel, lambda x: jnp.einsum("tij,njtc->nic", jnp.asarray(shells, x.dtype), x)

    @nn.nowrap
    def is_wider_than(self, other: Self) -> bool:
        is_alike = (self.depth, self.kernel) == (other.depth, other.kernel)
        return is_alike and self.features > other.features

    @nn.nowrap
    def _widened(self, other: Self, weights: Arrays, own: Arrays) -> Arrays:
        """Return the weights with further channels, which as yet feed none of the others."""
        found = dict(weights)
        for name in own.keys() & weights.keys():
            old, new = weights[name], own[name].copy()
            if name.endswith("kernel") and name != "Dense_0/kernel":  # rows are (taps, channels)
                old = old.reshape(-1, other.features, old.shape[-1])
                old = np.pad(old, ((0, 0), (0, self.features - other.features), (0, 0)))
                old = old.reshape(-1, old.shape[-1])
            if old.shape[:-1] == new.shape[:-1] and old.shape[-1] <= new.shape[-1]:
                new[..., : old.shape[-1]], found[name] = old, new
        return found

    @nn.nowrap
    def transfer_weights(self, other: Self, weights: Arrays, own: Arrays) -> Arrays:
        """Return the weights with any further channels, and scaled for any larger lattice.

        There each cell adds as much to log ψ as before. Only the extensive read-out changes, since
        it is divided by the root of the number of cells.
        """
        weights = self._widened(other, weights, own) if self.is_wider_than(other) else weights
        if other.graph is self.graph:
            return weights
        last, growth = f"Dense_{2 * other.depth + 1}/kernel", cells_of(self).count
        read_out = weights[last].copy()
        read_out[:, :: 1 + _HEADS] *= math.sqrt(growth / cells_of(other).count)
        return weights | {last: read_out}

    @nn.compact
    def __call__(self, spins: jax.Array) -> jax.Array:
        dtype = parse_dtype(self.dtype)
        real, features = np.finfo(dtype).dtype, self.features
        cells, surroundings = Cells.of(self.graph), self._surroundings()
        count = cells.count if cells else spins.shape[-1]
        names = (f"Dense_{layer}" for layer in itertools.count())

        def convolved(x: jax.Array, gain: float) -> jax.Array:
            return _Convolution(*surroundings, features, gain, name=next(names))(x)

        x = spins.reshape(-1, count, spins.shape[-1] // count).astype(real)
        x = convolved(x, 1.0)
        if self.invariant is False or cells is None:
            x += self.param("places", nn.initializers.normal(0.1), (count, features), real)
        for block in range(self.depth):
            inner = convolved(nn.gelu(x / math.sqrt(block + 1)), 2.0)
            x += convolved(nn.gelu(inner), 2.0)
        x = nn.gelu(x / math.sqrt(self.depth + 1))
        size = (1 + _HEADS) * (2 if dtype.kind == "c" else 1)
        start = nn.initializers.variance_scaling(0.1, "fan_in", "normal")
        out = nn.Dense(size, False, param_dtype=real, kernel_init=start, name=next(names))(x)
        if dtype.kind == "c":
            out = jax.lax.complex(*jnp.split(out, 2, axis=-1))
        extensive = out[..., 0].sum(axis=1) / math.sqrt(count)
        superposed = log_mean_exp(out[..., 1:].reshape(len(out), -1))
        return (extensive + superposed).reshape(spins.shape[:-1])
