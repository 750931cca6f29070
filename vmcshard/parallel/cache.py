"""A cache of compiled programs on disk, safe on a file system that many nodes share.

JAX's own cache does not serve a CPU job: only rank 0 finds its entries, and from jax 0.12 on a
loaded program cannot talk to a freshly compiled one.

Only rank 0 writes, and nothing is locked. The cache lives with the user, never in a run
directory, because its entries are machine code.
"""

import contextlib
import functools
import hashlib
import os
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental import serialize_executable
from jax.sharding import Mesh

from vmcshard.files import write_whole
from vmcshard.parallel import targets, threads

MOST_BYTES = 2**30
_DIGEST_BYTES = 32
# A program with one of these depends on something that its text does not show.
_OPAQUE = ("callback", "dense_resource", "__elided__")


def _processor() -> str:
    """Return this CPU's architecture and features, which become part of an entry's key.

    Code for one CPU may hold instructions that another lacks.
    """
    features = platform.processor()
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return f"{platform.machine()} {features}"


def _prune(folder: Path) -> None:
    """Delete the oldest entries, so that the rest fit in `MOST_BYTES`."""
    room = MOST_BYTES
    entries = [(path.stat(), path) for path in folder.glob("*.program*")]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        if (room := room - status.st_size) < 0:
            path.unlink(missing_ok=True)


@functools.cache
def _folder(chosen: str | None) -> Path | None:
    """Create and prune the cache's folder, and return it. Return None if it is off or unusable.

    `chosen` is the value of VMCSHARD_CACHE.
    """
    if chosen in ("", "0", "off"):
        return None
    try:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(chosen or Path(home) / "vmcshard").absolute()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    if jax.process_index() == 0:
        with contextlib.suppress(OSError):
            _prune(folder)
    return folder


@dataclass(frozen=True)
class Entry:
    """One program's file in the cache, which holds a checksum and then the executable."""

    path: Path | None
    """The file, or None if this program is not cached."""
    lowered: Any
    mesh: Mesh

    def load(self) -> Any | None:
        """Return the stored executable, or None if it is missing or cannot be used."""
        # Whatever is wrong with an entry, compiling again mends it.
        with contextlib.suppress(Exception):
            data = self.path.read_bytes() if self.path else b""
            if hashlib.sha256(data[_DIGEST_BYTES:]).digest() == data[:_DIGEST_BYTES]:
                return serialize_executable.deserialize_and_load(
                    data[_DIGEST_BYTES:],
                    self.lowered.in_tree,
                    self.lowered.out_tree,
                    backend=self.mesh.local_devices[0].client,
                    execution_devices=list(self.mesh.devices.flat),
                )
        return None

    def store(self, compiled: Any) -> None:
        """Write the executable atomically, on rank 0 only. Any failure is ignored."""
        if self.path is None or jax.process_index():
            return
        with contextlib.suppress(Exception):  # a full disk, or a program that JAX cannot store
            data = serialize_executable.serialize(compiled)[0]
            write_whole(self.path, [hashlib.sha256(data).digest(), data])


def recall(key: str) -> str | None:
    """Return the text that `remember` has stored under this key, or None."""
    with contextlib.suppress(OSError, UnicodeError):
        if folder := _folder(os.environ.get("VMCSHARD_CACHE")):
            return (folder / f"{key}.program-note").read_text("utf-8")
    return None


def remember(key: str, words: str) -> None:
    """Store a short text for later processes, such as whether the kernels work on this GPU.

    Only rank 0 writes, and any failure is ignored.
    """
    with contextlib.suppress(OSError):
        if jax.process_index() == 0 and (folder := _folder(os.environ.get("VMCSHARD_CACHE"))):
            (folder / f"{key}.program-note").write_text(words, "utf-8")


def entry(lowered: Any, mesh: Mesh, options: dict[str, Any]) -> Entry:
    """Return the cache entry of a lowered program, named by a hash of all that shapes its code.

    `lowered` must keep its unused arguments, so that its text says what each one does. The entry
    has no path if this cache is off, JAX's own is on, the devices are absent, or the text does not
    determine the program.
    """
    folder = _folder(os.environ.get("VMCSHARD_CACHE"))
    is_absent = targets.target_of(mesh.local_devices[0])
    if folder is None or jax.config.values["jax_compilation_cache_dir"] or is_absent:
        return Entry(None, lowered, mesh)
    text = lowered.as_text()
    # From jax 0.12 on, large constants are extra arguments, whose values are stored as well.
    constants = getattr(lowered._lowering, "const_args", ())
    arguments = text.partition("@main(")[2].partition("\n")[0].count("%arg")
    understood = arguments == len(constants) + lowered.in_tree.num_leaves and all(
        getattr(value, "is_fully_addressable", True)
        and not jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended)
        for value in constants
    )
    if not understood or any(word in text for word in _OPAQUE):
        return Entry(None, lowered, mesh)
    facts = (
        [hashlib.sha256(np.asarray(value).tobytes()).hexdigest() for value in constants],
        [(device.id, device.process_index) for device in mesh.devices.flat],
        [(device.device_kind, device.client.platform_version) for device in mesh.local_devices],
        (jax.__version__, jaxlib.__version__, platform.python_version()),
        (_processor(), threads.pool_size(), os.environ.get("XLA_FLAGS", ""), options),
    )
    name = hashlib.sha256(f"{facts}{text}".encode()).hexdigest()
    return Entry(folder / f"{name}.program", lowered, mesh)
