"""How ranks decide together on signals, clocks and callbacks, which differ from rank to rank."""

from typing import NamedTuple

import numpy as np

from vmcshard.cluster import signals
from vmcshard.parallel import exchange


class Vote(NamedTuple):
    """Each is the largest value that any rank gave, so all ranks act alike."""

    signal: int
    done: int
    checkpoint: int
    percent: int
    """Of `max_time`. It is coarse, so that a generous limit does not steer the schedules."""
    overflow: int
    slow: int
    """Whether a piece of work has taken so long that the host should hold its result."""


def vote(
    done: bool = False,
    checkpoint: bool = False,
    percent: int = 0,
    overflow: bool = False,
    slow: bool = False,
) -> Vote:
    own = np.array([signals.received(), done, checkpoint, percent, overflow, slow], np.int32)
    return Vote(*exchange.from_all(own).max(axis=0).tolist())
