"""The inverse of one term's matrix f[U, D], by Gauss-Jordan elimination in registers.

The work is done on the transpose, whose rows are dealt to the lanes of a warp and whose columns to
the warps. A thread holds a tuple of columns, and each of them is a tuple of rows. Registers cannot
be indexed, so the columns rotate, and the pivot's column is always a warp's first.

Rows are neither swapped nor divided by their pivots until the result is written.
"""

import triton
import triton.language as tl

from vmcshard.kernels.gpu import numbers, threads
from vmcshard.kernels.gpu.numbers import choose, load, read, store, times, where
from vmcshard.kernels.gpu.threads import WARP

_UNUSED = tl.constexpr(1 << 12)


@triton.jit
def _row(column: tl.tuple, S: tl.constexpr, row: tl.tensor) -> tl.tuple:
    """Give each thread the entry of its warp's column in this row."""
    entry = column[0]
    for k in tl.static_range(1, len(column)):
        entry = choose(row // WARP == k, column[k], entry)
    return threads.from_lane(entry, S, row % WARP)


@triton.jit
def _largest(column: tl.tuple, S: tl.constexpr, rows: tl.tuple, steps: tl.tuple) -> tl.tensor:
    """Return the unused row with the largest entry, found in a single reduction.

    Positive floats sort like their bits, and the row's number replaces the lowest of these.
    """
    best = tl.zeros_like(rows[0]) - 1
    for k in tl.static_range(len(rows)):
        bits = tl.abs(numbers.size(column[k]).to(tl.float32)).to(tl.int32, bitcast=True)
        is_free = (steps[k] == _UNUSED) & (rows[k] < S.ups.rows)
        best = tl.maximum(best, tl.where(is_free, (bits & -256) | rows[k], -1))
    return threads.warp_max(best, S) & 255


@triton.jit
def _eliminated(column: tl.tuple, multiples: tl.tuple, entry: tl.tuple) -> tl.tuple:
    found = ()
    for k in tl.static_range(len(column)):
        found += (numbers.minus_product(column[k], multiples[k], entry),)
    return found


@triton.jit
def _step(
    matrix: tl.tuple,
    S: tl.constexpr,
    rows: tl.tuple,
    done: tl.tuple,
    step: tl.tensor,
    warp: tl.tensor,
) -> tl.tuple:
    """Replace the column `step`, which `warp` holds, by one of the inverse.

    `done` holds the step and the pivot of each row, the least pivot, and a count of swaps.
    """
    steps, pivots, least, swaps = done
    is_mine = threads.each(S) // WARP == warp
    column = [threads.column_sum(where(is_mine, entry, 0), S, WARP) for entry in matrix[0]]
    chosen = _largest(column, S, rows, steps)
    pivot = _row(column, S, chosen)
    pivot = where(~(numbers.size(pivot) < least), pivot, least)
    over, multiples, first, new_steps, new_pivots = numbers.reciprocal(pivot), (), (), (), ()
    for k in tl.static_range(len(rows)):
        is_chosen = rows[k] == chosen
        swaps += ((steps[k] == _UNUSED) & (rows[k] < chosen)).to(tl.int32)
        multiples += (where(~is_chosen, times(column[k], over), 0),)
        first += (where(~is_mine, matrix[0][k], is_chosen.to(least.dtype)),)
        new_steps += (tl.where(is_chosen, step, steps[k]),)
        new_pivots += (choose(is_chosen, pivot, pivots[k]),)
    after = [_eliminated(one, multiples, _row(one, S, chosen)) for one in [first] + matrix[1:]]
    return after, (new_steps, new_pivots, least, swaps)


@triton.jit
def _either(condition: tl.tensor, a: tl.tuple, b: tl.tuple) -> tl.tuple:
    """Return the column a if the condition holds, and else the column b."""
    found = ()
    for k in tl.static_range(len(a)):
        found += (choose(condition, a[k], b[k]),)
    return found


@triton.jit
def _loaded(m: tl.tuple, S: tl.constexpr, term: tl.tensor, rows: tl.tuple) -> tl.tuple:
    """Return this thread's part of the matrix, and the size of the matrix's largest entry."""
    count: tl.constexpr = S.ups.rows
    warps: tl.constexpr = S.threads // WARP
    zeros = [numbers.like(m, S.f, 0 * row) for row in rows]
    matrix = [zeros for _ in threads.strided(rows[0], 0, (count + warps - 1) // warps)]
    largest = zeros[0][0]
    # The time that Triton takes to compile grows as the cube of a loop's unrolled length.
    for first in range(0, count, warps):
        column, entries = first + threads.each(S) // WARP, ()
        for k in tl.static_range(len(rows)):
            up, down = read(m, S.ups, column, term), read(m, S.downs, rows[k], term)
            entries += (load(m, S.f, up, down, tl.maximum(rows[k], column) < count),)
            largest = tl.maximum(largest, numbers.size(entries[k]))
        placed = []
        for c in tl.static_range(len(matrix)):
            placed += [_either(column // warps == c, entries, matrix[c])]
        matrix = placed
    return matrix, tl.max(largest)


@triton.jit(noinline=True)
def invert(m: tl.tuple, S: tl.constexpr, term: tl.tensor) -> tl.tuple:
    """Write the inverse of the term's matrix, and return its determinant's log-modulus and phase.

    A pivot below `S.least_pivot` of the largest entry is raised to that. `S.order` is scratch.
    """
    count: tl.constexpr = S.ups.rows
    warps: tl.constexpr = S.threads // WARP
    thread = threads.each(S)
    rows = threads.strided(thread % WARP, WARP, (count + WARP - 1) // WARP)
    matrix, largest = _loaded(m, S, term, rows)
    ones = [numbers.like(m, S.f, 0 * row + 1) for row in rows]
    least = S.least_pivot * largest + S.tiny
    done = [0 * row + _UNUSED for row in rows], ones, least, 0 * thread
    for first in range(0, count, warps):
        for step in range(first, min(first + warps, count)):
            matrix, done = _step(matrix, S, rows, done, step, step - first)
        matrix = matrix[1:] + matrix[:1]
    steps, pivots, _, swaps = done
    logs, phases = (0 * thread).to(tl.float64), numbers.widened(ones[0])
    for k in tl.static_range(len(rows)):
        store(m, S.order, steps[k], 0, (rows[k],), thread < WARP)
        modulus = tl.sqrt(numbers.abs2(numbers.widened(pivots[k])))
        logs, phases = logs + tl.log(modulus), times(phases, numbers.scaled(pivots[k], 1 / modulus))
    tl.debug_barrier()
    overs = [numbers.reciprocal(pivot) for pivot in pivots]
    for first in range(0, count, warps):
        column, entries = first + thread // WARP, matrix[0]
        for c in tl.static_range(1, len(matrix)):
            entries = _either(column // warps == c, matrix[c], entries)
        start = read(m, S.order, column, 0) * count
        for k in tl.static_range(len(rows)):
            inside = tl.maximum(column, steps[k]) < count
            store(m, S.inverses, start + steps[k], term, times(entries[k], overs[k]), inside)
    phases = where(thread < WARP, numbers.scaled(phases, 1 - 2 * (swaps % 2)), 1)
    return tl.sum(tl.where(thread < WARP, logs, 0)), numbers.product(phases, 0)


@triton.jit
def inverses(m: tl.tuple, S: tl.constexpr) -> None:
    """Invert one matrix, and write the log-modulus and the phase of its determinant."""
    log, phase = invert(m, S, 0)
    store(m, S.logs, 0, 0, (log,))
    store(m, S.phases, 0, 0, phase)
