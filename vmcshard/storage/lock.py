"""The lock that allows only one live job in a run directory.

It needs no file locks, which many cluster file systems lack. The owner creates lock.json and
touches it every few seconds. A lock is void at once if its process is gone from this host or its
Slurm job has been requeued, and otherwise after it has gone untouched for `STALE_SECONDS`.
"""

import contextlib
import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from vmcshard.errors import InputError, RunError

BEAT_SECONDS = 3.0
STALE_SECONDS = 20.0


def _pid_space() -> str:
    """Return a text that is equal for two processes only if they share their process ids.

    The host name is just a fallback, since containers may share one.
    """
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return socket.gethostname()


def _start_time(process: psutil.Process) -> float:
    """Return the seconds from boot to a process's start, which tell it from a reuse of its id."""
    return round(process.create_time() - psutil.boot_time(), 1)


def _identity() -> dict[str, Any]:
    """Return the description of this process that lock.json holds, with a new random token."""
    job = os.environ.get("SLURM_JOB_ID")
    return {
        "token": secrets.token_hex(8),
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "pid_space": _pid_space(),
        "born": _start_time(psutil.Process()),
        "job": job and f"{os.environ.get('SLURM_CLUSTER_NAME', '')}:{job}",
        "restarts": int(os.environ.get("SLURM_RESTART_COUNT", 0)),
    }


def _read(path: Path) -> tuple[dict[str, Any], float] | None:
    """Return a lock's owner and the time of its last heartbeat, or None if there is no lock.

    The owner is empty if the file is not valid JSON. Opening the file refreshes NFS's cache.
    """
    try:
        with path.open("rb") as file:
            text, touched = file.read(), os.fstat(file.fileno()).st_mtime
    except FileNotFoundError:
        return None
    try:
        return dict(json.loads(text)), touched
    except (ValueError, TypeError):
        return {}, touched


def _known_alive(owner: dict[str, Any], me: dict[str, Any]) -> bool | None:
    """Return whether the lock's owner is alive, or None if that cannot be told without waiting."""
    if me["job"] and owner.get("job") == me["job"] and owner["restarts"] < me["restarts"]:
        return False
    if owner.get("pid_space") != me["pid_space"]:
        return None
    try:
        process = psutil.Process(owner["pid"])
        same = abs(_start_time(process) - owner["born"]) < 2
        return same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.Error:
        return None


def is_held(path: Path) -> bool:
    """Return whether a live job seems to own the lock. This changes nothing and does not wait."""
    if (found := _read(path)) is None:
        return False
    known = _known_alive(found[0], _identity())
    return time.time() - found[1] < STALE_SECONDS if known is None else known


class Lock:
    """This job's lock on a run directory, which a thread keeps fresh until `release`."""

    def __init__(self, path: Path, say: Callable[[str], None]) -> None:
        """Take the lock, replacing that of a dead job. Raise InputError if a live job holds it.

        `say` gets a message if it is necessary to wait to find out.
        """
        self.path = path
        self._me = _identity()
        self._released = threading.Event()
        self._confirmed = 0.0
        while not self._create():
            if found := _read(path):
                self._outlast(*found, say)
                if _read(path) == found:
                    path.unlink(missing_ok=True)
        threading.Thread(target=self._beat, name="vmcshard-lock", daemon=True).start()

    def _create(self) -> bool:
        """Create the lock file, and return False if it exists already."""
        try:
            with self.path.open("x") as file:
                json.dump(self._me, file)
        except FileExistsError:
            return False
        except OSError:
            self.path.unlink(missing_ok=True)
            raise
        return True

    def _outlast(self, owner: dict[str, Any], touched: float, say: Callable[[str], None]) -> None:
        """Return once the owner is known to be dead, or raise InputError if it is alive.

        An owner whose process cannot be inspected is watched until its lock changes or goes stale.
        """
        alive = _known_alive(owner, self._me)
        if alive is None:
            # An empty lock is one whose writer was killed, unless it fills in a moment.
            wait = STALE_SECONDS - max(self._server_time() - touched, 0) if owner else 1.0
            deadline = time.monotonic() + wait
            if wait > 1:
                say(f"waiting up to {wait:.0f} s to see whether the job on {owner['host']} lives")
            while time.monotonic() < deadline and _read(self.path) == (owner, touched):
                time.sleep(0.2)
            alive = _read(self.path) not in (None, (owner, touched))
        if alive:
            job = f", Slurm job {owner['job'].split(':')[-1]}" if owner.get("job") else ""
            raise InputError(
                f"Another job is running in {self.path.parent} (process {owner.get('pid')} on "
                f"{owner.get('host')}{job}). Wait for it, stop it, or use another output directory."
            )

    def _server_time(self) -> float:
        """Return the time by the file server's clock, from which the nodes' clocks may differ."""
        probe = self.path.with_name(f".clock-{self._me['token']}")
        probe.touch()
        try:
            return probe.stat().st_mtime
        finally:
            probe.unlink()

    def _is_mine(self) -> bool:
        """Return whether the file still holds this job's token, and if so note the time."""
        asked, found = time.time(), _read(self.path)
        mine = found is not None and found[0].get("token") == self._me["token"]
        self._confirmed = asked if mine else 0.0
        return mine

    def _beat(self) -> None:
        """Touch the lock file every few seconds until its release, to show that the job lives."""
        while not self._released.wait(BEAT_SECONDS):
            with contextlib.suppress(OSError):
                if self._is_mine():
                    os.utime(self.path)

    def verify(self, recently: bool = False) -> None:
        """Raise RunError if this job has lost the lock, as it may while it is suspended.

        If `recently` is true, the last heartbeat's check of the file will do, since no job takes
        over so soon.
        """
        fresh = recently and time.time() - self._confirmed < 2 * BEAT_SECONDS
        if not (fresh or self._is_mine()):
            raise RunError(
                f"Another job has taken over {self.path.parent}, or its lock.json was removed. "
                "This job stops so that the two do not mix their files."
            )

    def release(self) -> None:
        """Stop the heartbeat, and delete the lock file if it is still this job's."""
        self._released.set()
        with contextlib.suppress(OSError):
            if self._is_mine():
                self.path.unlink()
