"""Small parts that the built-in models share."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.errors import InputError

DTYPES = ("float32", "float64", "complex64", "complex128")


def parse_dtype(dtype: Any) -> np.dtype:
    try:
        parsed = np.dtype(dtype.lower() if isinstance(dtype, str) else dtype)
    except TypeError:
        parsed = None
    if parsed is None or parsed.name not in DTYPES:
        raise InputError(f"dtype must be one of {', '.join(DTYPES)}, not {dtype!r}.")
    return parsed


def log_cosh(x: jax.Array) -> jax.Array:
    """Never overflows, and is holomorphic."""
    x = jnp.where(x.real < 0, -x, x)
    return x + jnp.log1p(jnp.exp(-2 * x)) - float(np.log(2))


def real_dot(real: jax.Array, other: jax.Array) -> jax.Array:
    """A real matrix times any other, at half the cost of promoting it to complex."""
    real = real.astype(other.real.dtype)
    if jnp.iscomplexobj(other):
        return jax.lax.complex(real @ other.real, real @ other.imag)
    return real @ other


def abs2(x: jax.Array) -> jax.Array:
    return x.real**2 + x.imag**2 if jnp.iscomplexobj(x) else x**2
