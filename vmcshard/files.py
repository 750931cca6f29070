"""File helpers that never leave half a file behind after a kill or on a full disk."""

import contextlib
import json
import math
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from vmcshard.errors import RunError

PARTIAL = ".partial"
"""The suffix of a temporary file that is still being written."""


def strict(value: Any) -> Any:
    """Return a copy of `value` that strict JSON can hold.

    NaN and infinities become None, and a complex number becomes a dict of "real" and "imag".
    """
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, complex):
        return {"real": strict(value.real), "imag": strict(value.imag)}
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError within the block into a RunError that says that `path` cannot be written."""
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write {path}: {error.strerror or error}. Earlier checkpoints are intact. "
            "Free some space or mend the permissions, then rerun to go on."
        ) from None


def write_whole(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Write a file atomically: write a temporary file beside it, sync that, and rename it."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL}")
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.writelines([data] if isinstance(data, bytes) else data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # some file systems cannot sync a directory
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_json(path: Path, value: Any) -> None:
    """Write `value` to a file atomically, as strict JSON."""
    text = json.dumps(strict(value), indent=2, allow_nan=False, ensure_ascii=False)
    write_whole(path, text.encode() + b"\n")


def json_lines(path: Path, last_bytes: int | None = None) -> Iterator[dict[str, Any]]:
    """Yield the JSON object on each line of a file, skipping lines that are torn or invalid.

    A missing file yields nothing. If `last_bytes` is given, only that much of the end is read.
    """
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - last_bytes, 0) if last_bytes else 0)
        for line in file:
            with contextlib.suppress(ValueError):
                if isinstance(found := json.loads(line), dict):
                    yield found
