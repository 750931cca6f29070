"""The optimisers as users name them. Whatever is left out is chosen from the problem."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import optax

from vmcshard.errors import InputError
from vmcshard.optimizers.solvers import SOLVERS
from vmcshard.quantities import choice, number

Rate = float | Callable[[Any], Any]


@dataclass(frozen=True)
class Optimizer:
    kind: ClassVar[str]

    learning_rate: Rate | None = None

    def __post_init__(self) -> None:
        self._check_rate("learning_rate")

    def _check_rate(self, name: str) -> None:
        if (value := getattr(self, name)) is not None and not callable(value):
            object.__setattr__(self, name, number(name, value, zero=True))


@dataclass(frozen=True)
class SGD(Optimizer):
    kind = "sgd"
    transformation = staticmethod(optax.sgd)


@dataclass(frozen=True)
class Adam(SGD):
    kind = "adam"
    transformation = staticmethod(optax.adam)


@dataclass(frozen=True)
class SR(Optimizer):
    """Stochastic reconfiguration: θ ← θ − η (S + λ)⁻¹ ∇E, the step of NetKet's `VMC_SR`.

    Args:
        learning_rate: η, as a number or a function of the step, such as an optax schedule.
        diag_shift: λ, likewise.
        solver: "parameter", "sample" or "cg"; by default it is chosen from the shapes.
        tolerance: the relative residual at which "cg" stops.
    """

    kind = "sr"

    diag_shift: Rate | None = None
    _: KW_ONLY
    solver: str | None = None
    tolerance: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_rate("diag_shift")
        if self.tolerance is not None:
            if number("tolerance", self.tolerance) >= 1:
                raise InputError(f"tolerance must be below 1, such as 1e-5, not {self.tolerance}.")
            object.__setattr__(self, "tolerance", float(self.tolerance))
        if self.solver is not None:
            solver = choice("solver", self.solver, ["auto", *SOLVERS])
            object.__setattr__(self, "solver", None if solver == "auto" else solver)


OPTIMIZERS: dict[str, type[Optimizer]] = {kind.kind: kind for kind in (SR, Adam, SGD)}
