"""The watchdog, which ends the whole job with a reason when one rank fails, dies or hangs.

A thread on each rank reports to rank 0 over the connections of the rendezvous. Python runs it even
while the main thread is blocked in a collective.
"""

import atexit
import contextlib
import dataclasses
import os
import selectors
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from types import TracebackType
from typing import Any, NoReturn

from vmcshard import terminal
from vmcshard.cluster.rendezvous import Line
from vmcshard.errors import InputError, Interrupted, RunError
from vmcshard.parallel import activity
from vmcshard.parallel.activity import Activity

_BEAT = 0.5
"""The seconds between two reports of a rank."""

on_failure: list[Callable[[str], None]] = []
"""Callbacks that get the reason just before the watchdog ends this process after a failure."""
on_term: list[Callable[[], None]] = []
"""Callbacks that run instead of `on_failure`, newest first, if TERM is what ends the process."""


def _say_last_words(message: str, status: int, speak: bool) -> None:
    """Print the message if `speak` is true, and run the callbacks for this exit status."""
    is_stop = status == Interrupted.status
    if speak:
        terminal.tell_now(message if is_stop else f"error: {message}")
    acts = reversed(on_term) if is_stop else (partial(act, message) for act in on_failure)
    for act in acts:
        with contextlib.suppress(OSError, RunError):
            act()


class Watchdog:
    """One rank's monitor of its peers. Rank 0 watches all other ranks, and these watch rank 0."""

    def __init__(self, rank: int, lines: dict[int, Line], timeout: float) -> None:
        self.rank = rank
        self.lines = lines
        self.timeout = timeout
        self.peers = {peer: Activity() for peer in lines}
        self._released = threading.Event()
        self._ending = threading.Lock()

    def fail(self, message: str, status: int) -> NoReturn:
        """End the job with this message and exit status.

        Rank 0 prints the first reason that reaches it, so that it appears once. Another rank prints
        its own only if rank 0 has not ended it within a few seconds.
        """
        if self.rank:
            self.lines[0].send(failed=message, status=status)
            time.sleep(3)
        self._end(message, status, speak=True)

    def finish(self) -> None:
        """Wait for all ranks to finish, still watching them, so that all leave JAX together."""
        activity.own.phase, activity.own.since = "finished", time.monotonic()
        self._report()
        self._released.wait()

    def watch(self) -> None:
        """Exchange reports with the peers and check them, until all ranks have finished.

        This is the body of the watchdog's thread.
        """
        selector = selectors.DefaultSelector()
        for peer, line in self.lines.items():
            line.connection.settimeout(self.timeout)
            selector.register(line.connection, selectors.EVENT_READ, peer)
        beat = time.monotonic()
        while not self._released.is_set():
            for key, _ in selector.select(0.05):
                self._read(key.data)
            now = time.monotonic()
            if now - beat > 5 * _BEAT:
                # This process itself was held up, as by `scontrol suspend`: blame nobody.
                for state in (activity.own, *self.peers.values()):
                    state.heard = state.since = now
            if now - beat > _BEAT:
                beat = now
                self._report()
                self._judge(now)
            states = (activity.own, *self.peers.values())
            if self.rank == 0 and all(state.phase == "finished" for state in states):
                self._tell_all(released=True)
                self._released.set()

    def _tell_all(self, **message: Any) -> None:
        for line in self.lines.values():
            line.send(**message)

    def _report(self) -> None:
        """Send this rank's current activity to its peers."""
        activity.own.heard = time.monotonic()
        self._tell_all(activity=dataclasses.asdict(activity.own))

    def _read(self, peer: int) -> None:
        """Handle the messages from a peer, and end the job if it reports a failure or has died."""
        line, lost = self.lines[peer], False
        try:
            line.fill()
        except OSError:
            lost = True
        while (message := line.take()) is not None:
            if "activity" in message:
                state, now = Activity(**message["activity"]), time.monotonic()
                since = now - (state.heard - state.since)
                self.peers[peer] = dataclasses.replace(state, since=since, heard=now)
            elif "failed" in message:
                self._end(message["failed"], message["status"], speak=self.rank == 0)
            else:
                self._released.set()
        if lost and not self._released.is_set():
            reason = (
                f"Rank {peer} died; {self.peers[peer].progress}. If nobody killed it, it may "
                "have run out of memory. Rerun to go on from the last checkpoint."
            )
            self._end(reason, 1, speak=self.rank <= 1)

    def _judge(self, now: float) -> None:
        """End the job if a rank is silent or stuck. Other ranks only check that rank 0 answers."""
        if self.rank == 0:
            reason = activity.diagnose({0: activity.own, **self.peers}, now, self.timeout)
        else:
            silent = dataclasses.replace(self.peers[0], communicating=False)
            reason = activity.diagnose({0: silent}, now, self.timeout)
        if reason:
            self._end(reason, 1, speak=self.rank <= 1)

    def _end(self, message: str, status: int, speak: bool) -> NoReturn:
        """Exit this process at once, after the callbacks. Rank 0 first tells all others to exit."""
        self._ending.acquire()
        try:
            _say_last_words(message, status, speak)
            if self.rank == 0:
                self._tell_all(failed=message, status=status)
                time.sleep(0.1)  # JAX aborts the others as soon as its coordinator is gone
            sys.stdout.flush()
        finally:
            os._exit(status)  # a normal exit would wait for the ranks that are lost


_running: Watchdog | None = None


def await_cause(error: BaseException) -> None:
    """Pause if `error` may be a failed collective, so that the watchdog can report its cause.

    Most likely another rank has died, and that is the more useful message.
    """
    if _running and (type(error).__name__ == "JaxRuntimeError" or "Gloo" in str(error)):
        time.sleep(2)


def start(rank: int, lines: dict[int, Line], timeout: float) -> None:
    """Start the watchdog's thread, and make any uncaught exception end the whole job."""
    global _running
    _running = Watchdog(rank, lines, timeout)
    threading.Thread(target=_running.watch, name="vmcshard-watchdog", daemon=True).start()
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if isinstance(error, InputError | RunError):
            fail(str(error), error.status)
        await_cause(error)
        previous(kind, error, trace)
        fail(f"Rank {rank} failed with {kind.__name__}: {error}; {activity.own.progress}.", 1)

    sys.excepthook = hook


def wait_at_exit() -> None:
    """Make this process wait for the other ranks when it exits.

    Call this after JAX has registered its own exit handler, so that this one runs first.
    """
    if _running:
        atexit.register(_running.finish)


def stop_now() -> NoReturn:
    """End every rank of the job after TERM, whatever it is computing. A thread may call this."""
    message = "stopped by SIGTERM within a long computation; rerun to go on from before it"
    if _running:
        _running.fail(message, Interrupted.status)
    try:
        _say_last_words(message, Interrupted.status, speak=True)
    finally:
        os._exit(Interrupted.status)


def fail(message: str, status: int) -> NoReturn:
    """Print the message, and end every rank of the job with this exit status."""
    if _running:
        _running.fail(message, status)
    terminal.tell(f"error: {message}")
    raise SystemExit(status)
