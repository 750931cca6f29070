"""The files of a scan: scan.json, one run directory for each point, and summary.csv."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vmcshard.errors import InputError
from vmcshard.files import write_json
from vmcshard.storage.directory import RunDirectory, read_json

FORMAT = 1


@dataclass(frozen=True)
class ScanDirectory:
    """The paths within a scan's output directory, and access to its list of points."""

    path: Path

    @property
    def exists(self) -> bool:
        """Return whether the directory holds a scan."""
        return (self.path / "scan.json").is_file()

    @property
    def summary(self) -> Path:
        return self.path / "summary.csv"

    def point(self, name: str) -> RunDirectory:
        return RunDirectory(self.path / name)

    def check_place(self, for_scan: bool) -> None:
        """Raise InputError if the directory cannot be written, or holds the wrong kind of job.

        `for_scan` says whether it is wanted for a scan or for a single run.
        """
        if for_scan and RunDirectory(self.path).settings.exists():
            raise InputError(f"{self.path} holds a single run, not a scan. Use another directory.")
        if not for_scan and self.exists:
            raise InputError(f"{self.path} holds a scan, and the run file has no [scan] table.")
        above = (self.path, *self.path.absolute().parents)
        nearest = next(path for path in above if os.access(path, os.F_OK))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise InputError(
                f"Cannot use {self.path} for output: {nearest} is not a directory that you can "
                "write to. Choose another directory."
            )

    def declare(self, points: dict[str, dict[str, Any]]) -> None:
        """Create the directory, and write the name and values of each point to scan.json."""
        self.check_place(for_scan=True)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot use {self.path} for output: {error.strerror}. Choose another directory."
            ) from None
        write_json(self.path / "scan.json", {"format": FORMAT, "points": points})

    def points(self) -> dict[str, dict[str, Any]]:
        """Return the scanned values of each point, by its name, from scan.json."""
        content = read_json(self.path / "scan.json")
        if content.get("format") != FORMAT or not isinstance(content.get("points"), dict):
            raise InputError(
                f"{self.path}/scan.json is damaged, or is from a newer vmcshard. Upgrade "
                "vmcshard, or rerun the scan to write it again."
            )
        return content["points"]
