"""Rewrites of a user's model that a CPU runs faster.

For a complex logarithm or exponential, XLA calls the C library for each element, which can take a
quarter of a forward pass. The vectorised forms here have the same absolute error in a logarithm,
and the same relative error elsewhere.

XLA would also compute the factors of an outer product anew for each of its entries, so they are
materialised first. One sample's derivative by the weights of a dense layer is such a product.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from vmcshard.batching import materialized
from vmcshard.models.layers import exp

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}


def log(z: jax.Array) -> jax.Array:
    """Return the logarithm of a complex array, in operations that XLA vectorises."""
    x, y = jnp.abs(z.real), jnp.abs(z.imag)
    large = jnp.maximum(x, y)
    tangent = jnp.where(large > 0, jnp.minimum(x, y) / large, 0)
    secant = jnp.sqrt(1 + tangent**2)
    # A quarter of the angle is within π/16, where the Taylor series is short.
    half = tangent / (1 + secant)
    quarter = half / (1 + jnp.sqrt(1 + half**2))
    series: Any = 0.0
    for k in reversed(range(11 if z.dtype == jnp.complex128 else 5)):
        series = series * quarter**2 + (-1) ** k / (2 * k + 1)
    angle = 4 * quarter * series
    angle = jnp.where(y > x, math.pi / 2 - angle, angle)
    angle = jnp.where(jnp.signbit(z.real), math.pi - angle, angle)
    # Fused into the sum that usually follows, all this would run one element at a time.
    return jax.lax.complex(*materialized((jnp.log(large * secant), jnp.copysign(angle, z.imag))))


def cosh(z: jax.Array) -> jax.Array:
    """Return the hyperbolic cosine of a complex array, in operations that XLA vectorises."""
    turn, size = exp(jax.lax.complex(jnp.zeros_like(z.imag), z.imag)), jnp.exp(jnp.abs(z.real)) / 2
    even, odd = size + 0.25 / size, jnp.copysign(size - 0.25 / size, z.real)
    return jax.lax.complex(even * turn.real, odd * turn.imag)


_FORMS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "exp": exp,
    "log": log,
    "log1p": lambda z: log(jax.lax.complex(1 + z.real, z.imag)),
    "cosh": cosh,
}


def _gains(equation: Any) -> bool:
    """Return whether this equation of a jaxpr has a faster form, or calls one that has.

    Outer products have one, and so do the functions in `_FORMS` on complex numbers.
    """
    if (name := equation.primitive.name) in _CALLS:
        inner = equation.params.get(_CALLS[name])
        return inner is not None and any(map(_gains, inner.eqns))
    if name == "dot_general":
        summed = equation.params["dimension_numbers"][0][0]
        return all(equation.invars[0].aval.shape[axis] == 1 for axis in summed)
    return name in _FORMS and jnp.iscomplexobj(equation.outvars[0].aval)


def _evaluate(closed: Any, arguments: list) -> list:
    """Evaluate a closed jaxpr, with the faster form of each equation that has one."""
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(atoms: Any) -> list:
        return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        name, inputs = equation.primitive.name, read(equation.invars)
        if not _gains(equation):
            found = _bind(equation, inputs)
        elif name == "dot_general":
            found = _bind(equation, materialized(inputs))
        elif name in _CALLS:
            found = _evaluate(equation.params[_CALLS[name]], inputs)
        else:
            found = [_FORMS[name](jnp.asarray(inputs[0]))]
        values.update(zip(equation.outvars, found, strict=True))
    return read(jaxpr.outvars)


def _bind(equation: Any, inputs: list) -> list:
    """Apply the equation's own primitive to `inputs`, and return its outputs as a list."""
    primitive = equation.primitive
    with equation.ctx.manager:
        found = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return found if primitive.multiple_results else [found]


def call(function: Callable[[jax.Array], jax.Array], argument: jax.Array) -> jax.Array:
    """Return ``function(argument)``, computed with this module's forms in place of XLA's.

    The result is not meant to be differentiated.
    """
    return _evaluate(jax.make_jaxpr(function)(argument), [argument])[0]
