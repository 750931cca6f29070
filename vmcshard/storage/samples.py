"""Stored samples, as one HDF5 shard per rank and a manifest of their chains and checksums."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import jax
import numpy as np
from jax.sharding import NamedSharding

from vmcshard.batching import ceil_div
from vmcshard.cluster.dealing import shard
from vmcshard.errors import InputError
from vmcshard.files import PARTIAL, write_json, writing
from vmcshard.parallel import activity, exchange
from vmcshard.parallel.mesh import SHARDED, Layout
from vmcshard.storage.checkpoint import Identity

FORMAT = 2
_AGAIN = "Restore it, or rerun with store_samples to write the samples again."


def _checksum(path: Path) -> str:
    with path.open("rb") as file, activity.doing("compiling"):
        return hashlib.file_digest(file, "sha256").hexdigest()


def _own_chains(layout: Layout) -> tuple[int, int]:
    """Return the number of this rank's first real chain, and one past that of its last."""
    devices = enumerate(layout.mesh.devices.flat)
    own = [layout.chain_range(k) for k, d in devices if d.process_index == jax.process_index()]
    return own[0][0], own[-1][1]


class Writer:
    """The writer of this rank's shard, which stays a temporary file until `finish`."""

    def __init__(self, folder: Path, layout: Layout, facts: dict[str, Any]) -> None:
        """Open the temporary file. `facts` go into its attributes and into the manifest."""
        self.folder, self.layout = folder, layout
        self.facts = {"format": FORMAT, **facts}
        self.path = folder / f"rank-{jax.process_index():04d}.h5"
        self.partial = self.path.with_name(f".{self.path.name}{PARTIAL}")
        self.chains, self.length = _own_chains(layout), 0
        with writing(self.partial):
            folder.mkdir(exist_ok=True)
            self._stream = self.partial.open("w+b")  # given a path, HDF5 would ask for a file lock
            self._file = h5py.File(self._stream, "w")
            self._file.attrs.update(self.facts, chains=self.chains)

    def _append(self, name: str, values: np.ndarray) -> None:
        """Extend a dataset along its axis of samples, creating it on first use."""
        if name not in self._file:
            count, _, *rest = values.shape
            chunks = (min(max(count, 1), 64), min(max(values.shape[1], 16), 256), *rest)
            shape, most = (count, 0, *rest), (None, None, *rest)
            self._file.create_dataset(name, shape, values.dtype, maxshape=most, chunks=chunks)
        self._file[name].resize(self.length + values.shape[1], axis=1)
        self._file[name][:, self.length :] = values

    def write(self, spins: np.ndarray, log_psi: np.ndarray) -> None:
        """Append samples of this rank's chains, from arrays of shape (chains, samples, ...).

        The arrays include the padding chains, which are dropped here.
        """
        count = self.chains[1] - self.chains[0]
        with writing(self.partial):
            self._append("spins", spins[:count])
            self._append("log_psi", log_psi[:count])
        self.length += spins.shape[1]

    def finish(self) -> None:
        """Put the shards in place, write the manifest, and delete the shards that it does not list.

        All ranks must call this.
        """
        with writing(self.path):
            sites = self._file["spins"].shape[2]
            self._file.close()
            self._stream.flush()
            os.fsync(self._stream.fileno())
            entry = {
                "file": self.path.name,
                "chains": self.chains,
                "sha256": _checksum(self.partial),
            }
            shards = exchange.share(entry)  # older shards stay until every new one is whole
            self.partial.replace(self.path)
        exchange.share(None)
        facts = {**self.facts, "sites": sites}
        facts |= {"chains": self.layout.chains, "length": self.length}
        if jax.process_index() == 0:
            write_json(self.folder / "manifest.json", {**facts, "shards": shards})
            for path in self.folder.glob("rank-*.h5"):
                if path.name not in {entry["file"] for entry in shards}:
                    path.unlink()

    def close(self) -> None:
        """Close the file, and delete it unless `finish` has put it in place."""
        with contextlib.suppress(OSError, RuntimeError):
            self._file.close()
            self._stream.close()
        self.partial.unlink(missing_ok=True)


