"""Lets the ranks decide together on signals, clocks and callbacks, which differ among them."""

from typing import NamedTuple

import numpy as np

from vmcshard.cluster import signals
from vmcshard.parallel import exchange


class Vote(NamedTuple):
    """The outcome of a vote. Each field is the largest that any rank gave, so all act alike."""

    signal: int
    """The number of a stopping signal that a rank has received, or 0."""
    done: int
    """Whether a rank wants to end the loop, as when a limit is reached or a callback says so."""
    checkpoint: int
    """Whether a checkpoint is due on any rank."""
    percent: int
    """The share of `max_time` that has passed, in whole percent.

    It is coarse, so that a generous limit does not steer the schedules.
    """
    overflow: int
    """Whether a rank's cached amplitude ratios have overflowed."""
    slow: int
    """Whether the last step or batch took so long that its result is worth copying to the host.

    It can then be saved if TERM arrives during the next one.
    """


def vote(
    done: bool = False,
    checkpoint: bool = False,
    percent: int = 0,
    overflow: bool = False,
    slow: bool = False,
) -> Vote:
    """Combine this rank's values and signal with those of the others. All ranks must call this."""
    own = np.array([signals.received(), done, checkpoint, percent, overflow, slow], np.int32)
    return Vote(*exchange.from_all(own).max(axis=0).tolist())
