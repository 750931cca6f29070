"""The `vmcshard status` command, which shows the progress of a run or a scan."""

import collections
import datetime
from typing import Any

from vmcshard.cli import common
from vmcshard.estimators.refined import Refined
from vmcshard.quantities import format_measured
from vmcshard.reports import scan_status
from vmcshard.reports.status import report
from vmcshard.storage.directory import RunDirectory
from vmcshard.storage.scan_directory import ScanDirectory


def _energy(found: dict[str, Any]) -> str | None:
    """Format a status report's energy with its error, or return None if it has no energy yet."""
    if found.get("energy") is None:
        return None
    return format_measured(found["energy"], found["error"])


def _left(found: dict[str, Any]) -> str | None:
    """Format a status report's remaining time, or return None if that is zero or unknown."""
    seconds = found.get("seconds_left")
    return str(datetime.timedelta(seconds=round(min(seconds, 1e10)))) if seconds else None


def _print_run(found: dict[str, Any]) -> None:
    target = "" if found["target_steps"] is None else f" of {found['target_steps']}"
    origin = "final estimate" if found["state"] == "finished" else "last step"
    seconds = found["seconds_per_step"]
    lines = {
        "state": ": ".join(filter(None, [found["state"], found["reason"]])),
        "phase": ": ".join(filter(None, [found["phase"], found["progress"]])),
        "steps": f"{found['steps']}{target}; newest checkpoint: {found['checkpoint'] or 'none'}",
        "energy": _energy(found) and f"{_energy(found)} ({origin})",
        "refined": Refined.from_record(found["refined"]),
        "speed": seconds
        and f"{seconds:.3g} s a step, {found['samples_per_second']:,.0f} samples/s",
        "time left": _left(found),
    }
    for title, text in [*lines.items(), *(("warning", text) for text in found["warnings"])]:
        if text:
            print(f"{title:<10} {text}")


def _print_scan(found: dict[str, Any]) -> None:
    points = found["points"]
    counts = collections.Counter(point["state"] for point in points)
    print(f"scan {found['state']}: {', '.join(f'{n} {state}' for state, n in counts.items())}")
    rows = [
        [p["point"], p["state"], p.get("phase"), p.get("steps"), _energy(p), _left(p)]
        for p in points
    ]
    titles = ["point", "state", "phase", "steps", "energy", "time left"]
    if any(refined := [Refined.from_record(point.get("refined")) for point in points]):
        titles.insert(-1, "refined")
        for row, own in zip(rows, refined, strict=True):
            row.insert(-1, own and f"{format_measured(own.mean, own.error)} ({own.kind})")
    common.print_table(titles, rows)
    for point in points:
        if point["state"] == "failed":
            print(f"error at {point['point']}: {point['reason']}")
        for text in point.get("warnings", []):
            print(f"warning at {point['point']}: {text}")


def status(directory: common.Directory, as_json: common.Json = False) -> None:
    """Show the progress of a live, stopped or finished run, or of a scan."""
    scan = ScanDirectory(directory)
    found = scan_status.report(scan) if scan.exists else report(RunDirectory(directory))
    (common.print_json if as_json else _print_scan if scan.exists else _print_run)(found)
