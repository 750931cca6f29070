"""The best estimate of the ground state's energy, as a run reports it. This needs no JAX."""

from dataclasses import dataclass
from typing import Any

from vmcshard.quantities import format_measured

_WORDS = {
    "gfmc": "Green's function Monte Carlo",
    "fixed_node": "Green's function Monte Carlo with fixed nodes",
    "lanczos": "one Lanczos step",
}


@dataclass(frozen=True)
class Extrapolated:
    """The energy at zero variance, on the line through ψ and its Lanczos step.

    It is an estimate, and no bound. Its error is only the statistical one.
    """

    mean: float
    error: float


@dataclass(frozen=True)
class Refined:
    """An estimate of the ground state's energy that improves on the energy of ψ.

    `method` is "gfmc", "fixed_node" or "lanczos". `exact` says whether the estimate is unbiased. If
    not, it is an upper bound.
    """

    mean: float
    error: float
    method: str
    exact: bool
    extrapolated: Extrapolated | None = None

    @classmethod
    def from_record(cls, record: dict[str, Any] | None) -> "Refined | None":
        """Return the value that result.json holds as `refined`, which older runs lack."""
        if not record:
            return None
        further = record["extrapolated"] and Extrapolated(**record["extrapolated"])
        return cls(record["mean"], record["error"], record["method"], record["exact"], further)

    @property
    def kind(self) -> str:
        """The kind of the estimate in words, which is "exact" or "upper bound"."""
        return "exact" if self.exact else "upper bound"

    def __str__(self) -> str:
        text = f"{format_measured(self.mean, self.error)} ({self.kind}, by {_WORDS[self.method]})"
        if further := self.extrapolated:
            text += f"; at zero variance {format_measured(further.mean, further.error)} (estimate)"
        return text
