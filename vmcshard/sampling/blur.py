"""Blurred sampling: samples from a distribution wider than |ψ|², and the weights that undo that.

Chains follow |ψ|^p. With probability q a sample is then moved by one of an operator's M changes,
chosen uniformly, and stays where that change's matrix element is zero. The operator is Hermitian,
so a configuration is reached from exactly those that it leads to, and has the weight

    w(σ) = |ψ(σ)|² / ((1 − q) |ψ(σ)|^p + q/M Σ_changes |ψ(σ')|^p).

That takes only the ratios of a local value. However small ψ(σ) is, σ is drawn as long as it has a
likely neighbour, which is where a local value can be large. Several operators share q equally.
Where chains follow one term of a projection, the envelope P of one_term.py stands for |ψ|^p.

Wan, Wiersema and Zhang, Phys. Rev. X 16, 031059 (2026).
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from vmcshard.axes import Levels, PerSample
from vmcshard.models.ansatz import Amplitudes
from vmcshard.models.layers import abs2
from vmcshard.operators.tables import Connections, Tables


@struct.dataclass
class Distribution:
    """A distribution of samples: chains follow |ψ|^power, and the share `blur` is then moved."""

    power: Any = 2.0
    blur: Any = 0.0
    one_term: bool = struct.field(pytree_node=False, default=False)
    """Whether the chains follow one term of the projection, and so its envelope in place of ψ."""


BORN = Distribution()
"""The Born distribution |ψ|² itself, without a blur."""


def blurred(
    operators: Sequence[Tables], levels: Levels, uniform: jax.Array, blur: jax.Array
) -> Levels:
    """Return the configurations after the blur, which moves each with the probability `blur`.

    `uniform` holds two uniform numbers for each, shape (n, 2). The first decides whether it moves
    and by which operator, and the second picks the change.
    """
    operators = [tables for tables in operators if tables.changes]
    which = jnp.where(uniform[:, 0] < blur, uniform[:, 0] / blur * len(operators), -1).astype(int)
    every_site, moved = jnp.arange(levels.shape[1]), levels
    for number, tables in enumerate(operators):
        change = (uniform[:, 1] * tables.changes).astype(int)
        for bucket, elements, _ in tables.connect(levels)[1]:
            index = jnp.clip(change, 0, elements.shape[1] - 1)
            element = jnp.take_along_axis(elements, index[:, None], axis=1)[:, 0]
            chosen = (which == number) & (index == change) & (element != 0)
            sites, shifts = jnp.asarray(bucket.sites)[index], jnp.asarray(bucket.shifts)[index]
            hit = chosen[:, None, None] & (sites[:, :, None] == every_site)
            moved += jnp.sum(hit * shifts[:, :, None], axis=1, dtype=levels.dtype)
            change -= elements.shape[1]
    return moved % operators[0].space.local_size if operators else levels


def log_weights(
    amplitudes: Amplitudes,
    connections: Sequence[Sequence[Connections]],
    distribution: Distribution | None,
) -> PerSample:
    """Return log w of each sample, the weight that turns `distribution` into |ψ|².

    `connections` holds those of each operator, in the order of the ratios in `amplitudes`. A
    `distribution` of None stands for |ψ|².
    """
    if distribution is None:
        return jnp.where(amplitudes.vanishes, -jnp.inf, 0.0)
    power, blur, envelope = distribution.power, distribution.blur, amplitudes.envelope
    powered = (jnp.exp(power / 2 * jnp.log(abs2(part))) for part in amplitudes.ratios)
    ratios = iter(envelope.ratios) if envelope else powered

    def mean_over_changes(buckets: Sequence[Connections]) -> Any:
        parts = [jnp.where(elements != 0, next(ratios), 1) for _, elements, _ in buckets]
        return sum(part.sum(axis=1) for part in parts) / sum(part.shape[1] for part in parts)

    means = [mean_over_changes(buckets) for buckets in connections if buckets]
    density = 1 - blur + blur * sum(means) / len(means) if means else 1.0
    logs = (2 - power) * amplitudes.log_modulus
    if envelope:
        logs = 2 * amplitudes.log_modulus - envelope.log
    logs -= jnp.log(jnp.where(blur > 0, density, 1))
    # Only the blur can rightly put a sample on a zero of ψ. Without it, such a sample comes from a
    # chain that started there and has not yet left, so it gets no weight.
    lost = (amplitudes.log_modulus == -jnp.inf) | (amplitudes.vanishes & (blur == 0))
    return jnp.where(lost, -jnp.inf, logs)


def whole_sum_shares(
    amplitudes: Amplitudes,
    connections: Sequence[Sequence[Connections]],
    distribution: Distribution | None,
    logs: PerSample,
) -> PerSample:
    """Return the density of samples from chains on the whole sum, over that from one term.

    `logs` are the `log_weights` for the other arguments. Without an envelope the result is NaN.
    """
    if not amplitudes.envelope:
        return jnp.full(len(logs), jnp.nan)
    theirs = log_weights(amplitudes._replace(envelope=None), connections, distribution)
    return jnp.where(logs == -jnp.inf, 0, jnp.exp(logs - theirs))
