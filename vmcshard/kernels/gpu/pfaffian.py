"""The Pfaffian of each thread's term: its inverse, its ratio and its update.

The formulas and their symbols are those of `models/pfaffian/updates.py`. All matrices stay in
memory, where terms are neighbours, and the slots share a matrix's columns.

`S.determinants` is as in `determinant.py`. `S.r` has the rows r and y of each changed site in turn,
`S.small` the matrix S and then its inverse, and `S.factor` its Pfaffian. `S.left`, `S.right` and
`S.used` are scratch vectors.
"""

import triton
import triton.language as tl

from vmcshard.kernels.gpu import numbers, threads
from vmcshard.kernels.gpu.factors import site_of
from vmcshard.kernels.gpu.numbers import load, minus, minus_product, read, store, times, where


@triton.jit
def _pivot(
    m: tl.tuple, S: tl.constexpr, matrix: tl.constexpr, side: tl.constexpr, term: tl.tensor
) -> tl.tuple:
    """Return the first unused row, its largest unused column, and how many lie between the two."""
    a, b, between, passed = 0 * term + side, 0 * term, 0 * term, 0 * term
    best = numbers.like(m, matrix, 0 * term - 1)[0]
    for j in range(side):
        is_free = read(m, S.used, j, term) == 0
        is_other, a = is_free & (a < side), tl.where(is_free & (a == side), j, a)
        size = numbers.size(load(m, matrix, a * side + j, term))
        is_better = is_other & ~(size <= best)
        b, between = tl.where(is_better, j, b), tl.where(is_better, passed, between)
        best, passed = tl.where(is_better, size, best), passed + is_other.to(tl.int32)
    return a, b, between


