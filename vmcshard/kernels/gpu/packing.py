"""The packing of a kernel's named arrays into six buffers, so that it reads them by name.

A kernel gets `m`, the pointers to the buffers, and `S`, whose attributes are known when it is
compiled: its constants, and a `Matrix` for each array. Three buffers are read by all programs of a
launch. The other three have a row for each program, which it may also write to.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import triton.language as tl

DTYPES = (np.int32, np.float32, np.float64)
# Each array starts at a multiple of this, so that a warp's loads fill whole lines of the cache.
_ALIGNMENT = 32


@dataclass(frozen=True)
class Matrix:
    """The place of an array in the buffers. Its last axis is the column, and the rest the row."""

    buffer: int
    start: int
    rows: int
    columns: int
    parts: int
    """1 for a real array. A complex one has 2: all real parts, and then all imaginary ones."""
    by_columns: bool
    """Whether the entries of a column are neighbours in memory, and not those of a row."""


@dataclass(frozen=True)
class ByColumns:
    """A matrix that all programs read, and whose neighbouring threads read down its columns."""

    matrix: jax.Array


class _Known(tl.constexpr):
    """A value that Triton passes between functions as a constant, with its attributes."""

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "value"), name)


@dataclass(frozen=True)
class Constants:
    """A hashable collection of named values, which are read as attributes."""

    items: tuple[tuple[str, Any], ...]

    def __getattr__(self, name: str) -> Any:
        for key, value in object.__getattribute__(self, "items"):
            if key == name:
                return _Known(value) if isinstance(value, Matrix) else value
        raise AttributeError(name)


def pack(
    arrays: Mapping[str, Any], programs: int | None
) -> tuple[list[jax.Array], dict[str, Matrix | None]]:
    """Return a buffer for each of `DTYPES`, and where each array lies in them.

    The arrays have a first axis of `programs`, unless that is None. An array may itself be None.
    """
    leading = () if programs is None else (programs,)
    pieces: list[list[jax.Array]] = [[] for _ in DTYPES]
    places: dict[str, Matrix | None] = dict.fromkeys(arrays)
    for name, given in arrays.items():
        if given is None:
            continue
        by_columns = isinstance(given, ByColumns)
        array = jnp.asarray(given.matrix if by_columns else given)
        parts = [array.real, array.imag] if jnp.iscomplexobj(array) else [array]
        kind = DTYPES.index(parts[0].dtype) if parts[0].dtype.kind == "f" else 0
        *rows, columns = array.shape[len(leading) :] or (1,)
        start = sum(piece.shape[-1] for piece in pieces[kind])
        shape = math.prod(rows), columns, len(parts)
        if start + math.prod(shape) >= 2**31:
            raise ValueError(f"the array {name} is too large for indices of 32 bits")
        places[name] = Matrix(kind + 3 * len(leading), start, *shape, by_columns)
        parts = [part.T if by_columns else part for part in parts]
        pieces[kind] += [part.astype(DTYPES[kind]).reshape(*leading, -1) for part in parts]
        pieces[kind].append(jnp.zeros((*leading, -math.prod(shape) % _ALIGNMENT), DTYPES[kind]))
    # A buffer is never empty, since its pointer would be null.
    filled = (each or [jnp.zeros((*leading, 1), t)] for each, t in zip(pieces, DTYPES, strict=True))
    return [jnp.concatenate(each, axis=-1) for each in filled], places


def unpack(buffers: list[jax.Array], matrix: Matrix, shape: tuple[int, ...]) -> jax.Array:
    """Return one array from the three buffers that have a row for each program."""
    size, buffer = matrix.rows * matrix.columns, buffers[matrix.buffer - 3]
    starts = (matrix.start + part * size for part in range(matrix.parts))
    parts = [buffer[:, start : start + size].reshape(shape) for start in starts]
    return jax.lax.complex(*parts) if matrix.parts == 2 else parts[0]
