"""Reports a run's status from its files alone. Nothing is changed, and JAX is not needed."""

import statistics
from typing import Any

from vmcshard.files import json_lines
from vmcshard.reports import staleness
from vmcshard.reports.logs import by_rank, last_event, named
from vmcshard.storage import lock, ranklog
from vmcshard.storage.directory import RunDirectory

_RECENT_BYTES = 2**14
"""The number of bytes at the end of the history that are read for the latest steps."""
# Stands in for the settings while trials are still choosing them.
_UNCHOSEN: dict[str, Any] = {
    "run": {"steps": None, "max_time": None},
    "sampler": {"samples": None},
    "hamiltonian": {"sites": None},
}


def _state(
    directory: RunDirectory, events: list[ranklog.Event], phase: dict[str, Any], done: bool
) -> tuple:
    """Return "running", "finished", "stopped" or "failed", with a reason for the last two."""
    if lock.is_held(directory.lock):
        return "running", None
    if done or directory.result.is_file():
        return "finished", None
    if signal := phase.get("stopped") or last_event(events, "stopped").get("signal"):
        return "stopped", f"by {signal}, after a checkpoint; rerun to go on"
    for log in by_rank(directory).values():
        if error := last_event(log, "error"):
            return "failed", str(error.get("text"))
    return "stopped", "without a word, so it was killed or its node failed; rerun to go on"


def report(directory: RunDirectory) -> dict[str, Any]:
    """Return the run's state, progress, energy, speed, remaining time and warnings.

    The energy is the final estimate if the run has a result, and otherwise that of its last step.
    """
    is_early = directory.has_begun() and not directory.settings.is_file()
    settings, result = _UNCHOSEN if is_early else directory.read_settings(), directory.read_result()
    phase = next(json_lines(directory.phase), {})
    events = ranklog.latest_start(directory.log(0))
    rows = [row for row in json_lines(directory.history, _RECENT_BYTES) if "seconds" in row][-20:]
    state, reason = _state(directory, events, phase, result is not None)
    if state == "running" and (not phase or phase["stopped"]):
        phase = {"name": "set-up"}
    limits, last = settings["run"], rows[-1] if rows else {}
    steps = last.get("step", -1) + 1
    seconds = statistics.median(row["seconds"] for row in rows) if rows else None
    samples, left = (last_event(events, "stage") or settings["sampler"])["samples"], []
    if limits["steps"] is not None and seconds:
        left.append((limits["steps"] - steps) * seconds)
    if limits["max_time"] and (progress := last_event(events, "progress")):
        since = (steps - 1 - progress["step"]) * (seconds or 0)
        left.append(limits["max_time"] - progress["elapsed"] - since)
    found = {
        "state": state,
        "reason": reason,
        "phase": None if state == "finished" else phase.get("name"),
        "progress": None if state == "finished" else phase.get("progress"),
        "step": last.get("step"),
        "steps": steps,
        "target_steps": limits["steps"],
        "max_time": limits["max_time"],
        "sites": settings["hamiltonian"]["sites"],
        **{key: last.get(key) for key in ("energy", "error", "variance", "acceptance")},
        "refined": result and result.get("refined"),
        "seconds_per_step": seconds,
        "samples_per_second": seconds and samples / seconds,
        "seconds_left": max(min(left), 0) if left else None,
        "checkpoint": next(iter(directory.saved_steps()), None),
        "warnings": [event.get("text") for event in named(events, "warning")][-10:],
    }
    if result:
        energy = result["energy"]
        found |= {"energy": energy["mean"], "error": energy["error"], "seconds_left": 0}
        found |= {key: result[key] for key in ("steps", "warnings", "v_score", "observables")}
        found["variance"] = energy["variance"]
    found["warnings"] = found["warnings"] + staleness.warnings(directory, settings)
    return found
