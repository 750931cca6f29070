"""Figures of a run or a scan, from their files."""

import functools
import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vmcshard.errors import InputError
from vmcshard.reports import scan_status
from vmcshard.storage import checkpoint, history, observed, ranklog
from vmcshard.storage.checkpoint import Checkpoint, Identity
from vmcshard.storage.directory import RunDirectory
from vmcshard.storage.scan_directory import ScanDirectory

Panel = Callable[[Axes], Any]
Columns = dict[str, np.ndarray]
_MOST_POINTS = 3000


def _figure(title: str, panels: list[Panel]) -> Figure:
    columns = len(panels) if len(panels) < 4 else 2 if len(panels) == 4 else 3
    rows = -(-len(panels) // columns)
    figure = Figure((4.4 * columns, 3.3 * rows), layout="constrained")
    for index, panel in enumerate(panels, 1):
        panel(figure.add_subplot(rows, columns, index))
    figure.suptitle(title, parse_math=False)
    return figure


def _energy(axes: Axes, trace: Columns, final: dict | None, reference: float | None) -> None:
    step, energy, error = trace["step"], trace["energy"], np.nan_to_num(trace["error"])
    axes.fill_between(step, energy - error, energy + error, alpha=0.3, linewidth=0)
    axes.plot(step, energy, linewidth=0.8, label="each step, ± error")
    if final:
        axes.errorbar(step[-1], final["mean"], final["error"], fmt="o", label="final estimate")
    if reference is not None:
        axes.axhline(reference, color="k", linestyle="--", linewidth=0.8, label="reference")
    if len(step) > 20:  # the first steps would flatten all the rest
        late = slice(len(step) // 10, None)
        low = min((energy - error)[late].min(), np.inf if reference is None else reference)
        span = (energy + error)[late].max() - low or 1
        axes.set_ylim(low - 0.1 * span, low + 1.6 * span)
    axes.ticklabel_format(useOffset=False)
    axes.set(xlabel="step", ylabel="energy")
    axes.legend(loc="upper right")


def _choices(axes: Axes, settings: dict[str, Any], boundaries: list[int]) -> None:
    """Where each stage begins, with its terms, and the energies that the trials reached."""
    stages = [*settings.get("stages", [])[:-1], settings]
    if settings["symmetry"]["opening_steps"]:
        stages.insert(0, {"symmetry": {"projector": None}})
    for step, stage in zip([0, *boundaries], stages if len(stages) > 1 else (), strict=False):
        projector = stage["symmetry"]["projector"]
        words = f" projected, {len(projector['terms'])} terms" if projector else " unprojected"
        axes.axvline(step, color="0.5", linestyle=":", linewidth=0.8)
        place: Any = {"transform": axes.get_xaxis_transform(), "rotation": 90, "va": "top"}
        axes.text(step, 0.98, words, color="0.4", size="x-small", **place)
    if trials := [t for t in settings.get("contest", {}).get("trials", ()) if t["energy"]]:
        kind = next(trial["model"]["kind"] for trial in trials if trial["won"])
        energies = [trial["energy"] for trial in trials]
        axes.plot([0] * len(trials), energies, "k<", markersize=4, label=f"trials; {kind} won")


def _boundaries(directory: RunDirectory) -> list[int]:
    data = checkpoint.newest(directory, lambda _: None)
    return [step for step, _ in Checkpoint.decode(data).facts.get("boundaries", ())] if data else []


def _distance(axes: Axes, trace: Columns, reference: float) -> None:
    scale = abs(reference) or 1
    axes.semilogy(trace["step"], np.abs(trace["energy"] - reference) / scale, ".", markersize=2)
    axes.semilogy(trace["step"], trace["error"] / scale, "k", linewidth=0.6, label="error bar")
    axes.set(xlabel="step", ylabel="|E − reference| / |reference|")
    axes.legend(loc="upper right")


def _variance(axes: Axes, trace: Columns) -> None:
    axes.plot(trace["step"], trace["variance"], linewidth=0.8)
    axes.set(
        xlabel="step", ylabel="variance", yscale="log" if trace["variance"].any() else "linear"
    )


def _acceptance(axes: Axes, trace: Columns) -> None:
    axes.plot(trace["step"], trace["acceptance"], linewidth=0.8)
    axes.set(xlabel="step", ylabel="acceptance", ylim=(0, 1))


def _throughput(axes: Axes, ranks: dict[int, ranklog.Event]) -> None:
    speed = np.array([event["samples_per_second"] for event in ranks.values()])
    times = np.array([[event["computing"], event["waiting"]] for event in ranks.values()]) + 1e-9
    axes.bar(
        list(ranks), speed * times.sum(axis=1) / times[:, 0], color="0.8", label="without waiting"
    )
    axes.bar(list(ranks), speed, label="achieved")
    axes.set(xlabel="rank", ylabel="samples a second", xlim=(-1, max(ranks) + 1))
    axes.set_xticks(list(ranks)[:: -(-len(ranks) // 8)])
    axes.margins(y=0.35)
    axes.legend(loc="upper right")


def _correlations(axes: Axes, matrix: np.ndarray) -> None:
    shown = np.ma.masked_array(matrix, np.eye(len(matrix), dtype=bool))  # it would set the scale
    size = np.abs(shown).max()
    image = axes.imshow(shown, cmap="RdBu_r", vmin=-size, vmax=size)
    axes.figure.colorbar(image, label="spin correlation")
    axes.set(xlabel="site", ylabel="site")
    axes.locator_params(integer=True)


def _structure_factor(axes: Axes, found: Any) -> None:
    q = found.momenta / np.pi
    if q.shape[1] == 1 or not np.ptp(q, axis=0).all():
        along = q[:, np.ptp(q, axis=0).argmax()]
        order = along.argsort()
        axes.errorbar(along[order], found.mean[order], found.error[order], fmt="o-")
        axes.set(xlabel="q / π", ylabel="structure factor")
        return
    # In three dimensions, the plane through the peak.
    plane = np.isclose(q[:, 2:], q[found.mean.argmax(), 2:]).all(axis=1)
    size = min(12_000 / plane.sum(), 700)
    dots = axes.scatter(q[plane, 0], q[plane, 1], c=found.mean[plane], s=size, vmin=0)
    axes.figure.colorbar(dots, label="structure factor")
    axes.set(xlabel="$q_x$ / π", ylabel="$q_y$ / π", aspect="equal")
    axes.margins(0.17)


def _progress_by_rank(directory: RunDirectory) -> dict[int, ranklog.Event]:
    first = ranklog.latest_start(directory.log(0))
    return {
        rank: event
        for rank in range(first[0].get("ranks", 0) if first else 0)
        for event in ranklog.latest_start(directory.log(rank))
        if event["event"] == "progress" and "waiting" in event
    }


def _observed(directory: RunDirectory) -> observed.Observed:
    """What has been measured on the run's present state."""
    if not directory.observables.is_file():
        return {}
    if "state" in (result := directory.read_result() or {}):
        return observed.read(directory.observables, Identity(result["steps"], result["state"]))
    data = checkpoint.newest(directory, lambda _: None)
    return observed.read(directory.observables, Checkpoint.decode(data).identity) if data else {}


def _plain(text: str) -> str:
    """Matplotlib reads what stands between two dollar signs as a formula."""
    return text.replace("$", r"\$")


def of_run(directory: RunDirectory, reference: float | None) -> Figure:
    settings = directory.read_settings()
    if not (rows := history.read(directory.history)):
        raise InputError(f"{directory.path} has made no step yet. Plot it when it has.")
    stride = -(len(rows) // -_MOST_POINTS)
    keys = ("step", "energy", "error", "variance", "acceptance")
    trace = {key: rows.column(key)[::stride] for key in keys}
    result = directory.read_result()

    def energy(axes: Axes) -> None:
        _choices(axes, settings, _boundaries(directory))
        _energy(axes, trace, result and result["energy"], reference)

    panels: list[Panel] = [energy]
    if reference is not None:
        panels.append(lambda axes: _distance(axes, trace, reference))
    panels += [lambda axes: _variance(axes, trace), lambda axes: _acceptance(axes, trace)]
    if ranks := _progress_by_rank(directory):
        panels.append(lambda axes: _throughput(axes, ranks))
    found: Any = _observed(directory)
    if "correlations" in found:
        panels.append(lambda axes: _correlations(axes, found["correlations"].mean))
    if "structure_factor" in found:
        panels.append(lambda axes: _structure_factor(axes, found["structure_factor"]))
    return _figure(directory.path.resolve().name, panels)


def _abscissa(key: str, values: list[Any]) -> tuple[str, list[Any]]:
    """Numbers where the values are, or are lists in which one number varies; else their text."""
    if all(isinstance(value, int | float) for value in values):
        return key, values
    if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        varying = [
            k
            for k, column in enumerate(zip(*values, strict=True))
            if len(set(map(str, column))) > 1
        ]
        numeric = varying and all(isinstance(value[varying[0]], int | float) for value in values)
        if numeric and all(value[k] == value[varying[0]] for value in values for k in varying):
            return f"{key}[{varying[0]}]", [value[varying[0]] for value in values]
    return key, [
        _plain(v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)) for v in values
    ]


def _curves(axes: Axes, points: list[dict], quantity: str) -> None:
    keys = list(points[0]["values"])
    spread = {key: len({json.dumps(p["values"][key]) for p in points}) for key in keys}
    along = max(keys, key=lambda key: (spread[key] > 1, key != "seed", spread[key]))
    label, places = _abscissa(along, [point["values"][along] for point in points])
    curves, doubtful = defaultdict(list), []
    for place, point in zip(places, points, strict=True):
        if quantity in point["measured"]:
            rest = (f"{k} = {v}" for k, v in point["values"].items() if k != along)
            curves[", ".join(rest)].append((place, *point["measured"][quantity]))
            if point["warnings"]:
                doubtful.append((place, point["measured"][quantity][0]))
    for name, curve in curves.items():
        x, mean, error = zip(*sorted(curve, key=lambda entry: entry[0]), strict=True)
        axes.errorbar(x, mean, np.array(error, float), fmt="o-", capsize=3, label=_plain(name))
    if doubtful:
        x, mean = zip(*doubtful, strict=True)
        axes.plot(x, mean, "ro", markersize=14, fillstyle="none", label="has a warning")
    axes.set(xlabel=_plain(label), ylabel=quantity.replace("_", " "))
    if (doubtful or len(curves) > 1) and len(curves) <= 10:
        axes.legend()


def of_scan(directory: ScanDirectory) -> Figure:
    points = [
        point for point in scan_status.report(directory)["points"] if point["state"] == "finished"
    ]
    if not points:
        raise InputError(f"No point of {directory.path} has finished yet. Plot it when one has.")
    for point in points:
        energy = [point[key] and point[key] / point["sites"] for key in ("energy", "error")]
        point["measured"] = {"energy a site": energy}
        if point["v_score"] is not None:
            point["measured"]["V-score"] = [point["v_score"], 0]
        found = _observed(directory.point(point["point"]))
        for name, entry in observed.summary(found).items():
            name, entry = (f"peak of {name}", entry["peak"]) if "peak" in entry else (name, entry)
            if isinstance(entry.get("mean"), float) and not name.endswith(("_zz", "energy")):
                point["measured"][name] = [entry["mean"], entry["error"]]
    names = dict.fromkeys(name for point in points for name in point["measured"])
    panels: list[Panel] = [functools.partial(_curves, points=points, quantity=n) for n in names]
    return _figure(directory.path.resolve().name, panels)
