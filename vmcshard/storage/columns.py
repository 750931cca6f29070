"""The conversion of observables to columns of the history, or of a scan's table."""

from collections.abc import Collection
from typing import Any

from vmcshard.files import strict


def of(entries: dict[str, Any], taken: Collection[str], momenta: bool = False) -> dict[str, Any]:
    """Return the columns NAME and NAME_error for each scalar in an `observed.summary`.

    A complex mean also gets NAME_imag, and a structure factor gives its peak. A name that clashes
    with one in `taken`, the row's other keys, gets the prefix "measure.". With `momenta`, a peak
    also gets NAME_qx, NAME_qy and NAME_qz, as far as the lattice has these directions.
    """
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
        for axis, q in zip("xyz", entry.get("momentum", ()) if momenta else (), strict=False):
            found.setdefault(f"{label}_q{axis}", q)
    return found
