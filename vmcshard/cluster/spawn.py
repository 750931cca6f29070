"""The launcher behind `--processes N`, which runs the ranks of a job as child processes."""

import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

from vmcshard.cluster import launchers, signals
from vmcshard.errors import InputError, Interrupted

MOST_PROCESSES = 256
_GRACE_SECONDS = 5.0


def is_child() -> bool:
    """Return whether this process is a rank that `run_ranks` started."""
    return "VMCSHARD_RANK" in os.environ


def follow_parent() -> None:
    """Start a thread that ends this rank if its parent dies.

    An orphan would otherwise keep the run directory locked.
    """
    parent = int(os.environ.get("VMCSHARD_PARENT", os.getppid()))

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.05)
        os._exit(1)

    threading.Thread(target=watch, name="vmcshard-parent", daemon=True).start()


def run_ranks(count: int, arguments: Sequence[str]) -> int:
    """Run `vmcshard ARGUMENTS` on `count` ranks, and return the job's exit status.

    TERM, USR1 and Ctrl-C are forwarded to the ranks.
    """
    launch = launchers.detect(os.environ)
    if launch.size > 1:
        raise InputError(
            f"--processes cannot be combined with a launcher that has started {launch.size} "
            "ranks already. Leave it out, and ask the launcher for more tasks."
        )
    shared = {
        **{name: value for name, value in os.environ.items() if name != "VMCSHARD_LAUNCHER"},
        "VMCSHARD_SIZE": str(count),
        "VMCSHARD_TOKEN": secrets.token_hex(),
        "VMCSHARD_PARENT": str(os.getpid()),
    }
    children: list[subprocess.Popen] = []

    def forward(number: int, _: object) -> None:
        for child in children:
            child.send_signal(number)

    for number in signals.STOPPING:
        signal.signal(number, forward)
    for rank in range(count):
        command = [sys.executable, "-P", "-m", "vmcshard", *arguments]
        stdin = subprocess.DEVNULL if rank else None
        environment = shared | {"VMCSHARD_RANK": str(rank)}
        children.append(subprocess.Popen(command, env=environment, stdin=stdin))
    return _wait(children)


def _wait(children: list[subprocess.Popen]) -> int:
    """Wait for all ranks to end, and return the job's exit status.

    Once a rank has failed, the others get a moment to say why, and are then killed.
    """
    deadline, failure = None, None
    while True:
        statuses = [child.poll() for child in children]
        failed = [(r, s) for r, s in enumerate(statuses) if s not in (None, 0, Interrupted.status)]
        if failed and failure is None:
            deadline, failure = time.monotonic() + _GRACE_SECONDS, failed[0]
        if None not in statuses:
            break
        if deadline is not None and time.monotonic() > deadline:
            for child in children:
                child.kill()
        time.sleep(0.02)
    if failure is None:
        return max(child.returncode for child in children)
    rank, status = failure
    if status < 0:
        print(f"error: Rank {rank} was ended by {signal.Signals(-status).name}.", file=sys.stderr)
    return status if status > 0 else 1
