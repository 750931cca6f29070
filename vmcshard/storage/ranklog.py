"""The log of each rank, with one event per line in the form ``TIME EVENT key=value ...``.

People, grep and `vmcshard shards` read these logs.
"""

import contextlib
import datetime
import json
import re
from pathlib import Path
from typing import Any

from vmcshard.files import strict, writing

Event = dict[str, Any]
_WORD = re.compile(r"[A-Za-z][\w.:-]*")
_FIELD = re.compile(r' (\w+)=("(?:[^"\\]|\\.)*"|\S+)')


def _text(value: Any) -> str:
    """Format a field's value as a bare word if that reads back unchanged, and otherwise as JSON."""
    if isinstance(value, str) and _WORD.fullmatch(value) and _value(value) == value:
        return value
    if isinstance(value, float):
        value = float(f"{value:.6g}")
    return json.dumps(strict(value), separators=(",", ":"), ensure_ascii=False)


def _value(text: str) -> Any:
    """Parse a field's value as JSON, or return the text itself if it is a bare word."""
    try:
        return json.loads(text)
    except ValueError:
        return text


class RankLog:
    """One rank's log file, opened to append. A log whose path is None writes nothing."""

    def __init__(self, path: Path | None) -> None:
        self._file = None
        if path:
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                self._file = path.open("ab", buffering=0)
                if self._file.tell():
                    self._file.write(b"\n")  # ends a line that a kill may have torn

    def write(self, event: str, **fields: Any) -> None:
        """Append one line with the time, the event's name and its fields."""
        if self._file:
            now = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
            words = " ".join(f"{key}={_text(value)}" for key, value in fields.items())
            # A full disk is reported where it matters: by the history and the checkpoints.
            with contextlib.suppress(OSError):
                self._file.write(f"{now} {event} {words}\n".encode(errors="replace"))

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None


def latest_start(path: Path) -> list[Event]:
    """Return the events from the log's last `start` on, each with its name under "event"."""
    data = path.read_bytes() if path.is_file() else b""
    starts = [match.start() for match in re.finditer(rb"^\S+ start ", data, re.MULTILINE)]
    # What follows the last newline is still being written, or was torn.
    lines = data[starts[-1] :].decode(errors="replace").split("\n")[:-1] if starts else []
    return [
        {key: _value(text) for key, text in _FIELD.findall(line)} | {"event": line.split()[1]}
        for line in lines
        if len(line.split()) > 1
    ]
