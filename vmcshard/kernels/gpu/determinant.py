"""The determinants of a block of terms of a pair product: their ratios and their updates.

The formulas and their symbols are those of `models/pair/ratios.py`. The inverses B of all terms
are too large for registers, so they stream through in tiles with the axes (outer, inner, terms).
Terms are neighbours in memory, so either index of B can be the outer one.

`S.determinants` holds each determinant divided by exp(`S.logs`), or 0 where `renew` must compute
it. `S.left` and `S.right` are scratch vectors, which a loop over the outer index reads from.
"""

import triton
import triton.language as tl

from vmcshard.kernels.gpu import inverse, numbers
from vmcshard.kernels.gpu.factors import jump_of, site_of
from vmcshard.kernels.gpu.numbers import load, minus, plus, read, store, times, total, where


@triton.jit
def _inverse(
    m: tl.tuple, S: tl.constexpr, row: tl.tensor, column: tl.tensor, term: tl.tensor
) -> tl.tuple:
    """Return entries of B, which are zero outside it."""
    return load(m, S.inverses, row * S.ups.rows + column, term, column < S.ups.rows)


@triton.jit
def _contracted(m: tl.tuple, S: tl.constexpr, term: tl.tensor, left: tl.constexpr) -> tl.tuple:
    """Return `S.left` times B if `left` is set, and else B times `S.right`."""
    inner = tl.arange(0, S.side)[None, :, None]
    sums = numbers.like(m, S.f, tl.full((S.depth, S.side, S.block), 0, tl.int32))
    for start in tl.range(0, S.ups.rows, S.depth, loop_unroll_factor=2):
        outer = start + tl.arange(0, S.depth)[:, None, None]
        entries = _inverse(m, S, outer, inner, term) if left else _inverse(m, S, inner, outer, term)
        vector = load(m, S.left if left else S.right, outer, term)
        sums = plus(sums, times(vector, entries))
    return total(sums, 0, True)


@triton.jit
def _exchanged(m: tl.tuple, S: tl.constexpr, term: tl.tensor, rows: tl.tuple) -> tl.tuple:
    """Return the ratio R of an exchange, followed by the numbers from which it was computed."""
    first, second = rows[0][None, None], rows[1][None, None]
    is_up = jump_of(S, first) * S.up < 0
    i, j = site_of(S, tl.where(is_up, first, second)), site_of(S, tl.where(is_up, second, first))
    a, b = read(m, S.places, i, term), read(m, S.places, j, term)
    inner = tl.arange(0, S.side)[None, :, None]
    u = load(m, S.f, read(m, S.ups, inner, term), i)
    store(m, S.left, inner, term, load(m, S.f, j, read(m, S.downs, inner, term)))
    store(m, S.right, inner, term, u)
    row = _inverse(m, S, b, inner, term)
    tl.debug_barrier()
    y = _contracted(m, S, term, True)
    s = minus(load(m, S.f, j, i), total(times(y, u), 1, True))
    x_b, y_a = total(times(row, u), 1, True), total(where(inner == a, y, 0), 1, True)
    corner = _inverse(m, S, b, a, term)
    return plus(times(s, corner), times(x_b, y_a)), (i, j, a, b), (s, corner, x_b, y_a), y, row


@triton.jit
def proposed(m: tl.tuple, S: tl.constexpr, term: tl.tensor, rows: tl.tuple) -> tl.tuple:
    """Return the determinants after the exchange, each on the scale `S.logs` of its term."""
    ratio = _exchanged(m, S, term[None, None], rows)[0]
    return times(load(m, S.determinants, 0, term), [tl.reshape(part, S.block) for part in ratio])


@triton.jit
def update(m: tl.tuple, S: tl.constexpr, terms: tl.tensor, rows: tl.tuple) -> None:
    """Make the exchange in the inverses, the lists and the determinants."""
    term, inner = terms[None, None], tl.arange(0, S.side)[None, :, None]
    ratio, places, scalars, y, row = _exchanged(m, S, term, rows)
    i, j, a, b = places
    s, corner, x_b, y_a = scalars
    x = minus(_contracted(m, S, term, False), (inner == b,))
    y = minus(y, (inner == a,))
    column, over = _inverse(m, S, inner, a, term), numbers.reciprocal(ratio)
    determinants = times(load(m, S.determinants, 0, term), ratio)
    tl.debug_barrier()
    store(m, S.left, inner, term, times(minus(times(corner, x), times(x_b, column)), over))
    store(m, S.right, inner, term, times(plus(times(s, column), times(y_a, x)), over))
    store(m, S.ups, a, term, (j,))
    store(m, S.downs, b, term, (i,))
    store(m, S.places, j, term, (a,))
    store(m, S.places, i, term, (b,))
    # An update loses as many digits as its ratio is far from 1.
    mild = (numbers.size(ratio) > S.least_ratio) & (numbers.size(ratio) < 1 / S.least_ratio)
    store(m, S.determinants, 0, term, where(mild, determinants, 0))
    tl.debug_barrier()
    for start in range(0, S.ups.rows, S.depth):
        outer = start + tl.arange(0, S.depth)[:, None, None]
        after = plus(_inverse(m, S, outer, inner, term), times(load(m, S.left, outer, term), y))
        after = minus(after, times(load(m, S.right, outer, term), row))
        store(m, S.inverses, outer * S.ups.rows + inner, term, after, inner < S.ups.rows)


@triton.jit
def renew(m: tl.tuple, S: tl.constexpr, turn: tl.tensor) -> None:
    """Compute anew the inverse and determinant of the term `turn`, and of those that need it."""
    terms = tl.arange(0, S.padded_terms)
    is_due = (numbers.size(load(m, S.determinants, 0, terms)) == 0) | (terms == turn)
    term = tl.max(tl.where(is_due & (terms < S.terms), terms, -1), 0)
    while term >= 0:
        log, phase = inverse.invert(m, S, term)
        scale = tl.exp(log - read(m, S.logs, 0, term))
        tl.debug_barrier()
        store(m, S.determinants, 0, term, numbers.scaled(phase, scale))
        tl.debug_barrier()
        term = tl.max(tl.where(is_due & (terms < term), terms, -1), 0)
