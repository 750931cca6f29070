"""Reads the observables that are stored in a run directory."""

from vmcshard.storage import checkpoint, observed
from vmcshard.storage.checkpoint import Checkpoint, Identity
from vmcshard.storage.directory import RunDirectory


def observables(directory: RunDirectory) -> observed.Observed:
    """Return the observables measured on the run's present state, without those of older states."""
    if not directory.observables.is_file():
        return {}
    if "state" in (result := directory.read_result() or {}):
        return observed.read(directory.observables, Identity(result["steps"], result["state"]))
    data = checkpoint.newest(directory, lambda _: None)
    return observed.read(directory.observables, Checkpoint.decode(data).identity) if data else {}
