"""Reads the events that the ranks of a run have logged since its latest start."""

from vmcshard.storage.directory import RunDirectory
from vmcshard.storage.ranklog import Event, latest_start


def by_rank(directory: RunDirectory) -> dict[int, list[Event]]:
    """Return each rank's events. A rank whose log is of another start than rank 0's is left out."""
    start = last_event(latest_start(directory.log(0)), "start", "id", "ranks")
    logs = {rank: latest_start(directory.log(rank)) for rank in range(start.get("ranks", 0))}
    return {rank: log for rank, log in logs.items() if log and log[0].get("id") == start["id"]}


def named(events: list[Event], name: str, *fields: str) -> list[Event]:
    """Return the events of this name that have all of the given fields."""
    return [e for e in events if e["event"] == name and all(field in e for field in fields)]


def last_event(events: list[Event], name: str, *fields: str) -> Event:
    """Return the latest event of this name that has these fields, or an empty dictionary."""
    return next(reversed(named(events, name, *fields)), {})
