"""The moves of `sampling/moves.py` for one chain, from the same 32 random bits.

A proposal is (sites, steps, hastings, memory), where the sites and steps are tuples of scalars.
The exchange's memory is the bit set of the antiparallel bonds, in words of 32 bits.
"""

import triton
import triton.language as tl

from vmcshard.kernels.gpu.numbers import read

FLIP, LADDER, EXCHANGE = map(tl.constexpr, range(3))


@triton.jit
def _below(bits: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Return a uniform integer in [0, count)."""
    return ((bits.to(tl.uint32).to(tl.int64) * count) >> 32).to(tl.int32)


@triton.jit
def _count(words: tl.tensor) -> tl.tensor:
    """Return the number of set bits in each word."""
    x = words.to(tl.uint32)
    x -= (x >> 1) & 0x55555555
    x = (x & 0x33333333) + ((x >> 2) & 0x33333333)
    return ((((x + (x >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def _nth_set_bit(words: tl.tensor, n: tl.tensor) -> tl.tensor:
    """Return the position of set bit number n, counted from 0, or 0 if there are too few."""
    counts = _count(words)
    rank = n - (tl.cumsum(counts, 0) - counts)
    position = tl.zeros_like(counts)
    for halving in tl.static_range(5):
        wider = position + (16 >> halving)
        position = tl.where(_count(words << (32 - wider)) <= rank, wider, position)
    position += 32 * tl.arange(0, words.shape[0])
    return tl.sum(tl.where((rank >= 0) & (rank < counts), position, 0), 0)


@triton.jit
def _flip(m: tl.tuple, S: tl.constexpr, memory: tl.tensor, bits: tl.tensor) -> tl.tuple:
    choice = _below(bits, S.choices.rows)
    sites, steps = (), ()
    for k in tl.static_range(tl.constexpr(S.choices.columns)):
        site, shift = read(m, S.choices, choice, k), read(m, S.effects, choice, k)
        wraps = read(m, S.levels, 0, site) + shift >= S.local_size
        sites += (site,)
        steps += (tl.where(wraps, shift - S.local_size, shift),)
    return sites, steps, tl.full((), 1, tl.float64), memory


@triton.jit
def _ladder(m: tl.tuple, S: tl.constexpr, memory: tl.tensor, bits: tl.tensor) -> tl.tuple:
    choice = _below(bits, S.choices.rows)
    i, j = read(m, S.choices, choice, 0), read(m, S.choices, choice, 1)
    possible = (read(m, S.levels, 0, i) > 0) & (read(m, S.levels, 0, j) < S.local_size - 1)
    step = possible.to(tl.int32)
    return (i, j), (-step, step), step.to(tl.float64), memory


@triton.jit
def _exchange(m: tl.tuple, S: tl.constexpr, memory: tl.tensor, bits: tl.tensor) -> tl.tuple:
    before, word = tl.sum(_count(memory), 0), tl.arange(0, S.words)
    bond = _nth_set_bit(memory, _below(bits, before))
    i, j = read(m, S.choices, bond, 0), read(m, S.choices, bond, 1)
    toggled = memory ^ read(m, S.effects, i, word) ^ read(m, S.effects, j, word)
    after = tl.maximum(tl.sum(_count(toggled), 0), 1)
    step = read(m, S.levels, 0, j) - read(m, S.levels, 0, i)
    return (i, j), (step, -step), before.to(tl.float64) / after.to(tl.float64), toggled


@triton.jit
def propose(m: tl.tuple, S: tl.constexpr, memory: tl.tensor, bits: tl.tensor) -> tl.tuple:
    """Return the proposal of the move `S.move`. `S.choices` and `S.effects` are its tables."""
    if S.move == FLIP:
        proposal = _flip(m, S, memory, bits)
    elif S.move == LADDER:
        proposal = _ladder(m, S, memory, bits)
    else:
        proposal = _exchange(m, S, memory, bits)
    return proposal
