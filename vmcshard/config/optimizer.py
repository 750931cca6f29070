"""The optimisers as users name them. Whatever is left out is chosen from the problem."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, ClassVar

from vmcshard.config import schedule
from vmcshard.config.registry import SOLVERS
from vmcshard.config.settings import Settings
from vmcshard.quantities import Flag, Fraction, NonNegative, Rule, as_number, by, one_of

Rate = Annotated[schedule.Rate | Mapping[str, Any], by(schedule.rate)]
Tolerance = Annotated[float, Rule("a number above 0 and below 1", as_number, gt=0, lt=1)]


@dataclass(frozen=True)
class Optimizer(Settings):
    """The base class of the optimisers' settings. `kind` is the name that a run file uses."""

    kind: ClassVar[str]

    learning_rate: Rate | None = None


@dataclass(frozen=True)
class SGD(Optimizer):
    """Plain gradient descent. Here and in subclasses, `kind` names the optax transformation."""

    kind = "sgd"


@dataclass(frozen=True)
class Adam(SGD):
    """Adam, as `optax.adam` with its own defaults."""

    kind = "adam"


@dataclass(frozen=True)
class SR(Optimizer):
    """Stochastic reconfiguration: θ ← θ − η d with d = (S + λ)⁻¹ ∇E, as NetKet's `VMC_SR`.

    Sorella, arXiv:cond-mat/9803107.

    Args:
        learning_rate: η: a number, a function of the step such as an optax schedule, or a dict
            such as ``{"kind": "cosine", "start": 0.02, "end": 0.001}``.
        diag_shift: λ, likewise.
        solver: "parameter", "sample" or "cg"; by default it is chosen from the shapes.
        tolerance: the relative residual at which "cg" stops.
        norm_limit: the longest step ‖η d‖; 0 for none.
        steered: whether the run scales the rate by what it measures, and goes back after a jump.
            By default it does unless `learning_rate` is given.
    """

    kind = "sr"

    diag_shift: Rate | None = None
    _: KW_ONLY
    solver: Annotated[str, one_of(*SOLVERS)] | None = None
    tolerance: Tolerance | None = None
    norm_limit: NonNegative | None = None
    steered: Flag | None = None


@dataclass(frozen=True, kw_only=True)
class SPRING(SR):
    """SR that keeps `momentum` times the last direction where the samples say nothing of it.

    There, `weight_decay` also draws the parameters towards zero.

    Goldshlager, Abrahamsen and Lin, arXiv:2401.10190.
    """

    kind = "spring"

    momentum: Fraction | None = None
    weight_decay: NonNegative | None = None


@dataclass(frozen=True, kw_only=True)
class MARCH(SPRING):
    """SPRING that moves less along parameters whose direction changes from step to step.

    `beta` is the share of the running sum of these changes that each step keeps.

    Gu et al., arXiv:2507.02644.
    """

    kind = "march"

    beta: Fraction | None = None


@dataclass(frozen=True, kw_only=True)
class Whitened(SPRING):
    """SPRING that measures the length of a step by a running average of earlier steps' S.

    So it learns what ψ depends on only weakly, even with fewer samples than parameters. `beta` is
    the share of the average that each step keeps.
    """

    kind = "whitened"

    beta: Fraction | None = None


OPTIMIZERS: dict[str, type[Optimizer]] = {
    kind.kind: kind for kind in (SR, SPRING, MARCH, Whitened, Adam, SGD)
}
