"""What the engine asks of a wave function.

Every ansatz gives `log_psi`. It may also offer fast updates, which are amplitude ratios from a
cache, and a Jacobian in closed form. `forward.py` and `autodiff.py` supply both for all the others.
"""

import abc
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vmcshard.axes import ByParts, JacobianRows, Levels, ParameterVector, PerSample
from vmcshard.errors import InputError
from vmcshard.kernels.hermitian import Banded
from vmcshard.kernels.library import Kernels
from vmcshard.models.coordinates import Coordinates
from vmcshard.models.coordinates import Parameters as Parameters
from vmcshard.models.layers import in_single_precision
from vmcshard.operators.space import Space
from vmcshard.operators.tables import Connections

_NOT_AUTOREGRESSIVE = (
    "Direct sampling needs an autoregressive model with a method conditionals, such as "
    "nk.models.ARNNDense, and no symmetry. Pass one, or sample by Metropolis."
)


class Change(Protocol):
    """A proposed change of each of n configurations. Unused slots have site `sites`, step 0."""

    @property
    def sites(self) -> jax.Array:
        """Shape (n, k)."""

    @property
    def steps(self) -> jax.Array:
        """What is added to the level of each of these sites, shape (n, k)."""


class Amplitudes(NamedTuple):
    """ψ at n configurations σ, and at those that they are connected to."""

    ratios: list[jax.Array]
    """ψ(σ')/ψ(σ), shape (n, changes) for each bucket; arbitrary where the element is 0."""
    log_modulus: jax.Array
    """log |ψ(σ)|, up to a constant that every path of one model shares."""
    vanishes: jax.Array
    """Where ψ(σ) is zero. The other two fields then hold a negligible amplitude in its place."""


class Ratios(Protocol):
    """Ratios of amplitudes at fixed parameters.

    A fast update returns NaN where its numbers leave the range of floats. The engine then repeats
    that work with the forward pass.
    """

    def cache(self, levels: Levels) -> Any:
        """Arrays (n, ...) that describe the configurations."""

    def propose(self, cache: Any, change: Change, proposed: Levels) -> tuple[PerSample, Any]:
        """|ψ(σ')/ψ(σ)|², and what `commit` needs to move the cache to σ'."""

    def commit(self, cache: Any, pending: Any, accept: PerSample) -> Any:
        """The cache of σ' where `accept`, and of σ elsewhere."""

    def connected(self, levels: Levels, connections: Sequence[Connections]) -> Amplitudes: ...


class Derivatives(Protocol):
    """J = ∂ log ψ / ∂θ at fixed parameters, shape (n, parts, size) as `Coordinates` has them."""

    def prepare(self, levels: Levels) -> Any:
        """The `rows` of the other methods: arrays (n, ...) that determine J."""

    def apply(self, rows: Any, vector: ParameterVector) -> ByParts:
        """J v."""

    def adjoint(self, rows: Any, weights: ByParts) -> ParameterVector:
        """J† u."""

    def dense(self, rows: Any) -> JacobianRows:
        """J itself."""


@runtime_checkable
class Factored(Derivatives, Protocol):
    """A Jacobian whose rows are products of small factors, and are never formed."""

    def kernel(self, left: Any, right: Any, dtype: DTypeLike) -> jax.Array:
        """J_left J_right†."""

    def preconditioner(
        self, rows: Any, weights: jax.Array, total: Callable[[Any], Any], samples: int
    ) -> Callable[[jax.Array, jax.Array], jax.Array] | None:
        """(v, shift) → roughly (S + shift)⁻¹ v. `total` sums over the devices."""


@runtime_checkable
class Fused(Factored, Protocol):
    """A factored Jacobian with compiled kernels."""

    def normal(
        self, rows: Any, weights: PerSample, vector: ParameterVector, offset: jax.Array
    ) -> tuple[ParameterVector, jax.Array]:
        """J† u and Σ u, for u = weights · (J v − offset), in one pass over the rows."""

    def gram(self, rows: Any, root: jax.Array, offset: jax.Array) -> Banded:
        """root_i root_j (J J† − offset_i − offset_j*), in the type of `offset`."""


class Ansatz(abc.ABC):
    space: Space
    fixed: dict[str, Any]
    """The model's variables that are no parameters, by collection."""
    path = "forward pass, automatic differentiation"
    """How ratios and derivatives are computed, for the log."""
    cache_size = 0
    """The size of the cache of one configuration and term, if the ansatz has fast updates."""
    ratio_size = 0
    """How many of those numbers one ratio works on."""
    terms = 1
    """How many times one amplitude evaluates the model."""
    factored = False
    """Whether its `derivatives` are `Factored`."""
    kernels: Kernels | None = None
    """The compiled kernels, if its fast updates use them."""

    @abc.abstractmethod
    def log_psi(self, parameters: Parameters, levels: Levels) -> PerSample:
        """Up to a constant, and without the sign rule."""

    def log_values(self, parameters: Parameters, levels: Levels) -> PerSample:
        """`log_psi` by the fastest way, which may have no derivative."""
        return self.log_psi(parameters, levels)

    def conditionals(self, parameters: Parameters, levels: Levels) -> jax.Array:
        """Of an autoregressive model: p(level | earlier sites), shape (n, sites, levels)."""
        raise InputError(_NOT_AUTOREGRESSIVE)

    def site_order(self, parameters: Parameters) -> jax.Array:
        """The order in which `conditionals` takes the sites."""
        return jnp.arange(self.space.sites)

    def coordinates(self, parameters: Parameters) -> Coordinates:
        return Coordinates.examine(self.log_psi, parameters, self.space.probes(5))

    def ratios(self, parameters: Parameters) -> Ratios | None:
        return None

    def derivatives(self, parameters: Parameters, coordinates: Coordinates) -> Derivatives | None:
        return None

    def compiled(self, kernels: Kernels) -> "Ansatz":
        """The same function, with these kernels if it has a use for them."""
        return self

    def in_single_precision(self) -> "Ansatz":
        """The same function in single precision."""
        return _SinglePrecision(self)


class _SinglePrecision(Ansatz):
    """The model is traced with 64-bit types switched off, whatever dtypes its code names."""

    def __init__(self, inner: Ansatz) -> None:
        self.inner = inner
        self.space = inner.space

    def conditionals(self, parameters: Parameters, levels: Levels) -> jax.Array:
        return self.inner.conditionals(parameters, levels)

    def site_order(self, parameters: Parameters) -> jax.Array:
        return self.inner.site_order(parameters)

    def log_psi(self, parameters: Parameters, levels: Levels) -> PerSample:
        parameters = in_single_precision(parameters)
        with jax.enable_x64(False), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Explicitly requested dtype")
            return self.inner.log_psi(parameters, levels)
