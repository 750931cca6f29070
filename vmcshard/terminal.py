"""Output that does not end the job when a standard stream is closed, full or hung up."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any


def reserve_descriptors() -> None:
    """Open the null device on each of the descriptors 0, 1 and 2 that is closed.

    Otherwise the next file to be opened would take the place of a closed stream, and get its text.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


class Forgiving:
    """A wrapper of an output stream that discards the text where the stream would raise."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _try(self, method: str, *arguments: Any) -> Any:
        """Call a method of the stream. If it fails, redirect the stream to the null device.

        Return the method's result, or False after a failure.
        """
        try:
            return getattr(self._stream, method)(*arguments)
        except (OSError, ValueError, AttributeError):
            # What is left in its buffer would fail again at exit, and change the exit status.
            with (
                contextlib.suppress(OSError, ValueError, AttributeError),
                Path(os.devnull).open("w") as null,
            ):
                os.dup2(null.fileno(), self._stream.fileno())
            return False

    def write(self, text: str) -> int:
        self._try("write", text)
        return len(text)

    def flush(self) -> None:
        self._try("flush")

    def isatty(self) -> bool:
        return bool(self._try("isatty"))


def stderr() -> Any:
    """Return the current standard error stream, wrapped so that writing to it never raises."""
    return Forgiving(sys.stderr)


def tell(text: str) -> None:
    """Print a line to standard error, and ignore any failure."""
    print(text, file=stderr(), flush=True)


def tell_now(text: str) -> None:
    """Write a line straight to descriptor 2, bypassing Python's locks and buffers.

    This is for signal handlers, and for threads that are about to end the process.
    """
    with contextlib.suppress(OSError):
        os.write(2, f"{text}\n".encode(errors="replace"))
