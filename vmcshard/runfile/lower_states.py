"""Loads the lower states that `orthogonal_to` names, for a run of an excited state.

Where it names a scan, the lower state is the point of that scan with this run's values.
"""

import functools
import json
from pathlib import Path
from typing import Any

from vmcshard.errors import InputError
from vmcshard.parallel import exchange
from vmcshard.results.result import Result
from vmcshard.runfile import reader
from vmcshard.runfile.loading import load
from vmcshard.runfile.schema import RunFile
from vmcshard.storage.directory import RunDirectory
from vmcshard.storage.scan_directory import ScanDirectory


def _at(table: Any, key: str) -> Any:
    """Return the value of a dotted key in nested dictionaries, or None if it is missing."""
    for name in key.split("."):
        table = table.get(name) if isinstance(table, dict) else None
    return table


def _matching_point(scan: ScanDirectory, run: RunFile) -> RunDirectory:
    """Return the directory of the scan's point that best matches this run.

    Its scanned values must agree with the run's in the lattice and the Hamiltonian, and differ in
    the fewest other keys. A tie is refused.
    """
    own, fitting = json.loads(json.dumps(run.model_dump(exclude_none=True))), {}
    for name, values in scan.points().items():
        if scan.point(name).settings.is_file():
            source = scan.point(name).read_settings()["source"]
            differing = [key for key in values if _at(source, key) != _at(own, key)]
            if not any(key.startswith(("lattice", "hamiltonian")) for key in differing):
                fitting[name] = len(differing)
    best = [name for name in fitting if fitting[name] == min(fitting.values())]
    if not best:
        raise InputError(
            f"The scan {scan.path} has not run a point with this lattice and Hamiltonian. Give "
            "both scans the same values, and finish that one first."
        )
    if len(best) > 1:
        raise InputError(
            f"The points {best[0]} and {best[1]} of {scan.path} fit equally well. Scan the same "
            "keys in both, or name the points' directories."
        )
    return scan.point(best[0])


def _finished(path: Path, run: RunFile) -> list[Any]:
    """Return the directory of the finished run at `path`, and whether to trust its factories.

    They are trusted if loading that run executes only files that this run names as factories too.
    """
    scan = ScanDirectory(path)
    place = _matching_point(scan, run) if scan.exists else RunDirectory(path)
    theirs = reader.stored(place.read_settings(), place.settings)
    if not place.result.is_file():
        raise InputError(f"{place.path} has not finished. Finish it first.")
    if not theirs:
        raise InputError(f"{place.path} came from a script. Pass its result to VMC in a script.")
    return [str(place.path), {*map(_file, theirs.state_factories)} <= {*map(_file, run.factories)}]


def _file(factory: str) -> Path:
    """Return the resolved path of the file in a "file.py:function" reference."""
    return Path(factory.rpartition(":")[0]).resolve()


def of(run: RunFile) -> list[Result]:
    """Load and return the results of the runs that the run file's `orthogonal_to` names."""
    found = []
    for name in run.orthogonal_to or ():
        try:
            path, trusted = exchange.on_first_rank(functools.partial(_finished, Path(name), run))
            found.append(load(path, trust=trusted))
        except InputError as error:
            raise InputError(f"orthogonal_to: {error}") from None
    return found
