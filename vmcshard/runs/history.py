"""history.jsonl: one row a step. Plain text, since appended HDF5 does not survive a kill."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from vmcshard.runs.files import write_whole, writing

Row = dict[str, Any]


def read(path: Path, last_bytes: int | None = None) -> list[Row]:
    """The rows that are whole, in the order of their steps."""
    rows, data = {}, b""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - last_bytes, 0) if last_bytes else 0)
        data = file.read()
    for line in data.splitlines():
        with contextlib.suppress(ValueError, TypeError, KeyError):
            row = json.loads(line)
            rows[int(row["step"])] = row
    return [rows[step] for step in sorted(rows)]


def _line(row: Row) -> bytes:
    return json.dumps(row, allow_nan=False).encode() + b"\n"


class Writer:
    def __init__(self, path: Path, rows: list[Row]) -> None:
        """Cuts the file back to `rows`, which end where the run goes on."""
        self.path = path
        write_whole(path, b"".join(map(_line, rows)))
        with writing(path):
            self._file = path.open("ab", buffering=0)

    def append(self, row: Row) -> None:
        data = _line(row)
        with writing(self.path):
            while data:  # a nearly full disk takes only part
                data = data[self._file.write(data) :]

    def sync(self) -> None:
        with writing(self.path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
