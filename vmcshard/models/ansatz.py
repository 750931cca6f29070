"""The protocols through which the engine uses a wave function.

Every ansatz gives `log_psi`. It may also offer fast updates, which are amplitude ratios from a
cache, and a Jacobian in closed form. `forward.py` and `autodiff.py` supply the ratios and the
Jacobian of an ansatz that has none of its own.
"""

import abc
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vmcshard.axes import ByParts, JacobianRows, Levels, ParameterVector, PerSample
from vmcshard.errors import InputError
from vmcshard.kernels.hermitian import TiledHermitian
from vmcshard.kernels.library import Kernels
from vmcshard.models.coordinates import Coordinates
from vmcshard.models.coordinates import Parameters as Parameters
from vmcshard.models.layers import in_single_precision
from vmcshard.operators.space import Space
from vmcshard.operators.tables import Connections, Tables

if TYPE_CHECKING:
    from vmcshard.kernels.gpu.card import Card
    from vmcshard.symmetry.projector import Projector

_NOT_AUTOREGRESSIVE = (
    "Direct sampling needs an autoregressive model with a method conditionals, such as "
    "nk.models.ARNNDense, and no symmetry. Pass one, or sample by Metropolis."
)


class Change(Protocol):
    """A proposed change of each of n configurations, on up to k sites each.

    An unused slot holds the number of sites as its site, and 0 as its step.
    """

    @property
    def sites(self) -> jax.Array:
        """The sites that change, shape (n, k)."""

    @property
    def steps(self) -> jax.Array:
        """The amount that is added to the level of each of these sites, shape (n, k)."""


class Envelope(NamedTuple):
    """The sum P(σ) = Σ_k |c_k φ_k(σ)|^p over a projection's terms, in which nothing cancels.

    Chains that follow one term draw their samples from it.
    """

    log: PerSample
    """The value of log P(σ)."""
    ratios: list[jax.Array]
    """The ratios P(σ')/P(σ), laid out as `Amplitudes.ratios`."""


class Amplitudes(NamedTuple):
    """The amplitudes at n configurations σ, and at the σ' that an operator connects them to."""

    ratios: list[jax.Array]
    """The ratios ψ(σ')/ψ(σ), shape (n, changes) for each bucket of the operator.

    A ratio is arbitrary where the matrix element is 0.
    """
    log_modulus: jax.Array
    """The value of log |ψ(σ)|, up to a constant that is the same however the model is evaluated."""
    vanishes: jax.Array
    """Whether ψ(σ) is zero.

    The forward pass then puts a negligible amplitude in its place in the other two fields. The fast
    updates of a projection give ratios of 0 and a `log_modulus` of −∞, so the sample has no weight.
    """
    envelope: Envelope | None = None
    jacobian: JacobianRows | None = None
    """The rows ∂ log ψ/∂θ, if these ratios come from `Ansatz.ratios_with_jacobian`."""


class Term(NamedTuple):
    """The model φ whose images a projection adds up, at fixed parameters."""

    ansatz: "Ansatz"
    parameters: Parameters
    projector: "Projector"
    log_sizes: jax.Array
    """The logarithm of the modulus of each term's coefficient."""


class Walkers(NamedTuple):
    """The walkers of Green's function Monte Carlo at the start of an interval of imaginary time."""

    levels: Levels
    keys: jax.Array
    """The random key of each walker's place in the population."""
    number: jax.Array
    """The number of the interval, which selects its random numbers."""
    length: jax.Array
    """The interval's imaginary time."""
    reference: jax.Array
    """A guess of the ground state's energy, which affects only the noise. It may be −∞."""


class Walked(NamedTuple):
    """The walkers at the end of an interval."""

    levels: Levels
    log_weights: PerSample
    """The logarithms of their weights. One is NaN where the guide has failed."""
    hops: PerSample


class Guiding(Protocol):
    """The part of `Ratios` that local values and walkers need."""

    def connected(
        self, levels: Levels, connections: Sequence[Connections], power: Any = None
    ) -> Amplitudes:
        """Return log |ψ| at `levels`, and the ratios of ψ for every change in `connections`.

        With a `power`, which only a projection takes, the result has the `Envelope` for that p.
        """
        ...

    def walk(self, tables: Tables, walkers: Walkers, by_moduli: bool) -> Walked | None:
        """Follow a whole interval in one kernel, as `walkers.interval.by_hops` would.

        Return None if there is no such kernel.
        """
        return None


