"""The Gram matrix X X† over all samples. No device differentiates another's samples."""

from typing import Any

import jax
import jax.numpy as jnp

from vmcshard import batching
from vmcshard.optimizers.cholesky import gram, lower_blocks
from vmcshard.optimizers.jacobian import Jacobian
from vmcshard.parallel import collectives
from vmcshard.parallel.collectives import all_gather, all_sum, local


def is_factored(x: Jacobian) -> bool:
    return hasattr(x.derivatives, "kernel") and x.scale is None


def replicated(x: Jacobian, dtype: Any, pieces: int) -> jax.Array:
    """The lower blocks of X X†, on every device."""
    if is_factored(x):
        return _factored(x, dtype)
    indices = local(jnp.arange(pieces))
    own = batching.total(lambda index: gram(_own_columns(x, dtype, index, pieces)), indices)
    return local(all_sum(own))


def _own_columns(x: Jacobian, dtype: Any, index: jax.Array, pieces: int) -> jax.Array:
    """All samples' rows of X, for this device's share of one piece of the parameters."""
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


def _factored(x: Jacobian, dtype: Any) -> jax.Array:
    """From the model's kernel J J†, which needs only an all-gather of its factors.

    X X† = √w (J J† − m 1ᵀ − 1 m† + ‖⟨J⟩‖²) √w, with m = J ⟨J⟩†.
    """
    derivatives: Any = x.derivatives
    mean = x.mean[0]
    projection = batching.each(lambda rows: derivatives.apply(rows, mean.conj()), x.rows)
    offset = projection - jnp.vdot(mean, mean).real / 2
    rows, root, offset = all_gather(batching.merge((x.rows, x.root_weights, offset), x.own_rows))
    root, offset = root.astype(jnp.finfo(dtype).dtype), offset.astype(dtype)

    def block(a: slice, b: slice) -> jax.Array:
        left, right = (jax.tree.map(lambda array, s=s: array[s], rows) for s in (a, b))
        centred = derivatives.kernel(left, right, dtype) - offset[a] - offset[b].conj().T
        return root[a] * centred * root[b].T

    return lower_blocks(block, len(root))
