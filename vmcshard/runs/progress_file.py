"""Saves the progress of a contest or a final estimate, so that the next allocation can go on."""

import hashlib
import io
import time
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np

from vmcshard.cluster.voting import vote
from vmcshard.config.run import Checkpointing
from vmcshard.parallel import exchange
from vmcshard.results.stored import read_once
from vmcshard.runs.journal import Journal
from vmcshard.storage import checkpoint
from vmcshard.storage.checkpoint import Arrays

_PHASES = {"contest": "contest", "estimate": "final estimate"}
# After a batch or step of more than these seconds, the progress is copied to the host, so that it
# can be saved if TERM cuts the next one short.
SLOW = 1.0


class ProgressFile:
    """A `ProgressStore` that writes to a file in the run's directory, if the run has one."""

    def __init__(
        self,
        journal: Journal,
        name: str,
        key: bytes,
        step: int,
        checkpointing: Checkpointing,
        started: float,
    ) -> None:
        """Read any progress that an earlier start has saved. All ranks must call this.

        Args:
            name: "contest" or "estimate", which selects the file.
            key: everything that the tasks depend on. Progress under another key is ignored.
            step: the run's step, for the message after a signal.
            started: the reading of `time.perf_counter` at which this attempt began.
        """
        self.journal, self.step, self.checkpointing = journal, step, checkpointing
        self.path = journal.directory and journal.directory.progress_file(name)
        self.phase = _PHASES[name]
        self.key = hashlib.sha256(key).hexdigest()[:16]
        self._tasks = self._read(self.path) if self.path else {}
        self.origin = started - float(self._tasks.get("clock", {}).get("seconds", 0))
        """The time `started`, moved back by the time that earlier attempts took."""
        self._batches, self._saved_at, self._noted_at = 0, time.perf_counter(), time.perf_counter()
        self._behind = False
        """Whether there is a file, and tasks have ended since it was written."""
        self._on_disk = bool(self._tasks)
        if self._tasks:
            self.journal.display.say(f"the {self.phase} goes on from its checkpoint")
        journal.show(self.phase)
        journal.unsaved = self._write_here

    def _read(self, path: Path) -> dict[str, Arrays]:
        """Return the saved arrays by task, or none if the file is missing, damaged or foreign.

        A foreign file has another key or a newer format.
        """
        data = read_once(lambda: path.read_bytes() if path.is_file() else b"")
        if not checkpoint.is_sound(data):
            return {}
        with h5py.File(io.BytesIO(data), "r") as file:
            same = file.attrs["format"] <= checkpoint.FORMAT and file.attrs["key"] == self.key
            return {name: checkpoint.datasets(file[name]) for name in file} if same else {}

    @property
    def can_stop(self) -> bool:
        return bool(self.path)

    @property
    def seconds(self) -> float:
        """The seconds that the tasks have taken, including those of earlier attempts."""
        return time.perf_counter() - self.origin

    def _write_here(self) -> None:
        """Write the file without waiting for other ranks."""
        tasks = self._tasks | {"clock": {"seconds": np.array(self.seconds)}}
        attributes = {"format": checkpoint.FORMAT, "key": self.key}
        if self.path:
            self.journal.save_progress(self.path, checkpoint.sealed(attributes, tasks))

    def write(self) -> None:
        """Write the file and wait until it is there. All ranks must call this."""
        self._write_here()
        exchange.share(None)  # no rank exits before the file is there
        self._on_disk, self._behind, self._saved_at = True, False, time.perf_counter()

    def recall(self, task: str) -> Arrays | None:
        """Return the progress or the result that is kept for a task, if any."""
        return self._tasks.get(task)

    def note(self, task: str, progress: Callable[[], Arrays]) -> None:
        """Count a finished batch of `task`, and save its `progress` if a checkpoint is due.

        All ranks must call this. If a signal has come, it saves the progress and stops them.
        """
        if not self.can_stop:
            return
        self._batches += 1
        before, self._noted_at = self._noted_at, time.perf_counter()
        due = self.checkpointing.is_due(self._batches, self._noted_at - self._saved_at)
        decision = vote(checkpoint=due, slow=self._noted_at - before > SLOW)
        if decision.checkpoint or decision.signal or decision.slow:
            self._tasks[task] = {name: np.array(array) for name, array in progress().items()}
        if decision.signal:
            self.stop(decision.signal)
        if decision.checkpoint:
            self.write()

    def keep(self, task: str, found: Arrays) -> None:
        """Hold the result of a task in memory, to be saved with the next write."""
        self._tasks[task], self._behind = found, self._on_disk

    def show(self, progress: str) -> None:
        self.journal.show(self.phase, progress)

    def stop(self, number: int) -> None:
        """Save the progress, and end the run because of the signal `number`."""
        self.write()
        self.journal.interrupt(number, self.step, f", within the {self.phase}")

    def close(self) -> None:
        """Bring the file up to date, if there is one.

        An estimate long enough to have a file stays on disk, so that a rerun need not repeat it.
        """
        self.journal.unsaved = None
        if self._behind:
            self.write()