class Ratios(Guiding, Protocol):
    """Ratios of amplitudes at fixed parameters.

    A fast update returns NaN where its numbers leave the range of floats. The engine then repeats
    that work with the forward pass.
    """

    goes_stale: bool = False
    """Whether `commit` may leave a cache too inexact to go on with. Its `stale` then says where."""

    def cache(self, levels: Levels) -> Any:
        """Return the cache of these configurations: arrays (n, ...) from which ratios follow."""

    def propose(self, cache: Any, change: Change, proposed: Levels) -> tuple[PerSample, Any]:
        """Return |ψ(σ')/ψ(σ)|², and the data that `commit` needs to move the cache to σ'.

        `change` leads from σ to σ', and `proposed` is σ' itself.
        """

    def commit(self, cache: Any, pending: Any, accept: PerSample) -> Any:
        """Return the cache of σ' where `accept` is true, and that of σ elsewhere."""

    def sweeps(
        self, move: Any, sampling: Any, power: Any, levels: Levels, keys: jax.Array
    ) -> tuple[jax.Array, jax.Array] | None:
        """Run whole Metropolis chains in one kernel, as `sampling.metropolis.sample` would.

        Return None if there is no kernel for this move. The sampler then makes each proposal.
        """
        return None

    def local_values(self, tables: Tables, levels: Levels) -> tuple[PerSample, PerSample] | None:
        """Return the operator's local values from one kernel, and where ψ is zero.

        Return None if there is no such kernel. They are then summed from `connected`.
        """
        return None

    def by_proposal(self) -> "Ratios":
        """Return the ratios that serve single proposals best."""
        return self


class Derivatives(Protocol):
    """The Jacobian J = ∂ log ψ / ∂θ at fixed parameters, and products with it.

    J has the shape (n, parts, size), where `Coordinates` defines the parts and the size.
    """

    def prepare(self, levels: Levels) -> Any:
        """Return arrays (n, ...) that determine J. The other methods take them as `rows`."""

    def apply(self, rows: Any, vector: ParameterVector) -> ByParts:
        """Return J v for the vector v."""

    def adjoint(self, rows: Any, weights: ByParts) -> ParameterVector:
        """Return J† u for the weights u."""

    def dense(self, rows: Any) -> JacobianRows:
        """Return J as a dense array."""


@runtime_checkable
class Factored(Derivatives, Protocol):
    """A Jacobian whose rows are products of small factors, and are never formed."""

    def kernel(self, left: Any, right: Any, dtype: DTypeLike) -> jax.Array:
        """Return the matrix J_left J_right† between two sets of rows, computed in `dtype`."""

    def preconditioner(
        self, rows: Any, weights: jax.Array, total: Callable[[Any], Any], samples: int
    ) -> Callable[[jax.Array, jax.Array], jax.Array] | None:
        """Return a map from (v, shift) to roughly (S + shift)⁻¹ v, or None if it would not pay.

        `rows` and `weights` are a selection of this device's samples, and `total` sums over the
        devices. `samples` is the number of all samples on all devices.
        """


@runtime_checkable
class Fused(Factored, Protocol):
    """A factored Jacobian with compiled kernels."""

    def normal(
        self, rows: Any, weights: PerSample, vector: ParameterVector, offset: jax.Array
    ) -> tuple[ParameterVector, jax.Array]:
        """Return J† u and Σ u for u = weights · (J v − offset), in one pass over the rows."""

    def gram(self, rows: Any, root: jax.Array, offset: jax.Array) -> TiledHermitian:
        """Return the matrix root_i root_j (J J† − offset_i − offset_j*), in `offset`'s dtype.

        With the roots of the samples' weights and the offsets J ⟨J⟩† − ‖⟨J⟩‖²/2, this is the Gram
        matrix of the weighted and centred Jacobian.
        """


