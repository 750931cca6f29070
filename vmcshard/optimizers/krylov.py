"""Preconditioned conjugate gradients, and the retry that every solver falls back on."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from vmcshard.parallel.collectives import agree, from_device, while_loop

Linear = Callable[[jax.Array], jax.Array]
_MOST_ATTEMPTS = 12


class Solution(NamedTuple):
    """The result of a linear solve."""

    vector: jax.Array
    shift: jax.Array
    """The diagonal shift that was used. It exceeds the one asked for after a fallback."""
    iterations: jax.Array
    ok: jax.Array
    """Whether the solve reached its tolerance on all devices."""


def _dot(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.sum(a.conj() * b).real


def conjugate_gradients(
    product: Linear,
    shift: jax.Array,
    precondition: Linear,
    rhs: jax.Array,
    tolerance: jax.Array | float,
    max_steps: int,
    guess: jax.Array | None = None,
) -> Solution:
    """Solve (A + shift) x = rhs until ‖residual‖ ≤ tolerance · ‖rhs‖, on replicated vectors.

    `product` multiplies by A. `guess` is the first search direction, so a poor one costs an
    iteration and does no harm.
    """
    goal = tolerance**2 * _dot(rhs, rhs)
    warm = jnp.asarray(False) if guess is None else _dot(guess, guess) > 0

    def iterate(carry: tuple) -> tuple:
        count, _, x, residual, p, ap, curvature = carry
        # Processors of different makes round differently, and all must search the same direction.
        z = from_device(0, precondition(residual))
        if guess is not None:
            z = jnp.where(warm & (count == 0), guess, z)
        # This form stays conjugate to the last direction even if the preconditioner is inexact.
        p = z - jnp.vdot(ap, z) / curvature * p
        ap = product(p) + shift * p
        curvature = _dot(p, ap)
        step = jnp.where(curvature > 0, jnp.vdot(p, residual) / curvature, jnp.nan)
        residual -= step * ap
        unfinished = agree(_dot(residual, residual) > goal) & (count + 1 < max_steps)
        # A guess is no Krylov direction, so the recurrence starts after it.
        ap = jnp.where(warm & (count == 0), 0, ap)
        return count + 1, unfinished, x + step * p, residual, p, ap, curvature

    zeros = jnp.zeros_like(rhs)
    start = (jnp.int32(0), agree(goal > 0), zeros, rhs, zeros, zeros, 1.0)
    count, _, x, residual, *_ = while_loop(lambda carry: carry[1], iterate, start)
    # Another device may have ended the loop a rounding error earlier than this one would.
    return Solution(x, shift, count, agree(_dot(residual, residual) <= 4 * goal))


def with_fallback(
    attempt: Callable[[jax.Array], Solution], shift: jax.Array, floor: jax.Array, rhs: jax.Array
) -> Solution:
    """Call `attempt` with `shift`, then with larger shifts until it succeeds, and return that.

    Each new shift is ten times the last, and at least `floor`. The solution is not `ok` if all
    attempts fail, or if `rhs` or `floor` is not finite.
    """
    finite = agree(jnp.isfinite(rhs).all() & jnp.isfinite(floor))

    def again(carry: tuple) -> tuple:
        count, trial, last = carry
        solution = attempt(trial)
        solution = solution._replace(iterations=last.iterations + solution.iterations)
        return count + 1, jnp.maximum(10 * trial, floor), solution

    def unfinished(carry: tuple) -> jax.Array:
        return finite & ~carry[2].ok & (carry[0] < _MOST_ATTEMPTS)

    nothing = Solution(jnp.zeros_like(rhs), shift, jnp.int32(0), jnp.asarray(False))
    return while_loop(unfinished, again, (0, shift, nothing))[2]
