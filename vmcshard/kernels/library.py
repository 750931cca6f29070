"""The search for the compiled kernels that suit this processor, and their call from JAX."""

import contextlib
import ctypes
import functools
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from vmcshard.errors import InputError

VECTOR_BYTES = {"generic": 16, "avx2": 32, "avx512": 64}
"""The width of a SIMD vector in each build of the kernels, the narrowest first."""
_OFF = ("0", "off")
FOLDER = Path(__file__).parent


def _path(build: str) -> Path:
    return FOLDER / f"{build}.abi3.so"


@functools.cache
def _registered(build: str) -> str:
    """Register the build's entry point with JAX, once, and return the name of its FFI target."""
    target = f"vmcshard_{build}"
    handler = ctypes.CDLL(str(_path(build))).vmcshard_kernel
    jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(handler), platform="cpu")
    return target


@dataclass(frozen=True)
class Kernels:
    """One build of the compiled kernels, which JAX programs can call."""

    build: str
    threads: int = 1
    """The number of threads that may share the work of one call."""

    def call(self, kernel: str, results: Any, *arrays: Any, **integers: int) -> Any:
        """Run the named kernel on the arrays, with the integers as its attributes.

        `results` are the shapes and dtypes of what the kernel returns.
        """
        attributes = {
            name: np.int64(n) for name, n in {**integers, "threads": self.threads}.items()
        }
        function = jax.ffi.ffi_call(_registered(self.build), results, vmap_method="sequential")
        return function(*arrays, kernel=kernel, **attributes)


def _limit() -> str:
    """Return the widest build that VMCSHARD_KERNELS allows, or its word for no kernels."""
    limit = os.environ.get("VMCSHARD_KERNELS", "").lower() or "avx512"
    if limit not in (*VECTOR_BYTES, *_OFF):
        raise InputError(
            f"VMCSHARD_KERNELS is {limit!r}. Unset it, or set it to one of "
            f"{', '.join(VECTOR_BYTES)} and off."
        )
    return limit


def _is_current(library: ctypes.CDLL) -> bool:
    """Return whether the library was built from the present C++ source.

    In a checkout, the source may have changed since the kernels were built.
    """
    sources = sorted(p for p in (FOLDER / "cpp").iterdir() if p.suffix in (".h", ".cc"))
    checksum = zlib.crc32(b"".join(path.read_bytes() for path in sources))
    return library.vmcshard_source_checksum() % 2**32 == checksum


@functools.cache
def builds() -> tuple[str, ...]:
    """Return the installed, up-to-date builds that this processor can run, the widest last."""
    found, widest = [], VECTOR_BYTES["generic"]
    for name, size in VECTOR_BYTES.items():
        with contextlib.suppress(OSError):
            # Merely loading a build may run instructions that the processor lacks.
            if size <= widest and _is_current(library := ctypes.CDLL(str(_path(name)))):
                found.append(name)
                widest = library.vmcshard_vector_bytes()
    return tuple(found)


def best_build() -> str | None:
    """Return the widest usable build that VMCSHARD_KERNELS allows, or None if there is none."""
    widest = VECTOR_BYTES.get(_limit(), 0)
    return next((name for name in reversed(builds()) if VECTOR_BYTES[name] <= widest), None)


def why_none() -> str:
    """Return the reason why a job runs without compiled kernels, as a clause for the log."""
    if _limit() in _OFF:
        return "VMCSHARD_KERNELS switches the compiled kernels off"
    if best_build():
        return "another rank has no compiled kernels"
    return (
        "this install has no compiled kernels, or outdated ones. They make an RBM several times "
        "as fast: install again with a C++ compiler, such as g++, at hand"
    )
