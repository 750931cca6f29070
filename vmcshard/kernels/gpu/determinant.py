"""The determinant of each thread's term of a pair product: its ratio and its update.

The formulas and their symbols are those of `models/pair/updates.py`. The inverses B of all terms
are too large for registers, so they stream through. Terms are neighbours in memory, so the slots
can share either the rows of B or its columns.

`S.determinants` holds each determinant divided by exp(`S.logs`), or 0 where `renew` must compute
it. `S.left`, `S.right`, `S.x` and `S.y` are scratch vectors.
"""

import triton
import triton.language as tl

from vmcshard.kernels.gpu import inverse, numbers, threads
from vmcshard.kernels.gpu.factors import jump_of, site_of
from vmcshard.kernels.gpu.numbers import load, minus, minus_product, plus, read, store, times, where


@triton.jit
def _inverse(
    m: tl.tuple, S: tl.constexpr, row: tl.tensor, column: tl.tensor, term: tl.tensor
) -> tl.tuple:
    """Return entries of B, which are zero outside it."""
    return load(m, S.inverses, row * S.ups.rows + column, term, column < S.ups.rows)


@triton.jit
def _multiply(m: tl.tuple, S: tl.constexpr, term: tl.tensor, left: tl.constexpr) -> None:
    """Write y = `S.left` B if `left` is set, and else x = B `S.right`."""
    inside = tl.minimum(term, S.terms - 1)
    for first in range(0, S.ups.rows, S.slots):
        own, negative = first + threads.slot(S), numbers.like(m, S.f, 0 * term)
        kept = tl.minimum(own, S.ups.rows - 1)
        for other in tl.range(S.ups.rows, loop_unroll_factor=S.depth):
            entry = other * S.ups.rows + kept if left else kept * S.ups.rows + other
            factor = numbers.fetch(m, S.left if left else S.right, other, inside)
            negative = minus_product(negative, factor, numbers.fetch(m, S.inverses, entry, inside))
        store(m, S.y if left else S.x, own, term, numbers.scaled(negative, -1))
    tl.debug_barrier()


@triton.jit
def _places(m: tl.tuple, S: tl.constexpr, term: tl.tensor, rows: tl.tuple) -> tl.tuple:
    """Return the sites i and j of an exchange, and their places a and b in the lists."""
    is_up = jump_of(S, rows[0]) * S.up < 0
    i = site_of(S, tl.where(is_up, rows[0], rows[1]))
    j = site_of(S, tl.where(is_up, rows[1], rows[0]))
    return i, j, read(m, S.places, i, term), read(m, S.places, j, term)


@triton.jit
def _ratio(m: tl.tuple, S: tl.constexpr, term: tl.tensor, places: tl.tuple) -> tl.tuple:
    """Return the ratio R and then s, B_ba, x_b and y_a, once y and `S.right` are written."""
    i, j, a, b = places
    s, x_b = numbers.like(m, S.f, 0 * term), numbers.like(m, S.f, 0 * term)
    for first in range(0, S.ups.rows, S.slots):
        own = first + threads.slot(S)
        u = load(m, S.right, own, term)
        s = minus_product(s, load(m, S.y, own, term), u)
        x_b = plus(x_b, times(_inverse(m, S, b, own, term), u))
    entry, corner, y_a = load(m, S.f, j, i), _inverse(m, S, b, a, term), load(m, S.y, a, term)
    s, x_b = plus(threads.column_sum(s, S, S.block), entry), threads.column_sum(x_b, S, S.block)
    return plus(times(s, corner), times(x_b, y_a)), s, corner, x_b, y_a


@triton.jit
def proposed(m: tl.tuple, S: tl.constexpr, term: tl.tensor, rows: tl.tuple) -> tl.tuple:
    """Return the determinants after the exchange, each on the scale `S.logs` of its term."""
    places = _places(m, S, term, rows)
    for first in range(0, S.ups.rows, S.slots):
        own = first + threads.slot(S)
        row = load(m, S.f, places[1], read(m, S.downs, own, term))
        column = load(m, S.f, read(m, S.ups, own, term), places[0])
        store(m, S.left, own, term, row)
        store(m, S.right, own, term, column)
    tl.debug_barrier()
    _multiply(m, S, term, True)
    return times(load(m, S.determinants, 0, term), _ratio(m, S, term, places)[0])


@triton.jit
def _updated(
    m: tl.tuple, S: tl.constexpr, row: tl.tensor, column: tl.tensor, term: tl.tensor, two: tl.tuple
) -> tl.tuple:
    entry = minus_product(_inverse(m, S, row, column, term), load(m, S.left, row, term), two[0])
    return minus_product(entry, load(m, S.right, row, term), two[1])


@triton.jit
def update(m: tl.tuple, S: tl.constexpr, term: tl.tensor, rows: tl.tuple) -> None:
    """Make the exchange that `proposed` has seen, in the inverses, lists and determinants."""
    i, j, a, b = _places(m, S, term, rows)
    ratio, s, corner, x_b, y_a = _ratio(m, S, term, (i, j, a, b))
    determinants, over = times(load(m, S.determinants, 0, term), ratio), numbers.reciprocal(ratio)
    _multiply(m, S, term, False)
    for first in range(0, S.ups.rows, S.slots):
        own = first + threads.slot(S)
        x, column = minus(load(m, S.x, own, term), (own == b,)), _inverse(m, S, own, a, term)
        store(m, S.left, own, term, times(minus(times(x_b, column), times(corner, x)), over))
        store(m, S.right, own, term, times(plus(times(s, column), times(y_a, x)), over))
    store(m, S.ups, a, term, (j,))
    store(m, S.downs, b, term, (i,))
    store(m, S.places, j, term, (a,))
    store(m, S.places, i, term, (b,))
    # An update loses as many digits as its ratio is far from 1.
    mild = (numbers.size(ratio) > S.least_ratio) & (numbers.size(ratio) < 1 / S.least_ratio)
    store(m, S.determinants, 0, term, where(mild, determinants, 0))
    tl.debug_barrier()
    for first in range(0, S.ups.rows, S.slots):
        own = first + threads.slot(S)
        two = minus(load(m, S.y, own, term), (own == a,)), _inverse(m, S, b, own, term)
        for start in range(0, S.ups.rows, S.depth):
            others = threads.strided(start, 1, S.depth)
            after = [_updated(m, S, other, own, term, two) for other in others]
            for k in tl.static_range(len(others)):
                store(m, S.inverses, others[k] * S.ups.rows + own, term, after[k], own < S.ups.rows)


@triton.jit
def renew(m: tl.tuple, S: tl.constexpr, turn: tl.tensor) -> None:
    """Compute anew the inverse and determinant of the term `turn`, and of those that need it."""
    for first in range(0, S.terms, S.threads):
        terms = first + threads.each(S)
        is_due = (numbers.size(load(m, S.determinants, 0, terms)) == 0) | (terms == turn)
        term = tl.max(tl.where(is_due & (terms < S.terms), terms, -1), 0)
        while term >= 0:
            log, phase = inverse.invert(m, S, term)
            scale = tl.exp(log - read(m, S.logs, 0, term))
            tl.debug_barrier()
            store(m, S.determinants, 0, term, numbers.scaled(phase, scale))
            tl.debug_barrier()
            term = tl.max(tl.where(is_due & (terms < term), terms, -1), 0)
