"""Handlers that turn TERM, USR1 and Ctrl-C into a request to stop after the current step.

A handler cannot run during a collective, and a signal may reach one rank only. So the handler only
records the signal, and the loop then lets the ranks vote on whether to stop.
"""

import atexit
import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from vmcshard import terminal

STOPPING = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
# Launchers repeat a signal within moments. A person who presses Ctrl-C again later means it.
_ECHO_SECONDS = 3.0
# After a stop, repeats are ignored for this long, so that the process can exit with its status.
_EXIT_SECONDS = 30.0
# TERM may be followed by KILL within moments, so the work under way gets only this long.
_TERM_SECONDS = 6.0

_received: dict[int, float] = {}
"""The time at which each pending signal first arrived, by its number, in order of arrival."""


def _note(number: int, _: Any) -> None:
    """Record a signal. Exit at once if it is a Ctrl-C that comes well after the first one."""
    first = _received.setdefault(number, time.monotonic())
    if number == signal.SIGINT and time.monotonic() - first > _ECHO_SECONDS:
        terminal.tell_now("\nstopped at once; the last checkpoint stands")
        os._exit(128 + number)


def received() -> int:
    """Return the number of the first signal that has arrived, or 0 if none has."""
    return next(iter(_received), 0)


def _ignore_from_now_on() -> None:
    """Ignore the stopping signals, so that a late one cannot change the exit status."""
    # While Python exits, it replaces a handler by the default action, which kills the process.
    for number in STOPPING:
        signal.signal(number, signal.SIG_IGN)


def listen(numbers: Iterable[int] = STOPPING) -> None:
    """Record these signals for the rest of the process, instead of being ended by them.

    A signal that comes before a run has begun stays pending until the run acts on it.
    """
    for number in numbers:
        signal.signal(number, _note)
    atexit.register(_ignore_from_now_on)


@contextlib.contextmanager
def listening() -> Iterator[set[int]]:
    """Record the stopping signals within the block, and restore the earlier handlers after it.

    Yield the set of signals that were being recorded already, as after `listen`. These stay pending
    for whatever runs next. Any other signal that the block has not acted on is raised again for the
    earlier handler. Outside the main thread this does nothing.
    """
    if threading.current_thread() is not threading.main_thread():
        yield set()
        return
    before = {number: signal.signal(number, _note) or signal.SIG_DFL for number in STOPPING}
    lasting: set[int] = {number for number in STOPPING if before[number] is _note}
    try:
        yield lasting
    except SystemExit:
        until = time.monotonic() + _EXIT_SECONDS
        previous = before[signal.SIGTERM]

        def linger(number: int, _: Any) -> None:
            if time.monotonic() > until:
                signal.signal(number, previous)
                signal.raise_signal(number)

        before[signal.SIGTERM] = linger
        atexit.register(_ignore_from_now_on)
        _received.clear()
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        for missed in _received.keys() - lasting:
            del _received[missed]
            signal.raise_signal(missed)


@contextlib.contextmanager
def promptly(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` from another thread if the block has not ended a few seconds after TERM.

    A handler would have to wait for the main thread, which may be compiling or computing.
    """
    (reading, writing), ended = os.pipe(), threading.Event()
    os.set_blocking(writing, False)

    def watch() -> None:
        while numbers := os.read(reading, 64):
            if signal.SIGTERM in numbers and not ended.wait(_TERM_SECONDS):
                stop()
        os.close(reading)

    before = signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    os.write(writing, bytes(_received))  # the watcher must also see signals that came earlier
    threading.Thread(target=watch, name="vmcshard-term", daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        ended.set()
        os.close(writing)


def forget() -> None:
    """Clear the record of signals, once they have been acted on."""
    _received.clear()
