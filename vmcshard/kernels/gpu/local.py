"""The inner loops of local values and of Jacobians, which run over many samples at once."""

import triton
import triton.language as tl

from vmcshard.kernels.gpu import numbers, threads
from vmcshard.kernels.gpu.numbers import fetch, load, plus, read, store, times


@triton.jit
def _rows(m: tl.tuple, S: tl.constexpr, change: tl.tensor, own: tl.tensor) -> tl.tuple:
    """Return the row of the table g for each site of a change."""
    return [read(m, S.rows, site, own) for site in threads.strided(change * S.sites, 1, S.sites)]


@triton.jit
def _times_unit(
    m: tl.tuple,
    S: tl.constexpr,
    products: tl.tuple,
    changes: tl.tuple,
    u: tl.tuple,
    unit: tl.tensor,
) -> tl.tuple:
    """Multiply each change's product by (1 + u g) / (1 + u) of one hidden unit."""
    low = numbers.reciprocal(plus(u, (1,)))
    high, found = numbers.scaled(times(u, low), -1), ()
    for c in tl.static_range(len(changes)):
        g = fetch(m, S.g, changes[c][0], unit)
        for k in tl.static_range(1, tl.constexpr(S.sites)):
            g = times(g, fetch(m, S.g, changes[c][k], unit))
        found += (times(products[c], numbers.minus_product(low, high, g)),)
    return found


@triton.jit
def hidden_products(m: tl.tuple, S: tl.constexpr) -> None:
    """Write Π (1 + u g) / (1 + u) over the hidden units, for a few changes of each thread's sample.

    Neighbouring threads have the same term and change, so they read nearly the same entries of g.
    """
    program, thread, count = tl.program_id(0), threads.each(S), S.products.rows
    own = tl.minimum(program // S.groups * S.threads + thread, S.u.rows - 1)
    numbered = threads.strided(program % S.groups * count, 1, S.products.rows)
    changes = [_rows(m, S, change, own) for change in numbered]
    ones = [numbers.like(m, S.u, 0 * thread + 1) for _ in numbered]
    wholes = [numbers.widened(one) for one in ones]
    # A product over all units could leave the range of single precision.
    for first in range(0, S.u.columns, S.span):
        parts, joined = ones, ()
        for unit in tl.range(first, min(first + S.span, S.u.columns), loop_unroll_factor=2):
            parts = _times_unit(m, S, parts, changes, fetch(m, S.u, own, unit), unit)
        for c in tl.static_range(len(parts)):
            joined += (times(wholes[c], numbers.within(parts[c], S.largest)),)
        wholes = joined
    for c in tl.static_range(len(wholes)):
        store(m, S.products, c, thread, wholes[c])


@triton.jit
def pair_gradients(m: tl.tuple, S: tl.constexpr) -> None:
    """Write one sample's ∂ log ψ/∂f_ij = Σ share · B_ba over the terms, in row j and column i.

    `S.as_up` holds the place a of each site in a term's list U, and `S.as_down` that in D. Both
    are −1 for a site of the other list.
    """
    count: tl.constexpr = S.inverses.columns
    for first in range(0, S.sums.rows * S.sums.columns, S.threads):
        entry = first + threads.each(S)
        j, i, sums = (
            entry // S.sums.columns,
            entry % S.sums.columns,
            numbers.like(m, S.sums, 0 * entry),
        )
        for term in tl.range(S.shares.columns, loop_unroll_factor=8):
            a, b = read(m, S.as_up, term, i), read(m, S.as_down, term, j)
            found = load(m, S.inverses, term * count + b, a, (a | b) >= 0)
            sums = plus(sums, times(fetch(m, S.shares, 0, term), found))
        store(m, S.sums, j, i, sums)
