"""JAX's persistent compilation cache, made safe for a file system that many nodes share.

Only rank 0 of a job writes to it, and nothing is locked. It lives with the user, never in a run
directory, because its entries are machine code.
"""

import contextlib
import functools
import hashlib
import os
import platform
import re
import warnings
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

MOST_BYTES = 2**30
_DAMAGED = r"Error reading persistent compilation cache entry for '([\w.-]+)'"


def _processor() -> str:
    """Code for one CPU may hold instructions that another lacks, so each make has a folder."""
    features = platform.processor()
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return f"{platform.machine()}-{hashlib.sha256(features.encode()).hexdigest()[:12]}"


def _entries(folder: Path) -> list[Path]:
    return list(folder.glob("*-cache"))


def _prune(folder: Path) -> None:
    room = MOST_BYTES
    entries = [(path.stat(), path) for path in _entries(folder)]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        if (room := room - status.st_size) < 0:
            path.unlink(missing_ok=True)


@functools.cache
def enable() -> Path | None:
    """Returns the folder, unless the cache is off, cannot be written, or is the user's own."""
    chosen = os.environ.get("VMCSHARD_CACHE")
    if chosen in ("", "0", "off") or jax.config.values["jax_compilation_cache_dir"]:
        return None
    try:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(chosen or Path(home) / "vmcshard").absolute() / _processor()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    if jax.process_index() == 0:
        with contextlib.suppress(OSError):
            _prune(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    compilation_cache.reset_cache()  # NetKet's import has compiled, and JAX has settled on no cache
    show = warnings.showwarning

    def heal(message: Warning | str, *details: Any) -> None:
        """A kill can tear an entry. JAX then compiles, but would never replace the entry."""
        if match := re.match(_DAMAGED, str(message)):
            for path in folder.glob(f"{match[1]}-*-cache"):
                with contextlib.suppress(OSError):
                    path.unlink()
        else:
            show(message, *details)

    warnings.showwarning = heal  # type: ignore[assignment]
    return folder
