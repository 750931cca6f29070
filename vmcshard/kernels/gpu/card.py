"""The launch of the Triton kernels from JAX, and the shapes of their tiles."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import triton
import triton.language as tl

from vmcshard.kernels.gpu import inverse, metropolis
from vmcshard.kernels.gpu.packing import Constants, pack, unpack

Arrays = Mapping[str, Any]
_WARP = 32
_LARGEST_SIDE = 128
TILE = 2048
"""The most numbers of a chain's cache that its threads work on at once."""
# A thread holds so many numbers of such a tile, and of a matrix that is being inverted.
_OF_TILE, _OF_MATRIX = 8, 16
# A tile's rows are no narrower than this, so that their loads fill a sector of the memory.
_NARROWEST = 8


@triton.jit
def _program(
    integers: tl.tensor,
    singles: tl.tensor,
    doubles: tl.tensor,
    given_integers: tl.tensor,
    given_singles: tl.tensor,
    given_doubles: tl.tensor,
    own_integers: tl.tensor,
    own_singles: tl.tensor,
    own_doubles: tl.tensor,
    BODY: tl.constexpr,
    S: tl.constexpr,
) -> None:
    """Run `BODY` on this program's rows. The `own` buffers are the `given` ones, as results."""
    row = tl.program_id(0).to(tl.int64)
    own = own_integers + row * S.strides[0], own_singles + row * S.strides[1]
    BODY((integers, singles, doubles, own[0], own[1], own_doubles + row * S.strides[2]), S)


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def _for_inverses(count: int, warps: int) -> dict[str, Any]:
    """Return the tile of a matrix with `count` rows, and its threads along rows and columns."""
    side, threads = _power_of_two(count), warps * _WARP
    across = min(side, _power_of_two(math.isqrt(threads)))
    return {"side": side, "threads": (min(side, threads // across), across)}


@dataclass(frozen=True)
class Card:
    """The kernels as one kind of GPU runs them."""

    capability: int
    """The card's compute capability, such as 90 for an H100."""

    @classmethod
    def of(cls, device: jax.Device) -> "Card":
        return cls(int(str(device.compute_capability).replace(".", "")))

    def launch(self, buffers: list[jax.Array], warps: int, **constants: Any) -> list[jax.Array]:
        """Run `_program` once for each row of the last three buffers, and return these."""
        import jax_triton  # it needs JAX's CUDA plugin

        return jax_triton.triton_call(
            *buffers,
            kernel=_program,
            out_shape=buffers[3:],
            grid=len(buffers[3]),
            input_output_aliases={3: 0, 4: 1, 5: 2},
            num_warps=warps,
            num_stages=1,
            compute_capability=self.capability,
            **constants,
        )

    def _call(
        self, body: Any, warps: int, shared: Arrays, own: Arrays, constants: Arrays
    ) -> dict[str, jax.Array]:
        """Run `body` once for each row of the `own` arrays, and return what it leaves in them."""
        programs = len(next(iter(own.values())))
        (common, places), (rows, own_places) = pack(shared, None), pack(own, programs)
        strides = tuple(buffer.shape[1] for buffer in rows)
        named = Constants(tuple({**places, **own_places, **constants, "strides": strides}.items()))
        found = self.launch([*common, *rows], warps, BODY=body, S=named)
        return {k: unpack(found, place, own[k].shape) for k, place in own_places.items() if place}

    def invert(
        self, f: jax.Array, ups: jax.Array, downs: jax.Array, limits: Arrays
    ) -> tuple[jax.Array, jax.Array]:
        """Return the inverse of each f[U, D], and the complex logarithm of its determinant.

        The lists U and D have the shape (matrices, k). `limits` are those of `inverse.invert`.
        """
        programs, count = ups.shape
        if count > _LARGEST_SIDE:
            raise ValueError(f"a determinant of {count} rows does not fit in a GPU's registers")
        own = {
            "ups": ups[..., None],
            "downs": downs[..., None],
            "inverses": jnp.zeros((programs, count, count, 1), f.dtype),
            "logs": jnp.zeros(programs, f.real.dtype),
            "phases": jnp.zeros(programs, f.dtype),
        }
        warps = min(max(_power_of_two(count) ** 2 // (_OF_MATRIX * _WARP), 1), 32)
        constants = {**limits, **_for_inverses(count, warps)}
        found = self._call(inverse.inverses, warps, {"f": f}, own, constants)
        return found["inverses"][..., 0], found["logs"] + 1j * jnp.angle(found["phases"])

    def sweeps(self, shared: Arrays, own: Arrays, constants: Arrays) -> dict[str, jax.Array]:
        """Run `metropolis.sweeps` on the chains in `own`, and return the arrays that it leaves."""
        terms = own["values"].shape[1]
        count = 0 if shared["f"] is None else own["ups"].shape[1]
        longest = _power_of_two(max(own[k].shape[2] for k in ("u", "fields") if own[k] is not None))
        side = _power_of_two(count)
        work = _power_of_two(terms) * max(longest, side**2)
        tile = min(work, TILE)
        warps = max(tile // (_OF_TILE * _WARP), 1)
        block = min(_power_of_two(terms), max(tile // max(side, _NARROWEST), 1))
        tiles = {
            "terms": terms,
            "padded_terms": _power_of_two(terms),
            "block": block,
            "width": min(tile // block, longest),
            "depth": max(min(tile // (block * side), side), 1),
            "words": _power_of_two(own["memory"].shape[1]),
            **_for_inverses(count, warps),
        }
        return self._call(metropolis.sweeps, warps, shared, own, {**constants, **tiles})
