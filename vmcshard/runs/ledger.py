"""How far a contest or a final estimate has come, so that it can go on in the next allocation."""

import hashlib
import io
import time
from collections.abc import Callable

import h5py
import numpy as np

from vmcshard.config.run import Checkpointing
from vmcshard.parallel import exchange
from vmcshard.runs.journal import Journal
from vmcshard.runs.voting import vote
from vmcshard.storage import checkpoint
from vmcshard.storage.checkpoint import Arrays

_WORDS = {"contest": "the contest", "estimate": "the final estimate"}


class Ledger:
    """The `Notes` of a run directory. Those of another `key` count as none."""

    def __init__(
        self,
        journal: Journal,
        name: str,
        key: bytes,
        step: int,
        checkpointing: Checkpointing,
        started: float = 0,
    ) -> None:
        assert journal.directory
        self.journal, self.step, self.checkpointing = journal, step, checkpointing
        self.path, self.words = journal.directory.notes(name), _WORDS[name]
        self.key = hashlib.sha256(key).hexdigest()[:16]
        self._tasks = self._read()
        self.origin = started - float(self._tasks.get("clock", {}).get("seconds", 0))
        """`started`, less the time of the earlier starts."""
        self._batches, self._saved_at = 0, time.perf_counter()
        self._behind = False
        """Whether there is a file, and tasks have ended since it was written."""
        self._on_disk = bool(self._tasks)
        if self._tasks:
            self.journal.say(f"{self.words} goes on from its checkpoint")

    def _read(self) -> dict[str, Arrays]:
        path, found = self.path, [b""]
        exchange.on_first_rank(
            lambda: found.insert(0, path.read_bytes() if path.is_file() else b"")
        )
        data = exchange.broadcast(found[0])
        if not checkpoint.is_sound(data):
            return {}
        with h5py.File(io.BytesIO(data), "r") as file:
            same = (file.attrs["format"], file.attrs["key"]) == (checkpoint.FORMAT, self.key)
            return {name: checkpoint.datasets(file[name]) for name in file} if same else {}

    def write(self) -> None:
        self._tasks["clock"] = {"seconds": np.array(time.perf_counter() - self.origin)}
        attributes = {"format": checkpoint.FORMAT, "key": self.key}
        self.journal.save_notes(self.path, checkpoint.sealed(attributes, self._tasks))
        exchange.share(None)  # no rank exits before the file is there
        self._on_disk, self._behind, self._saved_at = True, False, time.perf_counter()

    def recall(self, task: str) -> Arrays | None:
        return self._tasks.get(task)

    def note(self, task: str, progress: Callable[[], Arrays]) -> None:
        """After a batch. All ranks must call this, and it stops them if a signal has come."""
        self._batches += 1
        due = self.checkpointing.is_due(self._batches, time.perf_counter() - self._saved_at)
        decision = vote(checkpoint=due)
        if decision.checkpoint or decision.signal:
            self._tasks[task] = progress()
        if decision.signal:
            self.stop(decision.signal)
        if decision.checkpoint:
            self.write()

    def keep(self, task: str, found: Arrays) -> None:
        self._tasks[task], self._behind = found, self._on_disk

    def stop(self, number: int) -> None:
        self.write()
        self.journal.interrupt(number, self.step, f", within {self.words}")

    def close(self) -> None:
        """A long estimate stays on disk, so that a rerun need not repeat it."""
        if self._behind:
            self.write()
