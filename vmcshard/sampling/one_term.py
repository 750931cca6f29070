"""Chains that follow one term of a projection, and so cost what the unprojected model's do.

Let ψ(σ) = Σ_k c_k φ(g_k σ). Take the pair (σ, k) with the probability |c_k φ(g_k σ)|^p. Then σ
alone follows the envelope P(σ) = Σ_k |c_k φ(g_k σ)|^p, while the image τ = g_k σ follows |φ|^p,
whatever k is. So a chain walks on τ, and each of its samples is moved back by a random g_k. The
weights of blur.py restore |ψ|². Their new factor |ψ|^p/P is bounded, since |ψ| cannot exceed the
sum of its terms' moduli.

Each draw begins by choosing k anew, given σ. That takes all terms once a chain, and lets the chain
pass between peaks of φ that the group maps onto each other. Without it, a chain could stay in a
low peak of φ, where a chain of ψ would have no such trap.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.axes import Levels
from vmcshard.models.ansatz import Ratios, Term
from vmcshard.sampling.sampler import Draw, Memory, Sampler, Sampling
from vmcshard.sampling.streams import term_numbers

# With no more effective samples than this, the efficiency counts as 0.
_FEWEST = 4


def _chosen(logs: jax.Array, uniform: jax.Array) -> jax.Array:
    """Return an index for each uniform number, with chances exp(logs) along the last axis."""
    sums = jnp.exp(logs - logs.max(axis=-1, keepdims=True)).cumsum(axis=-1)
    return (uniform[..., None] * sums[..., -1:] >= sums[..., :-1]).sum(axis=-1)


def sample(
    term: Term,
    ratios: Ratios,
    sampler: Sampler,
    sampling: Sampling,
    power: jax.Array | float,
    levels: Levels,
    memory: Memory,
    keys: jax.Array,
) -> Draw:
    """Advance the chains as `Sampler.sample` does, and return samples of the envelope.

    `ratios` are those of the unprojected model.
    """
    projector, size = term.projector, term.ansatz.space.local_size
    uniform, images = term_numbers(keys, 1 + sampling.samples), projector.act(levels, size)
    logs = ratios.connected(jax.lax.collapse(images, 0, 2), []).log_modulus.reshape(len(levels), -1)
    first = _chosen(power * (logs + term.log_sizes), uniform[:, 0])
    start = jnp.take_along_axis(images, first[:, None, None], axis=1)[:, 0]
    draw = sampler.sample(ratios, sampling, power, start, memory, keys)

    back = (uniform[:, 1:] * len(projector)).astype(int)
    if projector.learned or np.ptp(np.abs(projector.coefficients)) > 1e-12:
        back = _chosen(power * term.log_sizes, uniform[:, 1:])
    slots = jnp.asarray(np.argsort(projector.elements[:, :-2], axis=1).astype(np.int32))
    moved = jnp.take_along_axis(draw.levels, slots[back], axis=-1)
    moved = jnp.where(jnp.asarray(projector.flipped)[back], size - 1 - moved, moved)
    return Draw(moved, jnp.where(jnp.isnan(logs).any(axis=1), jnp.nan, draw.accepted), draw.memory)


def efficiency(weights: Any, shares: Any, deviations: Any, count: int, total: Callable) -> Any:
    """Return the squared error bar that chains on the whole sum would have, over that on one term.

    Uneven weights lower it. It can also exceed 1, since the envelope draws more of the samples near
    nodes, where local energies scatter most. The arrays may be JAX's or NumPy's.

    Args:
        weights: those of the samples from one term, which are 0 for padding.
        shares: the density of the other chains' samples over that of these, and 0 for padding.
        deviations: the local energies less their mean.
        count: the number of samples on all devices.
        total: a function that adds up an array over the devices.
    """
    xp = weights.__array_namespace__()
    counts = (weights > 0) & (shares > 0)
    squares = xp.abs(weights * xp.where(counts, deviations, 0)) ** 2
    parts = squares, squares / xp.where(counts, shares, 1), shares, weights, weights**2
    ours, theirs, norm, first, second = total(xp.stack([part.sum() for part in parts]))
    # A few samples that carry all the weight set the mean, and so seem to have no error.
    return (first**2 > _FEWEST * second) * theirs * norm / count / xp.maximum(ours, 1e-300)
