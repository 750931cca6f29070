"""Writes everything that one start of a run puts in its directory and on the terminal."""

import contextlib
import json
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import jax

from vmcshard.cluster import watchdog
from vmcshard.errors import InputError, Interrupted, RunError
from vmcshard.files import write_json, write_whole, writing
from vmcshard.parallel import activity, exchange
from vmcshard.parallel.mesh import Layout
from vmcshard.runs.display import Display
from vmcshard.storage import checkpoint, history, migrations, observed
from vmcshard.storage.checkpoint import Checkpoint, Identity
from vmcshard.storage.directory import RunDirectory
from vmcshard.storage.lock import Lock
from vmcshard.storage.ranklog import RankLog

_PHASE_SECONDS = 2.0
"""The least time between two updates of the phase file within one phase."""


class Journal:
    """The writer of a run's files, logs and messages.

    Every rank keeps its own log. Rank 0 alone holds the lock and writes the other files, so most
    methods do nothing on the other ranks. Until the first `show`, only the lock is written, so a
    refused run leaves everything as it was. Notes and warnings are held back until `begin`.
    """

    def __init__(self, output: Path | None, quiet: bool = False) -> None:
        self.directory = None if output is None else RunDirectory(output)
        self.display = Display(jax.process_index() == 0, quiet)
        self.log = RankLog(None)
        self._early: list[Callable[[], None]] | None = []
        self._lock: Lock | None = None
        self._history: history.Writer | None = None
        self._created: list[Path] = []
        self._phase: dict[str, Any] = {"name": "set-up", "progress": None, "stopped": None}
        self._shown_at = 0.0
        self._writing = threading.RLock()
        self.unsaved: Callable[[], None] | None = None
        """A function that writes the progress which the host holds and the disk lacks, if any.

        It runs when TERM ends the process, so it must not communicate with other ranks.
        """

    def claim(self) -> bool:
        """Create and lock the directory, and return whether it already holds a run."""
        watchdog.on_term.append(self._abandon)
        return self.directory is not None and bool(exchange.on_first_rank(self._claim))

    def _claim(self) -> bool:
        assert self.directory
        path = self.directory.path
        try:
            self._created = [folder for folder in (path, *path.parents) if not folder.exists()]
            path.mkdir(parents=True, exist_ok=True)
            self._lock = Lock(self.directory.lock, self.display.say)
        except OSError as error:
            raise InputError(
                f"Cannot use {path} for output: {error.strerror}. Choose another directory."
            ) from None
        return self.directory.holds_run()

    def show(self, phase: str, progress: str | None = None) -> None:
        """Tell the terminal and `status` what the run is doing."""
        if progress:
            self.display.remark(f"{phase}: {progress}")
        is_new = phase != self._phase["name"]
        self._phase |= {"name": phase, "progress": progress}
        if is_new or time.monotonic() - self._shown_at > _PHASE_SECONDS:
            self._write_phase()

    def _write_phase(self, **facts: Any) -> None:
        """Write the phase file, from which `status` tells what the run is doing."""
        self._shown_at = time.monotonic()
        if self.directory and self._lock:
            with contextlib.suppress(RunError):  # a full disk is reported where it matters
                write_whole(self.directory.phase, json.dumps(self._phase | facts).encode() + b"\n")

    def begin(
        self,
        layout: Layout,
        settings: dict[str, Any],
        notes: list[str],
        step: int,
        rows: history.History,
    ) -> None:
        """Write the settings, open the logs, and show the `notes` and all held-back messages.

        The run starts at `step`, and `rows` is its history up to there. All ranks must call this.
        """
        if self.directory:
            start = exchange.on_first_rank(lambda: self._prepare(settings, step, rows))
            self.log = RankLog(self.directory.log(jax.process_index()))
            watchdog.on_failure.append(self.error)
            self.log.write(
                "start",
                id=start,
                rank=jax.process_index(),
                ranks=jax.process_count(),
                host=socket.gethostname(),
                step=step,
                local_devices=[f"{d.platform}:{d.id}" for d in layout.mesh.local_devices],
                devices=layout.devices,
                chains=layout.chains,
                samples=settings["sampler"]["samples"],
            )
        early, self._early = self._early or [], None
        for text in notes:
            self.say(text)
        for tell in early:
            tell()

    def _prepare(self, settings: dict[str, Any], step: int, rows: history.History) -> str:
        """Make the directory ready for a run from `step` on, and return an id for this start."""
        assert self.directory
        self._created = []
        self.directory.write_settings(settings)
        with writing(self.directory.checkpoints):
            self.directory.checkpoints.mkdir(exist_ok=True)
            checkpoint.tidy(self.directory, step)
            manifest = self.directory.samples / "manifest.json"
            migrations.set_aside_later_results(self.directory.observables, manifest, step)
        self._history = history.Writer(self.directory.history, rows)
        return "s" + secrets.token_hex(6)

    def revise(self, settings: dict[str, Any]) -> None:
        """Rewrite settings.json while the run is under way."""
        if self.directory and self._lock:
            self._lock.verify()
            self.directory.write_settings(settings)

    def say(self, text: str) -> None:
        """Show a note unless the run is quiet, and log it."""
        if self._early is not None:
            self._early.append(lambda: self.say(text))
            return
        self.display.say(text)
        self.log.write("note", text=text)

    def warn(self, text: str) -> None:
        """Show a warning even if the run is quiet, and log it."""
        if self._early is not None:
            self._early.append(lambda: self.warn(text))
            return
        self.display.insist(f"warning: {text}")
        self.log.write("warning", text=text)

    def error(self, text: str) -> None:
        """Log an error for `status` to report. It is not shown on the terminal."""
        self.log.write("error", text=text)

    def record(self, row: history.Row) -> None:
        """Append a step's row to the history file."""
        if self._history and self._lock:
            self._lock.verify(recently=True)
            self._history.append(row)

    def discard_result(self) -> None:
        """Delete result.json, because the run is about to change its state or its settings."""
        if self.directory and self._lock:
            self.directory.result.unlink(missing_ok=True)

    def save(self, saved: Checkpoint, keep: int) -> None:
        """Write a checkpoint, and keep only the newest `keep` of them."""
        if self.directory and self._history and self._lock:
            # A file system can be slow, so the watchdog is told to wait as long as for a compiler.
            with activity.doing("compiling"), self._writing:
                self._lock.verify()
                self._history.sync()  # a checkpoint must never be ahead of the history
                checkpoint.save(self.directory, saved, keep)
                self.unsaved = None
                for name in ("contest", "estimate"):  # their progress is now out of date
                    self.directory.progress_file(name).unlink(missing_ok=True)
        self.log.write("checkpoint", step=saved.step)

    def save_progress(self, path: Path, data: bytes) -> None:
        """Write the file in which a `ProgressFile` keeps its progress."""
        if self.directory and self._lock:
            with activity.doing("compiling"), self._writing:
                self._lock.verify()
                with writing(path):
                    path.parent.mkdir(exist_ok=True)
                write_whole(path, data)

    def interrupt(self, number: int, step: int, where: str = "") -> NoReturn:
        """Report that the signal `number` has stopped the run, and raise `Interrupted`.

        The caller has saved the checkpoint. `where` is added to the message, to name the phase.
        """
        name = signal.Signals(number).name
        self.display.insist(
            f"stopped by {name} with a checkpoint at step {step}{where}; rerun to go on"
        )
        self.log.write("stopped", signal=name, step=step)
        if not (self.directory and self.directory.result.exists()):
            self._write_phase(stopped=name)
        raise Interrupted

    def _abandon(self) -> None:
        """Save any unsaved progress and release the lock, just before TERM ends the process.

        It is called from another thread.
        """
        self._writing.acquire()  # never released, so that nothing is written after this
        if self.unsaved:
            self.unsaved()
        self.log.write("stopped", signal="SIGTERM")
        if self.directory and self._lock:
            if not self.directory.result.exists():
                self._write_phase(stopped="SIGTERM")
            self._lock.release()

    def finish(self, summary: dict[str, Any], found: observed.Observed) -> None:
        """Write the observables that were `found`, and then the `summary` as result.json."""
        if self.directory and self._lock:
            self._lock.verify()
            if found:
                identity = Identity(summary["steps"], summary["state"])
                observed.update(self.directory.observables, found, identity, summary["units"])
            write_json(self.directory.result, summary)
            self.directory.phase.unlink(missing_ok=True)
        self.log.write("finished", step=summary["steps"])

    def withdraw(self) -> None:
        """Delete the phase file if the run was refused before its directory held any settings."""
        if self.directory and self._lock and not self.directory.settings.exists():
            self.directory.phase.unlink(missing_ok=True)

    def close(self) -> None:
        """Close the files, release the lock, and remove any folders made for a refused run."""
        self.display.close()
        if self._history:
            self._history.close()
        self.log.close()
        if self._lock:
            self._lock.release()
        with contextlib.suppress(ValueError):
            watchdog.on_failure.remove(self.error)
        with contextlib.suppress(ValueError):
            watchdog.on_term.remove(self._abandon)
        with contextlib.suppress(OSError):
            for folder in self._created:
                folder.rmdir()
