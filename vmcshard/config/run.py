"""The settings of one start of a run: when it ends, what it saves and what it measures."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from vmcshard import quantities
from vmcshard.config.registry import OBSERVABLES
from vmcshard.config.settings import Settings, checks_of, values_of
from vmcshard.errors import InputError
from vmcshard.quantities import Count, Duration, Flag, Index, Positive, as_list, by, checked, whole
from vmcshard.recipes import numbers

MOST_SAMPLES = 10**13
RENYI, GFMC, ORDER = "renyi2", "gfmc", "order_parameter"
WITH_CORRELATIONS = "correlations", "structure_factor", ORDER
"""Observables of which each also gives the results of those before it."""
# The names of built-in results contain these words, so an operator's name must not.
_RESERVED = ("magnetization", "correlations", "structure_factor", "lanczos", GFMC)


Values = Mapping[str, Any]
Origins = dict[str, str]
"""Whether each setting was "given", "stored" or "chosen", by its dotted key."""


def _layered(name: str, given: Values, stored: Values, chosen: Values, origins: Origins) -> Values:
    """Return for each key of `given` the first value that is not None, and record its origin."""
    layers, found = {"given": given, "stored": stored, "chosen": chosen}, {}
    for key in given:
        origin = next((word for word in layers if layers[word].get(key) is not None), "chosen")
        origins[f"{name}.{key}".lstrip(".")], found[key] = origin, layers[origin].get(key)
    return found


@dataclass(frozen=True)
class Limits(Settings):
    """The length of an optimisation, which ends at whichever limit comes first."""

    steps: Index | None = None
    max_time: Duration | None = None
    open_ended: bool = False
    """Whether the user set no limit, so that the run may take more steps if it needs them."""

    def merged(self, stored: Values, origins: Origins) -> "Limits":
        """Return the given limits, else the stored ones, else the default.

        The two go together, since an earlier count of steps would cap a new time.
        """
        asked = {"steps": self.steps, "max_time": self.max_time}
        stored = stored if self == Limits() else {}
        chosen = {"steps": numbers.OPEN_ENDED[0]} if self == Limits() and not stored else {}
        open_ended = stored.get("open_ended", bool(chosen))
        return Limits(**_layered("", asked, stored, chosen, origins), open_ended=open_ended)

    def longer(self) -> "Limits | None":
        """Return limits with twice the steps, or None unless the run is open-ended and may grow."""
        if not (self.open_ended and self.steps) or self.steps >= numbers.OPEN_ENDED[1]:
            return None
        return Limits(2 * self.steps, None, open_ended=True)

    def fraction(self, step: int, seconds: float) -> float:
        """Return the share of the run that is done. Time never runs out before the first step."""
        by_steps = 0 if self.steps is None else step / self.steps if self.steps else 1
        return max(by_steps, self.time_fraction(seconds) * bool(step))

    def time_fraction(self, seconds: float) -> float:
        """Return these seconds as a share of `max_time`, or 0 if there is no such limit."""
        return seconds / self.max_time if self.max_time else 0


def _interval(name: str, value: object) -> int | str:
    """Check an interval, which is a number of steps or a duration. A duration stays as text."""
    if not isinstance(value, str):
        return checked(name, Count, value)
    quantities.seconds(name, value)
    return value


def _merged(kind: Any, name: str, table: object, stored: Values, origins: Origins | None) -> Any:
    """Return settings of the class `kind`, each from `table`, else `stored`, else its default.

    `table` is the user's, and may be None. The origin of each value is written into `origins`.
    """
    asked = quantities.table(name, {} if table is None else table, checks_of(kind))
    asked = dict.fromkeys(checks_of(kind)) | asked
    return kind(
        **_layered(name, asked, stored, values_of(kind()), {} if origins is None else origins)
    )


@dataclass(frozen=True)
class Checkpointing(Settings):
    """When a run saves its state, and how many checkpoints it keeps."""

    every: Annotated[int | str, by(_interval)] = "60s"
    keep: Count = 3

    @classmethod
    def of(cls, value: object, stored: Values, origins: Origins | None = None) -> "Checkpointing":
        """Return the settings of the user's table `value`, completed from the stored ones."""
        return _merged(cls, "checkpoint", value, stored, origins)

    def is_due(self, step: int, seconds_since_last: float) -> bool:
        if isinstance(self.every, int):
            return step % self.every == 0
        return seconds_since_last >= quantities.seconds("every", self.every)


