"""The figure of a scan."""

import functools
import json
from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vmcshard.errors import InputError
from vmcshard.estimators.refined import Refined
from vmcshard.figures import page
from vmcshard.figures.page import Panel, plain
from vmcshard.reports import scan_status
from vmcshard.reports.extrapolation import lengths
from vmcshard.reports.measured import observables
from vmcshard.storage import observed
from vmcshard.storage.scan_directory import ScanDirectory

_SIZES = ("lattice.extent", "lattice.supercell")


def _short(key: str) -> str:
    """Return the last part of a dotted key."""
    return key.rpartition(".")[2]


def _abscissa(key: str, values: list[Any]) -> tuple[str, list[Any]]:
    """Return the axis label and the x coordinates for the values of a scanned key.

    Numbers are used as they are. For lists in which one number varies, or several vary as one, that
    number is used. Any other values are shown as text.
    """
    if all(isinstance(value, int | float) for value in values):
        return key, values
    if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        columns = list(zip(*values, strict=True))
        varying = [column for column in columns if len(set(map(str, column))) > 1]
        numeric = varying and all(isinstance(entry, int | float) for entry in varying[0])
        if numeric and all(column == varying[0] for column in varying):
            return f"{key}[{columns.index(varying[0])}]", list(varying[0])
    return key, [
        plain(v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)) for v in values
    ]


def _curves(axes: Axes, points: list[dict], quantity: str) -> None:
    """Plot a quantity against one scanned key, with a curve for each combination of the others.

    The x axis takes the key with the most values, but the lattice's size or, last, the seed only if
    nothing else varies. Points that have a warning are ringed.
    """
    keys = list(points[0]["values"])
    spread = {key: len({json.dumps(p["values"][key]) for p in points}) for key in keys}
    along = max(keys, key=lambda k: (spread[k] > 1, k != "seed", k not in _SIZES, spread[k]))
    label, places = _abscissa(along, [point["values"][along] for point in points])
    if along in _SIZES and spread[along] > 1:
        label, places = "1 / L", list(1 / lengths([point["settings"] for point in points])[0])
    curves, doubtful = defaultdict(list), []
    for place, point in zip(places, points, strict=True):
        if quantity in point["measured"]:
            rest = (f"{_short(k)} = {v}" for k, v in point["values"].items() if k != along)
            curves[", ".join(rest)].append((place, *point["measured"][quantity]))
            if point["warnings"]:
                doubtful.append((place, point["measured"][quantity][0]))
    for name, curve in curves.items():
        x, mean, error = zip(*sorted(curve, key=lambda entry: entry[0]), strict=True)
        axes.errorbar(x, mean, np.array(error, float), fmt="o-", capsize=3, label=plain(name))
    if doubtful:
        x, mean = zip(*doubtful, strict=True)
        axes.plot(x, mean, "ro", markersize=14, fillstyle="none", label="has a warning")
    axes.set(xlabel=plain(_short(label)), ylabel=plain(quantity.replace("_", " ")))
    if label == "1 / L":
        axes.set_xlim(left=0)
    if (doubtful or len(curves) > 1) and len(curves) <= 10:
        axes.legend()


def _scalars(point: dict[str, Any], found: observed.Observed) -> dict[str, list[Any]]:
    """Return the mean and error of each number that is plotted for a finished point, by name."""
    energy = [point[key] and point[key] / point["sites"] for key in ("energy", "error")]
    scalars = {"energy a site": energy}
    if refined := Refined.from_record(point["refined"]):
        values = refined.mean / point["sites"], refined.error / point["sites"]
        scalars[f"refined energy a site ({refined.kind})"] = list(values)
    if point["v_score"] is not None:
        scalars["V-score"] = [point["v_score"], 0]
    for name, entry in observed.summary(found).items():
        name, entry = (f"peak of {name}", entry["peak"]) if "peak" in entry else (name, entry)
        is_number = isinstance(mean := entry.get("mean"), float) and np.isfinite(mean)
        if is_number and not name.endswith(("_zz", "energy")):
            scalars[name] = [mean, entry["error"]]
    return scalars


def figure(directory: ScanDirectory) -> Figure:
    """Return a figure of the scan's finished points, with a panel for each scalar quantity."""
    points = [
        point for point in scan_status.report(directory)["points"] if point["state"] == "finished"
    ]
    if not points:
        raise InputError(f"No point of {directory.path} has finished yet. Plot it when one has.")
    for point in points:
        run = directory.point(point["point"])
        point |= {"settings": run.read_settings(), "measured": _scalars(point, observables(run))}
    every = dict.fromkeys(name for point in points for name in point["measured"])
    names = [name for name in every if name != "V-score"] + ["V-score"] * ("V-score" in every)
    panels: list[Panel] = [functools.partial(_curves, points=points, quantity=n) for n in names]
    return page.figure(directory.path.resolve().name, panels)
