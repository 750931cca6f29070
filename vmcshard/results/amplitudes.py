"""Estimates that need ψ at configurations which the host chooses.

These are functions of the spins, NetKet operators that have no term table, Rényi entropies and
fidelities. Every rank holds the whole of each batch of samples.
"""

import dataclasses
import hashlib
import math
from collections.abc import Callable
from typing import Any

import netket as nk
import numpy as np

from vmcshard.batching import ceil_div
from vmcshard.config.run import Region
from vmcshard.errors import InputError
from vmcshard.estimators.jackknife import BLOCKS, jackknife
from vmcshard.estimators.statistics import Accumulator, Entropy, Estimate, Support
from vmcshard.operators.space import Space
from vmcshard.parallel import mesh
from vmcshard.results.chains import Batch, Source
from vmcshard.results.measurement import Measurement
from vmcshard.trees import Arrays

Local = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""A function that gives the logarithm of a local value, and the log-weight of that value.

It takes the levels, shape (chains, samples, sites), and the log-weights of these samples.
"""


def require_same_spins(one: Space, other: Space, what: str) -> None:
    """Raise an `InputError` about `what` unless the spaces agree in their sites and their spin."""
    if (one.sites, one.local_size) != (other.sites, other.local_size):
        raise InputError(
            f"{what}: one state has {one.sites} sites of spin {one.spin:g}, and the other "
            f"{other.sites} of spin {other.spin:g}. Take states of the same lattice."
        )


def log_psi(state: Measurement, levels: np.ndarray) -> np.ndarray:
    """Return log ψ at `levels`, shape (..., sites), with the sign rule included.

    It is −∞ for configurations outside the space. All ranks must call this, since they share the
    work.
    """
    problem, layout = state.simulation.problem, state.simulation.layout
    space, rows = problem.space, levels.reshape(-1, levels.shape[-1])
    logs, inside = np.full(len(rows), -np.inf, complex), space.contains(rows)
    # The rows are padded to the shape of a step's samples, so that one compiled program serves.
    shape, found = (layout.chains, state.programs.engine.sampling.samples, space.sites), [logs[:0]]
    for part in np.resize(rows[inside], (ceil_div(inside.sum(), math.prod(shape[:2])), *shape)):
        spins = layout.scatter(space.to_values(part))
        found.append(layout.collect(state.programs.log_psi(state.parameters, spins)).ravel())
    logs[inside] = np.concatenate(found)[: inside.sum()]
    return (logs + 1j * np.pi * problem.sign.parity(rows)).reshape(levels.shape[:-1])


def _log_ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Return `above` − `below`, or −∞ where either amplitude is zero.

    A zero denominator does no harm, because a sample on a zero of ψ has no weight.
    """
    defined = (above.real > -np.inf) & (below.real > -np.inf)
    return np.where(defined, above - np.where(defined, below, 0), -np.inf)


def function_values(function: Callable, spins: np.ndarray) -> np.ndarray:
    """Evaluate a user's function on spins of shape (batch, sites).

    Raise an `InputError` if it fails, or does not give one finite number for each configuration.
    """
    try:
        with mesh.on_this_process():
            values = np.asarray(function(spins.astype(float)))
    except Exception as error:
        raise InputError(
            f"The observable fails on spins of shape (batch, {spins.shape[1]}): "
            f"{type(error).__name__}: {error}"
        ) from error
    if values.shape != (len(spins),) or values.dtype.kind not in "biufc":
        raise InputError(
            f"An observable must map spins of shape {spins.shape} to one number for each, not to "
            f"shape {values.shape}. Sum over the last axis only."
        )
    if not np.isfinite(values).all():
        raise InputError("The observable is NaN or infinite on some configurations. Correct it.")
    return values


