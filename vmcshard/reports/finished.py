"""Collects the finished runs of some directories, for a fit or a curve."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vmcshard.reports import staleness
from vmcshard.storage.directory import RunDirectory
from vmcshard.storage.scan_directory import ScanDirectory

Record = dict[str, Any]


class Run(NamedTuple):
    """A finished run, with the contents of its settings.json and result.json."""

    directory: RunDirectory
    settings: Record
    result: Record


def runs_in(paths: Sequence[Path], warnings: list[str]) -> Iterator[Run]:
    """Yield each finished run in these run or scan directories once.

    A run without a result that has an error bar is left out. A message about that, and each run's
    own warnings, are appended to `warnings`.
    """
    places: dict[Path, RunDirectory] = {}
    for path in paths:
        scan = ScanDirectory(path)
        if not scan.exists:
            RunDirectory(path).read_settings()
        found = map(scan.point, scan.points()) if scan.exists else [RunDirectory(path)]
        places |= {place.path.resolve(): place for place in found}
    for place in places.values():
        if (result := place.read_result()) is None or result["energy"]["error"] is None:
            warnings.append(f"{place.path} has no result with an error bar, and is left out.")
            continue
        settings = place.read_settings()
        doubts = result["warnings"] + staleness.warnings(place, settings)
        warnings += [f"{place.path}: {text}" for text in doubts]
        yield Run(place, settings, result)
