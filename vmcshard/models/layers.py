"""Small parts that the built-in models share."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.errors import InputError
from vmcshard.symmetry.cells import Cells

DTYPES = ("float32", "float64", "complex64", "complex128")


def parse_dtype(dtype: Any) -> np.dtype:
    """Return the NumPy dtype of a name or type, and refuse any that is not in `DTYPES`."""
    try:
        parsed = np.dtype(dtype.lower() if isinstance(dtype, str) else dtype)
    except TypeError:
        parsed = None
    if parsed is None or parsed.name not in DTYPES:
        raise InputError(f"dtype must be one of {', '.join(DTYPES)}, not {dtype!r}.")
    return parsed


def single(dtype: Any) -> Any:
    """Return complex64 for a complex dtype, and float32 for any other."""
    return jnp.complex64 if jnp.issubdtype(dtype, jnp.complexfloating) else jnp.float32


def in_single_precision(tree: Any) -> Any:
    return jax.tree.map(lambda array: array.astype(single(array.dtype)), tree)


def cells_of(model: Any) -> Cells:
    """Return the unit cells of the model's graph, and refuse a graph that is not a lattice."""
    if (cells := Cells.of(model.graph)) is None:
        raise InputError(
            f"This {type(model).__name__} needs a lattice, not a list of bonds. Pass a NetKet "
            "lattice as graph=, or use a plain RBM or a CNN."
        )
    return cells


@jax.custom_jvp
def exp(z: jax.Array) -> jax.Array:
    """Return exp(z), several times faster than `jnp.exp` for complex z on a CPU.

    XLA does not vectorise sin and cos there, so they are computed from their Taylor series.
    """
    if not jnp.iscomplexobj(z):
        return jnp.exp(z)
    # A quarter of the angle is within π/4, where the Taylor series are short.
    x = (z.imag - 2 * math.pi * jnp.round(z.imag / (2 * math.pi))) / 4
    cos: Any = 0.0
    sin: Any = 0.0
    for k in reversed(range(9 if z.dtype == jnp.complex128 else 5)):
        cos = cos * (x * x) + (-1) ** k / math.factorial(2 * k)
        sin = sin * (x * x) + (-1) ** k / math.factorial(2 * k + 1)
    sin *= x
    for _ in range(2):
        cos, sin = (cos - sin) * (cos + sin), 2 * cos * sin
    size = jnp.exp(z.real)
    return jax.lax.complex(size * cos, size * sin)


exp.defjvps(lambda tangent, value, _: tangent * value)


def reciprocal(z: jax.Array) -> jax.Array:
    """Return 1/z without the branches of a complex division. |z|² must be within float range."""
    if not jnp.iscomplexobj(z):
        return 1 / z
    inverse = 1 / abs2(z)
    return jax.lax.complex(z.real * inverse, -z.imag * inverse)


def tanh(x: jax.Array) -> jax.Array:
    """Return tanh x for real or complex x, by way of the faster `exp` of this module."""
    sign = jnp.where(x.real < 0, -1, 1).astype(x.real.dtype)
    u = exp(-2 * sign * x)
    return sign * (1 - u) * reciprocal(1 + u)


def log_cosh(x: jax.Array) -> jax.Array:
    """Return log cosh x, in a form that never overflows and is holomorphic."""
    x = jnp.where(x.real < 0, -x, x)
    return x + jnp.log1p(exp(-2 * x)) - math.log(2)


def log_mean_exp(x: jax.Array) -> jax.Array:
    """Return the logarithm of the mean of exp(x) over the last axis, without overflow."""
    top = jax.lax.stop_gradient(x.real.max(axis=-1))
    return top + jnp.log(exp(x - top[..., None]).mean(axis=-1))


def real_dot(real: Any, other: Any) -> jax.Array:
    """Return ``real @ other``, at half the cost of promoting the real matrix to complex."""
    real = jnp.asarray(real, other.real.dtype)
    if jnp.iscomplexobj(other):
        return jax.lax.complex(real @ other.real, real @ other.imag)
    return real @ other


def abs2(x: jax.Array) -> jax.Array:
    """Return |x|², without taking a square root."""
    return x.real**2 + x.imag**2 if jnp.iscomplexobj(x) else x**2
