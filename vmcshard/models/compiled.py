"""Amplitude ratios from the compiled kernels, for every model that has a C++ class there."""

import copy
import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import ShapeDtypeStruct

from vmcshard.axes import Levels, PerSample
from vmcshard.kernels.library import Kernels
from vmcshard.models.ansatz import Amplitudes, Change, Envelope, Ratios, Walked, Walkers
from vmcshard.operators.algebra import polynomials
from vmcshard.operators.space import Space
from vmcshard.operators.tables import Bucket, Connections, Tables
from vmcshard.symmetry.projector import Projector


class Family(enum.IntEnum):
    """The kinds of model that `kernels/cpp/kernels.cc` tells apart."""

    RBM, PAIR_PRODUCT, PFAFFIAN = range(3)


def attributes_of(space: Space) -> dict[str, int]:
    """Return the integers that describe the Hilbert space to a kernel."""
    return {name: getattr(space, name) for name in ("sites", "local_size", "first", "spacing")}


def projection(
    projector: Projector, space: Space, learned: Any = None, jastrow: Any = None
) -> tuple:
    """Return the arrays that the C++ class `Projection` takes, in its order.

    `learned` holds the logarithms of learned coefficients, and `jastrow` the matrix v of a Jastrow
    factor that multiplies the whole sum.
    """
    return (
        np.zeros((0, 0)) if jastrow is None else jastrow.astype(float),
        projector.elements[:, :-2].astype(np.int32),
        projector.flipped,
        projector.factors.astype(complex),
        projector.weights(space).astype(complex),
        np.zeros(len(projector), complex) if learned is None else learned.astype(complex),
    )


def _has_pairs(buckets: Sequence[Bucket]) -> bool:
    """Return whether any bucket holds changes of exactly two sites."""
    return any(bucket.sites.shape[1] == 2 for bucket in buckets)


def for_kernels(tables: Tables) -> tuple[tuple, dict[str, int]]:
    """Return the arrays and the integers that the C++ class `Tables` takes."""

    def entries(bucket: Bucket) -> tuple:
        return bucket.rows, bucket.weights.real, bucket.weights.imag, bucket.floor

    arrays = (
        polynomials(tables.space.local_size),
        *(array for bucket in tables.diagonal for array in entries(bucket)),
        *(array for b in tables.buckets for array in (*entries(b), b.sites, b.shifts)),
    )
    integers = {"diagonal": len(tables.diagonal), "is_real": tables.is_real}
    integers |= {"keeps_total": tables.space.total is not None, "pairs": _has_pairs(tables.buckets)}
    return arrays, integers


class WithKernels:
    """A mixin for an ansatz whose fast updates can run in the kernels, and in single precision."""

    kernels: Kernels | None = None
    card: Any = None
    single = False

    def in_single_precision(self) -> Self:
        other = copy.copy(self)
        other.single = True
        return other

    def compiled(self, kernels: Kernels) -> Self:
        other = copy.copy(self)
        other.kernels = kernels
        return other

    def on_card(self, card: Any) -> Self:
        other = copy.copy(self)
        other.card = card
        return other


@dataclass(frozen=True)
class CompiledModel:
    """A model at fixed parameters, as the constructor of its C++ class takes it."""

    kernels: Kernels
    space: Space
    arrays: tuple
    """The weights and tables that open every kernel's arguments, in the order of the C++ class."""
    integers: dict[str, int] = field(default_factory=dict)
    """The named integers and flags that every kernel gets."""
    family: Family = Family.RBM

    def call(self, kernel: str, results: Any, *arrays: Any, **integers: int) -> Any:
        """Run the named kernel on this model's arrays and integers, followed by the given ones.

        `results` are the shapes and dtypes of what the kernel returns.
        """
        integers = attributes_of(self.space) | self.integers | integers | {"family": self.family}
        return self.kernels.call(kernel, results, *self.arrays, *arrays, **integers)

    def log_amplitudes(self, levels: Levels) -> PerSample:
        """Return log ψ of each configuration. Only a projected model has this kernel."""
        return self.call("amplitudes", ShapeDtypeStruct((len(levels),), complex), levels)


class Gradients(NamedTuple):
    """The tables with which a kernel writes a model's gradients, and their map to the Jacobian."""

    tables: tuple
    """The arrays that follow the model's own."""
    widths: tuple[int, ...]
    """The columns of each result, which has a row for each sample."""
    dtype: Any
    rows: Callable
    """A function from the configurations and the kernel's results to the rows that are wanted."""

    def results(self, count: int) -> list[ShapeDtypeStruct]:
        return [ShapeDtypeStruct((count, width), self.dtype) for width in self.widths]