def observable_name(given: object) -> str:
    """Return the standard spelling of a built-in observable's name, or raise an `InputError`."""
    if isinstance(given, str):
        given = re.sub(r"[ -]", "_", given.lower()).replace("magnetis", "magnetiz")
    return quantities.choice("an observable", given, [*OBSERVABLES, GFMC, RENYI])


class Region(NamedTuple):
    """The observable that is the Rényi-2 entropy of these sites."""

    sites: tuple[int, ...]


def region(table: Mapping[str, Any]) -> Region | None:
    """Return the region in an observable's table of `name` and `sites`, if it is `renyi2`."""
    table = quantities.table("an observable", table, ("name", "sites"))
    sites = table.get("sites")
    if (observable_name(table["name"]) == RENYI) == (sites is None):
        raise InputError(
            "renyi2, and no other observable, takes sites, as in "
            '{name = "renyi2", sites = [0, 1, 2]}.'
        )
    if sites is None:
        return None
    listed = sites if isinstance(sites, Iterable) else [sites]
    numbers = tuple(checked("a site of renyi2", Index, site) for site in listed)
    if not numbers or len(set(numbers)) < len(numbers):
        raise InputError(f"renyi2 needs one site or more, each once, not {list(numbers)}.")
    return Region(numbers)


def _observables(_: str, given: object) -> dict[str, Any]:
    """Return the observables by name: each an operator or a region, or None if it is built in."""
    found: dict[str, Any] = {}
    for item in as_list(given):
        table = item if isinstance(item, Mapping) else {"name": item}
        if table is not item or isinstance(item.get("name"), str):
            name, sites = observable_name(table["name"]), region(table)
            if earlier := sum(isinstance(other, Region) for other in found.values()) * bool(sites):
                name += f"_{earlier + 1}"
            if found.setdefault(name, sites) is not sites:
                raise InputError(f"Two observables are named {name}. Rename one of them.")
            continue
        for name, operator in item.items():
            reserved = isinstance(name, str) and any(word in name for word in _RESERVED)
            if not isinstance(name, str) or not re.fullmatch(r"\w[\w +-]{0,99}", name) or reserved:
                raise InputError(
                    f"{name!r} cannot name an operator. Use letters, digits and _, and none of "
                    f"{', '.join(_RESERVED)}."
                )
            if name in found:
                raise InputError(f"Two observables are named {name}. Rename one of them.")
            found[name] = operator
    if found.get(ORDER, True) is None:
        for name in found.keys() & {f"{ORDER}_zz", "correlation_ratio", "correlation_ratio_zz"}:
            raise InputError(f"{ORDER} has a result named {name}. Rename your observable.")
    return found


@dataclass(frozen=True)
class Measuring(Settings):
    """What a run measures, and how precisely."""

    samples: Annotated[int, whole(1, MOST_SAMPLES)] | None = None
    error: Positive | None = None
    observables: Annotated[Mapping[str, Any], by(_observables)] = field(default_factory=dict)
    every: Index | None = None
    store_samples: Flag = False
    refine: Flag | None = None

    @classmethod
    def of(cls, value: object, stored: Values, origins: Origins | None = None) -> "Measuring":
        """Return the settings of the user's table `value`, completed from the stored ones."""
        # These two go together: an earlier count would cap a new error, and the other way round.
        if isinstance(value, Mapping) and value.keys() & {"samples", "error"}:
            stored = {**stored, "samples": None, "error": None}
        return _merged(cls, "measure", value, stored, origins)

    def record(self) -> dict[str, Any]:
        """Return the settings as JSON. Operators are code, and are left out."""
        named: list[Any] = [name for name, given in self.observables.items() if given is None]
        regions = (given for given in self.observables.values() if isinstance(given, Region))
        named += [{"name": RENYI, "sites": list(given.sites)} for given in regions]
        found = {**values_of(self), "observables": named}
        return {key: value for key, value in found.items() if key != "refine" or value is not None}
