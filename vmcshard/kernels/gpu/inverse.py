"""The inverse of one term's matrix f[U, D], by Gauss-Jordan elimination in registers.

The tile has the axes (column % b, row % a, column // b, row // a). Triton spreads its threads over
the first two, so each holds a block of the matrix, and rows and columns are equally cheap to pick.
Rows are never swapped: the result is put in order as it is written.
"""

import triton
import triton.language as tl

from vmcshard.kernels.gpu import numbers
from vmcshard.kernels.gpu.numbers import load, minus, plus, read, scaled, times, where

# One outer product also turns the pivot p into p − (p − 1)(p + 1)/p = 1/p. That loses no digits as
# long as |p| < 1, so the matrix is scaled down.
_LARGEST_ENTRY = tl.constexpr(2.0**-10)


@triton.jit
def _over_rows(z: tl.tuple) -> tl.tuple:
    return numbers.total(numbers.total(z, 3, True), 1, True)


@triton.jit
def _over_columns(z: tl.tuple) -> tl.tuple:
    return numbers.total(numbers.total(z, 2, True), 0, True)


@triton.jit
def _largest(
    entries: tl.tuple, allowed: tl.tensor, row: tl.tensor, side: tl.constexpr
) -> tl.tensor:
    """Return the allowed row with the largest entry, found in a single reduction.

    Positive floats sort like their bits, and the row's number replaces the lowest of these.
    """
    bits = tl.abs(numbers.size(entries).to(tl.float32)).to(tl.int32, bitcast=True)
    return tl.max(tl.where(allowed, (bits & -side) | row, -1)) & (side - 1)


@triton.jit
def invert(m: tl.tuple, S: tl.constexpr, term: tl.tensor) -> tl.tuple:
    """Write the inverse of the term's matrix, and return its determinant's log-modulus and phase.

    A pivot below `S.least_pivot` of the largest entry is raised to that.
    """
    a: tl.constexpr = S.threads[0]
    b: tl.constexpr = S.threads[1]
    count: tl.constexpr = S.ups.rows
    row = tl.arange(0, a)[None, :, None, None] + a * tl.arange(0, S.side // a)[None, None, None]
    column = (
        tl.arange(0, b)[:, None, None, None] + b * tl.arange(0, S.side // b)[None, None, :, None]
    )
    inside = (row < count) & (column < count)
    matrix = load(m, S.f, read(m, S.ups, row, term), read(m, S.downs, column, term), inside)
    scale = _LARGEST_ENTRY / (tl.max(numbers.size(matrix)) + S.tiny)
    matrix = scaled(matrix, scale)
    pivots = numbers.like(m, S.f, tl.zeros_like(column) + 1)
    column_of, row_of = tl.zeros_like(row) + S.side, tl.zeros_like(column) + S.side
    for step in range(count):
        entries = _over_columns(where(column == step, matrix, 0))
        chosen = _largest(entries, (row < count) & (column_of == S.side), row, S.side)
        pivot_row = _over_rows(where(row == chosen, matrix, 0))
        pivot = _over_columns(where(column == step, pivot_row, 0))
        least = S.least_pivot * _LARGEST_ENTRY
        is_small = numbers.size(pivot) < least
        raised = where(~is_small, pivot, least)
        # Only the pivot's own entry changes, as if f had been that much larger there.
        entries = plus(entries, where(row == chosen, minus(minus(raised, pivot), (1,)), 0))
        pivot_row = plus(pivot_row, where(column == step, plus(minus(raised, pivot), (1,)), 0))
        matrix = minus(matrix, times(times(entries, numbers.reciprocal(raised)), pivot_row))
        pivots = plus(where(column != step, pivots, 0), where(column == step, raised, 0))
        column_of = tl.where(row == chosen, step, column_of)
        row_of = tl.where(column == step, chosen, row_of)
    numbers.store(m, S.inverses, column_of * count + row_of, term, scaled(matrix, scale), inside)
    swaps = tl.sum((inside & (column > column_of) & (row_of < row)).to(tl.int32))
    moduli = tl.sqrt(numbers.abs2(pivots))
    phase = numbers.product([tl.ravel(part / moduli) for part in pivots], 0)
    return tl.sum(tl.log(moduli)) - count * tl.log(scale), scaled(phase, 1 - 2 * (swaps % 2))


@triton.jit
def inverses(m: tl.tuple, S: tl.constexpr) -> None:
    """Invert one matrix, and write the log-modulus and the phase of its determinant."""
    log, phase = invert(m, S, 0)
    numbers.store(m, S.logs, 0, 0, (log,))
    numbers.store(m, S.phases, 0, 0, phase)
