"""The threads of a program: which entries each works on, and how they combine their numbers.

The threads form a grid of `S.slots` rows and `S.block` columns. Each column works on one term of a
projection, and its slots share that term's hidden units, sites or columns of a matrix.
"""

import triton
import triton.language as tl

from vmcshard.kernels.gpu import numbers

WARP = tl.constexpr(32)
"""The number of threads that run in step, and can read each other's registers."""


@triton.jit
def each(S: tl.constexpr) -> tl.tensor:
    """Return the number of each thread."""
    return tl.arange(0, S.threads)


@triton.jit
def slot(S: tl.constexpr) -> tl.tensor:
    """Return the row of each thread in the grid."""
    return each(S) // S.block


@triton.jit
def strided(first: tl.tensor, step: tl.constexpr, count: tl.constexpr) -> tl.tuple:
    """Return `count` indices, `step` apart.

    A loop that reads all these entries before it writes any waits for the memory only once.
    """
    indices = ()
    for k in tl.static_range(count):
        indices += (first + k * step,)
    return indices


@triton.jit
def _grid(z: tl.tuple, S: tl.constexpr, columns: tl.constexpr) -> tl.tuple:
    return [tl.reshape(part, S.threads // columns, columns) for part in z]


@triton.jit
def _flat(z: tl.tuple, S: tl.constexpr, columns: tl.constexpr) -> tl.tuple:
    return [tl.ravel(tl.broadcast_to(part, S.threads // columns, columns)) for part in z]


@triton.jit
def column_sum(z: tl.tuple, S: tl.constexpr, columns: tl.constexpr) -> tl.tuple:
    """Give each thread the sum of z over its column, in a grid of so many columns."""
    if columns < S.threads:
        z = _flat(numbers.total(_grid(z, S, columns), 0, True), S, columns)
    return z


@triton.jit
def column_product(z: tl.tuple, S: tl.constexpr, columns: tl.constexpr) -> tl.tuple:
    """Give each thread the product of z over its column, in a grid of so many columns."""
    if columns < S.threads:
        z = _flat([part[None] for part in numbers.product(_grid(z, S, columns), 0)], S, columns)
    return z


@triton.jit
def warp_max(x: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """Give each thread the largest x of its warp."""
    return _flat((tl.max(_grid((x,), S, WARP)[0], 1, keep_dims=True),), S, WARP)[0]


@triton.jit
def from_lane(z: tl.tuple, S: tl.constexpr, lane: tl.tensor) -> tl.tuple:
    """Give each thread the z of the thread with the number `lane` within its warp."""
    lanes = _grid((lane,), S, WARP)[0]
    return [tl.ravel(tl.gather(part, lanes, 1)) for part in _grid(z, S, WARP)]