def _manifest(folder: Path, identity: Identity) -> dict[str, Any]:
    """Read the manifest, and check that it is of this state and lists every chain exactly once."""
    path = folder / "manifest.json"
    if not path.is_file():
        raise InputError(f"{folder} holds no manifest.json. Rerun with store_samples = true.")
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] > FORMAT:
            raise InputError(f"{path} has a newer format than this one. Upgrade vmcshard.")
        if not identity.is_that_of(manifest):
            raise InputError(
                f"The samples in {folder} are of another state, from step {manifest['step']}, than "
                f"the run's at step {identity.step}. Rerun with store_samples = true."
            )
        reached = 0
        for entry in sorted(manifest["shards"], key=lambda entry: entry["chains"]):
            first, end = entry["chains"]
            if first < reached and first < end:
                raise InputError(f"The shard {entry['file']} is duplicated in {path}. {_AGAIN}")
            if first > reached or Path(entry["file"]).name != entry["file"] or not entry["sha256"]:
                break
            reached = max(reached, end)
        if reached != manifest["chains"] or manifest["length"] < 1:
            raise InputError(f"{path} lists no shard for the chains from {reached} on. {_AGAIN}")
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). {_AGAIN}") from None
    return manifest


class Reader:
    """A reader that streams stored samples onto the present ranks, however many wrote them."""

    def __init__(self, folder: Path, layout: Layout, identity: Identity, key: str = "") -> None:
        """Check the manifest and the checksums, and raise InputError if anything is wrong.

        All ranks must call this, and each checks some of the shards. If `key` is given, the samples
        must have been written under that key.
        """
        self.folder, self.layout = folder, layout
        manifest = exchange.on_first_rank(lambda: _manifest(folder, identity))
        if key and manifest.get("key") != key:
            raise InputError(f"{folder} holds other samples.")
        self.shards, self.length = manifest["shards"], manifest["length"]
        self.samples = manifest["chains"] * self.length
        faults = exchange.share([f for f in map(self._fault, shard(self.shards)) if f])
        if manifest["chains"] != layout.chains:
            faults.append([f"{folder} holds another number of chains than the run"])
        if any(faults):
            raise InputError(f"{'; '.join(f for some in faults for f in some)}. {_AGAIN}")

    def _fault(self, entry: dict[str, Any]) -> str | None:
        """Describe what is wrong with the shard of a manifest's entry, or return None."""
        path = self.folder / entry["file"]
        if not path.is_file():
            return f"The shard {path} is missing"
        if (found := _checksum(path)) == entry["sha256"]:
            return None
        if twins := [other["file"] for other in self.shards if other["sha256"] == found]:
            return f"The shard {path} is a duplicate of {twins[0]}"
        return f"The shard {path} is damaged: its checksum does not match"

    def blocks(self, samples: int | None, each: int) -> Iterator[tuple[jax.Array, int]]:
        """Yield the samples in blocks of `each` per chain, reading the next block in a thread.

        A block is a pair: sharded spins of shape (padded chains, each, sites), and how many samples
        of each chain count, which may be fewer in the last block. `samples` limits the total,
        rounded up to a multiple of the chains; None reads them all.
        """
        layout = self.layout
        length = min(ceil_div(samples or self.samples, layout.chains), self.length)
        first, end = _own_chains(layout)
        first = min(first, layout.chains - 1)  # padding repeats the last chain
        with contextlib.ExitStack() as stack:
            parts = []
            for entry in sorted(self.shards, key=lambda entry: entry["chains"]):
                low, high = entry["chains"]
                if max(low, first) < min(high, end):
                    file = h5py.File(stack.enter_context((self.folder / entry["file"]).open("rb")))
                    rows = slice(max(first - low, 0), end - low)
                    parts.append((stack.enter_context(file)["spins"], rows))

            def read(start: int) -> np.ndarray:
                block = np.concatenate([spins[rows, start : start + each] for spins, rows in parts])
                return np.pad(block, ((0, 0), (0, each - block.shape[1]), (0, 0)), "edge")

            pool = stack.enter_context(ThreadPoolExecutor(1, "vmcshard-prefetch"))
            coming = pool.submit(read, 0)
            chains = np.minimum(np.arange(layout.padded), layout.chains - 1) - first
            for start in range(0, length, each):
                block = coming.result()
                if start + each < length:
                    coming = pool.submit(read, start + each)

                def shard(index: Any, block: np.ndarray = block) -> np.ndarray:
                    return block[chains[index[0]]]

                sharding = NamedSharding(layout.mesh, SHARDED)
                shape = (layout.padded, *block.shape[1:])
                spins = jax.make_array_from_callback(shape, sharding, shard)
                yield spins, min(length - start, each)
