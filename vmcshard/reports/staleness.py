"""Tells whether the files and runs that a stored result was made from have changed since."""

import contextlib
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vmcshard.errors import InputError
from vmcshard.storage.directory import RunDirectory


def digests(paths: Iterable[str]) -> dict[str, str]:
    """Return a digest of each of these files that can be read."""
    found = {}
    for path in paths:
        with contextlib.suppress(OSError), Path(path).open("rb") as file:
            found[path] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return found


def changes(settings: dict[str, Any]) -> list[str]:
    """Return a warning for each input file or lower state that has changed since the run used it.

    An input that no longer exists gets no warning.
    """
    then = settings.get("inputs", {})
    found = [
        f"{path} has changed since this run read it, so the result may not be that of the run "
        "file. Rerun the file, which refuses another problem and renews the rest."
        for path, digest in digests(then).items()
        if digest != then[path]
    ]
    for lower in settings.get("orthogonal_to", ()):
        with contextlib.suppress(InputError):
            result = RunDirectory(Path(lower["name"])).read_result() or {}
            if result.get("state", lower["state"]) != lower["state"]:
                found.append(
                    f"{lower['name']} has moved on since this run was made orthogonal to it, so "
                    "this energy and its gap are out of date. Run the file into a new directory."
                )
    return found


def warnings(directory: RunDirectory, settings: dict[str, Any]) -> list[str]:
    """Return all reasons why this directory's result may be out of date."""
    found = changes(settings)
    if directory.failure.is_file() and directory.result.is_file():
        reason = directory.failure.read_text(errors="replace").strip()
        found.append(f"This result is from before the scan's last start, which failed: {reason}")
    return found
