"""The samplers as users name them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from vmcshard.config.registry import MOVES
from vmcshard.config.settings import Settings, setting
from vmcshard.errors import InputError
from vmcshard.quantities import choice, count, fraction, number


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
    """

    kind: ClassVar[str] = "metropolis"
    implementation: ClassVar[str] = "sampling.metropolis:MetropolisSampler"

    samples: int | None = setting(count, most=10**9)
    chains: int | None = setting(count, most=10**7)
    sweep: int | None = setting(count, most=10**6)
    discard: int | None = setting(count, least=0, most=10**6)
    warmup: int | None = setting(count, least=0, most=10**6)
    move: str | Callable | None = setting(_move)
    power: float | None = setting(number, most=2)
    blur: float | None = setting(fraction)


@dataclass(frozen=True, kw_only=True)
class Tempering(Metropolis):
    """Parallel tempering, for a ψ whose peaks a chain cannot walk between.

    Args:
        replicas: the number of copies of each chain, which follow ever lower powers of |ψ|. Only
            the first gives samples.
    """

    kind = "tempering"
    implementation = "sampling.tempering:TemperingSampler"

    replicas: int | None = setting(count, least=2, most=1024)


@dataclass(frozen=True, kw_only=True)
class Direct(Metropolis):
    """Independent samples of an autoregressive model, such as NetKet's `ARNNDense`."""

    kind = "direct"
    implementation = "sampling.direct:DirectSampler"

    def __post_init__(self) -> None:
        super().__post_init__()
        usual = {"sweep": 1, "discard": 0, "warmup": 0, "move": None, "power": 2}
        if odd := [name for name in usual if getattr(self, name) not in (None, usual[name])]:
            raise InputError(f"Direct sampling draws from |ψ|² with no chain. Leave {odd[0]} out.")


SAMPLERS = {Metropolis.kind: Metropolis} | {kind.kind: kind for kind in Metropolis.__subclasses__()}