def _connected(state: Measurement, operator: Any, levels: np.ndarray) -> np.ndarray:
    """Return the local values Σ_σ' ⟨σ|O|σ'⟩ ψ(σ')/ψ(σ) of a NetKet operator at `levels`."""
    own, sites = Space.of(operator.hilbert), levels.shape[-1]
    rows = levels.reshape(-1, sites)
    with mesh.on_this_process():
        others, elements = map(np.asarray, operator.get_conn_padded(own.to_values(rows)))
    logs = _log_ratio(log_psi(state, own.to_levels(others)), log_psi(state, rows)[:, None])
    return (elements * np.exp(logs)).sum(axis=1).reshape(levels.shape[:-1])


def expect(
    state: Measurement,
    name: str,
    given: Any,
    source: Source,
    samples: int | None,
    error: float | None,
) -> tuple[Estimate, Support]:
    """Estimate the mean of a function of the spins, or of a NetKet operator.

    Any operator that lists its matrix elements through `get_conn_padded` will do. Sampling ends
    after `samples`, or once the error bar is down to `error`.
    """
    space = state.simulation.problem.space
    is_operator = isinstance(given, nk.operator.AbstractOperator)

    def values(levels: np.ndarray) -> np.ndarray:
        if is_operator:
            return _connected(state, given, levels)
        spins = space.to_values(levels).reshape(-1, space.sites)
        return function_values(given, spins).reshape(levels.shape[:-1])

    def local(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        levels, logs = state.weighted(batch)
        return values(levels), logs

    probed = values(space.probes(64))
    is_real = _is_hermitian(given, space) if is_operator else not np.iscomplexobj(probed)
    floor = state.rounding * (1 if is_operator else np.abs(probed).max())
    accumulator = Accumulator(state.simulation.layout.chains, is_real, floor)
    task = hashlib.sha256(name.encode() + probed.tobytes()).hexdigest()[:16]
    return state.mean(task, local, accumulator, source, samples, error)


def _is_hermitian(operator: Any, space: Space) -> bool:
    """Return whether the operator is Hermitian, judged on a few configurations.

    It has to be tested, since NetKet's permutation operators do not say.
    """
    spins = Space.of(operator.hilbert).to_values(space.probes(16))
    with mesh.on_this_process():
        others, forth = map(np.asarray, operator.get_conn_padded(spins))
        returns, back = map(np.asarray, operator.get_conn_padded(others))
    same = (others[:, :, None] == others[:, None]).all(axis=3)
    home = (returns == spins[:, None, None]).all(axis=3)
    return np.allclose((same * forth[:, None]).sum(axis=2), (home * back).sum(axis=2).conj())


def _blocks(state: Measurement, task: str, local: Local, source: Source, samples: int) -> Arrays:
    """Sum the local values x and their weights w over each of `BLOCKS` stretches of the chains.

    For each block the result has the number of samples as "counts", Σw as "weights", Σw² as
    "squares" and Σwx / e^shift as "values". The "shift" is the largest log |x|, and keeps the sums
    from overflowing.
    """
    length = ceil_div(samples, state.simulation.layout.chains)

    def add(batch: Batch, sums: Arrays) -> bool:
        logs, log_weights = local(*state.weighted(batch))
        weights = np.exp(log_weights - sums.setdefault("unit", log_weights.max()))
        logs = np.where(weights > 0, logs, -np.inf)
        shift = np.maximum(sums["shift"], logs.real.max())
        sums["values"] *= np.exp(sums["shift"] - shift)
        chains, used = weights.shape
        places = np.arange(chains)[:, None] * length + sums["position"] + np.arange(used)
        blocks = places * BLOCKS // (chains * length)
        parts = {"counts": 1, "weights": weights, "squares": weights**2}
        for name, part in (parts | {"values": weights * np.exp(logs - shift)}).items():
            np.add.at(sums[name], blocks, part)
        sums |= {"shift": shift, "position": sums["position"] + used}
        return False

    start: Arrays = {name: np.zeros(BLOCKS) for name in ("counts", "weights", "squares")}
    start |= {
        "values": np.zeros(BLOCKS, complex),
        "shift": np.array(-1e300),
        "position": np.array(0),
    }
    return state.run_pass(f"{task} {samples}", source, samples, start, add)


def _estimate(
    function: Callable[[np.ndarray], Any], parts: list[Arrays], rounding: float
) -> tuple[Estimate, Support]:
    """Estimate a function of several weighted means, with a jackknife error bar.

    Each of the `parts` is a result of `_blocks`, and gives one mean. The estimate's `variance` is
    an effective one: that which independent samples would need to give the same error.
    """
    sums = np.column_stack([part[name] for part in parts for name in ("values", "weights")])
    counts, samples = np.sum([p["counts"] for p in parts], 0), int(parts[0]["counts"].sum())
    with np.errstate(all="ignore"):
        found = jackknife(
            lambda means: {"": function(means[::2] / means[1::2])}, sums, counts, counts, rounding
        )[""]
    mean, error = float(found.mean), float(found.error)
    by_weight = min(part["weights"].sum() ** 2 / part["squares"].sum() for part in parts)
    estimate = Estimate(mean, error, samples * error**2, None, None, samples)
    return estimate, Support(samples, by_weight)


def fidelity(
    one: Measurement, other: Measurement, task: str, samples: int
) -> tuple[Estimate, Support]:
    """Estimate the fidelity of two states, as ⟨φ/ψ⟩ over |ψ|² times ⟨ψ/φ⟩ over |φ|²."""

    def blocks(own: Measurement, foreign: Measurement, side: int) -> Arrays:
        def local(levels: np.ndarray, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return _log_ratio(log_psi(foreign, levels), log_psi(own, levels)), logs

        return _blocks(own, f"{task} {side}", local, own.wide.draws, samples)

    parts = [blocks(one, other, 0), blocks(other, one, 1)]
    scale = np.exp(parts[0]["shift"] + parts[1]["shift"])
    return _estimate(lambda means: scale * means.prod().real, parts, one.rounding)


def check_region(region: Region, space: Space, chains: int) -> None:
    """Raise an `InputError` if the Rényi entropy of `region` cannot be measured."""
    if max(region.sites) >= space.sites:
        raise InputError(
            f"renyi2 has the site {max(region.sites)}, but there are the sites 0 to "
            f"{space.sites - 1}."
        )
    if chains < 2:
        raise InputError("renyi2 swaps spins between two chains. Use at least two.")


def renyi2(
    state: Measurement, region: Region, source: Source, samples: int
) -> tuple[Estimate, Support]:
    """Estimate the second Rényi entropy −ln Tr ρ² of a region, by swapping it between chains.

    Tr ρ² is the mean of ψ(a', b) ψ(a, b') / ψ(a, b) ψ(a', b') over pairs of chains, where a and a'
    are their spins inside the region. A swap that leaves the space, as one that changes the total
    Sz does, counts as zero.
    """
    inside = np.isin(np.arange(state.simulation.problem.space.sites), region.sites)

    def local(levels: np.ndarray, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Two chains stay a pair, so that different pairs are independent.
        pairs, logs = (np.stack([a[:-1:2], a[1::2]]) for a in (levels, logs))
        swapped = np.where(inside, pairs[::-1], pairs)
        ratios = _log_ratio(log_psi(state, swapped), log_psi(state, pairs))
        return ratios.sum(axis=0), logs.sum(axis=0)

    task = f"renyi2 {hashlib.sha256(inside.tobytes()).hexdigest()[:16]}"
    part = _blocks(state, task, local, source, samples)
    found, support = _estimate(
        lambda means: -np.log(means[0].real) - part["shift"], [part], state.rounding
    )
    single = dataclasses.replace(found, samples=2 * found.samples, variance=2 * found.variance)
    return Entropy(**vars(single), sites=region.sites), support
