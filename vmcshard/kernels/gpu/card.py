"""The launch of the Triton kernels from JAX, and the number of threads that each gets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import triton
import triton.language as tl

from vmcshard.batching import ceil_div, even_size
from vmcshard.kernels.gpu import inverse, local, metropolis, pfaffian, walkers
from vmcshard.kernels.gpu.packing import ByColumns, Constants, pack, unpack

Arrays = Mapping[str, Any]
_WARP = 32
_LARGEST_SIDE = 128
MOST_THREADS = 512
"""The most threads of one program. With more, each has too few registers."""
# The bytes of a matrix that one thread holds while it is inverted.
_OF_MATRIX = 512
# A chain has a thread for about so many numbers of its cache, and each reads so many at once.
_OF_CACHE, _DEPTH = 8, 10
# The threads of a program for hidden units, and the changes that each of them, or of a walker's
# threads, follows.
_SAMPLES, _CHANGES = 128, 8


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


def _threads(wanted: int) -> int:
    return min(max(_power_of_two(wanted), _WARP), MOST_THREADS)


def _to_invert(f: jax.Array, count: int) -> int:
    """Return the number of threads whose registers hold a matrix with `count` rows."""
    return _threads(ceil_div(ceil_div(count, _WARP) * _WARP * count * f.itemsize, _OF_MATRIX))


def _pfaffian_scratch(inverses: jax.Array, flips: int) -> dict[str, jax.Array]:
    """Return the arrays in which `pfaffian.py` works on changes of so many sites."""
    (chains, side, _, terms), dtype = inverses.shape, inverses.dtype
    longest = max(side, 2 * flips)
    rows = {"r": 2 * flips * side, "small": 4 * flips**2, "left": longest, "right": longest}
    found = {name: jnp.zeros((chains, count, terms), dtype) for name, count in rows.items()}
    found["factor"] = jnp.zeros((chains, terms), jnp.promote_types(dtype, float))
    return found | {"used": jnp.zeros((chains, longest, terms), int)}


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
        self, body: Any, threads: int, shared: Arrays, own: Arrays, constants: Arrays
    ) -> dict[str, jax.Array]:
        """Run `body` once for each row of the `own` arrays, and return what it leaves in them."""
        programs = len(next(iter(own.values())))
        (common, places), (rows, own_places) = pack(shared, None), pack(own, programs)
        strides = tuple(buffer.shape[1] for buffer in rows)
        named = {**places, **own_places, **constants, "strides": strides, "threads": threads}
        given = {"BODY": body, "S": Constants(tuple(named.items()))}
        found = self.launch([*common, *rows], threads // _WARP, **given)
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
            "order": jnp.zeros((programs, count, 1), int),
            "inverses": jnp.zeros((programs, count, count, 1), f.dtype),
            "logs": jnp.zeros(programs),
            "phases": jnp.zeros(programs, jnp.promote_types(f.dtype, float)),
        }
        found = self._call(inverse.inverses, _to_invert(f, count), {"f": f}, own, limits)
        return found["inverses"][..., 0], found["logs"] + 1j * jnp.angle(found["phases"])

    def invert_skew(
        self, f: jax.Array, orbitals: jax.Array, floor: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return the inverse of each F[o, o], and the complex logarithm of its Pfaffian.

        The lists o have the shape (matrices, k). Smaller pivots are raised to `floor`.
        """
        (programs, count), column = orbitals.shape, orbitals[..., None]
        own = {
            "orbitals": column,
            "used": column,
            **dict.fromkeys(("left", "right"), jnp.zeros(column.shape, f.dtype)),
            "inverses": jnp.zeros((programs, count, count, 1), f.dtype),
            "logs": jnp.zeros(programs),
            "phases": jnp.zeros(programs, jnp.promote_types(f.dtype, float)),
        }
        grid = {"block": 1, "slots": (threads := _threads(count))}
        found = self._call(pfaffian.inverses, threads, {"f": f, "floor": floor}, own, grid)
        return found["inverses"][..., 0], found["logs"] + 1j * jnp.angle(found["phases"])

    def hidden_products(self, g: jax.Array, u: jax.Array, rows: jax.Array) -> jax.Array:
        """Return Π (1 + u g) / (1 + u) over the hidden units, shape (n, changes, terms).

        u has the shape (n, terms, units). `rows`, of shape (n, changes, terms, k), selects the k
        rows of the table whose product is g.
        """
        count, changes, terms, sites = rows.shape
        each = even_size(changes, _CHANGES)
        blocks, groups = ceil_div(count * terms, _SAMPLES), ceil_div(changes, each)
        shared = {
            "g": ByColumns(g),
            "u": ByColumns(u.swapaxes(0, 1).reshape(count * terms, -1)),
            "rows": rows.transpose(1, 3, 2, 0).reshape(changes * sites, -1),
        }
        wide = jnp.promote_types(u.dtype, float)
        own = {"products": jnp.zeros((blocks * groups, each, _SAMPLES), wide)}
        limits = {"span": 16, "largest": float(jnp.finfo(u.dtype).max ** 0.75)}
        constants = {"groups": groups, "sites": sites, **limits}
        found = self._call(local.hidden_products, _SAMPLES, shared, own, constants)["products"]
        found = found.reshape(blocks, -1, _SAMPLES).swapaxes(0, 1).reshape(groups * each, -1)
        return found[:changes, : count * terms].reshape(changes, terms, count).transpose(2, 0, 1)

    def pair_gradients(
        self, shares: jax.Array, inverses: jax.Array, as_up: jax.Array, as_down: jax.Array
    ) -> jax.Array:
        """Return ∂ log ψ/∂f of each sample, from arrays with the leading axes (n, terms).

        The arguments are described in `local.pair_gradients`.
        """
        dtype = jnp.promote_types(inverses.dtype, "complex64")
        sums = jnp.zeros((len(shares), as_down.shape[-1], as_up.shape[-1]), dtype)
        own = {"shares": shares.astype(dtype), "inverses": inverses, "sums": sums}
        own |= {"as_up": as_up, "as_down": as_down}
        return self._call(local.pair_gradients, _threads(sums[0].size), {}, own, {})["sums"].mT

    def interval(self, shared: Arrays, own: Arrays) -> dict[str, jax.Array]:
        """Run `walkers.interval` on the walkers in `own`, and return the arrays that it leaves."""
        count, changes = len(own["levels"]), len(shared["floors"])
        results = {"log_weight": jnp.zeros(count), "hops": jnp.zeros(count, int)}
        scratch = {"rates": jnp.zeros((count, changes)), "sums": jnp.zeros((count, 2))}
        threads = _threads(ceil_div(changes, _CHANGES))
        return self._call(walkers.interval, threads, shared, {**own, **results, **scratch}, {})

    def sweeps(self, shared: Arrays, own: Arrays, constants: Arrays) -> dict[str, jax.Array]:
        """Run `metropolis.sweeps` on the chains in `own`, and return the arrays that it leaves."""
        terms, is_pfaffian = own["values"].shape[1], "orbitals" in own
        units, sites, count = (
            1 if own.get(name) is None else own[name].shape[1]
            for name in ("u", "fields", "inverses")
        )
        threads = _threads(terms * max(ceil_div(max(units, sites), _OF_CACHE), count))
        if is_pfaffian:
            own = {**own, **_pfaffian_scratch(own["inverses"], shared["choices"].shape[1])}
        elif shared["f"] is not None:
            threads = max(threads, _to_invert(shared["f"], count))
        block = min(_power_of_two(terms), threads)
        slots = threads // block
        grid = {
            "is_pfaffian": is_pfaffian,
            "terms": terms,
            "block": block,
            "slots": slots,
            "units_at_once": even_size(ceil_div(units, slots), _DEPTH),
            "sites_at_once": even_size(ceil_div(sites, slots), _DEPTH),
            "depth": even_size(count, _DEPTH),
            "words": _power_of_two(own["memory"].shape[1]),
        }
        if block >= _WARP // 4:  # then a warp's threads differ in their terms, and so in their rows
            tables = {name: shared[name] for name in ("g", "v") if shared[name] is not None}
            shared = {**shared, **{name: ByColumns(table) for name, table in tables.items()}}
        return self._call(metropolis.sweeps, threads, shared, own, {**constants, **grid})