@dataclass(frozen=True)
class CompiledRatios(Ratios):
    """Amplitude ratios that the compiled kernels compute.

    A sampler can hand whole chains to the kernels. Single proposals are computed in JAX instead.
    """

    model: CompiledModel
    for_chains: CompiledModel
    """The model that Metropolis chains use, which may also hold a copy in single precision."""
    is_complex: bool
    """Whether the ratios are complex."""
    in_jax: Callable[[], Ratios]
    """A function that builds the same ratios in JAX."""
    gradients: Gradients | None = None
    """If these are given, `connected` also returns the Jacobian."""

    def sweeps(
        self, move: Any, sampling: Any, power: Any, levels: Levels, keys: jax.Array
    ) -> tuple[jax.Array, jax.Array] | None:
        if not hasattr(move, "for_kernels"):  # it has no `Kind` in kernels/cpp/moves.h
            return None
        (chains, sites), (kind, tables) = levels.shape, move.for_kernels()
        samples = ShapeDtypeStruct((chains, sampling.samples, sites), levels.dtype)
        arrays = *tables, levels, jax.random.key_data(keys), jnp.asarray(power, float)
        lengths = {"sweep": sampling.sweep, "discard": sampling.discard}
        results = samples, ShapeDtypeStruct((chains,), float)
        return self.for_chains.call("sweeps", results, *arrays, move=kind, **lengths)

    def by_proposal(self) -> Ratios:
        return self.in_jax()

    def cache(self, levels: Levels) -> Any:
        return self.in_jax().cache(levels)

    def propose(self, cache: Any, change: Change, proposed: Levels) -> tuple[PerSample, Any]:
        return self.in_jax().propose(cache, change, proposed)

    def commit(self, cache: Any, pending: Any, accept: PerSample) -> Any:
        return self.in_jax().commit(cache, pending, accept)

    def connected(
        self, levels: Levels, connections: Sequence[Connections], power: Any = None
    ) -> Amplitudes:
        count, buckets = len(levels), [connection.bucket for connection in connections]
        present = jnp.hstack([np.zeros((count, 0), bool), *(c.elements != 0 for c in connections)])
        # The kernel takes and returns the arrays of gradients and of an envelope before its own.
        arrays, results, gradients = [], [], self.gradients
        if gradients:
            arrays, results = list(gradients.tables), gradients.results(count)
        if power is not None:
            arrays.append(jnp.asarray(power, float))
            results += [ShapeDtypeStruct(shape, float) for shape in ((count,), present.shape)]
        arrays += [levels, present, *(a for b in buckets for a in (b.sites, b.shifts))]
        results += [ShapeDtypeStruct(present.shape, complex if self.is_complex else float)]
        results += [ShapeDtypeStruct((count,), dtype) for dtype in (float, bool)]
        flags = {"gradients": bool(gradients), "envelope": power is not None}
        *extra, ratios, log_modulus, vanishes = self.model.call(
            "connected", results, *arrays, pairs=_has_pairs(buckets), **flags
        )
        ends = np.cumsum([len(bucket.sites) for bucket in buckets], dtype=int)

        def by_bucket(columns: jax.Array) -> list[jax.Array]:
            return jnp.split(columns, ends, axis=1)[:-1]

        envelope = None if power is None else Envelope(extra[-2], by_bucket(extra[-1]))
        jacobian = gradients.rows(levels, *extra[: len(gradients.widths)]) if gradients else None
        return Amplitudes(by_bucket(ratios), log_modulus, vanishes, envelope, jacobian)

    def local_values(self, tables: Tables, levels: Levels) -> tuple[PerSample, PerSample]:
        """Return the operator's local value at each configuration, and whether ψ is zero there."""
        results = [ShapeDtypeStruct((len(levels),), dtype) for dtype in (complex, bool)]
        arrays, integers = for_kernels(tables)
        values, vanishes = self.model.call("local", results, levels, *arrays, **integers)
        return values.real if tables.is_real and not self.is_complex else values, vanishes

    def walk(self, tables: Tables, walkers: Walkers, by_moduli: bool) -> Walked:
        return walked(self.model, "interval", tables, walkers, by_moduli=by_moduli)


def walked(
    model: CompiledModel, kernel: str, tables: Tables, walkers: Walkers, **flags: bool
) -> Walked:
    """Take the walkers through one interval in the named kernel, which the model guides."""
    levels, (arrays, integers) = walkers.levels, for_kernels(tables)
    results = [ShapeDtypeStruct(levels.shape, levels.dtype)]
    results += [ShapeDtypeStruct((len(levels),), dtype) for dtype in (float, np.int32)]
    own = levels, jax.random.key_data(walkers.keys), *walkers[2:]
    return Walked(*model.call(kernel, results, *own, *arrays, **integers, **flags))
