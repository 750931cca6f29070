"""Checks of counts, durations and sizes as people write them, and formats for printing numbers.

Each check takes the name of a setting and its value. It returns the value in a standard type, or
raises an InputError that names the setting.
"""

import difflib
import math
import numbers
import re
from collections.abc import Collection, Mapping
from typing import Any

from vmcshard.errors import InputError

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"b": 1} | {
    f"{prefix}{suffix}": base ** (power + 1)
    for power, prefix in enumerate("kmgt")
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}
_NUMBER = r"(\d+\.?\d*|\.\d+)\s*"


def _is_finite(value: object) -> bool:
    """Return whether `value` is a finite real number. A bool does not count as one."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return False
    return isinstance(value, numbers.Integral) or math.isfinite(value)


def count(name: str, value: Any, least: int = 1, most: int = 2**31 - 1) -> int:
    """Return `value` as an int from `least` to `most`. A whole float such as ``1e4`` will do."""
    if not _is_finite(value) or value != int(value) or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


def number(name: str, value: Any, *, zero: bool = False, most: float = math.inf) -> float:
    """Return `value` as a finite float above 0 and up to `most`. `zero` also allows 0."""
    if not _is_finite(value) or not 0 <= value < 1e300 or (value == 0 and not zero):
        bound = "0 or more" if zero else "above 0"
        raise InputError(f"{name} must be a finite number, {bound}, not {value!r}.")
    if value > most:
        raise InputError(f"{name} must be at most {most}, not {value!r}.")
    return float(value)


def fraction(name: str, value: Any, *, zero: bool = True) -> float:
    """Return `value` as a float from 0 to below 1. Unless `zero` is true, 0 is refused."""
    if number(name, value, zero=zero) >= 1:
        raise InputError(f"{name} must be below 1, not {value!r}.")
    return float(value)


def choice(name: str, value: object, options: Collection[str]) -> str:
    """Return `value` in lower case. It must be one of `options`, in any letter case."""
    if not isinstance(value, str) or value.lower() not in options:
        raise InputError(f"{name} must be one of {', '.join(options)}, not {value!r}.")
    return value.lower()


def flag(name: str, value: object) -> bool:
    """Return `value`, which must be a bool."""
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return value


def table(name: str, value: object, keys: Collection[str]) -> dict[str, Any]:
    """Return a mapping as a dict without its None values. It may have no keys but `keys`."""
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must be a dict with keys from {', '.join(keys)}, not {value!r}.")
    for key in value:
        if key not in keys:
            close = difflib.get_close_matches(str(key), keys, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Its keys are {', '.join(keys)}."
            raise InputError(f"{name} has no key {key!r}. {hint}")
    return {key: item for key, item in value.items() if item is not None}


def seconds(name: str, value: object) -> float:
    """Return a duration in seconds, from a number or text such as ``"90s"`` or ``"1h30m"``."""
    if not isinstance(value, str):
        return number(name, value)
    part = _NUMBER + r"(min|[smhd])\s*"
    text = value.strip().lower()
    parts = re.findall(part, text) if len(text) < 40 and re.fullmatch(f"({part})+", text) else []
    total = sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    if total <= 0:
        raise InputError(f'{name} must be a duration such as "90s", "30m" or "12h", not {value!r}.')
    return total


def size(name: str, value: object) -> int:
    """Return a size in bytes, from a number or text such as ``"4GiB"``."""
    if not isinstance(value, str):
        return count(name, value, most=2**60)
    match = re.fullmatch(_NUMBER + r"([a-z]+)", value.strip().lower()[:40])
    if not match or match[2] not in _BYTES or float(match[1]) * _BYTES[match[2]] < 1:
        raise InputError(f'{name} must be a size such as "500MiB" or "4GiB", not {value!r}.')
    return int(float(match[1]) * _BYTES[match[2]])


def format_energy(value: float, decimals: int = 6) -> str:
    """Format a number with `decimals` decimals, and with an exponent if it is below 0.01."""
    return f"{value:.{decimals}{'e' if 0 < abs(value) < 1e-2 else 'f'}}"


def format_measured(mean: float, error: float | None) -> str:
    """Format an energy and its error bar as "mean ± error", or the mean alone if it has none."""
    if error is None:
        return format_energy(mean)
    is_tiny = 0 < abs(mean) < 1e-2 or 0 < error < 1e-5
    return f"{format_energy(mean)} ± {error:{'.1e' if is_tiny else '.6f'}}"


def format_size(amount: float) -> str:
    """Format a number of bytes in GiB, or in MiB if it is below 1 GiB."""
    return f"{amount / 2**30:,.2f} GiB" if amount >= 2**30 else f"{amount / 2**20:,.0f} MiB"