class Ansatz(abc.ABC):
    """A wave function as the engine sees it: log ψ of parameters and configurations."""

    space: Space
    fixed: dict[str, Any]
    """The model's variables that are not optimised, by Flax collection."""
    path = "forward pass, automatic differentiation"
    """A description of how ratios and derivatives are computed, for the log."""
    cache_size = 0
    """The count of numbers cached for one configuration and term; 0 without fast updates."""
    ratio_size = 0
    """The count of cached numbers that one ratio works on, for each term."""
    terms = 1
    """The number of evaluations of the model in one amplitude: the terms of its projection."""
    factored = False
    """Whether its `derivatives` are `Factored`."""
    shares_work = False
    """Whether a sample's Jacobian is much cheaper together with its ratios than on its own."""
    kernels: Kernels | None = None
    """The compiled kernels, if its fast updates use them."""
    card: "Card | None" = None
    """A GPU's kernels, if its fast updates use them."""

    @abc.abstractmethod
    def log_psi(self, parameters: Parameters, levels: Levels) -> PerSample:
        """Return log ψ of each configuration, up to a constant and without the sign rule."""

    def log_values(self, parameters: Parameters, levels: Levels) -> PerSample:
        """Return the values of `log_psi` by the fastest route, which may not be differentiable."""
        return self.log_psi(parameters, levels)

    def term(self, parameters: Parameters) -> Term:
        """Return the model that is projected. Only a projection has this method and the next."""
        raise NotImplementedError

    def with_envelope(self, parameters: Parameters, levels: Levels, power: Any) -> jax.Array:
        """Return log ψ and the logarithm of the `Envelope` from one forward pass, shape (n, 2)."""
        raise NotImplementedError

    def conditionals(self, parameters: Parameters, levels: Levels) -> jax.Array:
        """Return p(level | earlier sites) of an autoregressive model, shape (n, sites, levels).

        Any other model raises an `InputError`.
        """
        raise InputError(_NOT_AUTOREGRESSIVE)

    def site_order(self, parameters: Parameters) -> jax.Array:
        """Return the sites in the order in which `conditionals` takes them."""
        return jnp.arange(self.space.sites)

    def coordinates(self, parameters: Parameters) -> Coordinates:
        """Return how the parameters map to a vector. By default, holomorphy is tested for that."""
        return Coordinates.examine(self.log_psi, parameters, self.space.probes(5))

    def ratios(self, parameters: Parameters) -> Ratios | None:
        """Return the fast updates at these parameters, or None if the ansatz has none."""
        return None

    def derivatives(self, parameters: Parameters, coordinates: Coordinates) -> Derivatives | None:
        """Return the Jacobian in closed form, or None if it needs automatic differentiation."""
        return None

    def ratios_with_jacobian(self, parameters: Parameters, coordinates: Coordinates) -> Ratios:
        """Return `ratios` whose `connected` also gives the Jacobian, if `shares_work` is set."""
        raise NotImplementedError

    def compiled(self, kernels: Kernels) -> "Ansatz":
        """Return the same wave function, set to use these kernels if it has a use for them."""
        return self

    def on_card(self, card: "Card") -> "Ansatz":
        """Return the same wave function, set to use a GPU's kernels if it has a use for them."""
        return self

    def in_single_precision(self) -> "Ansatz":
        """Return the same wave function, evaluated in single precision."""
        return _SinglePrecision(self)


class _SinglePrecision(Ansatz):
    """A wrapper that evaluates any ansatz in single precision.

    The model is traced with 64-bit types switched off, whatever dtypes its code names.
    """

    def __init__(self, inner: Ansatz) -> None:
        self.inner = inner
        self.space = inner.space

    def conditionals(self, parameters: Parameters, levels: Levels) -> jax.Array:
        return self.inner.conditionals(parameters, levels)

    def site_order(self, parameters: Parameters) -> jax.Array:
        return self.inner.site_order(parameters)

    def term(self, parameters: Parameters) -> Term:
        found = self.inner.term(parameters)
        return found._replace(ansatz=found.ansatz.in_single_precision())

    def log_psi(self, parameters: Parameters, levels: Levels) -> PerSample:
        return _without_doubles(self.inner.log_psi, parameters, levels)

    def with_envelope(self, parameters: Parameters, levels: Levels, power: Any) -> jax.Array:
        power = jnp.asarray(power, "float32")
        return _without_doubles(self.inner.with_envelope, parameters, levels, power)


def _without_doubles(function: Callable, parameters: Parameters, *rest: Any) -> jax.Array:
    parameters = in_single_precision(parameters)
    with jax.enable_x64(False), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Explicitly requested dtype")
        return function(parameters, *rest)
