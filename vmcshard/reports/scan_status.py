"""Reports the status of a scan's points, and writes its summary.csv."""

import csv
import io
import json
from typing import Any

from vmcshard.errors import InputError
from vmcshard.estimators.refined import Refined
from vmcshard.files import write_whole
from vmcshard.reports import status
from vmcshard.storage import columns
from vmcshard.storage.scan_directory import ScanDirectory

_COLUMNS = ("state", "steps", "sites", "energy", "error", "variance", "v_score")


def _cell(value: Any) -> str:
    """Format a scanned value as a CSV cell.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which marks it as
    text.
    """
    if not isinstance(value, str):
        return json.dumps(value)
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + value


def report(scan: ScanDirectory) -> dict[str, Any]:
    """Return the status of every point, and the state of the whole scan.

    The scan takes the first of "running", "stopped" and "failed" that any point has, and is
    otherwise "finished". A point that has not begun counts as stopped.
    """
    points = []
    for name, values in scan.points().items():
        found: dict[str, Any] = {"state": "pending"}
        try:
            if scan.point(name).has_begun():
                found = status.report(scan.point(name))
        except InputError as error:
            found = {"state": "failed", "reason": str(error)}
        if found["state"] != "running" and (failure := scan.point(name).failure).is_file():
            reason = failure.read_text(errors="replace").strip()
            found |= {"state": "failed", "reason": reason}
        points.append({"point": name, "values": values, **found})
    states = {point["state"].replace("pending", "stopped") for point in points}
    state = next((s for s in ("running", "stopped", "failed") if s in states), "finished")
    return {"state": state, "points": points}


def _refined(found: Refined | None) -> dict[str, Any]:
    """Return the columns of a point's refined energy."""
    if not found:
        return {}
    row = {"refined": found.mean, "refined_error": found.error, "refined_method": found.method}
    row["refined_exact"] = json.dumps(found.exact)
    if line := found.extrapolated:
        row |= {"refined_extrapolated": line.mean, "refined_extrapolated_error": line.error}
    return row


def _table(scan: ScanDirectory) -> bytes:
    """Return the contents of summary.csv, with a row for each point of the scan."""
    rows = []
    for point in report(scan)["points"]:
        values = {key: _cell(value) for key, value in point["values"].items()}
        row = {"point": point["point"], **values, "state": point["state"]}
        if point["state"] == "finished":
            row |= {name: point[name] for name in _COLUMNS if name not in values}
            row |= _refined(Refined.from_record(point["refined"]))
            row |= columns.of(point["observables"], [*row, "warnings"], momenta=True)
        rows.append(row | {"warnings": " ".join(point.get("warnings", []))})
    names = dict.fromkeys(name for row in rows for name in row)
    first = ["point", *(key for key in values if key not in _COLUMNS)]
    header = dict.fromkeys([*first, *_COLUMNS, *(n for n in names if n != "warnings"), "warnings"])
    text = io.StringIO()
    writer = csv.DictWriter(text, list(header), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def write_summary(scan: ScanDirectory) -> None:
    """Write the scan's summary.csv.

    All tasks of a job array write this file, and one may overwrite a newer table with an older one.
    So the table is built and written again until it no longer changes.
    """
    written = None
    while (table := _table(scan)) != written:
        write_whole(scan.summary, written := table)
