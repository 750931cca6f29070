"""Takes the walkers through their `Itinerary`, block by block, with checkpoints and a log."""

from collections.abc import Callable

import jax
import numpy as np

from vmcshard.parallel.mesh import Layout
from vmcshard.results.itinerary import Itinerary
from vmcshard.results.measurement import Measurement
from vmcshard.storage.ranklog import RankLog
from vmcshard.trees import Arrays
from vmcshard.walkers.forward import ForwardWalking
from vmcshard.walkers.population import Population

_RECENT = 256
"""The walkers' guess of the energy comes from at most so many blocks."""


def _log_shards(log: RankLog, layout: Layout, counts: np.ndarray, guide: str) -> None:
    """Log which places each local device has held, its hops, and the walkers that it received."""
    for position, device in enumerate(layout.mesh.devices.flat):
        if device.process_index == jax.process_index():
            work = dict(zip(("hops", "received"), counts[position].tolist(), strict=True))
            places = {"walkers": layout.chain_range(position), "total": layout.chains}
            log.write(
                "walkers", device=f"{device.platform}:{device.id}", **places, **work, guide=guide
            )


def follow(
    state: Measurement, plan: Itinerary, task: str, forward_of: Callable[[Arrays], ForwardWalking]
) -> tuple[np.ndarray, ForwardWalking]:
    """Follow the plan, or go on from its progress in the state's `progress_store`.

    Return the growth in each interval, and the forward walking.
    """
    kept = state.progress_store.recall(task) or {"levels": plan.levels, "growth": np.zeros(0)}
    seed, forward = state.simulation.plan.config.seed, forward_of(kept)
    population = Population(state.programs, plan.guide(state), len(plan.levels), seed)
    layout, done = population.layout, len(kept["growth"]) // plan.intervals
    growth, logs = np.zeros((plan.blocks, plan.intervals)), np.zeros(plan.blocks)
    growth[:done] = kept["growth"].reshape(done, plan.intervals)
    logs[:done] = (growth[:done] - plan.growth).sum(axis=1)
    walkers, counts = population.placed(kept["levels"]), np.zeros((layout.devices, 2), int)

    def progress() -> Arrays:
        walked = {"levels": population.levels(walkers), "growth": growth[:done].ravel()}
        return walked | forward.arrays(has_ended=done == plan.blocks)

    while done < plan.blocks:
        lately = growth[done // 2 : done][-_RECENT:].mean() if done else plan.growth
        intervals = done * plan.intervals, plan.intervals, plan.length
        block = population.advance(walkers, *intervals, -lately / plan.length)
        growth[done], logs[done] = block.growth, (block.growth - plan.growth).sum()
        if forward.observables:
            forward.add(done, population.levels(walkers), block.ancestors, logs)
        walkers, counts, done = block.walkers, counts + block.counts, done + 1
        state.progress_store.show(f"{layout.chains:,} walkers, block {done:,} of {plan.blocks:,}")
        state.progress_store.note(task, progress)
    state.progress_store.keep(task, found := progress())
    _log_shards(state.log, layout, counts, "jastrow" if plan.fit else "model")
    return found["growth"], forward
