"""Observables as columns of the history, and of a scan's table."""

from collections.abc import Collection
from typing import Any

from vmcshard.storage.files import strict


def of(entries: dict[str, Any], taken: Collection[str]) -> dict[str, Any]:
    """NAME and NAME_error of each number in a `summary`, for a row that has other keys too."""
    found: dict[str, Any] = {}
    for name, entry in strict(entries).items():
        entry = entry.get("peak", entry)
        mean = entry.get("mean")
        clashes = any(key in taken or key in found for key in (name, f"{name}_error"))
        label = f"measure.{name}" if clashes else name
        if isinstance(mean, float):
            found |= {label: mean, f"{label}_error": entry["error"]}
        elif isinstance(mean, dict):
            found |= {label: mean["real"], f"{label}_imag": mean["imag"]}
            found[f"{label}_error"] = entry["error"]
    return found
