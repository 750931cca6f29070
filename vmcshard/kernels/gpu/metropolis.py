"""Whole sweeps of one Metropolis chain, for a sum of terms that are products of factors.

Every RBM, pair product and Pfaffian has this form. A term is its entry of `S.values`, times that of
`S.determinants` if there are any. A chain's cache stays in its row of the buffers, so it need not
fit in registers, and a barrier stands between each write and its readers.
"""

import triton
import triton.language as tl

from vmcshard.kernels.gpu import determinant, factors, moves, numbers, pfaffian, threads
from vmcshard.kernels.gpu.numbers import load, read, store, times


@triton.jit
def _seen(m: tl.tuple, S: tl.constexpr, change: tl.tuple, term: tl.tensor) -> tl.tuple:
    """Return the rows of the tables that each term sees for the rows of a change."""
    return [read(m, S.seen, row, term) for row in change]


@triton.jit
def _weight(S: tl.constexpr, sums: tl.tuple, sizes: tl.tensor) -> tl.tensor:
    """Return |ψ|² from partial sums of the terms and of their sizes."""
    weight = numbers.abs2(numbers.total((sums[0],) if S.real else sums, 0))
    # Where the terms cancel, ψ gets the tiny value of `models.projected.is_node`.
    noise = S.eps * tl.sum(sizes, 0)
    return tl.where(weight <= 16 * noise * noise, 1e-12 * noise * noise, weight)


# Triton compiles functions that stay apart several times as fast as one long one.
@triton.jit(noinline=True)
def _ratio(m: tl.tuple, S: tl.constexpr, change: tl.tuple) -> tl.tensor:
    """Return |ψ(σ')/ψ(σ)|², or NaN if it is out of range, and write the terms' new values.

    The values start on the scale on which |ψ(σ)| is 1, and `_commit` keeps them on it. Only a
    determinant that is computed anew can change that, so only then is ψ(σ) summed as well.
    """
    sums = numbers.like(m, S.values, 0 * threads.each(S))
    sizes = (0 * threads.each(S)).to(tl.float64)
    old_sums, old_sizes = sums, sizes
    for first in range(0, S.terms, S.block):
        term = first + threads.each(S) % S.block
        rows, value = _seen(m, S, change, term), load(m, S.values, 0, term)
        counts = (term < S.terms) & (threads.slot(S) == 0)
        if S.f is not None:
            old = times(value, load(m, S.determinants, 0, term, counts))
            old_sums, old_sizes = numbers.plus(old_sums, old), old_sizes + numbers.size(old)
            value = value if S.is_pfaffian else numbers.scaled(value, -1)
        for k in tl.static_range(len(change)):
            value = times(value, load(m, S.signs, change[k], term))
        if S.u is not None:
            value = times(value, factors.hidden_ratio(m, S, term, rows))
        if S.v is not None:
            value = times(value, factors.jastrow_ratio(m, S, term, rows))
        store(m, S.proposed, 0, term, value)
        if S.is_pfaffian:
            value = times(value, pfaffian.proposed(m, S, term, rows))
        elif S.f is not None:
            value = times(value, determinant.proposed(m, S, term, rows))
        value = numbers.where(counts, value, 0)
        sums, sizes = numbers.plus(sums, value), sizes + numbers.size(value)
    ratio = _weight(S, sums, sizes)
    if S.f is not None:
        ratio /= _weight(S, old_sums, old_sizes)
    ratio = tl.where((ratio > 0) & (ratio < float("inf")), ratio, float("nan"))
    # Threads may round a reduction differently, and all must take the same branch. They share one
    # thread's result.
    store(m, S.ratio, 0, 0, (ratio,))
    tl.debug_barrier()
    return read(m, S.ratio, 0, 0)


@triton.jit(noinline=True)
def _commit(m: tl.tuple, S: tl.constexpr, change: tl.tuple, ratio: tl.tensor) -> None:
    """Move the cache to the configuration that `_ratio` has just seen."""
    for first in range(0, S.terms, S.block):
        term = first + threads.each(S) % S.block
        rows, value = _seen(m, S, change, term), load(m, S.proposed, 0, term)
        store(m, S.values, 0, term, numbers.scaled(value, 1 / tl.sqrt(ratio)))
        if S.u is not None:
            factors.update_hidden(m, S, term, rows)
        if S.v is not None:
            factors.update_jastrow(m, S, term, rows)
        if S.is_pfaffian:
            pfaffian.update(m, S, term, rows)
        elif S.f is not None:
            determinant.update(m, S, term, rows)


@triton.jit
def sweeps(m: tl.tuple, S: tl.constexpr) -> None:
    """Make `S.sweeps` sweeps, and write the levels after each and the number of acceptances."""
    memory, power = read(m, S.memory, 0, tl.arange(0, S.words)), read(m, S.power, 0, 0)
    accepted, sweep = tl.zeros((), tl.float64), tl.zeros((), tl.int32)
    while sweep < read(m, S.sweeps, 0, 0):
        for number in range(S.move_bits.columns):
            uniform = read(m, S.accept_bits, sweep, number).to(tl.uint32).to(tl.float64)
            bits = read(m, S.move_bits, sweep, number)
            sites, steps, hastings, after = moves.propose(m, S, memory, bits)
            change, levels = (), ()
            for k in tl.static_range(len(sites)):
                change += (sites[k] * (2 * S.local_size - 1) + S.local_size - 1 + steps[k],)
                levels += (read(m, S.levels, 0, sites[k]) + steps[k],)
            if hastings > 0:
                ratio = _ratio(m, S, change)
                accepted = tl.where(ratio == ratio, accepted, ratio)
                if (uniform + 0.5) * 2.0**-32 < tl.exp(power / 2 * tl.log(ratio)) * hastings:
                    _commit(m, S, change, ratio)
                    for k in tl.static_range(len(sites)):
                        store(m, S.levels, 0, sites[k], (levels[k],))
                    memory, accepted = after, accepted + 1
                tl.debug_barrier()
            if S.f is not None:
                # The terms take turns, one a sweep, and the next launch renews all of them.
                turn = tl.where(number == S.move_bits.columns - 1, sweep % S.terms, -1)
                if S.is_pfaffian:
                    pfaffian.renew(m, S, turn)
                else:
                    determinant.renew(m, S, turn)
        for first in range(0, S.levels.columns, S.threads):
            site = first + threads.each(S)
            store(m, S.samples, sweep, site, load(m, S.levels, 0, site))
        sweep += 1
    store(m, S.accepted, 0, 0, (accepted,))
