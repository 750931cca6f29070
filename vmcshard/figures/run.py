"""The figure of one run."""

import functools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vmcshard.errors import InputError
from vmcshard.estimators.refined import Refined
from vmcshard.figures import page, spins
from vmcshard.figures.page import Panel, plain
from vmcshard.reports import logs
from vmcshard.reports.measured import observables
from vmcshard.storage import checkpoint, history, ranklog
from vmcshard.storage.checkpoint import Checkpoint
from vmcshard.storage.directory import RunDirectory

Columns = dict[str, np.ndarray]
_MOST_POINTS = 3000


def _energy(axes: Axes, trace: Columns, result: dict | None, reference: float | None) -> None:
    """Plot the energy at each step, with the final estimates and the reference if there are any."""
    step, energy, error = trace["step"], trace["energy"], np.nan_to_num(trace["error"])
    axes.fill_between(step, energy - error, energy + error, alpha=0.3, linewidth=0)
    axes.plot(step, energy, linewidth=0.8, label="each step, ± error")
    lowest = [] if reference is None else [reference]
    if final := result and result["energy"]:
        axes.errorbar(step[-1], final["mean"], final["error"], fmt="o", label="final estimate")
    if refined := Refined.from_record(result and result.get("refined")):
        label = f"refined ({refined.kind})"
        axes.errorbar(step[-1], refined.mean, refined.error, fmt="s", label=label)
        lowest.append(refined.mean)
    if reference is not None:
        axes.axhline(reference, color="k", linestyle="--", linewidth=0.8, label="reference")
    if len(step) > 20:  # the first steps would flatten all the rest
        late = slice(len(step) // 10, None)
        low = min([(energy - error)[late].min(), *lowest])
        span = (energy + error)[late].max() - low or 1
        axes.set_ylim(low - 0.1 * span, low + 1.6 * span)
    axes.set(xlabel="step", ylabel="energy")
    axes.legend(loc="upper right")


def _choices(axes: Axes, settings: dict[str, Any], boundaries: list[int]) -> None:
    """Mark where each stage begins, with its number of symmetry terms, and the trials' energies."""
    stages = [*settings["stages"][:-1], settings]
    for step, stage in zip([0, *boundaries], stages if len(stages) > 1 else (), strict=False):
        projector = stage["symmetry"]["projector"]
        terms = len(projector["terms"]) if projector else 0
        words = f" projected, {terms} term{'s' * (terms > 1)}" if terms else " unprojected"
        axes.axvline(step, color="0.5", linestyle=":", linewidth=0.8)
        place: Any = {"transform": axes.get_xaxis_transform(), "rotation": 90, "va": "top"}
        axes.text(step, 0.98, words, color="0.4", size="x-small", **place)
    if trials := [t for t in settings.get("contest", {}).get("trials", ()) if t["energy"]]:
        kind = next(trial["model"]["kind"] for trial in trials if trial["won"])
        energies = [trial["energy"] for trial in trials]
        axes.plot([0] * len(trials), energies, "k<", markersize=4, label=f"trials; {kind} won")


def _boundaries(directory: RunDirectory) -> list[int]:
    """Return the steps at which the later stages began, from the newest checkpoint."""
    data = checkpoint.newest(directory, lambda _: None)
    return [step for step, _ in Checkpoint.decode(data).facts.get("boundaries", ())] if data else []


def _distance(axes: Axes, trace: Columns, reference: float) -> None:
    """Plot the energy's relative distance from the reference, and its error bar, on a log scale."""
    scale = abs(reference) or 1
    axes.semilogy(trace["step"], np.abs(trace["energy"] - reference) / scale, ".", markersize=2)
    axes.semilogy(trace["step"], trace["error"] / scale, "k", linewidth=0.6, label="error bar")
    axes.set(xlabel="step", ylabel="|E − reference| / |reference|")
    axes.legend(loc="upper right")


def _variance(axes: Axes, trace: Columns) -> None:
    axes.plot(trace["step"], trace["variance"], linewidth=0.8)
    scale = "log" if trace["variance"].any() else "linear"
    axes.set(xlabel="step", ylabel="variance", yscale=scale)


def _acceptance(axes: Axes, trace: Columns) -> None:
    axes.plot(trace["step"], trace["acceptance"], linewidth=0.8)
    axes.set(xlabel="step", ylabel="acceptance", ylim=(0, 1))


def _throughput(axes: Axes, ranks: dict[int, ranklog.Event]) -> None:
    """Plot each rank's samples a second, as achieved and as they would be without waiting."""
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


def _measured(axes: Axes, rows: list[history.Row], name: str) -> None:
    """Plot an observable that was measured during the run against the step, with its error band."""
    keys = "step", name, f"{name}_error"
    step, mean, error = np.array([[row.get(key) for key in keys] for row in rows], float).T
    axes.fill_between(step, mean - error, mean + error, alpha=0.3, linewidth=0)
    axes.plot(step, mean, ".-", linewidth=0.8)
    axes.set(xlabel="step", ylabel=plain(name.replace("_", " ")))


def figure(directory: RunDirectory, reference: float | None) -> Figure:
    """Return a figure of the run's history and of the observables measured on its state.

    `reference` is an energy to compare the run with.
    """
    settings = directory.read_settings()
    if not (rows := history.read(directory.history)):
        raise InputError(f"{directory.path} has made no step yet. Plot it when it has.")
    stride = -(len(rows) // -_MOST_POINTS)
    keys = ("step", "energy", "error", "variance", "acceptance")
    trace = {key: rows.column(key)[::stride] for key in keys}
    result = directory.read_result()

    def energy(axes: Axes) -> None:
        _choices(axes, settings, _boundaries(directory))
        _energy(axes, trace, result, reference)

    panels: list[Panel] = [energy]
    if reference is not None:
        panels.append(lambda axes: _distance(axes, trace, reference))
    panels += [lambda axes: _variance(axes, trace), lambda axes: _acceptance(axes, trace)]
    progress = {
        rank: event
        for rank, events in logs.by_rank(directory).items()
        if (event := logs.last_event(events, "progress", "waiting"))
    }
    if len(progress) > 1:
        panels.append(lambda axes: _throughput(axes, progress))
    measured = rows.measured()[::stride]
    names = dict.fromkeys(key for row in measured for key in row if f"{key}_error" in row)
    panels += [functools.partial(_measured, rows=measured, name=name) for name in names]
    panels += spins.panels(observables(directory))
    return page.figure(directory.path.resolve().name, panels)
