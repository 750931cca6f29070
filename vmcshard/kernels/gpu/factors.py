"""The hidden units and the Jastrow factor of each thread's term: their ratios and their updates.

The formulas are those of `models/rbm/ratios.py`. A change is given by `rows`, a tuple with a
tensor for each changed site: the row of the tables that each term sees.
"""

import triton
import triton.language as tl

from vmcshard.kernels.gpu import numbers, threads
from vmcshard.kernels.gpu.numbers import load, plus, scaled, store, times


@triton.jit
def site_of(S: tl.constexpr, row: tl.tensor) -> tl.tensor:
    """Return the site that a row of the tables changes."""
    return row // (2 * S.local_size - 1)


@triton.jit
def jump_of(S: tl.constexpr, row: tl.tensor) -> tl.tensor:
    """Return the amount that a row of the tables adds to the spin of its site."""
    return S.spacing * (row % (2 * S.local_size - 1) - (S.local_size - 1))


@triton.jit
def _changed(
    m: tl.tuple, S: tl.constexpr, u: tl.tuple, rows: tl.tuple, unit: tl.tensor
) -> tl.tuple:
    """Return u = exp(−2θ) after the change."""
    g = load(m, S.g, rows[0], unit)
    for k in tl.static_range(1, len(rows)):
        g = times(g, load(m, S.g, rows[k], unit))
    return times(u, g)


@triton.jit
def hidden_ratio(m: tl.tuple, S: tl.constexpr, term: tl.tensor, rows: tl.tuple) -> tl.tuple:
    """Return the ratio of the visible biases and the hidden units, or NaN if it is out of range."""
    ratio = numbers.widened(numbers.like(m, S.u, 0 * term + 1))
    for first in range(0, S.u.rows, S.slots * S.units_at_once):
        for k in tl.static_range(tl.constexpr(S.units_at_once)):
            unit = first + k * S.slots + threads.slot(S)
            u = load(m, S.u, unit, term)
            after = plus(_changed(m, S, u, rows, unit), (1,))
            ratio = times(ratio, numbers.widened(times(after, numbers.reciprocal(plus(u, (1,))))))
    whole = threads.column_product(ratio, S, S.block)
    for k in tl.static_range(len(rows)):
        whole = times(whole, load(m, S.gains, rows[k], 0))
    whole = numbers.within(whole, 1e150)
    return (tl.sqrt(numbers.abs2(whole)),) if S.modulus else whole


@triton.jit
def update_hidden(m: tl.tuple, S: tl.constexpr, term: tl.tensor, rows: tl.tuple) -> None:
    for first in range(0, S.u.rows, S.slots * S.units_at_once):
        units = threads.strided(first + threads.slot(S), S.slots, S.units_at_once)
        after = [_changed(m, S, load(m, S.u, unit, term), rows, unit) for unit in units]
        for k in tl.static_range(len(units)):
            store(m, S.u, units[k], term, numbers.within(after[k], S.largest_u))


@triton.jit
def jastrow_ratio(m: tl.tuple, S: tl.constexpr, term: tl.tensor, rows: tl.tuple) -> tl.tuple:
    """Return the ratio of the Jastrow factor, from the fields v σ."""
    exponent = numbers.like(m, S.fields, 0 * term)
    for k in tl.static_range(len(rows)):
        site = site_of(S, rows[k])
        field = load(m, S.fields, site, term)
        for other in tl.static_range(len(rows)):
            coupling = load(m, S.v, site, site_of(S, rows[other]))
            field = plus(field, scaled(coupling, jump_of(S, rows[other]) / 2))
        exponent = plus(exponent, scaled(field, jump_of(S, rows[k])))
    return numbers.exp(numbers.widened(exponent))


@triton.jit
def _field_after(
    m: tl.tuple, S: tl.constexpr, term: tl.tensor, rows: tl.tuple, site: tl.tensor
) -> tl.tuple:
    field = load(m, S.fields, site, term)
    for k in tl.static_range(len(rows)):
        field = plus(field, scaled(load(m, S.v, site_of(S, rows[k]), site), jump_of(S, rows[k])))
    return field


@triton.jit
def update_jastrow(m: tl.tuple, S: tl.constexpr, term: tl.tensor, rows: tl.tuple) -> None:
    for first in range(0, S.fields.rows, S.slots * S.sites_at_once):
        sites = threads.strided(first + threads.slot(S), S.slots, S.sites_at_once)
        after = [_field_after(m, S, term, rows, site) for site in sites]
        for k in tl.static_range(len(sites)):
            store(m, S.fields, sites[k], term, after[k])
