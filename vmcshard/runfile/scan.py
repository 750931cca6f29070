"""Expands the [scan] table into one run for each combination of its values."""

import copy
import hashlib
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vmcshard import quantities
from vmcshard.errors import InputError
from vmcshard.runfile import reader
from vmcshard.runfile.schema import RunFile

MOST_POINTS = 10_000


@dataclass(frozen=True)
class Point:
    """One run of a scan."""

    name: str
    """The name of the point's directory. It depends only on the values, so a scan can grow."""
    values: dict[str, Any]
    """The value of each scanned key at this point, by dotted key."""
    run: RunFile


@dataclass(frozen=True)
class Scan:
    """The runs that a file with a [scan] table describes."""

    points: list[Point]
    warm_start: bool
    """Whether a point starts from the parameters of a finished neighbouring point."""


def _axes(table: Any, prefix: str = "") -> Iterator[tuple[str, list]]:
    """Yield each scanned dotted key with its list of values.

    Nested tables are flattened, because TOML reads a dotted key without quotes as nested tables.
    """
    for key, values in table.items():
        if isinstance(values, dict) and prefix.count(".") < 4:
            yield from _axes(values, f"{prefix}{key}.")
        elif isinstance(values, list) and values:
            yield prefix + key, values
        else:
            raise InputError(f"scan.{prefix}{key} must be a list of values, not {values!r}.")


def _text(value: Any) -> str:
    """Format a scanned value for a directory name, joining the items of lists and tables by "_"."""
    if isinstance(value, dict):
        return "_".join(f"{key}-{_text(item)}" for key, item in value.items())
    if isinstance(value, list):
        return "_".join(map(_text, value))
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _name(values: dict[str, Any]) -> str:
    """Return the directory name of the point with these values, such as "h=0.5,seed=1".

    A name that had to be shortened or cleared of unsafe characters gets a hash, to keep it unique.
    """
    name = ",".join(f"{key.rpartition('.')[2]}={_text(value)}" for key, value in values.items())
    safe = re.sub(r"[^\w.,=+-]", "_", name, flags=re.ASCII)[:100]
    return name if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _expand(table: dict[str, Any], scan: Any, path: Path) -> Scan:
    """Return the scan with a validated copy of `table` for each combination of values in `scan`."""
    if not isinstance(scan, dict):
        raise InputError(f'scan must be a table of lists, such as "seed" = [0, 1], not {scan!r}.')
    quantities.flag("scan.warm_start", warm_start := scan.pop("warm_start", False))
    axes = dict(_axes(scan))
    if not axes:
        raise InputError('[scan] is empty. Give it a list, such as "hamiltonian.h" = [0.5, 1].')
    if (count := math.prod(map(len, axes.values()))) > MOST_POINTS:
        raise InputError(f"The scan has {count:,} points, and the limit is {MOST_POINTS:,}.")
    points: dict[str, Point] = {}
    for combination in itertools.product(*axes.values()):
        values, own = dict(zip(axes, combination, strict=True)), copy.deepcopy(table)
        for key, value in values.items():
            reader.assign(own, key, copy.deepcopy(value))
        if (name := _name(values)).lower() in points:
            raise InputError(f"The scan has the point {name} twice. Remove the repeated value.")
        try:
            points[name.lower()] = Point(name, values, reader.validate(own, path))
        except InputError as error:
            raise InputError(f"{error} (at the point {name} of [scan])") from None
    return Scan(list(points.values()), warm_start)


def _require_effect(keys: list[str], runs: list[RunFile]) -> None:
    """Refuse an overridden or scanned key if it is a coupling that none of the runs uses."""
    for key in keys:
        table, _, name = key.rpartition(".")
        if table == "hamiltonian.couplings" and all(name in run.unused_couplings for run in runs):
            raise InputError(
                f"{key} would have no effect, since no term or factory names {name}. Correct "
                "the name, or use it in a term."
            )


def read(path: Path, overrides: Sequence[str] = ()) -> RunFile | Scan:
    """Read and validate a run file, and return a Scan if it has a [scan] table."""
    table = reader.read_table(path, overrides)
    keys = [override.partition("=")[0].strip() for override in overrides]
    if "scan" not in table:
        _require_effect(keys, [run := reader.validate(table, path)])
        return run
    scan = _expand(table, table.pop("scan"), path)
    _require_effect([*keys, *scan.points[0].values], [point.run for point in scan.points])
    for key in keys:
        if key in scan.points[0].values:
            raise InputError(f"{key} is scanned, so --set would have no effect. Set scan.{key}.")
    return scan


def runs_of(content: RunFile | Scan) -> dict[str | None, RunFile]:
    """Return the runs by the names of their points. A file without a scan has the one key None."""
    return {p.name: p.run for p in content.points} if isinstance(content, Scan) else {None: content}
