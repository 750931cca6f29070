"""A whole interval of one walker under a Jastrow factor, as `walkers/interval.py` follows it.

The threads share the Hamiltonian's changes. Their tables have a column for each change, and the
padding has the shift 0 and the weight 0.
"""

import triton
import triton.language as tl

from vmcshard.kernels.gpu import threads
from vmcshard.kernels.gpu.numbers import read, store

_MOST_DELAY = tl.constexpr(64)  # as in `walkers/interval.py`, which this layer cannot import
_ROTATIONS = tl.constexpr((13, 15, 26, 6, 17, 29, 16, 24))


@triton.jit
def _zeros(S: tl.constexpr) -> tl.tensor:
    return (0 * threads.each(S)).to(tl.float64)


@triton.jit
def _uniform(m: tl.tuple, S: tl.constexpr, counter: tl.tensor) -> tl.tuple:
    """Return two numbers in (0, 1), from the words of `jax.random.fold_in(key, counter)`."""
    high, low = read(m, S.key, 0, 0).to(tl.uint32), read(m, S.key, 0, 1).to(tl.uint32)
    schedule = high, low, high ^ low ^ 0x1BD11BDA
    a, b = high, counter.to(tl.uint32) + low
    for turn in tl.static_range(1, 21):
        a += b
        b = ((b << _ROTATIONS[(turn - 1) % 8]) | (b >> (32 - _ROTATIONS[(turn - 1) % 8]))) ^ a
        if turn % 4 == 0:
            a += schedule[turn // 4 % 3]
            b += schedule[(turn // 4 + 1) % 3] + turn // 4
    return (a.to(tl.float64) + 0.5) * 2.0**-32, (b.to(tl.float64) + 0.5) * 2.0**-32


@triton.jit
def _steps(m: tl.tuple, S: tl.constexpr, change: tl.tensor) -> tl.tuple:
    """Return the sites of a change, their levels after it, and the steps that lead there."""
    sites, levels, steps = (), (), ()
    for k in tl.static_range(tl.constexpr(S.sites.rows)):
        site = read(m, S.sites, k, change)
        level = read(m, S.levels, 0, site)
        after = (level + read(m, S.shifts, k, change)) % S.polynomials.rows
        sites += (site,)
        levels += (after,)
        steps += ((after - level).to(tl.float64),)
    return sites, levels, steps


@triton.jit
def _rate(m: tl.tuple, S: tl.constexpr, change: tl.tensor) -> tl.tensor:
    """Return |H_σσ'| g(σ')/g(σ) for each thread's change."""
    factors: tl.constexpr = S.rows.rows // S.weights.rows
    element = _zeros(S)
    for piece in range(S.weights.rows):
        product = read(m, S.weights, piece, change)
        for k in tl.static_range(factors):
            product *= read(m, S.features, 0, read(m, S.rows, piece * factors + k, change))
        element += product
    sites, _, steps = _steps(m, S, change)
    log = _zeros(S)
    for k in tl.static_range(len(sites)):
        field = read(m, S.fields, 0, sites[k])
        for j in tl.static_range(len(sites)):
            field += read(m, S.v, sites[k], sites[j]) * steps[j] / 2
        log += steps[k] * field
    size = tl.abs(element)
    return tl.where(size > read(m, S.floors, 0, change), size * tl.exp(log), 0)


@triton.jit
def _evaluate(m: tl.tuple, S: tl.constexpr) -> tl.tuple:
    """Write the rate of every change, and return the local energy and the sum of the rates."""
    diagonal, total = _zeros(S), _zeros(S)
    for first in range(0, S.diagonal_weights.columns, S.threads):
        term = first + threads.each(S)
        product = read(m, S.diagonal_weights, 0, term)
        for k in tl.static_range(tl.constexpr(S.diagonal_rows.rows)):
            product *= read(m, S.features, 0, read(m, S.diagonal_rows, k, term))
        diagonal += product
    for first in range(0, S.rates.columns, S.threads):
        rate = _rate(m, S, first + threads.each(S))
        store(m, S.rates, 0, first + threads.each(S), (rate,))
        total += rate
    # Threads may round a reduction differently, and all must take the same branch.
    store(m, S.sums, 0, 0, (tl.sum(diagonal - total, 0),))
    store(m, S.sums, 0, 1, (tl.sum(total, 0),))
    tl.debug_barrier()
    return read(m, S.sums, 0, 0), read(m, S.sums, 0, 1)


@triton.jit
def _choose(m: tl.tuple, S: tl.constexpr, target: tl.tensor) -> tl.tensor:
    """Return the last change with a rate before which the rates add up to less than `target`."""
    before, chosen = tl.zeros((), tl.float64), 0 * threads.each(S)
    for first in range(0, S.rates.columns, S.threads):
        change = first + threads.each(S)
        rate = read(m, S.rates, 0, change)
        is_due = (before + tl.cumsum(rate, 0) - rate < target) & (rate > 0)
        chosen, before = tl.where(is_due, change, chosen), before + tl.sum(rate, 0)
    return tl.max(chosen, 0)


@triton.jit
def _hop(m: tl.tuple, S: tl.constexpr, change: tl.tensor) -> None:
    """Make a change, and bring the fields and the features up to date."""
    sites, levels, steps = _steps(m, S, change)
    count: tl.constexpr = S.levels.columns
    tl.debug_barrier()
    for first in range(0, count, S.threads):
        site = first + threads.each(S)
        field = read(m, S.fields, 0, site)
        for k in tl.static_range(len(sites)):
            field += read(m, S.v, sites[k], site) * steps[k]
        store(m, S.fields, 0, site, (field,))
    for k in tl.static_range(len(sites)):
        store(m, S.levels, 0, sites[k], (levels[k],))
        for degree in range(1, S.polynomials.rows):
            feature = read(m, S.polynomials, degree, levels[k])
            store(m, S.features, 0, (degree - 1) * count + sites[k], (feature,), sites[k] < count)
    tl.debug_barrier()


@triton.jit
def interval(m: tl.tuple, S: tl.constexpr) -> None:
    """Follow one interval, and write the levels, the weight's logarithm and the number of hops."""
    left, log_weight = read(m, S.length, 0, 0), tl.zeros((), tl.float64)
    hops = tl.zeros((), tl.int32)
    while left > 0:
        energy, total = _evaluate(m, S)
        waiting, choosing = _uniform(m, S, hops)
        wanted = total + (energy - read(m, S.reference, 0, 0))
        pace = tl.minimum(tl.maximum(wanted, total / _MOST_DELAY), total)
        wait = -tl.log(waiting) / pace
        log_weight -= tl.where(wait < left, wait, left) * (energy + (total - pace))
        left = tl.where(total < float("inf"), left - wait, 0)
        if left > 0:
            _hop(m, S, _choose(m, S, choosing * total))
            log_weight += tl.log(total / pace)
            hops += 1
    store(m, S.log_weight, 0, 0, (log_weight,))
    store(m, S.hops, 0, 0, (hops,))
