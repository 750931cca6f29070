"""Merges the ranks' logs of a run's latest start, and checks them against each other."""

import statistics
from collections import defaultdict
from typing import Any

from vmcshard.errors import InputError
from vmcshard.reports.logs import by_rank, last_event, named
from vmcshard.storage.directory import RunDirectory
from vmcshard.storage.ranklog import Event

# A rank is a straggler if its computing time exceeds the median of the other ranks both by this
# factor and by this many seconds.
_SLOWER = 1.3
_NOTICEABLE = 0.05


def _fields(event: Event) -> Event:
    return {key: value for key, value in event.items() if key != "event"}


def report(directory: RunDirectory) -> dict[str, Any]:
    """Return each device's shard, each rank's latest progress, any straggler, and the audit.

    "gram" lists each device's block of the Gram matrix, if that is sharded, and "walkers" each
    device's part of the last Green's function Monte Carlo.
    """
    directory.read_settings()
    logs = by_rank(directory)
    if not (start := last_event(logs.get(0, []), "start", "chains", "samples")):
        raise InputError(f"{directory.log(0)} records no start. Wait until the run has started.")
    shards, blocks, walkers, ranks = [], [], [], []
    for rank, events in logs.items():
        place = {"rank": rank, "host": events[0].get("host")}
        for event in named(events, "shard", "chains", "held", "samples", "streams"):
            shards.append(place | _fields(event))
        for event in named(events, "gram", "grid", "place", "rows", "columns", "shape"):
            blocks.append(place | _fields(event))
        by_device = {e["device"]: e for e in named(events, "walkers", "device", "walkers", "total")}
        walkers += [place | _fields(event) for event in by_device.values()]
        if event := last_event(events, "progress", "computing", "waiting"):
            ranks.append(place | _fields(event))
    # A stage may draw another number of samples than the last one.
    for event in named(logs[0], "streams", "assigned"):
        start["samples"] = event["assigned"]
    audit = _audit(start, shards, logs)
    found = {"shards": shards, "gram": blocks, "walkers": walkers, "ranks": ranks}
    return found | {"straggler": _straggler(ranks), "audit": audit}


def _straggler(ranks: list[Event]) -> int | None:
    """Return the rank that computes clearly longer than the others, or None if none does."""
    if len(ranks) < 2:
        return None
    *others, slowest = sorted(ranks, key=lambda rank: rank["computing"])
    typical = statistics.median(rank["computing"] for rank in others)
    late = slowest["computing"] > max(_SLOWER * typical, typical + _NOTICEABLE)
    return slowest["rank"] if late else None


def _coverage(chains: int, shards: list[Event]) -> list[str]:
    """Return a message for each way in which the shards fail to hold every chain exactly once."""
    problems, reached = [], 0
    for shard in sorted((s for s in shards if s["held"]), key=lambda s: s["chains"]):
        first, end = shard["chains"]
        if first > reached:
            problems.append(f"no device held chains {reached} to {first - 1}")
        if first < reached:
            problems.append(f"two devices held chains {first} to {min(reached, end) - 1}")
        if shard["held"] != end - first:
            problems.append(f"{shard['device']} lacks some of the chains {first} to {end - 1}")
        reached = max(reached, end)
    if reached != chains:
        problems.append(f"the devices' chains end at {reached}, not at {chains}")
    return problems


def _differing_steps(logs: dict[int, list[Event]]) -> list[int]:
    """Return the steps at which the devices logged different checksums of the parameters."""
    checksums = defaultdict(set)
    for events in logs.values():
        for event in named(events, "parameters", "step", "checksums"):
            checksums[event["step"]].update(event["checksums"])
    return [step for step, found in checksums.items() if len(found) > 1]


def _audit(start: Event, shards: list[Event], logs: dict[int, list[Event]]) -> dict[str, Any]:
    """Check that the shards add up to the run, and return the counts and the problems found.

    Every rank must have logged a shard, every chain must be held once and draw its share of the
    samples, no two chains may share a random stream, and all devices must have the same parameters.
    """
    reporting = {shard["rank"] for shard in shards}
    problems = [
        f"rank {rank} has logged no shard since the latest start"
        for rank in range(start["ranks"])
        if rank not in reporting
    ]
    problems += _coverage(start["chains"], shards)
    each = start["samples"] // start["chains"]
    for shard in shards:
        if shard["samples"] != (due := each * (shard["chains"][1] - shard["chains"][0])):
            problems.append(f"{shard['device']} drew {shard['samples']} samples, not {due}")
    counts = [e for events in logs.values() for e in named(events, "streams", "total", "distinct")]
    digests = [shard["streams"] for shard in shards if shard["held"]]
    distinct = len(set(digests)) == len(digests) and all(
        c["total"] == c["distinct"] for c in counts
    )
    if not distinct:
        problems.append("some chains share a random stream")
    differing = _differing_steps(logs)
    if differing:
        problems.append(f"the devices' parameters differ at step {min(differing)}")
    return {
        "assigned": start["samples"],
        "drawn": sum(shard["samples"] for shard in shards),
        "distinct_streams": distinct,
        "same_parameters": not differing,
        "problems": problems,
        "ok": not problems,
    }
