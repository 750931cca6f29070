"""The exact ground-state energy of some 24 spins 1/2, with none of vmcshard's code.

It takes the whole space, so it assumes no sector, and keeps its two vectors in single precision.
"""

from collections.abc import Iterable

import numba
import numpy as np
import scipy.linalg

Term = tuple[dict[int, str], float]
"""A product of Pauli matrices, as the letter on each site, and its weight."""
_LOW = 9
"""The bits of a configuration that the innermost loops run over."""


@numba.njit(fastmath=True)
def _add(total: np.ndarray, sign: float, a: np.ndarray, b: np.ndarray) -> None:
    for n in range(len(total)):
        total[n] += sign * a[n] * b[n]


@numba.njit(fastmath=True)
def _to_block(block: int, vector: np.ndarray, out: np.ndarray, tables: tuple) -> None:
    """Add one block of H times `vector` to `out`.

    Each term flips some bits. Its element is a sign for the block, times a number for the place
    within it, and perhaps times i. Terms with equal flips must follow each other.
    """
    flips, high, low, is_real = tables
    size = out.shape[1]
    other = moved = np.empty((2, size), np.float32)
    for term, flip in enumerate(flips):
        if term == 0 or flip != flips[term - 1]:
            other, inner = vector[block ^ (flip >> _LOW)], np.uint64(flip & (size - 1))
            if inner:
                for n in range(size):
                    place = np.uint64(n) ^ inner
                    moved[0, n], moved[1, n] = other[0, place], other[1, place]
                other = moved
        sign, swap = high[block, term], 0 if is_real[term] else 1
        _add(out[0], -sign if swap else sign, low[term], other[swap])
        _add(out[1], sign, low[term], other[1 - swap])


@numba.njit(parallel=True)
def _apply(vector: np.ndarray, result: np.ndarray, tables: tuple) -> None:
    """Add H times `vector` to `result`. Both have the shape (blocks, 2, 2^_LOW)."""
    for block in numba.prange(len(vector)):
        _to_block(np.int64(block), vector, result[block], tables)


@numba.njit(parallel=True, fastmath=True)
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for n in numba.prange(len(a)):
        total += np.float64(a[n]) * b[n]
    return total


def ground_energy(terms: Iterable[Term], sites: int, tolerance: float = 1e-6) -> float:
    """Return the lowest eigenvalue, once twenty iterations lower it by less than `tolerance`."""
    rows = []
    for letters, weight in terms:
        x, z = (sum(1 << i for i, a in letters.items() if a in kinds) for kinds in ("XY", "YZ"))
        rows.append((x, z, weight * (-1j) ** (x & z).bit_count()))
    flips, masks, weights = map(np.array, zip(*sorted(rows, key=lambda row: row[0]), strict=True))

    def signs(states: np.ndarray) -> np.ndarray:
        return 1 - 2.0 * (np.bitwise_count(states[:, None] & masks) % 2)

    high = signs(np.arange(2 ** (sites - _LOW)) << _LOW).astype(np.float32)
    low = (signs(np.arange(2**_LOW)) * (weights.real + weights.imag)).T.astype(np.float32, "C")
    tables = flips, high, low, weights.imag == 0
    vector = np.random.default_rng(0).standard_normal((len(high), 2, 2**_LOW), np.float32)
    vector /= _dot(vector.ravel(), vector.ravel()) ** 0.5
    other, diagonal, beside, found = np.zeros_like(vector), [], [], [np.inf] * 20
    while len(found) == 20 or found[-21] - found[-1] > tolerance * abs(found[-1]):
        _apply(vector, other, tables)
        diagonal.append(_dot(vector.ravel(), other.ravel()))
        found.append(scipy.linalg.eigvalsh_tridiagonal(np.array(diagonal), np.array(beside))[0])
        scipy.linalg.blas.saxpy(vector.ravel(), other.ravel(), a=-diagonal[-1])
        beside.append(_dot(other.ravel(), other.ravel()) ** 0.5)
        other /= beside[-1]
        vector *= -beside[-1]
        vector, other = other, vector
    return float(found[-1])
