"""Whole sweeps of one Metropolis chain, for a sum of terms that are products of factors.

Every RBM and pair product has this form. A term is its value in `S.values`, times its determinant
if it has one. The values are kept on the scale on which |ψ| is 1. All of a chain's cache stays in
its row of the buffers, so no model is too large; a barrier stands between a write and its readers.
"""

import triton
import triton.language as tl

from vmcshard.kernels.gpu import determinant, factors, moves, numbers
from vmcshard.kernels.gpu.numbers import load, read, store, times


@triton.jit
def _seen(m: tl.tuple, S: tl.constexpr, change: tl.tuple, term: tl.tensor) -> tl.tuple:
    """Return the rows of the tables that each term sees for the rows of a change."""
    return [read(m, S.rows, row, term) for row in change]


@triton.jit
def _ratio(m: tl.tuple, S: tl.constexpr, change: tl.tuple) -> tl.tensor:
    """Return |ψ(σ')/ψ(σ)|², or NaN if it is out of range, and write the terms' new values."""
    sums = numbers.like(m, S.values, tl.full((S.block,), 0, tl.int32))
    sizes = tl.full((S.block,), 0, tl.float64)
    for first in range(0, S.terms, S.block):
        term = first + tl.arange(0, S.block)
        rows, value = _seen(m, S, change, term), load(m, S.values, 0, term)
        for k in tl.static_range(len(change)):
            value = times(value, load(m, S.signs, change[k], term))
        if S.u is not None:
            value = times(value, factors.hidden_ratio(m, S, term, rows))
        if S.v is not None:
            value = times(value, factors.jastrow_ratio(m, S, term, rows))
        if S.f is not None:
            value = numbers.scaled(value, -1)
        store(m, S.proposed, 0, term, value)
        if S.f is not None:
            value = times(value, determinant.proposed(m, S, term, rows))
        value = numbers.where(term < S.terms, value, 0)
        sums, sizes = numbers.plus(sums, value), sizes + numbers.size(value)
    ratio = numbers.abs2(numbers.total((sums[0],) if S.real else sums, 0))
    # Where the terms cancel, ψ gets the tiny value of `models.projected.is_node`.
    noise = S.eps * tl.sum(sizes, 0)
    ratio = tl.where(ratio <= 16 * noise * noise, 1e-12 * noise * noise, ratio)
    return tl.where((ratio > 0) & (ratio < float("inf")), ratio, float("nan"))


@triton.jit
def _commit(m: tl.tuple, S: tl.constexpr, change: tl.tuple, ratio: tl.tensor) -> None:
    """Move the cache to the configuration that `_ratio` has just seen."""
    for first in range(0, S.terms, S.block):
        term = first + tl.arange(0, S.block)
        rows, value = _seen(m, S, change, term), load(m, S.proposed, 0, term)
        store(m, S.values, 0, term, numbers.scaled(value, 1 / tl.sqrt(ratio)))
        if S.u is not None:
            factors.update_hidden(m, S, term, rows)
        if S.v is not None:
            factors.update_jastrow(m, S, term, rows)
        if S.f is not None:
            determinant.update(m, S, term, rows)


@triton.jit
def sweeps(m: tl.tuple, S: tl.constexpr) -> None:
    """Make `S.count` sweeps, and write the levels after each and the number of acceptances."""
    memory, power = read(m, S.memory, 0, tl.arange(0, S.words)), read(m, S.power, 0, 0)
    accepted, sweep = tl.zeros((), tl.float64), tl.zeros((), tl.int32)
    while sweep < read(m, S.count, 0, 0):
        for number in range(S.upper.columns):
            uniform = read(m, S.lower, sweep, number).to(tl.uint32).to(tl.float64)
            bits = read(m, S.upper, sweep, number)
            sites, steps, hastings, after = moves.propose(m, S, memory, bits)
            change, levels = (), ()
            for k in tl.static_range(len(sites)):
                change += (sites[k] * (2 * S.local_size - 1) + S.local_size - 1 + steps[k],)
                levels += (read(m, S.levels, 0, sites[k]) + steps[k],)
            if hastings > 0:
                ratio = _ratio(m, S, change)
                accepted = tl.where(ratio == ratio, accepted, ratio)
                if (uniform + 0.5) * 2.0**-32 < tl.exp(power / 2 * tl.log(ratio)) * hastings:
                    tl.debug_barrier()
                    _commit(m, S, change, ratio)
                    for k in tl.static_range(len(sites)):
                        store(m, S.levels, 0, sites[k], (levels[k],))
                    memory, accepted = after, accepted + 1
                tl.debug_barrier()
        for first in range(0, S.levels.columns, S.block * S.width):
            site = first + tl.arange(0, S.block * S.width)
            store(m, S.samples, sweep, site, load(m, S.levels, 0, site))
        sweep += 1
    store(m, S.accepted, 0, 0, (accepted,))
