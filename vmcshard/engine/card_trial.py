"""Decides whether a run uses a GPU's kernels, by comparing them with the JAX path on that GPU.

Triton compiles the kernels for each model and card, so a run may be the first to use that code. The
kernels for chains, for local values and for walkers each have their own trial, which has nothing to
do with the trials of a contest. The verdicts are kept beside the compiled programs.
"""

import dataclasses
import functools
import hashlib
import importlib.metadata
import importlib.resources
import timeit
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

import jax
import numpy as np

from vmcshard.engine.step import Engine
from vmcshard.estimators.local import rows_of
from vmcshard.models.ansatz import Ansatz, Parameters
from vmcshard.operators.tables import Tables
from vmcshard.parallel import activity, cache, compiler, exchange, mesh, targets
from vmcshard.parallel.mesh import Layout
from vmcshard.sampling.sampler import Sampler
from vmcshard.sampling.streams import starting_levels

_USED, _FAILED = "Triton, which", "Triton failed"
_ASSUMED = f"{_USED} a run will first try against the JAX path"
_NO_MOVE = "Triton's kernel has no move of a user's own, and no constraint"
# The most configurations that are compared, and the rows of the Jacobian that are. A trial repeats
# them to fill a step's batch, since the faster way depends on its size.
_COMPARED, _ROWS = 512, 4
_verdicts: dict[str, str] = {}


class _Trial(NamedTuple):
    """A piece of a step that can be done in two ways. Its results have a first axis of `rows`."""

    work: Callable[..., tuple]
    """A function of the way, such as an ansatz, and then of parameters and configurations."""
    rows: int
    chance: float
    """The probability that rounding alone spoils one row, in units of the rounding's size."""


def card_of(device: jax.Device) -> Any:
    """Return the kernels for this device, or None if it is no GPU. This imports Triton."""
    if device.platform == "cpu":
        return None
    from vmcshard.kernels.gpu.card import Card

    return Card.of(device)


def _configurations(ansatz: Ansatz, count: int) -> np.ndarray:
    distinct = starting_levels(ansatz.space, 0, range(min(count, _COMPARED)))
    return np.resize(distinct, (count, ansatz.space.sites))


def _of_chains(engine: Engine, sampler: Sampler, one_term: bool) -> _Trial:
    """Return the trial that samples as one step does, on one term or on the whole sum."""
    distribution = dataclasses.replace(engine.sampling.distribution, one_term=one_term)

    def draw(ansatz: Ansatz, parameters: Parameters, levels: jax.Array) -> tuple:
        keys = jax.random.split(jax.random.key(0, impl="threefry2x32"), len(levels))
        memory = sampler.init(_configurations(ansatz, len(levels)))
        advance = engine.advance(ansatz, parameters, sampler, distribution)
        return advance(levels, memory, keys)[:2]

    # A decision turns with about the rounding's size as its probability, and the chains then part.
    count = min(engine.layout.per_device, engine.batches.chains)
    return _Trial(draw, count, engine.sampling.proposals)


def _of_local_values(engine: Engine, hamiltonian: Tables) -> _Trial:
    """Return the trial that computes local energies, |ψ|, and some rows of the Jacobian."""

    def evaluate(ansatz: Ansatz, parameters: Parameters, levels: jax.Array) -> tuple:
        tables = jax.tree.map(jax.numpy.asarray, hamiltonian)
        if engine.shares_work:
            ratios = ansatz.ratios_with_jacobian(parameters, engine.coordinates)
        else:
            ratios = engine.ratios(parameters, ansatz=ansatz)
        (row,), amplitudes = rows_of(ratios, [tables], levels)
        found = row.local_values(len(levels)), row.log_modulus
        if amplitudes.jacobian is not None:
            return *found, amplitudes.jacobian[:_ROWS]
        if ansatz.factored:
            return found
        derivatives = ansatz.derivatives(engine.coordinates.cast(parameters), engine.coordinates)
        assert derivatives
        return *found, derivatives.dense(derivatives.prepare(levels[:_ROWS]))

    # Near a node of ψ, a local value loses more digits than the tolerance allows.
    own = engine.layout.per_device * engine.sampling.samples
    return _Trial(evaluate, min(own, engine.batches.samples), 300)


