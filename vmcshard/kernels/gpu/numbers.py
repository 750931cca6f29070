"""Real and complex numbers inside a kernel, and their reading and writing.

Triton has no complex type. A number is a tuple of tensors: (real,) or (real, imaginary). Which one
is known when the kernel is compiled, so the same code serves both at no cost.
"""

import triton
import triton.language as tl


@triton.jit
def _locate(m: tl.tuple, matrix: tl.constexpr, row: tl.tensor, column: tl.tensor) -> tl.tuple:
    """Return the pointers to these entries of a matrix, and whether each lies inside it."""
    entry = column * matrix.rows + row if matrix.by_columns else row * matrix.columns + column
    pointers = m[matrix.buffer] + matrix.start + entry
    return pointers, tl.maximum(row - matrix.rows, column - matrix.columns) < 0


@triton.jit
def read(m: tl.tuple, matrix: tl.constexpr, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    """Return entries of a real or integer matrix as a tensor. Those beyond its end are zero."""
    pointers, inside = _locate(m, matrix, row, column)
    return tl.load(pointers, inside, 0)


@triton.jit
def load(
    m: tl.tuple, matrix: tl.constexpr, row: tl.tensor, column: tl.tensor, wanted: tl.tensor = None
) -> tl.tuple:
    """Return entries of a matrix as a number. Those beyond it, or not `wanted`, are zero."""
    pointers, inside = _locate(m, matrix, row, column)
    if wanted is not None:
        inside &= wanted
    z = (tl.load(pointers, inside, 0),)
    if matrix.parts == 2:
        z += (tl.load(pointers + matrix.rows * matrix.columns, inside, 0),)
    return z


@triton.jit
def fetch(m: tl.tuple, matrix: tl.constexpr, row: tl.tensor, column: tl.tensor) -> tl.tuple:
    """Return entries that are known to lie inside a matrix, at less cost than `load`."""
    pointers = _locate(m, matrix, row, column)[0]
    z = (tl.load(pointers),)
    if matrix.parts == 2:
        z += (tl.load(pointers + matrix.rows * matrix.columns),)
    return z


@triton.jit
def store(
    m: tl.tuple,
    matrix: tl.constexpr,
    row: tl.tensor,
    column: tl.tensor,
    z: tl.tuple,
    wanted: tl.tensor = None,
) -> None:
    """Write a number to entries of a matrix, and skip those outside it or not `wanted`."""
    pointers, inside = _locate(m, matrix, row, column)
    if wanted is not None:
        inside &= wanted
    for part in tl.static_range(tl.constexpr(matrix.parts)):
        tl.store(pointers + part * matrix.rows * matrix.columns, z[part], inside)


@triton.jit
def like(m: tl.tuple, matrix: tl.constexpr, real: tl.tensor) -> tl.tuple:
    """Return a real tensor as a number of the matrix's type."""
    z = (real.to(m[matrix.buffer].dtype.element_ty),)
    if matrix.parts == 2:
        z += (tl.zeros_like(z[0]),)
    return z


@triton.jit
def plus(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    """Return a + b. Only `b` may be real where the other is complex."""
    z = (a[0] + b[0],)
    if len(a) == 2:
        z += (a[1] + b[1] if len(b) == 2 else a[1],)
    return z


@triton.jit
def minus(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    """Return a − b. Only `b` may be real where the other is complex."""
    z = (a[0] - b[0],)
    if len(a) == 2:
        z += (a[1] - b[1] if len(b) == 2 else a[1],)
    return z


@triton.jit
def scaled(z: tl.tuple, factor: tl.tensor) -> tl.tuple:
    return [part * factor for part in z]


@triton.jit
def times(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    if len(a) == 1:
        z = scaled(b, a[0])
    elif len(b) == 1:
        z = scaled(a, b[0])
    else:
        z = (a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0])
    return z


@triton.jit
def minus_product(z: tl.tuple, a: tl.tuple, b: tl.tuple) -> tl.tuple:
    """Return z − a b for numbers of one type, in fused operations alone."""
    if len(z) == 2:
        found = (z[0] - a[0] * b[0] + a[1] * b[1], z[1] - a[0] * b[1] - a[1] * b[0])
    else:
        found = (z[0] - a[0] * b[0],)
    return found


@triton.jit
def abs2(z: tl.tuple) -> tl.tensor:
    return z[0] * z[0] + z[1] * z[1] if len(z) == 2 else z[0] * z[0]


@triton.jit
def size(z: tl.tuple) -> tl.tensor:
    """Return |Re z| + |Im z|, which is within √2 of |z| and cannot overflow like its square."""
    return tl.abs(z[0]) + tl.abs(z[1]) if len(z) == 2 else tl.abs(z[0])


@triton.jit
def reciprocal(z: tl.tuple) -> tl.tuple:
    return scaled((z[0], -z[1]), 1 / abs2(z)) if len(z) == 2 else (1 / z[0],)


@triton.jit
def exp(z: tl.tuple) -> tl.tuple:
    return scaled((tl.cos(z[1]), tl.sin(z[1])), tl.exp(z[0])) if len(z) == 2 else (tl.exp(z[0]),)


@triton.jit
def widened(z: tl.tuple) -> tl.tuple:
    return [part.to(tl.float64) for part in z]


@triton.jit
def where(condition: tl.tensor, z: tl.tuple, value: tl.tensor) -> tl.tuple:
    """Return z where the condition holds, and a real value elsewhere."""
    chosen = (tl.where(condition, z[0], value),)
    if len(z) == 2:
        chosen += (tl.where(condition, z[1], 0),)
    return chosen


@triton.jit
def choose(condition: tl.tensor, a: tl.tuple, b: tl.tuple) -> tl.tuple:
    """Return a where the condition holds, and b, which has its type, elsewhere."""
    chosen = (tl.where(condition, a[0], b[0]),)
    if len(a) == 2:
        chosen += (tl.where(condition, a[1], b[1]),)
    return chosen


@triton.jit
def within(z: tl.tuple, limit: tl.constexpr) -> tl.tuple:
    """Return z, or NaN where its size is above the limit or below the limit's reciprocal."""
    return where((size(z) < limit) & (size(z) > 1 / limit), z, float("nan"))


@triton.jit
def total(z: tl.tuple, axis: tl.constexpr, keep: tl.constexpr = False) -> tl.tuple:
    """Return the sum along an axis. With `keep`, the axis stays with a length of one."""
    if len(z) == 2:  # in one reduction, whose barriers the parts then share
        real, imaginary = tl.split(tl.sum(tl.join(z[0], z[1]), axis, keep_dims=keep))
        found = (real, imaginary)
    else:
        found = (tl.sum(z[0], axis, keep_dims=keep),)
    return found


@triton.jit
def _real_product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@triton.jit
def _complex_product(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tl.tuple:
    return a * c - b * d, a * d + b * c


@triton.jit
def product(z: tl.tuple, axis: tl.constexpr) -> tl.tuple:
    """Return the product along an axis."""
    if len(z) == 2:
        real, imaginary = tl.reduce((z[0], z[1]), axis, _complex_product)
        found = (real, imaginary)
    else:
        found = (tl.reduce(z[0], axis, _real_product),)
    return found
