"""Decides whether a run uses a GPU's kernels, by comparing them with the JAX path on that GPU.

Triton compiles the kernels for each model and card, so a run may be the first to use that code.
The verdict is kept beside the compiled programs.
"""

import dataclasses
import hashlib
import importlib.metadata
import importlib.resources
import timeit
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from vmcshard.engine.step import Engine
from vmcshard.models.ansatz import Ansatz, Parameters
from vmcshard.parallel import activity, cache, exchange, mesh
from vmcshard.sampling.sampler import Sampler
from vmcshard.sampling.streams import starting_levels

_USED = "Triton, which"
_verdicts: dict[str, str] = {}


def card_of(device: jax.Device) -> Any:
    """Return the kernels for this device, or None if it is no GPU. This imports Triton."""
    if device.platform == "cpu":
        return None
    from vmcshard.kernels.gpu.card import Card

    return Card.of(device)


def _chains(engine: Engine, ansatz: Ansatz, sampler: Sampler) -> Any:
    """Return a function that samples as one step does, and gives log ψ at the chains' starts."""

    def draw(parameters: Parameters, levels: jax.Array, memory: Any) -> tuple:
        with jax.default_matmul_precision("highest"):
            ratios = dataclasses.replace(engine, ansatz=ansatz).ratios(parameters)
            keys = jax.random.split(jax.random.key(0, impl="threefry2x32"), len(levels))
            power = engine.sampling.distribution.power
            found = sampler.sample(ratios, engine.sampling, power, levels, memory, keys)
            return found.levels, found.accepted, ansatz.log_values(parameters, levels)

    return jax.jit(draw)


def _arguments(engine: Engine, sampler: Sampler, parameters: Parameters) -> tuple:
    """Return weights, levels and a sampler's memory to try the kernels on.

    The weights are random. A model's own start is so flat that any kernel would accept every move.
    """
    space, rng = engine.ansatz.space, np.random.default_rng(0)

    def random(like: np.ndarray) -> np.ndarray:
        parts = rng.normal(0, 0.3 / np.sqrt(space.sites) / space.spin / 2, (2, *like.shape))
        return (parts[0] + 1j * parts[1] if np.iscomplexobj(like) else parts[0]).astype(like.dtype)

    count = min(engine.layout.per_device, engine.batches.chains)
    levels = starting_levels(space, 0, range(count))
    return jax.tree.map(random, parameters), levels, sampler.init(levels)


def _timed(function: Callable, arguments: tuple) -> tuple[float, tuple]:
    """Return the seconds of the fastest of three calls, and the results."""
    seconds = timeit.repeat(lambda: jax.block_until_ready(function(*arguments)), repeat=3, number=1)
    return min(seconds), jax.device_get(function(*arguments))


def _agree(found: tuple, expected: tuple, engine: Engine) -> bool:
    """Return whether two sets of chains differ by no more than rounding can explain.

    Rounding turns a decision with about its own relative size as the probability, and the chains
    then part for good.
    """
    rounding = np.sqrt(np.finfo(engine.coordinates.dtype).eps) / 10
    parted = (found[0] != expected[0]).any(axis=(1, 2)) | (found[1] != expected[1])
    chance = -np.expm1(-rounding * engine.sampling.proposals)
    allowed = chance * len(parted) + 4 * np.sqrt(chance * len(parted))
    is_close = np.allclose(np.exp(found[2] - expected[2]), 1, atol=100 * rounding)
    return bool(is_close and parted.sum() <= min(allowed, len(parted) / 2))


def _key(function: Callable, arguments: tuple, device: jax.Device) -> str:
    """Return a hash of all that the verdict depends on."""
    program = str(jax.make_jaxpr(function)(*arguments))
    files = importlib.resources.files("vmcshard.kernels.gpu").iterdir()
    sources = sorted(file.read_bytes() for file in files if file.name.endswith(".py"))
    versions = jax.__version__, importlib.metadata.version("triton")
    facts = program, sources, versions, device.device_kind, device.client.platform_version
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _verdict(engine: Engine, fused: Ansatz, sampler: Sampler, parameters: Parameters) -> str:
    """Return this rank's verdict for the log: words that begin with `_USED`, or else a reason."""
    arguments = _arguments(engine, sampler, parameters)
    ours, theirs = (_chains(engine, ansatz, sampler) for ansatz in (fused, engine.ansatz))
    key = _key(ours, arguments, jax.local_devices()[0])
    if known := _verdicts.get(key) or cache.recall(key):
        return known
    ours, theirs = (function.lower(*arguments).compile() for function in (ours, theirs))
    # A kernel that faults takes the process with it. This verdict then serves the next start.
    cache.remember(key, "an earlier trial of the Triton kernels on this kind of GPU did not end")
    (seconds, found), (usual, expected) = _timed(ours, arguments), _timed(theirs, arguments)
    times = f"{1e3 * seconds:.3g} ms against {1e3 * usual:.3g}"
    if not _agree(found, expected, engine):
        verdict = "the Triton kernels gave other samples on this GPU"
    elif seconds > usual:
        verdict = f"the Triton kernels were slower on this GPU, with {times}"
    else:
        verdict = f"{_USED} drew the JAX path's samples in {times}"
    _verdicts[key] = verdict
    cache.remember(key, verdict)
    return verdict


def fitted(engine: Engine, sampler: Sampler, parameters: Parameters) -> Engine:
    """Return the engine with a GPU's kernels if they agree with the JAX path and are faster.

    Its `kernel_note` says what was found. All ranks must call this, and all decide alike.
    """
    if not engine.ansatz.cache_size or engine.sampling.forward:
        return engine
    try:
        if not (card := card_of(engine.layout.mesh.local_devices[0])):
            return engine
        fused = engine.ansatz.on_card(card)
        if not hasattr(getattr(sampler, "move", None), "for_kernels"):
            verdict = "the Triton kernels have no move of a user's own, and no constraint"
        else:
            with activity.doing("compiling"), mesh.on_this_process():
                verdict = _verdict(engine, fused, sampler, parameters)
    except ImportError:
        verdict = 'Triton is missing. Install vmcshard with its extra "cuda12" or "cuda13"'
    except Exception as error:  # what Triton cannot compile or launch, JAX may still do
        verdict = f"the Triton kernels failed with {type(error).__name__}: {str(error)[:200]}"
    refusals = [each for each in exchange.share(verdict) if not each.startswith(_USED)]
    if refusals:
        return dataclasses.replace(engine, kernel_note=f"the JAX path, since {refusals[0]}")
    return dataclasses.replace(engine, ansatz=fused, kernel_note=verdict)