def _random_like(parameters: Parameters, ansatz: Ansatz) -> Parameters:
    """Return random weights. A model's own start is so flat that any kernel would pass on it."""
    space, rng = ansatz.space, np.random.default_rng(0)

    def random(like: np.ndarray) -> np.ndarray:
        parts = rng.normal(0, 0.3 / np.sqrt(space.sites) / space.spin / 2, (2, *like.shape))
        return (parts[0] + 1j * parts[1] if np.iscomplexobj(like) else parts[0]).astype(like.dtype)

    return jax.tree.map(random, parameters)


def _timed(function: Callable, arguments: tuple) -> tuple[float, tuple]:
    """Return the seconds of the fastest of three calls, and the results."""
    seconds = timeit.repeat(lambda: jax.block_until_ready(function(*arguments)), repeat=3, number=1)
    return min(seconds), jax.device_get(function(*arguments))


def _agree(found: tuple, expected: tuple, trial: _Trial, dtype: np.dtype) -> bool:
    """Return whether two sets of results differ by no more than rounding in `dtype` can explain."""
    rounding = np.sqrt(np.finfo(dtype).eps) / 10
    chance = -np.expm1(-rounding * trial.chance)

    def agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
        both = (a.reshape(len(a), -1)[-_COMPARED:] for a in (ours, theirs))
        ours, theirs = (np.where(a == -np.inf, 0, a) for a in both)
        sizes = np.abs(theirs).max(axis=1)
        # A NaN spoils its row, since nothing can be compared there.
        spoilt = ~(
            np.abs(ours - theirs).max(axis=1) <= 100 * rounding * (sizes + np.nanmedian(sizes))
        )
        likely = chance * len(spoilt)
        return spoilt.sum() <= min(likely + 4 * np.sqrt(likely), len(spoilt) / 2)

    return all(map(agree, found, expected))


def _key(function: Callable, arguments: tuple, device: jax.Device) -> str:
    """Return a hash of the trial's program, the kernels' source, the versions and the card."""
    program = str(jax.make_jaxpr(function)(*arguments))
    files = importlib.resources.files("vmcshard.kernels.gpu").iterdir()
    sources = sorted(file.read_bytes() for file in files if file.name.endswith(".py"))
    versions = jax.__version__, importlib.metadata.version("triton")
    facts = program, sources, versions, device.device_kind, device.client.platform_version
    return hashlib.sha256(repr(facts).encode()).hexdigest()


class _Started(NamedTuple):
    """A trial whose programs are being compiled."""

    key: str
    compiling: list[Future]
    verdict: Callable[[], str]
    """A function that gives this rank's verdict, as words for the log.

    They begin with `_USED`, or else give a reason against the kernels.
    """


def _of_model(trial: _Trial, engine: Engine, fused: Ansatz, parameters: Parameters) -> _Started:
    """Start the trial of a model's kernels, on random weights."""
    arguments = _random_like(parameters, fused), _configurations(fused, trial.rows)
    return _started(
        trial, (engine.ansatz, fused), arguments, engine.coordinates.dtype, engine.layout
    )


def _started(trial: _Trial, ways: tuple, arguments: tuple, dtype: Any, layout: Layout) -> _Started:
    """Start to compile a trial, unless its verdict is known or the GPU is absent.

    `ways` are the first arguments of its work, without and with the kernels. It is traced in any
    case, which fails where the problem does not fit the kernels.
    """
    both = [jax.jit(functools.partial(trial.work, way)) for way in ways]
    key = _key(both[1], arguments, jax.local_devices()[0])
    if targets.target_of(layout.mesh.local_devices[0]):
        return _Started("", [], lambda: _ASSUMED)
    if known := _verdicts.get(key) or cache.recall(key):
        return _Started(key, [], lambda: known)
    futures = [compiler.for_a_trial(function.lower(*arguments)) for function in both]

    def verdict() -> str:
        placed = jax.device_put(arguments)
        usual, expected = _timed(futures[0].result(), placed)
        # A kernel that faults takes the process with it. This verdict then serves the next start.
        cache.remember(key, "an earlier trial of Triton did not end (clear the cache to try again)")
        try:
            seconds, found = _timed(futures[1].result(), placed)
        finally:
            cache.remember(key, "")
        times = f"{1e3 * seconds:.3g} ms against {1e3 * usual:.3g}"
        if not _agree(found, expected, trial, dtype):
            return "Triton gave other results on this GPU"
        if seconds > usual:
            return f"Triton was slower on this GPU, with {times}"
        return f"{_USED} gave the JAX path's results in {times}"

    return _Started(key, futures, verdict)