@triton.jit
def _invert(
    m: tl.tuple,
    S: tl.constexpr,
    matrix: tl.constexpr,
    side: tl.constexpr,
    term: tl.tensor,
    least: tl.tensor,
) -> tl.tuple:
    """Invert a matrix in place, as `models.pfaffian.skew` does.

    Return the log-modulus and the phase of its Pfaffian.
    """
    for first in range(0, side, S.slots):
        store(m, S.used, first + threads.slot(S), term, (0 * term,))
    log, phase = (0 * term).to(tl.float64), numbers.widened(numbers.like(m, matrix, 0 * term + 1))
    tl.debug_barrier()
    for _ in range(side // 2):
        a, b, between = _pivot(m, S, matrix, side, term)
        pivot = load(m, matrix, a * side + b, term)
        pivot = where(~(numbers.size(pivot) < least), pivot, least)
        for first in range(0, side, S.slots):
            own = first + threads.slot(S)
            is_rest = (own < side) & (own != a) & (own != b)
            g, h = (
                load(m, matrix, a * side + own, term, is_rest),
                load(m, matrix, b * side + own, term, is_rest),
            )
            store(m, S.left, own, term, minus(g, (own == a,)))
            store(m, S.right, own, term, minus(h, (own == b,)))
        tl.debug_barrier()
        store(m, S.used, b, term, (0 * term + 1,))
        store(m, S.used, a, term, (0 * term + 1,))
        over = numbers.reciprocal(pivot)
        for first in range(0, side, S.slots):
            own = first + threads.slot(S)
            of_h = numbers.scaled(times(load(m, S.left, own, term), over), -1)
            of_g = times(load(m, S.right, own, term), over)
            is_rest = (own < side) & (own != a) & (own != b)
            for row in range(side):
                entry = load(m, matrix, row * side + own, term, is_rest & (row != a) & (row != b))
                entry = minus_product(entry, load(m, S.right, row, term), of_h)
                entry = minus_product(entry, load(m, S.left, row, term), of_g)
                store(m, matrix, row * side + own, term, entry, own < side)
        tl.debug_barrier()
        modulus = tl.sqrt(numbers.abs2(numbers.widened(pivot)))
        unit = numbers.scaled(numbers.widened(pivot), (1 - 2 * (between % 2)) / modulus)
        log, phase = log + tl.log(modulus), times(phase, unit)
    return log, phase


@triton.jit
def _anew(m: tl.tuple, S: tl.constexpr, term: tl.tensor) -> tl.tuple:
    """Compute the inverse of F[o, o], and return the results of `_invert`."""
    side: tl.constexpr = S.orbitals.rows
    for first in range(0, side, S.slots):
        own = first + threads.slot(S)
        column = read(m, S.orbitals, own, term)
        for row in range(side):
            entry = load(m, S.f, read(m, S.orbitals, row, term), column)
            store(m, S.inverses, row * side + own, term, entry, own < side)
    return _invert(m, S, S.inverses, side, term, read(m, S.floor, 0, 0))


@triton.jit
def inverses(m: tl.tuple, S: tl.constexpr) -> None:
    """Invert one matrix, and write the log-modulus and the phase of its Pfaffian."""
    term = 0 * threads.each(S)
    log, phase = _anew(m, S, term)
    store(m, S.logs, 0, term, (log,))
    store(m, S.phases, 0, term, phase)


@triton.jit
def _write_small(m: tl.tuple, S: tl.constexpr, term: tl.tensor, rows: tl.tuple) -> None:
    """Write the matrix S. An unused slot gets the block of a flip that changes nothing."""
    side: tl.constexpr = S.orbitals.rows
    count: tl.constexpr = 2 * len(rows)
    is_first = threads.slot(S) == 0
    for a in tl.static_range(len(rows)):
        for b in tl.static_range(len(rows)):
            i, j = site_of(S, rows[a]), site_of(S, rows[b])
            both = tl.maximum(i, j) < S.fields.rows
            y = where(both, load(m, S.r, (2 * a + 1) * side + j, term), 1.0 * (a == b))
            store(m, S.small, 2 * b * count + 2 * a + 1, term, y, is_first)
            store(m, S.small, (2 * a + 1) * count + 2 * b, term, numbers.scaled(y, -1), is_first)
            entry = load(m, S.inverses, i * side + j, term, both)
            store(m, S.small, 2 * a * count + 2 * b, term, entry, is_first)
            if a <= b:
                z = numbers.like(m, S.f, 0 * term)
                if a < b:
                    for first in range(0, side, S.slots):
                        own = first + threads.slot(S)
                        y = load(m, S.r, (2 * a + 1) * side + own, term, own < side)
                        z = minus_product(z, y, load(m, S.r, 2 * b * side + own, term))
                    ends = read(m, S.orbitals, i, term) ^ 1, read(m, S.orbitals, j, term) ^ 1
                    z = minus(
                        load(m, S.f, ends[0], ends[1], both), threads.column_sum(z, S, S.block)
                    )
                store(m, S.small, (2 * a + 1) * count + 2 * b + 1, term, z, is_first)
                store(
                    m,
                    S.small,
                    (2 * b + 1) * count + 2 * a + 1,
                    term,
                    numbers.scaled(z, -1),
                    is_first,
                )


@triton.jit
def proposed(m: tl.tuple, S: tl.constexpr, term: tl.tensor, rows: tl.tuple) -> tl.tuple:
    """Return the Pfaffians after the flips, each on the scale `S.logs` of its term."""
    side: tl.constexpr = S.orbitals.rows
    for first in range(0, side, S.slots):
        own = first + threads.slot(S)
        for k in tl.static_range(len(rows)):
            site = site_of(S, rows[k])
            empty, is_used = read(m, S.orbitals, site, term) ^ 1, site < S.fields.rows
            entry = load(m, S.f, empty, read(m, S.orbitals, own, term), is_used)
            store(m, S.r, 2 * k * side + own, term, entry, own < side)
    tl.debug_barrier()
    inside = tl.minimum(term, S.terms - 1)
    for first in range(0, side, S.slots):
        own = first + threads.slot(S)
        negatives = [numbers.like(m, S.f, 0 * term) for _ in rows]
        for other in tl.range(side, loop_unroll_factor=S.depth):
            entry = numbers.fetch(m, S.inverses, other * side + tl.minimum(own, side - 1), inside)
            summed = []
            for k in tl.static_range(len(rows)):
                r = numbers.fetch(m, S.r, 2 * k * side + other, inside)
                summed += [minus_product(negatives[k], r, entry)]
            negatives = summed
        for k in tl.static_range(len(rows)):
            y = numbers.scaled(negatives[k], -1)
            store(m, S.r, (2 * k + 1) * side + own, term, y, own < side)
    tl.debug_barrier()
    _write_small(m, S, term, rows)
    log, phase = _invert(m, S, S.small, 2 * len(rows), term, S.tiny)
    ratio = numbers.scaled(phase, tl.exp(log))
    store(m, S.factor, 0, term, ratio)
    return times(load(m, S.determinants, 0, term), ratio)


@triton.jit
def update(m: tl.tuple, S: tl.constexpr, term: tl.tensor, rows: tl.tuple) -> None:
    """Make the flips that `proposed` has seen, in the inverses, orbitals and Pfaffians."""
    side: tl.constexpr = S.orbitals.rows
    count: tl.constexpr = 2 * len(rows)
    ratio = load(m, S.factor, 0, term)
    after = times(load(m, S.determinants, 0, term), ratio)
    sites = [site_of(S, changed) for changed in rows]
    empty = [read(m, S.orbitals, site, term) ^ 1 for site in sites]
    # The rows of G take the places of r and y.
    for first in range(0, side, S.slots):
        own = first + threads.slot(S)
        for k in tl.static_range(len(rows)):
            is_used = (sites[k] < S.fields.rows) & (own < side)
            entry = load(m, S.inverses, sites[k] * side + own, term, is_used)
            y = minus(load(m, S.r, (2 * k + 1) * side + own, term, is_used), (own == sites[k],))
            store(m, S.r, 2 * k * side + own, term, entry, is_used)
            store(m, S.r, (2 * k + 1) * side + own, term, numbers.scaled(y, -1), is_used)
    tl.debug_barrier()
    for k in tl.static_range(len(rows)):
        store(m, S.orbitals, sites[k], term, (empty[k],), sites[k] < S.fields.rows)
    # An update loses as many digits as its ratio is far from 1.
    mild = (numbers.size(ratio) > S.least_ratio) & (numbers.size(ratio) < 1 / S.least_ratio)
    store(m, S.determinants, 0, term, where(mild, after, 0))
    for first in range(0, side, S.slots):
        own = first + threads.slot(S)
        for a in range(0, count, 2):
            one, other = numbers.like(m, S.f, 0 * term), numbers.like(m, S.f, 0 * term)
            for b in range(count):
                g = load(m, S.r, b * side + own, term)
                one = minus_product(one, load(m, S.small, a * count + b, term), g)
                other = minus_product(other, load(m, S.small, (a + 1) * count + b, term), g)
            for row in range(side):
                entry = load(m, S.inverses, row * side + own, term, own < side)
                entry = minus_product(entry, load(m, S.r, a * side + row, term), one)
                entry = minus_product(entry, load(m, S.r, (a + 1) * side + row, term), other)
                store(m, S.inverses, row * side + own, term, entry, own < side)


@triton.jit(noinline=True)
def renew(m: tl.tuple, S: tl.constexpr, turn: tl.tensor) -> None:
    """Compute anew each block of terms that has the term `turn`, or one that needs it."""
    for first in range(0, S.terms, S.block):
        term = first + threads.each(S) % S.block
        is_due = (numbers.size(load(m, S.determinants, 0, term)) == 0) | (term == turn)
        if tl.max(tl.where(is_due & (term < S.terms), 1, 0), 0) > 0:
            log, phase = _anew(m, S, term)
            scale = tl.exp(log - read(m, S.logs, 0, term))
            store(m, S.determinants, 0, term, numbers.scaled(phase, scale))
            tl.debug_barrier()
