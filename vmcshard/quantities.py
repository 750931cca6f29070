"""The types of settings, such as counts, durations and sizes, and formats for printing numbers.

Each type is an annotation that carries a `Rule`, which pydantic enforces: in a run file's tables,
in the classes of `config/`, and for a single value in `checked`. Pydantic is imported only then,
since `--help` and `status` need this module too.
"""

import difflib
import functools
import numbers
import re
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

from vmcshard.errors import InputError

IT = "it"
"""A placeholder for the setting's name at the start of a message. `explain` replaces it."""
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"b": 1} | {
    f"{prefix}{suffix}": base ** (power + 1)
    for power, prefix in enumerate("kmgt")
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}
_NUMBER = r"(\d+\.?\d*|\.\d+)\s*"


class Rule:
    """A rule for a value, to be written in its annotation: ``Annotated[int, whole(most=20)]``.

    Args:
        words: complete "... must be", and are the message for any value that breaks the rule.
            Without them, the messages are those that `convert` raises.
        convert: is applied first. It may return None to refuse the value.
        schema: keys of pydantic's core schema for the converted value, such as `ge` and `le`.
            Without a `type`, they add to the schema of the annotated type.
    """

    def __init__(
        self, words: str, convert: Callable[[Any], Any] = lambda value: value, **schema: Any
    ) -> None:
        self.words, self.convert, self.schema = words, convert, schema

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        inner: Any = self.schema if "type" in self.schema else handler(source) | self.schema
        schema = core_schema.no_info_before_validator_function(self.convert, inner)
        if not self.words:
            return schema
        return core_schema.custom_error_schema(schema, "rule", custom_error_message=self.words)


def as_number(value: object) -> int | float | None:
    """Return a number, NumPy's too, as an int or float. For a bool or text, return None."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return None
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _as_seconds(value: object) -> float | None:
    """Return the seconds in a number or in text such as ``"90s"`` or ``"1h30m"``, or else None."""
    if not isinstance(value, str):
        return as_number(value)
    part, text = _NUMBER + r"(min|[smhd])\s*", value.strip().lower()
    if len(text) >= 40 or not re.fullmatch(f"({part})+", text):
        return None
    return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(part, text))


def _as_bytes(value: object) -> float | None:
    """Return the bytes in a number or in text such as ``"4GiB"``, or else None."""
    if not isinstance(value, str):
        return as_number(value)
    match = re.fullmatch(_NUMBER + r"([a-z]+)", value.strip().lower()[:40])
    return int(float(match[1]) * _BYTES[match[2]]) if match and match[2] in _BYTES else None


def as_list(value: object) -> list | tuple:
    """Return a list or tuple as it is, and any other value as a list of one."""
    return value if isinstance(value, list | tuple) else [value]


def whole(least: int = 1, most: int = 2**31 - 1) -> Rule:
    """Return the rule for an int from `least` to `most`. A whole float such as ``1e4`` will do."""
    return Rule(f"a whole number from {least} to {most:,}", as_number, ge=least, le=most)


def up_to(most: float) -> Rule:
    """Return the rule for a float above 0 and at most `most`."""
    return Rule(f"a number above 0 and at most {most}", as_number, gt=0, le=most)


@functools.cache
def one_of(*options: str) -> Rule:
    """Return the rule for one of these words. It may have any letter case, and is made lower."""
    words = f"one of {', '.join(options)}"
    return Rule(words, lambda word: str(word).lower(), type="literal", expected=list(options))


def by(check: Callable[[str, Any], Any]) -> Rule:
    """Return the rule that `check(name, value)` converts the value, or raises an InputError."""
    return Rule("", functools.partial(check, IT), type="any")


Count = Annotated[int, whole()]
Index = Annotated[int, whole(least=0)]
Positive = Annotated[float, Rule("a finite number above 0", as_number, gt=0, lt=1e300)]
NonNegative = Annotated[float, Rule("a finite number, 0 or more", as_number, ge=0, lt=1e300)]
Fraction = Annotated[float, Rule("a number from 0 to below 1", as_number, ge=0, lt=1)]
Flag = Annotated[bool, Rule("true or false", strict=True)]
Duration = Annotated[
    float, Rule('a duration such as "90s", "30m" or "12h"', _as_seconds, gt=0, lt=1e300)
]
Size = Annotated[
    int | str, Rule('a size such as "500MiB" or "4GiB"', _as_bytes, type="int", ge=1, le=2**60)
]


def explain(key: str, error: Any) -> str:
    """Return pydantic's error from a rule or a validator as a sentence about the setting `key`."""
    if error["type"] != "value_error":
        return f"{key} must be {error['msg']}, not {repr(error['input'])[:80]}."
    message = str(error["ctx"]["error"])[:300]
    if message.startswith((f"{IT} ", f"{IT}.")):
        return key + message.removeprefix(IT)
    return f"{key}: {message}" if error["loc"] else message


@functools.lru_cache(256)
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def checked(name: str, kind: Any, value: object) -> Any:
    """Return `value` as the annotation `kind` converts it, or raise an InputError about `name`."""
    from pydantic import ValidationError

    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        raise InputError(explain(name, error.errors()[0])) from None


def choice(name: str, value: object, options: Collection[str]) -> str:
    """Return `value` in lower case. It must be one of `options`, in any letter case."""
    return checked(name, Annotated[str, one_of(*options)], value)


def flag(name: str, value: object) -> bool:
    """Return `value`, which must be a bool."""
    return checked(name, Flag, value)


def seconds(name: str, value: object) -> float:
    """Return a duration in seconds, from a number or text such as ``"90s"`` or ``"1h30m"``."""
    return checked(name, Duration, value)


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
