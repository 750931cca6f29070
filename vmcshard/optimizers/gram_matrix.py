"""The Gram matrix X X† over all samples. No device differentiates another's samples."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vmcshard import batching
from vmcshard.models.ansatz import Factored, Fused
from vmcshard.optimizers.hermitian import Hermitian, Panels, gram
from vmcshard.optimizers.jacobian import Jacobian
from vmcshard.optimizers.sharded_cholesky import Sharded
from vmcshard.parallel import collectives
from vmcshard.parallel.collectives import all_gather, all_sum


def is_factored(x: Jacobian) -> bool:
    """Return whether the model can give the Gram matrix from its factors, without dense rows."""
    return isinstance(x.derivatives, Factored) and x.scale is None


def replicated(x: Jacobian, dtype: DTypeLike, pieces: int) -> Hermitian:
    """Return the whole of X X† on every device.

    Dense rows pass between the devices in so many `pieces` of the parameters, to bound the memory.
    """
    if is_factored(x):
        factors = all_gather(_factors(x, dtype))
        if isinstance(x.derivatives, Fused):
            return x.derivatives.gram(*factors)

        def part(rows: slice) -> tuple:
            return jax.tree.map(lambda array: array[rows], factors)

        return Panels.of(lambda a, b: _block(x, part(a), part(b)), len(factors[1]), x.on_cpu)

    def piece(index: jax.Array) -> Hermitian:
        return gram(_own_columns(x, dtype, index, pieces), x)

    def add_piece(index: jax.Array, so_far: Hermitian) -> Hermitian:
        return jax.tree.map(jnp.add, so_far, piece(index))

    if pieces == 1:
        return all_sum(piece(jnp.asarray(0)))
    zeros = gram(jnp.zeros((collectives.device_count() * x.own_rows, 1), dtype), x)
    return all_sum(collectives.repeat(pieces, add_piece, zeros))


def sharded(x: Jacobian, dtype: DTypeLike, pieces: int) -> Hermitian:
    """Return X X†, of which each device holds only its own rows."""
    devices, own = collectives.device_count(), x.own_rows
    if is_factored(x):
        factors = _factors(x, dtype)
        theirs = batching.split(all_gather(factors), own)
        return Sharded(batching.each(lambda other: _block(x, factors, other), theirs))

    def add_piece(index: jax.Array, blocks: jax.Array) -> jax.Array:
        columns = _own_columns(x, dtype, index, pieces).reshape(devices, own, -1)

        # One owner at a time, so that no device ever holds more than a block row.
        def add_row(owner: jax.Array, blocks: jax.Array) -> jax.Array:
            strip = all_sum(columns.reshape(devices * own, -1).conj() @ columns[owner].T)
            strip = strip.reshape(devices, own, own).transpose(0, 2, 1)
            return blocks + jnp.where(collectives.device_index() == owner, strip, 0)

        return collectives.repeat(devices, add_row, blocks)

    return Sharded(collectives.repeat(pieces, add_piece, jnp.zeros((devices, own, own), dtype)))


def _own_columns(x: Jacobian, dtype: DTypeLike, index: jax.Array, pieces: int) -> jax.Array:
    """Return all samples' rows of X, in this device's share of one piece of the parameters."""
    size = x.coordinates.size
    width = batching.ceil_div(size, pieces)
    # The last piece is moved back to fit, and its overlap with the one before is zeroed.
    start = jnp.minimum(index * width, size - width)
    fresh = start + jnp.arange(width) >= index * width

    def piece(batch: tuple) -> jax.Array:
        rows = x.dense(batch)
        if pieces > 1:
            rows = jax.lax.dynamic_slice_in_dim(rows, start, width, axis=1) * fresh
        return jnp.pad(rows.astype(dtype), ((0, 0), (0, -width % collectives.device_count())))

    return collectives.rows_to_columns(batching.each(piece, x.batches).reshape(x.own_rows, -1))


def _factors(x: Jacobian, dtype: DTypeLike) -> tuple:
    """Return the model's rows, the roots of the weights and the offsets of this device's samples.

    The offset is J ⟨J⟩† − ‖⟨J⟩‖²/2. These are all that `_block` needs, and all that passes between
    devices.
    """
    mean = x.mean[0]
    projection = batching.each(lambda rows: x.derivatives.apply(rows, mean.conj()), x.rows)
    offset = projection - jnp.vdot(mean, mean).real / 2
    rows, root, offset = batching.merge((x.rows, x.root_weights, offset), x.own_rows)
    return rows, root.astype(jnp.finfo(dtype).dtype), offset.astype(dtype)


def _block(x: Jacobian, left: tuple, right: tuple) -> jax.Array:
    """Return the block of X X† between two sets of samples, each given by its `_factors`.

    It follows from the model's kernel J J† as √w (J J† − m 1ᵀ − 1 m† + ‖⟨J⟩‖²) √w, with m = J ⟨J⟩†.
    """
    (rows_a, root_a, offset_a), (rows_b, root_b, offset_b) = left, right
    assert isinstance(x.derivatives, Factored)
    kernel = x.derivatives.kernel(rows_a, rows_b, offset_a.dtype)
    return root_a * (kernel - offset_a - offset_b.conj().T) * root_b.T
