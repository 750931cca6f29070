"""Where the points of a scan stand, and summary.csv."""

import csv
import io
import json
from typing import Any

from vmcshard.errors import InputError
from vmcshard.reports import status
from vmcshard.storage import columns
from vmcshard.storage.files import write_whole
from vmcshard.storage.scan_directory import ScanDirectory

_COLUMNS = ("state", "steps", "sites", "energy", "error", "variance", "v_score")


def _cell(value: Any) -> str:
    """A spreadsheet takes text after an apostrophe as text, and would otherwise run a formula."""
    if not isinstance(value, str):
        return json.dumps(value)
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + value


def report(scan: ScanDirectory) -> dict[str, Any]:
    """The status of every point, and of the whole."""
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


def _table(scan: ScanDirectory) -> bytes:
    rows = []
    for point in report(scan)["points"]:
        values = {key: _cell(value) for key, value in point["values"].items()}
        row = {"point": point["point"], **values, "state": point["state"]}
        if point["state"] == "finished":
            row |= {name: point[name] for name in _COLUMNS if name not in values}
            row |= columns.of(point["observables"], [*row, "warnings"])
        rows.append(row | {"warnings": " ".join(point.get("warnings", []))})
    names = dict.fromkeys(name for row in rows for name in row)
    first = [name for name in rows[0] if name not in (*_COLUMNS, "warnings")][: 1 + len(values)]
    header = dict.fromkeys([*first, *_COLUMNS, *(n for n in names if n != "warnings"), "warnings"])
    text = io.StringIO()
    writer = csv.DictWriter(text, list(header), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def write_summary(scan: ScanDirectory) -> None:
    """Writes until nothing has changed meanwhile, since the tasks of an array all do this."""
    written = None
    while (table := _table(scan)) != written:
        write_whole(scan.summary, written := table)
