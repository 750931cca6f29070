"""The parameters as one vector, in the field (real or complex) in which SR is solved."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.models.layers import single

Parameters = Any
"""A tree of arrays."""
LogPsi = Callable[[Any, Any], jax.Array]


@dataclass(frozen=True)
class Coordinates:
    """The map between a tree of parameters and the vector that the optimiser works on.

    A holomorphic model has a complex vector and one complex Jacobian row a sample. Any other has a
    real vector, in which a complex parameter takes two places, and one real row for each part of
    log ψ that varies: the real part, and the imaginary one if there is any.
    """

    structure: Any
    """The tree structure of the parameters."""
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    holomorphic: bool
    parts: int
    """The number of Jacobian rows of one sample, 1 or 2."""

    @classmethod
    def of(cls, parameters: Parameters, holomorphic: bool, parts: int = 1) -> "Coordinates":
        leaves, structure = jax.tree.flatten(parameters)
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        return cls(structure, shapes, holomorphic, parts)

    @classmethod
    def examine(cls, log_psi: LogPsi, parameters: Parameters, probes: np.ndarray) -> "Coordinates":
        """Return the coordinates of a model, found by testing `log_psi` on the `probes`."""
        is_complex = jnp.iscomplexobj(jax.eval_shape(log_psi, parameters, probes))
        holomorphic = (
            is_complex
            and all(map(jnp.iscomplexobj, jax.tree.leaves(parameters)))
            and _is_holomorphic(log_psi, parameters, probes)
        )
        return cls.of(parameters, holomorphic, 2 if is_complex and not holomorphic else 1)

    @property
    def has_phase(self) -> bool:
        """Whether the phase of ψ depends on the parameters."""
        return self.holomorphic or self.parts == 2

    @property
    def kind(self) -> str:
        """A description of the map from the parameters to log ψ, for the log."""
        if self.holomorphic:
            return "holomorphic"
        if any(map(jnp.iscomplexobj, self.leaves)):
            return "non-holomorphic" if self.parts == 2 else "complex to real"
        return "real to complex" if self.parts == 2 else "real"

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the vector, which is complex only for a holomorphic model."""
        widest = jnp.result_type(np.float32, *(leaf.dtype for leaf in self.leaves))
        return widest if self.holomorphic else np.finfo(widest).dtype

    @property
    def count(self) -> int:
        """The number of parameters, a complex one counted once."""
        return sum(leaf.size for leaf in self.leaves)

    @property
    def size(self) -> int:
        """The length of the vector, in which a complex parameter may take two places."""
        return sum(leaf.size * (2 if self._splits(leaf) else 1) for leaf in self.leaves)

    def _splits(self, leaf: Any) -> bool:
        """Return whether the leaf enters the vector as separate real and imaginary parts."""
        return jnp.iscomplexobj(leaf) and not self.holomorphic

    def in_single_precision(self) -> "Coordinates":
        leaves = (jax.ShapeDtypeStruct(leaf.shape, single(leaf.dtype)) for leaf in self.leaves)
        return replace(self, leaves=tuple(leaves))

    def cast(self, tree: Parameters) -> Any:
        """Return the parameters in the precision in which they are differentiated."""
        return jax.tree.map(
            lambda a, b: a.astype(b.dtype), tree, self.structure.unflatten(self.leaves)
        )

    def flatten(self, tree: Parameters) -> jax.Array:
        """Return the vector of a tree of parameters, with split leaves as real, then imaginary."""
        pieces = []
        for shape, leaf in zip(self.leaves, jax.tree.leaves(tree), strict=True):
            pieces += (
                [leaf.real.ravel(), leaf.imag.ravel()] if self._splits(shape) else [leaf.ravel()]
            )
        return jnp.concatenate(pieces, dtype=self.dtype)

    def unflatten(self, vector: jax.Array) -> Any:
        leaves, start = [], 0
        for leaf in self.leaves:
            values = vector[start : (start := start + leaf.size)]
            if self._splits(leaf):
                values = values + 1j * vector[start : (start := start + leaf.size)]
            leaves.append(values.reshape(leaf.shape).astype(leaf.dtype))
        return self.structure.unflatten(leaves)

    def rows(self, gradients: Parameters) -> jax.Array:
        """Return J, shape (n, parts, size), from a tree of gradients g with leaves (n, ...).

        The gradients are defined by d log ψ = g dθ, or by d log ψ = Re g dθ if complex parameters
        give a real ψ.
        """
        pieces = []
        for shape, leaf in zip(self.leaves, jax.tree.leaves(gradients), strict=True):
            leaf = leaf.reshape(len(leaf), -1)
            pieces += [leaf.real, -leaf.imag] if self._splits(shape) else [leaf]
        flat = jnp.concatenate(pieces, axis=1)
        parts = [flat] if self.holomorphic else [flat.real, flat.imag][: self.parts]
        return jnp.stack(parts, axis=1, dtype=self.dtype)

    def split(self, values: jax.Array) -> jax.Array:
        """Turn one number a sample, shape (n,), into one a Jacobian row, shape (n, parts)."""
        if self.holomorphic:
            return values[:, None] + 0j
        return jnp.stack([values.real, values.imag][: self.parts], axis=1)


def _is_holomorphic(log_psi: LogPsi, parameters: Parameters, probes: np.ndarray) -> bool:
    """Return whether the Cauchy-Riemann equations hold: the pullback must commute with i.

    The test is made near the start and far from it, because a model may start with zeros, or
    have a clipped activation that is holomorphic only for small weights. A wrong "no" costs
    time; a wrong "yes" would give wrong steps.
    """

    @jax.jit
    def pullbacks(point: Parameters) -> Any:
        values, pullback = jax.vjp(lambda p: log_psi(p, probes), point)
        cotangent = np.exp(1j * np.arange(len(probes))).astype(values.dtype)
        return jax.vmap(pullback)(np.stack([cotangent, 1j * cotangent]))

    rng = np.random.default_rng(0)
    examined = 0
    for scale in (0.01, 0.3, 3.0):

        def shifted(leaf: Any, scale: float = scale) -> np.ndarray:
            noise = rng.normal(size=leaf.shape) + 1j * rng.normal(size=leaf.shape)
            return (np.asarray(leaf) + scale * noise).astype(leaf.dtype)

        pairs = jax.tree.leaves(jax.device_get(pullbacks(jax.tree.map(shifted, parameters))))
        if not all(np.isfinite(pair).all() for pair in pairs):
            continue
        examined += 1
        for one, turned in pairs:
            tolerance = math.sqrt(np.finfo(one.dtype).eps) * np.abs(one).max(initial=0)
            if np.abs(turned - 1j * one).max(initial=0) > tolerance:
                return False
    return examined > 0
