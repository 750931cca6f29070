"""The samplers as users name them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar

from vmcshard.config.registry import MOVES
from vmcshard.config.settings import Settings
from vmcshard.errors import InputError
from vmcshard.quantities import Flag, Fraction, by, choice, up_to, whole


def _move(name: str, value: object) -> str | Callable:
    return value if callable(value) else choice(name, value, MOVES)


@dataclass(frozen=True, kw_only=True)
class Metropolis(Settings):
    """The settings of Metropolis sampling. Whatever is left out is chosen from the problem.

    Args:
        samples: the number of samples in one step, rounded up to a multiple of `chains`.
        chains: the number of Markov chains, on all devices together.
        sweep: the number of proposals between two samples of a chain.
        discard: the number of sweeps that are dropped at the start of each step.
        warmup: the number of sweeps that a new chain makes before its first step.
        move: "flip", "exchange", or a JAX function for one chain,
            ``(key, spins) -> (spins, log q(σ'→σ)/q(σ→σ'))``.
        power: while optimising, the chains follow |ψ|^power, and weights restore |ψ|². Below 2
            they also visit the small amplitudes, whose signs must be learned.
        blur: while optimising, this share of the samples is moved by a term of the Hamiltonian,
            so that ψ cannot collapse unseen next to the likely configurations.
        one_term: whether the chains follow a single term of the projection, which is much cheaper
            than its sum. Weights restore |ψ|². Where they grow uneven, the run takes the sum.
    """

    kind: ClassVar[str] = "metropolis"
    implementation: ClassVar[str] = "sampling.metropolis:MetropolisSampler"

    samples: Annotated[int, whole(1, 10**9)] | None = None
    chains: Annotated[int, whole(1, 10**7)] | None = None
    sweep: Annotated[int, whole(1, 10**6)] | None = None
    discard: Annotated[int, whole(0, 10**6)] | None = None
    warmup: Annotated[int, whole(0, 10**6)] | None = None
    move: Annotated[str | Callable, by(_move)] | None = None
    power: Annotated[float, up_to(2)] | None = None
    blur: Fraction | None = None
    one_term: Flag | None = None


@dataclass(frozen=True, kw_only=True)
class Tempering(Metropolis):
    """Parallel tempering, for a ψ whose peaks a chain cannot walk between.

    Args:
        replicas: the number of copies of each chain, which follow ever lower powers of |ψ|. Only
            the first gives samples.
    """

    kind = "tempering"
    implementation = "sampling.tempering:TemperingSampler"

    replicas: Annotated[int, whole(2, 1024)] | None = None


@dataclass(frozen=True, kw_only=True)
class Direct(Metropolis):
    """Independent samples of an autoregressive model, such as NetKet's `ARNNDense`."""

    kind = "direct"
    implementation = "sampling.direct:DirectSampler"

    def __post_init__(self) -> None:
        super().__post_init__()
        usual = {"sweep": 1, "discard": 0, "warmup": 0, "move": None, "power": 2}
        usual |= {"one_term": False}
        if odd := [name for name in usual if getattr(self, name) not in (None, usual[name])]:
            raise InputError(f"Direct sampling draws from |ψ|² with no chain. Leave {odd[0]} out.")


SAMPLERS = {Metropolis.kind: Metropolis} | {kind.kind: kind for kind in Metropolis.__subclasses__()}