def _or_failure(attempt: Callable[[], Any]) -> Any:
    """Return what `attempt` returns, or else the reason why it failed."""
    try:
        exactly = jax.default_matmul_precision("highest")
        with activity.doing("compiling"), mesh.on_this_process(), exactly:
            return attempt()
    except ModuleNotFoundError:
        return 'Triton is missing. Install vmcshard with its extra "cuda12" or "cuda13"'
    except Exception as error:  # what Triton cannot compile or launch, JAX may still do
        return f"{_FAILED} with {type(error).__name__}: {str(error)[:200]}"


def _common_verdict(trial: _Started | str) -> str:
    """Return the ranks' verdict on a trial, or on one that could not start, and keep it."""
    own = trial if isinstance(trial, str) else _or_failure(trial.verdict)
    # One rank's refusal is the verdict of all, also at the next start.
    words = min(exchange.share(own), key=lambda each: each.startswith(_USED))
    if not (isinstance(trial, str) or words.startswith((_FAILED, _ASSUMED))):
        _verdicts[trial.key] = words
        cache.remember(trial.key, words)
    return words


def card_if_it_passes(work: Callable[..., tuple], arguments: tuple, layout: Layout) -> Any:
    """Return the GPU's kernels if `work` gives the same with them as without, and faster.

    Else return None. `work` takes the kernels or None, and then the arguments, of which the last
    holds configurations. All ranks must call this, and all decide alike.
    """
    if not (card := _or_failure(lambda: card_of(layout.mesh.local_devices[0]))):
        return None
    trial = _Trial(work, len(arguments[-1]), 300)
    start = functools.partial(_started, trial, (None, card), arguments, float, layout)
    words = _common_verdict(card if isinstance(card, str) else _or_failure(start))
    return card if words.startswith(_USED) else None


def fitted(engine: Engine, sampler: Sampler, hamiltonian: Tables, parameters: Parameters) -> Engine:
    """Return the engine with those of a GPU's kernels that agree with the JAX path and are faster.

    Its `kernel_note` says what was found. All ranks must call this, and all decide alike.
    """
    if not engine.ansatz.cache_size:
        return engine
    if not (card := _or_failure(lambda: card_of(engine.layout.mesh.local_devices[0]))):
        return engine
    fused = engine.ansatz.on_card(card)

    def started(trial: _Trial) -> Any:
        attempt = functools.partial(_of_model, trial, engine, fused, parameters)
        return card if isinstance(card, str) else _or_failure(attempt)

    has_move = hasattr(getattr(sampler, "move", None), "for_kernels")
    has_move &= not engine.sampling.forward
    # Chains on one term may fall back on the whole sum, which is another kernel.
    kinds = {"chains": False}
    if engine.sampling.distribution.one_term:
        kinds = {"chains on one term": True, "chains on the whole sum": False}
    waiting = {
        name: started(_of_chains(engine, sampler, one_term)) if has_move else _NO_MOVE
        for name, one_term in kinds.items()
    }
    waiting["local values"] = started(_of_local_values(engine, hamiltonian))
    # The compiler tunes its programs on the GPU, which would spoil a timing.
    with activity.doing("compiling"):
        wait([f for each in waiting.values() if not isinstance(each, str) for f in each.compiling])
    chosen, notes = [], []
    for name, trial in waiting.items():
        words = _common_verdict(trial)
        chosen.append(fused if words.startswith(_USED) else engine.ansatz)
        notes.append(f"{name} in " + (words if words.startswith(_USED) else f"JAX, since {words}"))
    for_chains = dict(zip(kinds.values(), chosen[:-1], strict=True))
    return dataclasses.replace(
        engine, for_chains=for_chains, ansatz=chosen[-1], kernel_note="; ".join(notes)
    )
