"""The hidden units and the Jastrow factor of a block of terms: their ratios and their updates.

The formulas are those of `models/rbm/ratios.py`. A change is given by `rows`, a tuple with a
tensor for each changed site: the row of the tables that each term sees. Tiles have the axes
(terms, units or sites).
"""

import triton
import triton.language as tl

from vmcshard.kernels.gpu import numbers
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
    g = load(m, S.g, rows[0][:, None], unit)
    for k in tl.static_range(1, len(rows)):
        g = times(g, load(m, S.g, rows[k][:, None], unit))
    return times(u, g)


@triton.jit
def hidden_ratio(m: tl.tuple, S: tl.constexpr, term: tl.tensor, rows: tl.tuple) -> tl.tuple:
    """Return the ratio of the visible biases and the hidden units, or NaN if it is out of range."""
    ratio = numbers.widened(numbers.like(m, S.u, tl.full((S.block, S.width), 1, tl.int32)))
    for first in range(0, S.u.columns, S.width):
        unit = first + tl.arange(0, S.width)[None]
        u = load(m, S.u, term[:, None], unit)
        after, low = plus(_changed(m, S, u, rows, unit), (1,)), numbers.reciprocal(plus(u, (1,)))
        ratio = times(ratio, numbers.widened(times(after, low)))
    whole = numbers.product(ratio, 1)
    for k in tl.static_range(len(rows)):
        whole = times(whole, load(m, S.gains, rows[k], 0))
    whole = numbers.within(whole, 1e150)
    return (tl.sqrt(numbers.abs2(whole)),) if S.modulus else whole


@triton.jit
def update_hidden(m: tl.tuple, S: tl.constexpr, term: tl.tensor, rows: tl.tuple) -> None:
    for first in range(0, S.u.columns, S.width):
        unit = first + tl.arange(0, S.width)[None]
        u = _changed(m, S, load(m, S.u, term[:, None], unit), rows, unit)
        store(m, S.u, term[:, None], unit, numbers.within(u, S.largest_u))


@triton.jit
def jastrow_ratio(m: tl.tuple, S: tl.constexpr, term: tl.tensor, rows: tl.tuple) -> tl.tuple:
    """Return the ratio of the Jastrow factor, from the fields v σ."""
    exponent = numbers.like(m, S.fields, tl.full((S.block,), 0, tl.int32))
    for k in tl.static_range(len(rows)):
        site = site_of(S, rows[k])
        field = load(m, S.fields, term, site)
        for other in tl.static_range(len(rows)):
            coupling = load(m, S.v, site, site_of(S, rows[other]))
            field = plus(field, scaled(coupling, jump_of(S, rows[other]) / 2))
        exponent = plus(exponent, scaled(field, jump_of(S, rows[k])))
    return numbers.exp(numbers.widened(exponent))


@triton.jit
def update_jastrow(m: tl.tuple, S: tl.constexpr, term: tl.tensor, rows: tl.tuple) -> None:
    for first in range(0, S.fields.columns, S.width):
        site = first + tl.arange(0, S.width)[None]
        fields = load(m, S.fields, term[:, None], site)
        for k in tl.static_range(len(rows)):
            row = rows[k][:, None]
            fields = plus(fields, scaled(load(m, S.v, site_of(S, row), site), jump_of(S, row)))
        store(m, S.fields, term[:, None], site, fields)
