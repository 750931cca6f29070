"""Logs a rank's speed, memory and time spent waiting as the run goes."""

import contextlib
import time
from collections.abc import Iterator

import jax

from vmcshard.engine.state import Samples
from vmcshard.parallel.memory import peak_resident
from vmcshard.parallel.mesh import own_rows
from vmcshard.storage.ranklog import RankLog

_EVERY_SECONDS = 5.0


class Pace:
    """A rank's timer, which writes a "progress" entry to its log every few seconds.

    Times count from the end of the first step, because that step includes the compilation.
    """

    def __init__(self, log: RankLog) -> None:
        self.log = log
        self._started = self._written = time.perf_counter()
        self._waited = 0.0
        self._steps = -1
        self._latest: tuple[int, float, Samples, int] | None = None

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Count the time within this block as spent waiting for other ranks."""
        start = time.perf_counter()
        yield
        self._waited += time.perf_counter() - start

    def tick(self, step: int, elapsed: float, samples: Samples, proposals: int) -> None:
        """Count a finished step, and write an entry if one is due.

        `elapsed` is the run's time so far, and `proposals` the moves proposed to each chain in a
        step.
        """
        self._steps += 1
        self._latest = step, elapsed, samples, proposals
        if not self._steps or time.perf_counter() - self._written >= _EVERY_SECONDS:
            self.flush()

    def flush(self) -> None:
        """Write the entry for the latest step, unless it is written already."""
        if self._latest is None:
            return
        (step, elapsed, samples, proposals), self._latest = self._latest, None
        now = time.perf_counter()
        self._written, seconds = now, now - self._started
        drawn, accepted = own_rows(samples.stats.drawn), own_rows(samples.stats.accepted)
        stats = [device.memory_stats() or {} for device in jax.local_devices()]
        on_device = max(entry.get("peak_bytes_in_use", 0) for entry in stats)
        real = drawn > 0
        self.log.write(
            "progress",
            step=step,
            elapsed=elapsed,
            samples_per_second=float(drawn.sum() * max(self._steps, 1) / seconds),
            acceptance=float(accepted[real].mean() / proposals) if real.any() else None,
            memory_mib=peak_resident() >> 20,
            **({"device_memory_mib": on_device >> 20} if on_device else {}),
            computing=seconds - self._waited if self._steps else 0.0,
            waiting=self._waited if self._steps else 0.0,
        )
        if not self._steps:
            self._started, self._waited = now, 0.0
