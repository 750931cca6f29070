"""The `vmcshard launch` command, which runs a user's script on every rank of a job."""

import os
import runpy
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from vmcshard.cli import common
from vmcshard.cluster import launchers, signals, watchdog
from vmcshard.errors import InputError, Interrupted

# Everything after the script belongs to the script.
PASS_THROUGH = {"allow_interspersed_args": False, "ignore_unknown_options": True}


def launch(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT.py", help="Run this Python script.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[ARG]...", help="Pass these on to the script.")
    ] = None,
    devices: common.Devices = None,
    processes: common.Processes = None,
) -> None:
    """Run a Python script on all the processes of a job.

    Use it in place of python. It connects the processes first, so the script need not call
    vmcshard.initialize().
    """
    if not script.is_file():
        raise InputError(f"The script {script} does not exist. Check the path.")
    signals.listen([signal.SIGUSR1])  # Slurm's warning must not kill a script before its run
    common.join(devices, processes, use_device_per_core=False)
    sys.argv = [str(script), *(arguments or [])]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as stop:
        where = launchers.detect(os.environ)
        if where.size > 1 and stop.code not in (None, 0, Interrupted.status):
            status = stop.code if isinstance(stop.code, int) else 1
            watchdog.fail(f"Rank {where.rank} called sys.exit({stop.code!r}).", status)
        raise
    except (EOFError, BrokenPipeError, KeyboardInterrupt):
        # Typer would turn these into a quiet exit, for which the other ranks would wait.
        sys.excepthook(*sys.exc_info())
        raise SystemExit(1) from None
