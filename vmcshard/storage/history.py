"""The history of a run, with one row per step, in memory and in the file history.jsonl.

The file is plain text, since an HDF5 file that is being appended to does not survive a kill.
"""

import array
import contextlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vmcshard.files import json_lines, write_whole, writing

Row = dict[str, Any]
KEYS = (
    *("step", "energy", "error", "variance", "acceptance"),
    *("iterations", "fallback_shift", "frequency", "efficiency", "seconds"),
)
OPTIONAL = ("frequency", "efficiency")
"""A row lacks the first key unless it is steered, and the second unless it is on one term."""
_COUNTS = ("step", "iterations")


class History:
    """The rows of a run's history, held as one table of floats with NaN for null.

    Dicts would take ten times the memory. The observables that some rows have are kept beside the
    table, by step.
    """

    def __init__(self, data: bytes = b"") -> None:
        """Make an empty history, or restore one from the result of `bytes(history)`."""
        measured, _, table = data.partition(b"\n")
        self._measured: dict[int, Row] = dict(json.loads(measured or b"[]"))
        self._values = array.array("d", table)

    def _with(self, table: np.ndarray) -> "History":
        """Return a new history with this table and the same observables."""
        other = History(b"\n" + table.tobytes())
        other._measured = dict(self._measured)
        return other

    def measured(self) -> list[Row]:
        """Return the rows that have observables."""
        steps = self.column("step")
        return [self.row(i) for i in np.flatnonzero(np.isin(steps, list(self._measured))).tolist()]

    def __len__(self) -> int:
        return len(self._values) // len(KEYS)

    def __iter__(self) -> Iterator[Row]:
        return map(self.row, range(len(self)))

    def __bytes__(self) -> bytes:
        return json.dumps(list(self._measured.items())).encode() + b"\n" + self._values.tobytes()

    def append(self, row: Row) -> None:
        """Add a row. Its entries other than `KEYS` are kept as the observables of its step."""
        values = (row.get(key) for key in KEYS)
        self._values.fromlist([math.nan if value is None else value for value in values])
        self._measured.pop(row.get("step", -1), None)
        if measured := {key: value for key, value in row.items() if key not in KEYS}:
            self._measured[row["step"]] = measured

    def row(self, index: int) -> Row:
        """Return the row at a position as a dict, with its observables. −1 is the last row."""
        start = index % len(self) * len(KEYS)
        pairs = zip(KEYS, self._values[start : start + len(KEYS)], strict=True)
        row: Row = {k: None if math.isnan(v) else int(v) if k in _COUNTS else v for k, v in pairs}
        row = {key: value for key, value in row.items() if value is not None or key not in OPTIONAL}
        return row | self._measured.get(row["step"], {})

    def column(self, key: str, start: int = 0, end: int | None = None) -> np.ndarray:
        """Return a copy of one column, for the rows from position `start` to before `end`."""
        return self._table()[start:end, KEYS.index(key)].copy()

    def before(self, step: int) -> "History":
        """Return the history of the steps before `step`."""
        return self._with(self._table()[self.column("step") < step])

    def since(self, step: int) -> "History":
        """Return the history from `step` on, that step included."""
        return self._with(self._table()[self.column("step") >= step])

    def in_order(self) -> "History":
        """Return the history sorted by step, with only the last row of a step that has several."""
        _, last = np.unique(self.column("step")[::-1], return_index=True)
        return self._with(self._table()[::-1][last])

    def _table(self) -> np.ndarray:
        return np.frombuffer(self._values).reshape(-1, len(KEYS))


def read(path: Path) -> History:
    """Return the intact rows of a history file, in the order of their steps."""
    rows = History()
    for row in json_lines(path):
        with contextlib.suppress(ValueError, TypeError, KeyError):
            rows.append(row | {"step": int(row["step"])})
    return rows.in_order()


def _line(row: Row) -> bytes:
    return json.dumps(row).encode() + b"\n"


class Writer:
    """An open history file to which a run appends its rows."""

    def __init__(self, path: Path, rows: History) -> None:
        """Replace the file by `rows`, which end where the run goes on, and open it to append."""
        self.path = path
        write_whole(path, map(_line, rows))
        with writing(path):
            self._file = path.open("ab", buffering=0)

    def append(self, row: Row) -> None:
        data = _line(row)
        with writing(self.path):
            while data:  # a nearly full disk takes only part
                data = data[self._file.write(data) :]

    def sync(self) -> None:
        """Force the rows written so far onto the disk."""
        with writing(self.path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
